"""Work that Arrow and SQLite do without Python's lock, spread over the cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

_MAX_THREADS = 8
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """As `map`. Only a few items are taken ahead, so that memory stays bounded."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(function, first)
        return
    threads = min(pa.cpu_count(), _MAX_THREADS)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain([first.pop(0), first.pop()], items):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
