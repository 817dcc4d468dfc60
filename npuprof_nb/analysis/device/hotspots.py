"""Compute kernels grouped and ranked by their total time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.columns import Integers, map_distinct
from npuprof_nb.model.derived.statistics import durations_of_compute_kernels, ranked_totals
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.remedies import remedy
from npuprof_nb.model.vocabulary import CATEGORIES, family_of

# The kernels' column for each value of `by`.
GROUPINGS = {
    "type": "type",
    "name": "name",
    "shape": "input_shapes",
    "category": "category",
    "core": "core",
    "module": "module",
    "source": "source",
    "phase": "phase",
}
# The key under which these groupings list the kernels that have none.
UNKNOWN = {"module": OUTSIDE, "source": "(no line of yours)"}
# For these groupings, where no kernel has a key: what the profile lacks, its kind, and the usual remedy.
_ABSENCES = {
    "shape": (
        translatable("This profile has no shapes."),
        needs.SHAPES,
        translatable("Capture with --level L1, which records them."),
    ),
    "source": (
        translatable("This profile has no call stacks that reach your code."),
        needs.STACKS,
        translatable("Capture with --level L2 or --stack."),
    ),
    "core": (
        translatable("This profile does not say which core ran each kernel."),
        needs.CORES,
        translatable("On an NPU, capture with --level L1."),
    ),
}


@dataclass(frozen=True)
class KernelFilter:
    """Which kernels count: those of a category, and those whose name or type contains some text, in any case."""

    category: str | None = None
    name: str | None = None

    def keeps(self, kernels: pd.DataFrame) -> pd.Series:
        """Tell for each kernel whether it counts."""
        keep = pd.Series(True, index=kernels.index)
        if self.category is not None:
            keep &= kernels["category"].isin([self.category])
        if self.name:
            texts = {*kernels["name"].dropna().unique(), *kernels["type"].dropna().unique()}
            matching = [text for text in texts if self.name.casefold() in text.casefold()]
            keep &= kernels["name"].isin(matching) | kernels["type"].isin(matching)
        return keep


def categories_of(kernels: pd.DataFrame) -> list[str]:
    """Return the categories by which these kernels can be filtered: the kit's, and then the user's own."""
    present = kernels.loc[kernels["kind"].isin(["compute"]), "category"].dropna().unique()
    return [*CATEGORIES, *sorted(set(present) - set(CATEGORIES))]


def kernel_columns(by: str, only: KernelFilter) -> list[str] | None:
    """Return the columns that `hotspots` needs for a grouping, or None if it also needs the host's events."""
    by = choose("by", by, GROUPINGS)
    if by in ("module", "source", "phase"):
        return None
    columns = ["name", "type", "kind", "duration_us", GROUPINGS[by]]
    if only.category is not None:
        columns.append("category")
    return columns


def hotspots(
    kernels: pd.DataFrame,
    by: str = "type",
    top: int | None = None,
    only: KernelFilter = KernelFilter(),
    info: Info | None = None,
) -> pd.DataFrame:
    """Return the compute kernels' count, total_us, mean_us and share for each key of a grouping, the largest first.

    Kernels without a value for the grouping make one NA row, so that the shares sum to 1. With `top` or `only`, the
    shares stay those of all compute time. By shape, the column `types` follows.
    """
    by = choose("by", by, GROUPINGS)
    if only.category is not None and only.category not in CATEGORIES:
        only = replace(only, category=choose("category", only.category, categories_of(kernels)))
    key_columns = [GROUPINGS[by]]
    if by == "shape":
        key_columns.append("type")
    durations, key_numbers, keys = durations_of_compute_kernels(kernels, *key_columns)
    keys = keys.rename(columns={GROUPINGS[by]: by})
    lacks_key = keys[by].isna().to_numpy()
    if by in _ABSENCES and len(key_numbers) and lacks_key[key_numbers].all():
        absence, need, usual = _ABSENCES[by]
        raise MissingDataError(sentences(tr(absence), remedy(info, need, tr(usual))))
    keys = keys.fillna(UNKNOWN)

    all_compute_us = durations.sum()
    if only != KernelFilter():
        is_compute = kernels["kind"].isin(["compute"])
        is_kept = only.keeps(kernels)[is_compute].to_numpy(bool)
        durations = durations[is_kept]
        key_numbers = key_numbers[is_kept]
    ranked = ranked_totals(durations, key_numbers, keys[[by]], mean_us="mean")
    ranked["share"] = ranked["total_us"] / all_compute_us
    if by == "shape":
        ranked = ranked.merge(_types_by_shape(durations, key_numbers, keys), on="shape", how="left")
    return _first_rows(ranked, top)


def _types_by_shape(durations: pd.Series, key_numbers: Integers, keys: pd.DataFrame) -> pd.DataFrame:
    """List the `types` of each shape, the longest first. One shape can serve unrelated kernels."""
    pairs = ranked_totals(durations, key_numbers, keys).dropna(subset="type")
    types = pairs.groupby("shape", dropna=False)["type"].agg(", ".join)
    return types.rename("types").reset_index()


def hotspots_from_statistic(
    statistic: pd.DataFrame, by: str = "type", top: int | None = None, info: Info | None = None
) -> pd.DataFrame:
    """Return the hotspots from op_statistic alone, which allows only the groupings by type and by core.

    The vendor's table also lists the types that communicate from a compute core. They are no hotspots.
    """
    by = choose("by", by, GROUPINGS)
    if by not in ("type", "core"):
        how = own_or_asked(info, tr("Load the capture's whole folder."), received.WHOLE_FOLDER)
        raise MissingDataError(sentences(tr("Grouping by {by} needs kernel_details.csv.", by=by), how))
    communicates = map_distinct(statistic["type"], lambda name: family_of(name).kind).isin(["communication"])
    groups = statistic[~communicates].groupby(by, dropna=False)[["count", "total_us"]].sum()
    groups["mean_us"] = groups["total_us"] / groups["count"].astype("float64")
    groups["share"] = groups["total_us"] / groups["total_us"].sum()
    ranked = groups.sort_values("total_us", ascending=False, kind="stable").reset_index()
    return _first_rows(ranked, top)


def _first_rows(ranked: pd.DataFrame, top: int | None) -> pd.DataFrame:
    if top is None:
        return ranked
    return ranked.head(whole_number("top", top, 1))
