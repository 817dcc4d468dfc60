"""Whether code calls ``prof.step()`` itself, judged before it runs."""

from __future__ import annotations

import ast
import linecache
import warnings
from types import FrameType


def calls_step(tree: ast.AST, name: str) -> bool:
    return any(
        isinstance(node, ast.Attribute) and node.attr == "step" and ast.unparse(node.value) == name
        for node in ast.walk(tree)
    )


def block_calls_step(frame: FrameType) -> bool:
    """For the ``with`` statement that a frame is entering. False where its source cannot be had."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except (SyntaxError, ValueError):
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and node.lineno <= frame.f_lineno <= max(node.body[0].lineno - 1, node.lineno):
            names = (ast.unparse(item.optional_vars or item.context_expr) for item in node.items)
            return any(calls_step(node, name) for name in names)
    return False
