"""The edges that hand work on: from the program to Ascend's task queue, and from either to the device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE, Edges, Reason
from npuprof_nb.analysis.replay.host import Host
from npuprof_nb.analysis.replay.streams import Streams
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US
from npuprof_nb.analysis.steps.host import NO_EVENT
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.intervals import last_marked, starts_a_run

_GRAPH_LAUNCH = r"GraphLaunch|^aclmdl(?:RI)?Execute"
# From this many gaps a step, they are no pauses.
_MANY_GAPS = 4
_NEVER = np.iinfo("int64").min // 2


@dataclass(frozen=True)
class Handovers:
    """How each task reached the device.

    `call` is the event that handed it over, or NO_EVENT, and `lane` that of the call. It could start from `ready_ns`
    on, and the program had asked for it at `asked_ns`. Both are before all time where there is no call.
    """

    call: Integers
    lane: Integers
    ready_ns: Integers
    asked_ns: Integers

    @classmethod
    def none(cls, streams: Streams) -> Handovers:
        """Return the handovers of tasks whose launches are unknown."""
        never = np.full(len(streams), _NEVER)
        return cls(np.full(len(streams), NO_EVENT), np.full(len(streams), HOST_LANE), never, never)

    @property
    def is_known(self) -> Flags:
        """Which tasks have a call."""
        return self.call != NO_EVENT

    def edges(self, streams: Streams) -> Edges:
        """Return an edge from each known launch to its task."""
        task = np.flatnonzero(self.is_known)
        return Edges.of(Reason.LAUNCH, (self.lane[task], self.ready_ns[task]), streams.starts(task))


def handovers_to_a_device(host: Host, streams: Streams) -> Handovers:
    """Follow each task from its launch, through the task queue where there is one."""
    launcher = host.launcher[streams.row]
    return _through(host, streams, launcher, _dequeued(host, launcher))


def handovers_to_threads(host: Host, streams: Streams) -> Handovers:
    """Pair the collectives that a CPU's threads run with the operators that asked for them."""
    operators = host.named(r"^c10d::", kind="operator")
    operators = operators[host.is_of_the_program[operators]]
    latest = np.searchsorted(host.start[operators], streams.start, side="right") - 1
    if len(operators) == len(streams):  # They are then taken up in the order in which they were asked for.
        latest = np.minimum(latest, streams.start.argsort(kind="stable").argsort())
    call = np.append(operators, NO_EVENT)[latest]
    return _through(host, streams, call, call)


def _dequeued(host: Host, launcher: Integers) -> Integers:
    """Return for each launching operator the dequeue of the entry that it made, or else the operator itself."""
    queue = host.queue
    if not len(queue.enqueue):
        return launcher
    entry = np.searchsorted(host.start[queue.enqueue], host.start[launcher]).clip(max=len(queue.enqueue) - 1)
    enqueued_ns = host.start[queue.enqueue[entry]]
    is_within = (enqueued_ns >= host.start[launcher]) & (enqueued_ns <= host.end[launcher])
    return np.where((launcher != NO_EVENT) & ~host.is_on_queue[launcher] & is_within, queue.dequeue[entry], launcher)


def _through(host: Host, streams: Streams, launcher: Integers, call: Integers) -> Handovers:
    """Return the handovers by these calls.

    A task can start before its call has returned. One that follows another of its call at once, as in a graph, was
    ready with that one.
    """
    call = np.where(host.start[call] > streams.start, launcher, call)  # The queue's entries were then not matched.
    is_known = call != NO_EVENT
    follows_at_once = ~starts_a_run(call) & (streams.start - streams.free_since <= 1000 * BACK_TO_BACK_US)
    leader = last_marked(~follows_at_once)
    ready_ns = np.minimum(host.end[call], streams.start[leader])
    return Handovers(
        call=call,
        lane=np.where(host.is_on_queue[call], QUEUE_LANE, HOST_LANE),
        ready_ns=np.where(is_known, ready_ns, _NEVER),
        asked_ns=np.where(is_known, host.start[launcher], _NEVER),
    )


def enqueue_edges(host: Host) -> Edges:
    """Return an edge from each enqueue to its dequeue."""
    dequeued_ns = host.start[host.queue.dequeue]
    enqueued_ns = np.minimum(host.end[host.queue.enqueue], dequeued_ns)
    return Edges.of(Reason.ENQUEUE, (HOST_LANE, enqueued_ns), (QUEUE_LANE, dequeued_ns))


def launches_by_pace(streams: Streams, steps: int) -> Edges | None:
    """Return a launch at the start of each task after a gap, if many gaps show that the host sets the pace.

    This is for a profile without the host's trace. The gaps must fill most of the time, and not only a few of them.
    """
    idle_ns = streams.idle_before()
    late = np.flatnonzero(idle_ns > 1000 * BACK_TO_BACK_US)
    if len(late) < _MANY_GAPS * steps:
        return None
    busy_ns = np.add.reduceat(streams.end - streams.start, late)
    if idle_ns.sum() <= busy_ns.sum() or np.median(idle_ns[late]) <= np.median(busy_ns):
        return None
    return Edges.of(Reason.LAUNCH, (HOST_LANE, streams.start[late]), streams.starts(late))


def in_or_behind_a_graph(host: Host, streams: Streams, handovers: Handovers) -> Flags:
    """Tell which tasks a graph launched, or were next on their stream after one. Profilers lose kernels of graphs."""
    graphs = host.named(_GRAPH_LAUNCH, kind="runtime")
    launched_by_then = np.searchsorted(host.start[graphs], handovers.asked_ns, side="right")
    launched_before = np.searchsorted(host.start[graphs], handovers.asked_ns)
    return (launched_by_then > np.roll(launched_before, 1)) & ~streams.is_first
