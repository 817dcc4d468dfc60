"""Totals by kernel type and by runtime call."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.tables import conform


def merge_statistics(statistics: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """One row for each key, from the rows of several windows."""
    how = {"count": "sum", "total_us": "sum", "min_us": "min", "max_us": "max"}
    merged = statistics.groupby(keys, dropna=False).agg(how).reset_index()
    return merged.assign(mean_us=merged["total_us"] / merged["count"].astype("float64"))


def derive_api_statistic(events: pd.DataFrame) -> pd.DataFrame | None:
    calls = events[(events["kind"] == "runtime") & events["level"].notna()]
    if calls.empty:
        return None
    how = {"count": "size", "total_us": "sum", "min_us": "min", "mean_us": "mean", "max_us": "max"}
    table = calls.groupby(["level", "name"])["duration_us"].agg(**how).reset_index()
    return conform("api_statistic", table.sort_values("total_us", ascending=False, kind="stable"))
