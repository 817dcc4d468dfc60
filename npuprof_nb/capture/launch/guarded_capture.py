"""The capture in one process of a program that knows nothing of it. Whatever goes wrong is reported, never raised."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any
from weakref import WeakSet

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.launch.process_tree import own_ancestors
from npuprof_nb.capture.launch.reports import Report, write_report
from npuprof_nb.capture.launch.sudden_ends import SuddenEnds
from npuprof_nb.capture.recorder import add_hooks
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import deferred_interrupt, replaced
from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.model.options import CaptureOptions

_OWN_PROFILER = "The program has a profiler of its own, and two cannot run at once. Turn that one off."
# Those that the kit has made, in this process or before it was forked
_kits_profilers: WeakSet[Any] = WeakSet()


class GuardedCapture:
    """Records from `start` until the schedule is done, the process ends, or the program starts a profiler itself."""

    def __init__(self, options: CaptureOptions) -> None:
        self._options = options
        self._report = Report(pid=os.getpid(), ancestors=own_ancestors())
        self._sudden_ends = SuddenEnds(self._finish)
        self._session: _HandedOverSession | None = None
        self._follower: StepFollower | None = None
        self._is_finishing = False

    def start(self) -> None:
        """Start the profiler, and have it stop however the process ends."""
        with self._sudden_ends.held():
            try:
                self._sudden_ends.watch()
                self._start()
            except Exception as error:
                self._fail("The profiler could not start", error)

    def _start(self) -> None:
        _drop_the_parents_session()
        if _has_own_profiler():
            raise CaptureError(_OWN_PROFILER)
        session = self._session = _HandedOverSession(self._options, self._step, self._give_way)
        atexit.register(lambda: self._finish(getattr(sys, "last_type", None)))
        self._report.folder = session.folder.name
        self._report.is_recording = True
        self._send_report()
        self._follower = add_hooks(session, self._options)
        session.restart_clock()

    def _give_way(self) -> None:
        """End the capture, since the program is about to start a profiler of its own."""
        self._report.problem = self._report.problem or _OWN_PROFILER
        self._finish(None)
        with suppress(Exception):
            _drop_the_parents_session()

    def _step(self, end_step: Callable[[], None]) -> None:
        """End a step, and the capture too if that fails or completes the schedule."""
        assert self._session
        with self._sudden_ends.held():
            try:
                end_step()
            except Exception as error:
                self._fail("The profiler failed between two steps", error)
            if self._session.is_done:
                self._finish(None)

    def _fail(self, what: str, error: Exception) -> None:
        """Report a failure, and leave the rest of the program alone."""
        self._note_problem(what, error)
        self._finish(None)
        self._send_report()
        self._sudden_ends.close()

    def _note_problem(self, what: str, error: Exception) -> None:
        """Keep the first problem, since later ones follow from it."""
        if self._report.problem:
            return
        self._report.problem = f"{what}. {type(error).__name__}: {error}"
        if isinstance(error, NpuprofError):
            self._report.problem = str(error)

    def _finish(self, cause: type[BaseException] | None) -> None:
        """Stop the profiler, once. `cause` is what ended the program, if it did not end by itself."""
        session = self._session
        if session is None or not session.is_running or self._is_finishing:
            return
        self._is_finishing = True
        with deferred_interrupt(), self._sudden_ends.held():
            try:
                if self._follower:
                    self._follower.flush()
                    session.notes += self._follower.notes()
                session.finish(cause)
            except Exception as error:
                self._note_problem("The profiler failed to stop", error)
            if not session.windows:  # The folder may be gone, and another process may take its name.
                self._report.folder = None
            self._report.steps_run = session.steps_run
            self._report.is_recording = False
            self._send_report()
            self._sudden_ends.close()

    def _send_report(self) -> None:
        with suppress(OSError):  # A full disk is no reason to end the program.
            write_report(Path(self._options.dir), self._report)


class _HandedOverSession(Session):
    """A session that hands the ending of each step to `guard`, and calls `give_way` before another profiler starts."""

    def __init__(
        self, options: CaptureOptions, guard: Callable[[Callable[[], None]], None], give_way: Callable[[], None]
    ) -> None:
        self._guard = guard
        self._give_way = give_way
        super().__init__(options)

    @property
    def is_inherited(self) -> bool:
        """Whether it was running in the process from which this one was forked."""
        return Session.running is self and not self.is_running

    def step(self, *arguments: Any, **options: Any) -> None:
        """End the current step, within the guard."""
        end_step = super().step
        self._guard(lambda: end_step(*arguments, **options))

    def start_over(self) -> None:
        """Begin the steps again, within the guard."""
        self._guard(super().start_over)

    @contextmanager
    def _rivals_kept_out(self) -> Iterator[None]:
        """Give way to another profiler, where a plain session would raise an error in the program."""
        _kits_profilers.add(self._backend.profiler)
        methods = [(Session, "__init__"), *product(self._backend.rivals(), ("start", "__enter__"))]
        with ExitStack() as patches:
            for owner, name in methods:
                if hasattr(owner, name):
                    patches.enter_context(replaced(owner, name, self._after_giving_way(getattr(owner, name))))
            yield

    def _after_giving_way(self, start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_alone(*arguments: Any, **options: Any) -> Any:
            self._give_way()
            return start(*arguments, **options)

        return start_alone


def _drop_the_parents_session() -> None:
    """Stop the copy of a profiler that this process got by being forked."""
    session = Session.running
    if not isinstance(session, _HandedOverSession) or not session.is_inherited:
        return
    if session.backend.traits.has_device:
        raise CaptureError(
            "It was forked from a process that had opened the device, so it cannot use that. Start it with spawn."
        )
    session.abandon()


def _has_own_profiler() -> bool:
    """Return whether the program has made a profiler. One that waits for its window shows in no other way."""
    extensions = [backend.torch_extension for backend in BACKENDS.values() if backend.torch_extension]
    packages = [sys.modules.get(f"{package}.profiler") for package in ("torch", *extensions)]
    classes = tuple(package.profile for package in packages if package)
    return any(issubclass(type(each), classes) and each not in _kits_profilers for each in gc.get_referrers(*classes))
