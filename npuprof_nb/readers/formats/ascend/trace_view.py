"""trace_view.json and msprof's JSON: host events, flows to the device, counters, and kernels where no CSV has them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, Flags, as_text, coded
from npuprof_nb.model.derived.step_marks import derive_step_marks
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote
from npuprof_nb.model.parts import CLOCK, CLOCKS
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.impossible_times import Clock, task_faults
from npuprof_nb.readers.cache import TraceTables
from npuprof_nb.readers.decode.trace_table import Trace, decode_column, integer_column, parse_all, read_trace
from npuprof_nb.readers.formats.ascend import step_ids, trace_flows, trace_tasks
from npuprof_nb.readers.formats.ascend.csv_tables import plain_shapes, plain_stack
from npuprof_nb.support.threads import together

# The column for each argument that is read. Most keep their names.
_KEPT_NAMES = ("Input Dims", "Call stack", "Sequence number", "Fwd thread id", "level", "Task Type", "domain", "MHz")
_RENAMED = {"name": "given_name", "labels": "process_labels", "connection_id": "connection"}
_ARGUMENTS = {name: name for name in _KEPT_NAMES} | _RENAMED
# The kind of event for each category of span on the host.
_HOST_KINDS = {
    "cpu_op": "operator",
    "python_function": "python",
    "GC": "python",
    "enqueue": "runtime",
    "dequeue": "runtime",
}
_OF_THE_HOST = [
    *("cat", "name", "process", "thread", "start_ns", "duration_us", "domain", "level", "connection"),
    *("Input Dims", "Call stack", "Sequence number", "Fwd thread id"),
]
_FLOWS = (host_events.BACKWARD_FLOWS, *trace_flows.SOURCE_KINDS)
_CANN_PREFIX = re.compile(r"^(AscendCL|Runtime|Node|Model|Hccl|Communication)@")
# For each thing that a source's `recorded` can tell, the kind of event that shows it.
_TELLING_KINDS = {"host": "operator", "stacks": "python"}


def derive(paths: Sequence[Path], ranges: pd.DataFrame | None, note: AddNote) -> TraceTables:
    """Read a trace into those of its tables that have rows.

    They are ``events``, the ``steps`` among those and their ``step_marks``, ``clock_samples``, the ``flows`` that lead
    to kernels, a graph's ``iterations``, and what `trace_tasks.derive` goes on from. `ranges` are the MSTX ranges of a
    CSV file, which replace the trace's own.
    """
    trace = read_trace(paths, _ARGUMENTS, note, named=CLOCKS, flows=_FLOWS, integers=("connection", "Sequence number"))
    process_names = _by_process(trace, "process_name", column="given_name", convert=str)
    process_labels = _by_process(trace, "process_labels", column="process_labels", convert=str)
    clock = Clock.of_trace(trace)
    devices = _devices(process_labels)
    facts = {"cut_off": trace.cut_off, "clock": astuple(clock)}
    is_on_host = _is_on_host(trace.spans, process_names, process_labels, has_ranges=ranges is not None)
    process = _real_process(trace.spans, is_on_host)
    flows = trace.flows.assign(process=process)
    gathering = [
        partial(_host_spans, trace.spans[_OF_THE_HOST], is_on_host, process_names, ranges, process),
        partial(_of_the_device, trace, clock, process_names, devices),
        partial(trace_flows.ends_by_kind, flows),
    ]
    gathered = together(gathering, len(trace.spans))
    # The trace and its spans on the host are the largest things in memory, so each goes once it has served.
    del trace, gathering
    events = host_events.checked_events(gathered.pop(0), note, clock)
    tables, ends_by_kind = gathered
    linking = [
        partial(trace_flows.device_flows, ends_by_kind, events.copy(deep=False)),
        partial(_link_backward, events, flows),
    ]
    tables["flows"], _ = together(linking, len(events))
    tables |= trace_tasks.of_the_host(events)
    del events["connection"]
    steps = step_ids.ended_by_the_next(
        events.loc[among(events["kind"], ["step"]), ["kind", "name", "start_ns", "duration_us"]]
    )
    tables |= {"events": events, "step_marks": derive_step_marks(steps), "steps": steps}
    recorded = [what for what, kind in _TELLING_KINDS.items() if among(events["kind"], [kind]).any()]
    return TraceTables.with_rows(tables, facts | {"recorded": recorded})


def _of_the_device(
    trace: Trace, clock: Clock, process_names: pd.Series, devices: pd.Series
) -> dict[str, pd.DataFrame | None]:
    """Return the tables that need none of the host's events."""
    return {
        "device_spans": trace_tasks.device_spans(trace, process_names, devices),
        "iterations": _iterations(trace.spans, clock),
        "clock_samples": _clock(trace.phase("C"), devices),
    }


def derive_counters(paths: Sequence[Path], note: AddNote) -> TraceTables:
    """Read a trace's ``counters``.

    They can be half of a trace's events and are seldom wanted, so they take a pass of their own.
    """
    trace = read_trace(paths, None, note, phases="CM")
    process_labels = _by_process(trace, "process_labels", column="args", convert=_labels_in)
    counters = _counters(trace.phase("C"), _devices(process_labels))
    if counters.empty:
        return TraceTables({"counters": None}, {})
    return TraceTables({"counters": counters}, {})


def marked_ranges(rows: pd.DataFrame) -> pd.DataFrame:
    """Return MSTX ranges as events that are not yet nested. A mark has no length.

    `rows` has process, thread, name, start_ns, end_ns and perhaps domain.
    """
    is_module = pd.Series(False, index=rows.index)
    if "domain" in rows:
        is_module = rows["domain"].isin(["Module"])
    duration_ns = (rows["end_ns"] - rows["start_ns"]).fillna(0).clip(lower=0)
    ranges = rows[["process", "thread", "name", "start_ns"]].assign(
        duration_us=duration_ns.astype("float64") / 1000,
        kind=is_module.map({True: "module", False: "range"}).astype(TEXT),
    )
    return ranges.dropna(subset="start_ns").fillna({"process": 0, "thread": 0})


def _link_backward(events: pd.DataFrame, flows: pd.DataFrame) -> None:
    """Give the autograd engine's ranges the `forward` of their operators, and then follow the flows, in place.

    torch_npu records no sequence number for those, and writes no flows where backward runs on the forward thread.
    """
    linked = events[["forward", "id"]].dropna()
    host_events.set_forward(events, linked["forward"], linked["id"])
    host_events.link_backward_flows(events, flows)


def _by_process(trace: Trace, name: str, column: str, convert: Callable[[Any], str | None]) -> pd.Series:
    """Return one property of each process, by its id, from a column of the metadata events of this name."""
    rows = trace.metadata(name).drop_duplicates("process")
    return decode_column(rows[column], convert).set_axis(rows["process"])


def _labels_in(args: Any) -> str | None:
    if isinstance(args, dict):
        return str(args.get("labels"))
    return None


def _devices(process_labels: pd.Series) -> pd.Series:
    """Return the device of each process, by its id. It is NA unless the label is like ``NPU 0``."""
    return process_labels.str.extract(r"^NPU (\d+)$", expand=False).astype(INTEGER)


def _in_process(rows: pd.DataFrame, by_process: pd.Series, *values: str) -> Flags:
    """Return which rows are of a process whose name or label, as `by_process` gives it, is one of `values`."""
    processes = by_process.index[by_process.isin(values)]
    return among(rows["process"], processes)


def _is_on_host(spans: pd.DataFrame, process_names: pd.Series, process_labels: pd.Series, *, has_ranges: bool) -> Flags:
    """Tell which spans are the host's. Unless a file of its own `has_ranges`, the others on the CPU are the ranges."""
    is_on_host = among(spans["cat"], _HOST_KINDS) | _in_process(spans, process_names, "CANN")
    if has_ranges:
        return is_on_host
    return is_on_host | _in_process(spans, process_labels, "CPU")


def _host_spans(
    spans: pd.DataFrame, is_on_host: Flags, process_names: pd.Series, ranges: pd.DataFrame | None, process: int
) -> pd.DataFrame:
    """Return the host's events, not yet nested, all in the one real `process`.

    CANN's calls have a process of their own in the trace, but run on the threads of the real one.
    """
    raw = _raw_events(spans.take(np.flatnonzero(is_on_host)), process_names)
    if ranges is not None:
        raw = pd.concat([raw.astype({"name": TEXT, "kind": TEXT}), ranges], ignore_index=True)
    return raw.assign(process=pd.Series(process, raw.index, INTEGER))


def _real_process(spans: pd.DataFrame, is_on_host: Flags) -> int:
    """Return the process of the first operator or Python call, or else that of the host's first span, or else 0."""
    for is_telling in (among(spans["cat"], ["cpu_op", "python_function"]), is_on_host):
        if is_telling.any():
            return int(spans["process"].iloc[is_telling.argmax()])
    return 0


def _raw_events(spans: pd.DataFrame, process_names: pd.Series) -> pd.DataFrame:
    """Return the host's spans as events that are not yet nested."""
    is_cann_call = _in_process(spans, process_names, "CANN")
    return spans[["thread", "start_ns", "duration_us"]].assign(
        name=_without_cann_prefix(spans["name"], is_cann_call),
        kind=_kinds(spans, is_cann_call),
        level=decode_column(spans["level"], lambda level: str(level).lower(), "category"),
        input_shapes=decode_column(spans["Input Dims"], lambda dims: plain_shapes(str(dims)), "category"),
        call_stack=decode_column(spans["Call stack"], lambda stack: plain_stack(str(stack)), "category"),
        sequence=integer_column(spans["Sequence number"]),
        forward_thread=integer_column(spans["Fwd thread id"]),
        connection=spans["connection"],
    )


def _kinds(spans: pd.DataFrame, is_cann_call: Flags) -> pd.Categorical:
    """Return the kind of each span. One that is neither CANN's nor of a known category is a range or marks a module."""
    by_category = [_HOST_KINDS.get(category, "range") for category in spans["cat"].cat.categories]
    kinds = [*by_category, "module", "runtime", "range"]  # The last is for no category, whose code is -1.
    codes = spans["cat"].cat.codes.to_numpy("int64") % len(kinds)
    is_module = among(decode_column(spans["domain"], str, "category"), ["Module"])
    codes[is_module & ~among(spans["cat"], _HOST_KINDS)] = len(by_category)
    codes[is_cann_call] = len(by_category) + 1
    return coded(kinds, codes)


def _without_cann_prefix(names: pd.Series, is_cann_call: Flags) -> pd.Categorical:
    """Return categorical names, in which CANN's calls have lost prefixes such as ``AscendCL@``.

    Each distinct name is listed twice, as it is and then bare, and the codes of CANN's calls move to the second half.
    """
    as_written = names.cat.categories.tolist()
    bare = [_CANN_PREFIX.sub("", name) for name in as_written]
    codes = names.cat.codes.to_numpy("int64")
    takes_bare_name = is_cann_call & (codes >= 0)
    return coded(as_written + bare, np.where(takes_bare_name, codes + len(as_written), codes))


def _iterations(spans: pd.DataFrame, clock: Clock) -> pd.DataFrame | None:
    """Return the iterations of a graph as ``step_marks``, or None where several graphs or devices number their own."""
    marks = spans.loc[spans["cat"] == "Iteration Time", ["name", "process", "thread", "start_ns", "duration_us"]]
    marks = marks[task_faults(marks, ["name"], clock).isna()]
    step = as_text(marks["name"]).str.extract(r"^Iteration (\d{1,18})$", expand=False).astype(INTEGER)
    if step.hasnans or len(marks.drop_duplicates(["process", "thread"])) > 1 or step.duplicated().any():
        return None
    return marks[["start_ns", "duration_us"]].assign(step=step).sort_values("start_ns")


def _clock(samples: pd.DataFrame, devices: pd.Series) -> pd.DataFrame:
    """Return the samples of the clock as rows of the counters."""
    megahertz = pd.to_numeric(decode_column(samples["MHz"], str), errors="coerce").astype("float64")
    rows = pd.DataFrame({"device": samples["process"].map(devices), "time_ns": samples["start_ns"], "value": megahertz})
    return conform("counters", rows.assign(name=CLOCK, metric="MHz").dropna(subset="value"))


def _counters(samples: pd.DataFrame, devices: pd.Series) -> pd.DataFrame:
    """Return one row for each number in a sample's arguments.

    Each distinct text of arguments is taken apart only once, and joined to its samples by its code.
    """
    args = samples["args"].cat.remove_unused_categories()
    readings = pd.DataFrame(
        list(_readings(parse_all(args.cat.categories))), columns=["code", "suffix", "metric", "value"]
    )
    readings = readings.astype({"code": "int64", "suffix": TEXT, "metric": TEXT, "value": "float64"})
    rows = pd.DataFrame(
        {
            "device": samples["process"].map(devices).astype(INTEGER),
            "name": samples["name"].astype(TEXT),
            "time_ns": samples["start_ns"],
            "code": args.cat.codes.astype("int64"),
        }
    )
    rows = rows.merge(readings, on="code")
    rows = rows.assign(name=rows["name"] + rows["suffix"]).drop(columns=["code", "suffix"])
    return rows.sort_values("time_ns", kind="stable")


def _readings(distinct_args: Iterable[Any]) -> Iterator[tuple[int, str, str, Any]]:
    """Yield a code, a suffix, a metric and a value for each number in these arguments. The code is their place.

    An argument such as ``acc_id`` is no reading. It tells apart samples of one name, and so becomes that name's suffix.
    """
    for code, args in enumerate(distinct_args):
        if not isinstance(args, dict):
            continue
        suffix = "".join(f" {value}" for key, value in args.items() if key.endswith("_id"))
        for metric, value in args.items():
            if _is_number(value) and not metric.endswith("_id"):
                yield code, suffix, metric, value


def _is_number(value: Any) -> bool:
    """Return whether a value is a number, or text with only digits and perhaps a point."""
    if isinstance(value, str):
        return value.replace(".", "", 1).isdecimal()
    return isinstance(value, int | float)
