"""Guards that keep a running profiler, and the moments in which it starts or stops, from harm."""

from __future__ import annotations

import io
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import product
from typing import Any

from npuprof_nb.errors import CaptureError

_QUOTED_LINES = 8
_ABSENT = object()


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends, since a profiler that is stopped halfway cannot be started again."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received = []
    previous = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def output_to(log: list[str]) -> Iterator[None]:
    """Add to `log` what Python prints to stdout and what native code prints to stderr."""
    printed = io.StringIO()
    if sys.__stderr__:
        sys.__stderr__.flush()
    with tempfile.TemporaryFile() as native, redirect_stdout(printed):
        saved = os.dup(2)
        os.dup2(native.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            native.seek(0)
            log += (printed.getvalue() + native.read().decode(errors="replace")).splitlines()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. One that was inherited is inherited again afterwards."""
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def other_profilers_refused(classes: list[Any]) -> Iterator[None]:
    """A second profiler would stop the first one's native state, and stopping that again crashes the process."""

    def refuse(profiler: Any) -> None:
        profiler.stopped = True  # torch_npu would otherwise stop it when it is collected.
        raise CaptureError("Another profiler cannot start during a capture. Remove it, or the magic.")

    with ExitStack() as stack:
        for owner, name in product(classes, ("start", "__enter__")):
            if hasattr(owner, name):
                stack.enter_context(replaced(owner, name, refuse))
        yield


def error_lines(log: list[str]) -> list[str]:
    found = (line.strip() for line in log if re.search(r"\bERROR\b|^\w+(Error|Exception): ", line))
    return list(dict.fromkeys(re.sub(r"^.*?\[ERROR\]( \[\d+\])?", "[ERROR]", line) for line in found))


def quote(log: list[str]) -> str:
    """The errors in a log, or else its end, for a message."""
    lines = error_lines(log)[:_QUOTED_LINES] or [line for line in log if line.strip()][-_QUOTED_LINES:]
    return "The log says:\n" + "\n".join(f"  {line[:400]}" for line in lines) if lines else "The log is empty."
