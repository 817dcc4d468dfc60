"""`record`: run a profiler around a block of code, and judge the capture by its files."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import ClassVar

from npuprof_nb import __version__
from npuprof_nb.capture.backend import Backend, resolve_backend
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.shield import deferred_interrupt, error_lines, other_profilers_refused, output_to, quote
from npuprof_nb.capture.stepping import Stepper, Tally
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.options import DEFAULT_DIR, DEFAULT_LEVEL, CaptureOptions, Schedule
from npuprof_nb.profile import Profile, load
from npuprof_nb.progress import tell
from npuprof_nb.readers.record import Record, write_record


def _backend_class(name: str) -> type[Backend]:
    if name == "npu":
        from npuprof_nb.capture.npu import NpuBackend

        return NpuBackend
    from npuprof_nb.capture.kineto import CpuBackend, CudaBackend

    return CudaBackend if name == "cuda" else CpuBackend


class Recorder:
    """One capture. Call `step` after each iteration, and read `result` after the block."""

    _running: ClassVar[Recorder | None] = None
    _newest: ClassVar[Profile | None] = None

    def __init__(self, options: CaptureOptions, *, progress: bool = True) -> None:
        self._options = options
        self._progress = progress
        self._stepper = Stepper(options.schedule)
        self._id = uuid.uuid4().hex
        self._log: list[str] = []
        self._records: dict[Path, Record] = {}
        self._result: Profile | None = None
        self._why_no_result = "The capture has not ended. Read prof.result after the `with` block, or in the next cell."
        self._used = False
        self._hooks = ExitStack()

    @property
    def result(self) -> Profile:
        """The Profile of the finished capture."""
        if self._result is None:
            raise CaptureError(self._why_no_result)
        return self._result

    def step(self) -> None:
        """End the current step. Once the capture is over, this does nothing."""
        if Recorder._running is not self:
            return
        elapsed_us = self._elapsed_us()
        if self._stepper.next == self._stepper.here:
            self._backend.profiler.step()
            self._stepper.end_step(elapsed_us)
        else:
            with deferred_interrupt():
                self._stepper.end_step(elapsed_us)
                self._switch(self._backend.profiler.step)
        self._step_began = time.perf_counter()

    def __enter__(self) -> Recorder:
        if Recorder._running is not None:
            raise CaptureError("A capture is already running, and captures cannot be nested. Remove the inner one.")
        if self._used:
            raise CaptureError("A recorder captures once. Call npuprof_nb.record again for another capture.")
        backend = _backend_class(resolve_backend(self._options.backend))
        folder = fresh_folder(self._options.dir)
        try:
            with output_to(self._log):
                self._backend = backend(self._options, folder)
                self._device = self._backend.device()
            with deferred_interrupt():
                self._used, Recorder._running = True, self
                self._switch(self._backend.profiler.start)
                self._hooks.enter_context(other_profilers_refused(self._backend.rivals()))
        except BaseException:
            if Recorder._running is self:
                Recorder._running = None
                self._hooks.close()
                with suppress(Exception), output_to(self._log):
                    self._backend.profiler.stop()
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._step_began = time.perf_counter()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stepper.end_loop(self._elapsed_us())
        self._why_no_result = (
            f"The capture was interrupted. npuprof_nb.parse({str(self._backend.folder)!r}) resumes it."
        )
        try:
            self._stop()
            self._result = Recorder._newest = self._collect(kind)
        except NpuprofError as failure:
            self._why_no_result = str(failure)
            if error is None:
                raise
            # The user's own error comes first.
            tell(str(failure) if self._records else "Nothing was recorded. Results of earlier captures are unchanged.")
        except KeyboardInterrupt:
            tell(f"Interrupted. What was recorded is kept in {self._backend.folder}; npuprof_nb.parse on it resumes.")
            raise
        else:
            if error is not None:
                tell(f"What was recorded up to the {type(error).__name__} is in npuprof_nb.last().")

    def _elapsed_us(self) -> float:
        return (time.perf_counter() - self._step_began) * 1e6

    def _switch(self, call: Callable[[], None]) -> None:
        """Make a call in which the profiler may open or close a window."""
        with output_to(self._log):
            if self._stepper.here[1] == "active":
                self._backend.synchronize()  # Or kernels of earlier steps would spill into the window.
            call()
        self._write_records()

    def _stop(self) -> None:
        with deferred_interrupt():
            Recorder._running = None
            self._hooks.close()
            try:
                with output_to(self._log):
                    self._backend.profiler.stop()
                self._write_records()
            except Exception as error:
                raise CaptureError(f"The profiler failed to stop: {error}. {quote(self._log)}") from error

    def _write_records(self) -> None:
        """A window gets its record as it closes, so that it is whole even if the process dies later."""
        for folder, tally in zip(self._backend.windows, self._stepper.tallies, strict=False):
            if folder not in self._records:
                self._records[folder] = self._record(tally)
                write_record(folder, self._records[folder])

    def _record(self, tally: Tally) -> Record:
        schedule = self._options.schedule
        return Record(
            capture=self._id,
            backend=self._backend.name,
            level=self._options.level,
            device=self._device,
            schedule=asdict(schedule) if schedule else None,
            versions={"npuprof_nb": __version__} | self._backend.versions(),
            notes=self._backend.notes(),
            **asdict(tally),
        )

    def _collect(self, error: type[BaseException] | None) -> Profile:
        folder, stepper = self._backend.folder, self._stepper
        if len(self._records) < len(stepper.tallies):
            raise CaptureError(
                f"The profiler wrote {len(self._records)} of {len(stepper.tallies)} recorded window(s) to {folder}. "
                f"Check the disk space, and that no other profiler is running. {quote(self._log)}"
            )
        self._drop_stepless_window(failed=error is not None)
        if not self._records:
            shutil.rmtree(folder, ignore_errors=True)
            raise CaptureError(stepper.shortfall())
        newest, record = next(reversed(self._records.items()))
        record.notes += stepper.notes(error)
        record.notes += [f"The profiler reported: {line}" for line in error_lines(self._log)[:3]]
        write_record(newest, record)
        try:
            self._backend.make_readable(list(self._records), progress=self._progress)
        except CaptureError as failure:
            if not error_lines(self._log):
                raise
            raise CaptureError(f"{failure}\nThe profiler had failed while recording. {quote(self._log)}") from failure
        return load(folder)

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


def record(
    level: str = DEFAULT_LEVEL,
    *,
    schedule: Schedule | None = None,
    dir: str | os.PathLike[str] = DEFAULT_DIR,
    backend: str = "auto",
) -> Recorder:
    """Profile the code in a ``with`` block.

    Parameters
    ----------
    level
        ``L0`` records the device only. ``L1`` adds host operators, shapes and counters, and ``L2`` stacks and memory.
    schedule
        Which steps to record. Without one, the whole block is recorded.
    dir
        The folder in which each capture gets a fresh subfolder.
    backend
        ``npu``, ``cuda`` or ``cpu``. ``auto`` takes the first of these that is present.

    Examples
    --------
    >>> with record(level="L1", schedule=Schedule(skip_first=5, active=3)) as prof:  # doctest: +SKIP
    ...     for batch in loader:
    ...         train_step(batch)
    ...         prof.step()
    >>> prof.result.hotspots()  # doctest: +SKIP
    """
    return Recorder(CaptureOptions(level=level, schedule=schedule, dir=dir, backend=backend))


def last() -> Profile:
    """The newest Profile that `record` or the magic made in this process."""
    if Recorder._newest is None:
        raise CaptureError("Nothing has been captured yet. Use %%npu_profile or npuprof_nb.record, or load a folder.")
    return Recorder._newest
