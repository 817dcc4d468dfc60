"""The table ``wait_tasks``: each EVENT_WAIT of the device, with the kernels before its EVENT_RECORD and after itself.

No id joins a wait to its record. One that had to wait ends just after it. For another, only the order tells.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, Integers, map_distinct
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.formats.ascend import task_types

_WAIT = "EVENT_WAIT"
_RECORD = "EVENT_RECORD"
_STREAM = ["device", "stream"]
_NONE = -1
# A wait ends 400 to 460 ns after the record that releases it.
_RELEASE_NS = 430
_RELEASE_TOLERANCE_NS = 500
# A wait that finds its event already recorded is over sooner than this.
_PASSING_NS = 2_000
# A collective starts within this time of the wait that opens it.
_OPENING_NS = 100_000
# How many streams a wait is followed through, where each only waits for the next
_LONGEST_CHAIN = 4


def read(
    others: pd.DataFrame, kernels: pd.DataFrame, collectives: pd.DataFrame, events: pd.DataFrame
) -> pd.DataFrame | None:
    """Return the table, or None if no stream waited.

    The first three have device, stream, connection, start_ns and duration_us. `others` are the tasks that are neither
    kernels nor collectives, and also have a `type`. The `events` have a `connection`, which numbers CANN's calls.
    """
    task_type = map_distinct(others["type"], task_types.plain_spelling)
    waits = _timed(others[task_type.isin([_WAIT])])
    if waits.empty:
        return None
    records = _timed(others[task_type.isin([_RECORD])])
    work = _work(_timed(kernels), _timed(collectives), others, waits)

    by_time = _releasing_records(waits, records)
    record = np.where(by_time != _NONE, by_time, _latest_records(waits, records))
    awaited = _awaited_work(waits, records, record, work)
    held = _nearest(waits, work.assign(row=work.index), "forward")
    calls = events.loc[events["connection"].isin(waits["connection"][waits["connection"] >= 0]), ["id", "connection"]]
    call_by_connection = calls.drop_duplicates("connection").set_index("connection")["id"]
    table = waits[["start_ns", "duration_us", *_STREAM]].assign(
        name=_WAIT,
        awaited_stream=_taken(records["stream"], record),
        event=call_by_connection.reindex(waits["connection"]).array,
        awaited_start_ns=_taken(work["kernel_start_ns"], awaited),
        awaited_kernel_stream=_taken(work["stream"], awaited),
        held_start_ns=_taken(work["kernel_start_ns"], held),
        pairing=np.where(by_time != _NONE, "time", "order"),
    )
    ids = table[_STREAM].astype(INTEGER)
    return table.assign(**ids.where(ids != _NONE))


def _timed(tasks: pd.DataFrame) -> pd.DataFrame:
    """Return the tasks that have times, in order of time, with `end_ns` and with _NONE for unknown ids."""
    ids = [*_STREAM, "connection"]
    tasks = tasks.loc[tasks["start_ns"].notna() & (tasks["duration_us"] >= 0), [*ids, "start_ns", "duration_us"]]
    tasks = tasks.fillna(dict.fromkeys(ids, _NONE)).astype(dict.fromkeys([*ids, "start_ns"], "int64"))
    return tasks.assign(end_ns=end_ns(tasks)).sort_values("start_ns", kind="stable", ignore_index=True)


def _taken(column: pd.Series, rows: Integers) -> pd.arrays.IntegerArray:
    return column.astype(INTEGER).array.take(rows, allow_fill=True)


def _nearest(tasks: pd.DataFrame, items: pd.DataFrame, direction: str) -> Integers:
    """Return the `row` of the item that starts next before or after each task on its stream, or _NONE."""
    keys = [*_STREAM, "start_ns"]
    found = pd.merge_asof(tasks[keys], items[[*keys, "row"]], on="start_ns", by=_STREAM, direction=direction)
    return found["row"].fillna(_NONE).to_numpy("int64")


def _work(kernels: pd.DataFrame, collectives: pd.DataFrame, others: pd.DataFrame, waits: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels and collectives of each stream, by the `start_ns` at which that stream comes to them.

    A collective names no stream. It is on those that run its parts, or else on that of the wait which opens it.
    """
    kernels = kernels.assign(kernel_start_ns=kernels["start_ns"])
    collectives = collectives.drop(columns="stream").assign(kernel_start_ns=collectives["start_ns"])
    connected = collectives[collectives["connection"] != _NONE]
    parts = _timed(others[others["connection"].isin(connected["connection"].unique())])
    by_parts = _with_their_collectives(parts, connected)
    rest = collectives[~collectives["kernel_start_ns"].isin(by_parts["kernel_start_ns"])]
    columns = [*_STREAM, "start_ns", "kernel_start_ns", "end_ns"]
    tables = [table[columns] for table in (kernels, by_parts, _on_their_opening_streams(rest, waits, kernels))]
    return pd.concat(tables).sort_values("start_ns", kind="stable", ignore_index=True)


def _with_their_collectives(parts: pd.DataFrame, collectives: pd.DataFrame) -> pd.DataFrame:
    """Return the first part of each collective on each stream, with the collective's start and end.

    Each run of a graph repeats the connections, so a part is of the first collective with its own that ends after it.
    """
    ends = collectives[["connection", "end_ns"]].assign(row=collectives.index).sort_values("end_ns")
    found = pd.merge_asof(
        parts[[*_STREAM, "connection", "start_ns"]],
        ends,
        left_on="start_ns",
        right_on="end_ns",
        by="connection",
        direction="forward",
    )
    first = found.dropna(subset="row").drop_duplicates([*_STREAM, "row"])
    whole = collectives.loc[first["row"].astype("int64")]
    return first.assign(kernel_start_ns=whole["start_ns"].to_numpy(), end_ns=whole["end_ns"].to_numpy())


def _on_their_opening_streams(collectives: pd.DataFrame, waits: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the collectives that start just after a wait of a stream which does not compute, with that stream."""
    computing_streams = pd.MultiIndex.from_frame(kernels[_STREAM].drop_duplicates())
    computes = pd.MultiIndex.from_frame(waits[_STREAM]).isin(computing_streams)
    openings = waits.loc[~computes, [*_STREAM, "end_ns"]].rename(columns={"end_ns": "start_ns"}).sort_values("start_ns")
    found = pd.merge_asof(collectives, openings, on="start_ns", by="device", tolerance=_OPENING_NS)
    return found.dropna(subset="stream").astype({"stream": "int64"})


def _releasing_records(waits: pd.DataFrame, records: pd.DataFrame) -> Integers:
    """Return the record that came during each wait and just before its end, or _NONE."""
    due = waits[["device"]].assign(end_ns=waits["end_ns"] - _RELEASE_NS).sort_values("end_ns")
    ends = records[["device", "end_ns"]].assign(row=records.index).sort_values("end_ns")
    found = pd.merge_asof(due, ends, on="end_ns", by="device", direction="nearest", tolerance=_RELEASE_TOLERANCE_NS)
    record = found["row"].set_axis(due.index).sort_index().fillna(_NONE).to_numpy("int64")
    recorded_ns, stream = (np.append(records[column], _NONE)[record] for column in ("end_ns", "stream"))
    is_during = (recorded_ns > waits["start_ns"]) & (recorded_ns <= waits["end_ns"])
    return np.where(is_during & (stream != waits["stream"]), record, _NONE)


def _latest_records(waits: pd.DataFrame, records: pd.DataFrame) -> Integers:
    """Return the latest record on another stream that was done by the end of each wait, or _NONE.

    Where connections give the order of the host's calls, it is the latest to have been asked for before the wait.
    """
    device, stream, connection, began_ns, ended_ns = (
        waits[column].to_numpy() for column in (*_STREAM, "connection", "start_ns", "end_ns")
    )
    by_stream = records.groupby(_STREAM)
    are_numbered = min(connection.min(), records["connection"].min()) >= 0
    has_order = are_numbered and bool((by_stream["connection"].diff().dropna() > 0).all())
    lateness = np.append(records["connection" if has_order else "end_ns"], np.iinfo("int64").min)
    recorded_ns = np.append(records["end_ns"], np.iinfo("int64").min)
    has_waited = ended_ns - began_ns > _PASSING_NS
    latest = np.full(len(waits), _NONE)
    for (its_device, its_stream), rows in by_stream.indices.items():
        count = np.searchsorted(recorded_ns[rows], ended_ns, side="right")
        if has_order:
            count = np.minimum(count, np.searchsorted(lateness[rows], connection))
        record = np.append(_NONE, rows)[count]
        is_possible = (device == its_device) & (stream != its_stream) & (~has_waited | (recorded_ns[record] > began_ns))
        latest = np.where(is_possible & (lateness[record] > lateness[latest]), record, latest)
    return latest


def _awaited_work(waits: pd.DataFrame, records: pd.DataFrame, record: Integers, work: pd.DataFrame) -> Integers:
    """Return the row of `work` that was last to end before each wait's record, or _NONE.

    It is on the record's stream, or is what that stream had itself waited for.
    """
    keys = [*_STREAM, "start_ns"]
    ends = work["end_ns"].to_numpy()
    awaited = np.full(len(waits), _NONE)
    for _ in range(_LONGEST_CHAIN):
        passed_on = waits[keys].assign(row=awaited)[awaited != _NONE]
        items = pd.concat([work[keys].assign(row=work.index), passed_on], ignore_index=True)
        items = items.assign(end_ns=ends[items["row"].to_numpy()]).sort_values("start_ns", kind="stable")
        outlasting = items[items["end_ns"] == items.groupby(_STREAM)["end_ns"].cummax()]
        before_its_record = records.assign(start_ns=records["start_ns"] - 1)
        found = np.append(_nearest(before_its_record, outlasting, "backward"), _NONE)[record]
        if np.array_equal(found, awaited):
            break
        awaited = found
    return awaited
