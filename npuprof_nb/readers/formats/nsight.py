"""One process of an Nsight Systems SQLite export."""

from __future__ import annotations

import json
import re
import shlex
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.build import host_events, left_out
from npuprof_nb.readers.build.gpu_kernels import link_kernels
from npuprof_nb.readers.build.impossible_times import Clock, task_faults
from npuprof_nb.readers.build.wait_calls import wait_calls
from npuprof_nb.readers.decode.database import Database, Lookup, is_database, microseconds_between
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.trace_table import nested_shapes
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions, refusing
from npuprof_nb.readers.source import Source

_KERNEL = "CUPTI_ACTIVITY_KIND_KERNEL"
_GRAPH = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_MEMCPY = "CUPTI_ACTIVITY_KIND_MEMCPY"
_MEMSET = "CUPTI_ACTIVITY_KIND_MEMSET"
_TASK_TABLES = (_KERNEL, _GRAPH, _MEMCPY, _MEMSET)
_WAITS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
_RECORDS = "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
_CONTROL_TABLES = (_WAITS, _RECORDS)
# Beside StringIds, an export has at least one table whose name begins so.
_OWN_TABLES = ("CUPTI_ACTIVITY_", "NVTX_EVENTS", "TARGET_INFO_", "ANALYSIS_DETAILS", "OSRT_API")
_CALLS_BY_LEVEL = {"runtime": "CUPTI_ACTIVITY_KIND_RUNTIME", "driver": "CUPTI_ACTIVITY_KIND_DRIVER"}
_ALL_ROWS = "1"  # As an SQL condition
_NO_ROWS = "0"
_COPY_KINDS = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 9: "Memcpy HtoH", 10: "Memcpy PtoP"}
_THREADS = 1 << 24  # A global thread id is its global process id plus the thread's own.
# The types of NVTX event that are ranges
_PUSH_POP = 59
_START_END = 60
# What emit_nvtx appends to the name of an operator
_AUTOGRAD_FIELDS = r", (?:stashed seq|seq|op_id|sizes) = "
_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_REPORT_MAGIC = b"NVIDIA Tegra Profiler"
# A range that the user named like a class counts as a module.
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]\w*|MLP|(?:Si|GE|Re)LU")


def processes(database: Database) -> dict[int | None, int | None]:
    """Return the global process ids by rank.

    A lone process has no rank. Several take the number of their GPU, or their order where some share one.
    """
    first_device = _first_device_by_process(database)
    pids = sorted(first_device, key=lambda pid: (first_device[pid], pid))
    if not pids:
        return {None: None}
    if len(pids) == 1:
        return {None: pids[0]}
    if len(set(first_device.values())) == len(pids):
        return {first_device[pid]: pid for pid in pids}
    return dict(enumerate(pids))


def _first_device_by_process(database: Database) -> dict[int, int]:
    """Return the lowest number of a GPU on which each process ran kernels."""
    first_device: dict[int, int] = {}
    for table in (_KERNEL, _GRAPH):
        if not database.has(table, "globalPid", "deviceId"):
            continue
        pairs = database.read(table, "globalPid deviceId", where=f"{_ALL_ROWS} GROUP BY globalPid, deviceId")
        for pid, device in pairs.dropna().to_numpy("int64").tolist():
            first_device[pid] = min(device, first_device.get(pid, device))
    return first_device


class Nsight(Source):
    """One process of an export. Correlation ids restart in each process, so the others' rows are never read."""

    def __init__(self, database: Database, rank: int | None, pid: int | None) -> None:
        super().__init__()
        self._database = database
        self._rank = rank
        self._in_process = self._on_its_threads = _ALL_ROWS
        if pid is not None:
            self._in_process = f"globalPid = {pid}"
            self._on_its_threads = f"globalTid BETWEEN {pid} AND {pid + _THREADS - 1}"

    def info(self) -> Info:
        return self._info

    @cached_property
    def _info(self) -> Info:
        name_of_gpu = self._database.lookup("TARGET_INFO_GPU", "id", "name")
        names = name_of_gpu(self._tasks["device"].drop_duplicates()).dropna()
        device = next(iter(names), None)
        return Info(path=self._database.path, format="nsight", backend="cuda", device=device, rank=self._rank)

    def read(self, name: str) -> pd.DataFrame | None:
        if name == "events" and len(self._events):
            return self._events.drop(columns="correlation")
        if name in ("kernels", "launches") and len(self._tasks):
            kernels, launchers = self._linked
            if name == "kernels":
                return kernels
            return host_events.launch_table(launchers)
        if name == "wait_calls":
            return self._wait_calls()
        if name == "left_out":
            return left_out.as_table(self._faulty | self._never_read())
        return None

    def recorded(self) -> set[str]:
        if (self._events["kind"] == "operator").any():
            return {"host"}
        return set()

    def host_step_us(self) -> float | None:
        events = self._events
        kernels, _ = self._linked
        return host_events.mean_step_us(events, kernels)

    @cached_property
    def _strings(self) -> Lookup:
        return self._database.lookup("StringIds", "id", "value")

    @cached_property
    def _epoch_ns(self) -> int:
        """The start of the session, from which the export's times count."""
        began = self._database.read("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")["utcEpochNs"].dropna()
        if began.empty:
            return 0
        return int(began.iloc[0])

    def _timed(self, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
        """Return the start and duration of these rows, with `columns`."""
        times = {
            "start_ns": rows["start"] + self._epoch_ns,
            "duration_us": microseconds_between(rows["start"], rows["end"]),
        }
        return pd.DataFrame(times | columns).astype({"name": TEXT})

    @cached_property
    def _linked(self) -> tuple[pd.DataFrame, pd.Series]:
        """The kernels, and the id of the call that launched each."""
        return link_kernels(self._tasks, self._events, self.note)

    @property
    def _tasks(self) -> pd.DataFrame:
        """All that ran on the device at a possible time, as `link_kernels` takes it."""
        tasks, _ = self._checked_tasks
        return tasks

    @property
    def _faulty(self) -> dict[str, tuple[int, float]]:
        """The count and the time of the other tasks that were read, by what is wrong with them."""
        _, faulty = self._checked_tasks
        return faulty

    @cached_property
    def _checked_tasks(self) -> tuple[pd.DataFrame, dict[str, tuple[int, float]]]:
        tasks = pd.concat([self._tasks_in(table) for table in _TASK_TABLES], ignore_index=True)
        # CUPTI gives a start and an end of zero to a task that it could not time.
        is_untimed = (tasks["start_ns"] == self._epoch_ns).fillna(False) & (tasks["duration_us"] == 0)
        tasks["duration_us"] = tasks["duration_us"].mask(is_untimed)
        faults = task_faults(tasks, ["name", "device", "stream", "correlation"], Clock(self._epoch_ns))
        faulty = left_out.totals((faults, tasks["duration_us"]))
        left_out.note_damage(left_out.as_table(faulty), self.note)
        return tasks[faults.isna()], faulty

    def _wait_calls(self) -> pd.DataFrame | None:
        """Return the waits, each with the latest record of its CUDA event before it."""
        waits, records = (self._calls_on_events(table) for table in _CONTROL_TABLES)
        if waits.empty:
            return None
        records = records[["order", "eventId"]].assign(
            record_correlation=records["correlation"], record_stream=records["stream"]
        )
        waits = pd.merge_asof(waits, records, on="order", by="eventId")
        # Some exports give every wait the device 0, so the kernels of its context tell.
        contexts = self._database.read(_KERNEL, "contextId deviceId", where=self._by_context(_KERNEL)).dropna()
        device = waits["contextId"].map(contexts.set_index("contextId")["deviceId"]).astype(INTEGER)
        return wait_calls(waits.assign(device=device.fillna(waits["deviceId"])), self._events)

    def _by_context(self, table: str) -> str:
        """Return the SQL condition that gives one of the process's rows for each context."""
        if self._database.has(table, "contextId"):
            return f"{self._in_process} GROUP BY contextId"
        return _NO_ROWS

    def _calls_on_events(self, table: str) -> pd.DataFrame:
        """Read the waits or the records of CUDA events, in the `order` of their calls."""
        where = self._in_process if self._database.has(table, "globalPid") else _ALL_ROWS
        rows = self._database.read(table, "correlationId contextId deviceId streamId eventId", where=where)
        rows = rows.rename(columns={"correlationId": "correlation", "streamId": "stream"})
        rows = rows.dropna(subset=["correlation", "eventId"]).sort_values("correlation", ignore_index=True)
        return rows.assign(order=rows["correlation"]).astype({"order": "int64", "eventId": "int64"})

    def _never_read(self) -> dict[str, tuple[int, float]]:
        """Return the count and the time of the device's rows that are not read, by the reason."""
        totals: dict[str, tuple[int, float]] = {}
        for table in self._database.tables:
            for reason, where in self._unread_rows(table).items():
                count, total_us = self._database.count_intervals(table, "start", "end", where)
                count_before, total_before_us = totals.get(reason, (0, 0.0))
                totals[reason] = (count_before + count, total_before_us + total_us)
        return totals

    def _unread_rows(self, table: str) -> dict[str, str]:
        """Return the SQL condition for each reason for which rows of a table of the device's tasks are not read."""
        own_rows, reasons = _ALL_ROWS, {}
        if self._in_process != _ALL_ROWS and self._database.has(table, "globalPid"):
            own_rows = self._in_process
            reasons[left_out.OTHER_PROCESSES] = f"NOT ({own_rows})"
        if table in _CONTROL_TABLES:
            return reasons | {left_out.CONTROL: f"IFNULL({own_rows}, 1)"}
        if table in _TASK_TABLES:
            return reasons | {left_out.NO_PROCESS: f"({own_rows}) IS NULL"}
        is_cuda_activity = re.fullmatch(r"CUPTI_ACTIVITY_KIND_\w+", table)
        if is_cuda_activity and self._database.has(table, "start", "end", "deviceId", "streamId"):
            return reasons | {left_out.UNKNOWN_KIND: f"IFNULL({own_rows}, 1)"}
        return {}

    def _tasks_in(self, table: str) -> pd.DataFrame:
        columns = "start end deviceId streamId correlationId demangledName shortName copyKind"
        rows = self._database.read(table, columns, where=self._in_process)
        if table == _GRAPH and len(rows):
            text = (
                f"{len(rows):,} CUDA graph launch(es) each count as one kernel. "
                "nsys profile --cuda-graph-trace=node records the kernels inside."
            )
            self.note(Note("graph_as_one_kernel", text))
        return self._timed(
            rows,
            name=self._task_names(table, rows),
            is_copy=table in (_MEMCPY, _MEMSET),
            device=rows["deviceId"],
            stream=rows["streamId"],
            correlation=rows["correlationId"],
        )

    def _task_names(self, table: str, rows: pd.DataFrame) -> pd.Series | str:
        if table == _KERNEL:
            return self._strings(rows["demangledName"].fillna(rows["shortName"]))
        if table == _MEMCPY:
            return rows["copyKind"].map(_COPY_KINDS).astype(TEXT).fillna("Memcpy")
        if table == _GRAPH:
            return "CUDA graph"
        return "Memset"

    def _on_host(self, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
        """Return these rows as `_timed` does, with the process and the thread of each."""
        thread = rows["globalTid"].fillna(0)
        events = self._timed(rows, process=thread // _THREADS % _THREADS, thread=thread % _THREADS, **columns)
        return events.astype(dict.fromkeys({"kind", "level"}.intersection(columns), TEXT))

    @cached_property
    def _events(self) -> pd.DataFrame:
        """The events table, with a column `correlation`."""
        parts = [self._ranges(), *map(self._calls, _CALLS_BY_LEVEL)]
        return host_events.checked_events(pd.concat(parts, ignore_index=True), self.note, Clock(self._epoch_ns))

    def _calls(self, level: str) -> pd.DataFrame:
        """Return the calls of CUDA's runtime or driver. A name loses the version at its end, such as ``_v7000``."""
        columns = "start end globalTid correlationId nameId"
        calls = self._database.read(_CALLS_BY_LEVEL[level], columns, where=self._on_its_threads)
        names = self._strings(calls["nameId"]).str.replace(r"_v\d{4,}$", "", regex=True)
        return self._on_host(calls, kind="runtime", level=level, name=names, correlation=calls["correlationId"])

    def _ranges(self) -> pd.DataFrame:
        """Return the NVTX ranges. Those with autograd's fields are operators, and the rest are the user's."""
        wanted = f"eventType IN ({_PUSH_POP}, {_START_END}) AND {self._on_its_threads}"
        rows = self._database.read("NVTX_EVENTS", "start end globalTid textId", texts="text", where=wanted)
        if unclosed := int(rows["end"].isna().sum()):
            self.note(Note("ranges_left_open", f"Left out {unclosed:,} NVTX range(s) that never ended."))
            rows = rows.dropna(subset="end")
        labels = rows["text"].fillna(self._strings(rows["textId"])).fillna("")
        names = labels.str.replace(f"(?s){_AUTOGRAD_FIELDS}.*", "", regex=True)
        is_operator = names != labels
        is_backward = names.str.contains(r"Backward\d*$") | labels.str.contains("stashed seq", regex=False)
        return self._on_host(
            rows,
            kind=map_distinct(names, _kind_of_users_range).mask(is_operator, "operator"),
            name=names,
            sequence=labels.str.extract(r"seq = (\d{1,18})", expand=False).astype(INTEGER),
            forward_thread=is_backward.astype(INTEGER),
            input_shapes=map_distinct(labels.str.extract(r"sizes = (\[[\[\]\d, ]*\])", expand=False), _shapes),
        )


def _kind_of_users_range(name: str) -> str:
    if _CLASS_NAME.fullmatch(name):
        return "module"
    return "range"


def _shapes(text: str) -> str | None:
    with suppress(ValueError, RecursionError):
        return nested_shapes(json.loads(text))
    return None


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return each process of an export. A report that was never exported is recognised, to say how to do that."""
    if file.suffix in _REPORT_SUFFIXES or head(file, len(_REPORT_MAGIC)) == _REPORT_MAGIC:
        export = ["nsys", "export", "--type", "sqlite", "--output", str(file.with_suffix(".sqlite")), str(file)]
        message = f"{file} is an Nsight report. Run `{shlex.join(export)}`, and load the result."
        return [DiscoveredProfile(file, refusing(message), obstacle="not exported")]
    if not is_database(file):
        return []
    database = Database(file)
    if not (database.has("StringIds") and any(table.startswith(_OWN_TABLES) for table in database.tables)):
        return []
    return [
        DiscoveredProfile(file, partial(Nsight, database, rank, pid), rank) for rank, pid in processes(database).items()
    ]


FORMAT = Format(description="an Nsight SQLite export", suffixes=(".sqlite", ".db", *_REPORT_SUFFIXES), in_file=in_file)
