"""Compute kernels grouped and ranked by their total time."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.attribution import OUTSIDE
from npuprof_nb.errors import MissingDataError
from npuprof_nb.options import choose, whole_number
from npuprof_nb.tables import INTEGER, TEXT, conform

_GROUPINGS = {
    "type": "type",
    "name": "name",
    "shape": "input_shapes",
    "category": "category",
    "core": "core",
    "module": "module",
    "source": "source",
}
_REMEDIES = {
    "shape": "This profile has no shapes. Capture with --level L1, which records them.",
    "source": "This profile has no call stacks that reach your code. Capture with --level L2 or --stack.",
    "core": "This profile does not say which core ran each kernel. On an NPU, capture with --level L1.",
}


def _compute(kernels: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The compute kernels, with the name standing in where the type is unknown."""
    wanted = list(dict.fromkeys(["name", "type", "duration_us", *columns]))
    compute = kernels.loc[kernels["kind"] == "compute", wanted]
    return compute.assign(type=compute["type"].fillna(compute["name"]))


def _rank(durations: pd.Series, keys: list[pd.Series]) -> pd.DataFrame:
    groups = durations.groupby(keys, dropna=False).agg(
        count="size", total_us="sum", min_us="min", mean_us="mean", max_us="max"
    )
    groups["count"] = groups["count"].astype(INTEGER)
    groups["share"] = groups["total_us"] / groups["total_us"].sum()
    return groups.sort_values("total_us", ascending=False, kind="stable").reset_index()


def hotspots(kernels: pd.DataFrame, by: str = "type", top: int | None = None) -> pd.DataFrame:
    """Kernels without a value for the grouping make one NA row, so that the shares sum to 1."""
    by = choose("by", by, _GROUPINGS)
    compute = _compute(kernels, _GROUPINGS[by])
    key = compute[_GROUPINGS[by]].astype(TEXT).rename(by)
    key = key.fillna(OUTSIDE) if by == "module" else key
    if by in _REMEDIES and len(key) and key.isna().all():
        raise MissingDataError(_REMEDIES[by])
    key = key.fillna("(no line of yours)") if by == "source" else key
    ranked = _rank(compute["duration_us"], [key]).drop(columns=["min_us", "max_us"])
    if by == "shape":  # One shape can serve unrelated kernels.
        pairs = _rank(compute["duration_us"], [key, compute["type"]]).dropna(subset="type")
        types = pairs.groupby("shape", dropna=False)["type"].agg(", ".join).rename("types")
        ranked = ranked.merge(types.reset_index(), on="shape", how="left")
    return ranked if top is None else ranked.head(whole_number("top", top, 1))


def hotspots_from_statistic(statistic: pd.DataFrame, by: str = "type", top: int | None = None) -> pd.DataFrame:
    """The groupings that op_statistic alone allows."""
    by = choose("by", by, _GROUPINGS)
    if by not in ("type", "core"):
        raise MissingDataError(f"Grouping by {by} needs kernel_details.csv. Load the capture's whole folder.")
    groups = statistic.groupby(by, dropna=False)[["count", "total_us"]].sum()
    groups["mean_us"] = groups["total_us"] / groups["count"].astype("float64")
    groups["share"] = groups["total_us"] / groups["total_us"].sum()
    ranked = groups.sort_values("total_us", ascending=False, kind="stable").reset_index()
    return ranked if top is None else ranked.head(whole_number("top", top, 1))


def derive_op_statistic(kernels: pd.DataFrame) -> pd.DataFrame:
    compute = _compute(kernels, "core")
    return conform("op_statistic", _rank(compute["duration_us"], [compute["type"], compute["core"]]))
