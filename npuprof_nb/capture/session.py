"""One run of a profiler, from its start to the raw windows and their records on disk."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

from npuprof_nb import __version__
from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.capture.backends.base import Backend, global_rank
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.shield import deferred_interrupt, error_lines, other_profilers_refused, output_to, quote
from npuprof_nb.capture.stepping.tally import Stepper, Tally
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.record import Record, write_record


class Session:
    """Creating it starts the profiler. What is entered on `hooks` is undone before the profiler stops."""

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
        self.folder = fresh_folder(options.dir)
        try:
            with output_to(self.log):
                self._backend = backend(options, self.folder)
                self._device = self._backend.device()
            with deferred_interrupt():
                Session.running = self
                self._switch(self._backend.profiler.start)
                self.hooks.enter_context(other_profilers_refused(self._backend.rivals()))
        except BaseException:
            if self.is_running:
                with suppress(Exception):
                    self._stop()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        self.restart_clock()

    @property
    def backend(self) -> type[Backend]:
        return type(self._backend)

    @property
    def windows(self) -> list[Path]:
        return list(self._records)

    @property
    def is_running(self) -> bool:
        """False also in a forked child, such as a data loader's worker."""
        return Session.running is self and self._pid == os.getpid()

    @property
    def is_recording(self) -> bool:
        return self._stepper.here[1] == "active"

    @property
    def _is_complete(self) -> bool:
        schedule = self._options.schedule
        return schedule is not None and schedule.repeat > 0 and self._stepper.steps_run >= schedule.steps_needed

    def step(self, *, synchronize: bool = False) -> None:
        if not self.is_running or self._is_complete:
            return
        if synchronize and self.is_recording:
            self._backend.synchronize()
        elapsed_us = self._elapsed_us()
        if self._stepper.next == self._stepper.here:
            self._backend.profiler.step()
            self._stepper.end_step(elapsed_us)
        else:
            with deferred_interrupt():
                self._stepper.end_step(elapsed_us)
                self._switch(self._backend.profiler.step)
                if self._is_complete:  # The rest of the program runs untouched.
                    self.hooks.close()
        self.restart_clock()

    def restart_clock(self) -> None:
        """The kit's own time is no part of a step."""
        self._step_began = time.perf_counter()

    def finish(self, error: type[BaseException] | None) -> None:
        """Stop the profiler, and raise unless it has left a window."""
        self._stepper.end_loop(self._elapsed_us())
        self._stop()
        self._judge(error)

    def _elapsed_us(self) -> float:
        return (time.perf_counter() - self._step_began) * 1e6

    def _switch(self, call: Callable[[], None]) -> None:
        """Make a call in which the profiler may open or close a window."""
        with output_to(self.log):
            if self.is_recording:
                self._backend.synchronize()  # Or kernels of earlier steps would spill into the window.
            call()
        self._write_records()

    def _stop(self) -> None:
        with deferred_interrupt():
            Session.running = None
            self.hooks.close()
            try:
                with output_to(self.log):
                    self._backend.profiler.stop()
                self._write_records()
            except Exception as error:
                raise CaptureError(f"The profiler failed to stop: {error}. {quote(self.log)}") from error

    def _write_records(self) -> None:
        """A window gets its record as it closes, so that it is whole even if the process dies later."""
        for folder, tally in zip(self._backend.windows, self._stepper.tallies, strict=False):
            if folder not in self._records:
                self._records[folder] = self._record(tally)
                write_record(folder, self._records[folder])

    def _record(self, tally: Tally) -> Record:
        schedule = self._options.schedule
        record = Record(
            capture=self._id,
            backend=self._backend.traits.name,
            level=self._options.level,
            device=self._device,
            rank=global_rank(),
            schedule=asdict(schedule) if schedule else None,
            versions={"npuprof_nb": __version__} | self._backend.versions(),
            **asdict(tally),
        )
        record.add_notes(self._backend.notes())
        return record

    def _judge(self, error: type[BaseException] | None) -> None:
        folder, stepper = self.folder, self._stepper
        if len(self._records) < len(stepper.tallies):
            raise CaptureError(
                f"The profiler wrote {len(self._records)} of {len(stepper.tallies)} recorded window(s) to {folder}. "
                f"Check the disk space, and that no other profiler is running. {quote(self.log)}"
            )
        self._drop_stepless_window(failed=error is not None)
        if not self._records:
            shutil.rmtree(folder, ignore_errors=True)
            raise CaptureError(stepper.shortfall())
        newest, record = next(reversed(self._records.items()))
        record.add_notes(stepper.notes(error) + self.notes)
        record.add_notes(Note("profiler_error", f"The profiler reported: {line}") for line in error_lines(self.log)[:3])
        write_record(newest, record)

    def _drop_stepless_window(self, *, failed: bool) -> None:
        """The loop's last ``step()`` can open a window that then holds only what follows the loop."""
        if self._options.schedule is None or not self._records:
            return
        folder, record = next(reversed(self._records.items()))
        only = len(self._records) == 1
        cut_short = failed and (only or record.ran_on)
        lacks_its_step_call = only and record.ran_on and self._stepper.steps_run > 0
        if not (record.steps or cut_short or lacks_its_step_call):
            shutil.rmtree(folder, ignore_errors=True)
            del self._records[folder]
