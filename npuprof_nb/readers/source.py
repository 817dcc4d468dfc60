"""What a reader offers to the layers above it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection

import pandas as pd

from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import conform


class Source(ABC):
    """One profile in one format. Creating it reads no table."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._tables: dict[str, pd.DataFrame | None] = {}

    @abstractmethod
    def info(self) -> Info:
        """What the files say of the capture. `steps` stays None where only the step ids can tell."""

    @abstractmethod
    def read(self, name: str) -> pd.DataFrame | None:
        """The columns that the files have of a table, or None where they do not hold it."""

    @abstractmethod
    def recorded(self) -> set[str]:
        """Which of ``host``, ``stacks`` and ``memory`` the files hold, judged at little cost."""

    def host_step_us(self) -> float | None:
        """The mean length of a step on the host, or of the whole where there are no steps, if known cheaply."""
        return None

    def is_slow(self, name: str) -> bool:
        """Whether reading a table means a wait that a summary, having other files to go by, should not cause."""
        return False

    def table(self, name: str) -> pd.DataFrame | None:
        """A canonical table, read once."""
        if name not in self._tables:
            frame = self.read(name)
            self._tables[name] = None if frame is None else conform(name, frame)
        return self._tables[name]

    def columns(self, name: str, wanted: Collection[str]) -> pd.DataFrame | None:
        """At least these columns of a table, for a format that can spare the others. Text may be categorical."""
        return self.table(name)

    def sketch(self, name: str) -> pd.DataFrame | None:
        """A table, or a cheaper form of it: collectives whose starts may be 1 us off, or the clock of the counters."""
        return self.table(name)

    def gaps(self, *, quick: bool = False) -> pd.DataFrame | None:
        """The idle gaps of steps that were selected from a wider profile, which their own kernels do not all show."""
        return None

    def note(self, text: str) -> None:
        self._notes.append(text)

    def retract(self, text: str) -> None:
        self._notes = [note for note in self._notes if note != text]

    def notes(self) -> list[str]:
        """What was skipped or repaired in the tables read so far."""
        return list(dict.fromkeys(self._notes))
