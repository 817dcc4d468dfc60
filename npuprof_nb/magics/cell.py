"""A cell's body, compiled and run as IPython would run it.

A nested ``run_cell`` would swallow errors, so that Run All went on, and could not await.
"""

from __future__ import annotations

import ast
import inspect
import re
from types import CodeType
from typing import Any

from npuprof_nb.capture.stepping.step_calls import calls_step

_LAST_VALUE = "_npuprof_value"


class Cell:
    """A compiled cell. Compiling is apart from running, so that a syntax error shows before a profiler starts.

    Attributes
    ----------
    calls_step
        Whether the body calls ``prof.step()`` itself.
    """

    def __init__(self, shell: Any, magic_line: str, body: str, *, needs_value: bool = False) -> None:
        """Compile a cell. With `needs_value`, its value is what its last line gives or assigns, also within a with."""
        __tracebackhide__ = True  # IPython leaves a frame with this variable out of tracebacks.
        self._shell = shell
        # The magic's line stays as a comment, and so do the blank lines that IPython strips, so that tracebacks count
        # lines as the editor does.
        source = f"#{magic_line}\n" + _leading_newlines(body) + shell.transform_cell(body)
        self._filename = shell.compile.cache(source, _execution_count(shell), raw_code=source)
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=self._filename))
        self._source, self._tree = source, tree
        self.calls_step = self.calls_step_of("prof")
        if needs_value:
            self._codes = self._compile_statements(_with_last_value_shown(tree.body), "last_expr")
        else:
            self._codes = self._compile_statements(tree.body, shell.ast_node_interactivity)

    def calls_step_of(self, name: str) -> bool:
        """Return whether the body uses ``step`` of the variable with this name."""
        # A nested magic's body is a string, so that is searched as text. A line in it begins after an escape.
        in_text = re.search(rf"(\\[nt]|[^\w.]){re.escape(name)}\.step\(", self._source)
        return calls_step(self._tree, name) or ("_magic(" in self._source and in_text is not None)

    def _compile_statements(self, statements: list[ast.stmt], interactivity: str) -> list[CodeType]:
        """Return the code of the statements, and apart from it that of a last expression whose value is to be shown."""
        __tracebackhide__ = True
        if interactivity == "last_expr_or_assign":
            statements = _with_assigned_name_shown(statements)
        last_expression = None
        if interactivity != "none" and statements and isinstance(statements[-1], ast.Expr):
            last_expression = statements[-1].value
            statements = statements[:-1]
        if interactivity == "all":
            codes = [self._compile(ast.Interactive(statements), "single")]
        else:
            codes = [self._compile(ast.Module(statements, []), "exec")]
        if last_expression is not None:
            codes.append(self._compile(ast.Expression(last_expression), "eval"))
        return codes

    def _compile(self, tree: ast.AST, mode: str) -> CodeType:
        __tracebackhide__ = True
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self._shell.autoawait else 0
        with self._shell.compile.extra_flags(flags):
            return self._shell.compile(tree, self._filename, mode)

    @property
    def awaits(self) -> bool:
        """Whether the body uses ``await`` at its top level, and so needs `run_awaiting`."""
        return any(code.co_flags & inspect.CO_COROUTINE for code in self._codes)

    def run(self) -> Any:
        """Run the body, and return the value of its last expression."""
        __tracebackhide__ = True
        for code in self._codes:
            value = eval(code, self._shell.user_global_ns, self._shell.user_ns)
        return value

    async def run_awaiting(self) -> Any:
        """Run a body that may await, and return the value of its last expression."""
        __tracebackhide__ = True
        for code in self._codes:
            value = eval(code, self._shell.user_global_ns, self._shell.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                value = await value
        return value


def _leading_newlines(body: str) -> str:
    """Return a newline for each blank line at the top of the body."""
    leading_space = body.removesuffix(body.lstrip())
    return "\n" * leading_space.count("\n")


def _execution_count(shell: Any) -> int:
    """Return the number of the cell that is running, by which tracebacks name it."""
    running = shell.displayhook.exec_result
    if running and running.execution_count:
        return running.execution_count
    return shell.execution_count


def _with_assigned_name_shown(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements, followed by the name that the last one assigns to, if it assigns to a single name."""
    if not statements:
        return statements
    name = _assigned_name(statements[-1])
    if name is None:
        return statements
    expression = ast.Expr(ast.Name(name, ast.Load()))
    ast.copy_location(expression, statements[-1])
    ast.fix_missing_locations(expression)
    return [*statements, expression]


def _with_last_value_shown(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements, followed by the value of their last line, which may stand within ``with`` blocks."""
    block = statements
    while block and isinstance(block[-1], ast.With):
        block = block[-1].body
    if block and isinstance(block[-1], ast.Expr):
        keeping = ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], block[-1].value)
        block[-1] = ast.fix_missing_locations(ast.copy_location(keeping, block[-1]))
    shown = _with_assigned_name_shown(block)[len(block) :]
    return [*statements, *shown]


def _assigned_name(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target = statement.targets[0]
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
        target = statement.target
    else:
        return None
    if isinstance(target, ast.Name):
        return target.id
    return None
