"""Steps that are far longer than those around them, and which of them come regularly."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.pace import Pace

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

_LEAST_RATIO = 1.5
_DEVIATIONS = 5
# A pause that costs less is never more than the operating system's jitter.
_LEAST_US = 5e3
# Pauses are alike if neither costs over this many times as much as the other.
ALIKE = 3
_FEWEST_REGULAR = 3
_MOST_PERIODS = 4
_LEAST_COVERAGE = 0.7
# A period may be this share off, as one that is set in minutes is.
_PERIOD_TOLERANCE = 0.02


@dataclass(frozen=True)
class Pauses:
    """Runs of long steps, from row `start` up to `stop`, with the time that each lost and the marks of its steps."""

    start: Integers
    stop: Integers
    lost: Reals
    marks: Integers
    is_long: Flags

    def __len__(self) -> int:
        return len(self.start)


def runs_of(flags: Flags) -> tuple[Integers, Integers]:
    """Return where each run of True starts, and where it stops."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def pauses_in(pace: Pace, expected: Reals, noise: float, is_routine: Flags) -> Pauses:
    """Return the runs of steps that take far longer than expected. One with routine need not stand out of the noise."""
    excess = pace.time - expected
    least_ratio = np.where(is_routine, _LEAST_RATIO, max(_LEAST_RATIO, math.exp(_DEVIATIONS * noise)))
    is_long = (pace.time > expected * least_ratio) & (excess > _LEAST_US)
    start, stop = runs_of(is_long)
    if not len(start):
        return Pauses(start, stop, np.empty(0), np.empty(0, np.int64), is_long)
    lost = np.add.reduceat(np.where(is_long, excess, 0), start)
    return Pauses(start, stop, lost, np.bitwise_or.reduceat(np.where(is_long, pace.marks, 0), start), is_long)


def regular_families(steps: Integers, lost: Reals, last_step: int) -> list[tuple[int, Integers]]:
    """Return each period at which like pauses come until the end of the run, with the positions of those pauses."""
    families: list[tuple[int, Integers]] = []
    is_left = np.ones(len(steps), bool)
    # The costliest are tried first, so that small pauses among them cannot hide their period.
    while len(families) < _MOST_PERIODS and is_left.sum() >= _FEWEST_REGULAR:
        left = np.flatnonzero(is_left)
        typical = np.sort(lost[left])[-_FEWEST_REGULAR]
        like = left[(lost[left] * ALIKE >= typical) & (lost[left] <= ALIKE * typical)]
        found = _regular_among(steps[like], steps[lost * ALIKE >= typical], last_step)
        if found:
            families.append((found[0], like[found[1]]))
            is_left[like[found[1]]] = False
        else:
            is_left &= lost * 2 < typical
    return families


def _regular_among(steps: Integers, all_steps: Integers, last_step: int) -> tuple[int, Flags] | None:
    """Return the period of some of these steps, and which those are. Any of `all_steps` can fill a place in the row."""
    gaps = np.concatenate([steps[distance:] - steps[:-distance] for distance in (1, 2, 3)])
    periods, counts = np.unique(gaps, return_counts=True)
    for period in periods[np.argsort(-counts, kind="stable")[:8]].tolist():
        tolerance = int(period * _PERIOD_TOLERANCE)
        is_member = _is_near(steps + period, all_steps, tolerance) | _is_near(steps - period, all_steps, tolerance)
        if not tolerance and is_member.any():  # Two stray pauses may be a period apart by chance.
            is_member = steps % period == np.bincount(steps[is_member] % period).argmax()
        members = steps[is_member]
        if len(members) < _FEWEST_REGULAR - 1:
            continue
        filled = len(members)
        if not tolerance:
            filled = int((all_steps[all_steps >= members[0]] % period == members[0] % period).sum())
        places = (last_step - members[0]) // period + 1
        needed = _FEWEST_REGULAR + (members[0] > 2 * period)
        if needed <= filled <= places + 1 and filled >= _LEAST_COVERAGE * places:
            return period, is_member
    return None


def _is_near(wanted: Integers, steps: Integers, tolerance: int) -> Flags:
    return steps.searchsorted(wanted + tolerance, side="right") > steps.searchsorted(wanted - tolerance)
