"""A source with what the kit knows of its capture, where the files do not say it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.readers.source import Source, WrappingSource


class Labelled(WrappingSource):
    """Another source, with further notes and with some `fields` of its Info replaced."""

    def __init__(self, inner: Source, notes: Sequence[Note] = (), **fields: Any) -> None:
        super().__init__(inner)
        self._fields = fields
        for note in notes:
            self.note(note)

    def info(self) -> Info:
        return replace(self._inner.info(), **self._fields)

    def read(self, name: str) -> pd.DataFrame | None:
        return self._inner.table(name, missing_ok=True)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        return self._inner.table(name, part, missing_ok=True)

    def notes(self) -> list[Note]:
        return distinct([*self._notes, *self._inner.notes()])
