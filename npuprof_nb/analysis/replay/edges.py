"""The lanes of a dependency graph, and the kinds of edge between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from npuprof_nb.model.columns import Integers

# The lanes are numbered in the order in which work is handed on. Those of the steps and of the streams follow.
HOST_LANE = 0
QUEUE_LANE = 1
FIRST_STEP_LANE = 2
# A launch or a wake-up takes no longer. A longer delay is work or waiting of which the trace has no record.
LONGEST_LATENCY_NS = 100_000


class Reason(IntEnum):
    """Why one point follows another."""

    WORK = 0  # Its own lane was busy until then.
    NEXT_KERNEL = 1
    NEXT_IN_QUEUE = 2
    IDLE = 3  # Its own lane did nothing but wait.
    ENQUEUE = 4
    LAUNCH = 5
    OTHER_STREAM = 6
    SYNCHRONISATION = 7
    HELD_UP = 8  # The host waits without having asked to, as for room in a full queue.
    STEP_BOUND = 9


@dataclass(frozen=True)
class Edges:
    """Dependencies, each from an instant of one lane to an instant of another.

    The target's lane did nothing but wait for it from `idle_since_ns` on.
    """

    reason: Integers
    source_lane: Integers
    source_ns: Integers
    target_lane: Integers
    target_ns: Integers
    idle_since_ns: Integers

    @classmethod
    def of(
        cls,
        reason: Reason,
        source: tuple[Integers | int, Integers],
        target: tuple[Integers | int, Integers],
        idle_since_ns: Integers | None = None,
    ) -> Edges:
        """Make edges for one reason. `source` and `target` each give the lanes and the instants."""
        if idle_since_ns is None:
            idle_since_ns = target[1]
        columns = np.broadcast_arrays(int(reason), *source, *target, idle_since_ns)
        return cls(*(column.astype("int64") for column in columns))

    @classmethod
    def joined(cls, parts: Sequence[Edges]) -> Edges:
        """Return the edges of all parts."""
        nothing = np.zeros(0, "int64")
        return cls(*(np.concatenate([nothing, *(getattr(part, each.name) for part in parts)]) for each in fields(cls)))


def waits_until(
    reason: Reason, lane: int, begin: Integers, end: Integers, source: tuple[Integers | int, Integers]
) -> Edges:
    """Return the edges of calls on a lane that cannot get past `begin` before `source`, and had by `end`.

    What is left of a call after its source is the call's own work.
    """
    return Edges.of(reason, source, (lane, np.clip(source[1], begin, end)), idle_since_ns=begin)
