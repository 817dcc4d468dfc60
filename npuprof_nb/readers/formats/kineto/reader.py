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
from npuprof_nb.readers.decode.trace_table import Trace, decode, integers, nested_shapes, read_trace
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.kineto import memory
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
_VERSIONS = ("cuda_runtime", "cuda_driver", "cupti", "hip_runtime", "hip_driver", "roctracer")


class Kineto(Source):
    def __init__(self, path: Path, backend: str | None = None) -> None:
        """`backend` is the one that made the capture, where that is known."""
        super().__init__()
        self._path = path
        self._trace = CachedTrace([path], lambda note: _derive(path, backend, note), self.note, f"kineto {backend}")

    def info(self) -> Info:
        return Info(path=self._path, format="kineto", **self._trace.facts["info"])

    def read(self, name: str) -> pd.DataFrame | None:
        return self._trace.table(name)

    def recorded(self) -> set[str]:
        return set(self._trace.facts["recorded"])

    def host_step_us(self) -> float | None:
        return self._trace.facts["host_step_us"]


def _derive(path: Path, backend: str | None, note: AddNote) -> TraceTables:
    trace = read_trace([path], {name: name for name in _ARGUMENTS}, note)
    events = _events(trace)
    spans = trace.spans
    on_device = spans[spans["cat"].isin(_KERNELS + _COPIES)]
    if backend is None:
        backend = "cuda" if len(on_device) or (events["kind"] == "runtime").any() else "cpu"
        if not traits_of(backend).has_device and trace.header.get("deviceProperties"):
            note(
                Note(
                    "no_device_activity",
                    "The machine had a GPU, but device data is absent from the trace. Add the CUDA activity to see it.",
                )
            )
    kernels, launchers = (
        operators_as_kernels(events)
        if not traits_of(backend).has_device
        else link_kernels(_tasks(on_device), events, note)
    )

    tables: dict[str, pd.DataFrame | None] = {}
    if len(kernels):
        tables |= {"kernels": kernels, "launches": host_events.launch_table(launchers)}
    if len(events):
        tables["events"] = events.drop(columns=["correlation", "input_dtypes"])
    marks = trace.phase("i", "I").query("name == '[memory]'")
    if len(marks) or trace.header.get("profile_memory"):
        tables |= memory.memory_tables(marks, events)
    present = {
        "host": (events["kind"] == "operator").any(),
        "stacks": (events["kind"] == "python").any(),
        "memory": "memory" in tables,
    }
    facts = {
        "info": _describe(backend, trace.header, kernels) | {"cut_off": trace.cut_off},
        "recorded": [name for name in present if present[name]],
        "host_step_us": host_events.mean_step_us(events, kernels),
    }
    return TraceTables(tables, facts)


def _dtypes(types: Any) -> str | None:
    return ";".join(map(str, types)) if isinstance(types, list) and types else None


def _events(trace: Trace) -> pd.DataFrame:
    spans = trace.spans
    spans = spans[spans["cat"].isin(list(_HOST_KINDS))]
    events = host_events.build_events(
        spans[["process", "thread", "name", "start_ns", "duration_us"]].assign(
            kind=map_distinct(spans["cat"], _HOST_KINDS.get),
            level=map_distinct(spans["cat"], _LEVELS.get),
            input_shapes=decode(spans["Input Dims"], nested_shapes).fillna(decode(spans["Input dims"], nested_shapes)),
            input_dtypes=decode(spans["Input type"], _dtypes),
            correlation=integers(spans["correlation"]),
            sequence=integers(spans["Sequence number"]),
            forward_thread=integers(spans["Fwd thread id"]),
        )
    )
    host_events.link_backward_flows(events, trace.flows.query("cat == 'fwdbwd'"))
    return events


def _tasks(spans: pd.DataFrame) -> pd.DataFrame:
    tasks = spans[["start_ns", "duration_us"]].assign(
        device=integers(spans["device"]).fillna(spans["process"]),
        stream=integers(spans["stream"]).fillna(spans["thread"]),
        name=spans["name"].astype(TEXT),
        correlation=integers(spans["correlation"]),
        is_copy=spans["cat"].isin(_COPIES),
    )
    named = {"group": spans["Process Group Name"], "collective": spans["Collective name"]}
    return tasks.assign(**{name: decode(column, str) for name, column in named.items() if column.notna().any()})


def _describe(backend: str, header: dict[str, Any], kernels: pd.DataFrame) -> dict[str, Any]:
    """The fields of Info. The rest of the header can hold the machine's environment, and is never kept."""
    used = kernels["device"].dropna().unique().tolist() if "device" in kernels else []
    devices = header.get("deviceProperties")
    listed = [device for device in devices if isinstance(device, dict)] if isinstance(devices, list) else []
    # ROCm numbers its kernels' devices differently from this list, which then tells the name only if all are alike.
    names = {str(device.get("name") or "") for device in [d for d in listed if d.get("id") in used] or listed}
    job = job if isinstance(job := header.get("distributedInfo"), dict) else {}
    return {
        "backend": backend,
        "device": (names.pop() or None) if len(names) == 1 and traits_of(backend).has_device else None,
        **{key: job[key] for key in ("rank", "world_size") if isinstance(job.get(key), int)},
        "metadata": {key: header[key] for key in ("host_name", "traceName") if isinstance(header.get(key), str)},
        "versions": {name: str(header[f"{name}_version"]) for name in _VERSIONS if f"{name}_version" in header},
    }


def _is_kineto(file: Path, start: bytes) -> bool:
    """Return whether a file that begins so is a trace with Kineto's header or its categories of events."""
    if re.match(rb"\[\s*\{", start):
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
