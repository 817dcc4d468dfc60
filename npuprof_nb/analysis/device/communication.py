"""Where the time of the collectives goes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import intervals
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.timelines import INCLUSIVE, spans

_SUMS = ["duration_us", "exposed_us", "transit_us", "wait_us", "idle_us", "size_bytes"]


def communication(collectives: pd.DataFrame, by: str) -> pd.DataFrame:
    """From collectives that have `exposed_us`."""
    by = choose("by", by, ("type", "group", "name"))
    keys = [by, "group_name"] if by == "group" and "group_name" in collectives else [by]
    groups = collectives.groupby(keys, dropna=False)
    table = groups[_SUMS].sum(min_count=1).rename(columns={"duration_us": "total_us"})
    table.insert(0, "count", groups.size().astype(INTEGER))
    table["bandwidth_gb_s"] = (
        table["size_bytes"].astype("float64") / table["transit_us"].where(table["transit_us"] > 0) / 1000
    )
    # A sum over only some of the collectives would pass for the whole.
    table.loc[groups["transit_us"].count() < groups.size(), ["transit_us", "idle_us", "bandwidth_gb_s"]] = float("nan")
    return table.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def exposed_us(kernels: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """How much of each of these rows no compute kernel covers."""
    times = kernels.filter(["start_ns", "duration_us", INCLUSIVE])
    compute = times[(kernels["kind"] == "compute") & kernels["start_ns"].notna()].sort_values("start_ns")
    timed = rows.dropna(subset=["start_ns", "duration_us"])
    start, end = spans(timed)
    hidden = intervals.overlap(start, end, *intervals.disjoint(*spans(compute)))
    known = len(compute) or not (kernels["kind"] == "compute").any()
    return pd.Series((end - start - hidden) / 1000 if known else np.nan, index=timed.index).reindex(rows.index)
