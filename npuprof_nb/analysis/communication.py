"""Where the time of the collectives goes."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.options import choose
from npuprof_nb.tables import INTEGER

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
