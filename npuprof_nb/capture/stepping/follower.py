"""What a capture needs of anything that ends its steps for it, whatever the framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from npuprof_nb.model.notes import Note


class StepFollower(AbstractContextManager["StepFollower"], ABC):
    """While entered, ends a session's steps as the program runs, so that it needs no ``prof.step()``."""

    @abstractmethod
    def give_way(self) -> int:
        """Stop for good, since the program has called ``prof.step()``. Return the number of steps that were ended."""

    @abstractmethod
    def flush(self) -> None:
        """End a step that is due, since the capture is about to stop."""

    @abstractmethod
    def notes(self) -> list[Note]:
        """Return notes on steps that may not be the ones that the user means."""
