"""``%%npu_watch``: run a cell under a watch, and leave the watch in a variable."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from npuprof_nb.errors import OptionError
from npuprof_nb.live.flags import options_from_flags
from npuprof_nb.magics.cell import Cell
from npuprof_nb.magics.parsing import PARSERS, documented, parse_line
from npuprof_nb.magics.results import cell_value, plain_errors
from npuprof_nb.support.progress import is_in_kernel, tell

_USUAL_NAME = "w"
_SPARE_NAME = "_watch"


class _WatchedCell:
    """A compiled cell and its watch. The watch never takes the name ``w`` from a variable of the user's own."""

    def __init__(self, shell: Any, line: str, cell: str) -> None:
        """Check the flags and compile the cell, before anything starts."""
        __tracebackhide__ = True
        from npuprof_nb.live.watch import Watch  # It imports pandas, which %load_ext does without.

        self._namespace = shell.user_ns
        flags, _ = parse_line("%%npu_watch", line, self._namespace)
        options = options_from_flags(Namespace(**flags))
        try:
            self.body = Cell(shell, f"%%npu_watch {line}", cell)
        except SyntaxError as error:
            raise error.with_traceback(None) from None
        self._output: str | None = flags["output"]
        is_free = _USUAL_NAME not in self._namespace or isinstance(self._namespace[_USUAL_NAME], Watch)
        self._names = self._names_in_the_cell(is_free)
        if options.step == "auto" and any(map(self.body.calls_step_of, self._names)):
            options = replace(options, step="manual")
        self._watch = Watch(options)

    def _names_in_the_cell(self, usual_name_is_free: bool) -> set[str]:
        """Return the variables that hold the watch while the cell runs."""
        names = {self._output} if self._output else set()
        calls_step = self.body.calls_step_of(_USUAL_NAME)
        if usual_name_is_free:
            if calls_step or not names:
                names.add(_USUAL_NAME)
        elif calls_step and _USUAL_NAME not in names and not hasattr(self._namespace[_USUAL_NAME], "step"):
            raise OptionError(
                "The cell calls w.step(), but w is a variable of your own. Give the watch another name, "
                "as in %%npu_watch -o run, and call run.step()."
            )
        return names

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Watch a block. Outside a kernel, where no chart is drawn, the page is then printed."""
        __tracebackhide__ = True
        earlier = self._namespace.get(_USUAL_NAME)
        with plain_errors(), self._watch:
            self._namespace.update(dict.fromkeys(self._names, self._watch))
            try:
                yield
            finally:
                self._leave_variables(earlier)
        if not is_in_kernel():
            print(self._watch)

    def _leave_variables(self, earlier: object) -> None:
        """Leave the watch where the user can reach it. With ``-o``, an earlier watch gets the name ``w`` back."""
        has_usual_name = self._namespace.get(_USUAL_NAME) is self._watch
        if self._output:
            if has_usual_name and earlier is not None:
                self._namespace[_USUAL_NAME] = earlier
            self._namespace[self._output] = self._watch
        elif not has_usual_name:
            self._namespace[_SPARE_NAME] = self._watch
            tell(f"w is a variable of your own, so the watch is in {_SPARE_NAME}. -o NAME gives it another name.")


@magics_class
class NpuWatch(Magics):
    """``%%npu_watch``."""

    @no_var_expand
    @cell_magic
    @documented(PARSERS["%%npu_watch"])
    def npu_watch(self, line: str, cell: str) -> Any:
        """Time every step of a cell with no profiler, draw a live chart, and say what slows the steps down.

        Usage::

            %%npu_watch --capture-slow --tokens-per-step 4096
            for batch in loader:
                train_step(batch)

        A step ends at ``w.step()`` if the cell calls it, and else after each optimizer step. The watch stays in ``w``,
        or in the variable that ``-o`` names, which the cell may use too. A ``w`` of your own is left alone, and the
        watch is then in ``_watch``. A flag's value may use ``{expression}`` or ``$name``.
        """
        __tracebackhide__ = True
        with plain_errors():
            prepared = _WatchedCell(self.shell, line, cell)
        if prepared.body.awaits:
            raise UsageError("A cell that uses await needs %%npu_watch on its first line, above any other magic.")
        with prepared.watched():
            value = prepared.body.run()
        return cell_value(value, cell)

    async def watch_awaiting(self, magic: str, line: str, cell: str) -> Any:
        """Do as the magic does, for a cell that awaits. `NpuProfile.route_awaiting_cell` sends such cells here."""
        __tracebackhide__ = True
        with plain_errors():
            prepared = _WatchedCell(self.shell, line, cell)
        with prepared.watched():
            value = await prepared.body.run_awaiting()
        return cell_value(value, cell)
