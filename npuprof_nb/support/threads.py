"""Work that Arrow and NumPy do without Python's lock, spread over the cores."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa

from npuprof_nb.model.language import in_this_language
from npuprof_nb.support.workers import cores

MANY_ROWS = 50_000
_AHEAD_PER_THREAD = 2
_LONGEST_WAIT_S = 2
_LARGEST_REUSED_BYTES = 20 << 20
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# In a thread that is at work on an item, `places` is the semaphore of which it holds one.
_this_thread = threading.local()


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield the result for each item, in order, as `map` does. A lone item is not worth a thread.

    Only a few items are taken ahead, so that memory stays bounded. No more than `cores` are worked on at a time, also
    where the function itself spreads its work.
    """
    items = iter(items)
    first_two = list(islice(items, 2))
    if len(first_two) < 2:
        yield from map(function, first_two)
        return
    threads = cores()
    # They are popped so that `first_two` does not keep them alive to the end.
    items = chain((first_two.pop(0) for _ in range(2)), items)
    if threads == 1:
        yield from map(function, items)
        return

    _reuse_large_blocks()
    function = in_this_language(function)
    pending: deque[Future[_Result]] = deque()
    with _lending_its_place(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(_in_a_place, function, item))
            if len(pending) > _AHEAD_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def together(jobs: Sequence[Callable[[], Any]], rows: int) -> list[Any]:
    """Return the result of each job. They run side by side if they work on enough `rows` to be worth threads.

    The caller's own thread begins with the first, which should be the largest: only it can reuse the memory that the
    caller has freed.
    """
    if rows < MANY_ROWS or cores() == 1 or len(jobs) < 2:
        return [job() for job in jobs]
    with _lending_its_place():
        pool = ThreadPoolExecutor(cores() - 1)
        try:
            others = [pool.submit(_in_a_place, in_this_language(job)) for job in jobs[1:]]
            own = {0: _in_a_place(jobs[0])}
            for number, other in reversed(list(enumerate(others, 1))):
                if other.cancel():  # No thread has begun it.
                    own[number] = _in_a_place(jobs[number])
            return [own[number] if number in own else others[number - 1].result() for number in range(len(jobs))]
        finally:
            pool.shutdown(cancel_futures=True)


def arrow_may_spread() -> bool:
    """Return whether Arrow's own threads, of which it has one for each of the host's cores, stay within `cores`."""
    return pa.cpu_count() <= cores()


def _in_a_place(job: Callable[..., _Result], *arguments: object) -> _Result:
    """Do a job once fewer threads than `cores` are at work."""
    _take_a_place()
    try:
        return job(*arguments)
    finally:
        _leave_its_place()


def _take_a_place() -> None:
    """Wait for a place, but not for ever: those who hold them all may be waiting for a lock that this work holds."""
    places = _places(cores())
    if places.acquire(timeout=_LONGEST_WAIT_S):
        _this_thread.places = places


def _leave_its_place() -> bool:
    """Give up the thread's place, and return whether it had one."""
    places = vars(_this_thread).pop("places", None)
    if places is not None:
        places.release()
    return places is not None


@cache
def _reuse_large_blocks() -> None:
    """Have glibc reuse the arrays of some megabytes that each item needs, and not ask the system for them each time.

    It does so for sizes up to the largest that it has ever freed, as mallopt(3) says. This block is never written to.
    """
    bytes(_LARGEST_REUSED_BYTES)


@cache
def _places(count: int) -> threading.Semaphore:
    """Return the places to work in, which all threads of the process share."""
    return threading.Semaphore(count)


@contextmanager
def _lending_its_place() -> Iterator[None]:
    """Let others work in the place of a thread that mostly waits for them, if it has one."""
    had_one = _leave_its_place()
    try:
        yield
    finally:
        if had_one:
            _take_a_place()
