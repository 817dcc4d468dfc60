"""MindSpore's profiler, driven so that it leaves only whole windows, and the process's settings as they were.

It logs its errors instead of raising them, and keeps its settings in one object that all profilers of a process share.
"""

from __future__ import annotations

import _thread
import logging
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from npuprof_nb.capture.shield import replaced
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.folders import MINDSPORE_SUFFIX
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.schedule import Phase, Schedule, position
from npuprof_nb.readers.step_times import StepTime, write_step_times

# MindSpore gives kernels their step ids only under a schedule of its own class, so a capture of everything gets this.
_ENDLESS = Schedule(warmup=0, active=sys.maxsize)


def compiler_module() -> Any:
    """Return MindSpore's module with ``jit`` and its executors, which has moved between releases."""
    import mindspore

    return sys.modules[mindspore.jit.__module__]


def wait_for_operators() -> None:
    """Wait for the operators that are queued. Even on the CPU, PyNative runs them on another thread."""
    compiler_module()._pynative_executor.sync()


@contextmanager
def log_printed() -> Iterator[None]:
    """Have MindSpore's log go to stdout, from where the session collects it, and not to the user."""
    from mindspore import log

    logger = log._get_logger()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("[%(levelname)s] %(message)s"))
    with replaced(logger, "handlers", [handler]):
        yield


@contextmanager
def _interrupts_survived() -> Iterator[None]:
    """In a Jupyter kernel, take SIGTERM for an interrupt until the block ends.

    Each backward pass and each run of a graph installs MindSpore's own handler of Ctrl-C, which sends the process
    SIGTERM. That would end the kernel, and lose the window. Elsewhere SIGTERM may well mean what it says.
    """
    is_in_kernel = "ipykernel.kernelapp" in sys.modules and threading.current_thread() is threading.main_thread()
    if not is_in_kernel or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: _thread.interrupt_main())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class MindSporeProfiler:
    """Follows a schedule, and adds each window that closes to `windows`.

    Parameters
    ----------
    arguments
        What to record, as keywords of ``mindspore.profiler.profile``.

    Attributes
    ----------
    notes
        Notes on what went wrong as it stopped.
    """

    def __init__(self, schedule: Schedule | None, folder: Path, windows: list[Path], arguments: dict[str, Any]) -> None:
        from mindspore import profiler
        from mindspore.profiler.common.profiler_context import ProfilerContext

        _require_free_profiler(folder)
        self.notes: list[Note] = []
        self._schedule = schedule or _ENDLESS
        self._folder = folder
        self._windows = windows
        self._guards = ExitStack()
        self._context = ProfilerContext()
        self._settings: dict[str, Any] = {}
        with self._own_settings():
            self._context.__init__()  # It still has the target, card and rank of its first use.
            self._context.on_trace_ready_output_path = str(folder)
            self._profile = profiler.profile(
                start_profile=False,
                schedule=profiler.schedule(**asdict(self._schedule)),
                on_trace_ready=self._window_closed,
                **arguments,
            )

    def start(self) -> None:
        """Begin step 0."""
        self._guards.enter_context(_interrupts_survived())
        with self._own_settings():
            self._profile.start()

    def step(self) -> None:
        """End the current step, and begin the next."""
        with self._own_settings():
            self._profile.step()

    def stop(self) -> None:
        """Close the open window, and delete the folder of one that was still warming up."""
        with self._guards, self._own_settings():
            if self._phase == "active":
                self._end_last_step()
            self._profile.stop()
            if self._phase == "warmup" and self._context.ascend_ms_dir:
                shutil.rmtree(self._context.ascend_ms_dir, ignore_errors=True)

    @property
    def _phase(self) -> Phase:
        return position(self._schedule, self._profile.step_num).phase

    @contextmanager
    def _own_settings(self) -> Iterator[None]:
        """Put this profiler's settings in place for one of its calls, since creating any other overwrites them."""
        users_settings = dict(vars(self._context))
        vars(self._context).update(self._settings)
        try:
            with log_printed():
                yield
        finally:
            self._settings = dict(vars(self._context))
            vars(self._context).update(users_settings)

    def _end_last_step(self) -> None:
        """Wait for the operators. Within MindSpore's own stop, one that fails would leave the profiler running."""
        try:
            wait_for_operators()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            self.notes.append(
                Note("operator_failed", tr("An operator failed after its call had returned: {reason}", reason=reason))
            )

    def _window_closed(self, _: Any) -> None:
        """Add the window, which MindSpore's parser is to read once the capture has ended."""
        self._windows.append(Path(self._context.ascend_ms_dir))


class StepTimingProfiler(MindSporeProfiler):
    """The profiler on the CPU, where MindSpore marks no steps. They are timed here, on the clock that it uses."""

    def start(self) -> None:
        """Begin step 0."""
        self._steps: list[StepTime] = []
        super().start()
        self._began_ns = time.time_ns()

    def step(self) -> None:
        """End the current step, whose operators have all run, and begin the next."""
        self._keep_step()
        super().step()
        self._began_ns = time.time_ns()

    def _end_last_step(self) -> None:
        super()._end_last_step()
        self._keep_step()

    def _keep_step(self) -> None:
        if self._phase == "active":
            self._steps.append(StepTime(self._profile.step_num, self._began_ns, time.time_ns()))

    def _window_closed(self, _: Any) -> None:
        """Add the window with its steps. It is renamed, since the next could get its name within one millisecond."""
        window = self._folder / f"window_{len(self._windows)}{MINDSPORE_SUFFIX}"
        steps, self._steps = self._steps, []
        try:
            Path(self._context.ascend_ms_dir).rename(window)
            write_step_times(window, steps)
        except OSError as error:  # Raising would keep MindSpore from clearing its state.
            print(f"[ERROR] {error}")
        else:
            self._windows.append(window)


def _require_free_profiler(folder: Path) -> None:
    """Raise where MindSpore's profiler would record nothing into this folder."""
    from mindspore.profiler.common.exceptions.exceptions import ProfilerPathErrorException
    from mindspore.profiler.common.path_manager import PathManager
    from mindspore.profiler.profiler_interface import ProfilerInterface

    if ProfilerInterface.is_initialized:
        raise CaptureError("MindSpore's profiler is already running, and two cannot run at once. Stop that one first.")
    try:
        PathManager.check_input_directory_path(str(folder))
    except ProfilerPathErrorException as error:
        raise CaptureError(
            f"MindSpore refuses the folder {folder.parent}. Pass --dir a path made of letters, digits, spaces and "
            ". _ - only."
        ) from error
