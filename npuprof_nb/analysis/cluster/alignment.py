"""Which steps of different ranks are the same step of the job.

Each rank numbers inferred steps from the start of its own capture, and marked steps by its own counter. Ranks leave a
collective together, so the times from one step's last collective to the next are the same on all of them, whatever
their clocks say.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.cluster.job import COUNTED, UNKNOWN_STAGE
from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.timelines import end_ns

# Only the first steps of a capture are compared.
_MOST_STEPS = 512
# Two ranks' steps match if their lengths differ by under this share in the mean.
_MATCHING_SHARE = 0.05
# Marked steps of the same number are the same unless their lengths differ by this share in the mean.
_MISMARKED_SHARE = 0.01
# A match is in doubt if another's error is within this factor of its own, and this time.
_RIVAL_FACTOR = 3
_RIVAL_NS = 1000
# Two clocks show the same step if they put it within this share of a step.
_SAME_TIME_SHARE = 0.25


def meeting_times(analyses: Analyses) -> pd.Series | None:
    """Return when each inferred step's last collective ends, by the step's id. It is None without such steps."""
    steps = analyses.steps
    if not steps.are_inferred:
        return None
    collectives = analyses.work[~analyses.work["is_compute"]]
    step = steps.step_of(analyses.kernels.loc[collectives.index, ["device", "window", "step", "start_ns"]])
    ends = collectives["end"].groupby(step).max()
    ends = ends[ends.index.isin(steps.rows.loc[steps.rows["complete"], "step"])]
    if ends.empty:
        return None
    return ends.head(_MOST_STEPS)


def step_shifts(meetings: Mapping[int, pd.Series], stages: pd.Series) -> pd.Series:
    """Return for each rank what to add to its step ids, for those of the first rank of its stage. NA is for unknown.

    `meetings` has the `meeting_times` of the ranks whose steps are inferred, and `stages` the stage of each rank.
    """
    first_of_stage: dict[int, pd.Series] = {}
    shifts = {}
    stages = stages.fillna(UNKNOWN_STAGE)
    for rank, times in meetings.items():
        first = first_of_stage.setdefault(stages[rank], times)
        shifts[rank] = 0 if times is first else _shift(first, times)
    return pd.Series(shifts, dtype=INTEGER)


def shifts_of_marked_steps(step_trace: pd.DataFrame, collectives: pd.DataFrame) -> pd.Series:
    """Return what to add to the step ids of each rank whose marks are numbered otherwise than most ranks'.

    Only a rank that begins with another id is looked at. It keeps its ids unless its steps fit at just one other shift.
    """
    first_ids = step_trace.groupby("rank")["step"].min().dropna()
    if first_ids.nunique() < 2:
        return pd.Series(dtype=INTEGER)
    timed = collectives[collectives[COUNTED]].dropna(subset=["step", "start_ns", "duration_us"])
    ends = pd.Series(end_ns(timed), index=timed.index).groupby([timed["rank"], timed["step"]]).max()
    ends = ends.groupby("rank").head(_MOST_STEPS)
    counts = ends.groupby("rank").size()
    is_usual = first_ids[first_ids.index.isin(counts.index[counts >= 3])] == first_ids.mode().iloc[0]
    if not is_usual.any():
        return pd.Series(dtype=INTEGER)
    theirs = ends[is_usual.idxmax()]
    shifts = {rank: _shift(theirs, ends[rank]) for rank in is_usual.index[~is_usual] if _differ(theirs, ends[rank])}
    return pd.Series({rank: shift for rank, shift in shifts.items() if shift}, dtype=INTEGER)


def _differ(theirs: pd.Series, own: pd.Series) -> bool:
    """Tell whether the steps of the same ids differ in length on two ranks."""
    errors_ns = (theirs - theirs.iloc[0] - (own - own.iloc[0])).dropna().diff().abs().dropna()
    return len(errors_ns) > 0 and bool(errors_ns.mean() > _MISMARKED_SHARE * theirs.diff().median())


def _shift(theirs: pd.Series, own: pd.Series) -> int | None:
    """Return the only shift at which the steps' lengths match, or among several the one at which the clocks agree."""
    origin_ns = theirs.iloc[0]
    their_ns, own_ns = _on_every_step(theirs - origin_ns), _on_every_step(own - origin_ns)
    shared = min(len(theirs), len(own))
    least_shared = min(shared, max(3, shared // 2))
    # A row for each shift, which has their times of our steps.
    padded = np.pad(their_ns, len(own_ns) - 1, constant_values=np.nan)
    offsets = np.lib.stride_tricks.sliding_window_view(padded, len(own_ns)) - own_ns
    shifts = np.arange(len(offsets)) - (len(own_ns) - 1) + theirs.index[0] - own.index[0]
    offsets = pd.DataFrame(offsets, index=shifts)
    offsets = offsets[offsets.count(axis=1) >= least_shared]
    if shared == 1:
        return _only(offsets.index)

    step_ns = np.median(np.diff(theirs) / np.diff(theirs.index.to_numpy("int64")))
    error_ns = offsets.ffill(axis=1).diff(axis=1).where(offsets.notna()).abs().mean(axis=1)
    matches = error_ns <= min(_RIVAL_FACTOR * error_ns.min() + _RIVAL_NS, _MATCHING_SHARE * step_ns)
    if matches.sum() > 1:
        matches &= offsets.mean(axis=1).abs() < _SAME_TIME_SHARE * step_ns
    return _only(offsets.index[matches])


def _on_every_step(times: pd.Series) -> np.ndarray:
    """Return the times from the first step to the last, with NaN for a step that has none."""
    return times.astype("float64").reindex(range(times.index[0], times.index[-1] + 1)).to_numpy()


def _only(shifts: pd.Index) -> int | None:
    if len(shifts) == 1:
        return int(shifts[0])
    return None
