"""What a process reads of itself before and after its timed steps."""

from __future__ import annotations

import re
from pathlib import Path

import torch

from npuprof_nb.capture.backends.cards import allocator_figures
from npuprof_nb.experiments.devices import cards_in_use
from npuprof_nb.model.backends import traits_of

_PEAK_RESIDENT_KIB = re.compile(rb"VmHWM:\s*(\d+) kB")
_VALUES_PER_TENSOR = 16


def peak_memory() -> tuple[str | None, int | None]:
    """Return the kind of card in use and its allocator's highest peak, or else None and the peak resident size."""
    cards = cards_in_use()
    if cards and (peaks := allocator_figures(cards[0].devices, "allocated_bytes.all.peak")):
        return traits_of(cards[0].backend).title, max(peaks.values())
    try:
        # Not getrusage, which carries the peak of the launching process over.
        found = _PEAK_RESIDENT_KIB.search(Path("/proc/self/status").read_bytes())
    except OSError:
        return None, None
    if found is None:
        return None, None
    return None, int(found[1]) * 1024


def sample_weights(optimizer: object) -> tuple[list[int], list[float]]:
    """Return the size of each tensor that an optimizer updates, and some values from across each.

    Both are empty unless all are plain tensors of real numbers, since reading a sharded one may need the other ranks.
    """
    tensors = [tensor for group in getattr(optimizer, "param_groups", ()) for tensor in group["params"]]
    if not all(map(_is_plain, tensors)):
        return [], []
    values = []
    try:
        for tensor in tensors:
            stride = tensor.numel() // _VALUES_PER_TENSOR + 1
            values += tensor.detach().reshape(-1)[::stride].tolist()
    except RuntimeError:  # Its memory is not there between steps, or the device cannot read it so.
        return [], []
    return [tensor.numel() for tensor in tensors], values


def _is_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    has_its_memory = tensor.untyped_storage().nbytes() >= tensor.numel() * tensor.element_size()
    return tensor.is_floating_point() and has_its_memory
