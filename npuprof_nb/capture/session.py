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
from npuprof_nb.capture.memory.window_watch import WindowWatch
from npuprof_nb.capture.profiler_log import error_lines, output_to, quote_log
from npuprof_nb.capture.python_build import this_python
from npuprof_nb.capture.shield import deferred_interrupt, other_profilers_refused
from npuprof_nb.capture.stepping.tally import Stepper, Tally
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.record import Record, write_record

_MOST_NOTED_ERRORS = 3
_STARTED_LATE = Note(
    "schedule_began_late",
    translatable(
        "The schedule began one step late, since only the end of the first step showed what a step is. "
        "Name that with --step."
    ),
)


class Session:
    """One run of a profiler. Creating it starts the profiler, and `finish` stops it.

    Whenever the profiler starts, stops, or opens or closes a window, Ctrl-C is held back until its state and the
    session's agree again.

    Attributes
    ----------
    running
        The session that is running in this process, of which there is at most one.
    folder
        The capture's folder, which gets a subfolder for each window. It is a fresh one unless it is given.
    hooks
        The patches and hooks that serve the capture. They are undone before the profiler stops.
    log
        What the profiler printed as it started, stopped, and opened and closed windows.
    notes
        Notes to store with the last window.
    step_follower
        The class that ends steps in the backend's framework.
    steps_are_provisional
        Whether the steps so far may yet be taken back. The hooks then stay after the schedule's last window.
    """

    running: ClassVar[Session | None] = None

    def __init__(self, options: CaptureOptions, folder: Path | None = None) -> None:
        if Session.running is not None:
            raise CaptureError("A capture is already running, and captures cannot be nested. Remove the inner one.")
        backend = resolve_backend(options.backend)
        options.check_backend(backend.traits)
        self.step_follower = backend.step_follower()  # Before the start, or step 0 would hold its imports.
        self._options = options
        self._id = uuid.uuid4().hex
        self._pid = os.getpid()
        self._is_started = False
        self._has_failed = False
        self._rivals_refused = ExitStack()
        self.log: list[str] = []
        self.notes: list[Note] = []
        # Worded before the start: the first translation reads files, which would lengthen a recorded step.
        self._started_late = _STARTED_LATE.rewritten(tr)
        self.hooks = ExitStack()
        self.steps_are_provisional = False
        self._shares_folder = folder is not None
        self.folder = folder or fresh_folder(options.dir, options.name)
        try:
            self._start(backend)
        except BaseException:
            if self.is_running:
                with suppress(Exception):  # The error to report is the one that stopped the start.
                    self._stop()
            self._remove_files()
            raise

    def _remove_files(self) -> None:
        """Remove the capture's folder, or only the windows in one that was given."""
        for folder in list(self.folder.glob("*/")) if self._shares_folder else [self.folder]:
            shutil.rmtree(folder, ignore_errors=True)

    def _start(self, backend: type[Backend]) -> None:
        """Start a profiler at the schedule's first step."""
        self._stepper = Stepper(self._options.schedule)
        self._records: dict[Path, Record] = {}
        with output_to(self.log):
            self._backend = backend(self._options, self.folder)
            self._device = self._backend.device()
        self._memory = WindowWatch(self._backend, lambda: self._is_started and self.is_recording)
        with deferred_interrupt():
            Session.running = self  # First, so that a start that fails halfway is stopped.
            self._is_started = True
            self._change_phase(self._backend.profiler.start)
            # Only after the start, since the rivals include the profiler's own class.
            self._rivals_refused.enter_context(self._rivals_kept_out())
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
        return self._stepper.is_active and not self._has_failed

    @property
    def is_scheduled(self) -> bool:
        """Whether the capture has a schedule."""
        return self._options.schedule is not None

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended, recorded or not."""
        return self._stepper.steps_run

    @property
    def _is_complete(self) -> bool:
        """Whether the schedule's last window has closed, or the profiler has failed."""
        if self._has_failed:
            return True
        schedule = self._options.schedule
        return schedule is not None and schedule.repeat > 0 and self._stepper.steps_run >= schedule.steps_needed

    @property
    def is_done(self) -> bool:
        """Whether the schedule's last window has closed for good, or the profiler has failed."""
        return self._has_failed or (self._is_complete and not self.steps_are_provisional)

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step. With `synchronize`, a recorded step first waits for the device."""
        if not self.is_running or not self._is_started or self._is_complete:
            return
        carries_on = self._stepper.next_position == self._stepper.position
        synchronize = synchronize or self._backend.waits_each_step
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
                self._keep_closed_windows()
        if self._is_complete:  # The rest of the program runs untouched.
            self._rivals_refused.close()
        if self.is_done:
            self.hooks.close()
        self.restart_clock()

    def take_back_steps(self) -> None:
        """Make the steps that have ended part of the current one. Only a capture without a schedule can."""
        self._step_began -= self._stepper.take_back_steps() / 1e6

    def start_over(self) -> None:
        """Take back the steps that have ended, and end step 0 here. A schedule begins again, without its windows."""
        if not self.is_running or self._has_failed:
            return
        if not self.is_scheduled:
            self.take_back_steps()
            self.step()
            return
        with deferred_interrupt():
            self._stop_profiler()
            for window in self.folder.iterdir():
                shutil.rmtree(window, ignore_errors=True)
            self._start(self.backend)
        if self.is_recording:  # Step 0 is over, and so cannot be recorded.
            self.notes.append(self._started_late)
        else:
            self.step()

    def _keep_closed_windows(self) -> None:
        """Write the records of the windows that have closed. If one is lost, stop recording and let the program go on.

        That happens on a full disk, and `finish` reports it.
        """
        try:
            self._write_records()
        except OSError as error:
            self.log.append(f"[ERROR] {error}")
        closed = len(self._stepper.tallies) - self._stepper.is_active
        if len(self._records) < closed:
            self._has_failed = True
            self._stop_profiler()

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
            self._remove_files()
            raise CaptureError(" ".join([self._stepper.shortfall(self._options.step), *self.notes]))
        self._store_final_notes(error)

    def abandon(self) -> None:
        """In a forked child, undo the parent's hooks and stop the copy of its profiler, without writing anything."""
        Session.running = None
        self.hooks.close()
        self._backend.profiler.on_trace_ready = None
        with suppress(RuntimeError):  # A child of another thread has no profiler to stop.
            self._stop_profiler()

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
            self._memory.begin_if_due()
            call()

    def _stop(self) -> None:
        """Undo the hooks and stop the profiler. The session counts as ended even if that fails."""
        with deferred_interrupt():
            Session.running = None
            self.hooks.close()
            try:
                self._stop_profiler()
                if not self._has_failed:
                    self._write_records()
            except Exception as error:
                raise CaptureError(f"The profiler failed to stop: {error}. {quote_log(self.log)}") from error

    def _stop_profiler(self) -> None:
        """Stop the profiler, unless that has been done. A second stop would crash the process."""
        if not self._is_started:
            return
        self._is_started = False
        self._rivals_refused.close()
        try:
            with output_to(self.log):
                self._backend.settle()
                self._backend.profiler.stop()
        finally:
            self._memory.cancel()

    def _write_records(self) -> None:
        """Give each newly closed window its record, so that it is whole even if the process dies later."""
        for folder, tally in zip(self._backend.windows, self._stepper.tallies, strict=False):
            if folder not in self._records:
                self._memory.write(folder)
                record = self._record_of(tally)
                write_record(folder, record)
                self._records[folder] = record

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
            versions={"npuprof_nb": __version__, "python": str(this_python())} | self._backend.versions(),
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
                f"The profiler wrote {written} of {recorded} recorded windows to {self.folder}. "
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
        record.add_notes(Note("profiler_error", tr("The profiler reported: {line}", line=line)) for line in reported)
        write_record(folder, record)
