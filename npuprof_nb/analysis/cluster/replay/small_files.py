"""The calls of a job whose kernels are not at hand, from its step times and its list of collectives.

These say when each collective ran, and how much of a step was computing, free and overlapped, but not when.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.replay.calls import with_step_ends, with_times, worked_ns
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import intervals
from npuprof_nb.model.language import tr
from npuprof_nb.model.timelines import end_ns

_KEYS = ["rank", "step"]
# A step follows on the one before if the time between their last collectives is its length, within this share.
_FOLLOWING_SHARE = 0.5
# The listed collectives must account for all communication but this share of the step.
_UNLISTED_SHARE = 0.05


def calls_from_step_times(job: Job, collectives: pd.DataFrame) -> pd.DataFrame:
    """Return the calls of all ranks, with a column `rank`. `collectives` are those of the job's whole steps.

    A step is taken to end with its last collective. Computing and idling are spread evenly between the collectives,
    and those that come first in the step are taken to be the overlapped ones.
    """
    steps = _steps(job)
    listed = collectives.dropna(subset=["start_ns", "duration_us"])
    listed = listed.assign(step=listed["step"].fillna(UNKNOWN))
    if (steps["step"] == UNKNOWN).all():
        listed = listed.assign(step=UNKNOWN)
    steps = _with_bounds(steps, listed.astype(dict.fromkeys(_KEYS, "int64")))
    if steps.empty:
        raise MissingDataError(tr("no rank has both step times and a list of its collectives"))
    rows = with_step_ends(listed, steps[[*_KEYS, "origin_ns", "close_ns"]], _KEYS)

    # All steps are laid end to end on one axis.
    is_end = rows["is_end"].to_numpy()
    number = np.cumsum(is_end) - is_end
    length = (steps["close_ns"] - steps["origin_ns"]).to_numpy()
    origin = (np.cumsum(length) - length)[number]
    start, end = (origin + (rows[edge] - rows["origin_ns"]).to_numpy() for edge in ("start", "end"))
    own_from, own_to = intervals.disjoint(start, end)
    _require_all_listed(steps, listed_us=float((own_to - own_from).sum()) / 1000)

    can_hide = np.where(is_point_to_point(rows), 0, own_to - own_from)
    earlier = pd.Series(can_hide).groupby(number).cumsum().to_numpy() - can_hide
    overlapped = np.rint(steps["overlapped_us"].fillna(0).to_numpy() * 1000).astype("int64")
    hidden = np.clip(overlapped[number] - earlier, 0, can_hide)
    waits = (own_from + hidden, own_to)
    is_waited = ~is_end & ((hidden < can_hide) | (can_hide == 0))

    worked_us = worked_ns(origin, start, waits) / 1000
    joined_us = np.where(is_waited, worked_ns(origin, end, waits) / 1000, np.nan)
    share = np.minimum(steps["computing_us"].to_numpy() / np.maximum(worked_us[is_end], 1e-3), 1)[number]
    return with_times(rows).assign(
        computed_us=worked_us * share,
        idled_us=worked_us * (1 - share),
        joined_computed_us=joined_us * share,
        joined_idled_us=joined_us * (1 - share),
        overlaps=hidden > 0,
        pause_us=0.0,
        pause_end_us=0.0,
    )


def _steps(job: Job) -> pd.DataFrame:
    """Return each rank's steps. Those without ids are one, with the times of all."""
    steps = job.steps
    if steps.duplicated(_KEYS).any():
        raise MissingDataError(tr("a rank has several devices"))
    factor = job.divisor(steps).where(steps["step"].isna(), 1)
    times = steps.drop(columns=_KEYS).astype("float64").mul(factor, axis=0)
    return steps[_KEYS].fillna(UNKNOWN).astype("int64").join(times).dropna(subset="step_us")


def _with_bounds(steps: pd.DataFrame, listed: pd.DataFrame) -> pd.DataFrame:
    """Return the steps that have collectives, in order, each with its `origin_ns` and its `close_ns`."""
    timed = listed[_KEYS].assign(first_ns=listed["start_ns"].to_numpy("int64"), close_ns=end_ns(listed))
    bounds = timed.groupby(_KEYS, as_index=False).agg({"first_ns": "min", "close_ns": "max"})
    steps = bounds.merge(steps, on=_KEYS)
    close = steps["close_ns"].to_numpy()
    length = np.rint(steps["step_us"].to_numpy() * 1000).astype("int64")
    previous_close = np.roll(close, 1)
    is_next = (steps["rank"].diff() == 0) & (steps["step"].diff() == 1)
    follows = is_next.to_numpy() & (np.abs(close - previous_close - length) < _FOLLOWING_SHARE * length)
    origin = np.where(follows, previous_close, close - length)
    return steps.assign(origin_ns=np.minimum(origin, steps["first_ns"].to_numpy()))


def _require_all_listed(steps: pd.DataFrame, listed_us: float) -> None:
    exposed_us = steps["step_us"] - steps["computing_us"] - steps["free_us"]
    if exposed_us.sum() - listed_us > _UNLISTED_SHARE * steps["step_us"].sum():
        raise MissingDataError(tr("collectives are missing"))
