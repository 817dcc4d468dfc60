"""Judging a pace: its slowdowns, its spikes, and its routine."""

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
from npuprof_nb.analysis.watch.pauses import ALIKE, Pauses
from npuprof_nb.analysis.watch.routine import (
    Routine,
    SortedPauses,
    cycle_among,
    rare_marks,
    unjudged_routine,
    warm_up_steps,
)
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS, SlowdownSearch, Stretch
from npuprof_nb.model.watching import SHORTEST_STALL_NS, Mark

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers

MOST_SPIKES = 100
_NEIGHBOURS = 64
# Like spikes are one incident from this many on, if they are this share of the steps that they span.
_FEWEST_IN_A_SERIES = 10
_LEAST_DENSITY = 0.01


@dataclass(frozen=True)
class Episode:
    """Steps that lost time. `rank` is the one to blame, and `unlike` names a routine that they far outlasted.

    `spikes` is the number of them in a series, between which the steps are as usual.
    """

    step: int
    last_step: int
    lost_us: float
    change: Change
    rank: int
    is_ongoing: bool = False
    comes_in_bursts: bool = False
    unlike: str | None = None
    spikes: int = 1


class Episodes:
    """What a pace shows. The steps of the warm-up, and those under a profiler, are not judged.

    Attributes
    ----------
    slowdowns
        The lasting slowdowns, in order.
    """

    def __init__(self, pace: Pace) -> None:
        self._whole = pace
        self.warm_up_steps = warm_up_steps(pace)
        is_judged = (pace.marks & Mark.PROFILED) == 0
        is_judged[: self.warm_up_steps] = False
        self._pace = pace.where(is_judged)
        self.telling_marks = rare_marks(self._pace.marks)
        noise = noise_of(self._pace.time)
        self._is_routine = (self._pace.marks & self.telling_marks) > 0
        search = SlowdownSearch(self._pace, noise, self._is_routine)
        self._doubted = search.doubted
        self._pauses = Pauses.of(self._pace, search.expected, noise, self._is_routine)
        stretches = with_bursts(search, self._pauses, noise, self._is_routine)
        measured = {stretch: self._slowdown(stretch) for stretch in stretches}
        self._stretches = [each for each in stretches if measured[each].lost_us > 0]
        self._cycle: list[Routine] = []
        if cycle := cycle_among(self._stretches, pace, self._pace):
            self._stretches = [each for each in self._stretches if each not in cycle[0]]
            self._cycle = [cycle[1]]
        self.slowdowns = [measured[each] for each in self._stretches]

    @cached_property
    def usual_us(self) -> float:
        """The median of the judged steps, or NaN where there is none."""
        return float(np.median(self._pace.time)) if len(self._pace) else math.nan

    @property
    def doubted(self) -> Episode | None:
        """The costliest slow stretch that does not count, since a change in the host's own speed would explain it."""
        costliest = max(self._doubted, key=lambda each: (each.time - each.usual) * each.count, default=None)
        return self._slowdown(costliest) if costliest else None

    @cached_property
    def spikes(self) -> list[Episode]:
        """Each series of like spikes, and the costliest `MOST_SPIKES` of the others."""
        series, single = self._series_and_single
        costliest = single[np.argsort(-self._pauses.lost[single], kind="stable")[:MOST_SPIKES]]
        return [self._spike(positions) for positions in [*series, *np.sort(costliest)[:, None]]]

    @property
    def other_spikes(self) -> tuple[int, float]:
        """The number of spikes beyond those, and the time that they lost."""
        lost = np.sort(self._pauses.lost[self._series_and_single[1]])[:-MOST_SPIKES]
        return len(lost), float(lost.sum())

    @cached_property
    def routine(self) -> list[Routine]:
        """The warm-up, the captures, and each kind of pause that is no incident."""
        return unjudged_routine(self._whole, self._pace, self.warm_up_steps) + self._cycle + self._sorted.routine

    @cached_property
    def _sorted(self) -> SortedPauses:
        return SortedPauses(self._pauses, self.telling_marks, ~self._is_a_burst())

    @cached_property
    def _series_and_single(self) -> tuple[list[Integers], Integers]:
        """The positions of each dense series of spikes that have one cause and one rank, and those of the others."""
        pauses, spikes = self._pauses, self._sorted.spikes
        lost_a_step = pauses.lost / (pauses.stop - pauses.start)
        short = spikes[(lost_a_step[spikes] < SHORTEST_STALL_NS / 1e3) & (self._sorted.names[spikes] == "")]
        _, kinds, counts = np.unique(
            np.stack([self._sorted.faults[short], pauses.rank[short]]), axis=1, return_inverse=True, return_counts=True
        )
        series = []
        for kind in np.flatnonzero(counts >= _FEWEST_IN_A_SERIES):
            members = short[kinds.ravel() == kind]
            members = members[lost_a_step[members] <= ALIKE * np.quantile(lost_a_step[members], 0.9)]
            for chain in np.split(members, 1 + np.flatnonzero(np.diff(pauses.start[members]) > 5 / _LEAST_DENSITY)):
                if len(chain) >= max(_FEWEST_IN_A_SERIES, _LEAST_DENSITY * np.ptp(pauses.start[chain])):
                    series.append(chain)
        return series, np.setdiff1d(spikes, np.concatenate([spikes[:0], *series]))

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
        is_extra = np.ones(len(self._pace), bool)
        for stretch in self._stretches:
            if stretch.comes_in_bursts:
                is_extra[self._rows_of(stretch)[0]] = False
        return self._pauses.total(is_extra) == 0

    def _neighbours(self, start: int, stop: int) -> Integers:
        """Return the plain steps before these rows and among them, or else any."""
        rows = np.arange(max(start - _NEIGHBOURS, 0), stop)
        rows = rows[~self._pauses.is_long[rows]]
        return rows if len(rows) else np.flatnonzero(~self._pauses.is_long)[:_NEIGHBOURS]

    def _slowdown(self, stretch: Stretch) -> Episode:
        pace = self._pace
        rows, reference = self._rows_of(stretch)
        change = change_between(pace, reference, pace, rows)
        step, last_step = int(pace.step[stretch.start]), int(pace.step[stretch.stop - 1])
        # The newest few steps may be a spike, or the pause between two bursts.
        is_ongoing = len(pace) - stretch.stop < FEWEST_STEPS // 2
        if stretch.stop == len(pace):
            last_step = int(self._whole.step[-1])
        times = self._whole.time[
            self._whole.step.searchsorted(step) : self._whole.step.searchsorted(last_step, "right")
        ]
        lost_us = min(change.excess * len(times), float((times - change.usual).sum()))
        rank = rank_to_blame(pace, rows, change.usual)
        return Episode(step, last_step, lost_us, change, rank, is_ongoing, stretch.comes_in_bursts)

    def _spike(self, positions: Integers) -> Episode:
        pace, rows = self._pace, self._pauses.rows(positions)
        change = change_between(pace, self._neighbours(int(rows[0]), int(rows[-1])), pace, rows)
        return Episode(
            step=int(pace.step[rows[0]]),
            last_step=int(pace.step[rows[-1]]),
            lost_us=float(self._pauses.lost[positions].sum()),
            change=change,
            rank=rank_to_blame(pace, rows, change.usual),
            unlike=self._sorted.names[positions[0]] or None,
            spikes=len(positions),
        )
