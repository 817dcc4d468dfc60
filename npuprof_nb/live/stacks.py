"""Looking at the loop's stack from another thread: where it is stuck, and in which lines it spends its time."""

from __future__ import annotations

import linecache
import math
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from npuprof_nb.capture.cells import cell_numbers
from npuprof_nb.model.frames import cell_frame, user_frame

_MOST_FRAMES = 60
_MOST_THREADS = 40
_LONGEST_CODE = 120
_SAMPLING_INTERVAL_S = 0.002
# A line is named if it has this share of the time lost, and its growth is this many standard errors of the sampling.
_LEAST_SHARE = 0.4
_STANDARD_ERRORS = 3


class Line(NamedTuple):
    """A line of the user's code."""

    file: str
    number: int
    function: str

    @property
    def name(self) -> str:
        """The line as the kit's tables name it."""
        if cell := cell_numbers().get(self.file):
            return cell_frame(cell, self.number, self.function)
        frame = f"{self.file}({self.number}): {self.function}"
        return user_frame([frame]) or frame

    @property
    def code(self) -> str:
        """Its text, or nothing if that cannot be had."""
        return linecache.getline(self.file, self.number).strip()[:_LONGEST_CODE]


@lru_cache(maxsize=1024)
def _is_the_users(file: str) -> bool:
    return file in ("<string>", "<stdin>") or user_frame([f"{file}(0): f"]) is not None


def _users_lines(frame: FrameType | None) -> Iterator[Line]:
    while frame:
        if _is_the_users(frame.f_code.co_filename):
            yield Line(frame.f_code.co_filename, frame.f_lineno or 0, _function_of(frame))
        frame = frame.f_back


def _function_of(frame: FrameType) -> str:
    """Return the name of a frame's function, after its class from Python 3.11 on."""
    return getattr(frame.f_code, "co_qualname", frame.f_code.co_name).rpartition("<locals>.")[2]


def stacks_now(loop_thread: int) -> tuple[list[str], str]:
    """Return the user's frames on the loop's thread from the innermost, and the stacks of all other threads too."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    # Copied before any source file is read, since the threads may move on meanwhile
    places = {thread: list(traceback.walk_stack(frame))[:_MOST_FRAMES] for thread, frame in frames.items()}
    lines = list(_users_lines(frames.get(loop_thread)))[:_MOST_FRAMES]
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = []
    for thread in sorted(places, key=lambda thread: thread != loop_thread)[:_MOST_THREADS]:
        summary = traceback.StackSummary.extract(reversed(places[thread]))
        stacks.append(f"Thread {names.get(thread, thread)} (most recent call last):\n{''.join(summary.format())}")
    return [line.name for line in lines], "\n".join(stacks)


@dataclass
class LineTimes:
    """The time that the loop spent in each innermost line of the user's, over some steps."""

    us: Counter[Line] = field(default_factory=Counter)
    samples: int = 0
    steps: int = 0
    steps_us: float = 0.0

    @property
    def step_us(self) -> float:
        """The mean step."""
        return self.steps_us / self.steps

    def lost_us(self, usual_us: float) -> float:
        """Return how much longer the steps took than so many usual ones."""
        return self.steps_us - self.steps * usual_us

    def per_step(self, line: Line) -> tuple[float, float]:
        """Return a line's time in a step, and the standard error of that."""
        share = self.us[line] / max(self.us.total(), 1e-9)
        variance = max(share * (1 - share), 1 / (self.samples + 1)) / max(self.samples, 1)
        return share * self.step_us, math.sqrt(variance) * self.step_us


@contextmanager
def sampling_lines() -> Iterator[LineTimes]:
    """Sample the calling thread until the block ends. The caller counts the steps."""
    times = LineTimes()
    loop_thread = threading.get_ident()
    is_over = threading.Event()

    def sample() -> None:
        before = time.perf_counter()
        while not is_over.wait(_SAMPLING_INTERVAL_S):
            line = next(_users_lines(sys._current_frames().get(loop_thread)), None)
            now = time.perf_counter()
            if line:
                times.us[line] += round((now - before) * 1e6)
                times.samples += 1
            before = now

    sampler = threading.Thread(target=sample, name="npuprof_nb sampler", daemon=True)
    sampler.start()
    try:
        yield times
    finally:
        is_over.set()
        sampler.join()


def slower_line(slow: LineTimes, healthy: LineTimes) -> tuple[Line, float] | None:
    """Return the line to which most of a slowdown goes, with its microseconds more a step, if there is one."""
    if not slow.us:
        return None
    line = max(slow.us, key=lambda line: slow.per_step(line)[0] - healthy.per_step(line)[0])
    (slow_us, slow_error), (healthy_us, healthy_error) = slow.per_step(line), healthy.per_step(line)
    least_us = max(
        _LEAST_SHARE * (slow.step_us - healthy.step_us), _STANDARD_ERRORS * math.hypot(slow_error, healthy_error)
    )
    if slow.step_us <= healthy.step_us or slow_us - healthy_us < least_us:
        return None
    return line, slow_us - healthy_us
