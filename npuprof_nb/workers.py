"""Local worker processes, for reading that holds Python's lock."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from npuprof_nb.readers.locate import existing_path, open_source
from npuprof_nb.readers.source import Source

# Each takes most of a second to start, and 200 MB to run.
_MAX_WORKERS = 8


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def processes(most: int = _MAX_WORKERS) -> Iterator[Executor]:
    # Unlike the standard pool, loky neither forks a kernel that has threads nor runs the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(min(cores(), most), env={"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def read_side_by_side(first: Source, second: Source, path: str, rank: int) -> None:
    """Where both have a large trace, a worker puts that of `second`, which is this rank at `path`, in the cache."""
    if cores() > 1 and first.is_slow("events") and second.is_slow("events"):
        with processes(1) as pool:
            cached = pool.submit(_cache, path, rank)
            first.table("events")
            cached.exception()  # Whatever failed there is tried again here, and reported then.


def _cache(path: str, rank: int) -> None:
    open_source(existing_path(path), rank).table("events")
