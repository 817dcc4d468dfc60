"""What a reader derives from a database, made only once: in memory, and for a large file also in the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import pandas as pd

from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.watched import ChangedError
from npuprof_nb.support.threads import in_threads

# A database of fewer bytes is read about as soon as its entries in the cache would be.
LARGE_DATABASE_BYTES = 10_000_000
_TABLE = "table"
_Tables = dict[str, pd.DataFrame | None]
_Result = TypeVar("_Result")
_Table = TypeVar("_Table", bound=pd.DataFrame | None)


def is_large(database: Database) -> bool:
    """Return whether a database is large enough for short cuts to pay."""
    return database.size >= LARGE_DATABASE_BYTES


class Once(Generic[_Result]):
    """A result that is built when it is first asked for.

    Its notes go to everyone who asks, so that an entry in the cache has those of all that it was derived from.
    """

    def __init__(self, build: Callable[[AddNote], _Result]) -> None:
        self._build = build
        self._results: list[_Result] = []  # It holds at most one, which may be None.
        self._notes: list[Note] = []

    @property
    def is_built(self) -> bool:
        """Whether the result is at hand."""
        return bool(self._results)

    def __call__(self, note: AddNote) -> _Result:
        """Return the result, and pass on its notes, also where building it fails."""
        try:
            if not self.is_built:
                self._results.append(self._build(self._notes.append))
            return self._results[0]
        finally:
            for each in self._notes:
                note(each)


class CachedTables:
    """Tables that are built together and only once, and are kept in the cache if the database is large.

    `variant` names them, and whatever they depend on besides the database.
    """

    def __init__(self, database: Database, variant: str, build: Callable[[AddNote], _Tables]) -> None:
        self._database = database
        self._variant = variant
        self._built = Once(build)
        self._tables: dict[str, Once[pd.DataFrame | None]] = {}

    def table(self, name: str, note: AddNote) -> Any:
        """Return one of the tables, or None, and pass on the notes of all."""
        if name not in self._tables:
            self._tables[name] = Once(partial(self._look_up, name))
        return self._tables[name](note)

    def entry(self, note: AddNote) -> CachedTrace | None:
        """Return their entry in the cache, or None if the database is small or has changed since it was loaded."""
        if not is_large(self._database):
            return None
        variant = f"{self._variant} {self._database.log_states}"
        with suppress(ChangedError), self._database.unchanged():
            return CachedTrace([self._database.path], self._for_the_cache, note, variant)
        return None

    def _for_the_cache(self, note: AddNote) -> TraceTables:
        return TraceTables(self._built(note), {})

    def _look_up(self, name: str, note: AddNote) -> pd.DataFrame | None:
        entry = self.entry(note)
        if entry is None or self._built.is_built:  # Even after a change, what was read before it may be enough.
            return self._built(note)[name]
        return entry.table(name)


def cached(database: Database, variant: str, build: Callable[[AddNote], _Table]) -> Callable[[AddNote], _Table]:
    """Return the function that gives a lone table as `CachedTables` does."""
    return partial(CachedTables(database, variant, partial(_as_tables, build)).table, _TABLE)


def _as_tables(build: Callable[[AddNote], pd.DataFrame | None], note: AddNote) -> _Tables:
    return {_TABLE: build(note)}


def side_by_side(readers: Iterable[Callable[[AddNote], object]]) -> None:
    """Call readers that keep their results, each in a thread. Their notes and errors wait for whoever asks next."""

    def read(reader: Callable[[AddNote], object]) -> None:
        with suppress(NpuprofError, MemoryError):
            reader(lambda _: None)

    list(in_threads(read, readers))
