"""Ranks that are slow only in some steps: in one, or by turns.

The tables of `steps` are rows of `PeerComparison.step_excess`.
"""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, SEVERAL_STEPS
from npuprof_nb.analysis.cluster.quantiles import group_quantile

# Steps are uneven if in most of them the slowest rank loses this share of the step.
UNEVEN_SHARE = 2 * CLEAR_SHARE
# A rank is slow once if its other steps together, and each of them, lose less than this share of what that one does.
_OTHER_STEPS_SHARE = 0.25
# A fault lasts if the median step has this share of the mean loss.
_LASTING_SHARE = 0.5
_MEDIAN = 0.5


def slowest_of_each_step(steps: pd.DataFrame) -> pd.DataFrame:
    """Return the row of each step's slowest rank."""
    return steps.loc[steps.groupby("step")["own_us"].idxmax()]


def take_turns(slowest: pd.DataFrame, least_us: float) -> bool:
    """Tell whether the slowest rank loses this much in most of several steps, and is not always the same."""
    slow = slowest[slowest["own_us"] >= least_us]
    return len(slowest) >= SEVERAL_STEPS and 2 * len(slow) > len(slowest) and slow["rank"].nunique() > 1


def slow_at_times(steps: pd.DataFrame, step_us: float) -> set[int]:
    """Return the ranks whose median step has little of what they lose in the mean."""
    median_us = group_quantile(steps["own_us"], steps["rank"], _MEDIAN)
    mean_us = steps.groupby("rank")["own_us"].transform("mean")
    is_little = median_us < (_LASTING_SHARE * mean_us).clip(upper=CLEAR_SHARE * step_us)
    return set(steps.loc[is_little, "rank"].tolist())


def slow_once(steps: pd.DataFrame) -> pd.DataFrame:
    """Return the worst row of each rank that loses time in only one of several steps, the greatest loss first."""
    steps = steps.sort_values("own_us", ascending=False, kind="stable")
    is_other = steps["rank"].duplicated()
    others = steps[is_other].groupby("rank")["own_us"].agg(["sum", "max", "size"])
    others_us = others[["sum", "max"]].max(axis=1).where(others["size"] + 1 >= SEVERAL_STEPS)
    worst = steps[~is_other]
    return worst[worst["rank"].map(others_us).astype("float64") < _OTHER_STEPS_SHARE * worst["own_us"]]
