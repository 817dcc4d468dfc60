"""One run of a profiler, from its start to the raw windows and their records on disk."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

from npuprof_nb import __version__
from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.capture.backends.base import Backend, global_rank
from npuprof_nb.capture.cells import cell_numbers
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.profiler_log import error_lines, output_to, quote_log
from npuprof_nb.capture.shield import deferred_interrupt, other_profilers_refused
from npuprof_nb.capture.stepping.tally import Stepper, Tally
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.record import Record, write_record

_MOST_NOTED_ERRORS = 3


class Session:
    """One run of a profiler. Creating it starts the profiler, and `finish` stops it.

    Whenever the profiler starts, stops, or opens or closes a window, Ctrl-C is held back until its state and the
    session's agree again.

    Attributes
    ----------
    running
        The session that is running in this process, of which there is at most one.
    folder
        The capture's folder, which gets a subfolder for each window.
    hooks
        The patches and hooks that serve the capture. They are undone before the profiler stops.
    log
        What the profiler printed as it started, stopped, and opened and closed windows.
    notes
        Notes to store with the last window.
    """

    running: ClassVar[Session | None] = None

    def __init__(self, options: CaptureOptions) -> None:
        if Session.running is not None:
            raise CaptureError("A capture is already running, and captures cannot be nested. Remove the inner one.")
        backend = resolve_backend(options.backend)
        options.check_backend(backend.traits)
        self._options = options
        self._stepper = Stepper(options.schedule)
        self._id = uuid.uuid4().hex
        self._pid = os.getpid()
        self._records: dict[Path, Record] = {}
        self.log: list[str] = []
        self.notes: list[Note] = []
        self.hooks = ExitStack()
        self.folder = fresh_folder(options.dir, options.name)
        try:
            with output_to(self.log):
                self._backend = backend(options, self.folder)
                self._device = self._backend.device()
            with deferred_interrupt():
                Session.running = self  # First, so that a start that fails halfway is stopped below.
                self._change_phase(self._backend.profiler.start)
                # Only after the start, since the rivals include the profiler's own class.
                self.hooks.enter_context(self._rivals_kept_out())
        except BaseException:
            if self.is_running:
                with suppress(Exception):  # The error to report is the one that stopped the start.
                    self._stop()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        self.restart_clock()

    @property
    def backend(self) -> type[Backend]:
        """The class of the backend that records."""
        return type(self._backend)

    @property
    def windows(self) -> list[Path]:
        """The folders of the windows that have closed, oldest first."""
        return list(self._records)

    @property
    def is_running(self) -> bool:
        """Whether the profiler has not been stopped. It is False in a forked child, such as a data loader's worker."""
        return Session.running is self and self._pid == os.getpid()

    @property
    def is_recording(self) -> bool:
        """Whether the schedule records the current step."""
        return self._stepper.is_active

    @property
    def _is_complete(self) -> bool:
        """Whether the schedule's last window has closed."""
        schedule = self._options.schedule
        return schedule is not None and schedule.repeat > 0 and self._stepper.steps_run >= schedule.steps_needed

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step. With `synchronize`, a recorded step first waits for the device."""
        if not self.is_running or self._is_complete:
            return
        carries_on = self._stepper.next_position == self._stepper.position
        if self.is_recording and (synchronize or not carries_on):  # A window's last step ends with its last kernel.
            self._backend.synchronize()
        elapsed_us = self._elapsed_us()
        if carries_on:
            self._backend.profiler.step()
            self._stepper.end_step(elapsed_us)
        else:
            with deferred_interrupt():
                self._stepper.end_step(elapsed_us)  # First, since a window that closes is stored with its tally.
                self._change_phase(self._backend.profiler.step)
                if self._is_complete:  # The rest of the program runs untouched.
                    self.hooks.close()
        self.restart_clock()

    def restart_clock(self) -> None:
        """Time the current step from this moment, since the kit's own time is no part of a step."""
        self._step_began = time.perf_counter()

    def finish(self, error: type[BaseException] | None) -> None:
        """Stop the profiler, and raise unless it has left a window. `error` is what ended the profiled code."""
        self._stepper.end_loop(self._elapsed_us())
        self._stop()
        self._require_every_window()
        self._drop_stepless_window(failed=error is not None)
        if not self._records:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise CaptureError(self._stepper.shortfall())
        self._store_final_notes(error)

    def abandon(self) -> None:
        """In a forked child, undo the parent's hooks and stop the copy of its profiler, without writing anything."""
        Session.running = None
        self.hooks.close()
        self._backend.profiler.on_trace_ready = None
        with output_to(self.log), suppress(RuntimeError):  # A child of another thread has no profiler to stop.
            self._backend.profiler.stop()

    def _rivals_kept_out(self) -> AbstractContextManager[None]:
        """Return a context in which no other profiler can start beside this one."""
        return other_profilers_refused(self._backend.rivals())

    def _elapsed_us(self) -> float:
        return (time.perf_counter() - self._step_began) * 1e6

    def _change_phase(self, call: Callable[[], None]) -> None:
        """Make a call in which the profiler may open or close a window."""
        with output_to(self.log):
            if self.is_recording:
                self._backend.synchronize()  # Or kernels of earlier steps would spill into the window.
            self._backend.settle()
            call()
        self._write_records()

    def _stop(self) -> None:
        """Undo the hooks and stop the profiler. The session counts as ended even if that fails."""
        with deferred_interrupt():
            Session.running = None
            self.hooks.close()
            try:
                with output_to(self.log):
                    self._backend.settle()
                    self._backend.profiler.stop()
                self._write_records()
            except Exception as error:
                raise CaptureError(f"The profiler failed to stop: {error}. {quote_log(self.log)}") from error

    def _write_records(self) -> None:
        """Give each newly closed window its record, so that it is whole even if the process dies later."""
        for folder, tally in zip(self._backend.windows, self._stepper.tallies, strict=False):
            if folder not in self._records:
                self._records[folder] = self._record_of(tally)
                write_record(folder, self._records[folder])

    def _record_of(self, tally: Tally) -> Record:
        schedule = None
        if self._options.schedule:
            schedule = asdict(self._options.schedule)
        record = Record(
            capture=self._id,
            backend=self._backend.traits.name,
            level=self._options.level,
            name=self._options.name,
            device=self._device,
            rank=global_rank(),
            schedule=schedule,
            versions={"npuprof_nb": __version__} | self._backend.versions(),
            cells=cell_numbers(),
            **asdict(tally),
        )
        record.add_notes(self._backend.notes())
        return record

    def _require_every_window(self) -> None:
        """Raise if the profiler wrote fewer windows than it recorded. It may fail without raising."""
        written = len(self._records)
        recorded = len(self._stepper.tallies)
        if written < recorded:
            raise CaptureError(
                f"The profiler wrote {written} of {recorded} recorded window(s) to {self.folder}. "
                f"Check the disk space, and that no other profiler is running. {quote_log(self.log)}"
            )

    def _drop_stepless_window(self, *, failed: bool) -> None:
        """Delete the last window of a schedule if it has no step, and nothing else worth keeping.

        The loop's last ``step()`` can open a window that then holds only what follows the loop.
        """
        if self._options.schedule is None or not self._records:
            return
        folder = self.windows[-1]
        record = self._records[folder]
        is_only_window = len(self._records) == 1
        was_cut_short = failed and (is_only_window or record.ran_on)
        lacks_its_step_call = is_only_window and record.ran_on and self._stepper.steps_run > 0
        if record.steps or was_cut_short or lacks_its_step_call:
            return
        shutil.rmtree(folder, ignore_errors=True)
        del self._records[folder]

    def _store_final_notes(self, error: type[BaseException] | None) -> None:
        """Add the notes on the whole capture to the record of its last window."""
        folder = self.windows[-1]
        record = self._records[folder]
        record.add_notes(self._stepper.notes(error) + self.notes)
        reported = error_lines(self.log)[:_MOST_NOTED_ERRORS]
        record.add_notes(Note("profiler_error", f"The profiler reported: {line}") for line in reported)
        write_record(folder, record)
