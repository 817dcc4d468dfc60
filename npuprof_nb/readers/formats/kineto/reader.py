"""A Kineto trace, as torch.profiler writes it for CUDA, ROCm and the CPU."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.build.gpu_kernels import link_kernels
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.json_text import mentions, text_start
from npuprof_nb.readers.decode.trace_table import Trace, decode_column, integer_column, nested_shapes, read_trace
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.kineto import memory
from npuprof_nb.readers.formats.kineto.header import info_fields
from npuprof_nb.readers.record import read_record
from npuprof_nb.readers.source import Source

# The capitalised categories are those of 2021.
_HOST_KINDS = {
    "cpu_op": "operator",
    "Operator": "operator",
    "user_annotation": "range",
    "python_function": "python",
    "cuda_runtime": "runtime",
    "cuda_driver": "runtime",
    "Runtime": "runtime",
}
_LEVELS = {"cuda_runtime": "runtime", "Runtime": "runtime", "cuda_driver": "driver"}
_KERNELS = ["kernel", "Kernel"]
_COPIES = ["gpu_memcpy", "gpu_memset", "Memcpy", "Memset"]
_ARGUMENTS = [
    *("correlation", "device", "stream", "Process Group Name", "Collective name"),
    *("Input Dims", "Input dims", "Input type", "Sequence number", "Fwd thread id"),
    *memory.ARGUMENTS,
]
_HEADER_MARKS = re.compile(rb'"(?:schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|traceName)"\s*:')
_CATEGORY_MARKS = re.compile(rf'"cat"\s*:\s*"(?:{"|".join([*_HOST_KINDS, *_KERNELS, *_COPIES])})"'.encode())
# torch_npu writes a bare list too, and shares the other categories.
_MARKS_OF_A_BARE_LIST = re.compile(rb'"cat"\s*:\s*"(?:cuda_runtime|kernel|user_annotation|Operator)"')
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d+)')


class Kineto(Source):
    """The profile in one trace. `backend` is the one that made the capture, where that is known."""

    def __init__(self, path: Path, backend: str | None = None) -> None:
        super().__init__()
        self._path = path
        self._trace = CachedTrace([path], partial(_derive, path, backend), self.note, f"kineto {backend}")

    def info(self) -> Info:
        return Info(path=self._path, format="kineto", **self._trace.facts["info"])

    def read(self, name: str) -> pd.DataFrame | None:
        return self._trace.table(name)

    def recorded(self) -> set[str]:
        return set(self._trace.facts["recorded"])

    def host_step_us(self) -> float | None:
        return self._trace.facts["host_step_us"]


def _derive(path: Path, backend: str | None, note: AddNote) -> TraceTables:
    """Read a trace, and return all its tables and the facts that `Kineto` needs beside them."""
    trace = read_trace([path], {name: name for name in _ARGUMENTS}, note)
    events = _events(trace)
    on_device = trace.spans[trace.spans["cat"].isin(_KERNELS + _COPIES)]
    if backend is None:
        backend = _judge_backend(on_device, events, trace.header, note)
    if traits_of(backend).has_device:
        kernels, launchers = link_kernels(_tasks(on_device), events, note)
    else:
        kernels, launchers = operators_as_kernels(events)

    tables: dict[str, pd.DataFrame | None] = {}
    if len(kernels):
        tables["kernels"] = kernels
        tables["launches"] = host_events.launch_table(launchers)
    if len(events):
        tables["events"] = events.drop(columns=["correlation", "input_dtypes"])
    marks = trace.phase("i", "I").query("name == '[memory]'")
    if len(marks) or trace.header.get("profile_memory"):
        tables |= memory.memory_tables(marks, events)

    is_recorded = {
        "host": (events["kind"] == "operator").any(),
        "stacks": (events["kind"] == "python").any(),
        "memory": "memory" in tables,
    }
    facts = {
        "info": info_fields(backend, trace.header, kernels) | {"cut_off": trace.cut_off},
        "recorded": [name for name in is_recorded if is_recorded[name]],
        "host_step_us": host_events.mean_step_us(events, kernels),
    }
    return TraceTables(tables, facts)


def _judge_backend(on_device: pd.DataFrame, events: pd.DataFrame, header: dict[str, Any], note: AddNote) -> str:
    """Return ``cuda`` for a trace with kernels or runtime calls, and else ``cpu``."""
    backend = "cuda" if len(on_device) or (events["kind"] == "runtime").any() else "cpu"
    if not traits_of(backend).has_device and header.get("deviceProperties"):
        text = "The machine had a GPU, but device data is absent from the trace. Add the CUDA activity to see it."
        note(Note("no_device_activity", text))
    return backend


def _dtypes(types: Any) -> str | None:
    if isinstance(types, list) and types:
        return ";".join(map(str, types))
    return None


def _events(trace: Trace) -> pd.DataFrame:
    """Return the events table, with the columns `correlation` and `input_dtypes` that the kernels need."""
    spans = trace.spans[trace.spans["cat"].isin(list(_HOST_KINDS))]
    events = host_events.build_events(
        spans[["process", "thread", "name", "start_ns", "duration_us"]].assign(
            kind=map_distinct(spans["cat"], _HOST_KINDS.get),
            level=map_distinct(spans["cat"], _LEVELS.get),
            input_shapes=decode_column(spans["Input Dims"], nested_shapes).fillna(
                decode_column(spans["Input dims"], nested_shapes)
            ),
            input_dtypes=decode_column(spans["Input type"], _dtypes),
            correlation=integer_column(spans["correlation"]),
            sequence=integer_column(spans["Sequence number"]),
            forward_thread=integer_column(spans["Fwd thread id"]),
        )
    )
    host_events.link_backward_flows(events, trace.flows.query("cat == 'fwdbwd'"))
    return events


def _tasks(spans: pd.DataFrame) -> pd.DataFrame:
    """Return the device's spans as `link_kernels` takes them."""
    tasks = spans[["start_ns", "duration_us"]].assign(
        device=integer_column(spans["device"]).fillna(spans["process"]),
        stream=integer_column(spans["stream"]).fillna(spans["thread"]),
        name=spans["name"].astype(TEXT),
        correlation=integer_column(spans["correlation"]),
        is_copy=spans["cat"].isin(_COPIES),
    )
    for column, argument in (("group", "Process Group Name"), ("collective", "Collective name")):
        if spans[argument].notna().any():
            tasks[column] = decode_column(spans[argument], str)
    return tasks


def _is_kineto(file: Path, start: bytes) -> bool:
    """Return whether a file that begins so is a trace with Kineto's header or its categories of events."""
    if re.match(rb"\[\s*\{", start):  # A bare list of events
        return b'"ph"' in start and bool(_MARKS_OF_A_BARE_LIST.search(start))
    if not (start.startswith(b"{") and re.search(rb'"(traceEvents|schemaVersion)"\s*:', start)):
        return False
    return bool(_HEADER_MARKS.search(start)) or mentions(file, _CATEGORY_MARKS)


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a trace. With the kit's record beside it, it is a window of a capture."""
    start = text_start(file).lstrip()
    if not _is_kineto(file, start):
        return []
    stated = _RANK.search(start)
    rank = int(stated[1]) if stated else None
    record = read_record(file.parent)
    if record is None:
        return [DiscoveredProfile(file, partial(Kineto, file), rank)]
    if rank is None:
        rank = record.rank
    return [DiscoveredProfile(file.parent, partial(Kineto, file, record.backend), rank, record)]


FORMAT = Format(description="a trace from torch.profiler", suffixes=(".json", ".gz"), in_file=in_file)
