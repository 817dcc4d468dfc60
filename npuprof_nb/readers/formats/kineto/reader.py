"""A Kineto trace, as torch.profiler writes it for CUDA, ROCm and the CPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.build.gpu_kernels import link_kernels
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.layouts import Note
from npuprof_nb.readers.decode.trace_table import Trace, decode, integers, nested_shapes, read_trace
from npuprof_nb.readers.formats.kineto import memory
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


def _derive(path: Path, backend: str | None, note: Note) -> TraceTables:
    trace = read_trace([path], {name: name for name in _ARGUMENTS}, note)
    events = _events(trace)
    spans = trace.spans
    on_device = spans[spans["cat"].isin(_KERNELS + _COPIES)]
    if backend is None:
        backend = "cuda" if len(on_device) or (events["kind"] == "runtime").any() else "cpu"
        if backend == "cpu" and trace.header.get("deviceProperties"):
            note("The machine had a GPU, but device data is absent from the trace. Add the CUDA activity to see it.")
    kernels, launchers = (
        operators_as_kernels(events) if backend == "cpu" else link_kernels(_tasks(on_device), events, note)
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
        "device": (names.pop() or None) if len(names) == 1 and backend != "cpu" else None,
        **{key: job[key] for key in ("rank", "world_size") if isinstance(job.get(key), int)},
        "metadata": {key: header[key] for key in ("host_name", "traceName") if isinstance(header.get(key), str)},
        "versions": {name: str(header[f"{name}_version"]) for name in _VERSIONS if f"{name}_version" in header},
    }
