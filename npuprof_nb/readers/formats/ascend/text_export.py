"""An Ascend text profile: the CSV and JSON files that torch_npu, MindSpore or msprof export."""

from __future__ import annotations

import re
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.derived.statistics import merge_statistics
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import CLOCK_ONLY, ROUGH_STARTS, SOME_COLUMNS, Part
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.cache import CachedTrace, identity
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.encoding import start_as_text
from npuprof_nb.readers.formats.ascend import communication, trace_view
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS
from npuprof_nb.readers.formats.ascend.csv_tables import finish_kernels, read_coded, read_table
from npuprof_nb.readers.formats.ascend.file_names import Files
from npuprof_nb.readers.formats.ascend.profiler_info import read_info
from npuprof_nb.readers.source import Source

# A summary does not wait for an uncached trace above this size.
QUICK_TRACE_BYTES = 50_000_000
# Below this size a file is read whole and kept, which also checks all of its cells.
SMALL_CSV_BYTES = 20_000_000


class AscendText(Source):
    """The text files of one capture. `folder` is where profiler_info.json would be."""

    def __init__(self, path: Path, files: Files, folder: Path | None, format: str, encoding: str | None) -> None:
        super().__init__()
        self._path = path
        self._files = files
        self._folder = folder
        self._format = format
        self._encoding = encoding

    def info(self) -> Info:
        return self._info

    @cached_property
    def _info(self) -> Info:
        return read_info(self._path, self._format, self._folder, self.note)

    def read(self, name: str) -> pd.DataFrame | None:
        if name in LAYOUTS and name in self._files:
            return self._csv(name)
        if name in ("step_trace", *communication.FILES):
            return self._analysis(name)
        if name == "kernels":
            return self._kernels_without_their_file()
        if name == "launches":
            return self._launches()
        if name == "events" and not self._trace and (ranges := self._ranges()) is not None:
            return host_events.build_events(ranges)
        if name == "counters" and (paths := self._files.get("trace")):
            return CachedTrace(paths, partial(trace_view.derive_counters, paths), self.note, name).table(name)
        return self._trace.table(name) if self._trace and name == "events" else None

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        files = self._files.get(name, [])
        if part == SOME_COLUMNS and len(files) == 1 and files[0].stat().st_size >= SMALL_CSV_BYTES:
            return read_coded(name, files[0], self.note, self._encoding, part.columns)
        if part == CLOCK_ONLY and self._trace:
            return self._trace.table("clock_samples")
        if part == ROUGH_STARTS:
            rows = self._analysis(name, exact=False)
            return None if rows is None else conform(name, rows)
        return super().read_part(name, part)

    def recorded(self) -> set[str]:
        found = {"memory"} if self._files.keys() & {"memory", "operator_memory"} else set()
        if "operators" in self._files:
            first_rows, _ = start_as_text(self._files["operators"][0], self._encoding)
            stacks = re.search(r"\(\d+\): ", first_rows)
            return found | {"host"} | ({"stacks"} if stacks else set())
        if self._trace is None:
            return found
        # What the trace holds stays unknown where it is not read, and is then not reported as absent.
        return found | (set(self._trace.facts["recorded"]) if self._trace_is_quick() else {"host", "stacks"})

    def host_step_us(self) -> float | None:
        steps = self.table("step_trace" if "step_trace" in self._files else "kernels", missing_ok=True)
        if self._trace is None or steps is None or steps["step"].isna().all():
            return None
        on_host = self._trace.table("steps") if self._trace_is_quick() else None
        return None if on_host is None else host_events.mean_step_us(on_host, steps)

    def is_slow(self, name: str) -> bool:
        has_others = bool(self._files.keys() & {"kernels", "step_trace", "op_statistic"})
        from_trace = name in ("events", "launches", "counters") or (name == "kernels" and name not in self._files)
        return from_trace and has_others and bool(self._trace) and not self._trace_is_quick()

    def _csv(self, name: str) -> pd.DataFrame:
        slices = [read_table(name, file, self.note, self._encoding) for file in self._files[name]]
        if len(slices) == 1:
            return slices[0]
        joined = pd.concat(slices, ignore_index=True)
        return (
            merge_statistics(joined, TABLES[name].totalled_by)
            if name in TABLES and TABLES[name].totalled_by
            else joined
        )

    def _analysis(self, name: str, *, exact: bool = True) -> pd.DataFrame | None:
        rows = None
        if name in self._files:
            rows = communication.read_file(name, self._files[name][0])
        elif "analysis" in self._files:
            rows = communication.read_analysis(name, Database(self._files["analysis"][0]))
        if rows is None or name == "step_trace":
            return rows
        kernels = (
            self.table("kernels", missing_ok=True)
            if exact and name == "collectives" and "kernels" in self._files
            else None
        )
        return communication.finish(name, rows, self.info(), kernels, self.note)

    def _ranges(self) -> pd.DataFrame | None:
        return trace_view.marked_ranges(self._csv("ranges")) if "ranges" in self._files else None

    @cached_property
    def _trace(self) -> CachedTrace | None:
        if "trace" not in self._files:
            return None
        paths = self._files["trace"]
        variant = f"ascend {[identity(file) for file in self._files.get('ranges', [])]} {self._encoding}"
        return CachedTrace(paths, lambda note: trace_view.derive(paths, self._ranges(), note), self.note, variant)

    def _trace_is_quick(self) -> bool:
        """Whether the trace can add to a summary. If not, a note says why, and the CSV files answer alone."""
        assert self._trace
        size = sum(file.stat().st_size for file in self._files["trace"])
        skipped = (
            f"The summary skips {self._files['trace'][0].name} ({size / 1e6:,.0f} MB), "
            "and so the host's step time and some checks. "
            "Asking for p.events reads and caches it."
        )
        self.retract("trace_skipped")
        if size > QUICK_TRACE_BYTES and not self._trace.is_ready:
            self.note(Note("trace_skipped", skipped))
            return False
        try:
            return self._trace.facts is not None
        except ReadError as error:
            self.note(Note("trace_unreadable", f"The summary skips the trace. {error}"))
            return False

    def _kernels_without_their_file(self) -> pd.DataFrame | None:
        tasks = self._trace.table("tasks") if self._trace else None
        if tasks is None:
            return self._csv("tasks") if "tasks" in self._files else None
        self.note(
            Note(
                "kernels_from_trace",
                "The kernels come from the trace, which has no shapes or counters. kernel_details.csv has them.",
            )
        )
        kernels = finish_kernels(conform("kernels", tasks), self.note)
        events, launchers = self.table("events", missing_ok=True), self._launchers(kernels)
        return (
            kernels
            if events is None or launchers is None
            else kernels.assign(step=host_events.launching_step(events, launchers))
        )

    def _launchers(self, kernels: pd.DataFrame) -> pd.Series | None:
        flows = self._trace.table("flows") if self._trace else None
        return None if flows is None else trace_view.launchers(kernels, flows)

    def _launches(self) -> pd.DataFrame | None:
        kernels = self.table("kernels", missing_ok=True)
        if kernels is None or (launchers := self._launchers(kernels)) is None:
            return None
        # A few rounded times match by chance.
        if launchers.isna().mean() > 0.5 and (kernels["start_ns"].dropna() % 50 == 0).all():
            raise MissingDataError(
                "Kernels are joined to their launches by their start times, which have been rounded. "
                "Load the original kernel_details.csv."
            )
        return host_events.launch_table(launchers)
