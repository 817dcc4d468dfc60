"""What Python and the operating system tell of the loop's thread and its process."""

from __future__ import annotations

import gc
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter_ns

from npuprof_nb.model.watching import UNKNOWN

_LINE_BYTES = 128


class HostGauges:
    """Only Linux tells the process's size, and the time that its thread has waited for a core.

    Attributes
    ----------
    gc_ns
        The time in garbage collection since this was last set to 0.
    no_preemption
        What to log for a thread that has not left its core: 0, or UNKNOWN where no other value could be logged.
    """

    def __init__(self) -> None:
        self.gc_ns = 0
        self.no_preemption = UNKNOWN
        self._collecting_since = self._preempted_total_ns = 0
        self._schedule: int | None = None
        self._sizes: int | None = None

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Measure the calling thread until the block ends."""
        with ExitStack() as opened:
            self._schedule = _opened("/proc/thread-self/schedstat", opened)
            self.no_preemption = UNKNOWN if self._schedule is None else 0
            self._sizes = _opened("/proc/self/statm", opened)
            gc.callbacks.append(self.on_collection)
            opened.callback(gc.callbacks.remove, self.on_collection)
            yield

    def on_collection(self, phase: str, _: object) -> None:
        """Time a garbage collection. One on any thread holds up the loop."""
        if phase == "start":
            self._collecting_since = perf_counter_ns()
        elif self._collecting_since:
            self.gc_ns += perf_counter_ns() - self._collecting_since

    def take_preempted_ns(self) -> int:
        """Return for how long the thread has been ready to run and had no core, since the last call."""
        if self._schedule is None:
            return UNKNOWN
        before = self._preempted_total_ns
        self._preempted_total_ns = int(os.pread(self._schedule, _LINE_BYTES, 0).split()[1])
        return self._preempted_total_ns - before

    def host_bytes(self) -> int:
        """Return the process's resident size without files and shared memory, which a mapped dataset would swell."""
        if self._sizes is None:
            return UNKNOWN
        pages = os.pread(self._sizes, _LINE_BYTES, 0).split()
        return (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE


def _opened(path: str, stack: ExitStack) -> int | None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        return descriptor
    return None
