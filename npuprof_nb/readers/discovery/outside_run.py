"""What msprof or nsys recorded under ``npuprof run``, completed by the kit's record of that run."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pandas as pd

from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.readers.record import RunRecord, read_run_record
from npuprof_nb.readers.source import Source


def with_run_record(source: Source, path: Path) -> Source:
    """Return the source that was found at `path`, completed by the record of a run if one lies beside that."""
    record = read_run_record(path.parent)
    if record is None:
        return source
    return _OutsideRun(source, record)


class _OutsideRun(Source):
    """Another source, with the name, the level and the notes of its run."""

    def __init__(self, inner: Source, record: RunRecord) -> None:
        super().__init__()
        self._inner = inner
        self._record = record

    def info(self) -> Info:
        return replace(self._inner.info(), name=self._record.name, level=self._record.level)

    def read(self, name: str) -> pd.DataFrame | None:
        return self._inner.table(name, missing_ok=True)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        return self._inner.table(name, part, missing_ok=True)

    def recorded(self) -> set[str]:
        return self._inner.recorded()

    def host_step_us(self) -> float | None:
        return self._inner.host_step_us()

    def is_slow(self, name: str) -> bool:
        return self._inner.is_slow(name)

    def notes(self) -> list[Note]:
        return distinct([*self._record.coded_notes(), *self._inner.notes()])
