"""Which cards a process works on. A model that is moved to a card does not make that card the current one."""

from __future__ import annotations

from typing import Any

_ALLOCATIONS = "allocation.all.allocated"
_BYTES_HELD = "allocated_bytes.all.current"


def allocator_figures(devices: Any, figure: str = _ALLOCATIONS) -> dict[int, int]:
    """Return a figure of the allocator for each card on which it is not 0. Asking opens no card.

    `devices` is ``torch.npu`` or ``torch.cuda``. The default figure is the number of allocations so far.
    """
    if not devices.is_initialized():
        return {}
    try:
        figures = {card: devices.memory_stats(card).get(figure, 0) for card in range(devices.device_count())}
    except RuntimeError:  # An allocator that the program has plugged in keeps none.
        return {}
    return {card: value for card, value in figures.items() if value}


def allocations_since(devices: Any, before: dict[int, int]) -> dict[int, int]:
    """Return the number of allocations on each card that has had any since `allocator_figures` gave `before`."""
    now = allocator_figures(devices)
    return {card: count - before.get(card, 0) for card, count in now.items() if count > before.get(card, 0)}


def fullest_card(devices: Any) -> int | None:
    """Return the card that holds the most bytes of this process's tensors, or None if none holds any."""
    held = allocator_figures(devices, _BYTES_HELD)
    return max(held, key=held.__getitem__, default=None)
