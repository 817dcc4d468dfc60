"""What each rank does on its own between its calls, and at which point of that it needs each call to have ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.replay.calls import SLIGHT_SHARE, Flags, Reals
from npuprof_nb.analysis.cluster.replay.program import Program
from npuprof_nb.model.columns import Integers, distinct_rows

NO_ROW = -1
# A call was queued behind the one before if it begins within this share of that one's length after its end.
_QUEUED_SHARE = 0.05
# A batch of up to so many calls can seem to begin before the end of the call that it follows.
_LARGEST_BATCH = 4


@dataclass(frozen=True)
class Joins:
    """The calls that their ranks need to have ended, by their `row`.

    Each is needed within the work before the row `within`, when the shares `computing_left` and `idle_left` of that
    work are still to do. The first row that this holds up is `holds_up`.
    """

    row: Integers
    within: Integers
    holds_up: Integers
    computing_left: Reals
    idle_left: Reals


@dataclass(frozen=True)
class OwnWork:
    """The computing and the idling before each row of a program.

    `behind` is the row of the call that must end before this one begins on its stream, or `NO_ROW`. `lag_us` is the
    time from the one to the other, if this one was queued.
    """

    computing_us: Reals
    idle_us: Reals
    behind: Integers
    lag_us: Reals
    joins: Joins


def own_work(program: Program) -> OwnWork:
    """Divide each rank's steps at the points where it issued its calls."""
    behind, lag_us, is_queued = _queues(program)
    computed_us, idled_us = _when_issued(program, is_queued)
    computing_us, idle_us = program.since_previous(computed_us), program.since_previous(idled_us)

    calls = program.calls
    is_end = calls["is_end"].to_numpy()
    lap = calls["lap"].to_numpy()
    last_row = np.flatnonzero(is_end)[lap]
    length_us = calls["end_us"].to_numpy()[is_end]
    base_us = (np.cumsum(length_us + 1) - length_us)[lap]  # All steps are laid end to end on one axis.
    joined_computed_us, joined_idled_us = calls["joined_computed_us"].to_numpy(), calls["joined_idled_us"].to_numpy()
    is_waited = ~np.isnan(joined_computed_us)

    # A call that was never waited for is needed by the end of its step, unless it outlasted that.
    row = np.flatnonzero(~is_end & (is_waited | (calls["end_us"].to_numpy() <= length_us[lap])))
    following = np.where(is_waited, _first_after(program, base_us), last_row)[row].clip(max=last_row[row])
    unqueued = np.flatnonzero(~is_queued)
    holds_up = unqueued[np.searchsorted(unqueued, following)]
    worked_us = np.maximum.accumulate(base_us + computed_us + idled_us)
    joined_us = np.nan_to_num(base_us + joined_computed_us + joined_idled_us)[row]
    within = np.searchsorted(worked_us, joined_us).clip(following, holds_up)
    joins = Joins(
        row,
        within,
        holds_up,
        _share(computed_us[within] - joined_computed_us[row], computing_us[within]),
        _share(idled_us[within] - joined_idled_us[row], idle_us[within]),
    )
    return OwnWork(computing_us, idle_us, behind, lag_us, joins)


def _share(left_us: Reals, whole_us: Reals) -> Reals:
    """Return the share that is left: none where that is NaN, and all of a whole that takes no time."""
    share = np.divide(left_us, whole_us, out=np.ones(len(left_us)), where=whole_us > 0)
    return np.where(np.isnan(left_us), 0, share.clip(0, 1))


def _first_after(program: Program, base_us: Reals) -> Integers:
    """Return for each row the first later one that begins after its end, or only slightly before."""
    start_us, end_us = (base_us + program.calls[edge].to_numpy() for edge in ("start_us", "end_us"))
    row = np.arange(len(start_us))
    following = np.maximum(np.searchsorted(start_us, end_us), row + 1)
    for _ in range(_LARGEST_BATCH):
        earlier = following - 1
        slight_us = SLIGHT_SHARE * np.minimum(program.duration_us, program.duration_us[earlier])
        following -= (earlier > row) & (end_us - start_us[earlier] <= slight_us)
    return following


def _queues(program: Program) -> tuple[Integers, Reals, Flags]:
    """Return `OwnWork.behind` and `lag_us`, and which calls began only when one that ran beside the computing ended."""
    calls = program.calls
    lane, _ = distinct_rows([calls["lap"], calls["channel"], calls["stream"]])
    order = np.argsort(lane, kind="stable")
    previous = np.roll(order, 1)
    gap_us = calls["start_us"].to_numpy()[order] - calls["end_us"].to_numpy()[previous]
    margin_us = _QUEUED_SHARE * program.duration_us[previous]
    slight_us = np.minimum(margin_us, SLIGHT_SHARE * program.duration_us[order])
    is_behind = (lane[order] == lane[previous]) & (gap_us >= -slight_us) & ~calls["is_transfer"].to_numpy()[order]
    is_at_once = is_behind & (gap_us <= margin_us)
    has_overlapped = pd.Series(calls["overlaps"].to_numpy()[order]).groupby(np.cumsum(~is_at_once)).cumsum() > 0
    is_queued = is_at_once & np.roll(has_overlapped.to_numpy(), 1)

    in_rows = np.argsort(order)
    lag_us = np.where(is_queued, np.maximum(gap_us, 0), 0)
    return np.where(is_behind, previous, NO_ROW)[in_rows], lag_us[in_rows], is_queued[in_rows]


def _when_issued(program: Program, is_queued: Flags) -> tuple[Reals, Reals]:
    """Return how long the rank had computed and idled when it issued each call.

    A queued call was issued before it began. The peer on which it began earliest in the computing shows when.
    """
    calls = program.calls
    computed_us, idled_us = calls["computed_us"].to_numpy(), calls["idled_us"].to_numpy()
    if not is_queued.any():
        return computed_us, idled_us
    last_row = np.flatnonzero(calls["is_end"])[calls["lap"]]
    total_us = np.maximum(computed_us[last_row], 1e-3)
    alike = [calls["stage"], calls["step"], calls["position"], calls["position"].to_numpy()[last_row]]
    earliest_us = total_us * pd.Series(computed_us / total_us).groupby(alike).transform("min").to_numpy()

    anchor = np.maximum.accumulate(np.where(is_queued, 0, np.arange(len(calls))))
    since_anchor_us = computed_us - computed_us[anchor]
    kept = _share(earliest_us - computed_us[anchor], since_anchor_us)
    issued_computed_us = computed_us[anchor] + kept * since_anchor_us
    issued_idled_us = idled_us[anchor] + kept * (idled_us - idled_us[anchor])
    in_order = pd.DataFrame({"computed": issued_computed_us, "idled": issued_idled_us}).groupby(calls["lap"]).cummax()
    return in_order["computed"].to_numpy(), in_order["idled"].to_numpy()
