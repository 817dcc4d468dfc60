"""What was derived from a trace, kept as Parquet in the user's cache folder.

The cache only ever saves time: whatever goes wrong with it, the trace is read again.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.model.columns import Integers
from npuprof_nb.model.language import language, tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers import cached_table
from npuprof_nb.readers.cache_entries import TROUBLE, StoredEntry, cache_folder, read_entry, store
from npuprof_nb.readers.decode.files import enough_memory, reading
from npuprof_nb.readers.decode.watched import WatchedFiles, state_of
from npuprof_nb.support.stages import logger, stage
from npuprof_nb.support.workers import cores

LARGE_BYTES = 4_000_000
# An archive is unpacked to a new place each time, under a name that tells the archive and its state.
_UNPACKED = re.compile(r".*npuprof-archive-(?P<archive>[0-9a-f]{20})-(?P<state>[0-9a-f]{20})-[^/\\]*(?P<member>.*)")
# Within `storing_meanwhile`, this takes the job of storing an entry, and whom to tell if that fails.
_MEANWHILE: ContextVar[Callable[[Callable[[], Note | None], AddNote], None] | None] = ContextVar("store", default=None)


@dataclass(frozen=True)
class TraceTables:
    """What is derived from a trace: tables, and a few facts that JSON can hold. They are stored if `is_lasting`."""

    tables: dict[str, pd.DataFrame | None]
    facts: dict[str, Any]
    is_lasting: bool = True

    @classmethod
    def with_rows(cls, tables: Mapping[str, pd.DataFrame | None], facts: dict[str, Any]) -> TraceTables:
        """Return those of the tables that have rows, with the facts."""
        return cls({name: table for name, table in tables.items() if table is not None and len(table)}, facts)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:20]


def identity(path: Path) -> tuple[str, str]:
    """Return two digests: of which file this is, and of its present state."""
    if unpacked := _UNPACKED.fullmatch(str(path)):
        return _digest(unpacked["archive"], unpacked["member"]), unpacked["state"]
    with reading(path):
        return _digest(str(path.resolve())), _digest(*state_of(path))


@cache
def _code_digest() -> str:
    """Return a digest of all of the kit's code and translations, since an entry is only as good as what wrote it."""
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".po"))):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


class CachedTrace:
    """The result of `build`, from the cache where it is there. `variant` is whatever else that result depends on.

    The result is always that of the files as they were when this was made. Once they change, what is neither in
    memory nor in the cache raises a ReadError.
    """

    def __init__(
        self, files: Sequence[Path], build: Callable[[AddNote], TraceTables], note: AddNote, variant: str = ""
    ) -> None:
        self._files = files
        self._watched = WatchedFiles(files)
        self._identities = [identity(file) for file in files]
        self._build = build
        self._note = note
        self._variant = variant
        self._language = language()  # That of the entry's notes
        self._built: TraceTables | None = None
        self._others: tuple[object, ...] = ()
        self._doing = "Parsing"

    def also_depending_on(self, *others: object) -> CachedTrace:
        """Return the same entry, whose `further` ones depend on these things too."""
        same = copy(self)
        same._others = (*self._others, *others)
        return same

    def further(self, name: str, build: Callable[[AddNote], TraceTables]) -> CachedTrace:
        """Return another entry, for what `build` derives from this one's tables. It needs none of the files."""
        second = copy(self)
        vars(second).pop("_stored", None)
        second._watched, second._build, second._built = WatchedFiles([]), build, None
        second._variant = repr((self._variant, self._others, name))
        second._language = language()
        second._doing = f"Deriving {name} from"
        return second

    @property
    def is_large(self) -> bool:
        """Whether the files are so large that results which need all of them are worth keeping."""
        return self._watched.size >= LARGE_BYTES

    @property
    def is_only_in_the_cache(self) -> bool:
        """Whether the tables are in the cache, and were not built by this object."""
        return self._built is None and self._stored is not None

    @property
    def is_ready(self) -> bool:
        """Whether the trace itself need not be read."""
        return self._built is not None or read_entry(self._entry()) is not None

    @property
    def facts(self) -> dict[str, Any]:
        """The facts that `build` gives beside the tables."""
        if self._stored:
            return self._stored.facts
        return self._derive().facts

    def table(self, name: str) -> pd.DataFrame | None:
        """Return a table, or None if the trace gives none. A damaged entry is removed, and the trace read again."""
        if self._stored and self._built is None:
            try:
                return self._stored.table(name)
            except MemoryError:  # Arrow's own is among the troubles, but the entry is sound.
                raise
            except TROUBLE:
                shutil.rmtree(self._stored.folder, ignore_errors=True)
        return self._derive().tables.get(name)

    def events_around(self, spans: pd.DataFrame, ids: Integers) -> pd.DataFrame | None:
        """Return `cached_table.events_around` of the stored events, or None if they cannot be read."""
        with suppress(*TROUBLE):
            if stored := self._stored:
                return cached_table.events_around(stored.file("events"), stored.block_times, spans, ids)
        return None

    def _names(self) -> str:
        return ", ".join(file.name for file in self._files)

    def _entry(self) -> Path:
        """Return the folder of the entry for the files as they were at first. It need not exist."""
        which_files, states = zip(*self._identities, strict=True)
        which_entry = _digest(which_files, self._variant, self._language)
        return cache_folder() / f"trace-{which_entry}-{_digest(states, _code_digest())}"

    @cached_property
    def _stored(self) -> StoredEntry | None:
        """The entry in the cache, if there is one. Its notes are passed on when it is found."""
        stored = read_entry(self._entry())
        if stored is None:
            return None
        with suppress(OSError):
            os.utime(stored.folder)  # Marks it as recently used
        logger.info("Taking %r from the cache: %r", self._names(), str(stored.folder))
        for code, text in stored.notes:
            self._note(Note(code, text))
        return stored

    def _derive(self) -> TraceTables:
        """Return the result of `build`, which runs only once, and try to store it."""
        if self._built is not None:
            return self._built
        notes: list[Note] = []
        with stage(f"{self._doing} %r", self._names()), self._watched.unchanged(), enough_memory(self._files[0]):
            built = self._build(notes.append)
        self._built = built
        for note in notes:
            self._note(note)
        if not built.is_lasting or language() != self._language:
            return built
        storing = partial(_stored_or_why_not, self._entry(), built, notes)
        if (meanwhile := _MEANWHILE.get()) is not None:
            meanwhile(storing, self._note)
        elif failure := storing():
            self._note(failure)
        return built


@contextmanager
def storing_meanwhile() -> Iterator[None]:
    """Have another thread write the entries that are built within a block. They are written when the block ends."""
    if cores() == 1:
        yield
        return
    writings: list[tuple[Future[Note | None], AddNote]] = []
    with ThreadPoolExecutor(1) as pool:
        earlier = _MEANWHILE.set(lambda storing, note: writings.append((pool.submit(storing), note)))
        try:
            yield
        finally:
            _MEANWHILE.reset(earlier)
    for writing, note in writings:
        if failure := writing.result():
            note(failure)


def _stored_or_why_not(entry: Path, derived: TraceTables, notes: list[Note]) -> Note | None:
    """Store an entry. If that fails, return the note which says so."""
    tables = {name: table for name, table in derived.tables.items() if table is not None}
    try:
        store(entry, tables, derived.facts, notes)
    except (*TROUBLE, MemoryError) as error:
        text = tr(
            "The trace could not be cached ({error}), and will be read again next time. See NPUPROF_CACHE.", error=error
        )
        return Note("not_cached", text)
    return None
