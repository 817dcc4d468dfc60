"""Judging a pace: its warm-up, its slowdowns, its spikes, and the pauses that are routine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.bursts import burst_rows, with_bursts
from npuprof_nb.analysis.watch.causes import Change, change_between, rank_to_blame
from npuprof_nb.analysis.watch.levels import noise_of
from npuprof_nb.analysis.watch.pace import Pace
from npuprof_nb.analysis.watch.pauses import ALIKE, pauses_in, regular_families
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS, SlowdownSearch, Stretch
from npuprof_nb.model.watching import Mark

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers

WARM_UP = "warm-up"
CAPTURE = "capture"
REGULAR = "regular pause"
UNEVEN = "uneven steps"
ROUTINE_MARKS = Mark.EVALUATION | Mark.CHECKPOINT | Mark.NEW_EPOCH
MOST_SPIKES = 100
_LEAST_SPIKE_US = 20e3
# Whatever is slow among this many first steps is warm-up, as graphs are compiled and buckets rebuilt.
_EARLY_STEPS = 5
_LONGEST_WARM_UP = 400
# A warm-up that adds less than this share of one step is not listed.
_LEAST_WARM_UP = 0.5
# Where over this share of the steps are long, and there are this many of them, that is how the run is.
_COMMON_SHARE = 0.03
_FEWEST_COMMON = 10
_NEIGHBOURS = 64
# Where this share of a slowdown's steps are long, they are the slowdown and no spikes within it.
_MOSTLY_BURSTS = 0.2
# A collection or a compilation is an incident however regular, since it can be avoided.
_AVOIDABLE_SHARE = 0.5


@dataclass(frozen=True)
class Episode:
    """Steps that lost time. `rank` is the one to blame, and `unlike` names a routine that they far outlasted."""

    step: int
    last_step: int
    lost_us: float
    change: Change
    rank: int
    is_ongoing: bool = False
    comes_in_bursts: bool = False
    unlike: str | None = None


@dataclass(frozen=True)
class Routine:
    """Long steps that are no incident. `steps` has the first step of each occasion, and `longest_us` is one's cost."""

    what: str
    steps: Integers
    total_us: float
    longest_us: float
    every_steps: int | None = None


def name_of_routine(marks: int) -> str:
    """Return what a step with these marks did besides training, or nothing."""
    names = [
        name for mark, name in {Mark.EVALUATION: "evaluation", Mark.CHECKPOINT: "checkpoint"}.items() if marks & mark
    ]
    if not names and marks & Mark.NEW_EPOCH:
        return "new epoch"
    return " and ".join(names)


class Episodes:
    """What a pace shows. The steps of the warm-up, and those under a profiler, are not judged."""

    def __init__(self, pace: Pace) -> None:
        self._whole = pace
        self._is_profiled = (pace.marks & Mark.PROFILED) > 0
        self.warm_up_steps = _warm_up_steps(pace)
        is_judged = ~self._is_profiled
        is_judged[: self.warm_up_steps] = False
        self._pace = pace.where(is_judged)
        self.telling_marks = _rare_marks(self._pace.marks)
        noise = noise_of(self._pace.time)
        self._is_routine = (self._pace.marks & self.telling_marks) > 0
        search = SlowdownSearch(self._pace, noise, self._is_routine)
        self._pauses = pauses_in(self._pace, search.expected, noise, self._is_routine)
        self._pause_marks = self._pauses.marks & self.telling_marks
        self._stretches = with_bursts(self._pace, search, noise, self._is_routine)
        for stretch in self._stretches:
            if (
                not stretch.comes_in_bursts
                and self._pauses.is_long[stretch.start : stretch.stop].mean() >= _MOSTLY_BURSTS
            ):
                # Every other step is long, and a level may have missed the first or the last of them.
                stretch.comes_in_bursts = True
                stretch.start -= 2 * int(self._pauses.is_long[stretch.start - 2])
                stretch.stop += 2 * int(self._pauses.is_long[stretch.stop : stretch.stop + 2].any())
                stretch.stop = min(stretch.stop, len(self._pace))

    @cached_property
    def usual_us(self) -> float:
        """The median of the judged steps, or NaN where there is none."""
        return float(np.median(self._pace.time)) if len(self._pace) else math.nan

    @cached_property
    def slowdowns(self) -> list[Episode]:
        """The lasting slowdowns, in order."""
        return [self._slowdown(stretch) for stretch in self._stretches]

    @cached_property
    def spikes(self) -> list[Episode]:
        """The costliest `MOST_SPIKES` pauses that are no routine, in order."""
        costliest = self._spikes[np.argsort(-self._pauses.lost[self._spikes], kind="stable")[:MOST_SPIKES]]
        return [self._spike(position) for position in np.sort(costliest).tolist()]

    @property
    def other_spikes(self) -> tuple[int, float]:
        """The number of spikes beyond those, and the time that they lost."""
        lost = np.sort(self._pauses.lost[self._spikes])[:-MOST_SPIKES]
        return len(lost), float(lost.sum())

    @cached_property
    def routine(self) -> list[Routine]:
        """The warm-up, the captures, and each kind of pause that is no incident."""
        return self._unjudged() + self._sorted_pauses[0]

    @property
    def _spikes(self) -> Integers:
        return self._sorted_pauses[1]

    def _rows_of(self, stretch: Stretch) -> tuple[Integers, Integers]:
        """Return the rows of a slowdown and those that it is set against, both without their own spikes."""
        rows = np.arange(stretch.start, stretch.stop)
        if stretch.comes_in_bursts:
            return burst_rows(self._pace, rows, self._is_routine), stretch.reference
        return self._without_pauses(rows), self._without_pauses(stretch.reference)

    def _without_pauses(self, rows: Integers) -> Integers:
        is_long = self._pauses.is_long[rows]
        return rows if is_long.all() else rows[~is_long]

    def _is_a_burst(self) -> Flags:
        """Return which pauses are what makes a slowdown."""
        is_in_a_slowdown = np.zeros(len(self._pace), bool)
        for stretch in self._stretches:
            if stretch.comes_in_bursts:
                is_in_a_slowdown[self._rows_of(stretch)[0]] = True
        is_extra = self._pauses.is_long & ~is_in_a_slowdown
        extras_before = np.concatenate([[0], np.cumsum(is_extra)])
        return extras_before[self._pauses.stop] == extras_before[self._pauses.start]

    def _neighbours(self, start: int, stop: int) -> Integers:
        """Return the plain steps before these rows, or else those after them."""
        rows = np.arange(max(start - _NEIGHBOURS, 0), start)
        if self._pauses.is_long[rows].all():
            rows = np.arange(stop, min(stop + _NEIGHBOURS, len(self._pace)))
        rows = rows[~self._pauses.is_long[rows]]
        return rows if len(rows) else np.flatnonzero(~self._pauses.is_long)

    def _slowdown(self, stretch: Stretch) -> Episode:
        pace = self._pace
        rows, reference = self._rows_of(stretch)
        change = change_between(pace, reference, pace, rows)
        step, last_step = int(pace.step[stretch.start]), int(pace.step[stretch.stop - 1])
        # The newest few steps may be a spike, or the pause between two bursts.
        is_ongoing = len(pace) - stretch.stop < FEWEST_STEPS // 2
        if stretch.stop == len(pace):
            last_step = int(self._whole.step[-1])
        steps = int(self._whole.step.searchsorted(last_step, "right") - self._whole.step.searchsorted(step))
        rank = rank_to_blame(pace, rows, change.usual)
        return Episode(step, last_step, change.excess * steps, change, rank, is_ongoing, stretch.comes_in_bursts)

    def _spike(self, position: int) -> Episode:
        pace = self._pace
        start, stop = int(self._pauses.start[position]), int(self._pauses.stop[position])
        rows = np.arange(start, stop)
        change = change_between(pace, self._neighbours(start, stop), pace, rows)
        return Episode(
            step=int(pace.step[start]),
            last_step=int(pace.step[stop - 1]),
            lost_us=float(self._pauses.lost[position]),
            change=change,
            rank=rank_to_blame(pace, rows, change.usual),
            unlike=name_of_routine(int(self._pause_marks[position])) or None,
        )

    @cached_property
    def _sorted_pauses(self) -> tuple[list[Routine], Integers]:
        """The routine among the pauses, and the positions of the spikes."""
        lost = self._pauses.lost
        is_left = ~self._is_a_burst()
        routine = []
        names = np.array([name_of_routine(marks) for marks in range(ROUTINE_MARKS + 1)])[self._pause_marks]
        for name in sorted(set(np.unique(names).tolist()) - {""}):
            members = np.flatnonzero(names == name)
            members = members[~_outlasts_the_others(lost[members])]
            routine.append(self._routine(name, members))
            is_left[members] = False
        is_left &= lost >= _LEAST_SPIKE_US
        is_unexplained = (names == "") & ~self._is_avoidable()
        candidates = np.flatnonzero(is_left & is_unexplained)
        if len(candidates):
            steps = self._pace.step[self._pauses.start[candidates]]
            for period, members in regular_families(steps, lost[candidates], int(self._pace.step[-1])):
                routine.append(self._routine(REGULAR, candidates[members], period))
                is_left[candidates[members]] = False
        common = np.flatnonzero(is_left & is_unexplained)
        if len(common) >= max(_FEWEST_COMMON, _COMMON_SHARE * len(self._pace)):
            common = common[lost[common] <= ALIKE * np.quantile(lost[common], 0.9)]
            routine.append(self._routine(UNEVEN, common))
            is_left[common] = False
        return routine, np.flatnonzero(is_left)

    def _is_avoidable(self) -> Flags:
        pauses = self._pauses
        if not len(pauses):
            return np.zeros(0, bool)
        collecting = np.add.reduceat(np.where(pauses.is_long, np.nan_to_num(self._pace.gc), 0), pauses.start)
        is_marked = (pauses.marks & (Mark.COMPILED | Mark.ALLOCATOR_RETRY)) > 0
        return is_marked | (collecting >= _AVOIDABLE_SHARE * pauses.lost)

    def _routine(self, what: str, members: Integers, period: int | None = None) -> Routine:
        steps = self._pace.step[self._pauses.start[members]]
        gaps = np.diff(steps)
        if period is None and what != UNEVEN and len(gaps) and (gaps == gaps.min()).mean() >= 0.5:
            period = int(gaps.min())
        lost = self._pauses.lost[members]
        return Routine(what, steps, float(lost.sum()), float(lost.max()), period)

    def _unjudged(self) -> list[Routine]:
        """Return what the warm-up and the profiled steps took beyond the steps that were judged before them."""
        if not len(self._pace):
            return []
        whole, found = self._whole, []
        if self.warm_up_steps:
            settled = np.median(self._pace.time[:_NEIGHBOURS])
            excess = np.maximum(whole.time[: self.warm_up_steps] - settled, 0)
            if excess.sum() > _LEAST_WARM_UP * settled:
                found.append(Routine(WARM_UP, whole.step[: len(excess)], float(excess.sum()), float(excess.max())))
        profiled = np.flatnonzero(self._is_profiled)
        profiled = profiled[profiled >= self.warm_up_steps]
        if len(profiled):
            before = self._pace.time[np.maximum(self._pace.step.searchsorted(whole.step[profiled]) - 1, 0)]
            excess = np.maximum(whole.time[profiled] - before, 0)
            begins = np.diff(profiled, prepend=-2) > 1
            found.append(Routine(CAPTURE, whole.step[profiled[begins]], float(excess.sum()), float(excess.max())))
        return found


def _warm_up_steps(pace: Pace) -> int:
    """Return the number of steps before the run has settled. The first always counts, since it holds the set-up."""
    if not len(pace) or pace.step[0] != 0:
        return 0
    times = pace.time[:_LONGEST_WARM_UP]
    if len(times) < 3:
        return 1
    settled = min(np.median(times[1 : 4 * FEWEST_STEPS]), np.median(times[1:]))
    is_slow = times > settled * max(1.5, math.exp(3 * noise_of(times)))
    is_slow[0] = True
    first_two_quick = int((~is_slow[:-1] & ~is_slow[1:]).argmax())
    return max(first_two_quick, int(np.flatnonzero(is_slow[:_EARLY_STEPS])[-1]) + 1)


def _rare_marks(marks: Integers) -> int:
    """Return the marks of routine that tell something. A loop may switch a part of its model to eval at every step."""
    rare = [mark for mark in Mark if mark & ROUTINE_MARKS and 2 * np.count_nonzero(marks & mark) <= len(marks)]
    return sum(rare)


def _outlasts_the_others(lost: np.ndarray) -> Flags:
    """Return which of some like pauses cost far more than is usual for them. The first may, as it warms up."""
    outlasts = (lost > ALIKE * np.median(lost)) & (lost > np.median(lost) + 25 * _LEAST_SPIKE_US) & (len(lost) >= 3)
    outlasts[0] = False
    return outlasts
