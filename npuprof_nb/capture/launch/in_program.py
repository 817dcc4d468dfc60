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
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import torch

from npuprof_nb.capture.launch.program import PROBLEM_FILE, SETTINGS_VARIABLE
from npuprof_nb.capture.shield import replaced
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.settings import options_from


def arm() -> None:
    if SETTINGS_VARIABLE in os.environ:
        _Program(json.loads(os.environ[SETTINGS_VARIABLE])).wait_for_work()


class _Program:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._tool = settings["tool"]
        self._options = options_from(settings)
        self._waiting = ExitStack()
        self._begun = False
        self._session: Any = None
        self._automatic: Any = None

    def wait_for_work(self) -> None:
        call, zero_grad = torch.nn.Module._call_impl, torch.optim.Optimizer.zero_grad

        def first_call(module: Any, /, *arguments: Any, **options: Any) -> Any:
            return (torch.nn.Module._call_impl if self._begin() else call)(module, *arguments, **options)

        def first_zero_grad(*arguments: Any, **options: Any) -> None:
            self._begin()
            zero_grad(*arguments, **options)

        self._waiting.enter_context(replaced(torch.nn.Module, "_call_impl", first_call))
        self._waiting.enter_context(replaced(torch.optim.Optimizer, "zero_grad", first_zero_grad))

    def _begin(self) -> bool:
        """Whether the capture has begun just now."""
        from npuprof_nb.capture.module_ranges import is_compiling

        if self._begun or is_compiling():
            return False
        if threading.current_thread() is not threading.main_thread() or torch.utils.data.get_worker_info():
            return False
        self._begun = True
        self._waiting.close()
        if self._tool == "torch":
            self._start_session()
        else:
            self._mark_for_the_tool()
        return True

    def _mark_for_the_tool(self) -> None:
        from npuprof_nb.capture.module_ranges import mark_modules

        operators = (
            torch.autograd.profiler.emit_nvtx() if self._tool == "nsys" and torch.cuda.is_available() else nullcontext()
        )
        self._waiting.enter_context(operators)
        self._waiting.enter_context(mark_modules())
        atexit.register(self._waiting.close)

    def _start_session(self) -> None:
        from npuprof_nb.capture.backends.base import global_rank
        from npuprof_nb.capture.recorder import add_hooks
        from npuprof_nb.capture.session import Session

        if self._options.records_rank(global_rank() or 0):
            self._session = Session(self._options)
            self._automatic = add_hooks(self._session, self._options)
            self._session.restart_clock()
            # A child of multiprocessing ends without running atexit.
            atexit.register(self._finish)
            multiprocessing.util.Finalize(None, self._finish, exitpriority=100)

    def _finish(self) -> None:
        if not self._session.is_running:
            return
        try:
            self._automatic.flush()
            self._session.finish(getattr(sys, "last_type", None))
        except CaptureError as error:
            Path(self._options.dir, PROBLEM_FILE.format(os.getpid())).write_text(str(error))
