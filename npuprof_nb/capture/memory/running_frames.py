"""The frames that are running on this thread, and their variables, read without prolonging any value's life."""

from __future__ import annotations

import ctypes
import inspect
import sys
from collections.abc import Iterator
from types import FrameType

# To the copy of a frame's variables: the frame's, that of `drop_copy_of_locals`, and the argument of getrefcount
_OWN_REFERENCES = 3


def running_frames() -> Iterator[FrameType]:
    """Yield the frames of the caller's callers, innermost first."""
    frame = sys._getframe(1).f_back
    while frame:
        yield frame
        frame = frame.f_back


def variables_of(frame: FrameType) -> list[object]:
    """Return the values of a frame's local variables."""
    if type(frame.f_locals) is not dict and not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return []  # A mapping of the program's own, whose code must not run
    values = list(frame.f_locals.values())
    drop_copy_of_locals(frame)
    return values


def drop_copy_of_locals(frame: FrameType) -> None:
    """Empty the copy of a function's variables that Python makes before 3.13, and keeps until the function returns.

    It stays if the program holds it, from ``locals()``, or if a debugger would write it back into the frame.
    """
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED or frame.f_trace:
        return
    copy = frame.f_locals
    if sys.getrefcount(copy) <= _OWN_REFERENCES:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)
        # This writes nothing back. Without it, 3.11 and 3.12 would fill the copy again for a trace function.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
