"""Letting Gloo's threads end their ranges before torch.profiler closes a window.

Such a thread wakes whoever awaits its collective, and only then ends the collective's range. If the window has closed
in between, as happens on a busy host, that writes to freed memory, and the process may crash.
"""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from npuprof_nb.capture.backends.base import has_process_group

_THREADS = Path("/proc/self/task")
# How Linux lists a worker of Gloo's that is running, or is waiting for a core.
_BUSY_WORKER = b"(pt_gloo_runloop) R"
_LONGEST_WAIT_S = 2.0
_POLL_S = 0.001


def wait_for_gloo() -> None:
    """Wait until no worker of Gloo's is busy. One that waits for another rank is not, so this cannot deadlock."""
    if not has_process_group():
        return
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while _has_busy_worker() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def _has_busy_worker() -> bool:
    for status in _THREADS.glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            if _BUSY_WORKER in status.read_bytes():
                return True
    return False
