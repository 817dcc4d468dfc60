"""Where modules' forward methods are written, by which a call stack tells the modules that it passes through."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType

import torch

from npuprof_nb.readers.memory_record import Forward


def class_with_forward(kind: type) -> type | None:
    """Return the class from which this one has its forward method, or None if it is a mere container."""
    defining = next((base for base in kind.__mro__ if "forward" in vars(base)), None)
    if defining is torch.nn.Module:
        return None
    return defining


def forwards_of(kinds: Iterable[type]) -> list[Forward]:
    """Return each forward method of these classes once. One that several inherit is named by the class that has it."""
    heirs: dict[type, set[str]] = defaultdict(set)
    for kind in kinds:
        if defining := class_with_forward(kind):
            heirs[defining].add(kind.__name__)
    forwards = {}
    for defining, names in heirs.items():
        code = _written_code(vars(defining)["forward"])
        if code is None:
            continue
        name = defining.__name__
        if len(names) == 1:
            (name,) = names
        forwards[code.co_filename, code.co_firstlineno] = Forward(
            name=name, file=code.co_filename, first_line=code.co_firstlineno, last_line=_last_line(code)
        )
    return [forwards[place] for place in sorted(forwards)]


def _written_code(method: object) -> CodeType | None:
    """Return the code within a method's decorators, or None if it is not written in Python."""
    if not callable(method):
        return None
    function = inspect.unwrap(method)
    if type(function) is FunctionType:
        return function.__code__
    return None


def _last_line(code: CodeType) -> int:
    own = [line for _, _, line in code.co_lines() if line]
    nested = [_last_line(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return max([code.co_firstlineno, *own, *nested])
