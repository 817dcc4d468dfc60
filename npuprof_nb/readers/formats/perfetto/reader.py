"""Reads back the kit's own trace for Perfetto."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.decode.trace_table import decode_column, integer_column, read_trace
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.perfetto.layout import ARGUMENTS, COLLECTIVE_ARGUMENTS, STEP_MARK, Header, header_of
from npuprof_nb.readers.source import Source

_ON_DEVICE = ["compute", "communication", "copy"]
_ROW_NUMBERS = ("id_", "parent_", "forward_", "kernel_", "event_")  # As `_column_of` names them


@dataclass(frozen=True)
class _Content:
    """The tables in a trace, and whether it ends early."""

    events: pd.DataFrame
    kernels: pd.DataFrame
    launches: pd.DataFrame | None
    step_marks: pd.DataFrame
    cut_off: bool


class PerfettoExport(Source):
    """The profile in a trace that the kit wrote. It has only the timeline: events, kernels, launches and steps."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__()
        self._path = path
        self._watched = WatchedFiles([path])
        self._header = header
        text = tr("This is a trace for Perfetto, without counters, stacks or memory. Its times count from its start.")
        self.note(Note("perfetto_export", text))

    def info(self) -> Info:
        header = self._header
        return Info(
            path=self._path,
            format="perfetto",
            backend=header.backend,
            device=header.device,
            rank=header.rank,
            steps=header.steps,
            simulated=header.simulated,
            cut_off=header.cut_off or self._content.cut_off,
        )

    def read(self, name: str) -> pd.DataFrame | None:
        content = self._content
        table = {
            "events": content.events,
            "kernels": content.kernels,
            "launches": content.launches,
            "step_marks": content.step_marks,
            "left_out": pd.DataFrame(self._header.left_out, columns=list(TABLES["left_out"].columns)),
        }.get(name)
        if table is None or len(table) == 0:
            return None
        return table

    def recorded(self) -> set[str]:
        if (self._content.events["kind"] == "operator").any():
            return {"host"}
        return set()

    def host_step_us(self) -> float | None:
        return self._header.host_step_us

    @cached_property
    def _content(self) -> _Content:
        columns = {name: _column_of(name) for names in (*ARGUMENTS.values(), COLLECTIVE_ARGUMENTS) for name in names}
        with self._watched.unchanged():
            trace = read_trace([self._path], columns, self.note, integers=_ROW_NUMBERS)
        spans = self._timed(trace.spans)
        on_device, is_mark = spans["cat"].isin(_ON_DEVICE), spans["cat"] == STEP_MARK
        events = _as_table("events", spans[~on_device & ~is_mark])
        kernels = _as_table("kernels", spans[on_device]).drop(columns="kernel")
        marks = spans[is_mark]
        marks = marks[["start_ns", "duration_us"]].assign(step=integer_column(marks[_column_of("step")]))
        launchers = kernels.pop("event")
        if not traits_of(self._header.backend).has_device:
            kernels, launchers = operators_as_kernels(events.assign(input_dtypes=None))
            kernels["step"] = kernels["step"].where(kernels["step"].isin(self._header.step_ids))
        return _Content(events, kernels, host_events.launch_table(launchers), marks, trace.cut_off)

    def _timed(self, spans: pd.DataFrame) -> pd.DataFrame:
        """Return the spans, all of which the kit wrote with their times. Others refer to them, so none may go."""
        if spans["start_ns"].hasnans or not (spans["duration_us"] >= 0).all():
            raise ReadError(f"{self._path} has a slice without a valid start and duration. Export the trace again.")
        return spans


def _column_of(argument: str) -> str:
    """Return the column into which to read an argument. Some arguments have the name of a span's own column."""
    return f"{argument}_"


def _as_table(name: str, spans: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the table ``events`` or ``kernels`` that these spans were written from, in their order."""
    dtypes = {argument: TABLES[name].columns.get(argument) for argument in ARGUMENTS[name]}
    dtypes |= {key: dtype for key, dtype in COLLECTIVE_ARGUMENTS.items() if spans[_column_of(key)].notna().any()}
    arguments = {}
    for argument, dtype in dtypes.items():
        json_text = spans[_column_of(argument)]
        if dtype is TEXT:
            arguments[argument] = decode_column(json_text, str)
        else:
            arguments[argument] = integer_column(json_text)
    table = spans[["name", "cat", "start_ns", "duration_us"]].astype({"name": TEXT, "cat": TEXT})
    table = table.rename(columns={"cat": "kind"}).assign(**arguments)
    row_number = ARGUMENTS[name][0]
    return table.sort_values(row_number, ignore_index=True)


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a trace that begins with the kit's header."""
    header = header_of(file)
    if header is None:
        return []
    return [DiscoveredProfile(file, partial(PerfettoExport, file, header), header.rank, is_export=True)]


FORMAT = Format(description="the kit's trace for Perfetto", suffixes=(".json", ".gz"), in_file=in_file)
