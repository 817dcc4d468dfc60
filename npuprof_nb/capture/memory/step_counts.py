"""Where in the allocator's history each step ends. Its events have no times, so they are counted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class _Count(NamedTuple):
    """A card's allocations and releases so far. A reset of these changes the number of live blocks `forgotten`."""

    allocations: int = 0
    releases: int = 0
    forgotten: int = 0


class StepCounts:
    """Reads each card's count of allocations as a step ends. A step follower takes it for a session."""

    is_scheduled = False

    def __init__(self, devices: Any) -> None:
        self.steps_are_provisional = False
        self._devices = devices
        self._at_start = self._read()
        self._latest = self._at_start
        self._at_steps: list[dict[int, _Count]] = []
        self._reset_cards: set[int] = set()
        self._is_stopped = False

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended."""
        return len(self._at_steps)

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step. The host allocates, so there is nothing to wait for."""
        self._update()
        self._at_steps.append(self._latest)

    def take_back_steps(self) -> None:
        """Make the steps that have ended part of the current one."""
        self._at_steps.clear()

    def start_over(self) -> None:
        """Take back the steps that have ended, and end step 0 here."""
        self.take_back_steps()
        self.step()

    def stop(self) -> None:
        """Read the counts for the last time. A step that ends later ends here."""
        self._update()
        self._is_stopped = True

    def after_steps(self, card: int) -> tuple[list[int], list[int]]:
        """Return the numbers of allocations, and those of releases, that a card has had after the end of each step."""
        total = self._latest.get(card, _Count())
        counts = [cards.get(card, _Count()) for cards in self._at_steps]
        allocations = [total.allocations - count.allocations for count in counts]
        return allocations, [total.releases - count.releases for count in counts]

    def fit(self, card: int, events: Sequence[Mapping[str, Any]], *, began_earlier: bool) -> bool:
        """Return whether the counts can be trusted to be places in this history of a card.

        A history that has lost its beginning still fits, since places are counted from its end.
        """
        if card in self._reset_cards or card not in self._latest:
            return False
        counted = self._latest[card].allocations - self._at_start.get(card, _Count()).allocations
        actions = [event["action"] for event in events]
        # torch_npu puts an allocation for each of its workspaces in front of the history, and does not count those.
        recorded = actions.count("alloc") - actions.count("workspace_snapshot")
        if counted and not recorded:  # The program has switched the history off.
            return False
        return began_earlier or recorded <= counted

    def _update(self) -> None:
        if self._is_stopped:
            return
        now = self._read()
        for card, before in self._latest.items():
            count = now.get(card, _Count())
            if count.allocations < before.allocations or count.forgotten != before.forgotten:
                self._reset_cards.add(card)
        self._latest = now

    def _read(self) -> dict[int, _Count]:
        """Return the count of each card that has been used. Asking opens no card."""
        if not self._devices.is_initialized():
            return {}
        counts = {}
        for card in range(self._devices.device_count()):
            try:  # The nested form takes a fifth of the time of the flat one.
                figures = self._devices.memory_stats_as_nested_dict(card)["allocation"]["all"]
            except (RuntimeError, KeyError):  # An allocator that the program has plugged in keeps none.
                continue
            if figures["allocated"] or figures["current"]:
                forgotten = figures["current"] - figures["allocated"] + figures["freed"]
                counts[card] = _Count(figures["allocated"], figures["freed"], forgotten)
        return counts
