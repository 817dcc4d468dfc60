"""A job's replay: checked against the steps as they were, and then run with some unevenness gone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.links import ENDS
from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, RECURRING_SHARE
from npuprof_nb.analysis.cluster.replay.evening import Evening, Scenario
from npuprof_nb.analysis.cluster.replay.graph import Durations, JobGraph
from npuprof_nb.analysis.cluster.replay.own_work import OwnWork, own_work
from npuprof_nb.analysis.cluster.replay.program import Program, program_of
from npuprof_nb.analysis.cluster.replay.small_files import calls_from_step_times
from npuprof_nb.analysis.cluster.replay.unrecorded import unrecorded_waits_us
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.columns import Reals, aggregated
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.units import duration, ranks_in_words

# An unchanged replay that misses the steps by the first share is doubted, and by the second refused.
_DOUBTFUL_ERROR = 0.05
_HOPELESS_ERROR = 0.2
# One reading of the traces is worse than another if its error is greater by this share of the step.
_TELLING_ERROR = 0.01
# Waits that left no kernel are told of from this share of the step.
_MENTIONED_SHARE = 0.01
# The pairs of transfers are unclear if this share of them could be others.
_UNCLEAR_SHARE = 0.05
# So many weights of edges are held at once.
_MOST_WEIGHTS = 8_000_000
_UNCHANGED = Scenario()


@dataclass(frozen=True)
class _Reading:
    """One way to read the traces, and the share by which its unchanged replay misses them."""

    graph: JobGraph
    durations: Durations
    error: float


class JobReplay:
    """The replay of a job. Making it raises MissingDataError, with the reason in a few words, if there can be none.

    `collectives` are those of the job's whole steps. `late_starts_us` has by rank the time before the only step that is
    held against it.
    """

    def __init__(
        self, job: Job, collectives: pd.DataFrame, slow_links: pd.DataFrame, late_starts_us: dict[int, float]
    ) -> None:
        _require_comparable_steps(job)
        self._job = job
        self._late_starts_us = late_starts_us
        self._program = program_of(job, calls_from_step_times(job, collectives) if job.calls is None else job.calls)
        reading, self._unrecorded_us = _best_reading(self._program, own_work(self._program))
        self._graph = reading.graph
        self.error = reading.error
        calls = self._program.calls
        is_first = (calls["position"] == 0).to_numpy()
        late_start_us = np.where(is_first, calls["rank"].map(pd.Series(late_starts_us, dtype="float64")).fillna(0), 0)
        sound_transfer_us = _without_slow_links(self._program, job.links, slow_links)
        self._evening = Evening(self._program, reading.durations, late_start_us, sound_transfer_us)
        self._step_us: dict[Scenario, float] = {}

    @property
    def ranks(self) -> frozenset[int]:
        """The ranks that are replayed."""
        return self._program.ranks

    @property
    def is_whole(self) -> bool:
        """Whether those are all of the job's ranks."""
        return len(self.ranks) == len(self._job.ranks)

    @property
    def is_rough(self) -> bool:
        """Whether the unchanged replay misses the steps by so much that its estimates are in doubt."""
        return self.error > _DOUBTFUL_ERROR

    @property
    def has_broken_pipeline(self) -> bool:
        """Whether ranks send to or receive from some that are not replayed."""
        return not self.is_whole and bool((self._program.is_alone & self._program.calls["is_transfer"]).any())

    @property
    def measured_us(self) -> float:
        """The median rank's step as it was recorded, with any late start that is held against it.

        A rank that ends the last step late has not yet held the others up by that, and then it sets the step.
        """
        step_us = self._job.loaded["step_us"].dropna()
        median_us = float(step_us.add(pd.Series(self._late_starts_us, dtype="float64"), fill_value=0).median())
        ends = self._program.calls[self._program.calls["is_end"]]
        tracks = aggregated(
            ends.groupby(["run", "track"]), start_us=("common_origin_us", "first"), length_us=("end_us", "sum")
        )
        latest = tracks.assign(end_us=tracks["start_us"] + tracks["length_us"]).groupby("run").max()
        span_us = float((latest["end_us"] - latest["start_us"]).sum()) / self._program.steps
        has_all_steps = self._program.steps == self._job.info.steps
        return span_us if has_all_steps and span_us > (1 + RECURRING_SHARE) * median_us else median_us

    def covers(self, step: int) -> bool:
        """Tell whether a step of the job is replayed."""
        return bool((self._program.calls["step"] == step).any())

    @cached_property
    def _unrecorded_waits_us(self) -> pd.Series:
        """For each rank that has much of it, the idle time per step that is a wait for other ranks."""
        waits_us = pd.Series(self._unrecorded_us).groupby(self._program.calls["rank"]).sum() / self._program.steps
        return waits_us[waits_us >= _MENTIONED_SHARE * self._job.step_us]

    @property
    def waiting_ranks(self) -> list[int]:
        """The ranks that wait for others, in what looks like idle time, for enough to pass for stragglers."""
        waits_us = self._unrecorded_waits_us
        return waits_us.index[waits_us >= CLEAR_SHARE * self._job.step_us].tolist()

    @cached_property
    def has_unclear_pairs(self) -> bool:
        """Whether many of the transfers that are paired by their ends end together with more than one other."""
        meeting = self._program.calls.loc[self._program.calls["is_guessed"], "meeting"].to_numpy()
        return bool((np.bincount(meeting)[meeting] > 2).sum() > _UNCLEAR_SHARE * len(meeting))

    def idle_of_stages_us(self, stages: Iterable[int]) -> Reals:
        """Return for each of these stages how much longer it idles than a typical stage, without what is a wait."""
        calls = self._program.calls
        totals_us = pd.Series(self._evening.idle_of_stage_us).groupby([calls["stage"], calls["rank"]]).sum()
        return totals_us.groupby("stage").mean().reindex(list(stages)).to_numpy() / self._program.steps

    def gain_us(self, scenario: Scenario, against: Scenario = _UNCHANGED) -> float:
        """Return how much shorter the step is in one scenario than in another, by default the job as it is."""
        [before_us, after_us] = self.steps_us([against, scenario])
        return round(before_us - after_us, 3)

    def steps_us(self, scenarios: Sequence[Scenario]) -> list[float]:
        """Return the mean step in each scenario. All ranks start together, and a run ends with its last rank."""
        new = [scenario for scenario in dict.fromkeys(scenarios) if scenario not in self._step_us]
        batch_size = max(_MOST_WEIGHTS // self._graph.size, 1)
        for first in range(0, len(new), batch_size):
            batch = new[first : first + batch_size]
            ends_us = pd.DataFrame(self._graph.ends_us([self._evening.durations(each) for each in batch]))
            steps_us = ends_us.groupby(self._run_of_track).max().sum() / self._program.steps
            self._step_us.update(zip(batch, steps_us.tolist(), strict=True))
        return [self._step_us[scenario] for scenario in scenarios]

    @cached_property
    def _run_of_track(self) -> pd.Series:
        return self._program.calls.groupby("track")["run"].first()

    def notes(self) -> Iterator[Note]:
        """Yield what the replay had to assume."""
        job = self._job
        if not self.is_whole:
            absent = [rank for rank in job.ranks["rank"].tolist() if rank not in self.ranks]
            text = tr(
                "The replay lacks {ranks}. A wait for those passes for a transfer, and they may hold the job up when "
                "the others no longer do.",
                ranks=ranks_in_words(absent),
            )
            yield Note("replay_lacks_ranks", text)
        if self.is_rough:
            text = tr(
                "The unchanged replay misses the steps by {error:.0%}, so its estimates are rough.", error=self.error
            )
            yield Note("job_replay_rough", text)
        if self._program.steps < (job.info.steps or 1):
            text = tr(
                "Only {replayed:,} of {total:,} steps are replayed. The others are not whole on all ranks, or their "
                "collectives cannot be paired.",
                replayed=self._program.steps,
                total=job.info.steps,
            )
            yield Note("replay_lacks_steps", text)
        yield from self.notes_on_waits()
        yield from self.notes_on_pairs()
        yield from self._notes_on_what_is_recorded()
        yield from self._notes_on_starts()

    def notes_on_waits(self) -> Iterator[Note]:
        """Yield a note if much idle time is taken to be waiting."""
        waits_us = self._unrecorded_waits_us
        if len(waits_us):
            text = tr(
                "Up to {time} a step of the free time on {ranks} ends just as another rank catches up. It is taken to "
                "be a wait that left no kernel, and not a slow host.",
                time=duration(waits_us.max()),
                ranks=ranks_in_words(waits_us.index),
            )
            yield Note("unrecorded_waits", text)

    def notes_on_pairs(self) -> Iterator[Note]:
        """Yield a note if sends are paired with receives by their ends."""
        if self.is_whole and self._program.calls["is_guessed"].any():
            text = tr("Sends and receives name no peer, so those that end together are taken to be pairs.")
            if self.has_unclear_pairs:
                unclear = tr("Often more than two do, so a delay may take another way through the pipeline.")
                text = sentences(text, unclear)
            yield Note("pairs_guessed", text)

    def _notes_on_what_is_recorded(self) -> Iterator[Note]:
        calls = self._program.calls
        if self._job.calls is None:
            text = tr("Without every rank's kernels, computing and idling are taken to be spread evenly over the step.")
            if self._job.steps["overlapped_us"].mean() >= RECURRING_SHARE * self._job.step_us:
                overlap = tr("Which collectives are overlapped is unknown too, and the first are taken to be.")
                text = sentences(text, overlap)
            yield Note("replay_without_kernels", text)
        if len(self.ranks) > 2 and (calls["group"].isna() & ~calls["is_end"] & ~calls["is_transfer"]).any():
            text = tr("Collectives whose group is not recorded are taken to be of all ranks of their stage.")
            yield Note("groups_assumed", text)

    def _notes_on_starts(self) -> Iterator[Note]:
        if self._late_starts_us:
            text = tr(
                "The late start of the only step on {ranks} counts as idle time, though the capture's start may cause "
                "it.",
                ranks=ranks_in_words(self._late_starts_us),
            )
            remedy = own_or_asked(self._job.info, tr("Record three or more steps."), received.MORE_STEPS)
            yield Note("late_start_assumed", sentences(text, remedy))
            return
        calls = self._program.calls
        firsts = calls[calls["run"] == 0].drop_duplicates("track")
        starts_us = firsts.groupby(["clock", "stage"])["common_origin_us"]
        apart_us = (starts_us.max() - starts_us.min()).max()
        if apart_us / self._program.steps > _DOUBTFUL_ERROR * self._job.step_us:
            text = tr(
                "The ranks begin their first step up to {time} apart. That is left in the step.",
                time=duration(apart_us),
            )
            yield Note("late_start_kept", text)


def _require_comparable_steps(job: Job) -> None:
    if not job.has_step_times:
        raise MissingDataError(tr("no rank has step times"))
    if job.unmatched_ranks:
        raise MissingDataError(
            tr("the steps of {ranks} match none of the others'", ranks=ranks_in_words(job.unmatched_ranks))
        )
    if any(note.code == "collectives_missing" for note in job.notes):
        raise MissingDataError(tr("collectives are missing"))


def _best_reading(program: Program, work: OwnWork) -> tuple[_Reading, Reals]:
    """Return the reading that fits the traces, and the unrecorded wait before each row that it leaves out.

    Sends wait for their receivers unless the steps show otherwise. A pause is no wait if the steps need it.
    """
    recorded = Durations(work.computing_us, work.idle_us, program.transfer_us)
    has_sends = program.calls["sends"].any()
    sends_wait = not (has_sends and program.sends_go_ahead)
    reading = _read(program, JobGraph(program, work, sends_wait=sends_wait), recorded)
    if has_sends and reading.error > _TELLING_ERROR:
        other = _read(program, JobGraph(program, work, sends_wait=not sends_wait), recorded)
        if other.error < reading.error - _TELLING_ERROR:
            reading = other
    if reading.graph.deadlocks:
        raise MissingDataError(tr("the ranks' collectives, sends and receives fit no common order"))
    if reading.error > _HOPELESS_ERROR:
        raise MissingDataError(tr("a replay of the unchanged steps misses them by {error:.0%}", error=reading.error))

    waits_us = unrecorded_waits_us(program.calls, work.idle_us)
    if waits_us.any():
        other = _read(program, reading.graph, recorded._replace(idle_us=work.idle_us - waits_us))
        if other.error <= reading.error + _TELLING_ERROR:
            return other, waits_us
    return reading, np.zeros(len(waits_us))


def _read(program: Program, graph: JobGraph, durations: Durations) -> _Reading:
    """Replay the steps from the moments at which the ranks began them, and set each rank's time against its own."""
    reading = _Reading(graph, durations, math.inf)
    if graph.deadlocks:
        return reading
    ends = program.calls[program.calls["is_end"]].groupby("track")
    start_us, measured_us = ends["common_origin_us"].first().to_numpy(), ends["end_us"].sum().to_numpy()
    replayed_us = graph.ends_us([durations], start_us)[:, 0] - start_us
    return replace(reading, error=round(float(np.abs(replayed_us - measured_us).sum() / measured_us.sum()), 9))


def _without_slow_links(program: Program, links: pd.DataFrame, slow_links: pd.DataFrame) -> Reals:
    """Return the transfers, of which those in a group with a slow link are shortened by what its worst one costs."""
    transfer_us = program.transfer_us
    if slow_links.empty:
        return transfer_us
    calls = program.calls
    slow = links[[*ENDS, "group"]].dropna().drop_duplicates().merge(slow_links, on=ENDS)
    per_step_us = pd.Series(transfer_us / program.steps).groupby([calls["group"], calls["rank"]]).sum()
    slow["group_us"] = slow["group"].map(per_step_us.groupby("group").max()).astype("float64")
    carried_us = slow.groupby([*ENDS, "transport"])["group_us"].transform("sum")
    share = (1 - slow["extra_us"] / carried_us).clip(lower=slow["bandwidth_gb_s"] / slow["usual_gb_s"])
    return transfer_us * calls["group"].map(share.groupby(slow["group"]).min()).astype("float64").fillna(1).to_numpy()
