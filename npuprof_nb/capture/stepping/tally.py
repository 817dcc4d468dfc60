"""Where a loop stands in its schedule, and what to say when it ends too soon."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import Note
from npuprof_nb.model.schedule import Position, Schedule, position

_HOW_A_STEP_ENDS = {
    "auto": "A step ends with prof.step(), an optimizer's step, or a call of the model that no backward pass follows. "
    "To count every call, use --step forward.",
    "manual": "Here a step ends only with prof.step(), and none was called.",
    "optimizer": "Here a step ends only with an optimizer's step, and none was seen.",
    "forward": "Here a step ends only with a call of the model on this thread, and none was seen.",
}


@dataclass
class Tally:
    """The steps of one window.

    `unfinished_us` is the time from its last step's end to the end of the capture. `steps_taken_back` were marked in
    the profiler's files, but are part of step 0.
    """

    window: int
    first_step: int
    steps: int = 0
    steps_us: float = 0.0
    unfinished_us: float = 0.0
    steps_taken_back: int = 0


class Stepper:
    """Counts and times the steps of each window.

    Attributes
    ----------
    position, next_position
        Where the current step stands in the schedule, and where the one after it will.
    steps_run
        The steps that have ended, recorded or not.
    tallies
        One for each window that has opened.
    """

    position: Position
    next_position: Position

    def __init__(self, schedule: Schedule | None) -> None:
        self.schedule = schedule
        self.steps_run = 0
        self.tallies: list[Tally] = []
        self._begin_step()

    @property
    def is_active(self) -> bool:
        """Whether the schedule records the current step."""
        return self.position.phase == "active"

    def end_step(self, elapsed_us: float) -> None:
        """Count the current step, which took this long, and move on to the next."""
        if self.is_active:
            self.tallies[-1].steps += 1
            self.tallies[-1].steps_us += elapsed_us
        self.steps_run += 1
        self._begin_step()

    def take_back_steps(self) -> float:
        """Count from step 0 again in a capture without a schedule, and return the microseconds that its steps took."""
        (tally,) = self.tallies
        self.tallies = [Tally(tally.window, first_step=0, steps_taken_back=tally.steps_taken_back + tally.steps)]
        self.steps_run = 0
        return tally.steps_us

    def end_loop(self, elapsed_us: float) -> None:
        """Keep how long the open window, if there is one, ran on after its last step."""
        if self.is_active:
            self.tallies[-1].unfinished_us = elapsed_us

    def _begin_step(self) -> None:
        """Look up where the new step stands, and start a tally if it opens a window."""
        self.position = position(self.schedule, self.steps_run)
        self.next_position = position(self.schedule, self.steps_run + 1)
        window = self.position.window
        has_tally = bool(self.tallies) and self.tallies[-1].window == window
        if self.is_active and not has_tally:
            self.tallies.append(Tally(window, first_step=self.steps_run))

    def shortfall(self, step: str) -> str:
        """Return why a scheduled capture has no step, and what to do. `step` is the option of that name."""
        assert self.schedule
        if self.steps_run:
            remedy = "Run more steps, or lower --skip-first, --wait or --warmup."
        else:
            remedy = f"{_HOW_A_STEP_ENDS[step]} For inference, use --loop. Without a schedule, everything is recorded."
        return (
            f"Nothing was recorded: the loop ran {_steps_in_words(self.steps_run)}, "
            f"and the schedule needs {self.schedule.steps_needed} ({_schedule_in_words(self.schedule)}). {remedy}"
        )

    def notes(self, error: type[BaseException] | None) -> list[Note]:
        """Return notes on how the recording differs from what was planned. `error` is what ended the loop."""
        notes = []
        if error and self.is_active:
            notes.append(Note("capture_cut_short", tr("The capture was cut short by {error}.", error=error.__name__)))
        steps_recorded = sum(tally.steps for tally in self.tallies)
        if self.schedule is None:
            notes.append(_note_without_schedule(steps_recorded))
        elif self.steps_run < self.schedule.steps_needed:
            notes.append(_note_on_early_end(self.schedule, self.steps_run, steps_recorded))
        elif 0 < self.tallies[-1].steps < self.schedule.active:
            text = tr(
                "The loop ended after {steps} of its last window's {planned} steps.",
                steps=self.tallies[-1].steps,
                planned=self.schedule.active,
            )
            notes.append(Note("loop_ended_early", text))
        return notes


def _note_without_schedule(steps_recorded: int) -> Note:
    if steps_recorded:
        text = tr(
            "With no schedule, the first step includes warm-up and whatever ran before the loop. "
            "--skip-first and --active leave that out."
        )
        return Note("no_schedule", text)
    return Note(
        "no_step_marked",
        tr("No step was marked, so figures are totals. Call prof.step() after each iteration to get them per step."),
    )


def _note_on_early_end(schedule: Schedule, steps_run: int, steps_recorded: int) -> Note:
    steps_planned = schedule.active * max(schedule.repeat, 1)
    text = tr_count(
        steps_run,
        "The loop ended early, after {count} step of the {needed} that the schedule needs: {recorded} of "
        "{planned} active steps were recorded whole.",
        "The loop ended early, after {count} steps of the {needed} that the schedule needs: {recorded} of "
        "{planned} active steps were recorded whole.",
        needed=schedule.steps_needed,
        recorded=steps_recorded,
        planned=steps_planned,
    )
    return Note("loop_ended_early", text)


def _schedule_in_words(schedule: Schedule) -> str:
    text = (
        f"skip_first {schedule.skip_first}, "
        f"then wait {schedule.wait} + warmup {schedule.warmup} + active {schedule.active}"
    )
    if schedule.repeat > 1:
        text += f", for each of {schedule.repeat} windows"
    return text


def _steps_in_words(count: int) -> str:
    if count == 1:
        return "1 step"
    return f"{count} steps"
