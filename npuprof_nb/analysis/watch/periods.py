"""Which of some pauses come at one period, in steps or by the clock."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.pauses import ALIKE

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

_FEWEST = 3
# Among many stray pauses, fewer than this may fall on one period by chance.
_FEWEST_AMONG_STRAYS = 6
_MOST_PERIODS = 4
_MOST_TRIED = 8
_LEAST_COVERAGE = 0.7
# A period that is set in minutes may be this share off in steps.
_TOLERANCE = 0.08


def regular_families(steps: Integers, lost: Reals, last_step: int) -> list[tuple[int, Integers]]:
    """Return each period at which like pauses come until the end of the run, with the positions of those pauses."""
    families: list[tuple[int, Integers]] = []
    is_left = np.ones(len(steps), bool)
    # The costliest are tried first, so that small pauses among them cannot hide their period.
    while len(families) < _MOST_PERIODS and is_left.sum() >= _FEWEST:
        left = np.flatnonzero(is_left)
        typical = np.sort(lost[left])[-_FEWEST]
        like = left[(lost[left] * ALIKE >= typical) & (lost[left] <= ALIKE * typical)]
        found = _by_the_clock(steps[like], last_step) or _in_steps(
            steps[like], steps[lost * ALIKE >= typical], last_step
        )
        if found:
            families.append((found[0], like[found[1]]))
            is_left[like[found[1]]] = False
        else:
            is_left &= lost * 2 < typical
    return families


def near_period(steps: Integers) -> tuple[int, Flags] | None:
    """Return the gap that most of these steps are about apart, and which of them have such a gap beside them."""
    gaps = np.diff(steps)
    period = int(np.median(gaps))
    fits = np.abs(gaps - period) <= _TOLERANCE * period
    if fits.mean() < _LEAST_COVERAGE:
        return None
    return period, np.append(fits, False) | np.append(False, fits)


def _by_the_clock(steps: Integers, last_step: int) -> tuple[int, Flags] | None:
    found = near_period(steps) if len(steps) >= _FEWEST else None
    if found is None:
        return None
    period, is_member = found
    members = steps[is_member]
    is_exact = len(set((members % period).tolist())) == 1
    if is_exact or not _fills_the_run(len(members), int(members[0]), period, last_step):
        return None
    return found


def _in_steps(steps: Integers, all_steps: Integers, last_step: int) -> tuple[int, Flags] | None:
    """Return the period of some of these steps, and which those are. Any of `all_steps` can fill a place in the row."""
    gaps = np.concatenate([steps[distance:] - steps[:-distance] for distance in (1, 2, 3)])
    periods, counts = np.unique(gaps, return_counts=True)
    for period in periods[np.argsort(-counts, kind="stable")[:_MOST_TRIED]].tolist():
        phases, counts = np.unique(steps % period, return_counts=True)
        phase = phases[counts.argmax()]
        is_member = steps % period == phase
        first = int(steps[is_member][0])
        filled = int(((all_steps >= first) & (all_steps % period == phase)).sum())
        is_no_chance = filled >= _FEWEST_AMONG_STRAYS or 2 * filled >= len(steps)
        if is_member.sum() > 1 and is_no_chance and _fills_the_run(filled, first, period, last_step):
            return period, is_member
    return None


def _fills_the_run(count: int, first_step: int, period: int, last_step: int) -> bool:
    """Return whether so many pauses fill most places up to the end. A row that begins late needs one more."""
    places = (last_step - first_step) // period + 1
    return count >= max(_FEWEST + (first_step > 2 * period), _LEAST_COVERAGE * places)
