"""Which steps were stuck, and on which rank, from the stacks that the watchers took meanwhile."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from npuprof_nb.analysis.watch.episodes import Episode, Episodes
from npuprof_nb.analysis.watch.pace import NO_RANK
from npuprof_nb.analysis.watch.pauses import ALIKE
from npuprof_nb.analysis.watch.routine import name_of_routine
from npuprof_nb.model.watching import Mark, RankLog, Stuck

# An evaluation, a checkpoint or a first step with nothing to compare it to may take this long.
_LONGEST_UNKNOWN_US = 600e6
# A host runs ahead of its device, and the rank that holds the others up may be a step behind them.
_STEPS_APART = 2


@dataclass(frozen=True)
class Stall:
    """A stuck step. `stuck` is the last look at the rank to blame, or else at any. `ranks` are all that were stuck.

    `state` is that of the run where the step has not ended, and None where it has.
    """

    step: int
    lost_us: float
    rank: int
    stuck: Stuck
    stuck_rank: int
    ranks: list[int]
    state: str | None = None


class Stalls:
    """The last look at each stuck step of each rank."""

    def __init__(self, logs: list[RankLog]) -> None:
        self._logs = logs
        self._ended: dict[int, dict[int, Stuck]] = {}  # By step, and then by rank
        self._open: dict[int, Stuck] = {}
        for log in logs:
            last_step = int(log.columns["step"][-1]) if log.count else -1
            for stuck in log.events_of(Stuck):
                if stuck.step <= last_step:
                    self._ended.setdefault(stuck.step, {})[log.rank] = stuck
                elif log.state != "finished":  # Otherwise it is only what followed the loop.
                    self._open[log.rank] = stuck

    def behind(self, spike: Episode) -> Stall | None:
        """Return the stall that a spike was, if any rank was seen to be stuck for most of it."""
        if spike.spikes > 1:
            return None
        by_rank: dict[int, Stuck] = {}
        for step in range(spike.step - 1, spike.last_step + _STEPS_APART + 1):
            for rank, stuck in self._ended.get(step, {}).items():
                if (stuck.at_ns - stuck.since_ns) / 1e3 <= spike.lost_us + 2 * spike.change.usual:
                    by_rank.setdefault(rank, stuck)
        if not by_rank:
            return None
        return _stall(spike.step, spike.lost_us, by_rank, spike.rank if spike.rank in by_rank else _odd_one(by_rank))

    def unended(self, episodes: Episodes) -> Stall | None:
        """Return the stall in which the run now is, or in which it died."""
        if not self._open:
            return None
        logs = [log for log in self._logs if log.rank in self._open]
        lost_us = max(log.seen_ns - self._open[log.rank].since_ns for log in logs) / 1e3
        states = {log.state for log in logs}
        state = "running" if "running" in states else min(states)
        step = min(stuck.step for stuck in self._open.values())
        if state == "running" and lost_us <= self._allowed_us(step, episodes):
            return None
        gone = [log.rank for log in self._logs if log.rank not in self._open and log.state != "running"]
        rank = gone[0] if len(gone) == 1 else _odd_one(self._open)
        return _stall(step, lost_us, self._open, rank, state)

    def _allowed_us(self, step: int, episodes: Episodes) -> float:
        """Return how long the step may take, as the routine that it seems to be."""
        marks = 0
        for stuck in self._open.values():
            marks |= stuck.marks
        marks &= episodes.telling_marks
        name = name_of_routine(marks)
        allowed = [
            ALIKE * routine.longest_us
            for routine in episodes.routine
            if routine.what == name or (routine.every_steps and (step - routine.steps[-1]) % routine.every_steps == 0)
        ]
        if allowed:
            return max(allowed)
        if step == 0 or marks & (Mark.EVALUATION | Mark.CHECKPOINT):
            return _LONGEST_UNKNOWN_US
        return 0.0


def _stall(step: int, lost_us: float, by_rank: dict[int, Stuck], rank: int, state: str | None = None) -> Stall:
    shown = rank if rank in by_rank else min(by_rank)
    return Stall(step, lost_us, rank, by_rank[shown], shown, sorted(by_rank), state)


def _odd_one(by_rank: dict[int, Stuck]) -> int:
    """Return the one rank that waits for no other, or that is stuck elsewhere than all the others."""
    not_waiting = [rank for rank, stuck in by_rank.items() if not stuck.is_waiting_for_ranks]
    if len(not_waiting) == 1:
        return not_waiting[0]
    places = {rank: tuple(by_rank[rank].frames[:1]) for rank in not_waiting}
    counts = Counter(places.values())
    alone = [rank for rank, place in places.items() if counts[place] == 1]
    if len(alone) == 1:
        return alone[0]
    return NO_RANK
