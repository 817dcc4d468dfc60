"""What a reader offers to the layers above it."""

from __future__ import annotations

from abc import abstractmethod

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.access import TableHolder
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.cache import CachedTrace
from npuprof_nb.readers.decode.files import enough_memory


class Source(TableHolder):
    """One profile in one format. Creating it reads no table, and `table` reads each only once.

    A format implements `info`, `read` and `recorded`. The other methods have defaults. It makes a `WatchedFiles` of
    its files when it is created, and reads them only within its `unchanged`; `CachedTrace` does so by itself. It can
    be pickled, so it keeps no open file and no lambda.
    """

    def __init__(self) -> None:
        self._notes: list[Note] = []
        self._tables: dict[str, pd.DataFrame | None] = {}
        self._has_failed = False

    @abstractmethod
    def info(self) -> Info:
        """Return what the files say of the capture. `steps` stays None where only the step ids can tell."""

    @abstractmethod
    def read(self, name: str) -> pd.DataFrame | None:
        """Read the columns that the files have of a table, or return None where they do not hold it."""

    @abstractmethod
    def recorded(self) -> set[str]:
        """Return which of ``host``, ``stacks`` and ``memory`` the files hold, judged at little cost."""

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read a part of a table, with the table's dtypes. Override it where that is cheaper than the whole."""
        return self.table(name, missing_ok=True)

    def host_step_us(self) -> float | None:
        """Return the mean length of a step on the host, or of the whole where there are no steps, if known cheaply."""
        return None

    def is_slow(self, name: str) -> bool:
        """Return whether reading a table means a wait that a summary, having other files, should not cause."""
        return False

    def expect_attribution(self) -> None:
        """Take the hint that both the kernels and the events are about to be asked for."""

    def large_trace(self) -> CachedTrace | None:
        """Return the cached trace that holds the events as they are, if it is large and no file has failed to be read.

        It must be `also_depending_on` everything else that the tables depend on, or else the answer is None.
        """
        return None

    def note(self, note: Note) -> None:
        """Tell the user of something that was skipped or repaired."""
        self._notes.append(note)

    def retract(self, code: str) -> None:
        """Drop the notes that have this code, since they no longer hold."""
        self._notes = [note for note in self._notes if note.code != code]

    def notes(self) -> list[Note]:
        """Return what was skipped or repaired in the tables read so far."""
        return distinct(self._notes)

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        if name in self._tables:
            return self._tables[name]
        try:
            with enough_memory(f"the table {name}"):
                if part is not None:
                    return self.read_part(name, part)
                frame = self.read(name)
                if frame is not None:
                    frame = conform(name, frame)
        except ReadError:
            self._has_failed = True
            raise
        self._tables[name] = frame
        return frame

    def _stated(self) -> Info:
        return self.info()


class WrappingSource(Source):
    """A source that changes some of another one, and says of the capture whatever that one says."""

    def __init__(self, inner: Source) -> None:
        super().__init__()
        self._inner = inner

    def info(self) -> Info:
        """Return the other source's Info."""
        return self._inner.info()

    def recorded(self) -> set[str]:
        """Return what the other source recorded."""
        return self._inner.recorded()

    def host_step_us(self) -> float | None:
        """Return the other source's mean step on the host."""
        return self._inner.host_step_us()

    def is_slow(self, name: str) -> bool:
        """Return whether the other source is slow to read a table."""
        return self._inner.is_slow(name)

    def expect_attribution(self) -> None:
        """Pass the hint on to the other source."""
        self._inner.expect_attribution()
