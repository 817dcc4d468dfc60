"""Whose steps count, where a program has several optimizers."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable

from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import Note

# Another optimizer may run this many times for each step, before a note points it out.
_MOST_IGNORED_PER_STEP = 4


class FollowedOptimizer:
    """Follows the first optimizer that steps, and tallies the steps of the others. It keeps none of them alive."""

    def __init__(self) -> None:
        self.followed: Callable[[], object] = lambda: None
        self._steps_followed = 0
        self._steps_ignored: Counter[int] = Counter()  # By id

    def counts(self, optimizer: object) -> bool:
        """Tally the step that an optimizer has just made, and return whether it is the followed one."""
        if self.followed() is None:  # The first, or the first since the last one was discarded
            self.followed = weakref.ref(optimizer)
        if self.followed() is optimizer:
            self._steps_followed += 1
            return True
        self._steps_ignored[id(optimizer)] += 1
        return False

    def notes(self) -> list[Note]:
        """Return a note if another optimizer stepped far more often than the one that was followed."""
        most_ignored = max(self._steps_ignored.values(), default=0)
        if most_ignored <= _MOST_IGNORED_PER_STEP * self._steps_followed:
            return []
        text = tr_count(
            self._steps_followed,
            "Steps followed the first optimizer, which stepped {count} time, while another stepped "
            "{others} times. If those are the steps you mean, call prof.step().",
            "Steps followed the first optimizer, which stepped {count} times, while another stepped "
            "{others} times. If those are the steps you mean, call prof.step().",
            others=most_ignored,
        )
        return [Note("other_optimizers", text)]
