"""Local worker processes, for reading that holds Python's lock."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

# Each takes most of a second to start, and 200 MB to run.
_MAX_WORKERS = 8


def cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def processes(most: int = _MAX_WORKERS) -> Iterator[Executor]:
    """Yield a pool of one worker for each core, up to `most`. The workers are killed when the block ends."""
    # Unlike the standard pool, loky neither forks a kernel that has threads nor runs the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(min(cores(), most), env={"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
