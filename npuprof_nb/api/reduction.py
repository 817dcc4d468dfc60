"""Reading a job: each rank is reduced to small tables on its own, in whatever executor is at hand."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from npuprof_nb.analysis.cluster.combining import combine, is_of_another_phase, main_phase
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.reduced import Rank, ReducedRanks
from npuprof_nb.api.rank_pool import HereUntilSlow
from npuprof_nb.api.rank_reduction import failed, hides_experts, reduce_ranks
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import as_path, shown
from npuprof_nb.model.language import in_this_language
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.discovery.archive import Unpacked, is_archive
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.readers.discovery.ranks import RankLocation, find_ranks
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.support.progress import progress_bar, tell
from npuprof_nb.support.stages import logger, stage
from npuprof_nb.support.workers import cores

# So few ranks are read in threads, since processes are slow to start.
_FEW_RANKS = 16
_THREADS = 2
# A job of up to so many ranks has each one's kernels read and audited. A larger one goes by the small files,
# unless it runs experts. To tell that, up to so many ranks are tried for one that can be read.
_SMALL_JOB = 16
_PROBED_RANKS = 3
# Ranks that go by their small files are read several to a task, once there are more than so many.
_ENOUGH_TASKS = 128
_MOST_RANKS_PER_TASK = 64
# An executor is given no more than this at a time.
_MOST_TASKS_UNDER_WAY = 512

_Batch = Sequence[RankLocation]
_Reduce = Callable[[_Batch], ReducedRanks]


@dataclass(frozen=True)
class JobLocation:
    """Where a job's ranks are, with the notes on the search. `unpacked` holds them if `path` is an archive."""

    path: Path
    ranks: list[RankLocation]
    notes: list[Note]
    unpacked: Unpacked | None = None

    def by_rank(self) -> dict[int, RankLocation]:
        """Return the ranks by their number."""
        return {place.number: place for place in self.ranks}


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
        # Perhaps only the workers see it.
        places, notes = executor.submit(in_this_language(find_ranks), path, options).result()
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
        by_rank = {number: _named_after_archive(rank, unpacked) for number, rank in reduced.by_rank.items()}
        reduced = replace(reduced, by_rank=by_rank)
    return combine(location.path, reduced, notes, stages)


def _local_pool(ranks: int) -> Executor:
    if ranks > _FEW_RANKS:
        return HereUntilSlow(tasks=ranks // _ranks_per_task(ranks))
    return ThreadPoolExecutor(min(_THREADS, cores()))


def _ranks_per_task(ranks: int) -> int:
    return min(max(ranks // _ENOUGH_TASKS, 1), _MOST_RANKS_PER_TASK)


def _named_after_archive(rank: Rank, unpacked: Unpacked) -> Rank:
    """Make a rank's path and notes speak of the archive, and not of where it was unpacked."""
    path = Path(unpacked.with_archive_path(str(rank.path)))
    return replace(rank, path=path, notes=[note.rewritten(unpacked.with_archive_path) for note in rank.notes])


@stage("Reading all ranks")
def _reduce_ranks(places: Sequence[RankLocation], executor: Executor) -> ReducedRanks:
    """Reduce each rank in the executor. One whose figures are of another phase than most ranks' is reduced again."""
    thorough = len(places) <= _SMALL_JOB or _runs_experts(places, executor)
    per_task = 1 if thorough else _ranks_per_task(len(places))
    reduced = _map(partial(reduce_ranks, thorough=thorough), places, per_task, executor)
    phase = main_phase(reduced.by_rank.values())
    if unlike := [place for place in places if is_of_another_phase(reduced.by_rank[place.number], phase)]:
        again = _map(partial(reduce_ranks, thorough=thorough, phase=phase), unlike, 1, executor)
        return ReducedRanks.joined([reduced.without(again.by_rank), again])
    return reduced


def _runs_experts(places: Sequence[RankLocation], executor: Executor) -> bool:
    """Tell by one rank whether a job has experts. It is from the middle, since a first stage can be dense."""
    for place in places[len(places) // 2 :][:_PROBED_RANKS]:
        try:
            future = executor.submit(hides_experts, place)
        except RuntimeError as error:
            raise _takes_no_work(error) from error
        with suppress(Exception):  # Reducing that rank will tell what is wrong with it or with its worker.
            if (answer := future.result()) is not None:
                return answer
    return False


def _map(reduce: _Reduce, places: Sequence[RankLocation], per_task: int, executor: Executor) -> ReducedRanks:
    """Return what the ranks are reduced to. An error or an interrupt cancels the tasks that have not begun."""
    for place in places:
        logger.info("Rank %s is at %r", place.number, str(place.path))  # Worker processes log nothing.
    batches = [places[first : first + per_task] for first in range(0, len(places), per_task)]
    parts = []
    tasks = _Tasks(in_this_language(reduce), batches, executor)
    try:
        with progress_bar("Reading ranks", total=len(places), unit="rank") as bar:
            for part in tasks.results():
                parts.append(part)
                bar.update(len(part.by_rank))
    finally:
        tasks.cancel()
    return ReducedRanks.joined(parts)


class _Tasks:
    """Batches of ranks on their way through an executor."""

    def __init__(self, reduce: _Reduce, batches: list[_Batch], executor: Executor) -> None:
        self._reduce = reduce
        self._executor = executor
        self._waiting = deque(batches)
        self._under_way: dict[Future[ReducedRanks], _Batch] = {}
        self._tried_again: set[int] = set()
        self._has_begun = False

    def results(self) -> Iterator[ReducedRanks]:
        """Yield the ranks as they are done. Each one of a task that fails gets a second try, on its own.

        That saves the sound ranks of a batch. It also saves a lone one, since Dask fails a finished task whose worker
        dies just as the result is fetched.
        """
        while self._waiting or self._under_way:
            for future in self._next_done():
                batch = self._under_way.pop(future)
                try:
                    yield future.result()
                except Exception as error:
                    if batch[0].number in self._tried_again:
                        yield failed(batch[0], error)
                    else:
                        self._tried_again.update(place.number for place in batch)
                        self._waiting.extend([place] for place in batch)

    def cancel(self) -> None:
        """Cancel the tasks that have not begun."""
        if isinstance(self._executor, HereUntilSlow):
            return  # Its workers are killed, at which loky fails on a cancelled task.
        for future in self._under_way:
            future.cancel()

    def _next_done(self) -> Collection[Future[ReducedRanks]]:
        """Hand out as many tasks as may be under way, and return some that are done."""
        while self._waiting and len(self._under_way) < _MOST_TASKS_UNDER_WAY:
            batch = self._waiting.popleft()
            future = self._submit(batch)
            self._under_way[future] = batch
            if future.done():
                return [future]
        return wait(self._under_way, return_when=FIRST_COMPLETED).done

    def _submit(self, batch: _Batch) -> Future[ReducedRanks]:
        try:
            future = self._executor.submit(self._reduce, batch)
        except RuntimeError as error:
            if not (self._has_begun and isinstance(error, BrokenExecutor)):
                raise _takes_no_work(error) from error
            future = Future()  # A worker's end has broken the pool. The ranks that are done are kept.
            future.set_exception(error)
        self._has_begun = True
        return future


def _takes_no_work(error: RuntimeError) -> OptionError:
    return OptionError(f"The executor takes no work ({error}). Start a new one.")
