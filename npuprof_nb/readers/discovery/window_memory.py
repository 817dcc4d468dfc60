"""A window's files, completed by the kit's record of memory."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import pandas as pd

from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.model.tables import conform
from npuprof_nb.readers import memory_tables
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.memory_record import MEMORY_FILE, MemoryRecord
from npuprof_nb.readers.record import Record
from npuprof_nb.readers.source import Source, WrappingSource

_COMPLETED = ("residents", "lines", "cards", "failures", "memory")


def with_memory_record(source: Source, folder: Path, record: Record) -> Source:
    """Return the source of the window in a folder, completed by the record of memory if it has one."""
    if not (folder / MEMORY_FILE).is_file():
        return source
    return _WindowMemory(source, folder, record)


class _WindowMemory(WrappingSource):
    def __init__(self, inner: Source, folder: Path, record: Record) -> None:
        super().__init__(inner)
        self._folder = folder
        self._record = record
        self._files = WatchedFiles([folder / MEMORY_FILE])

    @cached_property
    def _memory_record(self) -> MemoryRecord | None:
        with self._files.unchanged():
            return memory_tables.usable_record(self._folder, self.note)

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        if name in _COMPLETED and self._memory_record is not None:
            return super()._look_up(name, part)
        return self._inner.table(name, part, missing_ok=True)

    def read(self, name: str) -> pd.DataFrame | None:
        record = self._memory_record
        assert record is not None
        if name == "residents":
            return memory_tables.residents(record, self._record.window)
        if name == "lines":
            return memory_tables.lines(record)
        if name == "cards" and record.cards:
            return memory_tables.cards(record)
        table = self._inner.table(name, missing_ok=True)
        if name == "failures" and (table is not None or record.failure):
            return memory_tables.with_fatal_failure(conform(name, table), record.failure)
        if name == "memory" and table is not None and not traits_of(self._record.backend).has_device:
            return memory_tables.with_host_residents(
                table, conform("residents", self.table("residents", missing_ok=True))
            )
        return table

    def notes(self) -> list[Note]:
        return distinct([*self._inner.notes(), *self._notes])
