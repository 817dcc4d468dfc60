"""How far a difference of two means can be trusted: Welch's 95% interval, from the steps of each side."""

from __future__ import annotations

import numpy as np
import pandas as pd

# Student's t at 97.5%, by degrees of freedom. Between these it is nearly linear in their inverse.
_T = {1: 12.706, 1.5: 6.017, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 10: 2.228, 30: 2.042, np.inf: 1.960}


def half_width(variances: tuple[pd.Series, pd.Series], steps: tuple[int, int]) -> pd.Series:
    """From the variance between the steps of each side, which is NA where a side has only one."""
    parts = [variance / count for variance, count in zip(variances, steps, strict=True)]
    total = parts[0] + parts[1]
    inverse_freedom = sum(part**2 / max(count - 1, 1) for part, count in zip(parts, steps, strict=True)) / total**2
    t = np.interp(inverse_freedom.fillna(0), [1 / freedom for freedom in reversed(_T)], list(reversed(_T.values())))
    return t * np.sqrt(total)


def variance_by(rows: pd.DataFrame, keys: list[str], steps: int) -> pd.Series:
    """Of each group's time per step. A step in which a group did not run counts as 0."""
    each = rows.groupby([*keys, "step"], observed=True)["duration_us"].sum()
    groups = each.groupby(keys, observed=True)
    squares = ((each - groups.transform("sum") / steps) ** 2).groupby(keys, observed=True).sum()
    return (squares + (steps - groups.size()) * (groups.sum() / steps) ** 2) / (steps - 1)


def compared(ours: pd.Series, theirs: pd.Series, noise_us: pd.Series | float = np.nan) -> pd.DataFrame:
    """ratio, delta_us, noise_us and within_noise. An absent side gives no ratio, and counts as 0 in the difference."""
    table = pd.DataFrame({"ratio": ours / theirs, "delta_us": ours.fillna(0) - theirs.fillna(0), "noise_us": noise_us})
    inside = (table["delta_us"].abs() <= table["noise_us"] + 1e-6).astype("boolean")
    return table.assign(within_noise=inside.mask(table["noise_us"].isna()))


def by_difference(table: pd.DataFrame, column: str = "delta_us") -> pd.DataFrame:
    """The rows in order of how much they explain."""
    return table.sort_values(column, key=abs, ascending=False, kind="stable")
