"""A table of each side made into one, in which a column ``x`` is the profile's and ``baseline_x`` the baseline's."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.side import Side, Sides

# What each side's columns begin with.
PREFIXES = ("", "baseline_")


def both_sides(column: str) -> list[str]:
    """Return the names of the profile's column and of the baseline's."""
    return [prefix + column for prefix in PREFIXES]


def side_by_side(sides: Sides, tables: list[pd.DataFrame], *, absent: float = np.nan) -> pd.DataFrame:
    """Join and compare two results of `Side.per_step`. `absent` is the time of a row that one side lacks."""
    ours, theirs = tables[0].align(tables[1], axis=0)
    variances = [_variance(sides[0], ours), _variance(sides[1], theirs)]
    noise_us = noise.half_width(variances, [side.steps for side in sides])
    return compared_times(ours["time_us"].fillna(absent), theirs["time_us"].fillna(absent), noise_us)


def compared_times(ours: pd.Series, theirs: pd.Series, noise_us: pd.Series) -> pd.DataFrame:
    """Return time_us and baseline_time_us, followed by the columns of `noise.compared`."""
    times = pd.DataFrame({"time_us": ours, "baseline_time_us": theirs})
    return times.join(noise.compared(ours, theirs, noise_us))


def interleaved(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Return each column of the profile, followed by the same column of the baseline."""
    columns = {}
    for name in ours:
        columns[name] = ours[name]
        columns[f"baseline_{name}"] = theirs[name]
    return pd.DataFrame(columns)


def _variance(side: Side, table: pd.DataFrame) -> pd.Series:
    """Return each row's variance. A row that ran in none of several steps does not vary."""
    if side.has_several_steps:
        return table["variance"].fillna(0)
    return table["variance"]
