"""The storages of weights, gradients and optimizers' state at one moment. Nothing here keeps any of them alive."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from npuprof_nb.capture.memory import storages
from npuprof_nb.capture.memory.live_objects import Model, ModulePath, live_objects, members

WEIGHTS = "weights"
GRADIENTS = "gradients"
OPTIMIZER = "optimizer"


@dataclass(eq=False)
class Entry:
    """One storage.

    Attributes
    ----------
    storage
        None where torch makes a new object whenever a storage is asked for, as it does before 2.2.
    writes
        It grows whenever the storage is changed in place.
    is_in_module, is_trainable, is_optimized
        Whether a module owns it as a weight, whether it takes a gradient there, and whether an optimizer updates it.
    """

    device: int | None
    address: int
    size_bytes: int
    role: str
    path: ModulePath
    storage: weakref.ref[Any] | None
    writes: int
    is_sharded: bool = False
    is_in_module: bool = False
    is_trainable: bool = False
    is_optimized: bool = False
    released_ns: int | None = None


@dataclass(eq=False)
class Holder:
    """A model, an optimizer or a bare parameter, with its storages, and any `error` that cut their list short."""

    entries: list[Entry] = field(default_factory=list)
    modules: list[weakref.ref[Any]] = field(default_factory=list)
    classes: set[type] = field(default_factory=set)
    error: str | None = None


class Inventory:
    """Taken as it is created. A storage that is met twice keeps its first role: models come before optimizers."""

    def __init__(self, device_types: tuple[str, ...]) -> None:
        self._device_types = device_types
        self._entries: dict[tuple[int | None, int], Entry] = {}
        self.holders: list[Holder] = []
        live = live_objects()
        self._local_optimizers = {id(vars(each).get("optim")) for each in live.optimizers if _shares_out_state(each)}
        # Subclasses and modes would be asked about each attribute, and a lazy module's weights would refuse.
        with torch._C.DisableTorchFunction():
            self._add_each(live.models, self._add_model)
            # FSDP's original parameters are views of a flat one, which alone knows that it is a shard.
            self._add_each([each for each in live.parameters if _is_flat(each)], self._add_parameter)
            self._add_each(live.optimizers, self._add_optimizer)
            self._add_each(live.parameters, self._add_parameter)

    @property
    def entries(self) -> list[Entry]:
        """Each storage once."""
        return list(self._entries.values())

    def _add_each(self, owners: list[Any], add: Callable[[Any], None]) -> None:
        for owner in owners:
            self.holders.append(Holder())
            try:
                add(owner)
            except Exception as error:  # One odd object must not cost the rest.
                self.holders[-1].error = f"{type(error).__name__}: {error}"

    def _add_model(self, model: Model) -> None:
        holder = self.holders[-1]
        holder.modules += [weakref.ref(module) for module, _ in model]
        holder.classes.update(type(module) for module, _ in model)
        for module, path in model:
            for weight in filter(storages.is_tensor, members(module, "_parameters") + members(module, "_buffers")):
                for entry in self._add_weight(weight, path):
                    entry.is_in_module = True
                    entry.is_trainable |= weight.requires_grad

    def _add_optimizer(self, optimizer: Any) -> None:
        is_local = id(optimizer) in self._local_optimizers
        weights: dict[int, Entry] = {}
        groups = vars(optimizer).get("param_groups", [])
        for weight in storages.tensors_within([group["params"] for group in groups]):
            for entry in self._add_weight(weight, ()):
                entry.is_optimized = True
                weights[id(weight)] = entry
        for key, state in list(vars(optimizer).get("state", {}).items()):
            owner = weights.get(id(key))
            for tensor in storages.tensors_within(state):
                if owner:
                    self._add(tensor, OPTIMIZER, owner.path, is_sharded=is_local or owner.is_sharded)
                else:
                    self._add(tensor, OPTIMIZER, (), is_sharded=is_local)

    def _add_parameter(self, parameter: Any) -> None:
        self._add_weight(parameter, ())

    def _add_weight(self, weight: Any, path: ModulePath) -> list[Entry]:
        """Add a weight, its gradients and the master copy that Megatron hangs on it. Return the weight's entries."""
        entries = self._add(weight, WEIGHTS, path)
        for gradient in storages.gradients_of(weight):
            self._add(gradient, GRADIENTS, path, is_sharded=any(entry.is_sharded for entry in entries))
        for master in storages.tensors_within(vars(weight).get("main_param")):
            self._add(master, OPTIMIZER, path)
        return entries

    def _add(self, tensor: Any, role: str, path: ModulePath, *, is_sharded: bool = False) -> list[Entry]:
        """Give the newest holder the storages of a tensor, and return their entries."""
        entries = []
        for part in storages.dense_parts(tensor):
            storage = storages.storage_on(self._device_types, part)
            if storage is None:
                continue
            place = (storage.device.index, storage.data_ptr())
            entry = self._entries.get(place)
            if entry is None:
                reference = weakref.ref(storage) if part.untyped_storage() is storage else None
                entry = Entry(*place, storage.nbytes(), role, path, reference, storages.write_count(part))
                self._entries[place] = entry
            elif path and entry.path and part.storage_offset():  # A flat buffer belongs to the module around its views.
                entry.path = _shared_start(entry.path, path)
            entry.is_sharded |= is_sharded or storages.is_shard(tensor)
            entries.append(entry)
        self.holders[-1].entries += entries
        return entries


def _shared_start(path: ModulePath, other: ModulePath) -> ModulePath:
    """Return the modules that two paths begin with, or the first path if they are of different models."""
    shared = tuple(part for part, peer in zip(path, other, strict=False) if part.module is peer.module)
    return shared or path


def _shares_out_state(optimizer: object) -> bool:
    return any(kind.__name__ == "ZeroRedundancyOptimizer" for kind in type(optimizer).__mro__)


def _is_flat(parameter: object) -> bool:
    return "_is_flat_param" in vars(parameter)
