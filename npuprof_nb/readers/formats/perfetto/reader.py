"""The kit's trace for Perfetto, written and read back.

Perfetto reads times and ids as floats, and drops a slice that overlaps another on its track only in part. So times
count from the first event, flows are numbered anew, and such slices get tracks of their own. Each slice's arguments
hold its row's other columns.
"""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.decode.trace_table import decode, integers, read_trace
from npuprof_nb.readers.formats.perfetto.layout import ARGUMENTS, Header
from npuprof_nb.readers.source import Source

_ON_DEVICE = ["compute", "communication", "copy"]


class PerfettoExport(Source):
    def __init__(self, path: Path, header: Header) -> None:
        super().__init__()
        self._path, self._header, self._cut_off = path, header, False
        self.note("This is a trace for Perfetto, without counters, stacks or memory. Its times count from its start.")

    def info(self) -> Info:
        known = {name: getattr(self._header, name) for name in ("backend", "device", "rank", "steps", "simulated")}
        return Info(path=self._path, format="perfetto", cut_off=bool(self._read) and self._cut_off, **known)

    def read(self, name: str) -> pd.DataFrame | None:
        table = self._read.get(name)
        return table if table is not None and len(table) else None

    def recorded(self) -> set[str]:
        return {"host"} if (self._read["events"]["kind"] == "operator").any() else set()

    def host_step_us(self) -> float | None:
        return self._header.host_step_us

    @cached_property
    def _read(self) -> dict[str, pd.DataFrame]:
        arguments = {name: f"{name}_" for names in ARGUMENTS.values() for name in names}
        trace = read_trace([self._path], arguments, self.note)
        spans, self._cut_off, tables = trace.spans, trace.cut_off, {}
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
        if self._header.backend == "cpu":
            kernels, launchers = operators_as_kernels(events.assign(input_dtypes=None))
            kernels["step"] = kernels["step"].where(kernels["step"].isin(self._header.step_ids))
        return {"events": events, "kernels": kernels, "launches": host_events.launch_table(launchers)}
