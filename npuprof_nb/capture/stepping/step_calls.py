"""Whether code calls ``prof.step()`` itself, judged before it runs."""

from __future__ import annotations

import ast
import linecache
import warnings
from types import FrameType


def calls_step(tree: ast.AST, name: str) -> bool:
    """Return whether the code uses ``step`` of the recorder with this name, whether it calls it or passes it on."""
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return any(node.attr == "step" and ast.unparse(node.value) == name for node in attributes)


def block_calls_step(frame: FrameType, opener: str) -> bool:
    """Return whether the ``with`` statement that a frame is entering calls ``step`` of something that it opens.

    Where it opens several things, and one of them by the function `opener`, only that one counts. It is False where the
    source cannot be had.
    """
    statement = _with_statement_at(frame)
    if statement is None:
        return False
    items = [item for item in statement.items if f"{opener}(" in ast.unparse(item.context_expr)] or statement.items
    # That is the name after `as`, or else the expression itself, as in `with prof:`.
    names = (ast.unparse(item.optional_vars or item.context_expr) for item in items)
    return any(calls_step(statement, name) for name in names)


def _with_statement_at(frame: FrameType) -> ast.With | None:
    """Return the ``with`` statement whose header holds the frame's current line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warned of this source when it compiled it.
            lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
            tree = ast.parse("".join(lines))
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.With):
            last_header_line = max(node.body[0].lineno - 1, node.lineno)
            if node.lineno <= frame.f_lineno <= last_header_line:
                return node
    return None
