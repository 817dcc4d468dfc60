"""The kit's part inside a program that ``npuprof run`` launched.

The capture starts when the first module or optimizer runs. By then the process has chosen its device and knows its
rank, and launchers and data loaders, which run neither, are left alone. The launching process parses the result.
"""

from __future__ import annotations

import atexit
import json
import multiprocessing.util
import os
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from npuprof_nb.capture.launch.program import PROBLEM_FILE, SETTINGS_VARIABLE, TORCH_TOOL
from npuprof_nb.capture.shield import replaced
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.settings import options_from

# High, so that the capture is written before multiprocessing runs its own finalizers.
_EXIT_PRIORITY = 100


def arm() -> None:
    """Have the capture start with the program's first work, if ``npuprof run`` has passed settings to this process."""
    if SETTINGS_VARIABLE in os.environ:
        settings = json.loads(os.environ[SETTINGS_VARIABLE])
        _Program(settings).wait_for_work()


class _Program:
    """The capture in one process: waiting for work, starting, and finishing at exit."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._tool = settings["tool"]
        self._options = options_from(settings)
        # First the patches that wait for work. Under an outside tool, then the marks that are made for it.
        self._patches = ExitStack()
        self._has_begun = False
        self._session: Any = None
        self._optimizer_steps: Any = None

    def wait_for_work(self) -> None:
        """Patch torch so that the first call of a module, or of an optimizer's ``zero_grad``, begins the capture."""
        original_call = torch.nn.Module._call_impl
        original_zero_grad = torch.optim.Optimizer.zero_grad

        def first_call(module: Any, /, *arguments: Any, **options: Any) -> Any:
            if self._begin():  # This patch is gone, and the wrapper that marks modules may have taken its place.
                return torch.nn.Module._call_impl(module, *arguments, **options)
            return original_call(module, *arguments, **options)

        def first_zero_grad(*arguments: Any, **options: Any) -> None:
            self._begin()
            original_zero_grad(*arguments, **options)

        self._patches.enter_context(replaced(torch.nn.Module, "_call_impl", first_call))
        self._patches.enter_context(replaced(torch.optim.Optimizer, "zero_grad", first_zero_grad))

    def _begin(self) -> bool:
        """Begin the capture if this is the program's own first work, and return whether it began just now."""
        from npuprof_nb.capture.torch_patches import is_compiling

        if self._has_begun or is_compiling():
            return False
        if threading.current_thread() is not threading.main_thread() or torch.utils.data.get_worker_info():
            return False
        self._has_begun = True
        self._patches.close()  # Before the capture patches the same method, or closing would undo that too.
        if self._tool == TORCH_TOOL:
            self._start_session()
        else:
            self._mark_for_the_tool()
        return True

    def _mark_for_the_tool(self) -> None:
        """Mark modules for msprof or nsys until the program exits, and for nsys operators too."""
        from npuprof_nb.capture.module_ranges import mark_modules

        if self._tool == "nsys" and torch.cuda.is_available():
            self._patches.enter_context(torch.autograd.profiler.emit_nvtx())
        self._patches.enter_context(mark_modules())
        atexit.register(self._patches.close)

    def _start_session(self) -> None:
        """Start the profiler if this rank is to record, and have it stop when the process exits."""
        from npuprof_nb.capture.backends.base import global_rank
        from npuprof_nb.capture.recorder import add_hooks
        from npuprof_nb.capture.session import Session

        if not self._options.records_rank(global_rank() or 0):
            return
        self._session = Session(self._options)
        self._optimizer_steps = add_hooks(self._session, self._options)
        self._session.restart_clock()
        atexit.register(self._finish)
        # A child of multiprocessing ends without running atexit.
        multiprocessing.util.Finalize(None, self._finish, exitpriority=_EXIT_PRIORITY)

    def _finish(self) -> None:
        """Stop the profiler, once. A failure is left in a file, for the launching process to report."""
        if not self._session.is_running:
            return
        uncaught_error = getattr(sys, "last_type", None)
        try:
            self._optimizer_steps.flush()
            self._session.finish(uncaught_error)
        except CaptureError as error:
            Path(self._options.dir, PROBLEM_FILE.format(os.getpid())).write_text(str(error))
