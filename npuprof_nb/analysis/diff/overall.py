"""The comparisons that need no host trace: the step's split, the collectives and the memory."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.joining import both_sides, compared_times, interleaved, side_by_side
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.steps.coverage import NO_KERNELS
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.columns import INTEGER, TEXT

# The row that takes back the time in which kernels on several streams overlap.
CONCURRENT = "(concurrent kernels)"
_SPLIT = ["step_us", *PARTS]
_TIMES = both_sides("time_us")
_COLLECTIVE_FIGURES = ["count", "total_us", "exposed_us", "transit_us", "wait_us", "size_bytes"]


def overall(sides: Sides) -> pd.DataFrame:
    """Compare the step, its three parts, and computing by category. The rows that are `part_of` another sum to it."""
    parts = []
    if all(side.split for side in sides):
        parts.append(_split(sides))
    try:
        categories = side_by_side(sides, [side.per_step(side.kernels, ["category"]) for side in sides], absent=0)
    except NpuprofError:
        if not parts:
            raise
    else:
        if not parts:
            parts.append(_summed_kernels(sides))
        parts += _parts_of_computing(parts[0].loc["computing", _TIMES], categories)
    table = pd.concat(parts).rename_axis("metric").reset_index()
    table.insert(1, "part_of", table.pop("part_of"))
    return table.astype({"metric": TEXT, "part_of": TEXT})


def _split(sides: Sides) -> pd.DataFrame:
    """Compare the step and its three parts."""
    ours, theirs = (_mean_split(side) for side in sides)
    noise_us = step_noise_us(sides, noise.IN_TABLES)
    table = compared_times(ours, theirs, noise_us).rename(index=lambda name: name.removesuffix("_us"))
    return table.assign(part_of=[None, *("step" for _ in PARTS)])


def _mean_split(side: Side) -> pd.Series:
    return pd.Series({part: getattr(side.split, part) for part in _SPLIT})


def step_noise_us(sides: Sides, tolerance: noise.Tolerance) -> pd.Series:
    """Return the noise in the difference of the step and of each part. A stall is no noise, and adds none."""
    steps = [noise.without_stalls(side.each_step, tolerance) for side in sides]
    usual_us = min(side.each_step["step_us"].median() for side in sides)
    variances = [each.var().astype("float64").clip(upper=(tolerance.spread * usual_us) ** 2) for each in steps]
    return noise.half_width(variances, [max(len(each), 1) for each in steps])


def _summed_kernels(sides: Sides) -> pd.DataFrame:
    """Compare the kernels' sum, which is all that is known of computing without a timeline."""
    sums = [side.per_step(side.kernels.assign(metric="computing"), ["metric"]) for side in sides]
    if all(each.empty for each in sums):
        raise MissingDataError(f"Neither side has a compute kernel to compare. {NO_KERNELS}")
    return side_by_side(sides, sums, absent=0)


def _parts_of_computing(computing: pd.Series, categories: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the categories, and a row for concurrent kernels where they do not sum to the time of computing."""
    parts = [noise.by_difference(categories).assign(part_of="computing")]
    rest = (computing.astype("float64") - categories[_TIMES].sum()).to_frame(CONCURRENT).T
    if (rest.abs() > noise.ROUNDING_US).any(axis=None):
        rest = rest.join(noise.compared(rest["time_us"], rest["baseline_time_us"]))
        parts.append(rest.assign(part_of="computing", ratio=np.nan))
    return parts


def collectives(sides: Sides) -> pd.DataFrame:
    """Compare the collectives by type."""
    ours, theirs = (_collectives_per_step(side) for side in sides)
    ours, theirs = ours.align(theirs, axis=0)
    change = noise.compared(ours["total_us"], theirs["total_us"])[["ratio", "delta_us"]]
    table = interleaved(ours, theirs).join(change)
    return noise.by_difference(table).rename_axis("type").reset_index()


def _collectives_per_step(side: Side) -> pd.DataFrame:
    with side.named_in_errors():
        rows = side.analyses.in_steps(side.analyses.collectives)
    totals = communication(rows, "type").set_index("type")[_COLLECTIVE_FIGURES]
    return totals.astype("float64") / side.divisor


def memory(sides: Sides) -> pd.DataFrame:
    """Compare the peaks of memory, and then what each operator allocates per step, where both sides know that."""
    parts = [_compared_sizes(_peaks(sides[0]), _peaks(sides[1])).assign(scope="overall")]
    with suppress(NpuprofError):
        allocations = _compared_sizes(_allocations_per_step(sides[0]), _allocations_per_step(sides[1]))
        parts.append(noise.by_difference(allocations, "delta_bytes").assign(scope="operator"))
    table = pd.concat(parts).rename_axis("name").reset_index()
    table.insert(0, "scope", table.pop("scope"))
    return table.astype({"scope": TEXT, "name": TEXT})


def _peaks(side: Side) -> pd.Series:
    with side.named_in_errors():
        used = side.analyses.memory
    allocated = used["allocated_bytes"].astype("float64").max()
    reserved = used["reserved_bytes"].astype("float64").max()
    return pd.Series({"peak allocated": allocated, "peak reserved": reserved})


def _allocations_per_step(side: Side) -> pd.Series:
    """Return the bytes that each operator allocates in a step."""
    blocks = side.analyses.table("operator_memory").dropna(subset="allocated_ns")
    if side.analyses.basis.serves or side.analyses.basis.are_inferred:
        blocks = side.analyses.in_steps(blocks, "allocated_ns")
    # CANN numbers each call of its operators, and only its text export marks them as its own.
    names = blocks["name"].str.replace(r"^cann::|_\d+$", "", regex=True).fillna("(no operator)")
    return blocks["size_bytes"].astype("float64").groupby(names).sum() / side.divisor


def _compared_sizes(ours: pd.Series, theirs: pd.Series) -> pd.DataFrame:
    """Compare two sets of sizes by name. An absent size counts as 0, but an absent reserved peak is unknown."""
    ours, theirs = (sizes.round() for sizes in ours.align(theirs))
    table = pd.DataFrame({"size_bytes": ours, "baseline_size_bytes": theirs, "ratio": ours / theirs})
    unknown = ours.index.isin(["peak reserved"]) & (ours + theirs).isna()
    table["delta_bytes"] = ours.sub(theirs, fill_value=0).mask(unknown)
    return table.astype(dict.fromkeys(["size_bytes", "baseline_size_bytes", "delta_bytes"], INTEGER))
