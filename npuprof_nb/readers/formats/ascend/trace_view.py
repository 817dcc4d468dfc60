"""trace_view.json and msprof's JSON: host events, flows to the device, counters, and kernels where no CSV has them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, as_text, coded, map_distinct
from npuprof_nb.model.notes import AddNote
from npuprof_nb.model.parts import CLOCK
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.cache import TraceTables
from npuprof_nb.readers.decode.trace_table import Trace, decode, integers, read_trace
from npuprof_nb.readers.formats.ascend.csv_tables import KERNEL_TASKS, plain_shapes, plain_stack

_ARGUMENTS = {
    name: name
    for name in ("Input Dims", "Call stack", "Sequence number", "Fwd thread id", "level", "Task Type", "domain", "MHz")
} | {"name": "process_name", "labels": "process_labels"}
_HOST_KINDS = {
    "cpu_op": "operator",
    "python_function": "python",
    "GC": "python",
    "enqueue": "runtime",
    "dequeue": "runtime",
}
_CANN_PREFIX = re.compile(r"^(AscendCL|Runtime|Node|Model|Hccl|Communication)@")
# A collective's start in the trace can differ from that in the CSV by a nanosecond.
_TOLERANCE_NS = 2


def derive(paths: Sequence[Path], ranges: pd.DataFrame | None, note: AddNote) -> TraceTables:
    """The events, the clock, and `tasks` and `flows`, which need the kernels to make sense."""
    trace = read_trace(paths, _ARGUMENTS, note, named=CLOCK)
    names, labels = (_metadata(trace, name, name, str) for name in ("process_name", "process_labels"))
    events, process = _events(trace, names, labels, ranges)
    devices = _devices(labels)
    tables = {
        "events": events,
        "tasks": _tasks(trace, names, devices),
        "clock_samples": _clock(trace.phase("C"), devices),
        "flows": _flows(trace, events, process),
    }
    present = {"host": "operator", "stacks": "python"}
    facts = {"recorded": [what for what, kind in present.items() if (events["kind"] == kind).any()]}
    tables["steps"] = events[events["kind"] == "step"][["kind", "name", "start_ns", "duration_us"]]
    return TraceTables({name: table for name, table in tables.items() if len(table)}, facts)


def derive_counters(paths: Sequence[Path], note: AddNote) -> TraceTables:
    """They can be half of a trace's events and are seldom wanted, so they take a pass of their own."""
    trace = read_trace(paths, None, note, "CM")
    labels = _metadata(
        trace, "process_labels", "args", lambda args: str(args.get("labels")) if isinstance(args, dict) else None
    )
    counters = _counters(trace.phase("C"), _devices(labels))
    return TraceTables({"counters": counters if len(counters) else None}, {})


def _clock(samples: pd.DataFrame, devices: pd.Series) -> pd.DataFrame:
    values = pd.to_numeric(decode(samples["MHz"], str), errors="coerce").astype("float64")
    columns = {"device": samples["process"].map(devices), "time_ns": samples["start_ns"], "value": values}
    return conform("counters", pd.DataFrame(columns).assign(name=CLOCK, metric="MHz").dropna(subset="value"))


def _devices(labels: pd.Series) -> pd.Series:
    return labels.str.extract(r"^NPU (\d+)$", expand=False).astype(INTEGER)


def _metadata(trace: Trace, name: str, column: str, convert: Callable[[Any], str | None]) -> pd.Series:
    """One property of each process, by its id."""
    rows = trace.events[(trace.events["ph"] == "M") & (trace.events["name"] == name)].drop_duplicates("process")
    return decode(rows[column], convert).set_axis(rows["process"])


def _in(rows: pd.DataFrame, properties: pd.Series, *values: str) -> pd.Series:
    return rows["process"].isin(properties.index[properties.isin(values)])


def _events(trace: Trace, names: pd.Series, labels: pd.Series, ranges: pd.DataFrame | None) -> tuple[pd.DataFrame, int]:
    """CANN's calls have a process of their own in the trace, but run on the threads of the one real process."""
    spans = trace.spans
    spans = spans[
        spans["cat"].isin(list(_HOST_KINDS))
        | _in(spans, names, "CANN")
        | (_in(spans, labels, "CPU") & (ranges is None))
    ]
    in_cann = _in(spans, names, "CANN")
    real = spans.loc[spans["cat"].isin(["cpu_op", "python_function"]), "process"]
    process = int(next(iter(real if len(real) else spans["process"]), 0))
    marked = decode(spans["domain"], lambda domain: "module" if domain == "Module" else None).fillna("range")
    texts, codes = spans["name"].cat.categories.tolist(), spans["name"].cat.codes.to_numpy("int64")
    bare = [_CANN_PREFIX.sub("", name) for name in texts]
    raw = spans[["thread", "start_ns", "duration_us"]].assign(
        name=coded(texts + bare, codes + len(texts) * (in_cann.to_numpy(bool) & (codes >= 0))),
        kind=map_distinct(spans["cat"], _HOST_KINDS.get).mask(in_cann, "runtime").fillna(marked),
        level=decode(spans["level"], lambda level: str(level).lower()),
        input_shapes=decode(spans["Input Dims"], lambda dims: plain_shapes(str(dims))),
        call_stack=decode(spans["Call stack"], lambda stack: plain_stack(str(stack)), "category"),
        sequence=integers(spans["Sequence number"]),
        forward_thread=integers(spans["Fwd thread id"]),
    )
    raw = raw if ranges is None else pd.concat([raw.astype({"name": TEXT}), ranges], ignore_index=True)
    events = host_events.build_events(raw.assign(process=process))
    host_events.link_backward_flows(events, trace.flows.query("cat == 'fwdbwd'").assign(process=process))
    return events, process


def marked_ranges(rows: pd.DataFrame) -> pd.DataFrame:
    """MSTX ranges, with thread, name, start_ns, end_ns and perhaps domain, as raw events. A mark has no length."""
    in_modules = rows["domain"].isin(["Module"]) if "domain" in rows else pd.Series(False, index=rows.index)
    ranges = rows[["process", "thread", "name", "start_ns"]].assign(
        duration_us=(rows["end_ns"] - rows["start_ns"]).fillna(0).clip(lower=0).astype("float64") / 1000,
        kind=in_modules.map({True: "module", False: "range"}).astype(TEXT),
    )
    return ranges.dropna(subset="start_ns").fillna({"process": 0, "thread": 0})


def _tasks(trace: Trace, names: pd.Series, devices: pd.Series) -> pd.DataFrame:
    """The rows that kernel_details.csv would have. The trace's task type does not tell cube from vector cores."""
    spans = trace.spans
    spans = spans[_in(spans, names, "Ascend Hardware", "HCCL", "Communication")]
    name, on_hardware = as_text(spans["name"]), _in(spans, names, "Ascend Hardware")
    named_hcom = name.str.startswith("hcom_").fillna(False)
    collective = named_hcom & ~on_hardware
    kernel = on_hardware & decode(spans["Task Type"], str).str.fullmatch(KERNEL_TASKS).fillna(False)
    tasks = spans[["start_ns", "duration_us"]].assign(
        name=name, device=spans["process"].map(devices).astype(INTEGER), stream=spans["thread"].where(on_hardware)
    )
    return tasks[collective | (kernel & ~(named_hcom & collective.any()))].sort_values("start_ns", kind="stable")


def _flows(trace: Trace, events: pd.DataFrame, process: int) -> pd.DataFrame:
    """When and on which stream each flow reaches the device, and the event that it comes from."""
    flows, parts = trace.flows, []
    for category, kind in (("async_npu", "operator"), ("HostToDevice", "runtime")):
        starts, finishes = host_events.flow_ends(flows[flows["cat"] == category])
        event = host_events.enclosing(host_events.of_kind(events, kind), starts.assign(process=process))
        parts.append(finishes[["start_ns", "thread"]].assign(event=event, from_operator=kind == "operator"))
    return pd.concat(parts, ignore_index=True).dropna(subset="event")


def launchers(kernels: pd.DataFrame, flows: pd.DataFrame) -> pd.Series:
    """For each kernel the id of the operator that launched it, or else of CANN's launch call."""
    timed = kernels[["start_ns", "stream"]].dropna(subset="start_ns").sort_values(["start_ns", "stream"])
    found = pd.Series(index=kernels.index, dtype=INTEGER)
    if timed.empty:
        return found
    start = timed["start_ns"].to_numpy("int64")
    rows = pd.MultiIndex.from_arrays([start, timed.groupby("start_ns").cumcount()])
    for _, ends in sorted(flows.groupby("from_operator"), key=lambda group: not group[0]):
        arrival = ends["start_ns"].to_numpy("int64")
        after = np.searchsorted(start, arrival).clip(max=len(start) - 1)
        before = (after - 1).clip(min=0)
        nearest = start[np.where(abs(start[before] - arrival) < abs(start[after] - arrival), before, after)]
        ends = ends.assign(start_ns=nearest)[abs(nearest - arrival) <= _TOLERANCE_NS].sort_values(
            ["start_ns", "thread"]
        )
        # Kernels that start in the same nanosecond pair with their flows in the order of their streams.
        position = rows.get_indexer(pd.MultiIndex.from_arrays([ends["start_ns"], ends.groupby("start_ns").cumcount()]))
        found = found.fillna(ends["event"][position >= 0].set_axis(timed.index[position[position >= 0]]))
    return found


def _counters(samples: pd.DataFrame, devices: pd.Series) -> pd.DataFrame:
    """One row for each number in a sample. An argument such as ``acc_id`` tells apart samples of one name."""
    args = samples["args"].cat.remove_unused_categories()
    readings = [
        (code, suffix, metric, value)
        for code, content in enumerate(json.loads(f"[{','.join(args.cat.categories)}]"))
        if isinstance(content, dict)
        for suffix in ["".join(f" {value}" for key, value in content.items() if key.endswith("_id"))]
        for metric, value in content.items()
        if _is_number(value) and not metric.endswith("_id")
    ]
    table = pd.DataFrame(readings, columns=["code", "suffix", "metric", "value"])
    table = table.astype({"code": "int64", "suffix": TEXT, "metric": TEXT, "value": "float64"})
    rows = pd.DataFrame(
        {
            "device": samples["process"].map(devices).astype(INTEGER),
            "name": samples["name"].astype(TEXT),
            "time_ns": samples["start_ns"],
            "code": args.cat.codes.astype("int64"),
        }
    ).merge(table, on="code")
    return (
        rows.assign(name=rows["name"] + rows["suffix"])
        .drop(columns=["code", "suffix"])
        .sort_values("time_ns", kind="stable")
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and value.replace(".", "", 1).isdecimal())
