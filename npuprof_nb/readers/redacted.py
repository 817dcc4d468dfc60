"""A source whose texts are redacted as they are read, so that no view of it can shorten a secret past recognition."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pandas as pd

from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.redaction import Redactor
from npuprof_nb.readers.source import Source

_NOTE = Note("redacted", "Host names, user names, folders, addresses and environment values were removed.")


def redacted(*sources: Source) -> list[Source]:
    """With one Redactor, since a name that one side shows may be hidden in the other's texts."""
    redactor = Redactor([source.info() for source in sources], (text for source in sources for text in _texts(source)))
    return [_Redacted(source, redactor) for source in sources]


def _texts(source: Source) -> Iterator[str]:
    """Those that can hold a path."""
    with suppress(OSError):  # The profilers name their output after the host.
        yield from (entry.name for entry in source.info().path.iterdir())
    with suppress(NpuprofError):
        table = source.table("events", missing_ok=True)
        table = source.table("operators", missing_ok=True) if table is None else table
        if table is not None:
            yield from (text for column in ("name", "call_stack") for text in table[column].dropna().unique())
    yield from source.notes()


class _Redacted(Source):
    def __init__(self, inner: Source, redactor: Redactor) -> None:
        super().__init__()
        self._inner, self._redactor = inner, redactor

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        try:
            yield
        except NpuprofError as error:
            raise type(error)(self._redactor(str(error))) from None

    def info(self) -> Info:
        return self._redactor.info(self._inner.info())

    def read(self, name: str) -> pd.DataFrame | None:
        return self._redacted(name, None)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        return self._redacted(name, part)

    def _redacted(self, name: str, part: Part | None) -> pd.DataFrame | None:
        with self._discreetly():
            table = self._inner.table(name, part, missing_ok=True)
            if table is None:
                return None
            return self._redactor.table(table, TABLES[name].vocabulary)

    def recorded(self) -> set[str]:
        return self._inner.recorded()

    def host_step_us(self) -> float | None:
        return self._inner.host_step_us()

    def notes(self) -> list[Note]:
        return distinct([*(note.rewritten(self._redactor) for note in self._inner.notes()), _NOTE])
