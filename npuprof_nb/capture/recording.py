"""What runs during a capture: a profiler's session, the allocator's history, or both."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.capture.memory.failure import store_failure
from npuprof_nb.capture.memory.history import NO_HISTORY, backend_with_history, in_place_of_history
from npuprof_nb.capture.results import load_session, load_snapshot_alone
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.capture.stepping.follower import StepFollower, Stepped
from npuprof_nb.capture.stepping.together import SteppedTogether
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.memory_record import Failure
from npuprof_nb.readers.record import read_record, write_record

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile
    from npuprof_nb.capture.memory.snapshot import SnapshotCapture

# Starts a session with these options, in this folder or else in a fresh one.
StartSession = Callable[[CaptureOptions, Path | None], Session]
_FAILED_LATER = Note(
    "failure_after_window",
    translatable(
        "Memory ran out after the last recorded step. The memory shown as held is what was held as that step ended."
    ),
)


class Recording:
    """The parts of one capture, which share its folder and its steps. Either is kept if the other fails.

    Parameters
    ----------
    history_only
        Whether to leave the profiler out where the backend has a history.
    whole_program
        Whether the history runs until the process ends.

    Attributes
    ----------
    follower
        What ends the steps, from `add_hooks` until `finish`.
    profilers_problem
        Why the profiler gave nothing, or failed to stop.
    ran_out_of_memory
        Whether `finish` has stored such a failure.
    """

    def __init__(self, options: CaptureOptions, *, history_only: bool = False, whole_program: bool = False) -> None:
        self._options = options
        self._history_only = history_only
        self._whole_program = whole_program
        self.session: Session | None = None
        self.snapshot: SnapshotCapture | None = None
        self.follower: StepFollower | None = None
        self.profilers_problem = ""
        self.ran_out_of_memory = False

    @property
    def folder(self) -> Path:
        """The capture's folder, once it has started."""
        part = self.snapshot or self.session
        assert part
        return part.folder

    @property
    def is_running(self) -> bool:
        """Whether any part has yet to be stopped by this process."""
        return any(part and part.is_running for part in (self.session, self.snapshot))

    @property
    def is_empty(self) -> bool:
        """Whether there is neither a window nor a snapshot on disk."""
        return not self._windows and not self._has_snapshot

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended."""
        if self.snapshot:
            return self.snapshot.steps.steps_run
        return self.session.steps_run if self.session else 0

    @property
    def _windows(self) -> list[Path]:
        return self.session.windows if self.session else []

    @property
    def _has_snapshot(self) -> bool:
        return self.snapshot is not None and self.snapshot.is_taken

    def start(self) -> None:
        """Start all that the options ask for, or nothing if a part fails."""
        try:
            self.start_history()
            self.start_profiler()
        except BaseException:
            if self.snapshot:
                self.snapshot.complete()
            raise

    def start_history(self) -> None:
        """Start the history if it is asked for and the backend has one, unless the opening of a card has done that."""
        if self.snapshot:
            self.snapshot.note_rank()
        elif self._options.snapshot and (backend := backend_with_history(self._options)):
            self._snapshot_of(backend).history.start_with_the_card()

    def card_is_opening(self, backend: type[Backend]) -> None:
        """Start the history from within torch's opening of a card."""
        self._snapshot_of(backend).history.start()

    def _snapshot_of(self, backend: type[Backend]) -> SnapshotCapture:
        from npuprof_nb.capture.memory.snapshot import SnapshotCapture  # It imports torch.

        self.snapshot = SnapshotCapture(self._options, backend, whole_program=self._whole_program)
        return self.snapshot

    def start_profiler(self, start_session: StartSession = Session) -> None:
        """Start the profiler, if it is to run. Where a snapshot has no history, it stands in for that."""
        if self.snapshot:
            if not self._history_only:
                self.session = start_session(self._options, self.snapshot.folder)
        elif self._options.snapshot:
            self._options = in_place_of_history(self._options)
            self.session = start_session(self._options, None)
            self.session.notes.append(NO_HISTORY.rewritten(tr))
        else:
            self.session = start_session(self._options, None)

    def add_hooks(self, models: Iterable[object] = ()) -> None:
        """Mark modules and end steps, as the options ask. With a history, steps go on after the schedule."""
        session = self.session
        if session and self._options.modules:
            from npuprof_nb.capture.module_ranges import ModuleRanges

            ranges = ModuleRanges(session.backend, models, enabled=lambda: session.is_recording)
            session.hooks.enter_context(ranges.installed())
        if self.snapshot:
            stepped: Stepped = SteppedTogether(self.snapshot.steps, session) if session else self.snapshot.steps
            follower = self.snapshot.backend.step_follower()(stepped, self._options.step)
            self.follower = self.snapshot.hooks.enter_context(follower)
        elif session:
            self.follower = session.hooks.enter_context(session.step_follower(session, self._options.step))
        if session:
            session.restart_clock()

    def end_open_step(self) -> None:
        """End a step that is due or still open, as the profiler or the history is about to stop."""
        if self.follower and self.is_running:
            self.follower.flush()

    def stop_profiler(self, cause: type[BaseException] | None) -> None:
        """Stop the profiler, if it is running. `cause` is what ended the profiled code. The history goes on."""
        session = self.session
        if session is None or not session.is_running:
            return
        if self.follower:
            session.notes += self.follower.notes()
        session.finish(cause)

    def finish(self, cause: type[BaseException] | None, failure: Failure | None) -> None:
        """Stop every part, and store the failure. A profiler's error is raised only where there is no snapshot.

        After running out of memory the snapshot comes first, since stopping a profiler may then crash or hang.
        Otherwise it comes last, so that the seconds that it takes are in no window.
        """
        is_in_a_window = bool(self.session and self.session.is_running and self.session.is_recording)
        try:
            try:
                if failure:
                    self._take_snapshot(failure)
                self.end_open_step()
            finally:
                self.stop_profiler(cause)
        except Exception as error:
            self._take_snapshot(failure)
            if not self._has_snapshot:
                raise
            self.profilers_problem = str(error)
        finally:
            self._take_snapshot(failure)
            if self.snapshot and self.snapshot.is_running:
                self.snapshot.complete(self.follower.notes() if self.follower else ())
            self.follower = None
            self._store(failure, is_in_a_window=is_in_a_window)

    def _take_snapshot(self, failure: Failure | None) -> None:
        """Take the snapshot, unless that has been tried."""
        snapshot = self.snapshot
        if snapshot and snapshot.is_running and not snapshot.is_taken and not snapshot.problem:
            with deferred_interrupt():
                snapshot.take(failure)

    def _store(self, failure: Failure | None, *, is_in_a_window: bool) -> None:
        """Without a snapshot, have the last window say why, and hold the failure if it has recorded memory."""
        if self.snapshot and self.snapshot.is_taken:
            self.ran_out_of_memory = self.snapshot.failure is not None
            return
        if not self._windows:
            return
        window = self._windows[-1]
        notes = [Note("snapshot_missing", tr(self.snapshot.problem))] if self.snapshot else []
        with suppress(OSError):
            if failure and self._options.preset.memory:
                store_failure(window, failure)
                self.ran_out_of_memory = True
                if not is_in_a_window:
                    notes.append(_FAILED_LATER.rewritten(tr))
            if notes and (record := read_record(window)):
                record.add_notes(notes)
                write_record(window, record)

    def load(self, *, progress: bool) -> Profile:
        """Return the Profile of a finished recording. It is the snapshot alone if the profiler has given nothing."""
        if self.session and not self.profilers_problem:
            try:
                return load_session(self.session, progress=progress)
            except NpuprofError as error:
                if not self._has_snapshot:
                    raise
                self.profilers_problem = str(error)
        assert self.snapshot
        if not self.snapshot.is_taken:
            raise CaptureError(self.snapshot.problem)
        return load_snapshot_alone(self.folder, self.profilers_problem)
