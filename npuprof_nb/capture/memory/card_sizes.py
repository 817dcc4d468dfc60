"""How much memory the cards have that this process works on."""

from __future__ import annotations

from typing import Any

import torch

from npuprof_nb.capture.backends.cards import allocator_figures
from npuprof_nb.readers.memory_record import Card

# The NPU comes first, since transfer_to_npu makes torch.cuda answer for it too.
CARD_TYPES = ("npu", "cuda")


def cards_in_use() -> list[Card]:
    """Return each card on which this process has allocated. Asking any other for its size would open it."""
    for name in CARD_TYPES:
        devices = getattr(torch, name, None)
        if devices and (cards := allocator_figures(devices)):
            return [_measured(devices, card) for card in cards]
    return []


def _measured(devices: Any, card: int) -> Card:
    free_bytes, total_bytes = devices.mem_get_info(card)
    limit_bytes = total_bytes
    if hasattr(devices, "get_per_process_memory_fraction"):  # Older releases can only set it.
        limit_bytes = int(total_bytes * devices.get_per_process_memory_fraction(card))
    usable_bytes = min(devices.memory_reserved(card) + free_bytes, limit_bytes)
    return Card(device=card, total_bytes=total_bytes, usable_bytes=usable_bytes)
