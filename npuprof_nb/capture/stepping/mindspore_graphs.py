"""Which optimizer a compiled MindSpore function calls. No Python runs in its graph, so its source has to tell."""

from __future__ import annotations

import ast
import inspect
import textwrap
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from mindspore import nn
from mindspore.experimental import optim

# The second is also the base of the optimizers in mint.
OPTIMIZERS = (nn.Optimizer, optim.Optimizer)
# How many calls deep the source is followed.
_DEPTH = 4


def optimizer_called_by(callee: Any, arguments: Sequence[Any] = ()) -> Any:
    """Return the first optimizer that a function or Cell calls by name, given its leading arguments, or None."""
    return next(_optimizers(callee, arguments, _DEPTH, set()), None)


def _optimizers(callee: Any, arguments: Sequence[Any], depth: int, seen: set[int]) -> Iterator[Any]:
    """Yield the optimizers that a callable is or calls. Of the Cells below it, only those that hold one are read."""
    if isinstance(callee, OPTIMIZERS):
        yield callee
        return
    if isinstance(callee, nn.Cell):
        if depth < _DEPTH and not any(isinstance(cell, OPTIMIZERS) for _, cell in callee.cells_and_names()):
            return
        callee = callee.construct
    if inspect.ismethod(callee):
        arguments = (callee.__self__, *arguments)
        callee = callee.__func__
    if depth == 0 or not inspect.isfunction(callee) or id(callee) in seen:
        return
    seen.add(id(callee))
    function = inspect.unwrap(callee)
    if arguments and isinstance(arguments[0], OPTIMIZERS) and function.__name__ == "construct":
        yield arguments[0]
        return
    names = _visible_names(function, arguments)
    for call in _calls_in(function):
        passed = [_value_of(argument, names) for argument in call.args]
        yield from _optimizers(_value_of(call.func, names), passed, depth - 1, seen)


def _visible_names(function: Any, arguments: Sequence[Any]) -> Mapping[str, Any]:
    """Return what the names in a function stand for as it begins. Its other local names stand for None."""
    code = function.__code__
    own: dict[str, Any] = dict.fromkeys(code.co_varnames)
    own.update(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            own[name] = cell.cell_contents
    return ChainMap(own, function.__globals__)


def _calls_in(function: Any) -> list[ast.Call]:
    """Return the calls in a function's source, or none where that cannot be had."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warned of this source when it compiled it.
            # Under an `if`, since a method's source is indented, and dedent fails on some of its strings.
            tree = ast.parse("if 1:\n" + textwrap.indent(inspect.getsource(function), " "))
    except (OSError, SyntaxError, TypeError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _value_of(expression: ast.expr, names: Mapping[str, Any]) -> Any:
    """Return what a name such as ``self.optimizer`` stands for, or None. No code of the user's runs for that."""
    if isinstance(expression, ast.Name):
        return names.get(expression.id)
    if not isinstance(expression, ast.Attribute):
        return None
    owner = _value_of(expression.value, names)
    if isinstance(owner, nn.Cell) and expression.attr in owner._cells:
        return owner._cells[expression.attr]
    value = inspect.getattr_static(owner, expression.attr, None)
    is_method = inspect.isfunction(value) and value is inspect.getattr_static(type(owner), expression.attr, None)
    if is_method:
        return value.__get__(owner)
    return value
