"""Reading a job: each rank is reduced to small tables on its own, in whatever executor is at hand."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from npuprof_nb.analysis.cluster.combining import combine, is_of_another_phase, main_phase
from npuprof_nb.analysis.cluster.job import Job, RankTables
from npuprof_nb.api.rank_reduction import hides_experts, reduce_rank
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import as_path, shown
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.discovery.archive import Unpacked, is_archive
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.readers.discovery.ranks import RankLocation, find_ranks
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.support.progress import progress_bar, tell
from npuprof_nb.support.stages import logger, stage
from npuprof_nb.support.workers import cores, processes

# So few ranks are read in threads, since processes are slow to start.
_FEW_RANKS = 16
_THREADS = 2
# A job of up to so many ranks has each one's kernels read and audited. A larger one goes by the small files,
# unless it runs experts. To tell that, up to so many ranks are tried for one that can be read.
_SMALL_JOB = 16
_PROBED_RANKS = 3

_Result = TypeVar("_Result")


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
    """Reduce each rank in the executor. One whose figures are of another phase than most ranks' is reduced again."""
    thorough = len(places) <= _SMALL_JOB or _runs_experts(places, executor)
    reduced = _map(partial(reduce_rank, thorough=thorough), places, executor)
    phase = main_phase(reduced)
    if unlike := [number for number, rank in enumerate(reduced) if is_of_another_phase(rank, phase)]:
        again = _map(partial(reduce_rank, thorough=thorough, phase=phase), [places[n] for n in unlike], executor)
        for number, rank in zip(unlike, again, strict=True):
            reduced[number] = rank
    return reduced


def _runs_experts(places: Sequence[RankLocation], executor: Executor) -> bool:
    """Tell by one rank whether a job has experts. It is from the middle, since a first stage can be dense."""
    for place in places[len(places) // 2 :][:_PROBED_RANKS]:
        future = _submit(executor, hides_experts, place)
        with suppress(Exception):  # Reducing that rank will tell what is wrong with it or with its worker.
            if (answer := future.result()) is not None:
                return answer
    return False


def _map(
    reduce: Callable[[RankLocation], RankTables], places: Sequence[RankLocation], executor: Executor
) -> list[RankTables]:
    """Return what each rank is reduced to. An error or an interrupt cancels those that have not begun."""
    futures: list[Future[RankTables]] = []
    try:
        for place in places:
            logger.info("Rank %s is at %r", place.rank or 0, str(place.path))  # Worker processes log nothing.
            futures.append(_submit(executor, reduce, place))
        with progress_bar("Reading ranks", total=len(places), unit="rank") as bar:
            for _ in as_completed(futures):
                bar.update()
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return [_result_or_failure(place, future) for place, future in zip(places, futures, strict=True)]


def _submit(executor: Executor, work: Callable[[RankLocation], _Result], place: RankLocation) -> Future[_Result]:
    try:
        return executor.submit(work, place)
    except RuntimeError as error:
        raise OptionError(f"The executor takes no work ({error}). Start a new one.") from error


def _result_or_failure(place: RankLocation, future: Future[RankTables]) -> RankTables:
    try:
        return future.result()
    except Exception as error:  # One worker's end must not lose the other ranks.
        remedy = "Check that the workers have this release of npuprof_nb, and enough memory."
        note = Note("worker_failed", f"Its worker failed: {type(error).__name__}: {error}. {remedy}")
        return RankTables(place.path, "failed", [note])
