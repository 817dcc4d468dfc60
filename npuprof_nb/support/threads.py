"""Work that Arrow and SQLite do without Python's lock, spread over the cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

_MAX_THREADS = 8
_AHEAD_PER_THREAD = 2
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield the result for each item, in order, as `map` does. A lone item is not worth a thread.

    Only a few items are taken ahead, so that memory stays bounded.
    """
    items = iter(items)
    first_two = list(islice(items, 2))
    if len(first_two) < 2:
        yield from map(function, first_two)
        return
    threads = min(pa.cpu_count(), _MAX_THREADS)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        # They are popped so that `first_two` does not keep them alive to the end.
        for item in chain([first_two.pop(0), first_two.pop()], items):
            pending.append(pool.submit(function, item))
            if len(pending) > _AHEAD_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
