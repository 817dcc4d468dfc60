"""Which models and optimizers took part in a window. The host's memory also holds others, and garbage."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from npuprof_nb.capture.memory.inventory import WEIGHTS, Entry, Holder, Inventory
from npuprof_nb.capture.memory.running_frames import running_frames, variables_of
from npuprof_nb.capture.torch_patches import patched

# A window can open within a module's call, whose module is then a variable of one of these.
_CALLERS_OF_MODULES = ("npuprof_nb.capture.stepping.", "torch.nn.modules.module")


class CalledModules:
    """The modules that were called. It knows them by their weak references, of which an object has one at a time."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[Any]] = {}

    def __contains__(self, reference: weakref.ref[Any]) -> bool:
        return id(reference) in self._references

    def watching(self) -> AbstractContextManager[None]:
        """Return a context in which calls are seen. Hooks would turn some fast paths off."""
        self._note_calls_under_way()
        return patched(torch.nn.Module, "__call__", self._noting)

    def _note_calls_under_way(self) -> None:
        for frame in running_frames():
            if str(frame.f_globals.get("__name__")).startswith(_CALLERS_OF_MODULES):
                modules = [value for value in variables_of(frame) if issubclass(type(value), torch.nn.Module)]
                self._references.update({id(reference): reference for reference in map(weakref.ref, modules)})

    def _noting(self, call: Callable[..., Any]) -> Callable[..., Any]:
        references = self._references

        def noted(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            reference = weakref.ref(module)  # Nothing here is a Python function, which Dynamo would compile.
            references[id(reference)] = reference
            return call(module, *arguments, **options)

        return noted


def holders_taking_part(start: Inventory, end: Inventory, called: CalledModules) -> set[Holder]:
    """Return the holders that were called or whose storages changed, and those that share a storage with one of them.

    The changes show an optimizer's step, and the training of a model whose calls are hidden in compiled code.
    """
    changed = _changed_storages(start, end)
    idle = {holder: set(map(_identity, holder.entries)) for holder in start.holders + end.holders}
    joining = [holder for holder in idle if any(module in called for module in holder.modules)]
    joining += [holder for holder, held in idle.items() if not held.isdisjoint(changed)]
    taking_part: set[Holder] = set()
    while joining:
        taking_part.update(joining)
        in_use = {identity for holder in set(joining) for identity in idle.pop(holder)}
        joining = [holder for holder, held in idle.items() if not held.isdisjoint(in_use)]
    return taking_part


def _identity(entry: Entry) -> object:
    """Return what is equal for one storage at the start and at the end, but not for another that took its address."""
    return entry.address, entry.released_ns


def _changed_storages(start: Inventory, end: Inventory) -> set[object]:
    """Return the storages that were written to, and the gradients and state that are new."""
    writes_before = {_identity(entry): entry.writes for entry in start.entries}
    changed = set()
    for entry in end.entries:
        before = writes_before.get(_identity(entry))
        is_new_weight = before is None and entry.role == WEIGHTS
        if before != entry.writes and not is_new_weight:
            changed.add(_identity(entry))
    return changed
