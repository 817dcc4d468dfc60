"""The table of a watched run's incidents, and that of its routine."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.watch import causes, evidence
from npuprof_nb.analysis.watch.episodes import MOST_SPIKES, Episode, Episodes
from npuprof_nb.analysis.watch.growth import Growth, growths
from npuprof_nb.analysis.watch.job import Job
from npuprof_nb.analysis.watch.pace import NO_RANK
from npuprof_nb.analysis.watch.slow_ranks import MOST_SLOW_RANKS, SlowRank, slow_ranks
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS
from npuprof_nb.analysis.watch.stalls import Stall, Stalls
from npuprof_nb.model.columns import typed_columns, with_columns
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration
from npuprof_nb.model.watching import Captured, Mark, RunLogs

SPIKE, SLOWDOWN, MEMORY_GROWTH, STALL, SLOW_RANK = "spike", "slowdown", "memory growth", "stall", "slow rank"
INCIDENT_COLUMNS = typed_columns(
    "kind rank step lost_us evidence profile last_step ongoing cause stacks", integers="rank last_step"
) | {"ongoing": bool}
ROUTINE_COLUMNS = typed_columns("what step count every_steps total_us longest_us", integers="every_steps")
# A longer warm-up may be one rank's fault.
_SHARED_WARM_UP_STEPS = 5
# A slow stretch that does not count gets a note from this much time lost.
_NOTEWORTHY_US = 500e3


@dataclass(frozen=True)
class _Incident:
    kind: str
    rank: int | None
    step: int
    last_step: int
    lost_us: float
    evidence: str
    cause: str | None = None
    ongoing: bool = False
    profile: str | None = None
    stacks: str | None = None


class Incidents:
    """Finds what went wrong in a run, when first asked."""

    def __init__(self, run: RunLogs, job: Job) -> None:
        self._run = run
        self._job = job
        self._is_job = len(run.ranks) > 1
        self._is_running = any(log.state == "running" for log in run.ranks)
        self.episodes = Episodes(job.pace)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each incident, in the order in which they began."""
        stalls = Stalls(self._run.ranks)
        found = [self._slowdown(slowdown) for slowdown in self.episodes.slowdowns]
        found += [self._slow_rank(slow) for slow in self._slow_ranks[:MOST_SLOW_RANKS]]
        for spike in self.episodes.spikes:
            if stall := stalls.behind(spike):
                found.append(self._stall(stall, spike))
            elif not any(_is_part_of(spike, slow) for slow in self._slow_ranks):
                found.append(self._spike(spike))
        if stall := stalls.unended(self.episodes):
            found.append(self._stall(stall))
        found += self._memory_growth()
        found.sort(key=lambda incident: incident.step)
        return with_columns(
            pd.DataFrame([vars(each) for each in found], columns=list(INCIDENT_COLUMNS)), INCIDENT_COLUMNS
        )

    @cached_property
    def routine(self) -> pd.DataFrame:
        """A row for each kind of long step that is no incident."""
        rows = [
            (each.what, each.steps[0], len(each.steps), each.every_steps, each.total_us, each.longest_us)
            for each in self.episodes.routine
        ]
        return with_columns(pd.DataFrame(rows, columns=list(ROUTINE_COLUMNS)), ROUTINE_COLUMNS)

    @property
    def notes(self) -> list[Note]:
        """Notes on incidents that are not listed."""
        notes = []
        count, lost_us = self.episodes.other_spikes
        if count:
            text = tr(
                "Only the {listed} costliest spikes are listed. {count:,} more lost {time} in all.",
                listed=MOST_SPIKES,
                count=count,
                time=duration(lost_us),
            )
            notes.append(Note("more_spikes", text))
        if (doubted := self.episodes.doubted) and doubted.lost_us >= _NOTEWORTHY_US:
            text = evidence.of_slowdown(doubted, is_job=self._is_job, is_running=self._is_running)
            text = sentences(text, tr("A busy host can do as much, so it is not an incident."))
            notes.append(Note("slowdown_doubted", text))
        if len(self._slow_ranks) > MOST_SLOW_RANKS:
            text = tr(
                "A rank was slow {count:,} times. Only the {listed} costliest are listed.",
                count=len(self._slow_ranks),
                listed=MOST_SLOW_RANKS,
            )
            notes.append(Note("more_slow_ranks", text))
        return notes

    @cached_property
    def _slow_ranks(self) -> list[SlowRank]:
        is_judged = (self._job.pace.marks & (Mark.PROFILED | self.episodes.telling_marks)) == 0
        is_judged[: min(self.episodes.warm_up_steps, _SHARED_WARM_UP_STEPS)] = False
        return slow_ranks(self._job, is_judged)

    def _rank(self, blamed: int) -> int | None:
        if not self._is_job:
            return self._run.ranks[0].rank
        return None if blamed == NO_RANK else blamed

    def _spike(self, spike: Episode) -> _Incident:
        text = evidence.of_spike(spike, is_job=self._is_job)
        cause = spike.unlike or spike.change.cause[0]
        return _Incident(SPIKE, self._rank(spike.rank), spike.step, spike.last_step, spike.lost_us, text, cause)

    def _slowdown(self, slowdown: Episode) -> _Incident:
        captured, profile = self._captured(slowdown.rank, slowdown.step, slowdown.last_step)
        return _Incident(
            SLOWDOWN,
            self._rank(slowdown.rank),
            slowdown.step,
            slowdown.last_step,
            slowdown.lost_us,
            evidence.of_slowdown(slowdown, captured, is_job=self._is_job, is_running=self._is_running),
            slowdown.change.cause[0],
            ongoing=slowdown.is_ongoing and self._is_running,
            profile=profile,
        )

    def _slow_rank(self, slow: SlowRank) -> _Incident:
        captured, profile = self._captured(slow.rank, slow.step, slow.last_step)
        return _Incident(
            SLOW_RANK,
            slow.rank,
            slow.step,
            slow.last_step,
            slow.lost_us,
            evidence.of_slow_rank(slow, captured, is_running=self._is_running),
            slow.change.cause[0],
            ongoing=slow.is_ongoing and self._is_running,
            profile=profile,
        )

    def _captured(self, rank: int, step: int, last_step: int) -> tuple[str, str | None]:
        """Return what the first capture within these steps shows, on this rank or else on any, and its folder."""
        within = [
            (log.rank, capture)
            for log in self._run.ranks
            if rank in (NO_RANK, log.rank) or not self._is_job
            for capture in log.events_of(Captured)
            if step <= capture.step <= last_step and capture.slowdown_step >= step - 4 * FEWEST_STEPS
        ]
        if not within:
            return "", None
        captured_rank, first = within[0]
        # A capture is logged once its line is known, and again with its profile.
        capture = next(each for of, each in reversed(within) if (of, each.step) == (captured_rank, first.step))
        text = evidence.of_capture(capture, self._run.explanations.get(capture.folder or ""))
        if self._is_job and text and rank == NO_RANK:
            text = sentences(tr("Rank {rank} was captured.", rank=captured_rank), text)
        return text, capture.folder and str(self._run.folder / capture.folder)

    def _stall(self, stall: Stall, spike: Episode | None = None) -> _Incident:
        cause = causes.COMMUNICATION if stall.stuck.is_waiting_for_ranks else None
        return _Incident(
            STALL,
            self._rank(stall.rank),
            stall.step,
            spike.last_step if spike else stall.step,
            stall.lost_us,
            evidence.of_stall(stall, is_job=self._is_job),
            (spike.unlike or spike.change.cause[0]) if spike else cause,
            ongoing=stall.state == "running",
            stacks=stall.stuck.stacks,
        )

    def _memory_growth(self) -> list[_Incident]:
        """Return one incident for the devices' memory and one for the hosts', on however many ranks each grows."""
        by_column: dict[str, list[Growth]] = defaultdict(list)
        for log in self._job.logs:
            for growth in growths(log, self.episodes.warm_up_steps):
                by_column[growth.column].append(growth)
        found = []
        for each in by_column.values():
            fastest = max(each, key=lambda growth: growth.bytes_per_step)
            ranks = [growth.rank for growth in each]
            text = evidence.of_growth(fastest, ranks, is_job=self._is_job)
            rank = fastest.rank if len(ranks) == 1 else None
            lost_us = self._lost_to_retries(fastest.step)
            found.append(
                _Incident(MEMORY_GROWTH, rank, fastest.step, fastest.last_step, lost_us, text, ongoing=self._is_running)
            )
        return found

    def _lost_to_retries(self, first_step: int) -> float:
        """Return what the steps from this one on have lost in which the allocator had run out of memory."""
        pace = self._job.pace
        retried = ((pace.marks & Mark.ALLOCATOR_RETRY) > 0) & (pace.step >= first_step)
        return float(np.fmax(pace.time[retried] - self.episodes.usual_us, 0).sum())


def _is_part_of(spike: Episode, slow: SlowRank) -> bool:
    """Return whether a spike is no more than one of the steps that make a rank slow."""
    return (
        spike.rank == slow.rank
        and slow.step <= spike.step <= slow.last_step
        and spike.change.excess < 8 * slow.change.excess
    )
