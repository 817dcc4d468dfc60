"""Compute kernels grouped and ranked by their total time."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.derived.statistics import compute_durations, ranked_totals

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


def hotspots(
    kernels: pd.DataFrame, by: str = "type", top: int | None = None, only: KernelFilter = KernelFilter()
) -> pd.DataFrame:
    """Kernels without a value for the grouping make one NA row, so that the shares sum to 1."""
    by = choose("by", by, GROUPINGS)
    durations, numbers, keys = compute_durations(kernels, GROUPINGS[by], *(["type"] if by == "shape" else []))
    keys = keys.rename(columns={GROUPINGS[by]: by})
    if by in _REMEDIES and len(numbers) and keys[by].isna().to_numpy()[numbers].all():
        raise MissingDataError(_REMEDIES[by])
    keys, whole = keys.fillna(UNKNOWN), durations.sum()
    if only != KernelFilter():
        kept = only.keeps(kernels)[kernels["kind"].isin(["compute"])].to_numpy(bool)
        durations, numbers = durations[kept], numbers[kept]
    ranked = ranked_totals(durations, numbers, keys[[by]], mean_us="mean")
    ranked["share"] = ranked["total_us"] / whole
    if by == "shape":  # One shape can serve unrelated kernels.
        pairs = ranked_totals(durations, numbers, keys).dropna(subset="type")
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
