"""The device's side of an export: its tasks, its waits, and the rows that are not read."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.model.columns import INTEGER, coded, distinct_rows
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.build.impossible_times import Clock, task_faults
from npuprof_nb.readers.build.joining import joined, same_text
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.sqlite.conditions import sql_of
from npuprof_nb.readers.formats.nsight.process import Process

_KERNEL = "CUPTI_ACTIVITY_KIND_KERNEL"
_GRAPH = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_MEMCPY = "CUPTI_ACTIVITY_KIND_MEMCPY"
_MEMSET = "CUPTI_ACTIVITY_KIND_MEMSET"
_TASK_TABLES = (_KERNEL, _GRAPH, _MEMCPY, _MEMSET)
_WAITS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
_RECORDS = "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
_CONTROL_TABLES = (_WAITS, _RECORDS)
_COPY_KINDS = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 9: "Memcpy HtoH", 10: "Memcpy PtoP"}


@dataclass(frozen=True)
class DeviceRows:
    """The tasks that were read.

    Attributes
    ----------
    tasks
        All that ran at a possible time, as `link_kernels` takes it.
    faulty
        The count and the time of the others, by what is wrong with them.
    """

    tasks: pd.DataFrame
    faulty: dict[str, tuple[int, float]]


def devices_of_processes(database: Database) -> pd.DataFrame:
    """Read each pair of a `globalPid` and the `deviceId` of a GPU on which that process ran kernels."""
    pairs = pd.concat([database.read(table, "globalPid deviceId") for table in (_KERNEL, _GRAPH)], ignore_index=True)
    _, first_rows = distinct_rows(column for _, column in pairs.items())
    return pairs.take(first_rows).dropna()


def read_rows(process: Process, note: AddNote) -> DeviceRows:
    """Read the process's kernels, graphs, copies and memsets."""
    tasks = joined([_tasks_in(process, table, note) for table in _TASK_TABLES], ["name"])
    # CUPTI gives a start and an end of zero to a task that it could not time.
    is_untimed = (tasks["start_ns"] == process.epoch_ns).fillna(False) & (tasks["duration_us"] == 0)
    tasks["duration_us"] = tasks["duration_us"].mask(is_untimed)
    faults = task_faults(tasks, ["name", "device", "stream", "correlation"], Clock(process.epoch_ns))
    faulty = left_out.totals((faults, tasks["duration_us"]))
    left_out.note_damage(left_out.as_table(faulty), note)
    return DeviceRows(tasks[faults.isna()], faulty)


def _tasks_in(process: Process, table: str, note: AddNote) -> pd.DataFrame:
    columns = "start end deviceId streamId correlationId demangledName shortName copyKind"
    rows = process.database.read(table, columns, where=process.own_tasks)
    if table == _GRAPH and len(rows):
        text = tr_count(
            len(rows),
            "{count:,} CUDA graph launch counts as one kernel. "
            "nsys profile --cuda-graph-trace=node records the kernels inside.",
            "{count:,} CUDA graph launches each count as one kernel. "
            "nsys profile --cuda-graph-trace=node records the kernels inside.",
        )
        note(Note("graph_as_one_kernel", text))
    return process.timed(
        rows,
        name=_task_names(process, table, rows),
        is_copy=table in (_MEMCPY, _MEMSET),
        device=rows["deviceId"],
        stream=rows["streamId"],
        correlation=rows["correlationId"],
    )


def _task_names(process: Process, table: str, rows: pd.DataFrame) -> pd.Series:
    if table == _KERNEL:
        return process.strings.coded(rows["demangledName"].fillna(rows["shortName"]))
    if table == _MEMCPY:
        codes, kinds = pd.factorize(rows["copyKind"], use_na_sentinel=False)
        return pd.Series(coded([_COPY_KINDS.get(kind, "Memcpy") for kind in kinds], codes), index=rows.index)
    if table == _GRAPH:
        return same_text("CUDA graph", rows)
    return same_text("Memset", rows)


def read_waits(process: Process) -> pd.DataFrame:
    """Read the waits as `wait_calls` takes them, each with the latest record of its CUDA event before it."""
    waits, records = (_calls_on_events(process, table) for table in _CONTROL_TABLES)
    if waits.empty:
        return waits
    records = records[["order", "eventId"]].assign(
        record_correlation=records["correlation"], record_stream=records["stream"]
    )
    waits = pd.merge_asof(waits, records, on="order", by="eventId")
    # Some exports give every wait the device 0, so the kernels of its context tell.
    contexts = process.database.read(_KERNEL, "contextId deviceId", where=process.own_tasks)
    device_by_context = contexts.drop_duplicates("contextId").dropna().set_index("contextId")["deviceId"]
    device = waits["contextId"].map(device_by_context).astype(INTEGER)
    return waits.assign(device=device.fillna(waits["deviceId"]))


def _calls_on_events(process: Process, table: str) -> pd.DataFrame:
    """Read the waits or the records of CUDA events, in the `order` of their calls."""
    where = process.own_tasks if process.database.has(table, "globalPid") else []
    rows = process.database.read(table, "correlationId contextId deviceId streamId eventId", where=where)
    rows = rows.rename(columns={"correlationId": "correlation", "streamId": "stream"})
    rows = rows.dropna(subset=["correlation", "eventId"]).sort_values("correlation", ignore_index=True)
    return rows.assign(order=rows["correlation"]).astype({"order": "int64", "eventId": "int64"})


def never_read(process: Process) -> dict[str, tuple[int, float]]:
    """Return the count and the time of the device's rows that are not read, by the reason."""
    totals: dict[str, tuple[int, float]] = {}
    for table in process.database.tables:
        for reason, where in _unread_rows(process, table).items():
            count, total_us = process.database.count_intervals(table, "start", "end", where)
            count_before, total_before_us = totals.get(reason, (0, 0.0))
            totals[reason] = (count_before + count, total_before_us + total_us)
    return totals


def _unread_rows(process: Process, table: str) -> dict[str, str]:
    """Return the SQL condition for each reason for which rows of a table of the device's tasks are not read."""
    own_rows, reasons = sql_of([]), {}
    if process.own_tasks and process.database.has(table, "globalPid"):
        own_rows = sql_of(process.own_tasks)
        reasons[left_out.OTHER_PROCESSES] = f"NOT ({own_rows})"
    if table in _CONTROL_TABLES:
        return reasons | {left_out.CONTROL: f"IFNULL({own_rows}, 1)"}
    if table in _TASK_TABLES:
        return reasons | {left_out.NO_PROCESS: f"({own_rows}) IS NULL"}
    is_cuda_activity = re.fullmatch(r"CUPTI_ACTIVITY_KIND_\w+", table)
    if is_cuda_activity and process.database.has(table, "start", "end", "deviceId", "streamId"):
        return reasons | {left_out.UNKNOWN_KIND: f"IFNULL({own_rows}, 1)"}
    return {}
