"""What ends a capture's steps, whatever the framework."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from npuprof_nb.model.notes import Note

if TYPE_CHECKING:
    from npuprof_nb.capture.session import Session


class StepFollower(AbstractContextManager["StepFollower"]):
    """Ends a session's steps at ``prof.step()``. A subclass also ends them by itself, while it is entered.

    `step` is the option of that name.
    """

    def __init__(self, session: Session, step: str) -> None:
        self._session = session
        self._step = step
        self._thread = threading.get_ident()
        self._steps_missed = 0
        self._notes: list[Note] = []

    def __exit__(self, *_: object) -> None:
        """Stop following the program."""

    def step_called(self, synchronize: bool) -> None:
        """End a step, since the program has called ``prof.step()``. Under ``auto``, such calls rule from now on."""
        if self._step not in ("auto", "manual"):
            return
        if threading.get_ident() != self._thread:  # A profiler's state belongs to the thread that started it.
            self._steps_missed += 1
            return
        if self._step == "auto":
            self._step = "manual"
            steps_counted = self.give_way()
            if steps_counted > 1:
                self._notes.append(_note_on_late_step_call(steps_counted))
            if steps_counted > 0:
                return  # This step has been ended already.
        self._session.step(synchronize=synchronize)

    def give_way(self) -> int:
        """End no more steps unasked, and return the number of those that were ended."""
        return 0

    def flush(self) -> None:
        """End a step that is due, since the capture is about to stop."""

    def notes(self) -> list[Note]:
        """Return notes on steps that may not be the ones that the user means."""
        if not self._steps_missed:
            return self._notes
        return [*self._notes, _note_on_missed_steps(self._steps_missed)]


def _note_on_late_step_call(steps_counted: int) -> Note:
    return Note(
        "late_step_call",
        f"prof.step() came only after {steps_counted} optimizer steps, "
        f"which were counted as steps 0 to {steps_counted - 1}. "
        "If it marks the steps you mean, capture again with --step manual.",
    )


def _note_on_missed_steps(count: int) -> Note:
    return Note(
        "steps_missed",
        f"{count} step(s) could not be marked, since they ended on another thread, within backward or within compiled "
        "code. Call prof.step() from the loop itself, on the thread that began the capture.",
    )
