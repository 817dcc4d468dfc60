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
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.support.stages import logger, stage

DEFAULT_LIMIT_MB = 10_000
_ENTRY = re.compile(r"trace-[0-9a-f]{20}-[0-9a-f]{20}")
_DRAFT_PREFIX = ".trace-draft-"
_ABANDONED_AFTER_S = 3600
_INDEX = "index.json"
# An archive is unpacked to a new place each time, under a name that tells the archive and its state.
_UNPACKED = re.compile(r".*npuprof-archive-([0-9a-f]{20})-([0-9a-f]{20})-[^/\\]*(.*)")
_TROUBLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


@dataclass(frozen=True)
class TraceTables:
    """Tables, and a few facts that JSON can hold."""

    tables: dict[str, pd.DataFrame | None]
    facts: dict[str, Any]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:20]


def identity(path: Path) -> tuple[str, str]:
    """Digests of which file this is, and of its present state."""
    if unpacked := _UNPACKED.fullmatch(str(path)):
        return _digest(unpacked[1], unpacked[3]), unpacked[2]
    with reading(path):
        status = path.stat()
    return _digest(str(path.resolve())), _digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@cache
def _code_digest() -> str:
    """Return a digest of all of the kit's code, since an entry is only as good as the code that wrote it."""
    package = Path(__file__).parents[1]
    return _digest(*(file.read_bytes() for file in sorted(package.rglob("*.py"))))


def cache_folder() -> Path:
    return Path(os.environ.get("NPUPROF_CACHE") or platformdirs.user_cache_dir("npuprof_nb")).expanduser()


class CachedTrace:
    """The result of `build`, from the cache where it is there. `variant` is whatever else that result depends on."""

    def __init__(
        self, files: Sequence[Path], build: Callable[[AddNote], TraceTables], note: AddNote, variant: str = ""
    ) -> None:
        self._files = files
        self._build = build
        self._note = note
        self._variant = variant
        self._built: TraceTables | None = None

    @property
    def is_ready(self) -> bool:
        """Whether the trace itself need not be read."""
        return self._built is not None or _read_index(self._entry()) is not None

    @property
    def facts(self) -> dict[str, Any]:
        return self._stored[1]["facts"] if self._stored else self._derive().facts

    def table(self, name: str) -> pd.DataFrame | None:
        if self._stored and self._built is None:
            entry, index = self._stored
            try:
                if name not in index["tables"]:
                    return None
                with (entry / f"{name}.parquet").open("rb") as stream:
                    return to_frame(parquet.ParquetFile(stream, page_checksum_verification=True).read())
            except _TROUBLE:
                shutil.rmtree(entry, ignore_errors=True)
        return self._derive().tables.get(name)

    def _names(self) -> str:
        return ", ".join(file.name for file in self._files)

    def _entry(self) -> Path:
        which, state = zip(*map(identity, self._files), strict=True)
        return cache_folder() / f"trace-{_digest(which, self._variant)}-{_digest(state, _code_digest())}"

    @cached_property
    def _stored(self) -> tuple[Path, dict[str, Any]] | None:
        entry = self._entry()
        if (index := _read_index(entry)) is None:
            return None
        with suppress(OSError):
            os.utime(entry)  # Marks it as recently used
        logger.info("Taking %r from the cache: %r", self._names(), str(entry))
        for code, text in index["notes"]:
            self._note(Note(code, text))
        return entry, index

    def _derive(self) -> TraceTables:
        if self._built is None:
            entry = self._entry()
            notes: list[Note] = []
            with stage("Parsing %r", self._names()):
                self._built = self._build(notes.append)
            for note in notes:
                self._note(note)
            try:
                if entry == self._entry():  # Not if the trace changed while it was read
                    _store(entry, self._built, notes)
            except _TROUBLE as error:
                self._note(
                    Note(
                        "not_cached",
                        f"The trace could not be cached ({error}), and will be read again next time. "
                        "See NPUPROF_CACHE.",
                    )
                )
        return self._built


def _read_index(entry: Path) -> dict[str, Any] | None:
    with suppress(*_TROUBLE):
        index = json.loads((entry / _INDEX).read_bytes())
        return {key: index[key] for key in ("tables", "facts", "notes")}
    return None


def _store(entry: Path, derived: TraceTables, notes: list[Note]) -> None:
    limit = float(os.environ.get("NPUPROF_CACHE_MB") or DEFAULT_LIMIT_MB) * 1e6
    if limit <= 0:
        return
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    tables = {name: table for name, table in derived.tables.items() if table is not None}
    draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=entry.parent))
    try:
        for name, table in tables.items():
            with (draft / f"{name}.parquet").open("wb") as stream:
                parquet.write_table(pa.Table.from_pandas(table, preserve_index=False), stream, write_page_checksum=True)
        index = {"tables": list(tables), "facts": derived.facts, "notes": [(note.code, note) for note in notes]}
        (draft / _INDEX).write_text(json.dumps(index))
        if _size(draft) <= limit:
            if not _read_index(entry):
                shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):  # Another process was quicker, with the same content.
                draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _tidy(entry, limit)


def _size(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def _tidy(newest: Path, limit: float) -> None:
    """Drop abandoned drafts, earlier states of the same trace, and the least recently used beyond the limit."""
    others = []
    for path in newest.parent.iterdir():
        with suppress(OSError):  # Another process may be tidying too.
            used = path.stat().st_mtime
            if path.name.startswith(_DRAFT_PREFIX) and used < time.time() - _ABANDONED_AFTER_S:
                shutil.rmtree(path)
            elif path == newest:
                limit -= _size(path)
            elif _ENTRY.fullmatch(path.name) and path.name.split("-")[1] == newest.name.split("-")[1]:
                shutil.rmtree(path)
            elif _ENTRY.fullmatch(path.name):
                others.append((used, _size(path), path))
    for _, size, path in sorted(others, reverse=True):
        limit -= size
        if limit < 0:
            shutil.rmtree(path, ignore_errors=True)
