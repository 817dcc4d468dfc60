"""Where the time of the collectives goes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.peak import BYTES_PER_US_IN_A_GB_S
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.timelines import INCLUSIVE, covered_ns, spans

_SUMMED_COLUMNS = ["duration_us", "exposed_us", "transit_us", "wait_us", "idle_us", "size_bytes"]
# A collective's start can be this far from that of its kernel.
_SAME_START_NS = 1000


def communication(collectives: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return the totals of the collectives by ``type``, ``group`` or ``name``, the longest first.

    The collectives must have the column `exposed_us`.
    """
    by = choose("by", by, ("type", "group", "name"))
    keys = [by]
    if by == "group" and "group_name" in collectives:
        keys.append("group_name")
    groups = collectives.groupby(keys, dropna=False)
    table = groups[_SUMMED_COLUMNS].sum(min_count=1).rename(columns={"duration_us": "total_us"})
    table.insert(0, "count", groups.size().astype(INTEGER))
    transit_us = table["transit_us"].where(table["transit_us"] > 0)
    table["bandwidth_gb_s"] = table["size_bytes"].astype("float64") / transit_us / BYTES_PER_US_IN_A_GB_S
    # A sum over only some of the collectives would pass for the whole.
    is_partial = groups["transit_us"].count() < groups.size()
    table.loc[is_partial, ["transit_us", "idle_us", "bandwidth_gb_s"]] = float("nan")
    return table.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def exposed_us(kernels: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """Return how much of each of these rows no compute kernel of its own device covers.

    That is NaN for a row without times, for one whose device is unknown where there are several, and for all rows if
    there are compute kernels but none has its start.
    """
    is_compute = kernels["kind"] == "compute"
    times = kernels.filter(["device", "start_ns", "duration_us", INCLUSIVE])
    timed_compute = times[is_compute & kernels["start_ns"].notna()]
    exposed = pd.Series(np.nan, index=rows.index)
    if timed_compute.empty and is_compute.any():
        return exposed
    timed_rows = rows.dropna(subset=["start_ns", "duration_us"])
    if kernels["device"].nunique() <= 1:
        return _uncovered_us(timed_rows, timed_compute).reindex(rows.index)
    for device, on_device in timed_rows.groupby(_devices(timed_rows, kernels)):
        exposed[on_device.index] = _uncovered_us(on_device, timed_compute[timed_compute["device"].isin([device])])
    return exposed


def _uncovered_us(rows: pd.DataFrame, cover: pd.DataFrame) -> pd.Series:
    """Return how much of each row lies outside the cover."""
    start, end = spans(rows)
    hidden_ns = covered_ns(cover, start, end)
    return pd.Series((end - start - hidden_ns) / 1000, index=rows.index)


def _devices(rows: pd.DataFrame, kernels: pd.DataFrame) -> pd.Series:
    """Return the device of each row: its own column, or else that of the kernel with its name and start."""
    if "device" in rows:
        return rows["device"]
    carriers = kernels.loc[kernels["kind"] == "communication", ["name", "start_ns", "duration_us", "device"]]
    ours = _numbered(rows[["name", "start_ns", "duration_us"]])
    theirs = _numbered(carriers.dropna(subset="start_ns"))
    paired = ours.merge(theirs, how="left", on=["name", "number"], suffixes=("", "_of_kernel")).set_axis(ours.index)
    is_same_start = (paired["start_ns"] - paired["start_ns_of_kernel"]).abs() < _SAME_START_NS
    return paired["device"].where(is_same_start.fillna(False)).reindex(rows.index)


def _numbered(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows in order of time, each with its `number` among those of its name."""
    in_order = rows.sort_values(["start_ns", "duration_us"], kind="stable")
    return in_order.assign(number=in_order.groupby("name", dropna=False).cumcount())
