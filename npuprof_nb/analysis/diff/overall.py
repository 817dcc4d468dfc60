"""The comparisons that need no host trace: the step's split and the collectives."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.joining import both_sides, compared_times, interleaved, side_by_side
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.steps.coverage import no_kernels
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.language import sentences, tr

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
        raise MissingDataError(
            sentences(tr("Neither side has a compute kernel to compare."), no_kernels(sides[0].info))
        )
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
