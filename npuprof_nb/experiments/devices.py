"""The cards that this process uses: waiting for them, and asking about their memory. Nothing here opens a card."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.backends.cards import allocator_figures
from npuprof_nb.model.language import tr_count


class Card(NamedTuple):
    """One card. `devices` is ``torch.npu`` or ``torch.cuda``, and `backend` the name of its backend."""

    backend: str
    devices: Any
    number: int


def cards_in_use() -> list[Card]:
    """Return each card on which this process has made a tensor, or else the current card of a kind that is open."""
    for name, backend in BACKENDS.items():
        devices = getattr(sys.modules.get("torch"), name, None)
        if backend.traits.has_device and devices is not None and devices.is_initialized():
            numbers = list(allocator_figures(devices)) or [devices.current_device()]
            return [Card(name, devices, number) for number in numbers]  # transfer_to_npu shows them as CUDA's too.
    return []


def synchronize(cards: list[Card]) -> None:
    """Wait for the work that is queued on these cards."""
    for card in cards:
        card.devices.synchronize(card.number)


def backend_in_use() -> str:
    """Return the name of the backend that does the work."""
    return next((card.backend for card in cards_in_use()), "cpu")


def device_name() -> str:
    """Return the name of the chip that does the work, or the number of threads where the CPU does."""
    for card in cards_in_use():
        return card.devices.get_device_name(card.number) or BACKENDS[card.backend].traits.title
    threads = sys.modules["torch"].get_num_threads()
    return tr_count(threads, "CPU, {count} thread", "CPU, {count} threads")
