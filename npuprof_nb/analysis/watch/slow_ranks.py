"""Finding the ranks that the others keep waiting for. All ranks' steps are equally long, so their waits must tell."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from npuprof_nb.analysis.watch.causes import Change, change_between
from npuprof_nb.analysis.watch.job import Grid, Job, lower_median
from npuprof_nb.analysis.watch.pace import Pace, pace_of_rank
from npuprof_nb.model.columns import Flags, Integers, Reals
from npuprof_nb.model.intervals import runs_of

MOST_SLOW_RANKS = 32
# Steps are judged in blocks. A rank is slow if it is late in so many, with no more than a few others between them.
_BLOCK_STEPS = (5, 10, 20, 40)
_FEWEST_BLOCKS = 3
_LONGEST_GAP_BLOCKS = 3
_LEAST_LATE_SHARE = 0.5
_DEVIATIONS = 3.5
# A rank is late by at least this share of the step. A host's cores differ in speed far more than cards do.
_LEAST_LEAD_ON_A_DEVICE = 0.05
_LEAST_LEAD_ON_THE_CPU = 0.2
_LEAST_LOST_US = 100e3
# The time lost from which a rank counts that is late only for want of a core, or by a slower one
_LEAST_DOUBTFUL_US = 3e6


@dataclass(frozen=True)
class SlowRank:
    """A rank that worked longer than a typical one, by `change`, while the others waited `others_wait_us` a step."""

    rank: int
    step: int
    last_step: int
    lost_us: float
    change: Change
    others_wait_us: float
    own_wait_us: float
    is_ongoing: bool


def slow_ranks(job: Job, is_judged: Flags) -> list[SlowRank]:
    """Return each stretch in which the others waited for a rank, the costliest first."""
    if len(job.logs) < 2:
        return []
    places = np.flatnonzero(job.has_waits & is_judged)
    if len(places) < _FEWEST_BLOCKS * _BLOCK_STEPS[0]:
        return []
    return _Search(job, places).run()


class _Search:
    """Sets each rank's own time against the middle rank's, over the steps at `places`."""

    def __init__(self, job: Job, places: Integers) -> None:
        self._job = job
        self._places = places
        self._own = job.own[:, places]
        self._lead = np.nan_to_num(self._own - job.typical_own[places])
        self._wait = job.wait[:, places]
        share = _LEAST_LEAD_ON_A_DEVICE if (job.pace.device > 0).any() else _LEAST_LEAD_ON_THE_CPU
        self._least_lead = share * job.pace.time[places]
        for block in _BLOCK_STEPS:  # Longer blocks show a smaller lead through the noise, but miss a short one.
            self._edges = np.linspace(0, len(places), len(places) // block + 1).astype(int)
            block_lead = self._block_means(self._lead)
            noise = _DEVIATIONS * _noise_of_leads(block_lead)
            if noise <= np.median(self._least_lead) or len(places) < 8 * _FEWEST_BLOCKS * block:
                break
        block_lead -= lower_median(block_lead)
        self._is_late = block_lead >= np.maximum(self._block_means(self._least_lead[None]), noise)
        is_late_in_step = np.repeat(self._is_late, np.diff(self._edges), axis=1)
        self._slowest_other = np.fmax.reduce(np.where(is_late_in_step, np.nan, self._own), axis=0)
        self._others_wait = lower_median(np.where(is_late_in_step, np.nan, self._wait))

    def _block_means(self, grid: np.ndarray) -> Reals:
        return np.add.reduceat(grid, self._edges[:-1], axis=1) / np.diff(self._edges)

    def run(self) -> list[SlowRank]:
        """Return the stretches."""
        found = []
        for position in np.flatnonzero(self._is_late.sum(axis=1) >= _FEWEST_BLOCKS).tolist():
            for first, stop in _stretches(self._is_late[position]):
                if slow := self._measured(position, int(self._edges[first]), int(self._edges[stop])):
                    found.append(slow)
        return sorted(found, key=lambda slow: -slow.lost_us)

    def _measured(self, position: int, start: int, stop: int) -> SlowRank | None:
        """Return a rank's stretch, cut to its first and last late step, unless it has cost the job little."""
        lead = self._lead[position, start:stop]
        late = np.flatnonzero(lead >= np.median(lead[lead >= np.median(lead)]) / 2)
        span = slice(start + int(late[0]), start + int(late[-1]) + 1)
        steps = self._job.steps[self._places[span]]
        behind = np.nan_to_num(self._own[position, span] - self._slowest_other[span])
        lost_us = self._lost_in_all_steps(behind, self._places[span])
        others_wait_us = float(np.nan_to_num(self._others_wait[span]).mean())
        own_wait_us = float(np.nan_to_num(self._wait[position, span]).mean())
        if lost_us < _LEAST_LOST_US or others_wait_us - own_wait_us < self._lead[position, span].mean() / 2:
            return None
        peer = np.argsort(self._lead[:, span].mean(axis=1))[(len(self._job.logs) - 1) // 2]
        usual, usual_rows = self._own_pace(int(peer), steps)
        if not len(usual_rows):
            return None
        change = change_between(usual, usual_rows, *self._own_pace(position, steps))
        if not _is_its_own_doing(change, float(self._least_lead[span].mean())) and lost_us < _LEAST_DOUBTFUL_US:
            return None
        return SlowRank(
            rank=int(self._job.ranks[position]),
            step=int(steps[0]),
            last_step=int(steps[-1]),
            lost_us=lost_us,
            change=change,
            others_wait_us=others_wait_us,
            own_wait_us=own_wait_us,
            is_ongoing=len(self._places) - span.stop < _BLOCK_STEPS[0],
        )

    def _lost_in_all_steps(self, behind: Grid, places: Integers) -> float:
        """Return the time lost over a span, given that in some of its steps. Those may be slower than the others."""
        pace = self._job.pace
        between = np.arange(places[0], places[-1] + 1)
        unseen = between[~self._job.has_waits[between]]
        usual = pace.time[places].mean() - behind.mean(dtype=float)
        lost_unseen = np.minimum(pace.time[unseen] - usual, behind.max()).sum()
        unjudged = len(between) - len(places) - len(unseen)
        return float(behind.sum(dtype=float) + max(lost_unseen, 0) + unjudged * behind.mean(dtype=float))

    def _own_pace(self, position: int, steps: Integers) -> tuple[Pace, Integers]:
        """Return a rank's pace without its waits, and its rows for these steps."""
        log = self._job.logs[position]
        pace = pace_of_rank(log.columns, log.rank)
        rows = np.flatnonzero(np.isin(pace.step, steps) & ~np.isnan(pace.wait))
        return replace(pace, time=pace.time - pace.wait, wait=np.full(len(pace), np.nan)), rows


def _noise_of_leads(block_lead: Reals) -> float:
    """Return the standard deviation of a typical rank's lead over another, from how it moves from block to block."""
    ranks = len(block_lead)
    moves = np.abs(np.diff(block_lead - block_lead.mean(axis=0), axis=1))
    return float(np.quantile(np.median(moves, axis=1), 0.5, method="lower")) * ranks / (ranks - 1)


def _stretches(is_late: Flags) -> list[tuple[int, int]]:
    """Return the blocks from and up to which a rank is late in most, and in enough of them."""
    starts, stops = runs_of(is_late)
    begins_anew = np.append(True, starts[1:] - stops[:-1] > _LONGEST_GAP_BLOCKS)
    spans = zip(starts[begins_anew].tolist(), stops[np.append(begins_anew[1:], True)].tolist(), strict=True)
    return [
        (first, stop)
        for first, stop in spans
        if is_late[first:stop].sum() >= max(_FEWEST_BLOCKS, _LEAST_LATE_SHARE * (stop - first))
    ]


def _is_its_own_doing(change: Change, least_lead: float) -> bool:
    """Return whether a rank is late by more than a want of cores, or a slower core, would explain."""
    excess = change.excess - max(np.nan_to_num(change.parts["preempted"]), 0)
    if not change.is_on_a_device and change.time < 2 * change.usual:
        excess -= max(np.nan_to_num(change.parts["cpu"]), 0)
    return bool(excess >= least_lead)
