"""Finding the models, optimizers and parameters of this process, which nobody has passed in."""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, NamedTuple

import torch

from npuprof_nb.capture.memory.forwards import class_with_forward
from npuprof_nb.capture.memory.frozen import near_the_program


class PathPart(NamedTuple):
    """One module on the way from the outermost to the owner of a weight."""

    name: str
    module: weakref.ref[Any]


ModulePath = tuple[PathPart, ...]
# Each module of a model once, with the way to it
Model = list[tuple[Any, ModulePath]]


@dataclass
class LiveObjects:
    """Strong references, which must not outlast the moment of a census. The largest model comes first."""

    models: list[Model]
    optimizers: list[Any]
    parameters: list[Any]


def live_objects() -> LiveObjects:
    """Return what the garbage collector knows of, garbage included, and what can be reached of the frozen."""
    kinds = (torch.nn.Module, torch.optim.Optimizer, torch.nn.Parameter)
    found = _instances_of(kinds)
    modules, optimizers, parameters = ([each for each in found if issubclass(type(each), kind)] for kind in kinds)
    children = {id(child) for module in modules for child in members(module, "_modules")}
    models = [_model_from(module) for module in modules if id(module) not in children]
    # A module that holds its own parent leaves a model without an outermost module.
    reached = {id(module) for model in models for module, _ in model}
    for module in modules:
        if id(module) not in reached:
            models.append(_model_from(module))
            reached.update(id(member) for member, _ in models[-1])
    return LiveObjects(sorted(models, key=len, reverse=True), optimizers, parameters)


def members(module: Any, registry: str) -> list[Any]:
    """Return what is in a module's ``_modules``, ``_parameters`` or ``_buffers``. One that is half built has none."""
    return [member for _, member in vars(module).get(registry, {}).items() if member is not None]


def _instances_of(kinds: tuple[type, ...]) -> list[Any]:
    """Return the objects of these classes. There may be millions of others, so no Python code runs for any."""
    wanted = {id(subclass) for kind in kinds for subclass in _with_subclasses(kind)}
    objects = gc.get_objects()
    found = list(compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))
    # Whatever freezes a module also freezes its class, which is older.
    if not any(map(operator.is_, objects, repeat(torch.nn.Module))):
        found += near_the_program(kinds)
    return list({id(each): each for each in found}.values())


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclass: type
    for subclass in type.__subclasses__(kind):
        yield from _with_subclasses(subclass)


def _model_from(outermost: Any) -> Model:
    """Walk a model. Containers such as ModuleList are never called, and so are in no path, as in a trace."""
    found: dict[int, tuple[Any, ModulePath]] = {}
    waiting: list[tuple[Any, ModulePath]] = [(outermost, ())]
    while waiting:
        module, path = waiting.pop()
        if id(module) in found:
            continue
        if class_with_forward(type(module)) or "forward" in vars(module):
            path = (*path, PathPart(type(module).__name__, weakref.ref(module)))
        found[id(module)] = (module, path)
        waiting += [(child, path) for child in reversed(members(module, "_modules"))]
    return list(found.values())
