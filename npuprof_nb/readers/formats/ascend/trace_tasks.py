"""The spans on the device's tracks of an Ascend trace: those that are kernels, and a count of the rest."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, Flags, as_text, coded, map_distinct
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.build.impossible_times import Clock, task_faults
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.trace_table import Trace, decode_column
from npuprof_nb.readers.formats.ascend import task_types, wait_tasks
from npuprof_nb.readers.formats.ascend.task_types import beside, overlaps

HARDWARE = ("Ascend Hardware", "Task Scheduler")  # The names of its process, now and in the oldest traces
TABLES = ("tasks", "left_out", "wait_tasks", "overlap")
# The names of the processes that hold each sort of track
_TRACKS = {"hardware": HARDWARE, "communication": ("HCCL", "Communication"), "overlap": ("Overlap Analysis",)}
_IDENTITY = ["name", "device", "process", "thread"]
# A node of a graph, as in Default/network/conv1-Conv2d/Conv2D-op31. The group is its type.
_GRAPH_NODE = re.compile(r".*/(\w+)-op\d+(?:_\d+)*")


def device_spans(trace: Trace, process_names: pd.Series, devices: pd.Series) -> pd.DataFrame:
    """Return the spans on the device's tracks, each with its `device`, its `task_type` and the sort of its `track`."""
    spans = trace.spans
    on_track = [among(spans["process"], process_names.index[process_names.isin(names)]) for names in _TRACKS.values()]
    rows = np.flatnonzero(np.logical_or.reduce(on_track))
    spans = spans[["name", "cat", "process", "thread", "start_ns", "duration_us", "connection"]].take(rows)
    tracks = np.select([flags[rows] for flags in on_track], list(range(len(_TRACKS))))
    communicating = np.flatnonzero(tracks == list(_TRACKS).index("communication"))
    is_of_collectives = np.zeros(len(spans), bool)
    is_of_collectives[communicating] = _on_a_track_of_collectives(trace, spans.take(communicating))
    return spans.assign(
        track=coded(list(_TRACKS), tracks),
        is_of_collectives=is_of_collectives,
        task_type=decode_column(trace.spans["Task Type"].take(rows), str, "category"),
        device=devices.array.take(devices.index.get_indexer(spans["process"]), allow_fill=True),
    )


def of_the_host(events: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the little that `derive` needs of the host's events, which have a `connection`."""
    return {
        "connections": events[["id", "connection"]].dropna(),
        # The device's tracks can show the host's ranges again.
        "range_names": events.loc[among(events["kind"], ["range", "module"]), ["name"]].drop_duplicates(),
    }


def derive(trace: CachedTrace, note: AddNote) -> TraceTables:
    """Return those of `TABLES` that have rows, from what `trace_view.derive` has kept of a trace.

    They are the ``tasks`` that kernel_details.csv would have, those ``left_out``, the ``wait_tasks``, and the spans of
    the vendor's ``overlap`` analysis. Only collectives have a `core`, since the trace's task type does not tell cube
    from vector cores.
    """
    spans = trace.table("device_spans")
    if spans is None:
        return TraceTables({}, {})
    clock = Clock(*trace.facts["clock"])
    range_names, connections = trace.table("range_names"), trace.table("connections")
    range_names = [] if range_names is None else range_names["name"].tolist()
    if connections is None:
        connections = pd.DataFrame({"id": [], "connection": []}, dtype=INTEGER)
    on_hardware, in_communication, in_overlap = (_on_track(spans, track) for track in _TRACKS)
    communication_reasons, collectives = _judge_communication(in_communication, clock)
    hardware_reasons = _judge_hardware(on_hardware, collectives, range_names, clock)
    kernels = on_hardware[hardware_reasons.isna()]

    columns = ["start_ns", "duration_us", "name", "device"]
    tasks = pd.concat(
        [kernels[columns].assign(stream=kernels["thread"]), collectives[columns].assign(core="COMMUNICATION")]
    )
    tasks = tasks.astype({"core": TEXT}).assign(type=map_distinct(tasks["name"], _type_of_node))
    is_collective_node = tasks["core"].notna() & tasks["type"].notna()
    if is_collective_node.any():  # The scopes in its name could pass for another collective.
        tasks["collective"] = tasks["type"].where(is_collective_node)
    totals = left_out.totals(
        (hardware_reasons, on_hardware["duration_us"]), (communication_reasons, in_communication["duration_us"])
    )
    others = on_hardware[hardware_reasons.notna()]
    # Where the type is not told, a task that is no kernel has it as its name.
    task_type = as_text(others["task_type"])
    is_untold = task_types.sorts(task_type).isin([task_types.UNTOLD])
    others = others.assign(type=task_type.mask(is_untold, others["name"]))
    tables = {
        "tasks": tasks.sort_index().sort_values("start_ns", kind="stable"),
        "left_out": left_out.as_table(totals),
        "wait_tasks": wait_tasks.read(others, kernels, collectives, connections),
        "overlap": _overlap(in_overlap),
    }
    return TraceTables.with_rows(tables, {})


def _on_track(spans: pd.DataFrame, track: str) -> pd.DataFrame:
    spans = spans.take(np.flatnonzero(among(spans["track"], [track]))).drop(columns="track")
    return spans.assign(name=as_text(spans["name"]), stream=spans["thread"])


def _overlap(spans: pd.DataFrame) -> pd.DataFrame:
    """Return the spans into which the vendor divides the device's time: computing, communication and free."""
    return spans.loc[task_faults(spans, ["name", "process"]).isna(), ["name", "start_ns", "duration_us", "device"]]


def _type_of_node(name: str) -> str | None:
    if node := _GRAPH_NODE.fullmatch(name):
        return node[1]
    return None


def _is_named_as_collective(spans: pd.DataFrame) -> pd.Series:
    return spans["name"].str.startswith("hcom_").fillna(False).astype(bool)


def _judge_communication(spans: pd.DataFrame, clock: Clock) -> tuple[pd.Series, pd.DataFrame]:
    """Return why each span of the communication process is left out, and those that are kept: the collectives.

    These have tracks of their own, such as ``Group 0 Communication``, and their sub-tasks are on planes.
    """
    is_named = _is_named_as_collective(spans)
    is_candidate = is_named | spans["is_of_collectives"]
    faults = task_faults(spans[is_candidate], _IDENTITY, clock).reindex(spans.index)
    is_sound = is_candidate & faults.isna()
    is_second_row = overlaps(spans, is_sound & ~is_named, spans[is_sound & is_named])
    collectives = spans[is_sound & ~is_second_row]
    cases = [
        (left_out.COLLECTIVE_PARTS, is_second_row | beside(spans, ~is_candidate, collectives)),
        (left_out.NO_COLLECTIVE, ~is_candidate),
    ]
    return as_text(faults).fillna(as_text(left_out.first_reason(spans.index, cases))), collectives


def _on_a_track_of_collectives(trace: Trace, spans: pd.DataFrame) -> Flags:
    threads = trace.metadata("thread_name")
    is_of_collectives = decode_column(threads["given_name"], str).str.contains("Communication").fillna(False)
    tracks = pd.MultiIndex.from_frame(threads.loc[is_of_collectives, ["process", "thread"]])
    return pd.MultiIndex.from_frame(spans[["process", "thread"]]).isin(tracks)


def _judge_hardware(spans: pd.DataFrame, collectives: pd.DataFrame, range_names: list[str], clock: Clock) -> pd.Series:
    """Return why each span of the hardware's process is left out, or NA for a kernel."""
    task_type = spans["task_type"]
    sort = task_types.sorts(task_type)
    # Where the type is not told, a task that is no kernel has it as its name.
    is_untold = sort.isin([task_types.UNTOLD]) & spans["name"].notna()
    sort = sort.mask(is_untold, task_types.sorts(spans["name"].where(is_untold)).fillna(task_types.KERNEL))
    is_annotation = task_type.isna() & (spans["cat"].notna() | spans["name"].isin(range_names))

    is_transfer, is_copy, is_wrapper = (
        sort.isin([each]) for each in (task_types.TRANSFER, task_types.COPY, task_types.WRAPPER)
    )
    could_carry_one = is_wrapper | _is_named_as_collective(spans)
    is_part = beside(spans, is_transfer, collectives) | overlaps(spans, could_carry_one, collectives)
    is_kernel = sort.isin([task_types.KERNEL]) & ~is_part
    faults = task_faults(spans[is_kernel], _IDENTITY, clock).reindex(spans.index)
    cases = [
        (None, is_kernel),
        (left_out.COLLECTIVE_PARTS, is_part),
        (left_out.ANNOTATIONS, is_annotation),
        (left_out.CONTROL, sort.isin([task_types.CONTROL])),
        (left_out.COPIES, is_copy),
        (left_out.WRAPPERS, overlaps(spans, is_wrapper, spans[is_kernel & faults.isna()])),
        (left_out.NO_COLLECTIVE, is_transfer),
        (left_out.UNKNOWN_KIND, ~is_kernel),
    ]
    return as_text(faults).fillna(as_text(left_out.first_reason(spans.index, cases)))
