"""What ends a capture's steps, whatever the framework."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from typing import Protocol

from npuprof_nb.capture.stepping.followed_optimizer import FollowedOptimizer
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import Note


class Stepped(Protocol):
    """What has its steps ended by a follower: a capture's session, a watcher, or the clock of ``npuprof try``."""

    steps_are_provisional: bool

    @property
    def is_scheduled(self) -> bool:
        """Whether only some of the steps are wanted."""

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended."""

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step."""

    def take_back_steps(self) -> None:
        """Make the steps that have ended part of the current one."""

    def start_over(self) -> None:
        """Take back the steps that have ended, and end the first step here."""


class StepFollower(AbstractContextManager["StepFollower"]):
    """Ends a session's steps at ``prof.step()``. A subclass also ends them by itself, while it is entered.

    `step` is the option of that name. ``auto`` cannot know whether an optimizer or a ``prof.step()`` is still to come.
    So it counts the model's calls, and takes those steps back at the first of a better kind.
    """

    def __init__(self, session: Stepped, step: str) -> None:
        self._session = session
        self._step = step
        self._thread = threading.get_ident()
        self._optimizers = FollowedOptimizer()
        self._optimizer_steps = 0
        self._model_steps = 0
        self._steps_missed = 0
        self._notes: list[Note] = []

    def __exit__(self, *_: object) -> None:
        """Stop following the program."""

    @property
    def optimizer(self) -> object:
        """The optimizer or engine whose steps are followed, or None."""
        return self._optimizers.followed()

    def step_called(self, synchronize: bool) -> None:
        """End a step, since the program has called ``prof.step()``. Under ``auto``, such calls rule from now on."""
        if self._step not in ("auto", "manual"):
            return
        if threading.get_ident() != self._thread:  # A profiler's state belongs to the thread that started it.
            self._steps_missed += 1
            return
        if self._step == "auto":
            self._step = "manual"
            self._stop_following()
            if self._optimizer_steps > 1:
                self._notes.append(_note_on_late_step_call(self._optimizer_steps))
            if self._optimizer_steps > 0:
                return  # The optimizer has ended this step already.
        if self._model_steps:
            self._start_over()
        else:
            self._session.step(synchronize=synchronize)

    def flush(self) -> None:
        """End a step that is due, as the capture stops. Under ``auto``, a single call of the model is no step."""
        if self._step == "auto" and self._model_steps == 1 and not self._session.is_scheduled:
            self._session.take_back_steps()
            self._model_steps = 0

    def notes(self) -> list[Note]:
        """Return notes on steps that may not be the ones that the user means."""
        notes = self._notes + self._optimizers.notes()
        if self._steps_missed:
            notes.append(_note_on_missed_steps(self._steps_missed))
        return notes

    def _stop_following(self) -> None:
        """End no more steps unasked."""

    def _end_optimizer_step(self) -> None:
        self._optimizer_steps += 1
        if self._model_steps:
            self._start_over()
        else:
            self._session.step()

    def _end_model_step(self, is_new_model: bool = False) -> None:
        """End a step for a call of the model. With `is_new_model`, the calls before it were not the model's."""
        if is_new_model and self._model_steps:
            self._start_over(is_provisional=True)
        else:
            self._session.steps_are_provisional = True
            self._session.step()
        self._model_steps += 1

    def _start_over(self, *, is_provisional: bool = False) -> None:
        """Take back the steps that calls of a model have ended, and end the first true one."""
        self._model_steps = 0
        self._session.steps_are_provisional = is_provisional
        self._session.start_over()


def _note_on_late_step_call(steps_counted: int) -> Note:
    text = tr(
        "prof.step() came only after {steps} optimizer steps, which were counted as steps 0 to {last}. "
        "If it marks the steps you mean, capture again with --step manual.",
        steps=steps_counted,
        last=steps_counted - 1,
    )
    return Note("late_step_call", text)


def _note_on_missed_steps(count: int) -> Note:
    text = tr_count(
        count,
        "{count} step could not be marked, since it ended on another thread, within backward or within "
        "compiled code. Call prof.step() from the loop itself, on the thread that began the capture.",
        "{count} steps could not be marked, since they ended on another thread, within backward or within "
        "compiled code. Call prof.step() from the loop itself, on the thread that began the capture.",
    )
    return Note("steps_missed", text)
