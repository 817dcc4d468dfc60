"""The edges that hold the host up: its synchronisations, full queues, and waits that leave no call."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE, Edges, Reason, waits_until
from npuprof_nb.analysis.replay.host import Host
from npuprof_nb.analysis.replay.launching import Handovers
from npuprof_nb.analysis.replay.streams import NO_TASK, Streams
from npuprof_nb.analysis.steps.host import CLOCK_TOLERANCE_US, NO_EVENT
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags, Integers

# A queue can be full from this many entries. A call then waits if it takes this many times as long as the quick ones.
_MANY_PENDING = 256
_BLOCKED_FACTOR = 2
_QUICK_SHARE = 0.05
# A stretch without events was a wait if it ends this soon after the device: within this share of its length and
# within this time.
_PROMPT_SHARE = 0.05
_RETURN_NS = 200_000
_SHORTEST_SILENT_WAIT_NS = 1_000_000
# The same for a collective on another thread of the CPU, where waking up takes longer.
_PROMPT_SHARE_ON_CPU = 0.15
_WAKE_UP_NS = 500_000
# That thread may get to record the end only after the program went on: this share of the collective's length later.
_LATE_END_SHARE = 0.1


def synchronisations(host: Host, streams: Streams, handovers: Handovers, syncs: pd.DataFrame) -> list[Edges]:
    """Return the edges into the calls in which the host waits for the device."""
    waits = syncs[syncs["waiter"].isin(["host"]) & syncs["event"].notna()]
    call = ancestry.positions(waits["event"])
    holds_up = _holds_up_the_program(host, call) | host.is_on_queue[call]
    waits, call = waits[holds_up], call[holds_up]
    awaited = streams.task_of_row[ancestry.positions(waits["awaited_kernel"])]
    last_within = streams.last_to_end(host.end[call])
    stands_in = (awaited == NO_TASK) & (np.append(streams.end, 0)[last_within] > host.start[call])
    awaited = np.where(stands_in, last_within, awaited)
    edges = _waits_for(host, streams, handovers, call, awaited)

    is_for_all = waits["awaited"].isin(["device"]).to_numpy(bool)
    for tasks in streams.lanes if is_for_all.any() else []:
        asked_ns = np.maximum.accumulate(handovers.asked_ns[tasks])
        last = np.append(tasks, NO_TASK)[np.searchsorted(asked_ns, host.start[call]) - 1]
        is_another = is_for_all & (last != awaited)
        edges += _waits_for(host, streams, handovers, call[is_another], last[is_another])
    return [*edges, _until_the_queue_is_empty(host, call[~host.is_on_queue[call]])]


def device_clock_is_late(host: Host, syncs: pd.DataFrame, kernels: pd.DataFrame) -> bool:
    """Tell whether every kernel seems to start long after its launch, and most waits to return before their kernels."""
    is_launched = host.launcher != NO_EVENT
    delay_ns = kernels["start_ns"].to_numpy("int64")[is_launched] - host.start[host.launcher[is_launched]]
    if delay_ns.min() <= 1000 * CLOCK_TOLERANCE_US:
        return False
    waits = syncs[syncs["waiter"].isin(["host"]) & syncs["awaited"].isin(["device", "stream"])]
    waits = waits[waits["start_ns"] > host.start[host.launcher[is_launched]].min()]
    return bool(waits.loc[waits["awaited_kernel"].isna(), "duration_us"].sum() > waits["duration_us"].sum() / 2)


def _holds_up_the_program(host: Host, call: Integers) -> Flags:
    """Tell which calls are the main thread's, or another launching one's while the main thread does nothing."""
    instants = host.main_thread.instants
    is_alone = np.searchsorted(instants, host.start[call], side="right") >= np.searchsorted(instants, host.end[call])
    return host.is_on_main_thread[call] | (host.is_of_the_program[call] & is_alone)


def _waits_for(host: Host, streams: Streams, handovers: Handovers, call: Integers, task: Integers) -> list[Edges]:
    """Return the edges from tasks to calls, for those that ended before their call did."""
    ended_in_time = (task != NO_TASK) & (np.append(streams.end, 0)[task] <= host.end[call] + 1000 * CLOCK_TOLERANCE_US)
    call, task = call[ended_in_time], task[ended_in_time]
    # Where the device's clock is a little ahead, a task can seem to start only after the call that waited for it.
    while (seems_later := (streams.start[task] >= host.end[call]) & ~streams.is_first[task]).any():
        task = task - seems_later
    # A blocking copy that finds its stream free first prepares the data, which is work.
    finds_it_free = (handovers.call[task] == call) & (streams.free_since[task] <= host.start[call])
    begin = np.where(finds_it_free, handovers.ready_ns[task], host.start[call])
    edges = []
    for lane, chosen in ((HOST_LANE, ~host.is_on_queue[call]), (QUEUE_LANE, host.is_on_queue[call])):
        source = streams.ends(task[chosen])
        edges.append(waits_until(Reason.SYNCHRONISATION, lane, begin[chosen], host.end[call[chosen]], source))
    return edges


def _until_the_queue_is_empty(host: Host, call: Integers) -> Edges:
    """Return the edges for torch_npu's wait for its task queue, which comes just before each synchronising call."""
    queue = host.queue
    last_entry = np.searchsorted(host.start[queue.enqueue], host.start[call]) - 1
    call, emptied_ns = call[last_entry >= 0], host.end[queue.dequeue[last_entry[last_entry >= 0]]]
    is_before = emptied_ns <= host.start[call]
    begin, end = host.program.stretch_up_to(host.start[call[is_before]])
    return waits_until(Reason.SYNCHRONISATION, HOST_LANE, begin, end, (QUEUE_LANE, emptied_ns[is_before]))


def full_queues(host: Host, streams: Streams, handovers: Handovers) -> list[Edges]:
    """Return the edges into the launches that had to wait for room, on the device or in the task queue."""
    edges = []
    asked_ns, started_ns = np.sort(handovers.ready_ns), np.sort(streams.start)
    for lane in (HOST_LANE, QUEUE_LANE):
        calls = np.unique(handovers.call[handovers.is_known & (handovers.lane == lane)])
        calls, begin = _slow_and_behind_many(host, calls, asked_ns, started_ns)
        task = streams.last_to_end(host.end[calls])
        edges.append(_freed_by(lane, begin, host.end[calls], *streams.ends(task)))
    queue = host.queue
    calls, begin = _slow_and_behind_many(host, queue.enqueue, host.start[queue.enqueue], host.start[queue.dequeue])
    done_ns = np.sort(host.end[queue.dequeue])
    freed_ns = done_ns[np.searchsorted(done_ns, host.end[calls], side="right") - 1]
    return [*edges, _freed_by(HOST_LANE, begin, host.end[calls], np.full(len(calls), QUEUE_LANE), freed_ns)]


def _slow_and_behind_many(
    host: Host, calls: Integers, put_ns: Integers, taken_ns: Integers
) -> tuple[Integers, Integers]:
    """Return the calls that may have waited for room in a queue, and when each would have been done without that."""
    pending = np.searchsorted(put_ns, host.start[calls]) - np.searchsorted(taken_ns, host.start[calls])
    is_behind_many = pending >= _MANY_PENDING
    if not is_behind_many.any():
        return calls[:0], calls[:0]
    length_ns = pd.Series(host.end[calls] - host.start[calls])
    names, _ = pd.factorize(host.events["name"].take(calls))
    quick_ns = length_ns.groupby(names).transform("quantile", _QUICK_SHARE).to_numpy("int64")
    is_blocked = is_behind_many & (length_ns.to_numpy() > _BLOCKED_FACTOR * quick_ns)
    return calls[is_blocked], (host.start[calls] + quick_ns)[is_blocked]


def _freed_by(lane: int, begin: Integers, end: Integers, source_lane: Integers, freed_ns: Integers) -> Edges:
    """Return the edges for those calls during which a place became free."""
    waited = (freed_ns > begin) & (freed_ns <= end)
    return waits_until(Reason.HELD_UP, lane, begin[waited], end[waited], (source_lane[waited], freed_ns[waited]))


def silent_waits(host: Host, streams: Streams, handovers: Handovers, *, runs_on_cann: bool) -> Edges:
    """Return the edges for stretches without any event that end just as the device has run out of work.

    They are the last of a step's mark. Without CANN's calls, which would show a wait, they can be any that are long.
    """
    instants, event = host.program.instants, host.program.event[:-1]
    begin, end = instants[:-1], instants[1:]
    can_wait = host.is_of_kind("step")[event] & (end == host.end[event])
    if runs_on_cann and not len(host.named(r"^aclrt")):
        can_wait |= (end - begin >= _SHORTEST_SILENT_WAIT_NS) & ~host.is_in_an_activity[event]
    begin, end = begin[can_wait], end[can_wait]

    by_asking = np.argsort(handovers.asked_ns, kind="stable")
    done_ns = np.maximum.accumulate(streams.end[by_asking])
    drained_ns = np.append(done_ns, 0)[np.searchsorted(handovers.asked_ns[by_asking], begin, side="right") - 1]
    waited = (drained_ns <= end) & (end - drained_ns <= np.minimum(_PROMPT_SHARE * (end - begin), _RETURN_NS))
    task = streams.last_to_end(drained_ns[waited])
    return waits_until(Reason.SYNCHRONISATION, HOST_LANE, begin[waited], end[waited], streams.ends(task))


def waits_for_threads(host: Host, streams: Streams) -> list[Edges]:
    """Return the edges from the collectives on a CPU's other threads to the program, whose waits leave no event.

    It waited for one if it was outside any operator, and went on soon after. It needs any other by the next update of
    the weights or the next step.
    """
    begin, end = _stretches_at_the_ends(host, streams)
    last_end = pd.Series(streams.end).groupby(end).transform("max").to_numpy()
    event = host.program.at(begin)
    is_computing = np.isin(event, host.named(r"^aten::")) & (event != NO_EVENT)
    is_prompt = end - last_end <= np.maximum(_PROMPT_SHARE_ON_CPU * (end - begin), _WAKE_UP_NS)
    waited = is_prompt & ~is_computing & ~host.is_in_an_activity[event]
    awaited = np.flatnonzero(waited)

    marks = np.flatnonzero(host.is_of_kind("step"))
    deadlines = np.sort(np.concatenate([host.start[host.optimizer_steps], host.end[marks]]))
    deadline = np.searchsorted(deadlines, streams.end)
    hidden = np.flatnonzero(~waited & (deadline < len(deadlines)))
    return [
        waits_until(Reason.HELD_UP, HOST_LANE, begin[awaited], end[awaited], streams.ends(awaited)),
        Edges.of(Reason.HELD_UP, streams.ends(hidden), (HOST_LANE, deadlines[deadline[hidden]])),
    ]


def _stretches_at_the_ends(host: Host, streams: Streams) -> tuple[Integers, Integers]:
    """Return the program's stretch in which each task ends, or a longer one that fills much of it and just precedes."""
    begin, end = host.program.stretch_up_to(streams.end)
    length_ns = streams.end - streams.start
    earlier_begin, earlier_end = host.program.stretch_up_to(streams.end - (_LATE_END_SHARE * length_ns).astype("int64"))
    shared_ns = np.minimum(earlier_end, streams.end) - np.maximum(earlier_begin, streams.start)
    ended_late = (shared_ns > 2 * _LATE_END_SHARE * length_ns) & (shared_ns > streams.end - begin)
    return np.where(ended_late, earlier_begin, begin), np.where(ended_late, earlier_end, end)
