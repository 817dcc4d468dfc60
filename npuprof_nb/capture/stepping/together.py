"""One follower's steps for both a profiler's session and something that outlasts its schedule."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuprof_nb.capture.stepping.follower import Stepped

if TYPE_CHECKING:
    from npuprof_nb.capture.session import Session


class SteppedTogether:
    """Passes every step to `lasting`, and to the session until that is done."""

    def __init__(self, lasting: Stepped, session: Session) -> None:
        self._lasting = lasting
        self._session = session

    @property
    def steps_are_provisional(self) -> bool:
        """Whether the steps so far may yet be taken back."""
        return self._lasting.steps_are_provisional

    @steps_are_provisional.setter
    def steps_are_provisional(self, value: bool) -> None:
        for each in self._listening():
            each.steps_are_provisional = value

    @property
    def is_scheduled(self) -> bool:
        """Whether the session wants only some of the steps."""
        return self._session.is_scheduled

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended."""
        return self._lasting.steps_run

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step."""
        for each in self._listening():
            each.step(synchronize=synchronize)

    def take_back_steps(self) -> None:
        """Make the steps that have ended part of the current one."""
        for each in self._listening():
            each.take_back_steps()

    def start_over(self) -> None:
        """Take back the steps that have ended, and end the first step here."""
        for each in self._listening():
            each.start_over()

    def _listening(self) -> list[Stepped]:
        if self._session.is_running and not self._session.is_done:
            return [self._lasting, self._session]
        return [self._lasting]
