"""All lanes as one list of points, and the edges between those points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE, Edges, Reason
from npuprof_nb.analysis.replay.host import Host, Occupancy, sorted_distinct
from npuprof_nb.analysis.replay.step_bounds import StepBounds
from npuprof_nb.analysis.replay.streams import Streams
from npuprof_nb.analysis.steps.host import NO_EVENT
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.intervals import last_marked, starts_a_run

_NOTHING = np.zeros(0, "int64")
_NO_HOST = Occupancy(_NOTHING, _NOTHING)


class _Points(NamedTuple):
    """Points in order, each with what fills the time since the one before it: the `reason`, and the host's `event`."""

    lane: Integers
    time: Integers
    reason: Integers
    event: Integers


@dataclass(frozen=True)
class Network:
    """The points of all lanes, sorted by lane and time, and the edges between them.

    Attributes
    ----------
    origin_ns, lane, time
        The instant at which each lane has its first point, and each point's lane and time since then.
    reason, event
        What fills the time up to each point from the one before: its Reason, and on the host the innermost event.
    task_start
        For each task the point at which it starts. The next point is its end.
    source, target, edge_reason
        Each edge's two points, and its Reason.
    """

    origin_ns: int
    lane: Integers
    time: Integers
    reason: Integers
    event: Integers
    task_start: Integers
    source: Integers
    target: Integers
    edge_reason: Integers

    @classmethod
    def of(cls, host: Host | None, streams: Streams, bounds: StepBounds, edges: Edges) -> Network:
        """Cut each lane at the ends of the edges, and wherever its work changes."""
        program, queue = (_NO_HOST, _NO_HOST) if host is None else (host.program, host.queue_thread)
        earliest = [program.instants[:1], queue.instants[:1], streams.start, bounds.start, edges.source_ns]
        origin_ns = int(np.concatenate(earliest).min()) - 1
        queue_points = _of_the_host(QUEUE_LANE, queue, edges, origin_ns)
        is_idle = queue_points.event == NO_EVENT
        ends_a_pause = is_idle & ~np.append(is_idle[1:], True)
        queue_points.reason[is_idle] = np.where(ends_a_pause, Reason.NEXT_IN_QUEUE, Reason.IDLE)[is_idle]
        before_the_streams = [
            _of_the_host(HOST_LANE, program, edges, origin_ns),
            queue_points,
            *(_of_the_steps(lane, bounds, origin_ns) for lane in np.unique(bounds.lane)),
        ]
        stream_points, task_start = _of_the_streams(streams, origin_ns)
        lane, time, reason, event = map(np.concatenate, zip(*before_the_streams, stream_points, strict=True))
        time = time - origin_ns
        places = _Places(lane, time)
        target = places.last_at(edges.target_lane, edges.target_ns - origin_ns)
        # What a lane hands on while it waits, it had ready when it began to wait.
        is_reached = reason != Reason.IDLE
        is_reached[target] = True
        is_reached |= starts_a_run(lane)
        source = last_marked(is_reached)[places.first_at(edges.source_lane, edges.source_ns - origin_ns)]
        return cls(
            origin_ns=origin_ns,
            lane=lane,
            time=time,
            reason=reason,
            event=event,
            task_start=task_start + len(lane) - len(stream_points.lane),
            source=source,
            target=target,
            edge_reason=edges.reason,
        )

    @cached_property
    def length(self) -> Integers:
        """The time up to each point from the one before it on its lane."""
        return np.diff(self.time, prepend=0).clip(min=0)

    def points_of(self, lane: int) -> slice:
        """Return the points of a lane."""
        return slice(*np.searchsorted(self.lane, [lane, lane + 1]).tolist())

    def points_at(self, lane: Integers | int, instants_ns: Integers) -> Integers:
        """Return the last point of each lane at or before each instant."""
        return self._places.last_at(lane, instants_ns - self.origin_ns)

    @cached_property
    def _places(self) -> _Places:
        return _Places(self.lane, self.time)


class _Places:
    """Finds points by their lane and time."""

    def __init__(self, lane: Integers, time: Integers) -> None:
        self._latest = int(time.max())
        self._keys = self._key(lane, time)

    def _key(self, lane: Integers | int, time: Integers) -> Integers:
        return lane * (self._latest + 1) + time.clip(0, self._latest)

    def first_at(self, lane: Integers | int, time: Integers) -> Integers:
        """Return the first point at each time: a task's end, rather than the start of the next."""
        return np.searchsorted(self._keys, self._key(lane, time))

    def last_at(self, lane: Integers | int, time: Integers) -> Integers:
        """Return the last point at or before each time."""
        return np.searchsorted(self._keys, self._key(lane, time), side="right") - 1


def _of_the_host(lane: int, occupancy: Occupancy, edges: Edges, origin_ns: int) -> _Points:
    """Return the points of the program or of the task queue. They work, but for their waits for an edge."""
    arriving = edges.target_lane == lane
    idle_since, resumed = np.sort(edges.idle_since_ns[arriving]), np.sort(edges.target_ns[arriving])
    leaving = edges.source_ns[edges.source_lane == lane]
    cut = occupancy.cut_at(sorted_distinct([np.array([origin_ns]), leaving, idle_since, resumed]))
    time = cut.instants
    since = np.append(origin_ns, time[:-1])
    is_waiting = _count_up_to(idle_since, since) > _count_up_to(resumed, since)
    event = np.append(cut.event[np.searchsorted(time, origin_ns)], cut.event[:-1])
    return _Points(np.full(len(time), lane), time, np.where(is_waiting, Reason.IDLE, Reason.WORK), event)


def _count_up_to(few: Integers, times: Integers) -> Integers:
    """Return how many of a few instants lie at or before each of many times, which are in order."""
    return np.cumsum(np.bincount(np.searchsorted(times, few), minlength=len(times) + 1))[:-1]


def _of_the_steps(lane: int, bounds: StepBounds, origin_ns: int) -> _Points:
    is_own = bounds.lane == lane
    time = sorted_distinct([np.array([origin_ns]), bounds.start[is_own], bounds.end[is_own]])
    return _Points(np.full(len(time), lane), time, np.full(len(time), Reason.STEP_BOUND), np.full(len(time), NO_EVENT))


def _of_the_streams(streams: Streams, origin_ns: int) -> tuple[_Points, Integers]:
    """Return the points of all streams, and the position among them of each task's start."""
    lanes_begun = np.cumsum(streams.is_first)
    start = 2 * np.arange(len(streams)) + lanes_begun
    count = 2 * len(streams) + int(streams.is_first.sum())
    lane = np.repeat(streams.lane, 2 + streams.is_first)
    time, reason = np.full(count, origin_ns), np.full(count, Reason.WORK, "int64")
    time[start], time[start + 1] = streams.start, streams.end
    reason[start] = Reason.NEXT_KERNEL
    return _Points(lane, time, reason, np.full(count, NO_EVENT)), start
