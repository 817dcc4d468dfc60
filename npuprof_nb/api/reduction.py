"""Reading a job: each rank is reduced to small tables on its own, in whatever executor is at hand."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.cluster.combining import combine
from npuprof_nb.analysis.cluster.job import Job, RankTables
from npuprof_nb.errors import MissingDataError, NpuprofError, OptionError
from npuprof_nb.model.arguments import as_path, shown
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import ROUGH_STARTS
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.discovery.archive import Unpacked, is_archive
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.readers.discovery.ranks import RankLocation, find_ranks
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.formats.ascend.profiler_info import pipeline_of
from npuprof_nb.support.progress import progress_bar, tell
from npuprof_nb.support.stages import logger, stage
from npuprof_nb.support.workers import cores, processes

# So few ranks are read in threads, since processes are slow to start.
_FEW_RANKS = 16
_THREADS = 2
# Notes of a rank that say nothing of the job: it uses no kernel types, and finds the others out itself.
_NOT_OF_THE_JOB = ("types_inferred", "group_ranks", "cluster_summary")


@dataclass(frozen=True)
class JobLocation:
    """Where a job's ranks are, with the notes on the search. `unpacked` holds them if `path` is an archive."""

    path: Path
    ranks: list[RankLocation]
    notes: list[Note]
    unpacked: Unpacked | None = None

    def by_rank(self) -> dict[int, RankLocation]:
        """Return the ranks by their number. A lone profile without one counts as 0."""
        return {place.rank or 0: place for place in self.ranks}


def as_executor(given: Any) -> Executor | None:
    """Return the executor for the user's `executor=`, or None for the default."""
    if hasattr(given, "get_executor"):  # A Dask client. Files change, so it must not reuse a result.
        if not given.nthreads():
            tell("The Dask scheduler has no worker yet. Waiting for one.")
        return given.get_executor(pure=False)
    if given is not None and not isinstance(given, Executor):
        raise OptionError(f"executor must be a concurrent.futures executor or a Dask client, not {shown(given)}.")
    return given


def locate_job(path: str | os.PathLike[str], options: ReadOptions, executor: Executor | None) -> JobLocation:
    """Find the ranks at a path, after unpacking it if it is an archive."""
    path = as_path("path", path, "a file or folder")
    if executor is not None and path.is_absolute() and not os.path.exists(path):  # noqa: PTH110 - It raises no error.
        places, notes = executor.submit(find_ranks, path, options).result()  # Perhaps only the workers see it.
        return JobLocation(path, places, notes)
    absolute = existing_path(path)
    if absolute.is_file() and is_archive(absolute):
        unpacked = Unpacked(absolute)
        with unpacked.opening():
            places, notes = find_ranks(unpacked.folder, options)
        return JobLocation(absolute, places, notes, unpacked)
    places, notes = find_ranks(absolute, options)
    return JobLocation(absolute, places, notes)


def read_job(location: JobLocation, executor: Executor | None, stages: int | None) -> Job:
    """Reduce every rank, and combine them. `stages` overrides what the ranks say of their pipeline."""
    if executor is None:
        with _local_pool(len(location.ranks)) as pool:
            reduced = _reduce_ranks(location.ranks, pool)
    else:
        reduced = _reduce_ranks(location.ranks, executor)
    notes = location.notes
    if unpacked := location.unpacked:
        notes = [note.rewritten(unpacked.with_archive_path) for note in (*unpacked.notes, *notes)]
        reduced = [_named_after_archive(rank, unpacked) for rank in reduced]
    return combine(location.path, dict(zip(location.by_rank(), reduced, strict=True)), notes, stages)


def _local_pool(ranks: int) -> AbstractContextManager[Executor]:
    if ranks > _FEW_RANKS and cores() > 1:
        return processes()
    return ThreadPoolExecutor(_THREADS)


def _named_after_archive(rank: RankTables, unpacked: Unpacked) -> RankTables:
    """Make a rank's path and notes speak of the archive, and not of where it was unpacked."""
    path = Path(unpacked.with_archive_path(str(rank.path)))
    return replace(rank, path=path, notes=[note.rewritten(unpacked.with_archive_path) for note in rank.notes])


@stage("Reading all ranks")
def _reduce_ranks(places: Sequence[RankLocation], executor: Executor) -> list[RankTables]:
    """Reduce each rank in the executor. An error or an interrupt cancels those that have not begun."""
    futures: list[Future[RankTables]] = []
    try:
        for place in places:
            logger.info("Rank %s is at %r", place.rank or 0, str(place.path))  # Worker processes log nothing.
            futures.append(_submit(executor, place))
        with progress_bar("Reading ranks", total=len(places), unit="rank") as bar:
            for _ in as_completed(futures):
                bar.update()
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return [_result_or_failure(place, future) for place, future in zip(places, futures, strict=True)]


def _submit(executor: Executor, place: RankLocation) -> Future[RankTables]:
    try:
        return executor.submit(reduce_rank, place)
    except RuntimeError as error:
        raise OptionError(f"The executor takes no work ({error}). Start a new one.") from error


def _result_or_failure(place: RankLocation, future: Future[RankTables]) -> RankTables:
    try:
        return future.result()
    except Exception as error:  # One worker's end must not lose the other ranks.
        remedy = "Check that the workers have this release of npuprof_nb, and enough memory."
        note = Note("worker_failed", f"Its worker failed: {type(error).__name__}: {error}. {remedy}")
        return RankTables(place.path, "failed", [note])


def reduce_rank(place: RankLocation) -> RankTables:
    """Return one rank's small tables, or its status and a note if it cannot be read. This runs in a worker."""
    try:
        with stage("Reading rank %s", place.rank or 0):
            return _reduce(place)
    except NpuprofError as error:
        return RankTables(place.path, place.status, [Note("rank_unreadable", str(error))])


def _reduce(place: RankLocation) -> RankTables:
    catalog = Catalog(place.open())
    tables, notes = _small_tables(catalog)
    info = catalog.info
    if info.cut_off:
        problem = Note("trace_cut_off", f"{place.path} is cut off. Copy or export it again.")
        return RankTables(place.path, "corrupt", [problem])
    if not tables:
        problem = Note("no_step_times", f"{place.path} holds neither step times nor collectives.")
        return RankTables(place.path, "missing", [problem, *notes])
    steps = info.steps or max(table["step"].nunique() for table in tables.values()) or None
    notes += [note for note in catalog.source.notes() if note.code not in _NOT_OF_THE_JOB]
    pipeline, stages = pipeline_of(info.metadata)
    info = replace(info, steps=steps, metadata={})
    return RankTables(place.path, "ok", notes, info, tables, pipeline, stages, place.stage)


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
