"""A cell's body, compiled and run as IPython would run it.

A nested ``run_cell`` would swallow errors, so that Run All went on, and could not await.
"""

from __future__ import annotations

import ast
import inspect
from types import CodeType
from typing import Any

from npuprof_nb.capture.stepping.step_calls import calls_step


class Cell:
    """Compiling is apart from running, so that a syntax error shows before a profiler starts."""

    def __init__(self, shell: Any, magic_line: str, body: str) -> None:
        __tracebackhide__ = True
        self._shell = shell
        # The magic's line stays, as a comment, so that tracebacks count lines as the editor does.
        blank_lines = body[: len(body) - len(body.lstrip())].count("\n")
        source = f"#{magic_line}\n" + "\n" * blank_lines + shell.transform_cell(body)
        running = shell.displayhook.exec_result
        number = running.execution_count if running and running.execution_count else shell.execution_count
        self._name = shell.compile.cache(source, number, raw_code=source)
        parsed = shell.transform_ast(shell.compile.ast_parse(source, filename=self._name))
        # A nested magic's body is a string, so that is searched as text.
        self.calls_step = calls_step(parsed, "prof") or ("_magic(" in source and "prof.step(" in source)
        statements = parsed.body

        shows = shell.ast_node_interactivity
        if shows == "last_expr_or_assign" and statements and (name := _assigned_name(statements[-1])):
            statements.append(
                ast.fix_missing_locations(ast.copy_location(ast.Expr(ast.Name(name, ast.Load())), statements[-1]))
            )
        last = statements.pop() if shows != "none" and statements and isinstance(statements[-1], ast.Expr) else None
        tree = ast.Interactive(statements) if shows == "all" else ast.Module(statements, [])
        self._codes = [self._compile(tree, "single" if shows == "all" else "exec")]
        if last:
            self._codes.append(self._compile(ast.Expression(last.value), "eval"))

    def _compile(self, tree: ast.AST, mode: str) -> CodeType:
        __tracebackhide__ = True
        with self._shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self._shell.autoawait else 0):
            return self._shell.compile(tree, self._name, mode)

    @property
    def awaits(self) -> bool:
        return any(code.co_flags & inspect.CO_COROUTINE for code in self._codes)

    def run(self) -> Any:
        """Run the body, and return the value of its last expression."""
        __tracebackhide__ = True
        for code in self._codes:
            value = eval(code, self._shell.user_global_ns, self._shell.user_ns)
        return value

    async def run_awaiting(self) -> Any:
        __tracebackhide__ = True
        for code in self._codes:
            value = eval(code, self._shell.user_global_ns, self._shell.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                value = await value
        return value


def _assigned_name(statement: ast.stmt) -> str | None:
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    assigns = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
    return targets[0].id if assigns and len(targets) == 1 and isinstance(targets[0], ast.Name) else None
