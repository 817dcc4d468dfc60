"""The entries in the user's cache folder: how they are written, found and dropped.

An entry is a folder that is written under another name and then renamed, so other processes see it whole or not at all.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs
import pyarrow as pa

from npuprof_nb.model.notes import Note
from npuprof_nb.readers import cached_table
from npuprof_nb.support.threads import together

DEFAULT_LIMIT_MB = 10_000
# What a damaged entry or folder can raise
TROUBLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)
# An entry is named by two digests: which trace in which language, and the state of that trace and of the kit's code.
_ENTRY = re.compile(r"trace-[0-9a-f]{20}-[0-9a-f]{20}")
_DRAFT_PREFIX = ".trace-draft-"
_ABANDONED_AFTER_S = 3600
_INDEX = "index.json"


@dataclass(frozen=True)
class StoredEntry:
    """An entry's folder, and its index: its tables, its facts, each note's code and text, and when its events lie."""

    folder: Path
    tables: list[str]
    facts: dict[str, Any]
    notes: list[tuple[str, str]]
    block_times: list[tuple[int, int]]

    def file(self, name: str) -> Path:
        """Return the file of a table."""
        return _table_file(self.folder, name)

    def table(self, name: str) -> pd.DataFrame | None:
        """Read a table, or return None if the trace gave none of this name."""
        if name not in self.tables:
            return None
        return cached_table.read(self.file(name))


def _table_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def cache_folder() -> Path:
    """Return the folder that ``NPUPROF_CACHE`` names, or else the kit's own in the user's cache folder."""
    return Path(os.environ.get("NPUPROF_CACHE") or platformdirs.user_cache_dir("npuprof_nb")).expanduser()


def read_entry(entry: Path) -> StoredEntry | None:
    """Read an entry's index, or return None if it is absent or damaged."""
    with suppress(*TROUBLE):
        index = json.loads((entry / _INDEX).read_bytes())
        return StoredEntry(entry, index["tables"], index["facts"], index["notes"], index["block_times"])
    return None


def store(entry: Path, tables: Mapping[str, pd.DataFrame], facts: dict[str, Any], notes: list[Note]) -> None:
    """Write an entry, unless it alone exceeds the cache's limit, and then make room."""
    limit_bytes = _limit_bytes()
    if limit_bytes <= 0:
        return
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=entry.parent))
    try:
        _write_entry(draft, tables, facts, notes)
        if _size(draft) <= limit_bytes:
            if read_entry(entry) is None:
                shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):  # Another process was quicker, with the same content.
                draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _tidy(entry, limit_bytes)


def _limit_bytes() -> float:
    megabytes = os.environ.get("NPUPROF_CACHE_MB") or DEFAULT_LIMIT_MB
    try:
        return float(megabytes) * 1e6
    except ValueError:
        raise ValueError(f"NPUPROF_CACHE_MB must be a number of megabytes, not {megabytes!r}") from None


def _write_entry(folder: Path, tables: Mapping[str, pd.DataFrame], facts: dict[str, Any], notes: list[Note]) -> None:
    largest_first = sorted(tables, key=lambda name: -tables[name].size)
    writings = [partial(cached_table.write, _table_file(folder, name), tables[name]) for name in largest_first]
    together(writings, sum(map(len, tables.values())))
    index = {"tables": list(tables), "facts": facts, "notes": [(note.code, note) for note in notes]}
    block_times = cached_table.block_times(tables["events"]) if "events" in tables else []
    (folder / _INDEX).write_text(json.dumps(index | {"block_times": block_times}))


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
