"""A Kineto trace, as torch.profiler writes it for CUDA, ROCm and the CPU."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.info import Info
from npuprof_nb.readers import host_events
from npuprof_nb.readers.kernel_names import classify, function_name, map_distinct
from npuprof_nb.readers.source import Source
from npuprof_nb.readers.trace_table import decode, identifiers, integers, read_trace
from npuprof_nb.tables import INCLUSIVE, TEXT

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
_KERNELS = ["kernel", "Kernel"]
_COPIES = ["gpu_memcpy", "gpu_memset", "Memcpy", "Memset"]
_ARGUMENTS = [
    *("correlation", "device", "stream", "Input Dims", "Input dims", "Input type", "Sequence number", "Fwd thread id"),
]
_VERSIONS = ("cuda_runtime", "cuda_driver", "cupti", "hip_runtime", "hip_driver", "roctracer")


class Kineto(Source):
    def __init__(self, path: Path, backend: str | None = None) -> None:
        """`backend` is the one that made the capture, where that is known."""
        super().__init__()
        self._path = path
        self._backend = backend

    @cached_property
    def _content(self) -> tuple[dict[str, pd.DataFrame], Info, set[str]]:
        trace = read_trace(self._path, _ARGUMENTS, self.note)
        rows = trace.events.dropna(subset="start_ns")
        rows = rows.assign(process=identifiers(rows["pid"]), thread=identifiers(rows["tid"]))
        spans = rows[(rows["ph"] == "X") & (rows["duration_ns"] >= 0).fillna(False)]
        spans = spans.assign(duration_us=spans["duration_ns"].astype("float64") / 1000)
        events = _events(spans[spans["cat"].isin(list(_HOST_KINDS))], rows[rows["cat"] == "fwdbwd"])
        on_device = spans[spans["cat"].isin(_KERNELS + _COPIES)]
        backend = self._backend or ("cuda" if len(on_device) or (events["kind"] == "runtime").any() else "cpu")

        kernels = _operators_as_kernels(events) if backend == "cpu" else _device_kernels(on_device, events)
        kernels = _in_steps(kernels, events)
        launched = kernels["event"].dropna()
        tables = {
            "kernels": kernels.drop(columns="event").assign(window=0),
            "events": events.drop(columns=["correlation", "input_dtypes"]),
            "launches": pd.DataFrame({"kernel": launched.index, "event": launched.array}),
        }
        if kernels.empty:
            del tables["kernels"], tables["launches"]
        if events.empty:
            del tables["events"]
            tables.pop("launches", None)
        if backend == "cpu" and not self._backend and trace.header.get("deviceProperties"):
            self.note(
                "The machine had a GPU, but device data is absent from the trace. Add the CUDA activity to see it."
            )
        present = {
            "host": (events["kind"] == "operator").any(),
            "stacks": (events["kind"] == "python").any(),
            "memory": (rows["name"] == "[memory]").any(),
        }
        return tables, _info(self._path, backend, trace.header, kernels), {name for name in present if present[name]}

    def info(self) -> Info:
        return self._content[1]

    def read(self, name: str) -> pd.DataFrame | None:
        return self._content[0].get(name)

    def recorded(self) -> set[str]:
        return self._content[2]

    def host_step_us(self) -> float | None:
        events, kernels = self.table("events"), self.table("kernels")
        return None if events is None or kernels is None else host_events.mean_step_us(events, kernels)


def _shapes(dims: Any) -> str | None:
    """``[[32, 1024], [1024], []]`` as ``32,1024;1024;``. The members of a tensor list each get a slot."""

    def slots(value: Any) -> list[str]:
        if isinstance(value, list) and any(isinstance(member, list) for member in value):
            return [slot for member in value for slot in slots(member)]
        return [",".join(map(str, value)) if isinstance(value, list) else str(value)]

    return ";".join(slots(dims)) if dims else None


def _dtypes(types: Any) -> str | None:
    return ";".join(map(str, types)) if isinstance(types, list) and types else None


def _events(spans: pd.DataFrame, backward_flows: pd.DataFrame) -> pd.DataFrame:
    events = host_events.build_events(
        spans[["process", "thread", "name", "start_ns", "duration_us"]].assign(
            kind=map_distinct(spans["cat"], _HOST_KINDS.get),
            input_shapes=decode(spans["Input Dims"], _shapes).fillna(decode(spans["Input dims"], _shapes)),
            input_dtypes=decode(spans["Input type"], _dtypes),
            correlation=integers(spans["correlation"]),
            sequence=integers(spans["Sequence number"]),
            forward_thread=integers(spans["Fwd thread id"]),
        )
    )
    operators = events[events["kind"] == "operator"]
    forward, backward = (host_events.enclosing(operators, end) for end in host_events.flow_ends(backward_flows))
    host_events.link_backward(events, forward, backward)
    return events


def _device_kernels(spans: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Kernels and copies, each with the call that launched it and the shapes of the operator around that call."""
    spans = spans.sort_values("start_ns", kind="stable", ignore_index=True)
    calls = events[events["kind"] == "runtime"].dropna(subset="correlation").drop_duplicates("correlation")
    calls = calls.assign(operator=host_events.enclosing(events[events["kind"] == "operator"], calls))
    call = calls.set_index("correlation").reindex(integers(spans["correlation"])).reset_index(drop=True)
    operator = events.set_index("id").reindex(call["operator"]).reset_index(drop=True)
    names = spans["name"].astype(TEXT)
    kernels = pd.DataFrame(
        {
            "device": integers(spans["device"]).fillna(spans["process"]),
            "stream": integers(spans["stream"]).fillna(spans["thread"]),
            "name": names,
            "type": map_distinct(names, function_name),
            "start_ns": spans["start_ns"],
            "duration_us": spans["duration_us"],
            "input_shapes": operator["input_shapes"],
            "input_dtypes": operator["input_dtypes"],
            "event": call["id"],
        }
    )
    return classify(kernels, copies=spans["cat"].isin(_COPIES))


def _operators_as_kernels(events: pd.DataFrame) -> pd.DataFrame:
    """On the CPU, each operator call stands in for a kernel, with its self time. Gloo's ranges are communication."""
    calls = events[(events["kind"] == "operator") | events["name"].str.startswith("gloo:")].reset_index(drop=True)
    kernels = calls[["name", "start_ns", "input_shapes", "input_dtypes"]].assign(
        stream=calls["thread"], type=calls["name"], duration_us=host_events.self_time_us(calls), event=calls["id"]
    )
    kernels[INCLUSIVE] = calls["duration_us"]
    return classify(kernels)


def _in_steps(kernels: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """A kernel belongs to the step that launched it, however much later it runs."""
    launched_ns = pd.Series(
        events["start_ns"].array.take(kernels["event"].fillna(-1).to_numpy("int64"), allow_fill=True)
    )
    return kernels.assign(step=host_events.step_at(events, launched_ns))


def _info(path: Path, backend: str, header: dict[str, Any], kernels: pd.DataFrame) -> Info:
    used = kernels["device"].dropna().unique().tolist() if "device" in kernels else []
    devices = header.get("deviceProperties")
    listed = [device for device in devices if isinstance(device, dict)] if isinstance(devices, list) else []
    # ROCm numbers its kernels' devices differently from this list, which then tells the name only if all are alike.
    names = {str(device.get("name") or "") for device in [d for d in listed if d.get("id") in used] or listed}
    distributed = header.get("distributedInfo")
    rank = distributed.get("rank") if isinstance(distributed, dict) else None
    return Info(
        path=path,
        format="kineto",
        backend=backend,
        device=(names.pop() or None) if len(names) == 1 and backend != "cpu" else None,
        rank=rank if isinstance(rank, int) else None,
        versions={name: str(header[f"{name}_version"]) for name in _VERSIONS if f"{name}_version" in header},
    )
