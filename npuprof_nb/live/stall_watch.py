"""Taking the stacks of a process whose step does not end."""

from __future__ import annotations

import threading
from time import perf_counter_ns

from npuprof_nb.live.meter import Meter
from npuprof_nb.live.stacks import stacks_now
from npuprof_nb.model.watching import SHORTEST_STALL_NS, Stuck

# A step is stuck once it has taken this many times as long as is usual.
_TIMES_THE_USUAL = 10
# Or this long, while nothing is usual yet
_FIRST_STEPS_NS = 30_000_000_000


class StallWatch:
    """Looks at the step that is under way. Create it on the loop's thread, and call `look` from another."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._loop_thread = threading.get_ident()
        self._seen = (-1, 0)
        self._seen_after_ns = 0
        self.count = 0

    def look(self, usual_ns: float | None) -> Stuck | None:
        """Return the stacks if the step is stuck, and again each time that it has been so for twice as long."""
        current = step, began = self._meter.current
        now = perf_counter_ns()
        patience_ns = _FIRST_STEPS_NS if usual_ns is None else max(SHORTEST_STALL_NS, _TIMES_THE_USUAL * usual_ns)
        is_new = current != self._seen
        if now - began < (patience_ns if is_new else 2 * self._seen_after_ns):
            return None
        is_waiting, marks = self._meter.is_waiting_for_ranks, self._meter.marks
        frames, stacks = stacks_now(self._loop_thread)
        self._seen, self._seen_after_ns = current, now - began
        self.count += is_new and not marks
        return Stuck(
            at_ns=self._meter.since_epoch(now),
            step=step,
            since_ns=self._meter.since_epoch(began),
            frames=frames,
            stacks=stacks,
            is_waiting_for_ranks=is_waiting,
            marks=marks,
        )
