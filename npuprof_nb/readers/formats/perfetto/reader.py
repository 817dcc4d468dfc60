"""Reads back the kit's own trace for Perfetto."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.decode.trace_table import decode, integers, read_trace
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.perfetto.layout import ARGUMENTS, Header, header_of
from npuprof_nb.readers.source import Source

_ON_DEVICE = ["compute", "communication", "copy"]


@dataclass(frozen=True)
class _Content:
    tables: dict[str, pd.DataFrame]
    cut_off: bool


class PerfettoExport(Source):
    def __init__(self, path: Path, header: Header) -> None:
        super().__init__()
        self._path, self._header = path, header
        self.note(
            Note(
                "perfetto_export",
                "This is a trace for Perfetto, without counters, stacks or memory. Its times count from its start.",
            )
        )

    def info(self) -> Info:
        known = {name: getattr(self._header, name) for name in ("backend", "device", "rank", "steps", "simulated")}
        return Info(path=self._path, format="perfetto", cut_off=self._content.cut_off, **known)

    def read(self, name: str) -> pd.DataFrame | None:
        table = self._content.tables.get(name)
        return table if table is not None and len(table) else None

    def recorded(self) -> set[str]:
        return {"host"} if (self._content.tables["events"]["kind"] == "operator").any() else set()

    def host_step_us(self) -> float | None:
        return self._header.host_step_us

    @cached_property
    def _content(self) -> _Content:
        arguments = {name: f"{name}_" for names in ARGUMENTS.values() for name in names}
        trace = read_trace([self._path], arguments, self.note)
        spans, tables = trace.spans, {}
        for table, names in ARGUMENTS.items():
            rows = spans[spans["cat"].isin(_ON_DEVICE) == (table == "kernels")]
            texts = [name for name in names if TABLES[table].columns.get(name, INTEGER) is TEXT]
            columns = {
                name: decode(rows[f"{name}_"], str) if name in texts else integers(rows[f"{name}_"]) for name in names
            }
            own = rows[["name", "cat", "start_ns", "duration_us"]].astype({"name": TEXT, "cat": TEXT})
            tables[table] = (
                own.rename(columns={"cat": "kind"}).assign(**columns).sort_values(names[0], ignore_index=True)
            )
        events, kernels = tables["events"], tables["kernels"].drop(columns="kernel")
        launchers = kernels.pop("event")
        if not traits_of(self._header.backend).has_device:
            kernels, launchers = operators_as_kernels(events.assign(input_dtypes=None))
            kernels["step"] = kernels["step"].where(kernels["step"].isin(self._header.step_ids))
        launches = host_events.launch_table(launchers)
        return _Content({"events": events, "kernels": kernels, "launches": launches}, trace.cut_off)


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a trace that begins with the kit's header."""
    header = header_of(file)
    if header is None:
        return []
    return [DiscoveredProfile(file, partial(PerfettoExport, file, header), header.rank, is_export=True)]


FORMAT = Format(description="the kit's trace for Perfetto", suffixes=(".json", ".gz"), in_file=in_file)
