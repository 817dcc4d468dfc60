"""What was derived from a trace, kept as Parquet in the user's cache folder.

The cache only ever saves time: whatever goes wrong with it, the trace is read again. An entry is a folder that is
written under another name and then renamed, so other processes see it whole or not at all.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs
import pyarrow as pa
import pyarrow.parquet as parquet

from npuprof_nb.model.columns import to_frame
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import enough_memory, reading
from npuprof_nb.readers.decode.watched import WatchedFiles, state_of
from npuprof_nb.support.stages import logger, stage

DEFAULT_LIMIT_MB = 10_000
# An entry is named by two digests: which trace it is of, and the state of that trace and of the kit's code.
_ENTRY = re.compile(r"trace-[0-9a-f]{20}-[0-9a-f]{20}")
_DRAFT_PREFIX = ".trace-draft-"
_ABANDONED_AFTER_S = 3600
_INDEX = "index.json"
# An archive is unpacked to a new place each time, under a name that tells the archive and its state.
_UNPACKED = re.compile(r".*npuprof-archive-(?P<archive>[0-9a-f]{20})-(?P<state>[0-9a-f]{20})-[^/\\]*(?P<member>.*)")
_TROUBLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


@dataclass(frozen=True)
class TraceTables:
    """What a reader derives from a trace: tables, and a few facts that JSON can hold."""

    tables: dict[str, pd.DataFrame | None]
    facts: dict[str, Any]


@dataclass(frozen=True)
class _StoredEntry:
    """An entry's folder, and its index: the names of its tables, its facts, and the code and text of each note."""

    folder: Path
    tables: list[str]
    facts: dict[str, Any]
    notes: list[tuple[str, str]]

    def table(self, name: str) -> pd.DataFrame | None:
        """Read a table, or return None if the trace gave none of this name."""
        if name not in self.tables:
            return None
        with (self.folder / f"{name}.parquet").open("rb") as stream:
            return to_frame(parquet.ParquetFile(stream, page_checksum_verification=True).read())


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
    """Return a digest of all of the kit's code, since an entry is only as good as the code that wrote it."""
    package = Path(__file__).parents[1]
    return _digest(*(file.read_bytes() for file in sorted(package.rglob("*.py"))))


def cache_folder() -> Path:
    """Return the folder that ``NPUPROF_CACHE`` names, or else the kit's own in the user's cache folder."""
    return Path(os.environ.get("NPUPROF_CACHE") or platformdirs.user_cache_dir("npuprof_nb")).expanduser()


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
        self._built: TraceTables | None = None

    @property
    def is_ready(self) -> bool:
        """Whether the trace itself need not be read."""
        return self._built is not None or _read_entry(self._entry()) is not None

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
            except _TROUBLE:
                shutil.rmtree(self._stored.folder, ignore_errors=True)
        return self._derive().tables.get(name)

    def _names(self) -> str:
        return ", ".join(file.name for file in self._files)

    def _entry(self) -> Path:
        """Return the folder of the entry for the files as they were at first. It need not exist."""
        which_files, states = zip(*self._identities, strict=True)
        return cache_folder() / f"trace-{_digest(which_files, self._variant)}-{_digest(states, _code_digest())}"

    @cached_property
    def _stored(self) -> _StoredEntry | None:
        """The entry in the cache, if there is one. Its notes are passed on when it is found."""
        stored = _read_entry(self._entry())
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
        with stage("Parsing %r", self._names()), self._watched.unchanged(), enough_memory(self._files[0]):
            built = self._build(notes.append)
        self._built = built
        for note in notes:
            self._note(note)
        try:
            _store(self._entry(), built, notes)
        except (*_TROUBLE, MemoryError) as error:
            text = f"The trace could not be cached ({error}), and will be read again next time. See NPUPROF_CACHE."
            self._note(Note("not_cached", text))
        return built


def _read_entry(entry: Path) -> _StoredEntry | None:
    """Read an entry's index, or return None if it is absent or damaged."""
    with suppress(*_TROUBLE):
        index = json.loads((entry / _INDEX).read_bytes())
        return _StoredEntry(entry, index["tables"], index["facts"], index["notes"])
    return None


def _store(entry: Path, derived: TraceTables, notes: list[Note]) -> None:
    """Write an entry, unless it alone exceeds the cache's limit, and then make room."""
    limit_bytes = float(os.environ.get("NPUPROF_CACHE_MB") or DEFAULT_LIMIT_MB) * 1e6
    if limit_bytes <= 0:
        return
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=entry.parent))
    try:
        _write_entry(draft, derived, notes)
        if _size(draft) <= limit_bytes:
            if _read_entry(entry) is None:
                shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):  # Another process was quicker, with the same content.
                draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _tidy(entry, limit_bytes)


def _write_entry(folder: Path, derived: TraceTables, notes: list[Note]) -> None:
    tables = {name: table for name, table in derived.tables.items() if table is not None}
    for name, table in tables.items():
        with (folder / f"{name}.parquet").open("wb") as stream:
            parquet.write_table(pa.Table.from_pandas(table, preserve_index=False), stream, write_page_checksum=True)
    index = {"tables": list(tables), "facts": derived.facts, "notes": [(note.code, note) for note in notes]}
    (folder / _INDEX).write_text(json.dumps(index))


def _size(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def _tidy(newest: Path, limit_bytes: float) -> None:
    """Drop abandoned drafts, earlier states of the same trace, and the least recently used beyond the limit."""
    room = limit_bytes
    others = []
    for path in newest.parent.iterdir():
        with suppress(OSError):  # Another process may be tidying too.
            last_used = path.stat().st_mtime
            if path.name.startswith(_DRAFT_PREFIX) and last_used < time.time() - _ABANDONED_AFTER_S:
                shutil.rmtree(path)
            elif path == newest:
                room -= _size(path)
            elif _ENTRY.fullmatch(path.name) and _trace_digest(path) == _trace_digest(newest):
                shutil.rmtree(path)
            elif _ENTRY.fullmatch(path.name):
                others.append((last_used, _size(path), path))
    for _, size, path in sorted(others, reverse=True):
        room -= size
        if room < 0:
            shutil.rmtree(path, ignore_errors=True)


def _trace_digest(entry: Path) -> str:
    """Return the part of an entry's name that says which trace it is of."""
    return entry.name.split("-")[1]
