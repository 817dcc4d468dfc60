"""The syncs table, from the waits that the profiler recorded and from the host's calls."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, TEXT, Integers
from npuprof_nb.model.derived import syncs_calls as roles
from npuprof_nb.model.derived import syncs_kernels
from npuprof_nb.model.derived.syncs_calls import NamedCalls
from npuprof_nb.model.derived.syncs_streams import DEVICE, NONE, ROUNDING_NS, STREAM, THREAD, Work
from npuprof_nb.model.timelines import INCLUSIVE

_AWAITED = {
    roles.DEVICE_SYNC: "device",
    roles.FREE: "device",
    roles.STREAM_SYNC: "stream",
    roles.READ: "stream",
    roles.EVENT_SYNC: "event",
    roles.STREAM_WAIT: "event",
    roles.BLOCKING_COPY: "copy",
    roles.DIRECT_COPY: "copy",
    roles.ASYNC_COPY: "copy",
}
_NUMBERS = ["device", "stream", "awaited_stream", "event", "awaited_kernel", "held_kernel"]
_COLUMNS = ["waiter", "name", "awaited", "start_ns", "duration_us", *_NUMBERS, "is_recorded"]
# The host does not wait for these copies, even if they happen to end before their call returns.
_NEVER_BLOCKING = "DtoD|PtoP|Pinned"
# Reading a number from the device takes longer than this, and from the host's memory mostly far less.
_SHORTEST_READ_US = 20
# How many streams a wait is followed through, where each only waits for the next
_LONGEST_CHAIN = 4
# A collective's start in a trace can differ from that among the kernels by a nanosecond.
_SAME_START_NS = 2


def derive_syncs(
    events: pd.DataFrame,
    kernels: pd.DataFrame,
    launches: pd.DataFrame,
    wait_calls: pd.DataFrame,
    wait_tasks: pd.DataFrame,
) -> pd.DataFrame:
    """Return one row for each wait, in order of time. The tables that the profile lacks are empty."""
    if INCLUSIVE in kernels:  # Operators stand in for kernels, so there is no device to wait for.
        return pd.DataFrame()
    named = NamedCalls(events)
    calls = _with_what_was_recorded(named.waits(), named, events, wait_calls)
    is_stream_wait = calls["role"] == roles.STREAM_WAIT
    host_calls = calls[~is_stream_wait].sort_values("start_ns", kind="stable")
    work = Work(kernels, events, launches, host_calls[host_calls["role"] != roles.ASYNC_COPY])

    if len(wait_tasks):
        of_streams, passed_on = _waits_on_the_device(wait_tasks, work), None
    else:
        of_streams = _waits_of_streams(calls[is_stream_wait], named, work)
        passed_on = _passed_on(of_streams)
    host_calls = host_calls.assign(own_copy=_own_copies(host_calls, named, work))
    of_the_host = _waits_of_the_host(_that_may_block(host_calls, work, kernels), work, passed_on)
    return _as_table([of_streams, of_the_host], work)


def _with_what_was_recorded(
    calls: pd.DataFrame, named: NamedCalls, events: pd.DataFrame, wait_calls: pd.DataFrame
) -> pd.DataFrame:
    """Add the device, stream and awaited_stream that were recorded for each call, or NONE, and two more columns.

    `marked_ns` is when the awaited work had all been launched. `is_recorded` says that what was awaited is known.
    """
    described = wait_calls.dropna(subset="event")
    described = described.set_axis(named.outermost(ancestry.positions(described["event"])))
    described = described[~described.index.duplicated()].reindex(calls["outer"]).set_axis(calls.index)
    calls = calls.assign(**{column: ancestry.positions(described[column]) for column in [*STREAM, "awaited_stream"]})

    is_for_an_event = calls["role"].isin([roles.EVENT_SYNC, roles.STREAM_WAIT]).to_numpy(bool)
    record = ancestry.positions(described["record"])
    has_record = is_for_an_event & (record != NONE)
    marked_ns = calls["issued_ns"].to_numpy().copy()
    records_ns = named.starts_ns(roles.RECORD)
    if len(records_ns):
        latest_record = np.searchsorted(records_ns, marked_ns, side="right") - 1
        follows_a_record = (calls["role"] == roles.EVENT_SYNC).to_numpy(bool) & (latest_record >= 0)
        marked_ns[follows_a_record] = records_ns[latest_record[follows_a_record]]
    marked_ns[has_record] = events["start_ns"].take(record[has_record]).to_numpy("int64")

    # Where other events have their record, one without it was recorded before the capture, or never.
    is_event_known = np.where(has_record, calls["awaited_stream"] != NONE, has_record.any())
    is_event_known &= has_record | (calls["awaited_stream"] == NONE)
    is_queue_known = (calls["role"] == roles.DEVICE_SYNC) | (calls["awaited_stream"] != NONE)
    is_recorded = (calls["device"] != NONE) & np.where(is_for_an_event, is_event_known, is_queue_known)
    return calls.assign(marked_ns=marked_ns, is_recorded=is_recorded)


def _waits_of_streams(calls: pd.DataFrame, named: NamedCalls, work: Work) -> pd.DataFrame:
    """Return the waits of streams, from the calls that asked for them."""
    held = _held_kernels(calls, named, work)
    is_recorded = calls["is_recorded"].to_numpy(bool)
    streams = list(work.queues(STREAM))
    awaited = np.full(len(calls), NONE)
    awaited[~is_recorded] = syncs_kernels.last_on_another_stream(calls[~is_recorded], work, streams, held[~is_recorded])
    waits = calls.assign(waiter="stream", awaited="event", held_kernel=held, awaited_kernel=awaited)

    for _ in range(_LONGEST_CHAIN if is_recorded.any() else 0):
        found = syncs_kernels.last_on_the_named_queue(calls, streams, ["device", "awaited_stream"])
        found = np.where(is_recorded, _if_ended_before(found, held, work), awaited)
        if np.array_equal(found, waits["awaited_kernel"]):
            break
        waits = waits.assign(awaited_kernel=found)
        streams = list(work.queues(STREAM, _passed_on(waits)))
    return waits


def _held_kernels(calls: pd.DataFrame, named: NamedCalls, work: Work) -> Integers:
    """Return the next kernel on the stream that each call makes wait or, if no stream is known, its thread's next."""
    has_stream = (calls["stream"] != NONE).to_numpy(bool)
    if has_stream.any():  # Kineto leaves out the record of a wait only where its stream runs no kernel.
        return np.where(has_stream, work.next_launch(calls, STREAM), NONE)
    previous, following = work.previous_launch(calls, THREAD), work.next_launch(calls, THREAD)
    is_between_windows = (previous != NONE) & (work.of(previous, "window") != work.of(following, "window"))
    # NCCL's own waits concern streams of its own, and say nothing of what the thread launches next.
    is_of_nccl = named.are_inside_a_collective(calls["outer"].to_numpy())
    return np.where(is_between_windows | is_of_nccl, NONE, following)


def _passed_on(waits: pd.DataFrame) -> pd.DataFrame:
    """Return the waits that are known to put a kernel in the way of a stream, and so of all that wait for that."""
    return waits[(waits["stream"] != NONE) & (waits["awaited_kernel"] != NONE)]


def _if_ended_before(awaited: Integers, held: Integers, work: Work) -> Integers:
    """Return the awaited kernels, with NONE for any that had not ended when the held one started."""
    is_possible = (held == NONE) | (work.of(awaited, "end_ns") <= work.of(held, "start_ns") + ROUNDING_NS)
    return np.where(is_possible, awaited, NONE)


def _waits_on_the_device(tasks: pd.DataFrame, work: Work) -> pd.DataFrame:
    """Return the waits of streams, from the tasks that the device ran for them."""
    held = _starting_at(tasks["held_start_ns"], tasks["stream"], work)
    awaited = _starting_at(tasks["awaited_start_ns"], tasks["awaited_kernel_stream"], work)
    numbers = {column: ancestry.positions(tasks[column]) for column in [*STREAM, "awaited_stream", "event"]}
    return tasks.assign(
        **numbers,
        waiter="stream",
        awaited="event",
        held_kernel=held,
        awaited_kernel=_if_ended_before(awaited, held, work),
        is_recorded=tasks["pairing"].isin(["time"]),
    )


def _starting_at(start_ns: pd.Series, stream: pd.Series, work: Work) -> Integers:
    """Return the kernel that starts at each instant, or NONE. Of several, it is the one on that stream."""
    in_order = work.rows[["kernel", "stream", "start_ns"]].sort_values("start_ns", kind="stable")
    wanted = pd.DataFrame({"start_ns": start_ns, "stream": stream.fillna(NONE)}).dropna().astype("int64")
    wanted = wanted.sort_values("start_ns")
    on_the_stream, on_any = (
        pd.merge_asof(wanted, in_order, on="start_ns", by=by, tolerance=_SAME_START_NS, direction="nearest")["kernel"]
        for by in ("stream", None)
    )
    kernel = np.full(len(start_ns), NONE)
    kernel[wanted.index] = on_the_stream.fillna(on_any).fillna(NONE).to_numpy("int64")
    return kernel


def _own_copies(calls: pd.DataFrame, named: NamedCalls, work: Work) -> Integers:
    """Return the last kernel that each call launched itself, in any of its layers, or NONE."""
    launched = work.rows[work.rows["launcher"] != NONE]
    kernel_by_call = launched["kernel"].set_axis(named.outermost(launched["launcher"].to_numpy()))
    kernel_by_call = kernel_by_call[~kernel_by_call.index.duplicated(keep="last")]
    return kernel_by_call.reindex(calls["outer"], fill_value=NONE).to_numpy("int64")


def _that_may_block(calls: pd.DataFrame, work: Work, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the host's calls, less the copies that did not wait and the reads that are from the host's memory."""
    copy = calls["own_copy"].to_numpy()
    copy_name = pd.Series(kernels["name"].array.take(copy, allow_fill=True), index=calls.index, dtype=TEXT)
    never_blocks = copy_name.str.contains(_NEVER_BLOCKING).fillna(False).astype(bool)
    has_ended = (copy != NONE) & (work.of(copy, "end_ns") <= calls["end_ns"] + ROUNDING_NS)
    is_free_copy = (calls["role"] == roles.ASYNC_COPY) & (never_blocks | ~has_ended)
    is_late = work.of(copy, "end_ns") > calls["end_ns"] + work.clock_error_ns
    is_free_copy |= (calls["role"] == roles.BLOCKING_COPY) & never_blocks & is_late
    is_on_the_host = (calls["role"] == roles.READ) & (work.rows.empty | (calls["duration_us"] < _SHORTEST_READ_US))
    return calls[~is_free_copy & ~is_on_the_host]


def _waits_of_the_host(calls: pd.DataFrame, work: Work, passed_on: pd.DataFrame | None) -> pd.DataFrame:
    """Return the waits of the host, from the calls that may block."""
    streams, devices = list(work.queues(STREAM, passed_on)), list(work.queues(DEVICE))
    awaited = calls["role"].map(_AWAITED).astype(TEXT)
    copy = calls["own_copy"].to_numpy()
    # A copy from pageable memory waits for its stream, and may return before it has itself arrived.
    has_copy = copy != NONE
    calls = calls.assign(
        device=np.where(has_copy, work.of(copy, "device"), calls["device"]),
        awaited_stream=np.where(has_copy, work.of(copy, "stream"), calls["awaited_stream"]),
    )
    is_named = calls["is_recorded"] | has_copy
    is_for_a_device = (awaited == "device").astype(bool)
    is_for_an_event = (awaited == "event").astype(bool)
    is_for_a_stream = ~is_for_a_device & ~is_for_an_event & (calls["role"] != roles.DIRECT_COPY)

    kernel = np.full(len(calls), NONE)
    rows = is_named & is_for_a_device
    kernel[rows] = syncs_kernels.last_on_the_named_queue(calls[rows], devices, DEVICE)
    rows = is_named & ~is_for_a_device
    kernel[rows] = syncs_kernels.last_on_the_named_queue(calls[rows], streams, ["device", "awaited_stream"])
    rows = ~is_named & is_for_a_device
    kernel[rows] = syncs_kernels.last_on_a_drained_queue(calls[rows], work, devices, DEVICE)
    rows = ~is_named & is_for_a_stream
    kernel[rows] = syncs_kernels.last_on_a_drained_queue(calls[rows], work, streams, STREAM)
    rows = ~is_named & is_for_an_event
    kernel[rows] = syncs_kernels.last_before_an_event(calls[rows], work, streams)

    deadline_ns = calls["end_ns"].to_numpy() + work.clock_error_ns
    kernel = np.where(has_copy & (work.of(copy, "end_ns") <= deadline_ns), copy, kernel)
    kernel = np.where(work.of(kernel, "end_ns") <= deadline_ns, kernel, NONE)
    waits = calls.assign(waiter="host", awaited=awaited, stream=NONE, awaited_kernel=kernel, held_kernel=NONE)
    has_blocked = work.of(kernel, "end_ns") > calls["start_ns"]
    return waits[has_blocked | (calls["role"] != roles.FREE)]


def _as_table(parts: list[pd.DataFrame], work: Work) -> pd.DataFrame:
    """Join the waits, take the devices and streams that they lack from their kernels, and turn NONE into NA."""
    with_rows = [part[_COLUMNS] for part in parts if len(part)]
    if not with_rows:
        return pd.DataFrame()
    waits = pd.concat(with_rows, ignore_index=True).sort_values("start_ns", kind="stable")
    awaited, held = waits["awaited_kernel"].to_numpy(), waits["held_kernel"].to_numpy()
    devices = work.rows["device"].unique()
    only_device = devices[0] if len(devices) == 1 else NONE
    on_one_stream = np.where(waits["awaited"] == "device", NONE, awaited)
    filled = {
        "device": _first_known(waits["device"], work.of(held, "device"), work.of(awaited, "device"), only_device),
        "stream": _first_known(waits["stream"], work.of(held, "stream")),
        "awaited_stream": _first_known(waits["awaited_stream"], work.of(on_one_stream, "stream")),
    }
    numbers = waits[_NUMBERS].assign(**filled).astype(INTEGER)
    source = np.where(waits.pop("is_recorded"), "recorded", "inferred")
    return waits.assign(**numbers.where(numbers >= 0), source=source)


def _first_known(column: pd.Series, *fallbacks: Integers | int) -> pd.Series:
    for fallback in fallbacks:
        column = column.mask(column == NONE, fallback)
    return column
