"""A capture's windows and its snapshot of the allocator, as one source."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.model.tables import SNAPSHOT_TABLES
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.source import Source, WrappingSource

# Of the tables that both can have, these hold different rows in each. In the others, the snapshot has the later word.
_ADDED_UP = ("residents", "lines")
_OF_BOTH = (*_ADDED_UP, "failures", "cards")


class WithSnapshot(WrappingSource):
    """The windows' tables and the snapshot's. The snapshot is read only when one of its own is asked for."""

    def __init__(self, windows: Source, snapshot: Source) -> None:
        super().__init__(windows)
        self._snapshot = snapshot

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        if name in _OF_BOTH:
            return super()._look_up(name, part)
        holder = self._snapshot if name in SNAPSHOT_TABLES else self._inner
        return holder.table(name, part, missing_ok=True)

    def read(self, name: str) -> pd.DataFrame | None:
        try:
            of_snapshot = self._snapshot.table(name, missing_ok=True)
        except OutOfMemoryError:
            raise
        except ReadError as error:
            self.note(Note("snapshot_unreadable", str(error)))
            of_snapshot = None
        if of_snapshot is not None and len(of_snapshot) and name not in _ADDED_UP:
            return of_snapshot
        of_windows = self._inner.table(name, missing_ok=True)
        if of_windows is None:
            return of_snapshot
        if of_snapshot is None or of_snapshot.empty:
            return of_windows
        return pd.concat([of_windows, of_snapshot], ignore_index=True)

    def recorded(self) -> set[str]:
        return self._inner.recorded() | self._snapshot.recorded()

    def notes(self) -> list[Note]:
        return distinct([*self._inner.notes(), *self._snapshot.notes(), *self._notes])
