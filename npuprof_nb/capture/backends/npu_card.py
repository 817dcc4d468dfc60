"""Running torch_npu's profiler on the model's card. By itself it opens and profiles the current one, usually card 0."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from npuprof_nb.capture.backends.cards import allocations_since, allocator_figures, fullest_card
from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.schedule import Schedule, position


class ProfilerOnCard:
    """A profiler for which the model's card is current, while the program's own current card stays as it is.

    That is the card that the program has chosen, or else the one that holds most of its tensors. Before each window
    that follows skipped steps, it is the card on which those steps allocated most often.

    Attributes
    ----------
    card
        The model's card, or None for whichever is current.
    profiler
        What `create` returned.
    """

    def __init__(self, create: Callable[[], Any], schedule: Schedule | None) -> None:
        import torch

        self._npu = torch.npu
        self._schedule = schedule
        self._step = 0
        self._allocations_before = allocator_figures(self._npu)
        self.card = self._current_card() or fullest_card(self._npu)
        with self.selected():
            self.profiler = create()

    def selected(self) -> AbstractContextManager[object]:
        """Return a context in which the model's card is the current one."""
        if self.card is None or self.card == self._current_card():
            return nullcontext()
        return self._npu.device(self.card)

    def start(self) -> None:
        """Start the profiler."""
        with self.selected():
            self.profiler.start()

    def step(self) -> None:
        """End a step."""
        was_idle = position(self._schedule, self._step).phase == "idle"
        self._step += 1
        if was_idle and position(self._schedule, self._step).phase != "idle":
            allocations = allocations_since(self._npu, self._allocations_before)
            self.card = max(allocations, key=allocations.__getitem__, default=self.card)
            self._allocations_before = allocator_figures(self._npu)
        with self.selected():
            self.profiler.step()

    def stop(self) -> None:
        """Stop the profiler."""
        with self.selected():
            self.profiler.stop()

    def notes(self) -> list[Note]:
        """Return a note if the program has worked on a card that the profiler was not started on."""
        profiled = self.card or 0
        others = sorted(allocations_since(self._npu, self._allocations_before).keys() - {profiled})
        if not others:
            return []
        text = tr(
            "The profiler was started on card {card}, but the program also worked on card {others}, whose "
            "kernels may be missing. "
            "Put the model on its card before the capture, or call torch.npu.set_device.",
            card=profiled,
            others=listed(others),
        )
        return [Note("other_cards", text)]

    def _current_card(self) -> int | None:
        """Return the current card, or None if none is open. Only the oldest releases open it to answer."""
        import torch_npu

        if not self._npu.is_initialized():
            return None
        return getattr(torch_npu._C, "_npu_getDeviceWithoutSet", self._npu.current_device)()
