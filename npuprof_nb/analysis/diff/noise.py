"""How far a difference of two means can be trusted: Welch's 95% interval, from the steps of each side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

# A difference this small comes from floating-point sums.
ROUNDING_US = 1e-6
# Student's t at 97.5%, by degrees of freedom. Between these it is nearly linear in their inverse.
_STUDENT_T = {1: 12.706, 1.5: 6.017, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 10: 2.228, 30: 2.042, np.inf: 1.960}
# A stall also exceeds the median step by this many median absolute deviations.
_STALL_DEVIATIONS = 7


class Tolerance(NamedTuple):
    """How much of the steps' spread can pass for noise, in shares of the median step.

    A step that is longer by `stall` is no noise, and a standard deviation counts up to `spread`.
    """

    stall: float
    spread: float


# The tables give Welch's interval but for what is blatant. A gate must not be fooled, and is stricter.
IN_TABLES = Tolerance(stall=1.0, spread=1.0)
AT_THE_GATE = Tolerance(stall=0.15, spread=0.25)


def without_stalls(steps: pd.DataFrame, tolerance: Tolerance) -> pd.DataFrame:
    """Return the steps but for those whose step_us is far above the others'.

    One long step widens the interval by as much as it moves the mean, and so would always pass for noise.
    """
    usual_us = steps["step_us"].quantile(0.5, interpolation="lower")
    deviation_us = (steps["step_us"] - usual_us).abs().quantile(0.5, interpolation="lower")
    return steps[steps["step_us"] <= usual_us + max(tolerance.stall * usual_us, _STALL_DEVIATIONS * deviation_us)]


def half_width(variances: Sequence[pd.Series], steps: Sequence[int]) -> pd.Series:
    """Return half the width of the interval, from each side's number of steps and the variance between them.

    The variance of a side with only one step is NA, and so is the result.
    """
    ours = variances[0] / steps[0]
    theirs = variances[1] / steps[1]
    total = ours + theirs
    inverse_freedom = (ours**2 / max(steps[0] - 1, 1) + theirs**2 / max(steps[1] - 1, 1)) / total**2
    return _student_t(inverse_freedom.fillna(0)) * np.sqrt(total)


def _student_t(inverse_freedom: pd.Series) -> np.ndarray:
    freedoms = sorted(_STUDENT_T, reverse=True)
    inverses = [1 / freedom for freedom in freedoms]
    return np.interp(inverse_freedom, inverses, [_STUDENT_T[freedom] for freedom in freedoms])


def variance_by(rows: pd.DataFrame, keys: list[str], steps: int) -> pd.Series:
    """Return the variance of each group's time between steps. A step in which a group did not run counts as 0."""
    step_times = rows.groupby([*keys, "step"], observed=True)["duration_us"].sum()
    groups = step_times.groupby(keys, observed=True)
    deviations = step_times - groups.transform("sum") / steps
    squares_where_run = (deviations**2).groupby(keys, observed=True).sum()
    squares_where_absent = (steps - groups.size()) * (groups.sum() / steps) ** 2
    return (squares_where_run + squares_where_absent) / (steps - 1)


def compared(ours: pd.Series, theirs: pd.Series, noise_us: pd.Series | float = np.nan) -> pd.DataFrame:
    """Return the ratio, delta_us, noise_us and within_noise of two times.

    An absent side gives no ratio, and counts as 0 in the difference.
    """
    table = pd.DataFrame({"ratio": ours / theirs, "delta_us": ours.fillna(0) - theirs.fillna(0), "noise_us": noise_us})
    inside = (table["delta_us"].abs() <= table["noise_us"] + ROUNDING_US).astype("boolean")
    return table.assign(within_noise=inside.mask(table["noise_us"].isna()))


def by_difference(table: pd.DataFrame, column: str = "delta_us") -> pd.DataFrame:
    """Sort the rows by the size of their difference, the largest first."""
    return table.sort_values(column, key=abs, ascending=False, kind="stable")
