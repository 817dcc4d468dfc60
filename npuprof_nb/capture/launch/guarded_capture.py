"""The capture in one process of a program that knows nothing of it. Whatever goes wrong is reported, never raised."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.capture.handed_over import HandedOverSession, drop_the_parents_session, has_own_profiler
from npuprof_nb.capture.launch.process_tree import own_ancestors
from npuprof_nb.capture.launch.reports import Report, write_report
from npuprof_nb.capture.launch.sudden_ends import SuddenEnds
from npuprof_nb.capture.memory.failure import failure_of
from npuprof_nb.capture.recording import Recording
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions

_OWN_PROFILER = translatable("The program has a profiler of its own, and two cannot run at once. Turn that one off.")
_NO_WORK = translatable("The profiler never started, since the program called no module, compiled code or backward.")
# For a profiler that stands in for a history. It holds every call in memory, so it cannot follow a whole program.
_MOST_STEPS = 20


class GuardedCapture:
    """Profiles from `start` until the schedule is done, the process ends, or the program starts a profiler itself.

    The allocator's history, where it is asked for, runs from `card_is_opening` until the process ends.
    """

    def __init__(self, options: CaptureOptions, *, history_only: bool) -> None:
        self.pid = os.getpid()
        self._options = options
        self._history_only = history_only
        self._recording = Recording(options, history_only=history_only, whole_program=True)
        self._report = Report(pid=self.pid, ancestors=own_ancestors())
        self._sudden_ends = SuddenEnds(self._end)
        self._is_watching = False
        self._has_worked = False
        self._is_stopping = False
        self._has_ended = False

    def card_is_opening(self, backend: type[Backend]) -> None:
        """Start the history, and have its snapshot taken however the process ends."""
        if self._has_worked or self._has_ended or self._recording.snapshot:
            return
        try:
            self._recording.card_is_opening(backend)
            self._watch_sudden_ends()
            self._began()
        except Exception as error:
            self._note_problem("The history could not start", error)
            self._send_report()

    def start(self) -> None:
        """Start the profiler and follow the steps, and have them stop however the process ends."""
        if self._has_ended:
            return
        self._has_worked = True
        with self._sudden_ends.held():
            try:
                self._watch_sudden_ends()
                self._recording.start_history()
            except Exception as error:
                self._note_problem("The history could not start", error)
                self.cancel()
                self._send_report()
                return
            self._guarded("The profiler could not start", self._start_profiler)
            if self._recording.is_running:
                self._began()
                self._guarded("The profiler could not start", self._recording.add_hooks)

    def cancel(self) -> None:
        """Record nothing, although a card has been opened."""
        self._has_ended = True
        self._sudden_ends.close()
        if self._recording.snapshot:
            self._recording.snapshot.complete()
            self._report_state()

    def _start_profiler(self) -> None:
        self._recording.start_profiler(self._start_session)

    def _start_session(self, options: CaptureOptions, folder: Path | None) -> Session:
        drop_the_parents_session()
        if has_own_profiler():
            raise CaptureError(_OWN_PROFILER)
        return HandedOverSession(options, folder, self._step, self._give_way)

    def _watch_sudden_ends(self) -> None:
        if self._is_watching or threading.current_thread() is not threading.main_thread():
            return
        self._is_watching = True
        self._sudden_ends.watch()
        if self._options.snapshot:
            self._sudden_ends.watch_exits_in_handlers(lambda error: failure_of(error) is not None)

    def _began(self) -> None:
        """Report that a part has started. The last function that is given to atexit runs first, before any of its."""
        atexit.register(lambda: self._end(getattr(sys, "last_type", None)))
        self._report.folder = self._recording.folder.name
        self._report.is_recording = True
        self._send_report()

    def _give_way(self) -> None:
        """Stop the profiler, since the program is about to start one of its own."""
        self._report.problem = self._report.problem or _OWN_PROFILER
        self._guarded("The profiler failed to stop", self._recording.end_open_step)
        self._stop_profiler()
        with suppress(Exception):
            drop_the_parents_session()

    def _step(self, end_step: Callable[[], None]) -> None:
        """End a step, and stop the profiler if that fails or was the last to record."""
        session = self._recording.session
        assert session
        with self._sudden_ends.held():
            self._guarded("The profiler failed between two steps", end_step)
            if self._history_only and session.steps_run == _MOST_STEPS and session.is_running:
                text = tr(
                    "Only the first {steps} steps were recorded. For others, give --skip-first and --active.",
                    steps=_MOST_STEPS,
                )
                session.notes.append(Note("first_steps_only", text))
                self._stop_profiler()
            elif session.is_done:
                self._stop_profiler()

    def _guarded(self, what: str, action: Callable[[], None]) -> None:
        """Do something. If it fails, report that, stop the profiler, and leave the rest of the program alone."""
        try:
            action()
        except Exception as error:
            self._note_problem(what, error)
            self._stop_profiler()
            self._report_state()

    def _note_problem(self, what: str, error: Exception) -> None:
        """Keep the first problem, since later ones follow from it."""
        if self._report.problem:
            return
        self._report.problem = f"{what}. {type(error).__name__}: {error}"
        if isinstance(error, NpuprofError):
            self._report.problem = str(error)

    def _stop_profiler(self) -> None:
        """Stop the profiler while the program goes on."""
        session = self._recording.session
        if session is None or not session.is_running or self._is_stopping:
            return
        self._is_stopping = True
        with deferred_interrupt(), self._sudden_ends.held():
            try:
                self._recording.stop_profiler(None)
            except Exception as error:
                self._note_problem("The profiler failed to stop", error)
            self._report_state()

    def _end(self, cause: type[BaseException] | None) -> None:
        """Stop all that still runs, once. `cause` is what ended the program, if it did not end by itself."""
        if self._has_ended or self.pid != os.getpid():
            return
        self._has_ended = self._is_stopping = True
        recording = self._recording
        with deferred_interrupt(), self._sudden_ends.held():
            try:
                recording.finish(cause, failure_of(sys.exc_info()[1] or getattr(sys, "last_value", None)))
            except Exception as error:
                self._note_problem("The profiler failed to stop", error)
            self._report.problem = self._report.problem or self._problem_at_the_end()
            self._report.ran_out_of_memory = recording.ran_out_of_memory
            self._report_state()
            self._sudden_ends.close()

    def _problem_at_the_end(self) -> str:
        recording = self._recording
        if not self._has_worked:
            return "" if self._history_only or recording.is_empty else _NO_WORK
        if recording.snapshot and recording.is_empty:
            return recording.snapshot.problem
        return recording.profilers_problem

    def _report_state(self) -> None:
        """Report how far the capture has come. Once it has stopped, only a snapshot's process is watched further."""
        recording = self._recording
        if not recording.is_running:
            self._report.is_recording = False
            if recording.session or recording.snapshot:
                self._report.steps_run = recording.steps_run
            if recording.is_empty:  # The folder may be gone, and another process may take its name.
                self._report.folder = None
            if recording.is_empty or not self._options.snapshot:
                self._sudden_ends.close()
        self._send_report()

    def _send_report(self) -> None:
        with suppress(OSError):  # A full disk is no reason to end the program.
            write_report(Path(self._options.dir), self._report)
