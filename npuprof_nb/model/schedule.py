"""Which steps of a loop are recorded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from npuprof_nb.model.arguments import whole_number

Phase = Literal["idle", "warmup", "active"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Which steps of a loop to record.

    Steps count from 0, and each ``prof.step()`` or step of an optimizer ends one. The profiler skips `skip_first` steps
    once. Then, `repeat` times, it skips `wait` steps, warms up for `warmup` and records a window of `active`.
    All windows make one Profile.

    Parameters
    ----------
    skip_first : int, default 0
        Steps to skip once, at the start.
    wait : int, default 0
        Steps to skip before each window.
    warmup : int, default 1
        Steps before each window in which the profiler runs but keeps nothing.
    active : int, default 1
        Steps to record in each window, at least 1.
    repeat : int, default 1
        The number of windows. 0 goes on until the loop ends.

    Raises
    ------
    OptionError
        If a value is negative or no whole number, or if `active` is 0.

    Examples
    --------
    Skip steps 0 to 4, warm up in step 5, and record steps 6 to 8:

    >>> import npuprof_nb
    >>> schedule = npuprof_nb.Schedule(skip_first=5, active=3)
    >>> schedule.steps_needed
    9
    """

    skip_first: int = 0
    wait: int = 0
    warmup: int = 1
    active: int = 1
    repeat: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, whole_number(name, value, least_allowed(name)))

    @property
    def steps_needed(self) -> int:
        """The steps that a loop must run to fill every window (one window where `repeat` is 0)."""
        return self.skip_first + (self.wait + self.warmup + self.active) * max(self.repeat, 1)


def least_allowed(name: str) -> int:
    """Return the lowest value that this number of a Schedule may have."""
    return 1 if name == "active" else 0


class Position(NamedTuple):
    """Where a step stands: the window that it belongs or leads to, and what the profiler does during it."""

    window: int
    phase: Phase


def position(schedule: Schedule | None, step: int) -> Position:
    """Return where a step stands in a schedule. Without a schedule, every step is recorded in one window."""
    if schedule is None:
        return Position(0, "active")
    if step < schedule.skip_first:
        return Position(0, "idle")
    steps_per_cycle = schedule.wait + schedule.warmup + schedule.active
    window, offset = divmod(step - schedule.skip_first, steps_per_cycle)
    is_past_last_window = 0 < schedule.repeat <= window
    if is_past_last_window or offset < schedule.wait:
        return Position(window, "idle")
    if offset < schedule.wait + schedule.warmup:
        return Position(window, "warmup")
    return Position(window, "active")
