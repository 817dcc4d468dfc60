"""Switching the history of torch's caching allocator on and off, on an NPU or a GPU."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.language import translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions

# For each card. A tensor makes three events, and taking a snapshot of this many takes a few seconds.
MOST_EVENTS = 500_000
NO_HISTORY = Note(
    "no_allocator_history",
    translatable(
        "This backend has no caching allocator, so the profiler recorded allocations and call stacks in place of a "
        "snapshot. There are no segments."
    ),
)
_NOTHING_ON_A_CARD = translatable(
    "No snapshot was taken, since this process has no memory on a card. For a model on the CPU, use --backend cpu."
)


def backend_with_history(options: CaptureOptions) -> type[Backend] | None:
    """Return the backend of a capture that asks for a snapshot, or None if it has no history to take one of."""
    backend = resolve_backend(options.backend)
    if backend.framework != "torch":
        raise OptionError(
            "A snapshot is of PyTorch's allocator, which MindSpore does not use. Profile with --memory instead."
        )
    options.check_backend(backend.traits)
    if backend.allocator() is None:
        return None
    return backend


def in_place_of_history(options: CaptureOptions) -> CaptureOptions:
    """Return the options under which the profiler records what a history would."""
    return replace(options, stack=True, memory=True)


class AllocatorHistory:
    """The history of every card's allocator, with Python stacks. One that the program has on is left as it is.

    Attributes
    ----------
    is_borrowed
        True where the program had switched it on. Switching it on again would erase it.
    """

    def __init__(self, backend: type[Backend]) -> None:
        self._backend = backend
        self._devices = backend.allocator()
        self._is_wanted = True
        self._is_started = False
        self._problem = ""
        self.is_borrowed = False

    def start_with_the_card(self) -> None:
        """Start now, or where no card is open, as the program opens one. torch_npu would open card 0 to start."""
        if not self._devices.is_initialized():
            self._devices._lazy_call(self.start)
            return
        self.start()
        if self._problem:
            raise CaptureError(self._problem)

    def start(self) -> None:
        """Start on a card that is open or opening. It raises nothing, since that would keep the card from opening."""
        if not self._is_wanted:
            return
        try:
            self.is_borrowed = self._backend.is_history_on()
            if not self.is_borrowed:
                self._devices.memory._record_memory_history(
                    "all", context="alloc", stacks="python", max_entries=MOST_EVENTS
                )
            self._is_started = True
        except Exception as error:  # Such as that of an allocator that the program has plugged in
            self._problem = f"The allocator's history cannot be recorded: {error}"

    def snapshot(self) -> dict[str, Any]:
        """Return the segments and the history as plain data, or raise CaptureError if there are none."""
        if not self._is_started:
            raise CaptureError(self._problem or _NOTHING_ON_A_CARD)
        snapshot: dict[str, Any] = self._devices.memory._snapshot()  # torch_npu's _dump_snapshot starts a profiler.
        events = (event for trace in snapshot["device_traces"] for event in trace)
        if not snapshot["segments"] and all(event["action"] == "snapshot" for event in events):
            raise CaptureError(_NOTHING_ON_A_CARD)
        return snapshot

    def stop(self) -> None:
        """Switch the history off, unless it is the program's own."""
        self._is_wanted = False
        if self._is_started and not self.is_borrowed:
            with suppress(Exception):  # A card in trouble must not hide the program's own error.
                self._devices.memory._record_memory_history(None)
        self._is_started = False
