"""Where a loop stands in its schedule, and what to say when it ends too soon."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.model.notes import Note
from npuprof_nb.model.schedule import Phase, Schedule, position


@dataclass
class Tally:
    """The steps of one window."""

    window: int
    first_step: int
    steps: int = 0
    steps_us: float = 0.0
    unfinished_us: float = 0.0


class Stepper:
    """Counts and times the steps of each window."""

    here: tuple[int, Phase]
    next: tuple[int, Phase]

    def __init__(self, schedule: Schedule | None) -> None:
        self.schedule = schedule
        self.steps_run = 0
        self.tallies: list[Tally] = []
        self._arrive()

    def end_step(self, elapsed_us: float) -> None:
        if self.here[1] == "active":
            self.tallies[-1].steps += 1
            self.tallies[-1].steps_us += elapsed_us
        self.steps_run += 1
        self._arrive()

    def end_loop(self, elapsed_us: float) -> None:
        if self.here[1] == "active":
            self.tallies[-1].unfinished_us = elapsed_us

    def _arrive(self) -> None:
        self.here = position(self.schedule, self.steps_run)
        self.next = position(self.schedule, self.steps_run + 1)
        window, phase = self.here
        if phase == "active" and (not self.tallies or self.tallies[-1].window != window):
            self.tallies.append(Tally(window, self.steps_run))

    def shortfall(self) -> str:
        """Why a scheduled capture has no step, and what to do."""
        assert self.schedule
        s = self.schedule
        windows = f", for each of {s.repeat} windows" if s.repeat > 1 else ""
        remedy = (
            "Run more steps, or lower --skip-first, --wait or --warmup."
            if self.steps_run
            else "A step ends with prof.step(), or with an optimizer's step outside compiled code. "
            "For inference use --loop, or give no schedule to record everything."
        )
        return (
            f"Nothing was recorded: the loop ran {_steps(self.steps_run)}, and the schedule needs {s.steps_needed} "
            f"(skip_first {s.skip_first}, then wait {s.wait} + warmup {s.warmup} + active {s.active}{windows}). "
            f"{remedy}"
        )

    def notes(self, error: type[BaseException] | None) -> list[Note]:
        """How the recording differs from what was planned."""
        recorded = sum(tally.steps for tally in self.tallies)
        notes = (
            [Note("capture_cut_short", f"The capture was cut short by {error.__name__}.")]
            if error and self.here[1] == "active"
            else []
        )
        s = self.schedule
        if s is None:
            notes.append(
                Note(
                    "no_schedule",
                    "With no schedule, the first step includes warm-up and whatever ran before the loop. "
                    "--skip-first and --active leave that out.",
                )
                if recorded
                else Note(
                    "no_step_marked",
                    "No step was marked, so figures are totals. "
                    "Call prof.step() after each iteration to get them per step.",
                )
            )
        elif self.steps_run < s.steps_needed:
            notes.append(
                Note(
                    "loop_ended_early",
                    f"The loop ended early, after {_steps(self.steps_run)} of the {s.steps_needed} that the schedule "
                    f"needs: {recorded} of {s.active * max(s.repeat, 1)} active steps were recorded whole.",
                )
            )
        return notes


def _steps(count: int) -> str:
    return f"{count} step{'' if count == 1 else 's'}"
