"""Each rank of a job reduced to small tables on its own, in whatever executor is at hand."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

from npuprof_nb.analysis.cluster.job import RankTables
from npuprof_nb.errors import MissingDataError, NpuprofError, OptionError
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import ROUGH_STARTS
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.discovery.ranks import RankLocation
from npuprof_nb.readers.formats.ascend.profiler_info import pipeline_of
from npuprof_nb.support.progress import progress_bar, tell
from npuprof_nb.support.workers import cores, processes

_FEW_RANKS = 16
# Notes of a rank that say nothing of the job: it uses no kernel types, and finds the global ranks itself.
_NOT_OF_THE_JOB = ("types_inferred", "group_ranks")


def reduce_rank(place: RankLocation) -> RankTables:
    try:
        return _reduce(place)
    except NpuprofError as error:
        return RankTables(place.path, place.status, [Note("rank_unreadable", str(error))])


def _reduce(place: RankLocation) -> RankTables:
    catalog, notes = Catalog(place.open()), []
    source = catalog.source
    tables = {
        "collectives": source.table("collectives", ROUGH_STARTS, missing_ok=True),
        "links": source.table("links", missing_ok=True),
    }
    if tables["collectives"] is None and (derived := catalog.table("collectives", missing_ok=True)) is not None:
        tables["collectives"] = derived.sort_values("start_ns", kind="stable")
    try:
        tables["step_trace"] = catalog.table("step_trace", missing_ok=True)
    except MissingDataError as error:
        notes.append(Note("no_timeline", str(error)))
    found = {name: table for name, table in tables.items() if table is not None and len(table)}
    info = catalog.info
    if info.cut_off:
        return RankTables(
            place.path, "corrupt", [Note("trace_cut_off", f"{place.path} is cut off. Copy or export it again.")]
        )
    if not found:
        return RankTables(
            place.path,
            "missing",
            [Note("no_step_times", f"{place.path} holds neither step times nor collectives."), *notes],
        )
    steps = info.steps or max(table["step"].nunique() for table in found.values()) or None
    notes += [note for note in source.notes() if note.code not in _NOT_OF_THE_JOB]
    return RankTables(
        place.path, "ok", notes, replace(info, steps=steps, metadata={}), found, *pipeline_of(info.metadata)
    )


def as_executor(given: Any) -> Executor | None:
    if hasattr(given, "get_executor"):  # A Dask client. Files change, so it must not reuse a result.
        if not given.nthreads():
            tell("The Dask scheduler has no worker yet. Waiting for one.")
        return given.get_executor(pure=False)
    if given is not None and not isinstance(given, Executor):
        raise OptionError(f"executor must be a concurrent.futures executor or a Dask client, not {given!r}.")
    return given


def reduce_ranks(places: Sequence[RankLocation], executor: Executor | None) -> list[RankTables]:
    if executor is None:
        with processes() if len(places) > _FEW_RANKS and cores() > 1 else ThreadPoolExecutor(2) as pool:
            return reduce_ranks(places, pool)
    futures: list[Future[RankTables]] = []
    try:
        try:
            futures.extend(executor.submit(reduce_rank, place) for place in places)
        except RuntimeError as error:
            raise OptionError(f"The executor takes no work ({error}). Start a new one.") from error
        with progress_bar("Reading ranks", total=len(places), unit="rank") as bar:
            for _ in as_completed(futures):
                bar.update()
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return [_outcome(place, future) for place, future in zip(places, futures, strict=True)]


def _outcome(place: RankLocation, future: Future[RankTables]) -> RankTables:
    try:
        return future.result()
    except Exception as error:  # One worker's end must not lose the other ranks.
        remedy = "Check that the workers have this release of npuprof_nb, and enough memory."
        return RankTables(
            place.path,
            "failed",
            [Note("worker_failed", f"Its worker failed: {type(error).__name__}: {error}. {remedy}")],
        )
