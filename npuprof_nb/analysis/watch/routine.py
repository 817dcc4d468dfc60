"""Long steps that are no incidents: the warm-up, evaluations, checkpoints, and whatever a run does all along."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.causes import BLOCKED, COMPUTING, change_between
from npuprof_nb.analysis.watch.levels import noise_of
from npuprof_nb.analysis.watch.pace import Pace
from npuprof_nb.analysis.watch.pauses import ALIKE, Pauses
from npuprof_nb.analysis.watch.periods import near_period, regular_families
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS, Stretch
from npuprof_nb.model.language import translatable
from npuprof_nb.model.watching import Mark

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

WARM_UP = translatable("warm-up")
CAPTURE = translatable("capture")
REGULAR = translatable("regular pause")
UNEVEN = translatable("uneven steps")
NEW_EPOCH = translatable("new epoch")
EXTRA_BATCHES = translatable("extra batches")
_EVALUATION_AND_CHECKPOINT = translatable("evaluation and checkpoint")
# The marks that can excuse a long step. Those with the last two names do so only where there is no other.
_NAMES = {Mark.EVALUATION: translatable("evaluation"), Mark.CHECKPOINT: translatable("checkpoint")}
_LESSER_NAMES = {Mark.NEW_EPOCH: NEW_EPOCH, Mark.EXTRA_BATCHES: EXTRA_BATCHES}
ROUTINE_MARKS = sum(_NAMES | _LESSER_NAMES)
LEAST_SPIKE_US = 20e3
# Among this many first steps, a slow one after quick ones is still warm-up if it compiled or lost less than this.
_EARLY_STEPS = 5
_LONGEST_LATE_WARM_UP_US = 1e6
_LONGEST_WARM_UP = 400
# A warm-up that adds less than this share of one step is not listed.
_LEAST_WARM_UP = 0.5
# Long steps are how the run is if they are this many, this share of all, and at most this many times as long.
_FEWEST_COMMON = 10
_COMMON_SHARE = 0.03
_MOST_UNEVEN = 5
# An occasion of routine is set against this many first ones, and may always take this much longer than they did.
_FIRST_OCCASIONS = 5
_LEEWAY_US = 500e3
# The slow steps of a cycle take at most this many times as long as the run's first did.
_LIKE_THE_FIRST = 1.3


@dataclass(frozen=True)
class Routine:
    """Long steps that are no incident. `steps` has the first step of each occasion, and `longest_us` is one's cost."""

    what: str
    steps: Integers
    total_us: float
    longest_us: float
    every_steps: int | None = None

    @classmethod
    def of(cls, what: str, steps: Integers, lost: Reals, every_steps: int | None = None) -> Routine:
        """Return the routine whose occasions have lost these times."""
        return cls(what, steps, float(lost.sum()), float(lost.max()), every_steps)


def name_of_routine(marks: int) -> str:
    """Return what a step with these marks did besides training, or nothing."""
    if all(marks & mark for mark in _NAMES):
        return _EVALUATION_AND_CHECKPOINT
    return next((name for mark, name in (_NAMES | _LESSER_NAMES).items() if marks & mark), "")


def rare_marks(marks: Integers) -> int:
    """Return the marks of routine that tell something. A loop may switch a part of its model to eval at every step."""
    return sum(mark for mark in _NAMES | _LESSER_NAMES if 2 * np.count_nonzero(marks & mark) <= len(marks))


def warm_up_steps(pace: Pace) -> int:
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
    may_be_late = (times - settled < _LONGEST_LATE_WARM_UP_US) | (pace.marks[: len(times)] & Mark.COMPILED > 0)
    return max(first_two_quick, int(np.flatnonzero((is_slow & may_be_late)[:_EARLY_STEPS]).max(initial=0)) + 1)


def unjudged_routine(whole: Pace, judged: Pace, warm_up: int) -> list[Routine]:
    """Return what the warm-up and the profiled steps took beyond the steps that were judged beside them."""
    if not len(judged):
        return []
    found = []
    settled = np.median(judged.time[: 4 * FEWEST_STEPS])
    excess = np.maximum(whole.time[:warm_up] - settled, 0)
    if excess.sum() > _LEAST_WARM_UP * settled:
        found.append(Routine.of(WARM_UP, whole.step[:warm_up], excess))
    profiled = warm_up + np.flatnonzero(whole.marks[warm_up:] & Mark.PROFILED)
    if len(profiled):
        before = judged.time[np.maximum(judged.step.searchsorted(whole.step[profiled]) - 1, 0)]
        firsts = np.flatnonzero(np.diff(profiled, prepend=-2) > 1)
        lost = np.add.reduceat(np.maximum(whole.time[profiled] - before, 0), firsts)
        found.append(Routine.of(CAPTURE, whole.step[profiled[firsts]], lost))
    return found


def cycle_among(stretches: list[Stretch], whole: Pace, judged: Pace) -> tuple[list[Stretch], Routine] | None:
    """Return the slow stretches of a run that begins slowly and does so again at one period, and their routine.

    That is how batches that are sorted by length within each group look.
    """
    if len(stretches) < 2 or whole.step[0] != 0:
        return None
    first_time = np.median(whole.time[1 : FEWEST_STEPS + 1])
    teeth = [each for each in stretches if each.time <= _LIKE_THE_FIRST * first_time and _may_be_work(each, judged)]
    gaps = np.array([each.start for each in teeth]) - [-FEWEST_STEPS, *(each.stop for each in teeth)][: len(teeth)]
    firsts = np.flatnonzero(gaps >= FEWEST_STEPS // 2)
    onsets = judged.step[[teeth[position].start for position in firsts]]
    if len(onsets) < 2 or not (found := near_period(np.append(0, onsets))):
        return None
    lost = np.add.reduceat([(each.time - each.usual) * each.count for each in teeth], firsts)
    return teeth, Routine.of(UNEVEN, onsets, lost, found[0])


def _may_be_work(stretch: Stretch, pace: Pace) -> bool:
    change = change_between(pace, stretch.reference, pace, np.arange(stretch.start, stretch.stop))
    return change.cause[0] in (None, COMPUTING, BLOCKED)


class SortedPauses:
    """Tells the routine from the spikes among the pauses that `is_left` marks.

    Attributes
    ----------
    spikes
        The positions of the pauses that are no routine.
    names
        For each pause, the routine that its marks name, or nothing.
    faults
        For each pause, a number that is the same for those with one avoidable cause, and 0 without any.
    """

    def __init__(self, pauses: Pauses, telling_marks: int, is_left: Flags) -> None:
        self._pauses = pauses
        self._steps = pauses.pace.step[pauses.start]
        self._is_left = is_left.copy()
        self.routine: list[Routine] = []
        pace = pauses.pace
        is_loading = pauses.is_due_to(pace.data)
        is_within_reason = pauses.lost <= (_MOST_UNEVEN - 1) * pauses.total(pauses.expected)
        self.names = _names(pauses.marks & telling_marks)
        self.names[(self.names == NEW_EPOCH) & ~is_loading] = ""
        self.names[(self.names == EXTRA_BATCHES) & ~is_within_reason] = ""
        is_marked = [pauses.marks & mark > 0 for mark in (Mark.COMPILED, Mark.ALLOCATOR_RETRY)]
        avoidable = [*is_marked, pauses.is_due_to(pace.gc), is_loading]
        self.faults = np.select(avoidable, range(1, len(avoidable) + 1))
        marked_rows = np.flatnonzero(pace.marks & telling_marks)
        marked_names = _names(pace.marks[marked_rows] & telling_marks)
        for name in sorted(set(self.names.tolist()) - {""}):
            self._take_marked(name, marked_rows[marked_names == name][:_FIRST_OCCASIONS])
        self._is_left &= pauses.lost >= LEAST_SPIKE_US
        # Rank 0 logs and saves for all, so only its pauses can be the program's design.
        may_be_meant = (self.names == "") & (self.faults == 0) & (pauses.rank <= 0)
        self._take_regular(REGULAR, np.flatnonzero(self._is_left & may_be_meant))
        common = np.flatnonzero(self._is_left & (self.names == "") & (self.faults == 0) & is_within_reason)
        is_one_ranks = len(common) > 0 and (pauses.rank[common] == max(np.median(pauses.rank[common]), 0)).mean() > 0.9
        if len(common) >= max(_FEWEST_COMMON, _COMMON_SHARE * len(pace)) and not is_one_ranks:
            self._take(UNEVEN, common)
        self.spikes = np.flatnonzero(self._is_left)

    def _take(self, what: str, members: Integers, period: int | None = None) -> None:
        if len(members):
            self.routine.append(Routine.of(what, self._steps[members], self._pauses.lost[members], period))
            self._is_left[members] = False

    def _take_regular(self, what: str, candidates: Integers, *, from_the_start: bool = False) -> None:
        last_step = int(self._pauses.pace.step.max(initial=0))
        for period, members in regular_families(self._steps[candidates], self._pauses.lost[candidates], last_step):
            if not from_the_start or self._steps[candidates[members[0]]] <= 1.5 * period:
                self._take(what, candidates[members], period)

    def _take_marked(self, name: str, first_rows: Integers) -> None:
        """Take the occasions of a routine that are not far longer than its first ones, quick ones included."""
        pauses = self._pauses
        members = np.flatnonzero(self.names == name)
        first_costs = np.maximum(pauses.pace.time[first_rows] - pauses.expected[first_rows], 0)
        usual = np.array([np.inf, *(np.median(first_costs[: count + 1]) for count in range(len(first_rows)))])
        usual = usual[first_rows.searchsorted(pauses.start[members])]
        outlasts = pauses.lost[members] > np.maximum(ALIKE * usual, usual + _LEEWAY_US)
        gaps = np.diff(self._steps[members[~outlasts]])
        is_regular = len(gaps) > 0 and (gaps == gaps.min()).mean() >= 0.5
        self._take(name, members[~outlasts], int(gaps.min()) if is_regular else None)
        self._take_regular(name, members[outlasts], from_the_start=True)  # Such as a full evaluation among quick ones


def _names(marks: Integers) -> np.ndarray:
    return np.array([name_of_routine(each) for each in range(ROUTINE_MARKS + 1)], dtype=object)[marks]
