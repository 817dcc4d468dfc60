"""Which kernel each call that waits was waiting for, and which one it held back.

The calls are those of `NamedCalls.waits`. Each function returns a kernel for each of them, or NONE.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.derived.syncs_streams import NONE, ROUNDING_NS, THREAD, Queue, Work


def last_on_the_named_queue(calls: pd.DataFrame, queues: Sequence[Queue], keys: list[str]) -> Integers:
    """Return the last to end of the kernels launched before `marked_ns`, on the queue that the columns `keys` name."""
    kernel = np.full(len(calls), NONE)
    marked_ns = calls["marked_ns"].to_numpy()
    queue_by_key = {queue.key: queue for queue in queues}
    for key, positions in calls.groupby(keys).indices.items():
        if queue := queue_by_key.get(tuple(np.atleast_1d(key).tolist())):
            kernel[positions] = queue.last[queue.launched_before(marked_ns[positions])]
    return kernel


def last_on_a_drained_queue(calls: pd.DataFrame, work: Work, queues: Sequence[Queue], keys: list[str]) -> Integers:
    """Return the last kernel of the STREAM or DEVICE that each call is likeliest to have waited for.

    That queue must be done when the call returns. One that got done during the call is the likeliest, and next the one
    on which the thread launched last.
    """
    start_ns, end_ns, issued_ns = (calls[column].to_numpy() for column in ("start_ns", "end_ns", "issued_ns"))
    previous = work.previous_launch(calls, THREAD)
    usual_key = [work.of(previous, column) for column in keys]
    latest, usual = np.full(len(calls), NONE), np.full(len(calls), NONE)
    for queue in queues:
        last = queue.last[queue.launched_before(issued_ns)]
        last_end_ns = work.of(last, "end_ns")
        is_usual = (previous != NONE) & _is_on(queue, usual_key)
        usual = np.where(is_usual & (last_end_ns <= end_ns + work.clock_error_ns), last, usual)
        is_done = (last_end_ns <= end_ns + ROUNDING_NS) & _may_use(queue, calls)
        latest = np.where(is_done & (last_end_ns > work.of(latest, "end_ns")), last, latest)
    outlasts_the_usual = work.of(latest, "end_ns") > np.maximum(work.of(usual, "end_ns"), start_ns)
    return np.where(outlasts_the_usual | (usual == NONE), latest, usual)


def last_before_an_event(calls: pd.DataFrame, work: Work, streams: Sequence[Queue]) -> Integers:
    """Return the kernel after which the event that the host waited for is likeliest to have been recorded.

    It is the last to end of those launched before `marked_ns` that had ended when the call returned. If it had ended
    before the call too, it must be the last of them on its stream, or else the event is an older one.
    """
    start_ns, end_ns, marked_ns = (calls[column].to_numpy() for column in ("start_ns", "end_ns", "marked_ns"))
    latest, is_last = np.full(len(calls), NONE), np.zeros(len(calls), bool)
    for stream in streams:
        launched = stream.launched_before(marked_ns)
        is_drained = stream.done_ns[launched] <= end_ns + work.clock_error_ns
        count = np.where(is_drained, launched, stream.done_by(end_ns))
        is_later = (stream.done_ns[count] > work.of(latest, "end_ns")) & _may_use(stream, calls)
        latest = np.where(is_later, stream.last[count], latest)
        is_last = np.where(is_later, is_drained, is_last)
    return np.where(is_last | (work.of(latest, "end_ns") > start_ns), latest, NONE)


def last_on_another_stream(calls: pd.DataFrame, work: Work, streams: Sequence[Queue], held: Integers) -> Integers:
    """Return the last kernel to end on another stream before the held one starts, of those launched before the call."""
    issued_ns = calls["issued_ns"].to_numpy()
    held_key = [work.of(held, "device"), work.of(held, "stream")]
    free_ns = work.of(held, "start_ns") + ROUNDING_NS
    latest = np.full(len(calls), NONE)
    for stream in streams:
        count = np.minimum(stream.launched_before(issued_ns), stream.done_by(free_ns))
        is_possible = ~_is_on(stream, held_key) & _may_use(stream, calls)
        is_later = stream.done_ns[count] > work.of(latest, "end_ns")
        latest = np.where(is_possible & is_later, stream.last[count], latest)
    return latest


def _is_on(queue: Queue, key: Sequence[Integers]) -> Flags:
    return np.logical_and.reduce([column == value for column, value in zip(key, queue.key, strict=True)])


def _may_use(queue: Queue, calls: pd.DataFrame) -> Flags:
    """Tell which calls can concern a queue. In a trace of several processes, each has its own."""
    if not len(queue.processes):
        return np.ones(len(calls), bool)
    return np.isin(calls["process"].to_numpy(), queue.processes)
