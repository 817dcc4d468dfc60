"""Levels, the schedule and the capture options."""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Literal

from npuprof_nb.errors import OptionError

DEFAULT_LEVEL = "L0"
DEFAULT_DIR = "./npu-profiling"
BACKENDS = ("auto", "npu", "cuda", "cpu")

Phase = Literal["idle", "warmup", "active"]


@dataclass(frozen=True)
class Level:
    """What one of the kit's presets records."""

    profiler_level: str
    host: bool = False
    shapes: bool = False
    stack: bool = False
    memory: bool = False


# L2 is deliberately not torch_npu's Level2, which adds only runtime and AI CPU detail.
LEVELS = {
    "L0": Level("Level0"),
    "L1": Level("Level1", host=True, shapes=True),
    "L2": Level("Level1", host=True, shapes=True, stack=True, memory=True),
}


def choose(what: str, value: object, allowed: Collection[str]) -> str:
    """The member of `allowed` that `value` spells, in any case."""
    spellings = {name.lower(): name for name in allowed}
    given = str(value).lower()
    if given in spellings:
        return spellings[given]
    close = get_close_matches(given, spellings, n=1)
    hint = f" Did you mean {spellings[close[0]]}?" if close else ""
    raise OptionError(f"{what} must be one of {', '.join(allowed)}, not {value!r}.{hint}")


def whole_number(what: str, value: object, least: int) -> int:
    """`value` as an int, provided that it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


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
        for field in fields(self):
            least = 1 if field.name == "active" else 0
            object.__setattr__(self, field.name, whole_number(field.name, getattr(self, field.name), least))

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


@dataclass(frozen=True)
class CaptureOptions:
    """The checked arguments of one capture."""

    level: str = DEFAULT_LEVEL
    schedule: Schedule | None = None
    dir: str | os.PathLike[str] = DEFAULT_DIR
    backend: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", choose("level", self.level, LEVELS))
        object.__setattr__(self, "backend", choose("backend", self.backend, BACKENDS))
        if not isinstance(self.schedule, Schedule | None):
            raise OptionError(
                f"schedule must be an npuprof_nb.Schedule, such as Schedule(skip_first=5, active=3), "
                f"not {self.schedule!r}."
            )
        if not isinstance(self.dir, str | os.PathLike) or not os.fspath(self.dir):
            raise OptionError(f"dir must be the path of a folder, not {self.dir!r}.")

    @property
    def preset(self) -> Level:
        return LEVELS[self.level]
