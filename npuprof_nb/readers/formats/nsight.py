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
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.gpu_kernels import link_kernels
from npuprof_nb.readers.decode.database import Database, Lookup, is_database, microseconds
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.trace_table import nested_shapes
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions, refusing
from npuprof_nb.readers.source import Source

_KERNEL, _GRAPH, _MEMCPY, _MEMSET = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET")
)
_COPY_KINDS = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 9: "Memcpy HtoH", 10: "Memcpy PtoP"}
_THREADS = 1 << 24  # A global thread id is its global process id plus the thread's own.
_PUSH_POP, _START_END = 59, 60
_AUTOGRAD_FIELDS = r", (?:stashed seq|seq|op_id|sizes) = "
_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_REPORT_MAGIC = b"NVIDIA Tegra Profiler"
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]\w*|MLP|(?:Si|GE|Re)LU")


def processes(database: Database) -> dict[int | None, int | None]:
    """Global process ids by rank. A lone process has no rank. Several take their GPU's number, or else their order."""
    tasks = (
        database.read(table, "globalPid deviceId", where="1 GROUP BY globalPid, deviceId")
        for table in (_KERNEL, _GRAPH)
        if database.has(table, "globalPid", "deviceId")
    )
    used = sorted({(device, pid) for table in tasks for pid, device in table.dropna().itertuples(index=False)})
    first_device = {pid: device for device, pid in reversed(used)}
    if len(first_device) <= 1:
        return {None: next(iter(first_device), None)}
    pids = sorted(first_device, key=lambda pid: (first_device[pid], pid))
    distinct = len(set(first_device.values())) == len(pids)
    return {int(first_device[pid]) if distinct else number: int(pid) for number, pid in enumerate(pids)}


class Nsight(Source):
    """Correlation ids restart in each process, so a source reads the rows of only one."""

    def __init__(self, database: Database, rank: int | None, pid: int | None) -> None:
        super().__init__()
        self._database = database
        self._rank = rank
        self._in_process = "1" if pid is None else f"globalPid = {pid}"
        self._on_its_threads = "1" if pid is None else f"globalTid BETWEEN {pid} AND {pid + _THREADS - 1}"

    def info(self) -> Info:
        names = self._database.lookup("TARGET_INFO_GPU", "id", "name")(self._tasks["device"].drop_duplicates()).dropna()
        device = names.iloc[0] if len(names) else None
        return Info(path=self._database.path, format="nsight", backend="cuda", device=device, rank=self._rank)

    def read(self, name: str) -> pd.DataFrame | None:
        if name == "events" and len(self._events):
            return self._events.drop(columns="correlation")
        if name in ("kernels", "launches") and len(self._tasks):
            return self._linked[0] if name == "kernels" else host_events.launch_table(self._linked[1])
        return None

    def recorded(self) -> set[str]:
        return {"host"} if (self._events["kind"] == "operator").any() else set()

    def host_step_us(self) -> float | None:
        return host_events.mean_step_us(self._events, self._linked[0])

    @cached_property
    def _strings(self) -> Lookup:
        return self._database.lookup("StringIds", "id", "value")

    @cached_property
    def _epoch_ns(self) -> int:
        began = self._database.read("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")["utcEpochNs"].dropna()
        return int(began.iloc[0]) if len(began) else 0

    def _timed(self, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
        times = {"start_ns": rows["start"] + self._epoch_ns, "duration_us": microseconds(rows["start"], rows["end"])}
        return pd.DataFrame(times | columns).astype({"name": TEXT}).query("duration_us >= 0")

    @cached_property
    def _linked(self) -> tuple[pd.DataFrame, pd.Series]:
        return link_kernels(self._tasks, self._events, self.note)

    @cached_property
    def _tasks(self) -> pd.DataFrame:
        parts = []
        for table in (_KERNEL, _GRAPH, _MEMCPY, _MEMSET):
            columns = "start end deviceId streamId correlationId demangledName shortName copyKind"
            rows = self._database.read(table, columns, where=self._in_process)
            name = {
                _KERNEL: self._strings(rows["demangledName"].fillna(rows["shortName"])),
                _GRAPH: "CUDA graph",
                _MEMCPY: rows["copyKind"].map(_COPY_KINDS).astype(TEXT).fillna("Memcpy"),
                _MEMSET: "Memset",
            }[table]
            if table == _GRAPH and len(rows):
                self.note(
                    Note(
                        "graph_as_one_kernel",
                        f"{len(rows):,} CUDA graph launch(es) each count as one kernel. "
                        "nsys profile --cuda-graph-trace=node records the kernels inside.",
                    )
                )
            ids = {"device": rows["deviceId"], "stream": rows["streamId"], "correlation": rows["correlationId"]}
            parts.append(self._timed(rows, name=name, is_copy=table in (_MEMCPY, _MEMSET), **ids))
        return pd.concat(parts, ignore_index=True)

    def _on_host(self, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
        thread = rows["globalTid"].fillna(0)
        return self._timed(rows, process=thread // _THREADS % _THREADS, thread=thread % _THREADS, **columns)

    @cached_property
    def _events(self) -> pd.DataFrame:
        parts = [self._ranges()]
        for level in ("runtime", "driver"):
            table, columns = f"CUPTI_ACTIVITY_KIND_{level.upper()}", "start end globalTid correlationId nameId"
            calls = self._database.read(table, columns, where=self._on_its_threads)
            names = self._strings(calls["nameId"]).str.replace(r"_v\d{4,}$", "", regex=True)
            parts.append(
                self._on_host(calls, kind="runtime", level=level, name=names, correlation=calls["correlationId"])
            )
        return host_events.build_events(pd.concat(parts, ignore_index=True))

    def _ranges(self) -> pd.DataFrame:
        wanted = f"eventType IN ({_PUSH_POP}, {_START_END}) AND {self._on_its_threads}"
        rows = self._database.read("NVTX_EVENTS", "start end globalTid textId", texts="text", where=wanted)
        if unclosed := int(rows["end"].isna().sum()):
            self.note(Note("ranges_left_open", f"Left out {unclosed:,} NVTX range(s) that never ended."))
        labels = rows["text"].fillna(self._strings(rows["textId"])).fillna("")
        names = labels.str.replace(f"(?s){_AUTOGRAD_FIELDS}.*", "", regex=True)
        by_hand = map_distinct(names, lambda name: "module" if _CLASS_NAME.fullmatch(name) else "range")
        backward = names.str.contains(r"Backward\d*$") | labels.str.contains("stashed seq", regex=False)
        return self._on_host(
            rows,
            kind=by_hand.mask(names != labels, "operator"),
            name=names,
            sequence=labels.str.extract(r"seq = (\d{1,18})", expand=False).astype(INTEGER),
            forward_thread=backward.astype(INTEGER),
            input_shapes=map_distinct(labels.str.extract(r"sizes = (\[[\[\]\d, ]*\])", expand=False), _shapes),
        )


def _shapes(text: str) -> str | None:
    with suppress(ValueError):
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
    if not database.has("StringIds"):
        return []
    return [
        DiscoveredProfile(file, partial(Nsight, database, rank, pid), rank) for rank, pid in processes(database).items()
    ]


FORMAT = Format(description="an Nsight SQLite export", suffixes=(".sqlite", ".db", *_REPORT_SUFFIXES), in_file=in_file)
