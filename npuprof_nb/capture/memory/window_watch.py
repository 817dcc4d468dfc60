"""The census and the line clock around each window of a profiler, and the record that they leave in its folder."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.readers.memory_record import MemoryRecord, write_memory_record

if TYPE_CHECKING:  # They import torch, which a capture of MindSpore must not.
    from npuprof_nb.capture.memory.census import Census
    from npuprof_nb.capture.memory.line_clock import LineClock


class _ReportedWindows(list[Path]):
    """A backend's list of windows. A profiler can close one and open the next in one call, and adds to it between."""

    def __init__(self, closed: Callable[[Path], None]) -> None:
        super().__init__()
        self._closed = closed

    def append(self, window: Path) -> None:
        super().append(window)
        self._closed(window)


class WindowWatch:
    """Works only while the profiler records nothing. Without torch, or unless memory is recorded, it does nothing.

    Parameters
    ----------
    backend
        One that has not started.
    is_window_due
        Tells whether the profiler records the step that comes next.
    """

    def __init__(self, backend: Backend, is_window_due: Callable[[], bool]) -> None:
        preset = backend.options.preset
        self._is_wanted = backend.framework == "torch" and preset.memory
        self._on_cards = backend.traits.has_device
        self._times_lines = preset.stack and not backend.traits.runs_on_cann  # torch_npu's stacks name the very line.
        self._is_window_due = is_window_due
        self._census: Census | None = None
        self._clock: LineClock | None = None
        self._records: dict[Path, MemoryRecord] = {}
        if self._is_wanted:
            backend.windows = _ReportedWindows(self._window_closed)

    def begin_if_due(self) -> None:
        """Begin to watch, if a window is about to open and none is open."""
        if not self._is_wanted or self._census or not self._is_window_due():
            return
        from npuprof_nb.capture.memory.census import Census
        from npuprof_nb.capture.memory.line_clock import LineClock

        self._census = Census(self._on_cards)
        if self._times_lines:
            self._clock = LineClock()

    def cancel(self) -> None:
        """Stop watching a window that the profiler has not written."""
        if self._clock:
            self._clock.cancel()
        if self._census:
            self._census.cancel()
        self._census = self._clock = None

    def write(self, window: Path) -> None:
        """Store what was seen of a window that has closed. The capture can do without it."""
        if record := self._records.pop(window, None):
            with suppress(OSError):
                write_memory_record(window, record)

    def _window_closed(self, window: Path) -> None:
        if self._census:
            self._records[window] = self._finish(self._census)
        self._census = self._clock = None
        self.begin_if_due()

    def _finish(self, census: Census) -> MemoryRecord:
        if self._clock is None:
            return census.finish()
        lines = self._clock.stop()  # First, since tracing would slow the census.
        record = census.finish()
        record.lines = lines
        record.add_notes(self._clock.notes)
        return record
