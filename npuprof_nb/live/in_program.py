"""The kit's part inside a program that ``npuprof watch`` launched.

The watch starts with a process's first work, so launchers and data loaders are left alone. It ends with the process,
or as the program starts a watch of its own.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.multiprocessing import ProcessContext

from npuprof_nb.capture.launch.first_work import await_first_work_of_each_fork
from npuprof_nb.capture.launch.reports import SETTINGS_VARIABLE, Report, write_report
from npuprof_nb.capture.launch.sudden_ends import SuddenEnds
from npuprof_nb.live.watcher import READING_S, Watcher
from npuprof_nb.model.watch_options import WatchOptions


def arm() -> None:
    """Have the steps of this process watched, and those of each that is forked from it."""
    program = _Program(json.loads(os.environ[SETTINGS_VARIABLE]))
    Watcher.before_start = program.make_way_for
    if Watcher.running:  # The program's own watch is what has imported torch.
        program.note_own_watch(Watcher.running.writer.path.parent)
    _after_each_spawn(program.has_spawned)
    await_first_work_of_each_fork(program.begin, "cpu")  # A watcher opens no device, so it need not wait for one.


def _after_each_spawn(action: Callable[[], None]) -> None:
    """Have an action run whenever ``torch.multiprocessing.spawn`` has started its workers."""
    initialize = ProcessContext.__init__

    @functools.wraps(initialize)
    def initialize_and_act(*arguments: Any, **options: Any) -> None:
        initialize(*arguments, **options)
        action()

    ProcessContext.__init__ = initialize_and_act


class _Program:
    """Starts the watcher of a process, and stops it however the process ends. A forked child inherits it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings["watch"]
        self._reports_folder = Path(settings["dir"])
        self._watcher: Watcher | None = None
        self._pid_with_own_watch: int | None = None

    def begin(self) -> None:
        """Start to watch this process, unless it has done so itself. A fault is reported, and never raised."""
        try:
            _ProcessEnd(self._stop).watch()
            if self._pid_with_own_watch != os.getpid():
                self._report(Report(pid=os.getpid()))
                self._watcher = Watcher(WatchOptions(**self._settings))
                self._watcher.start()
        except Exception as error:
            self._report(Report(problem=f"The watcher could not start. {type(error).__name__}: {error}"))

    def make_way_for(self, starting: Watcher) -> None:
        """Leave the process to a watch of the program's own. If that names no folder, it gets the command's."""
        if starting is self._watcher:
            return
        if self._watcher and self._watcher.is_running:
            self._withdraw(self._watcher)
        folder = starting.options.dir or self._settings["dir"]
        starting.options = replace(starting.options, dir=folder)
        self.note_own_watch(Path(folder))

    def has_spawned(self) -> None:
        """Stop watching a process that tried its model out and has turned out to be a launcher."""
        if self._watcher and self._watcher.is_running and not _has_trained(self._watcher):
            self._withdraw(self._watcher)

    def note_own_watch(self, folder: Path) -> None:
        """Start no watcher in this process from now on, and tell the launching process where the logs are."""
        self._pid_with_own_watch = os.getpid()
        self._report(Report(pid=os.getpid(), folder=str(folder)))

    def _stop(self, error: type[BaseException] | None) -> None:
        """Stop the watcher that is running, even the program's own, whose block a sudden end never leaves."""
        watcher = Watcher.running
        if watcher is None or not watcher.is_running:
            return
        watcher.stop(error, reading_s=0 if error else READING_S)
        if watcher is self._watcher and not error and not watcher.steps_run:  # It only launched or helped others.
            self._withdraw(watcher)

    def _withdraw(self, watcher: Watcher) -> None:
        """Stop a watcher. If its log has at most calls of a model, remove that, lest it pass for a run of its own."""
        watcher.stop()
        if not _has_trained(watcher):
            with suppress(OSError):
                watcher.writer.path.unlink()

    def _report(self, report: Report) -> None:
        with suppress(OSError):  # The launching process may be gone, or on another host.
            write_report(self._reports_folder, report)


class _ProcessEnd:
    """Calls `stop` as this process ends, with what has made it fail, if anything."""

    def __init__(self, stop: Callable[[type[BaseException] | None], None]) -> None:
        self._stop = stop
        self._pid = os.getpid()
        self._sudden_ends = SuddenEnds(self._ending)
        # What the program last tried to exit with, and after how many steps. It may have caught that, and gone on.
        self._failure: type[BaseException] | None = None
        self._failure_step: int | None = None

    def watch(self) -> None:
        """Begin to watch for the end. Only the main thread may."""
        self._sudden_ends.watch()
        for module, name in ((sys, "exit"), (os, "_exit")):
            setattr(module, name, self._noting_status(getattr(module, name)))
        atexit.register(lambda: self._ending(getattr(sys, "last_type", None)))

    def _noting_status(self, leave: Callable[..., None]) -> Callable[..., None]:
        """Wrap a function that exits. ``mp.spawn`` and Hydra call one for an error, which ``atexit`` cannot see."""

        @functools.wraps(leave)
        def note_and_leave(*arguments: Any, **options: Any) -> None:
            if threading.current_thread() is threading.main_thread():
                self._note_exit(is_failure=any((*arguments, *options.values())))
            leave(*arguments, **options)

        return note_and_leave

    def _note_exit(self, *, is_failure: bool) -> None:
        if not is_failure:
            self._failure_step = None
        elif self._failure_step != _steps_run():  # multiprocessing follows a worker's exit with one of its own.
            self._failure, self._failure_step = sys.exc_info()[0] or SystemExit, _steps_run()

    def _ending(self, cause: type[BaseException] | None) -> None:
        if os.getpid() != self._pid:
            return
        if cause is None and self._failure_step == _steps_run():
            cause = self._failure
        # After a rank has failed, its launcher terminates the others, which are often ending by then.
        with self._sudden_ends.held(), _children_unheeded(), suppress(KeyboardInterrupt):
            self._stop(cause)


@contextmanager
def _children_unheeded() -> Iterator[None]:
    """Take SIGCHLD's handler off until the block ends. A DataLoader's raises an error as its workers are terminated."""
    if os.name != "posix" or not callable(signal.getsignal(signal.SIGCHLD)):
        yield
        return
    handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)


def _has_trained(watcher: Watcher) -> bool:
    return watcher.steps_run > 0 and not watcher.steps_are_provisional


def _steps_run() -> int:
    return Watcher.running.steps_run if Watcher.running else 0
