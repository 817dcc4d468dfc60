"""Steps that are far longer than those around them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.causes import EXPLAINS
from npuprof_nb.analysis.watch.pace import NO_RANK, Pace
from npuprof_nb.model.intervals import runs_of, spread

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

_LEAST_RATIO = 1.5
_DEVIATIONS = 5
# A pause that costs less is never more than the operating system's jitter.
_LEAST_US = 5e3
# Pauses are alike if neither costs over this many times as much as the other.
ALIKE = 3


@dataclass(frozen=True)
class Pauses:
    """The runs of a pace's long steps, each from row `start` up to `stop`. `expected` has a time for every step."""

    pace: Pace
    expected: Reals
    is_long: Flags
    start: Integers
    stop: Integers

    @classmethod
    def of(cls, pace: Pace, expected: Reals, noise: float, is_routine: Flags) -> Pauses:
        """Return the steps that take far longer than expected. One with routine need not stand out of the noise."""
        least_ratio = np.where(is_routine, _LEAST_RATIO, max(_LEAST_RATIO, math.exp(_DEVIATIONS * noise)))
        is_long = (pace.time > expected * least_ratio) & (pace.time - expected > _LEAST_US)
        return cls(pace, expected, is_long, *runs_of(is_long))

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def lost(self) -> Reals:
        """The time that each has lost."""
        return self.total(self.pace.time - self.expected)

    @cached_property
    def marks(self) -> Integers:
        """The marks of any of each one's steps."""
        return np.bitwise_or.reduceat(np.where(self.is_long, self.pace.marks, 0), self.start)

    @cached_property
    def rank(self) -> Integers:
        """The rank whose lateness made each one's first step long, or NO_RANK."""
        excess = self.pace.time[self.start] - self.expected[self.start]
        return np.where(self.pace.lead[self.start] >= EXPLAINS * excess, self.pace.rank[self.start], NO_RANK)

    def total(self, values: Reals | Flags) -> Reals:
        """Return the sum of a figure over each one's steps."""
        return np.add.reduceat(np.where(self.is_long, np.nan_to_num(values), 0.0), self.start)

    def is_due_to(self, part: Reals) -> Flags:
        """Return which are mostly made of a part of the step, such as its wait for data."""
        usual = np.nan_to_num(part[~self.is_long])
        return self.total(part - (np.median(usual) if len(usual) else 0)) >= EXPLAINS * self.lost

    def rows(self, positions: Integers) -> Integers:
        """Return the rows of some of them."""
        return spread(self.start[positions], self.stop[positions])[0]
