"""Finding the stretches in which a run is lastingly slower than it was before."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.causes import Change, change_between
from npuprof_nb.analysis.watch.levels import Level, levels_of
from npuprof_nb.analysis.watch.pace import Pace

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

# A slowdown has at least this many steps, follows at least so many healthy ones, and is this many times as slow.
FEWEST_STEPS = 10
FEWEST_HEALTHY_STEPS = 5
LEAST_RATIO = 1.15
LEAST_LOST_US = 50e3
# Once begun, it lasts while the steps are this slow.
_LASTING_RATIO = 1.08
# It is a new one if the time lost a step changes by this factor.
_CHANGE_OF_EXCESS = 2.5
_STANDARD_ERRORS = 6
_REFERENCE_STEPS = 512
# A host's cores change their speed by up to this factor, as others use them and their caches.
_HOSTS_WHIM = 2.5
# For a slowdown that such a whim might explain: the ratio, and the time lost, from which it counts all the same
_DOUBTFUL_ON_THE_CPU = (1.75, 3e6)
_DOUBTFUL_ON_A_DEVICE = (LEAST_RATIO, 1e6)


@dataclass(eq=False)
class Stretch:
    """Steps from `start` up to `stop` that take `time`, against `usual` in the healthy rows `reference`."""

    start: int
    stop: int
    time: float
    usual: float
    reference: Integers
    comes_in_bursts: bool = False

    @property
    def count(self) -> int:
        """The number of steps."""
        return self.stop - self.start

    def is_like(self, time: float) -> bool:
        """Return whether steps that take this long lose about as much as these do."""
        share = (time - self.usual) / (self.time - self.usual)
        return time >= _LASTING_RATIO * self.usual and 1 / _CHANGE_OF_EXCESS < share < _CHANGE_OF_EXCESS

    def extend(self, stop: int, time: float) -> None:
        """Take in the steps up to `stop`, which take this long."""
        self.time = (self.time * self.count + time * (stop - self.stop)) / (stop - self.start)
        self.stop = stop


class SlowdownSearch:
    """Goes through a run's levels in order, and sets each against the healthy steps before it.

    Attributes
    ----------
    slowdowns
        The stretches that count, in order.
    doubted
        Those that are slow beyond the noise, but no more than the host's own changes of speed can make them.
    expected
        For each step, the time that it should have taken if it is no spike.
    usual
        The same, if it is in no slowdown either.
    """

    def __init__(self, pace: Pace, noise: float, is_routine: Flags) -> None:
        self._pace = pace
        self._noise = noise
        self._is_routine = is_routine
        self._healthy = np.empty(len(pace), np.int64)
        self._healthy_count = 0
        self._levels = np.empty(len(pace))
        self.expected: Reals = np.empty(len(pace))
        self.usual: Reals = np.empty(len(pace))
        self.slowdowns: list[Stretch] = []
        self.doubted: list[Stretch] = []
        slow: Stretch | None = None
        for level in levels_of(pace.time, noise):
            rows = slice(level.start, level.stop)
            self._levels[rows] = self.expected[rows] = self.usual[rows] = level.time
            if slow and slow.is_like(level.time):
                slow.extend(level.stop, level.time)
                continue
            if slow:
                self._judge(slow)
            slow = self._as_slow_stretch(level)
            if slow is None:
                self._add_healthy(level.start, level.stop)
        if slow:
            self._judge(slow)

    def _as_slow_stretch(self, level: Level) -> Stretch | None:
        """Return the level as a stretch if it is slow beside the first healthy steps or beside the last ones."""
        if self._healthy_count < FEWEST_HEALTHY_STEPS:
            return None
        healthy = self._healthy[: self._healthy_count]
        references = (healthy[-_REFERENCE_STEPS:], healthy[:_REFERENCE_STEPS])
        usual, reference = min(((_middle(self._levels[rows]), rows) for rows in references), key=lambda pair: pair[0])
        if level.time < LEAST_RATIO * usual:
            return None
        return Stretch(level.start, level.stop, level.time, usual, reference)

    def _add_healthy(self, start: int, stop: int) -> None:
        self._healthy[self._healthy_count : self._healthy_count + stop - start] = np.arange(start, stop)
        self._healthy_count += stop - start

    def _judge(self, slow: Stretch) -> None:
        self.usual[slow.start : slow.stop] = slow.usual
        last = self.slowdowns[-1] if self.slowdowns else None
        if last and slow.start - last.stop < FEWEST_STEPS and last.is_like(slow.time):
            between = self.expected[last.stop : slow.start]
            between[:] = np.minimum(self._levels[last.stop : slow.start], last.time)
            last.extend(slow.stop, slow.time)
        elif slow.count < FEWEST_STEPS:
            self.expected[slow.start : slow.stop] = slow.usual
        elif not self._is_beyond_noise(slow):
            self._add_healthy(slow.start, slow.stop)
        elif counts_as_slowdown(self._change(slow), slow.count):
            self.slowdowns.append(slow)
        else:
            self.doubted.append(slow)
            self._add_healthy(slow.start, slow.stop)

    def _is_beyond_noise(self, slow: Stretch) -> bool:
        error = self._noise * math.sqrt(1 / slow.count + 1 / len(slow.reference))
        return slow.time >= LEAST_RATIO * slow.usual and math.log(slow.time / slow.usual) > _STANDARD_ERRORS * error

    def _change(self, slow: Stretch) -> Change:
        rows = self._plain(np.arange(slow.start, slow.stop))
        return change_between(self._pace, self._plain(slow.reference), self._pace, rows)

    def _plain(self, rows: Integers) -> Integers:
        """Return those of the rows that hold no routine, and are not far longer than most of the others."""
        if not self._is_routine[rows].all():
            rows = rows[~self._is_routine[rows]]
        times = self._pace.time[rows]
        return rows[times <= 2 * np.partition(times, len(times) * 4 // 5)[len(times) * 4 // 5]]


def _middle(values: Reals) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def counts_as_slowdown(change: Change, steps: int) -> bool:
    """Return whether a change is the program's own, or else so large and costly that it matters whatever its cause."""
    lost_us = change.excess * steps
    if lost_us < LEAST_LOST_US or change.time < LEAST_RATIO * change.usual:
        return False
    parts = {part: np.nan_to_num(grown) for part, grown in change.parts.items()}
    own_excess = change.excess - max(parts["preempted"], 0) - max(parts["wait"], 0)
    if own_excess >= (_HOSTS_WHIM - 1) * change.usual and lost_us >= 2 * LEAST_LOST_US:
        return True
    measured = [parts["gc"], parts["data"] - max(parts["preempted"], 0)]
    if not change.is_on_a_device:
        # Work in the loader takes longer on a slower core as all else does, and then is no cause.
        measured = [parts["gc"], parts["blocked"], measured[1] * (measured[1] >= 0.8 * change.excess)]
    if max(measured) >= max((LEAST_RATIO - 1) * change.usual, change.excess / 3):
        return True
    ratio, least_lost_us = _DOUBTFUL_ON_A_DEVICE if change.is_on_a_device else _DOUBTFUL_ON_THE_CPU
    if parts["wait"] >= 0.8 * change.excess:
        ratio, least_lost_us = _DOUBTFUL_ON_A_DEVICE
    return change.time >= ratio * change.usual and lost_us >= least_lost_us
