"""What each rank does on its own between its calls, and at which point of that it needs each call to have ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npuprof_nb.analysis.cluster.replay.calls import SLIGHT_SHARE
from npuprof_nb.analysis.cluster.replay.program import Program
from npuprof_nb.model.columns import Integers, Reals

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
    """The computing and the idling before each row of a program."""

    computing_us: Reals
    idle_us: Reals
    joins: Joins


def own_work(program: Program) -> OwnWork:
    """Divide each rank's steps at the points where it issued its calls."""
    calls = program.calls
    computed_us, idled_us = calls["computed_us"].to_numpy(), calls["idled_us"].to_numpy()
    computing_us, idle_us = program.since_previous(computed_us), program.since_previous(idled_us)

    is_end = calls["is_end"].to_numpy()
    lap = calls["lap"].to_numpy()
    last_row = np.flatnonzero(is_end)[lap]
    length_us = calls["end_us"].to_numpy()[is_end]
    base_us = (np.cumsum(length_us + 1) - length_us)[lap]  # All steps are laid end to end on one axis.
    joined_computed_us, joined_idled_us = calls["joined_computed_us"].to_numpy(), calls["joined_idled_us"].to_numpy()
    is_waited = ~np.isnan(joined_computed_us)

    # A call that was never waited for is needed by the end of its step, unless it outlasted that.
    row = np.flatnonzero(~is_end & (is_waited | (calls["end_us"].to_numpy() <= length_us[lap])))
    unqueued = np.flatnonzero(~calls["is_queued"])
    last_place = np.searchsorted(unqueued, last_row)
    place = np.where(is_waited, _first_after(program, base_us, unqueued), last_place).clip(max=last_place)[row]
    holds_up = unqueued[place]
    worked_us = np.maximum.accumulate(base_us + computed_us + idled_us)
    joined_us = np.where(is_waited, base_us + joined_computed_us + joined_idled_us, np.inf)[row]
    within = np.searchsorted(worked_us, joined_us).clip(np.maximum(unqueued[place - 1], row) + 1, holds_up)
    joins = Joins(
        row,
        within,
        holds_up,
        _share(computed_us[within] - joined_computed_us[row], computing_us[within]),
        _share(idled_us[within] - joined_idled_us[row], idle_us[within]),
    )
    return OwnWork(computing_us, idle_us, joins)


def _share(left_us: Reals, whole_us: Reals) -> Reals:
    """Return the share that is left: none where that is NaN, and all of a whole that takes no time."""
    share = np.divide(left_us, whole_us, out=np.ones(len(left_us)), where=whole_us > 0)
    return np.where(np.isnan(left_us), 0, share.clip(0, 1))


def _first_after(program: Program, base_us: Reals, unqueued: Integers) -> Integers:
    """Return for each row the place in `unqueued` of the first later one that begins after, or just before, its end."""
    start_us, end_us = (base_us + program.calls[edge].to_numpy() for edge in ("start_us", "end_us"))
    start_us, length_us = start_us[unqueued], program.duration_us[unqueued]
    first_later = np.searchsorted(unqueued, np.arange(len(end_us)), "right")
    place = np.maximum(np.searchsorted(start_us, end_us), first_later)
    for _ in range(_LARGEST_BATCH):
        slight_us = SLIGHT_SHARE * np.minimum(program.duration_us, length_us[place - 1])
        place -= (place > first_later) & (end_us - start_us[place - 1] <= slight_us)
    return place
