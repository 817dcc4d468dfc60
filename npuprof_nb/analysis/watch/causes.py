"""What some steps took longer by, as far as the watcher's figures tell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.pace import NO_RANK, PARTS, Pace
from npuprof_nb.model.language import translatable
from npuprof_nb.model.watching import Mark

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Integers, Reals

DATA = translatable("data loading")
GC = translatable("garbage collection")
COMMUNICATION = translatable("communication")
OTHER_PROCESSES = translatable("other processes")
COMPUTING = translatable("computing")
BLOCKED = translatable("blocked")
COMPILATION = translatable("compilation")
ALLOCATOR = translatable("allocator")
# A part explains a change of which it is at least this share.
EXPLAINS = 0.5
# One rank is to blame if it came last in this share of the time lost.
_MOSTLY = 0.7
# On a device, the waits of only every seventh step may be known.
_LEAST_TOLD = 0.05


@dataclass(frozen=True)
class Change:
    """How the mean of some steps differs from that of others, in microseconds a step.

    Attributes
    ----------
    usual, time
        The two means.
    parts
        For each of `PARTS`, and for the time in which the loop's thread was ``blocked``, how much it grew.
        It is NaN where that is unknown.
    marks
        The marks that most of these steps have, and most of the others lack.
    """

    usual: float
    time: float
    parts: dict[str, float]
    marks: Mark
    is_on_a_device: bool

    @property
    def excess(self) -> float:
        """How much longer the steps take."""
        return self.time - self.usual

    @property
    def cause(self) -> tuple[str | None, float]:
        """The likely cause, or None, and the microseconds a step that go to it."""
        if Mark.COMPILED in self.marks:
            return COMPILATION, self.excess
        if Mark.ALLOCATOR_RETRY in self.marks:
            return ALLOCATOR, self.excess
        # A collection or a lack of cores also lengthens whatever it interrupts, so those come first.
        candidates = {GC: "gc", OTHER_PROCESSES: "preempted", DATA: "data", COMMUNICATION: "wait"}
        if not self.is_on_a_device:  # A host that waits for a device may spin or sleep, so neither tells anything.
            candidates |= {COMPUTING: "cpu", BLOCKED: "blocked"}
        for cause, part in candidates.items():
            if self.parts[part] >= EXPLAINS * self.excess:
                return cause, min(self.parts[part], self.excess)
        return None, 0.0


def change_between(usual: Pace, usual_rows: Integers, pace: Pace, rows: Integers) -> Change:
    """Return how these rows of `pace` differ from those of `usual`."""
    parts = {}
    for part in PARTS:
        before = _mean(getattr(usual, part)[usual_rows])
        parts[part] = _mean(getattr(pace, part)[rows]) - before
    usual_time, time = float(usual.time[usual_rows].mean()), float(pace.time[rows].mean())
    parts["blocked"] = time - usual_time - parts["cpu"] - float(np.nansum([parts["preempted"], parts["wait"]]))
    marks = Mark(0)
    for mark in (Mark.COMPILED, Mark.ALLOCATOR_RETRY):
        marked = (pace.marks[rows] & mark) > 0
        if pace.time[rows][marked].sum() >= EXPLAINS * pace.time[rows].sum():
            marks |= mark
    return Change(usual_time, time, parts, marks, is_on_a_device=bool((usual.device[usual_rows] > 0).any()))


def _mean(values: Reals) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def rank_to_blame(pace: Pace, rows: Integers, usual: float) -> int:
    """Return the rank whose lateness made these steps longer than `usual`, or NO_RANK if no one rank's did."""
    excess = np.maximum(pace.time[rows] - usual, 0)
    lead = pace.lead[rows]
    is_told = ~np.isnan(lead)
    if excess[is_told].sum() <= _LEAST_TOLD * excess.sum():
        return NO_RANK
    ranks, which = np.unique(pace.rank[rows][is_told], return_inverse=True)
    blame = np.bincount(which, np.where(lead >= EXPLAINS * excess, excess, 0)[is_told])
    if blame.max() < _MOSTLY * excess[is_told].sum():
        return NO_RANK
    return int(ranks[blame.argmax()])
