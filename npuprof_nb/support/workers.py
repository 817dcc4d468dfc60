"""How many cores the kit keeps busy, and local worker processes for reading that holds Python's lock."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import cache
from multiprocessing import resource_tracker
from typing import Any

import loky

from npuprof_nb.errors import OptionError

# A host is shared with the training that runs on it, so not all of its hundred cores are taken unasked.
DEFAULT_MOST_CORES = 16
# A worker process is one of many, so it starts no threads of its own.
_WORKER_ENVIRONMENT = {"NPUPROF_CORES": "1", "OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
_PARENT_POLL_S = 0.5
_LONGEST_WAIT_FOR_FEEDER_S = 0.5


def cores() -> int:
    """Return the number of cores that this process may use, up to the cap that ``NPUPROF_CORES`` sets."""
    cap = os.environ.get("NPUPROF_CORES", "").strip() or str(DEFAULT_MOST_CORES)
    if not cap.isdecimal() or int(cap) < 1:
        raise OptionError(f"NPUPROF_CORES must be a whole number from 1 up, not {cap!r}. Correct it, or unset it.")
    return min(int(cap), _allowed_cores())


@cache
def _allowed_cores() -> int:
    """Return the number of cores that the process's affinity and its container's quota leave it."""
    return loky.cpu_count()


@contextmanager
def processes(most: int | None = None) -> Iterator[Executor]:
    """Yield a pool of one worker for each core, up to `most`. The workers are killed when the block ends.

    Each takes most of a second to start, and 200 MB to run.
    """
    # Unlike the standard pool, loky neither forks a kernel that has threads nor runs the user's script again.
    earlier_threads = set(threading.enumerate())  # Those of a DataLoader, say
    pool = _Pool(min(cores(), most or cores()), env=_WORKER_ENVIRONMENT, initializer=_serve, initargs=(os.getpid(),))
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
        _wait_for_the_feeder(set(threading.enumerate()) - earlier_threads)


class _Pool(loky.ProcessPoolExecutor):
    """A pool whose workers are deaf to Ctrl-C from their very start, which is at the first task."""

    def submit(self, *task: Any, **options: Any) -> Future[Any]:
        if sys.platform == "win32":
            return super().submit(*task, **options)
        resource_tracker.ensure_running()  # loky starts it too, and its start unblocks the signal.
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return super().submit(*task, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _serve(parent: int) -> None:
    """Leave it to a worker's `parent` to answer Ctrl-C and to end it, unless that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    os._exit(1)


def _wait_for_the_feeder(threads: set[threading.Thread]) -> None:
    """Let the thread that fed a pool's queue free its semaphores. If Python exits amid that, loky warns of a leak."""
    for thread in threads:
        if thread.name == "QueueFeederThread":
            thread.join(_LONGEST_WAIT_FOR_FEEDER_S)
