"""From each rank's tables to the job, with notes on the ranks that are absent or unlike the others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.alignment import shifts_of_marked_steps, step_shifts
from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.cluster.job import COUNTED, STEP_COLUMNS, Job, with_job_steps
from npuprof_nb.analysis.cluster.links import ENDS, with_global_ranks
from npuprof_nb.analysis.cluster.reduced import Rank, RankSteps, ReducedRanks, Stack
from npuprof_nb.analysis.cluster.stages import traced_stages
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.errors import OptionError, ReadError
from npuprof_nb.model import received
from npuprof_nb.model.columns import INTEGER, TEXT, retyped
from npuprof_nb.model.info import Info, Origin
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.tables import conform
from npuprof_nb.model.units import ranks_in_words

# A larger number of ranks is not believed.
_LARGEST_JOB = 1 << 20
_LISTED_NOTES = 8
_LISTED_VALUES = 4
# The fields of Info in which the ranks should agree, and the note if they do not.
_SHARED_FIELDS = {
    "steps": translatable("The ranks have different numbers of steps to average: {values}."),
    "profiler_level": translatable("The ranks have different levels: {values}."),
    "device": translatable("The ranks have different devices: {values}."),
}


@dataclass(frozen=True)
class _JobSize:
    """How many ranks the job has, and how many its metadata and its link matrix show. 0 is for no sign."""

    count: int
    stated: int
    linked: int

    @property
    def is_known(self) -> bool:
        """Whether more than the highest rank that was found tells the size."""
        return bool(self.stated) or self.count == self.linked


def combine(path: Path, all_ranks: ReducedRanks, notes: list[Note], stages: int | None) -> Job:
    """Return the job of these ranks. `notes` are on the search for them, and `stages` overrides what they say."""
    by_rank = all_ranks.by_rank
    infos = {rank: reduced.info for rank, reduced in by_rank.items() if reduced.info}
    if not infos:
        first = next(iter(by_rank.values()))
        raise ReadError(f"No rank at {path} can be read. {first.notes[0]}")
    step_trace = _stacked("step_trace", all_ranks)
    collectives = _stacked("collectives", all_ranks)
    links = with_global_ranks(_stacked("links", all_ranks))
    size = _job_size(infos, links, highest_rank=max(by_rank))
    spoilt = {rank for rank in infos if any(each.status == "failed" for each in by_rank[rank].problems)}
    uncounted = _without_step_marks({rank: info for rank, info in infos.items() if rank not in spoilt})
    phase = main_phase(by_rank.values())
    of_other_phase = [rank for rank in infos if is_of_another_phase(by_rank[rank], phase)]
    set_aside = {*spoilt, *uncounted, *of_other_phase}
    steps = {rank: each.steps for rank, each in by_rank.items() if each.steps and rank not in set_aside}
    comparable = {rank: infos[rank] for rank in steps}
    ranks = _ranks_table(by_rank, comparable, steps, step_trace, size.count, stages)
    calls = _stacked_calls({rank: by_rank[rank] for rank in steps})
    if ranks["pipeline_stage"].isna().all():
        traced = _stages_of_traces(calls, collectives, list(steps), size.count)
        ranks["pipeline_stage"] = pd.Series(traced, dtype=INTEGER).reindex(ranks["rank"]).array
    meetings = {rank: times for rank in steps if (times := by_rank[rank].meetings) is not None}
    shifts = step_shifts(meetings, ranks.set_index("rank")["pipeline_stage"])
    if not meetings:
        shifts = shifts_of_marked_steps(step_trace[step_trace["rank"].isin(list(steps))], collectives)
    if not meetings and len(shifts):
        text = tr(
            "The steps of {ranks} have other numbers, and are matched by their lengths.",
            ranks=ranks_in_words(shifts.index),
        )
        notes = [*notes, Note("steps_renumbered", text)]
    info = _job_info(path, comparable or infos, size)

    def all_notes(reader: Info, worded: Callable[[Note], Note]) -> list[Note]:
        return [
            *map(worded, notes),
            *_notes_on_size(size, by_rank),
            *_notes_on_failures(by_rank, worded),
            *_notes_on_ranks_set_aside(spoilt, uncounted, reader),
            *_notes_on_steps(of_other_phase, phase, shifts, reader),
            *_notes_on_differences(infos),
            *_ranks_own_notes(by_rank, notes, worded),
        ]

    own_notes = all_notes(info, lambda note: note)
    shared_notes = all_notes(replace(info, origin=Origin(is_redacted=True)), received.for_a_recipient)
    return Job(
        info=info,
        ranks=ranks,
        step_trace=step_trace,
        collectives=collectives,
        links=links,
        notes=own_notes,
        notes_to_share=dict(zip(own_notes, shared_notes, strict=True)),
        steps=with_job_steps(_stacked_steps(all_ranks, set_aside), shifts),
        divisors=pd.Series({rank: each.divisor for rank, each in steps.items()}, dtype="float64"),
        doubts=_doubts(by_rank, uncounted),
        phase=phase,
        experts=with_job_steps(_stacked_experts({rank: by_rank[rank] for rank in steps}), shifts),
        step_shifts=shifts,
        calls=None if calls is None else with_job_steps(calls, shifts),
    )


def main_phase(ranks: Iterable[Rank]) -> str | None:
    """Return the phase that most ranks' figures are of, or None if no rank's phase is known."""
    phases = Counter(rank.steps.phase for rank in ranks if rank.steps and rank.steps.phase)
    return max(phases, key=phases.__getitem__, default=None)


def is_of_another_phase(rank: Rank, phase: str | None) -> bool:
    """Tell whether a rank's figures are known to be of another phase than this."""
    return rank.steps is not None and rank.steps.phase not in (phase, None)


def _without_step_marks(infos: Mapping[int, Info]) -> list[int]:
    """Return the ranks whose number of steps is unknown, if that of others is known."""
    uncounted = [rank for rank, info in infos.items() if info.steps is None]
    if len(uncounted) == len(infos):
        return []
    return uncounted


def _doubts(by_rank: Mapping[int, Rank], uncounted: list[int]) -> dict[str, list[int]]:
    """Return the ranks that have each reason for doubt, with the failures first."""
    doubts = defaultdict(list)
    for status in ("failed", "doubt"):
        for rank, reduced in by_rank.items():
            for reason in dict.fromkeys(each.reason for each in reduced.problems if each.status == status):
                doubts[reason].append(rank)
    if uncounted:
        doubts[tr("no step is marked")] = uncounted
    return dict(doubts)


def _stacked(name: str, ranks: ReducedRanks) -> pd.DataFrame:
    """Return one table of all ranks, after a column `rank`."""
    stacked = _with_ranks(name, ranks.tables.get(name))
    if name != "step_trace" and name not in ranks.tables:
        stacked[COUNTED] = pd.Series(dtype=bool)
    return stacked


def _stacked_steps(ranks: ReducedRanks, set_aside: set[int]) -> pd.DataFrame:
    stack = ranks.tables.get("steps")
    if stack is not None:
        stack = stack.without(set_aside)
    return _with_ranks("steps", stack)[["rank", *STEP_COLUMNS]]


def _stacked_experts(by_rank: Mapping[int, Rank]) -> pd.DataFrame:
    tables = [each.experts.assign(rank=rank) for rank, each in by_rank.items() if each.experts is not None]
    if not tables:
        return pd.DataFrame({"rank": [], "step": []}, dtype=INTEGER)
    return retyped(pd.concat(tables, ignore_index=True), rank=INTEGER)


def _stacked_calls(by_rank: Mapping[int, Rank]) -> pd.DataFrame | None:
    """Return the calls of the ranks that communicate, or None unless the kernels of each of those gave them."""
    tables = [by_rank[rank].calls for rank in sorted(by_rank)]
    if all(table is None for table in tables):
        return None
    if any(each.calls is None and each.has_collectives for each in by_rank.values()):
        return None
    ranked = [table.assign(rank=rank) for rank, table in zip(sorted(by_rank), tables, strict=True) if table is not None]
    return pd.concat(ranked, ignore_index=True)


def _stages_of_traces(
    calls: pd.DataFrame | None, collectives: pd.DataFrame, ranks: list[int], size: int
) -> dict[int, int]:
    """Return the stage of each of these ranks, or nothing unless their sends and receives tell that of all."""
    if not is_point_to_point(collectives).any():
        return {}
    if calls is None:
        calls = collectives[collectives[COUNTED]].dropna(subset=["start_ns", "duration_us"])
        since_first_us = (calls["start_ns"] - calls.groupby("rank")["start_ns"].transform("min")) / 1000
        calls = calls.assign(end_us=since_first_us + calls["duration_us"], peer_rank=pd.Series(dtype=INTEGER))
    stages = traced_stages(calls, size)
    return stages if stages.keys() >= set(ranks) else {}


def _with_ranks(name: str, stack: Stack | None) -> pd.DataFrame:
    if stack is None:
        stack = Stack(pd.DataFrame(), np.zeros(0, "int64"))
    stacked = conform(name, stack.rows)
    stacked.insert(0, "rank", pd.array(stack.owners, INTEGER))
    return stacked


def _job_size(infos: Mapping[int, Info], links: pd.DataFrame, highest_rank: int) -> _JobSize:
    stated = max(info.world_size or 0 for info in infos.values())
    linked = max((int(links[end].max()) + 1 for end in ENDS if links[end].count()), default=0)
    believable = [count for count in (stated, linked, highest_rank + 1, 1) if count <= _LARGEST_JOB]
    return _JobSize(max(believable), stated, linked)


def _job_info(path: Path, infos: Mapping[int, Info], size: _JobSize) -> Info:
    """Return the lowest rank's Info, with the job's path and size and the commonest number of steps."""
    [(usual_steps, _)] = Counter(info.steps for info in infos.values()).most_common(1)
    simulated = any(info.simulated for info in infos.values())
    world_size = size.count if size.is_known else None
    lowest = infos[min(infos)]
    return replace(lowest, path=path, rank=None, world_size=world_size, simulated=simulated, steps=usual_steps)


def _ranks_table(
    by_rank: Mapping[int, Rank],
    infos: Mapping[int, Info],
    steps: Mapping[int, RankSteps],
    step_trace: pd.DataFrame,
    size: int,
    stages: int | None,
) -> pd.DataFrame:
    """Return a row for each rank, found or not, with the split of its mean step on one device."""
    index = pd.Index(sorted({*range(size), *by_rank}), dtype=INTEGER, name="rank")
    counts = pd.Series({rank: info.steps for rank, info in infos.items()}, dtype=INTEGER).reindex(index)
    statuses = pd.Series({rank: reduced.status for rank, reduced in by_rank.items()}, dtype=TEXT)
    paths = pd.Series({rank: str(reduced.path) for rank, reduced in by_rank.items()}, dtype=TEXT)

    parts = [*PARTS, "step_us"]
    splits = {rank: [getattr(each.split, part) for part in parts] for rank, each in steps.items() if each.split}
    times = pd.DataFrame(list(splits.values()), index=list(splits), columns=parts, dtype="float64").reindex(index)
    columns = {
        "device": step_trace.groupby("rank")["device"].first().reindex(index),
        "pipeline_stage": _stage_of_ranks(by_rank, size, stages).reindex(index),
        "status": statuses.reindex(index).fillna("missing"),
        **dict(times.items()),
        "steps": counts,
        "path": paths.reindex(index),
    }
    return pd.DataFrame(columns).reset_index()


def _stage_of_ranks(by_rank: Mapping[int, Rank], size: int, given: int | None) -> pd.Series:
    """Return each rank's pipeline stage: as stated, by the pipeline groups where they are listed, or by blocks.

    The blocks stand in for ranks that no group lists, unless a group contradicts them.
    """
    if given:
        if size % given:
            raise OptionError(f"stages must divide the job's {size:,} ranks, and {given} does not.")
        return pd.Series(_stages_as_blocks(size, given), dtype=INTEGER)
    listed = {rank: reduced.stage for rank, reduced in by_rank.items() if reduced.stage is not None}
    for reduced in by_rank.values():
        for stage, member in enumerate(reduced.pipeline or []):
            listed[member] = stage
    fitting_counts = [reduced.stages for reduced in by_rank.values() if reduced.stages and size % reduced.stages == 0]
    if fitting_counts:
        blocks = _stages_as_blocks(size, fitting_counts[0])
        if all(blocks.get(rank) == stage for rank, stage in listed.items()):
            return pd.Series(blocks, dtype=INTEGER)
    return pd.Series(listed, dtype=INTEGER)


def _stages_as_blocks(size: int, stages: int) -> dict[int, int]:
    """Return each rank's stage where a stage is a block of consecutive ranks, as in Megatron."""
    ranks_per_stage = size // stages
    return {rank: rank // ranks_per_stage for rank in range(size)}


def _notes_on_size(size: _JobSize, by_rank: Mapping[int, Rank]) -> Iterator[Note]:
    if not size.is_known:
        yield Note(
            "world_size_unknown",
            tr("The profiles do not say how many ranks the job has. If more, the culprit may be among those."),
        )
    if absent := [rank for rank in range(size.count) if rank not in by_rank]:
        text = tr("There is no profile of {ranks}.", ranks=ranks_in_words(absent))
        if size.count == size.stated:
            text = sentences(text, tr("The job's metadata shows {count:,} ranks.", count=size.count))
        elif size.count == size.linked:
            text = sentences(text, tr("The job's link matrix shows {count:,} ranks.", count=size.count))
        yield Note("ranks_missing", text)


def _notes_on_failures(by_rank: Mapping[int, Rank], worded: Callable[[Note], Note]) -> Iterator[Note]:
    failed = [rank for rank, reduced in by_rank.items() if reduced.status != "ok"]
    for rank in failed[:_LISTED_NOTES]:
        text = tr("Rank {rank} is left out ({status}).", rank=rank, status=by_rank[rank].status)
        yield Note("rank_left_out", sentences(text, worded(by_rank[rank].notes[0])))
    if rest := failed[_LISTED_NOTES:]:
        text = tr("Also left out: {ranks}. The table of ranks has each one's status.", ranks=ranks_in_words(rest))
        yield Note("rank_left_out", text)


def _notes_on_ranks_set_aside(spoilt: set[int], uncounted: list[int], info: Info) -> Iterator[Note]:
    if spoilt:
        text = tr(
            "Not compared, for times that cannot be trusted: {ranks}. See each one's audit().",
            ranks=ranks_in_words(spoilt),
        )
        yield Note("ranks_set_aside", text)
    if uncounted:
        text = tr(
            "Not compared, for lack of the step marks that the others have: {ranks}.",
            ranks=ranks_in_words(uncounted),
        )
        remedy = own_or_asked(info, tr("Call prof.step() on every rank."), received.MARKED_STEPS)
        yield Note("ranks_set_aside", sentences(text, remedy))


def _notes_on_steps(of_other_phase: list[int], phase: str | None, shifts: pd.Series, info: Info) -> Iterator[Note]:
    if of_other_phase:
        text = tr(
            "Not compared, for lack of the {phase} steps that the others have: {ranks}.",
            phase=phase,
            ranks=ranks_in_words(of_other_phase),
        )
        yield Note("ranks_set_aside", text)
    if unmatched := shifts.index[shifts.isna()].tolist():
        text = tr(
            "Neither their lengths nor the clocks tell which steps of {ranks} are those of the other ranks. A delay "
            "that moves between the ranks can be missed.",
            ranks=ranks_in_words(unmatched),
        )
        wanted = translatable("profiles of all ranks over the same steps")
        remedy = own_or_asked(info, tr("Capture all ranks over the same steps."), wanted)
        yield Note("steps_unmatched", sentences(text, remedy))


def _notes_on_differences(infos: Mapping[int, Info]) -> Iterator[Note]:
    for field, message in _SHARED_FIELDS.items():
        ranks_by_value = defaultdict(list)
        for rank, info in infos.items():
            value = getattr(info, field)
            if value is not None:
                ranks_by_value[value].append(rank)
        if len(ranks_by_value) > 1:
            values = [
                tr("{value} on {ranks}", value=value, ranks=ranks_in_words(ranks))
                for value, ranks in list(ranks_by_value.items())[:_LISTED_VALUES]
            ]
            yield Note("ranks_differ", tr(message, values=tr("; ").join(values)))


def _ranks_own_notes(
    by_rank: Mapping[int, Rank], already_told: list[Note], worded: Callable[[Note], Note]
) -> Iterator[Note]:
    """Yield the notes of the ranks that loaded, each once, after the ranks that have it."""
    ranks_by_note = defaultdict(list)
    for rank, reduced in by_rank.items():
        if reduced.status == "ok":
            for note in reduced.notes:
                if note not in already_told:
                    ranks_by_note[note].append(rank)
    for note, ranks in list(ranks_by_note.items())[:_LISTED_NOTES]:
        yield Note(note.code, tr("{ranks}: {note}", ranks=ranks_in_words(ranks).capitalize(), note=worded(note)))
    unlisted = len(ranks_by_note) - _LISTED_NOTES
    if unlisted > 0:
        text = tr_count(
            unlisted,
            "There is {count:,} more note. Each rank's Profile has its own.",
            "There are {count:,} more notes. Each rank's Profile has its own.",
        )
        yield Note("more_notes", text)
