"""Totals by kernel type and by runtime call."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, Integers, as_text, distinct_rows, retyped


def merge_statistics(statistics: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return one row for each key, from the rows of several windows."""
    how = {"count": "sum", "total_us": "sum", "min_us": "min", "max_us": "max"}
    merged = statistics.groupby(list(keys), dropna=False).agg(how).reset_index()
    return merged.assign(mean_us=merged["total_us"] / merged["count"].astype("float64"))


def derive_api_statistic(events: pd.DataFrame) -> pd.DataFrame | None:
    """Return the time in the runtime's calls by level and name, or None if there are no such calls."""
    calls = events[(events["kind"] == "runtime") & events["level"].notna()]
    if calls.empty:
        return None
    how = {"count": "size", "total_us": "sum", "min_us": "min", "mean_us": "mean", "max_us": "max"}
    table = calls.groupby(["level", "name"])["duration_us"].agg(**how).reset_index()
    return table.sort_values("total_us", ascending=False, kind="stable")


def durations_of_compute_kernels(kernels: pd.DataFrame, *columns: str) -> tuple[pd.Series, Integers, pd.DataFrame]:
    """Return the compute kernels' durations, each one's row in a table of distinct `columns`, and that table.

    The name stands in where the type is unknown.
    """
    keys = {column: kernels[column] for column in columns}
    if "type" in keys and keys["type"].hasnans:
        keys["type"] = as_text(keys["type"]).fillna(as_text(kernels["name"]))
    is_compute = (kernels["kind"] == "compute").to_numpy(bool, na_value=False)
    numbers, first_rows = distinct_rows(keys.values())
    distinct = pd.DataFrame({column: values.array.take(first_rows) for column, values in keys.items()}).astype(TEXT)
    durations = pd.Series(kernels["duration_us"].to_numpy()[is_compute])
    return durations, numbers[is_compute], distinct


def ranked_totals(durations: pd.Series, numbers: Integers, keys: pd.DataFrame, **how: str) -> pd.DataFrame:
    """Return the count, total and share of the durations for each key, largest total first.

    Each duration belongs to the row of `keys` that its number gives. `how` names further columns and the aggregation
    of each. Equal totals are in the order of the keys.
    """
    by_key = keys.groupby(list(keys), dropna=False)
    group_of_duration = pd.Categorical.from_codes(by_key.ngroup().to_numpy()[numbers], range(by_key.ngroups))
    totals = durations.groupby(group_of_duration, observed=False).agg(count="size", total_us="sum", **how)
    totals = totals.set_axis(by_key.size().index)
    totals = retyped(totals[totals["count"] > 0], count=INTEGER)
    totals["share"] = totals["total_us"] / totals["total_us"].sum()
    return totals.sort_values("total_us", ascending=False, kind="stable").reset_index()


def derive_op_statistic(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the compute time by kernel type and core, as in op_statistic.csv."""
    durations, numbers, keys = durations_of_compute_kernels(kernels, "type", "core")
    return ranked_totals(durations, numbers, keys, min_us="min", mean_us="mean", max_us="max")
