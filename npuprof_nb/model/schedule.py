"""Which steps of a loop are recorded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from npuprof_nb.model.arguments import whole_number

Phase = Literal["idle", "warmup", "active"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Which steps of a loop to record. Steps count from 0, and each ``prof.step()`` ends one.

    Parameters
    ----------
    skip_first
        Steps to skip once, at the start.
    wait
        Steps to skip before each window.
    warmup
        Steps before each window in which the profiler runs but keeps nothing.
    active
        Steps to record in each window.
    repeat
        The number of windows. 0 goes on until the loop ends.

    Examples
    --------
    >>> Schedule(skip_first=5, active=3).steps_needed
    9
    """

    skip_first: int = 0
    wait: int = 0
    warmup: int = 1
    active: int = 1
    repeat: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, whole_number(name, value, 1 if name == "active" else 0))

    @property
    def steps_needed(self) -> int:
        """The steps that a loop must run to fill every window (one window where `repeat` is 0)."""
        return self.skip_first + (self.wait + self.warmup + self.active) * max(self.repeat, 1)


def position(schedule: Schedule | None, step: int) -> tuple[int, Phase]:
    """The window that a step belongs or leads to, and what the profiler does during the step."""
    if schedule is None:
        return 0, "active"
    window, offset = divmod(step - schedule.skip_first, schedule.wait + schedule.warmup + schedule.active)
    if window < 0 or 0 < schedule.repeat <= window or offset < schedule.wait:
        return max(window, 0), "idle"
    return window, "warmup" if offset < schedule.wait + schedule.warmup else "active"
