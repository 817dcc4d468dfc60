"""Which line of the user's code runs when. torch.profiler names only the line on which a function begins."""

from __future__ import annotations

import os
import sys
import threading
import time
from array import array
from types import CodeType, FrameType
from typing import Any

from torch._C._dynamo.eval_frame import set_eval_frame

from npuprof_nb.capture.memory.running_frames import drop_copy_of_locals, running_frames
from npuprof_nb.capture.torch_patches import never_compiled
from npuprof_nb.model.frames import user_frame
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.memory_record import Lines

MOST_STRETCHES = 1_000_000
# No operator is called, recorded and ended in less.
_SHORTEST_NS = 1000
# Code that torch.compile has written belongs to the line that calls it.
_GENERATED = "/torchinductor_"


class LineClock:
    """Logs each line of the user's code that this thread runs, from its creation until `stop`.

    Dynamo would compile the trace functions, and whatever Python function they call, so it is told to skip each.

    Attributes
    ----------
    notes
        Why lines are missing, if any are.
    """

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._thread = threading.get_native_id()
        self._is_users_by_file: dict[str, bool] = {}
        # When each stretch began, and its code and line. The code is None outside the user's.
        self._start_ns = array("q", [0])
        self._places: list[tuple[CodeType | None, int]] = [(None, 0)]
        self._is_logging = sys.gettrace() is None
        if not self._is_logging:
            text = tr(
                "A debugger or a coverage tool was tracing, so allocations are put on the line where their "
                "function begins."
            )
            self.notes.append(Note("lines_not_timed", text))
            return
        users_frames = [frame for frame in running_frames() if self._is_users(frame.f_code.co_filename)]
        for frame in users_frames:
            drop_copy_of_locals(frame)
            frame.f_trace = self._within_frame
        self._log(next(iter(users_frames), None))
        sys.settrace(self._frame_began)

    def stop(self) -> Lines | None:
        """Stop tracing, and return the lines, or None if there are none."""
        if self._is_logging and self._thread == threading.get_native_id() and sys.gettrace() != self._frame_began:
            self._end_early(tr("A debugger or an interrupt ended the timing of lines."))
        self.cancel()
        lines = _as_lines(self._thread, self._start_ns, self._places)
        del self._start_ns[:], self._places[:]  # A suspended generator may keep the clock alive.
        if not lines.frames:
            return None
        return lines

    def cancel(self) -> None:
        """Stop tracing. If another thread asks, the traced one stops at its next call."""
        self._is_logging = False
        if sys.gettrace() == self._frame_began:
            sys.settrace(None)
        for frame in running_frames():
            if frame.f_trace == self._within_frame:
                frame.f_trace = None
                if sys.version_info < (3, 11):  # It copies a frame's variables for each call of a trace function.
                    drop_copy_of_locals(frame)

    @never_compiled
    def _frame_began(self, frame: FrameType, _event: str, _value: object) -> Any:
        """Return the trace function for a frame that begins or resumes, or None if it is not the user's."""
        if not self._is_logging:
            sys.settrace(None)
            return None
        is_users = self._is_users_by_file.get(frame.f_code.co_filename)
        if is_users is None:
            is_users = self._is_users(frame.f_code.co_filename)
        if not is_users:
            return None
        self._log(frame)  # A generator resumes within a line.
        return self._within_frame

    @never_compiled
    def _within_frame(self, frame: FrameType, event: str, _value: object) -> Any:
        """Log a new line, or the caller's as the frame returns or yields. Returning None keeps the function on."""
        if event == "line":
            self._log(frame)
        elif event == "return":
            caller = frame.f_back
            while caller and not self._is_users_by_file.get(caller.f_code.co_filename):
                caller = caller.f_back
            self._log(caller)

    @never_compiled
    def _log(self, frame: FrameType | None) -> None:
        """Begin a stretch. It takes the place of the last one, if that was too short to hold an operator."""
        if not self._is_logging:
            return
        now_ns = time.time_ns()
        place = (frame.f_code, frame.f_lineno) if frame else (None, 0)
        if now_ns - self._start_ns[-1] < _SHORTEST_NS:
            self._start_ns[-1] = now_ns
            self._places[-1] = place
        elif len(self._places) < MOST_STRETCHES:
            self._start_ns.append(now_ns)
            self._places.append(place)
        else:
            compiler = set_eval_frame(None)
            self._end_early(tr("Only the first {lines:,} lines of the window were timed.", lines=MOST_STRETCHES))
            set_eval_frame(compiler)

    @never_compiled
    def _is_users(self, file: str) -> bool:
        compiler = set_eval_frame(None)
        try:
            is_users = _GENERATED not in file and user_frame([f"{file}(1): f"]) is not None
        finally:
            set_eval_frame(compiler)
        self._is_users_by_file[file] = is_users
        return is_users

    def _end_early(self, cause: str) -> None:
        """Log no more, and disown the last stretch, since its end is unknown."""
        self._is_logging = False
        self._places[-1] = (None, 0)
        text = tr("{cause} After that, allocations are put on the line where their function begins.", cause=cause)
        self.notes.append(Note("lines_not_timed", text))


def _as_lines(thread: int, start_ns: array[int], places: list[tuple[CodeType | None, int]]) -> Lines:
    """Return the log with its frames numbered, and with neighbours on the same line joined."""
    lines = Lines(thread=thread, frames=[], start_ns=[], frame=[])
    numbers: dict[str, int] = {}
    previous = -1
    for began_ns, (code, line) in zip(start_ns, places, strict=False):  # An interrupt may have left one longer.
        number = -1
        if code and line:
            number = numbers.setdefault(f"{code.co_filename}({line}): {code.co_name}", len(numbers))
        if number != previous:
            lines.start_ns.append(began_ns)
            lines.frame.append(number)
        previous = number
    lines.frames = list(numbers)
    return lines


def _cancel_in_child() -> None:
    """Leave a forked child, such as a data loader's worker, untraced."""
    clock = getattr(sys.gettrace(), "__self__", None)
    if isinstance(clock, LineClock):
        clock.cancel()


os.register_at_fork(after_in_child=_cancel_in_child)
