"""Guards that keep a running profiler, and the moments in which it starts or stops, from harm."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

from npuprof_nb.errors import CaptureError

# The functions by which compiled code switches Dynamo on and off. In some releases the second calls the first.
DYNAMO_SWITCHES = ("set_eval_frame", "_maybe_set_eval_frame")
_ABSENT = object()


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends, since a profiler that is stopped halfway cannot be started again.

    The signal is then raised anew for the handler that was there before, so such blocks can be nested.
    """
    if not _can_swap_interrupt_handler():
        yield
        return
    received = []
    previous_handler = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if received:
            signal.raise_signal(signal.SIGINT)


def _can_swap_interrupt_handler() -> bool:
    """Return whether a handler can be set and the present one put back.

    Only the main thread may set one. A handler that native code installed shows as None, and cannot be put back.
    """
    return threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is not None


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute until the block ends. One that was inherited is inherited again afterwards."""
    own_value = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own_value is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own_value)


@contextmanager
def other_profilers_refused(classes: list[Any]) -> Iterator[None]:
    """Make it an error to start a profiler of these classes, until the block ends.

    A second profiler would stop the first one's native state, and stopping that again crashes the process.
    """

    def refuse(profiler: Any) -> None:
        profiler.stopped = True  # torch_npu would otherwise stop it when it is collected.
        raise CaptureError("Another profiler cannot start during a capture. Remove it, or the magic.")

    with ExitStack() as patches:
        for owner, name in product(classes, ("start", "__enter__")):
            if hasattr(owner, name):
                patches.enter_context(replaced(owner, name, refuse))
        yield
