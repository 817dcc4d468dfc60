"""Where the time of the collectives goes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import intervals
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.timelines import INCLUSIVE, spans

_SUMMED_COLUMNS = ["duration_us", "exposed_us", "transit_us", "wait_us", "idle_us", "size_bytes"]
_BYTES_PER_US_IN_A_GB_S = 1000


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
    table["bandwidth_gb_s"] = table["size_bytes"].astype("float64") / transit_us / _BYTES_PER_US_IN_A_GB_S
    # A sum over only some of the collectives would pass for the whole.
    is_partial = groups["transit_us"].count() < groups.size()
    table.loc[is_partial, ["transit_us", "idle_us", "bandwidth_gb_s"]] = float("nan")
    return table.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def exposed_us(kernels: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """Return how much of each of these rows no compute kernel covers.

    That is NaN for a row without times, and for all rows if there are compute kernels but none has its start.
    """
    is_compute = kernels["kind"] == "compute"
    times = kernels.filter(["start_ns", "duration_us", INCLUSIVE])
    timed_compute = times[is_compute & kernels["start_ns"].notna()].sort_values("start_ns")
    if timed_compute.empty and is_compute.any():
        return pd.Series(np.nan, index=rows.index)
    timed_rows = rows.dropna(subset=["start_ns", "duration_us"])
    start, end = spans(timed_rows)
    busy_start, busy_end = intervals.disjoint(*spans(timed_compute))
    hidden_ns = intervals.overlap(start, end, busy_start, busy_end)
    exposed = pd.Series((end - start - hidden_ns) / 1000, index=timed_rows.index)
    return exposed.reindex(rows.index)
