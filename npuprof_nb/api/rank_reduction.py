"""Ranks reduced to the small tables of which a job is made. This runs in a worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.cluster.alignment import meeting_times
from npuprof_nb.analysis.cluster.job import COUNTED
from npuprof_nb.analysis.cluster.reduced import Rank, RankSteps, ReducedRanks, step_rows
from npuprof_nb.analysis.cluster.replay.calls import calls_of
from npuprof_nb.analysis.serving.expert_kernels import suggests_experts
from npuprof_nb.analysis.serving.experts import visits_of_whole_steps
from npuprof_nb.analysis.steps.coverage import step_notes
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.api.categorised import Categorised
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.audit import Outcome, doubt, noted_damage
from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import DAMAGE, Note, distinct
from npuprof_nb.model.parts import ROUGH_STARTS, SOME_COLUMNS
from npuprof_nb.model.received import for_a_recipient
from npuprof_nb.model.tables import conform
from npuprof_nb.model.vocabulary import family_of
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.discovery.ranks import RankLocation
from npuprof_nb.readers.formats.ascend.profiler_info import pipeline_of
from npuprof_nb.support.stages import stage

# Notes of a rank that say nothing of the job, which uses no kernel types, finds the global ranks itself, and sets
# ranks against others that lack the same times.
_NOT_OF_THE_JOB = ("types_inferred", "group_ranks", "host_times_unseen")


def hides_experts(place: RankLocation) -> bool | None:
    """Tell whether a rank runs experts that its small files would not show. It is None if it cannot be read."""
    try:
        catalog = Results(Categorised(place.open())).catalog
        if not _has_vendor_steps(catalog):
            return False
        statistic = catalog.source.table("op_statistic", missing_ok=True)
        if statistic is not None and len(statistic):
            categories = map_distinct(statistic["type"], lambda name: family_of(name).category)
            return suggests_experts(statistic.assign(category=categories))
        kernels = catalog.without_waiting.table("kernels", SOME_COLUMNS.of(["type", "category"]), missing_ok=True)
    except NpuprofError:
        return None
    return kernels is not None and suggests_experts(kernels)


def reduce_ranks(places: Sequence[RankLocation], thorough: bool, phase: str | None = None) -> ReducedRanks:
    """Return some ranks with their small tables. One that cannot be read has its status and a note.

    If `thorough`, or without the vendor's table of step times, a rank's steps and its audit are those of its Profile,
    and its experts and its calls are measured. Otherwise no more than the small files is read. Its figures are of
    `phase`, if it has such steps.
    """
    return ReducedRanks.joined(_reduced_or_left_out(place, thorough, phase) for place in places)


def failed(place: RankLocation, error: BaseException) -> ReducedRanks:
    """Return a rank whose worker has met an error that is none of the kit's, or has died."""
    text = tr(
        "Its worker failed: {error}. Check that the workers have this release of npuprof_nb, and enough memory.",
        error=f"{type(error).__name__}: {error}",
    )
    note = Note("worker_failed", text)
    return _left_out(place, "failed", [note])


def _left_out(place: RankLocation, status: str, notes: list[Note]) -> ReducedRanks:
    return ReducedRanks({place.number: Rank(place.path, status, notes)})


def _reduced_or_left_out(place: RankLocation, thorough: bool, phase: str | None) -> ReducedRanks:
    try:
        with stage("Reading rank %s", place.number):
            return _reduce(place, thorough, phase)
    except NpuprofError as error:
        return _left_out(place, place.status, [Note("rank_unreadable", str(error))])
    except Exception as error:  # One rank must not lose the others.
        return failed(place, error)


def _reduce(place: RankLocation, thorough: bool, phase: str | None) -> ReducedRanks:
    results = Results(Categorised(place.open()))
    tables, notes = _small_tables(results.catalog)
    info = results.catalog.info
    if info.cut_off:
        problem = Note("trace_cut_off", tr("{path} is cut off. Copy or export it again.", path=place.path))
        return _left_out(place, "corrupt", [for_a_recipient(problem) if info.origin.is_received else problem])
    if not tables:
        problem = Note("no_step_times", tr("{path} holds neither step times nor collectives.", path=place.path))
        return _left_out(place, "missing", [problem, *notes])

    experts = meetings = calls = None
    if "step_trace" in tables and (thorough or not _has_vendor_steps(results.catalog)):
        analyses = results.analyses(quick=True)
        if phase in analyses.steps.phases:
            analyses = analyses.in_phase(phase)
        steps, problems = analyses.steps, results.audit(quick=True).problems
        experts, meetings, calls = _experts(analyses), meeting_times(analyses), _calls(analyses)
    else:
        steps = _steps_of_small_tables(tables, info.steps)
        problems = _evident_problems(steps, results.source.notes())
    for name in tables.keys() - {"step_trace"}:
        tables[name] = _placed_in(steps, tables[name])
    notes += [*(each.detail for each in problems if isinstance(each.detail, Note)), *results.source.notes()]
    if steps.split is not None:
        notes += step_notes(info, steps)
    pipeline, stages = pipeline_of(info.metadata)
    rank = Rank(
        place.path,
        "ok",
        [_for_a_job(note) for note in distinct(notes) if note.code not in _NOT_OF_THE_JOB],
        info=replace(info, steps=steps.count, metadata={}),
        has_collectives="collectives" in tables,
        steps=RankSteps(steps.split, steps.divisor, steps.phase),
        problems=problems,
        pipeline=pipeline,
        stages=stages,
        stage=place.stage,
        experts=experts,
        meetings=meetings,
        calls=calls,
    )
    return ReducedRanks.of_one(place.number, rank, tables | {"steps": step_rows(steps)})


def _for_a_job(note: Note) -> Note:
    """Return a rank's note, or another in its place if its remedy cannot be followed in a job."""
    if note.code != "unknown_kernels":
        return note
    text = tr(
        "Much of the time is in kernels of no known category. They count as computing, even if they wait for other "
        'ranks. Before you blame a card, see what they are in c[rank].hotspots(category="other").'
    )
    return Note(note.code, text)


def _small_tables(catalog: Catalog) -> tuple[dict[str, pd.DataFrame], list[Note]]:
    """Return those of a rank's collectives, links and step_trace that have rows, and a note if it has no timeline."""
    collectives = catalog.source.table("collectives", ROUGH_STARTS, missing_ok=True)
    links = catalog.source.table("links", missing_ok=True)
    if collectives is None:
        derived = catalog.table("collectives", missing_ok=True)
        if derived is not None:
            collectives = derived.sort_values("start_ns", kind="stable")
    tables = {"collectives": collectives, "links": links}
    notes = []
    try:
        tables["step_trace"] = catalog.table("step_trace", missing_ok=True)
    except MissingDataError as error:
        notes.append(Note("no_timeline", str(error)))
    return {name: table for name, table in tables.items() if table is not None and len(table)}, notes


def _has_vendor_steps(catalog: Catalog) -> bool:
    step_trace = catalog.source.table("step_trace", missing_ok=True)
    return step_trace is not None and not step_trace.empty


def _steps_of_small_tables(tables: dict[str, pd.DataFrame], count: int | None) -> Steps:
    """Return the vendor's steps, or without those the ids that the collectives and links have."""
    if "step_trace" in tables:
        return Steps.of_step_trace(tables["step_trace"], count)
    ids = pd.concat([table[["step"]] for table in tables.values()]).drop_duplicates()
    return Steps.untimed(conform("kernels", ids.assign(kind="communication")), count)


def _experts(analyses: Analyses) -> pd.DataFrame | None:
    """Return the runs of a rank's experts, or None. Its layers are sought only if its kernels suggest experts."""
    try:
        if suggests_experts(analyses.kernels):
            return visits_of_whole_steps(analyses)
    except NpuprofError:
        return None
    return None


def _calls(analyses: Analyses) -> pd.DataFrame | None:
    """Return a rank's calls for the replay, or None if it has no kernels with exact times."""
    try:
        return calls_of(analyses)
    except NpuprofError:
        return None


def _evident_problems(steps: Steps, notes: list[Note]) -> list[Outcome]:
    """Return what an audit would find without reading any further file."""
    problems = [noted_damage(note) for note in notes if note.code in DAMAGE]
    if not steps.rows["complete"].to_numpy().any():
        text = tr("No step is whole. The figures are of the steps as they are.")
        problems.append(doubt(tr("no step is whole"), Note("no_whole_step", text)))
    return problems


def _placed_in(steps: Steps, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table in which each row has its step where that can be told, and says whether the means cover it."""
    placed = table.assign(**{COUNTED: steps.covers(table).to_numpy()})
    if steps.are_inferred or table["step"].array.isna().any():
        placed["step"] = steps.step_of(table)
    return placed
