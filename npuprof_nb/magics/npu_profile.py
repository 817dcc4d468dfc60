"""``%%npu_profile``: parse the flags, run the cell under a recorder, and present the result."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from npuprof_nb.errors import CaptureError, NpuprofError, OptionError
from npuprof_nb.magics.cell import Cell
from npuprof_nb.magics.flags import PARSER, Request, parse_flags

_CALL = "get_ipython().run_cell_magic('npu_profile', "
_AWAITED_CALL = "await get_ipython().magics_manager.registry['ProfileMagics'].profile_awaiting("
_ABSENT = object()


@contextmanager
def _without_traceback() -> Iterator[None]:
    """The kit's messages say all that there is to say, so IPython shows them without the kit's frames."""
    try:
        yield
    except NpuprofError as error:
        text = f"{type(error).__name__}: {error}"
        error._render_traceback_ = lambda: [text]  # type: ignore[attr-defined]
        raise


class _Capture:
    """The recorder around a cell, with ``prof`` and the result placed in the user's namespace."""

    def __init__(self, namespace: dict[str, Any], request: Request) -> None:
        from npuprof_nb.capture.recorder import Recorder  # Here, so that %load_ext need not import pandas

        self._namespace = namespace
        self._request = request
        self._recorder = Recorder(request.options, progress=not request.quiet)

    def __enter__(self) -> None:
        self._shadowed = self._namespace.get("prof", _ABSENT)
        with _without_traceback():
            self._namespace["prof"] = self._recorder.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with _without_traceback():
            try:
                self._recorder.__exit__(kind, error, traceback)
            finally:
                self._leave_variables()
            if error is None:
                self._present()

    def _leave_variables(self) -> None:
        users_own = self._shadowed is not _ABSENT and not isinstance(self._shadowed, type(self._recorder))
        if users_own and self._namespace.get("prof") is self._recorder:
            self._namespace["prof"] = self._shadowed
        if self._request.output:
            with suppress(CaptureError):
                self._namespace[self._request.output] = self._recorder.result

    def _present(self) -> None:
        profile = self._recorder.result
        summary = profile.to_dict()  # A damaged capture must fail the cell, and display would swallow the error.
        if not self._request.quiet:
            display(profile)
        elif summary["kernels"] is None:
            from npuprof_nb.progress import tell

            tell(summary["verdict"])


@magics_class
class ProfileMagics(Magics):
    @no_var_expand
    @cell_magic
    def npu_profile(self, line: str, cell: str) -> Any:
        """Profile a cell, and show what bounds its steps.

        Usage::

            %%npu_profile --level L1 --skip-first 5 --active 3 -o p
            for batch in loader:
                train_step(batch)
                prof.step()

        The cell runs as it would without the magic, which only provides ``prof``. The result is also in
        ``npuprof_nb.last()``. A flag's value may use ``{expression}`` or ``$name``.
        """
        __tracebackhide__ = True
        capture, body = self._prepare(line, cell)
        if body.awaits:
            raise UsageError("A cell that uses await needs %%npu_profile on its first line, above any other magic.")
        with capture:
            value = body.run()
        return None if DisplayHook.semicolon_at_end_of_expression(cell) else value

    npu_profile.__doc__ = f"{inspect.cleandoc(npu_profile.__doc__ or '')}\n\n{PARSER.format_help()}"

    async def profile_awaiting(self, line: str, cell: str) -> Any:
        __tracebackhide__ = True
        capture, body = self._prepare(line, cell)
        with capture:
            value = await body.run_awaiting()
        return None if DisplayHook.semicolon_at_end_of_expression(cell) else value

    def _prepare(self, line: str, cell: str) -> tuple[_Capture, Cell]:
        __tracebackhide__ = True
        try:
            request = parse_flags(line, self.shell.user_ns)
        except OptionError as error:
            raise UsageError(str(error)) from None
        try:
            body = Cell(self.shell, f"%%npu_profile {line}", cell)
        except SyntaxError as error:
            raise error.with_traceback(None) from None
        return _Capture(self.shell.user_ns, request), body

    def route_awaiting_cell(self, lines: list[str]) -> list[str]:
        """An input transformer. A magic cannot await, so for a body that does, await a method in its place."""
        call = "".join(lines)
        if not call.startswith(_CALL):
            return lines
        try:
            _, body = ast.literal_eval(f"({call.removeprefix(_CALL)}")
            awaits = self.shell.should_run_async(body, transformed_cell=self.shell.transform_cell(body))
        except (SyntaxError, ValueError):
            return lines
        return [_AWAITED_CALL + call.removeprefix(_CALL)] if awaits else lines
