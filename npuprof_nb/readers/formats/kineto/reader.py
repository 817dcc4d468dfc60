"""A Kineto trace, as torch.profiler writes it for CUDA, ROCm and the CPU."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import as_text, recode
from npuprof_nb.model.info import Info, Origin
from npuprof_nb.model.language import tr
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import host_events, left_out
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.build.gpu_kernels import link_kernels
from npuprof_nb.readers.build.impossible_times import Clock
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.json_text import text_start
from npuprof_nb.readers.decode.trace_dialect import KINETO, dialect_of
from npuprof_nb.readers.decode.trace_table import Trace, decode_column, integer_column, nested_shapes, read_trace
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.kineto import device_tasks, memory, waits
from npuprof_nb.readers.formats.kineto.header import cards, info_fields
from npuprof_nb.readers.record import read_record
from npuprof_nb.readers.source import Source
from npuprof_nb.support.threads import together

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
_OF_OPERATORS = ("Input Dims", "Input dims", "Input type", "Concrete Inputs", "Sequence number", "Fwd thread id")
_OF_THE_HOST = ["cat", "name", "process", "thread", "start_ns", "duration_us", "correlation", *_OF_OPERATORS]
_ARGUMENTS = [*device_tasks.ARGUMENTS, *_OF_OPERATORS, *memory.ARGUMENTS, *waits.ARGUMENTS.values()]
_SELDOM_REPEATED = ("correlation", "Sequence number")
# The work of these depends on a stride, or on whether they are causal.
_NEEDS_VALUES = re.compile(r"aten::\w*(conv|attention)")
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d+)')


class Kineto(Source):
    """The profile in one trace. `backend` is the one that made the capture, where that is known."""

    def __init__(self, path: Path, backend: str | None = None) -> None:
        super().__init__()
        self.path = path
        self._trace = CachedTrace([path], partial(_derive, path, backend), self.note, f"kineto {backend}")

    def info(self) -> Info:
        return info_of(self.path, self._trace.facts)

    def read(self, name: str) -> pd.DataFrame | None:
        return self._trace.table(name)

    def recorded(self) -> set[str]:
        return set(self._trace.facts["recorded"])

    def large_trace(self) -> CachedTrace | None:
        if self._has_failed or not self._trace.is_large:
            return None
        return self._trace

    def host_step_us(self) -> float | None:
        return self._trace.facts["host_step_us"]


def info_of(path: Path, facts: Mapping[str, Any]) -> Info:
    """Return the Info in the facts of `tables_of`."""
    return Info(path=path, format="kineto", origin=Origin(settings=facts["settings"]), **facts["info"])


def _derive(path: Path, backend: str | None, note: AddNote) -> TraceTables:
    """Read a trace, and return all its tables and the facts that `Kineto` needs beside them."""
    return tables_of(read_kineto([path], note), backend, note)


def read_kineto(paths: Sequence[Path], note: AddNote) -> Trace:
    """Read a trace, which may be in several files, with the arguments that its tables need."""
    arguments = {name: name for name in _ARGUMENTS}
    return read_trace(paths, arguments, note, flows=[host_events.BACKWARD_FLOWS], integers=_SELDOM_REPEATED)


def tables_of(trace: Trace, backend: str | None, note: AddNote) -> TraceTables:
    """Return the tables and the facts of a trace that has been read."""
    clock = Clock.of_trace(trace)
    of_the_host = trace.spans[_OF_THE_HOST]
    jobs = [
        partial(_events, of_the_host, trace.flows, clock, note),
        partial(device_tasks.read, trace, clock, list(_HOST_KINDS)),
    ]
    events, (on_device, not_kept) = together(jobs, len(of_the_host))
    left_out.note_damage(not_kept, note)
    if backend is None:
        backend = _judge_backend(trace, events, note)
    if traits_of(backend).has_device:
        kernels, launchers = link_kernels(on_device, events, note)
    else:
        kernels, launchers = operators_as_kernels(events)

    tables: dict[str, pd.DataFrame | None] = {"left_out": not_kept, "wait_calls": waits.read(trace, events)}
    if len(kernels):
        tables["kernels"] = kernels
        tables["launches"] = host_events.launch_table(launchers)
    if len(events):
        tables["events"] = events.drop(columns=["correlation", "input_dtypes", "input_values"], errors="ignore")
    instants = trace.phase("i", "I")
    marks = instants[instants["name"] == "[memory]"]
    if len(marks) or trace.header.get("profile_memory"):
        tables |= memory.memory_tables(marks, events)
    if len(failed := instants[instants["name"] == "[OutOfMemory]"]):
        tables["failures"] = memory.failures(failed)
    if traits_of(backend).has_device:
        tables["cards"] = cards(trace.header)

    is_recorded = {
        "host": among(events["kind"], ["operator"]).any(),
        "stacks": among(events["kind"], ["python"]).any(),
        "memory": "memory" in tables,
    }
    has_shapes = bool(trace.header.get("record_shapes")) or events["input_shapes"].notna().any()
    facts = {
        "settings": {name: bool(is_on) for name, is_on in (is_recorded | {"shapes": has_shapes}).items()},
        "info": info_fields(backend, trace.header, kernels) | {"cut_off": trace.cut_off},
        "recorded": [name for name in is_recorded if is_recorded[name]],
        "host_step_us": host_events.mean_step_us(events, kernels),
    }
    return TraceTables(tables, facts)


def _judge_backend(trace: Trace, events: pd.DataFrame, note: AddNote) -> str:
    """Return ``cuda`` for a trace with kernels or runtime calls, and else ``cpu``."""
    has_tasks = among(trace.spans["cat"], device_tasks.CATEGORIES).any()
    backend = "cuda" if has_tasks or (events["kind"] == "runtime").any() else "cpu"
    if not traits_of(backend).has_device and trace.header.get("deviceProperties"):
        text = tr("The machine had a GPU, but device data is absent from the trace. Add the CUDA activity to see it.")
        note(Note("no_device_activity", text))
    return backend


def _slots(values: Any) -> str | None:
    if isinstance(values, list) and values:
        return ";".join(map(str, values))
    return None


def _input_shapes(spans: pd.DataFrame) -> pd.Series:
    """Return the shapes of the operators' inputs, whose argument was spelt otherwise in 2021."""
    shapes = decode_column(spans["Input Dims"], nested_shapes, "category")
    if spans["Input dims"].isna().all():
        return shapes
    return as_text(shapes).fillna(decode_column(spans["Input dims"], nested_shapes))


def _input_values(spans: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the column of the arguments that are no tensors, if some operator's work depends on them."""
    is_wanted = recode(spans["name"], lambda name: name if _NEEDS_VALUES.match(name) else None).notna()
    values = decode_column(spans["Concrete Inputs"].where(is_wanted), _slots, "category")
    if values.isna().all():
        return {}
    return {"input_values": values}


def _events(spans: pd.DataFrame, flows: pd.DataFrame, clock: Clock, note: AddNote) -> pd.DataFrame:
    """Return the events table, with the columns `correlation`, `input_dtypes` and `input_values` for the kernels."""
    events = host_events.checked_events(_raw_events(spans), note, clock)
    host_events.link_backward_flows(events, flows)
    return events


def _raw_events(spans: pd.DataFrame) -> pd.DataFrame:
    """Return those of the spans that are the host's, as events that are not yet nested."""
    spans = spans.take(np.flatnonzero(among(spans["cat"], _HOST_KINDS)))
    return spans[["process", "thread", "name", "start_ns", "duration_us"]].assign(
        kind=recode(spans["cat"], _HOST_KINDS.get),
        level=recode(spans["cat"], _LEVELS.get),
        input_shapes=_input_shapes(spans),
        input_dtypes=decode_column(spans["Input type"], _slots, "category"),
        **_input_values(spans),
        correlation=integer_column(spans["correlation"]),
        sequence=integer_column(spans["Sequence number"]),
        forward_thread=integer_column(spans["Fwd thread id"]),
    )


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a trace. With the kit's record beside it, it is a window of a capture."""
    if dialect_of(file) != KINETO:
        return []
    stated = _RANK.search(text_start(file))
    rank = int(stated[1]) if stated else None
    record = read_record(file.parent)
    if record is None:
        return [DiscoveredProfile(file, partial(Kineto, file), rank)]
    if rank is None:
        rank = record.rank
    return [DiscoveredProfile(file.parent, partial(Kineto, file, record.backend), rank, record)]


FORMAT = Format(description="a trace from torch.profiler", suffixes=(".json", ".gz"), in_file=in_file)
