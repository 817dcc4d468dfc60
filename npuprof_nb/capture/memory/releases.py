"""Seeing when storages are freed. The CPU's profiler reports that only for memory whose allocation it saw."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from npuprof_nb.capture.memory.inventory import Entry
from npuprof_nb.capture.torch_patches import never_compiled, patched


@contextmanager
def watching_releases(entries: list[Entry]) -> Iterator[None]:
    """Set each entry's `released_ns` if its memory is freed within the block.

    torch keeps a storage's Python object for as long as any tensor uses the storage, so a weak reference sees it go.
    """
    watched = {id(entry.storage): entry for entry in entries if entry.storage}
    references = [_reference_that_stamps(entry) for entry in watched.values()]

    def wrap(resize: Callable[..., Any]) -> Callable[..., Any]:
        def resize_and_stamp(storage: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            result = resize(storage, *arguments, **options)
            entry = watched.get(id(weakref.ref(storage)))
            if entry and entry.released_ns is None and storage.data_ptr() != entry.address:
                entry.released_ns = time.time_ns()
            return result

        return resize_and_stamp

    with patched(torch.UntypedStorage, "resize_", wrap):
        yield
    if torch.UntypedStorage.resize_ is torch._C.StorageBase.resize_:  # It was inherited, and is so again.
        del torch.UntypedStorage.resize_
    references.clear()
    for entry in watched.values():
        _stamp_if_moved(entry)


def _reference_that_stamps(entry: Entry) -> weakref.ref[Any] | None:
    """Return a weak reference that, for as long as it is kept, notes when the entry's storage goes."""

    @never_compiled
    def stamp(_: object = None) -> None:
        if entry.released_ns is None:
            entry.released_ns = time.time_ns()

    storage = _storage_of(entry)
    if storage is None:
        stamp()
        return None
    return weakref.ref(storage, stamp)


def _stamp_if_moved(entry: Entry) -> None:
    """Count a storage as freed now if native code has resized it, at a moment that nobody saw."""
    storage = _storage_of(entry)
    if storage is not None and entry.released_ns is None and storage.data_ptr() != entry.address:
        entry.released_ns = time.time_ns()


def _storage_of(entry: Entry) -> Any:
    """Return an entry's storage, or None if it has gone."""
    if entry.storage is None:
        return None
    return entry.storage()
