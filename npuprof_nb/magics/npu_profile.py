"""``%%npu_profile`` and ``%%npu_memory``: parse the flags, run the cell under a recorder, and present the result."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import cell_magic, magics_class, no_var_expand
from IPython.display import display

from npuprof_nb.capture.recorder import Recorder
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.magics.cell import Cell
from npuprof_nb.magics.parsing import PARSERS, documented, parse_line, scheduled_by
from npuprof_nb.magics.results import cell_value, plain_errors, present
from npuprof_nb.magics.settings import WithSettings
from npuprof_nb.model.options import HISTORY_OPTIONS, CaptureOptions, refuse_endless_loop
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import options_from

# How IPython begins the call that it makes of a magic, and what a cell that awaits gets in its place.
_CALL = re.compile(r"get_ipython\(\)\.run_cell_magic\((?='npu_(profile|memory|watch)', )")
_AWAITED_CALL = "await get_ipython().magics_manager.registry['NpuProfile'].profile_awaiting("
_AWAITED_WATCH = "await get_ipython().magics_manager.registry['NpuWatch'].watch_awaiting("
_ABSENT = object()


class _Capture:
    """The recorder around a cell, with ``prof`` and the result placed in the user's namespace."""

    def __init__(
        self,
        namespace: dict[str, Any],
        flags: dict[str, Any],
        defaults: dict[str, Any],
        cell: Cell,
        *,
        history_only: bool,
    ) -> None:
        planned = scheduled_by(flags.get("schedule"), namespace)
        if "panel" in planned or flags["no_config"]:  # A panel states every option, so %config has nothing to add.
            defaults = {}
        if history_only:
            defaults = {name: defaults.get(name) for name in HISTORY_OPTIONS} | {"snapshot": True}
        options = options_from(defaults, planned, flags)
        self._loops = flags.get("loop")
        if self._loops is None:
            self._loops = planned.get("loop", False)
        self._run_count = 1
        if self._loops:
            _refuse_conflicts_with_loop(options, cell)
            schedule = options.schedule or Schedule()
            options = replace(options, step="manual", schedule=schedule)
            self._run_count = schedule.steps_needed
        elif cell.calls_step and options.step == "auto":
            options = replace(options, step="manual")
        self._namespace = namespace
        self._flags = flags
        self._history_only = history_only
        self._recorder = Recorder(
            options,
            progress=not flags["quiet"],
            models=list(namespace.values()),
            history_only=history_only,
            show=(lambda _: None) if flags["quiet"] else display,
        )

    def runs(self) -> Iterator[None]:
        """Yield once for each time that the cell is to run. Under ``--loop``, each run ends a step."""
        for _ in range(self._run_count):
            yield
            if self._loops:
                self._recorder.step()

    def __enter__(self) -> None:
        self._earlier_prof = self._namespace.get("prof", _ABSENT)
        with plain_errors():
            self._namespace["prof"] = self._recorder.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with plain_errors():
            try:
                self._recorder.__exit__(kind, error, traceback)
            finally:
                self._leave_variables()
            if error is None:
                present(self._recorder.result, quiet=self._flags["quiet"], memory_only=self._history_only)

    def _leave_variables(self) -> None:
        """Give back a variable of the user's own that was named ``prof``, and store the result for ``-o``."""
        was_users_own = self._earlier_prof is not _ABSENT and not isinstance(self._earlier_prof, Recorder)
        is_still_the_recorder = self._namespace.get("prof") is self._recorder
        if was_users_own and is_still_the_recorder:
            self._namespace["prof"] = self._earlier_prof
        if self._flags["output"]:
            with suppress(CaptureError):  # Without a result, the variable stays as it was.
                self._namespace[self._flags["output"]] = self._recorder.result


def _refuse_conflicts_with_loop(options: CaptureOptions, cell: Cell) -> None:
    refuse_endless_loop(options)
    if cell.calls_step:
        raise OptionError("With --loop each run of the cell is a step. Remove prof.step(), or --loop.")


@magics_class
class NpuProfile(WithSettings):
    """``%%npu_profile`` and ``%%npu_memory``, and the defaults of their flags."""

    @no_var_expand
    @cell_magic
    @documented(PARSERS["%%npu_profile"])
    def npu_profile(self, line: str, cell: str) -> Any:
        """Profile a cell, and show what bounds its steps.

        Usage::

            %%npu_profile --level L1 --skip-first 5 --active 3 -o p
            for batch in loader:
                train_step(batch)

        A step ends at ``prof.step()`` if the cell calls it, and else after each optimizer step. The cell runs as it
        would without the magic. The result is also in ``npuprof_nb.last()``. A flag's value may use ``{expression}``
        or ``$name``, and ``%config NpuProfile`` sets defaults.
        """
        __tracebackhide__ = True
        return self._run("npu_profile", line, cell)

    @no_var_expand
    @cell_magic
    @documented(PARSERS["%%npu_memory"])
    def npu_memory(self, line: str, cell: str) -> Any:
        """Record a cell's allocations, and show who holds the memory, or why it ran out.

        Usage::

            %%npu_memory -o p
            for batch in loader:
                train_step(batch)

        On a card only the allocator's history is recorded, and on the CPU the profiler runs with call stacks and
        memory. Steps end as in ``%%npu_profile``. The result is also in ``npuprof_nb.last()``. A cell that runs out of
        memory keeps its result, and still fails with its own error.
        """
        __tracebackhide__ = True
        return self._run("npu_memory", line, cell)

    def _run(self, magic: str, line: str, cell: str) -> Any:
        __tracebackhide__ = True
        capture, body = self._prepare(magic, line, cell)
        if body.awaits:
            raise UsageError(f"A cell that uses await needs %%{magic} on its first line, above any other magic.")
        with capture:
            for _ in capture.runs():
                value = body.run()
        return cell_value(value, cell)

    async def profile_awaiting(self, magic: str, line: str, cell: str) -> Any:
        """Do as the magic of this name does, for a cell that awaits. `route_awaiting_cell` sends such cells here."""
        __tracebackhide__ = True
        capture, body = self._prepare(magic, line, cell)
        with capture:
            for _ in capture.runs():
                value = await body.run_awaiting()
        return cell_value(value, cell)

    def _prepare(self, magic: str, line: str, cell: str) -> tuple[_Capture, Cell]:
        """Check the flags and compile the cell, before any profiler starts."""
        __tracebackhide__ = True
        namespace = self.shell.user_ns
        with plain_errors():
            flags, _ = parse_line(f"%%{magic}", line, namespace)
            try:
                body = Cell(self.shell, f"%%{magic} {line}", cell)
            except SyntaxError as error:
                raise error.with_traceback(None) from None
            return _Capture(namespace, flags, self.defaults(), body, history_only=magic == "npu_memory"), body

    def route_awaiting_cell(self, lines: list[str]) -> list[str]:
        """Return a cell's lines, with a call of a magic changed to one of its awaiting twin if its body awaits.

        It is an input transformer of the shell, since a magic itself cannot await.
        """
        call = _CALL.match("".join(lines))
        if call is None:
            return lines
        rest_of_call = call.string[call.end() :]  # The name, the line and the body as literals, and the closing bracket
        try:
            *_, body = ast.literal_eval(f"({rest_of_call}")
            awaits = self.shell.should_run_async(body, transformed_cell=self.shell.transform_cell(body))
        except (SyntaxError, ValueError):
            return lines
        if not awaits:
            return lines
        if call[1] == "watch":
            return [_AWAITED_WATCH + rest_of_call]
        return [_AWAITED_CALL + rest_of_call]
