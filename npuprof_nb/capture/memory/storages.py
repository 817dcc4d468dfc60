"""The memory behind a tensor of any kind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

# The methods that give the dense tensors of which a sparse one is made
_ROW_PARTS = ("crow_indices", "col_indices", "values")
_COLUMN_PARTS = ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: _ROW_PARTS,
    torch.sparse_bsr: _ROW_PARTS,
    torch.sparse_csc: _COLUMN_PARTS,
    torch.sparse_bsc: _COLUMN_PARTS,
}
_CONTAINERS = (list, tuple, set, frozenset)


def is_tensor(value: object) -> bool:
    """Return whether this is a tensor. Unlike isinstance, it runs no code of the value's."""
    return issubclass(type(value), torch.Tensor)


def tensors_within(value: Any) -> Iterator[Any]:
    """Yield the tensors in nested dictionaries, lists and tuples."""
    waiting = [value]
    seen = set()
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if is_tensor(each):
            yield each
        elif issubclass(type(each), dict):
            waiting += dict.values(each)
        elif issubclass(type(each), _CONTAINERS):
            waiting += each


def dense_parts(tensor: Any) -> list[Any]:
    """Return the plain tensors that hold a tensor's data: a DTensor's local shard, a sparse one's parts, or itself."""
    if hasattr(type(tensor), "__tensor_flatten__"):
        names, _ = tensor.__tensor_flatten__()
        inner = [getattr(tensor, name) for name in names]
        return [part for each in inner if is_tensor(each) for part in dense_parts(each)]
    if tensor.layout in _SPARSE_PARTS:
        detached = tensor.detach()
        return [getattr(detached, method)() for method in _SPARSE_PARTS[tensor.layout]]
    return [tensor]


def storage_on(device_types: tuple[str, ...], part: Any) -> Any | None:
    """Return a plain tensor's storage, if it has memory on such a device. That of a fake tensor is on ``meta``."""
    with suppress(RuntimeError):  # Opaque layouts and wrappers have no storage, or one without an address.
        storage = part.untyped_storage()
        if storage.device.type in device_types and storage.nbytes() and storage.data_ptr():
            return storage
    return None


def write_count(part: Any) -> int:
    """Return a number that grows whenever the tensor is changed in place. One made in inference mode keeps none."""
    with suppress(RuntimeError):
        return part._version
    return 0


def gradients_of(weight: Any) -> list[Any]:
    """Return a weight's gradient, and the one that Megatron accumulates beside it."""
    found = [vars(weight).get("main_grad")]
    if weight.is_leaf:  # Asking any other tensor gives a warning.
        found.append(weight.grad)
    return [each for each in found if is_tensor(each)]


def is_shard(tensor: Any) -> bool:
    """Return whether this is one rank's part of a DTensor, or of one of FSDP's flat parameters."""
    if hasattr(type(tensor), "placements"):
        return any(not (placement.is_replicate() or placement.is_partial()) for placement in tensor.placements)
    whole_size = vars(tensor).get("_unpadded_unsharded_size")
    return whole_size is not None and tensor.numel() < whole_size.numel()
