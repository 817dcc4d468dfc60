"""Compute kernels grouped and ranked by their total time."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, as_text, distinct_rows
from npuprof_nb.model.tables import conform

GROUPINGS = {
    "type": "type",
    "name": "name",
    "shape": "input_shapes",
    "category": "category",
    "core": "core",
    "module": "module",
    "source": "source",
}
UNKNOWN = {"module": OUTSIDE, "source": "(no line of yours)"}
_REMEDIES = {
    "shape": "This profile has no shapes. Capture with --level L1, which records them.",
    "source": "This profile has no call stacks that reach your code. Capture with --level L2 or --stack.",
    "core": "This profile does not say which core ran each kernel. On an NPU, capture with --level L1.",
}


@dataclass(frozen=True)
class KernelFilter:
    """Which kernels count: those of a category, and those whose name or type contains some text, in any case."""

    category: str | None = None
    name: str | None = None

    def keeps(self, kernels: pd.DataFrame) -> pd.Series:
        keep = pd.Series(True, index=kernels.index)
        if self.category is not None:
            keep &= kernels["category"].isin([self.category])
        if self.name:
            texts = {text for column in ("name", "type") for text in kernels[column].dropna().unique()}
            matching = [text for text in texts if self.name.casefold() in text.casefold()]
            keep &= kernels["name"].isin(matching) | kernels["type"].isin(matching)
        return keep


def kernel_columns(by: str, only: KernelFilter) -> list[str] | None:
    """The columns that `hotspots` needs for a grouping, or None if it also needs the host's events."""
    by = choose("by", by, GROUPINGS)
    extra = ["category"] if only.category else []
    return None if by in ("module", "source") else ["name", "type", "kind", "duration_us", GROUPINGS[by], *extra]


def _compute(kernels: pd.DataFrame, *columns: str) -> tuple[pd.Series, Integers, pd.DataFrame]:
    """The compute kernels' durations, and their `columns` as row numbers in a table of the distinct values.

    The name stands in where the type is unknown.
    """
    keys = {column: kernels[column] for column in columns}
    if "type" in keys and keys["type"].hasnans:
        keys["type"] = as_text(keys["type"]).fillna(as_text(kernels["name"]))
    computes = (kernels["kind"] == "compute").to_numpy(bool, na_value=False)
    numbers, first = distinct_rows(keys.values())
    distinct = pd.DataFrame({column: values.array.take(first) for column, values in keys.items()}).astype(TEXT)
    return pd.Series(kernels["duration_us"].to_numpy()[computes]), numbers[computes], distinct


def _rank(durations: pd.Series, numbers: Integers, keys: pd.DataFrame, **how: str) -> pd.DataFrame:
    """Each duration belongs to the row of `keys` that its number gives. Equal totals are in the order of the keys."""
    by_key = keys.groupby(list(keys), dropna=False)
    groups = durations.groupby(
        pd.Categorical.from_codes(by_key.ngroup().to_numpy()[numbers], range(by_key.ngroups)), observed=False
    ).agg(count="size", total_us="sum", **how)
    groups = groups.set_axis(by_key.size().index)
    groups = groups[groups["count"] > 0].astype({"count": INTEGER})
    groups["share"] = groups["total_us"] / groups["total_us"].sum()
    return groups.sort_values("total_us", ascending=False, kind="stable").reset_index()


def hotspots(
    kernels: pd.DataFrame, by: str = "type", top: int | None = None, only: KernelFilter = KernelFilter()
) -> pd.DataFrame:
    """Kernels without a value for the grouping make one NA row, so that the shares sum to 1."""
    by = choose("by", by, GROUPINGS)
    durations, numbers, keys = _compute(kernels, GROUPINGS[by], *(["type"] if by == "shape" else []))
    keys = keys.rename(columns={GROUPINGS[by]: by})
    if by in _REMEDIES and len(numbers) and keys[by].isna().to_numpy()[numbers].all():
        raise MissingDataError(_REMEDIES[by])
    keys, whole = keys.fillna(UNKNOWN), durations.sum()
    if only != KernelFilter():
        kept = only.keeps(kernels)[kernels["kind"].isin(["compute"])].to_numpy(bool)
        durations, numbers = durations[kept], numbers[kept]
    ranked = _rank(durations, numbers, keys[[by]], mean_us="mean")
    ranked["share"] = ranked["total_us"] / whole
    if by == "shape":  # One shape can serve unrelated kernels.
        pairs = _rank(durations, numbers, keys).dropna(subset="type")
        types = pairs.groupby("shape", dropna=False)["type"].agg(", ".join).rename("types")
        ranked = ranked.merge(types.reset_index(), on="shape", how="left")
    return ranked if top is None else ranked.head(whole_number("top", top, 1))


def hotspots_from_statistic(statistic: pd.DataFrame, by: str = "type", top: int | None = None) -> pd.DataFrame:
    """The groupings that op_statistic alone allows."""
    by = choose("by", by, GROUPINGS)
    if by not in ("type", "core"):
        raise MissingDataError(f"Grouping by {by} needs kernel_details.csv. Load the capture's whole folder.")
    groups = statistic.groupby(by, dropna=False)[["count", "total_us"]].sum()
    groups["mean_us"] = groups["total_us"] / groups["count"].astype("float64")
    groups["share"] = groups["total_us"] / groups["total_us"].sum()
    ranked = groups.sort_values("total_us", ascending=False, kind="stable").reset_index()
    return ranked if top is None else ranked.head(whole_number("top", top, 1))


def derive_op_statistic(kernels: pd.DataFrame) -> pd.DataFrame:
    ranked = _rank(*_compute(kernels, "type", "core"), min_us="min", mean_us="mean", max_us="max")
    return conform("op_statistic", ranked)
