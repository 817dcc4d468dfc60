"""The kit's part inside a program that ``npuprof run`` launched.

The capture starts with a process's first work. By then it has chosen its device and knows its rank, and launchers and
data loaders are left alone. Only the allocator's history starts earlier, as the process opens a card. The launching
process parses the result.
"""

from __future__ import annotations

import atexit
import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from npuprof_nb.capture.backends.base import Backend, global_rank
from npuprof_nb.capture.launch.card_opening import await_card_opening
from npuprof_nb.capture.launch.first_work import FirstWork, await_first_work_of_each_fork
from npuprof_nb.capture.launch.guarded_capture import GuardedCapture
from npuprof_nb.capture.launch.reports import SETTINGS_VARIABLE, Report, write_report
from npuprof_nb.model.settings import options_from


def arm() -> None:
    """Have the capture start with the first work of this process, and of each that is forked from it."""
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    _Program(settings)


class _Program:
    """Waits for a process's first work, and then records it, or marks its modules for an outside tool."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._options = options_from(settings)
        self._marks_operators = settings["marks_operators"]
        self._history_only = settings["history_only"]
        self._capture: GuardedCapture | None = None
        if settings["marks_only"]:
            FirstWork(self._mark_for_the_tool, self._options.backend)
            return
        await_first_work_of_each_fork(self._record, self._options.backend)
        if self._options.snapshot:
            await_card_opening(self._record_history, self._options.backend)

    def _own_capture(self) -> GuardedCapture:
        """Return the capture of this process, which is not that of the one from which it was forked."""
        if self._capture is None or self._capture.pid != os.getpid():
            self._capture = GuardedCapture(self._options, history_only=self._history_only)
        return self._capture

    def _record_history(self, backend: type[Backend]) -> None:
        rank = global_rank()
        if rank is None or self._options.records_rank(rank):  # It may learn its rank only later.
            self._own_capture().card_is_opening(backend)

    def _record(self) -> None:
        if self._options.records_rank(global_rank() or 0):
            self._own_capture().start()
        elif self._options.snapshot:
            self._own_capture().cancel()

    def _mark_for_the_tool(self) -> None:
        """Mark modules until the program exits, and operators too where the tool wants them."""
        from npuprof_nb.capture.module_ranges import mark_modules

        marks = ExitStack()
        atexit.register(marks.close)
        try:
            if self._marks_operators and torch.cuda.is_available():
                marks.enter_context(torch.autograd.profiler.emit_nvtx())
            marks.enter_context(mark_modules())
        except Exception as error:
            with suppress(OSError):
                write_report(Path(self._options.dir), Report(problem=f"{type(error).__name__}: {error}"))
