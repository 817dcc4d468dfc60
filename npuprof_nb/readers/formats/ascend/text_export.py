"""An Ascend text profile: the CSV and JSON files that torch_npu, MindSpore or msprof export."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model import needs
from npuprof_nb.model.derived.statistics import merge_statistics
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.parts import CLOCK_ONLY, ROUGH_STARTS, SOME_COLUMNS, Part
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.cache import CachedTrace, TraceTables, identity
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.encoding import start_as_text
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.decode.rounded_times import IMPRECISE_STEP_NS
from npuprof_nb.readers.decode.sheet import read_headers
from npuprof_nb.readers.decode.watched import ChangedError, WatchedFiles
from npuprof_nb.readers.decode.workbook import is_workbook
from npuprof_nb.readers.formats.ascend import (
    analysis_db,
    communication,
    communication_json,
    step_ids,
    trace_flows,
    trace_tasks,
    trace_view,
)
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS
from npuprof_nb.readers.formats.ascend.csv_tables import LeftOut, finish_kernels, read_coded, read_table
from npuprof_nb.readers.formats.ascend.file_names import Files
from npuprof_nb.readers.formats.ascend.profiler_info import read_info, scheduled_steps
from npuprof_nb.readers.formats.ascend.text_steps import MarkedSteps
from npuprof_nb.readers.source import Source

# A summary does not wait for an uncached trace above this size.
QUICK_TRACE_BYTES = 50_000_000
# Below this size a file is read whole and kept, which also checks all of its cells.
SMALL_CSV_BYTES = 20_000_000
_ONLY_IN_THE_TRACE = ("events", "step_marks", "launches", "counters", "wait_tasks", "syncs")
# A frame of a call stack, as in ``model.py(12): forward``.
_STACK_FRAME = re.compile(r"\(\d+\): ")
# The name that torch_npu gives the file of each role
_USUAL_NAMES = {
    "kernels": needs.KERNEL_FILE,
    "trace": needs.TRACE_FILE,
    "memory": "memory_record.csv",
    "operator_memory": "operator_memory.csv",
    "component_memory": "npu_module_mem.csv",
    "l2_cache": "l2_cache.csv",
    "collectives": "communication.json",
    "links": "communication_matrix.json",
}


def _absent(files: Files, format: str) -> tuple[str, ...]:
    """Return the names of the files that an export lacks. msprof's have other names, and are not listed."""
    if format == "msprof":
        return ()
    present = {*files, *(communication_json.FILES if "analysis" in files else ())}
    return tuple(name for role, name in _USUAL_NAMES.items() if role not in present)


class AscendText(Source):
    """The text files of one capture. `folder` is where profiler_info.json would be."""

    def __init__(self, path: Path, files: Files, folder: Path | None, format: str, encoding: str | None) -> None:
        super().__init__()
        self._files = files
        self._encoding = encoding
        self._watched = {role: WatchedFiles(paths) for role, paths in files.items()}
        info = read_info(path, format, folder, self.note)
        self._info = replace(info, origin=replace(info.origin, absent_files=_absent(files, format)))
        self._scheduled_steps = scheduled_steps(folder, self.note)
        self._left_out: dict[str, list[LeftOut]] = {}  # By the role of the files that were read
        self._trace: CachedTrace | None = None
        self._trace_of_tasks: CachedTrace | None = None
        self._trace_of_counters: CachedTrace | None = None
        if paths := files.get("trace"):
            # The events include the ranges, so what is cached depends on their files and on how those are read.
            range_files = [identity(file) for file in files.get("ranges", [])]
            self._trace = CachedTrace(paths, self._derive_trace, self.note, f"ascend {range_files} {encoding}")
            self._trace_of_tasks = self._trace.further("tasks", partial(trace_tasks.derive, self._trace))
            # The counters have a pass over the trace and an entry in the cache of their own.
            self._trace_of_counters = CachedTrace(paths, self._derive_counters, self.note, "counters")

    def info(self) -> Info:
        """Return what the capture's folder says of it."""
        return self._info

    def read(self, name: str) -> pd.DataFrame | None:
        """Read a table from its own file or, failing that, from the files that can stand in. Else return None."""
        if name == "step_trace":
            return self._step_trace()
        if name == "kernels" and name in self._files:
            return self._marked_steps.renumbered(self._csv(name, self.note))
        if name in LAYOUTS and name in self._files:
            return self._csv(name, self.note)
        if name in communication_json.FILES:
            return self._analysed(name, exact=True)
        if name == "kernels":
            return self._kernels_without_their_file()
        if name == "launches":
            return self._launches()
        if name == "events":
            return self._events()
        if name == "counters" and self._trace_of_counters:
            return self._trace_of_counters.table("counters")
        if name in ("step_marks", "wait_tasks"):
            return self._from_trace(name)
        if name == "left_out":
            return self._tasks_left_out()
        return None

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read a part of a table, more cheaply than the whole where the files allow that."""
        files = self._files.get(name, [])
        if part == SOME_COLUMNS and len(files) == 1 and self._watched[name].size >= SMALL_CSV_BYTES:
            with self._watched[name].unchanged():
                columns = read_coded(name, files[0], self.note, self._encoding, part.columns)
            if self._marked_steps.unlisted(columns) is None:
                return columns
        if part == CLOCK_ONLY and self._trace:
            return self._trace.table("clock_samples")
        if part == ROUGH_STARTS:
            return self._analysed(name, exact=False)
        return super().read_part(name, part)

    def recorded(self) -> set[str]:
        """Return which of ``host``, ``stacks`` and ``memory`` the files hold."""
        recorded = self._recorded_of_the_host()
        if self._has_any_file("memory", "operator_memory"):
            recorded.add("memory")
        return recorded

    def host_step_us(self) -> float | None:
        """Return the mean length of a step on the host, if the trace is quick to read and the steps have ids."""
        table_with_steps = "step_trace" if "step_trace" in self._files else "kernels"
        on_device = self._if_sound(table_with_steps)
        if self._trace is None or on_device is None or on_device["step"].isna().all():
            return None
        if not self._trace_is_quick():
            return None
        on_host = self._trace.table("steps")
        if on_host is None:
            return None
        return host_events.mean_step_us(on_host, on_device)

    def is_slow(self, name: str) -> bool:
        """Return whether a table needs a trace that is not quick to read, while a summary can do without the trace."""
        needs_trace = name in _ONLY_IN_THE_TRACE or (name in ("kernels", "left_out") and "kernels" not in self._files)
        if not needs_trace or not self._has_any_file("kernels", "step_trace", "op_statistic"):
            return False
        return self._trace is not None and not self._trace_is_quick()

    def large_trace(self) -> CachedTrace | None:
        """Return the cached trace, which with the other files and what the folder says decides all tables."""
        if self._has_failed or self._trace is None or not self._trace.is_large:
            return None
        states = {role: files.states for role, files in self._watched.items() if role != "trace"}
        return self._trace.also_depending_on(type(self).__name__, states, vars(self._info), self._scheduled_steps)

    def _if_sound(self, name: str) -> pd.DataFrame | None:
        """Return a table that something else can do without, or None if its file is absent or damaged."""
        with suppress(ReadError):
            return self.table(name, missing_ok=True)
        return None

    def _has_any_file(self, *roles: str) -> bool:
        return any(role in self._files for role in roles)

    def _recorded_of_the_host(self) -> set[str]:
        """Return which of ``host`` and ``stacks`` the files hold."""
        if "operators" in self._files:
            return set(self._recorded_in_operators)
        if self._trace is None:
            return set()
        if self._trace_is_quick():
            return set(self._trace.facts["recorded"])
        # What the trace holds stays unknown where it is not read, and is then not reported as absent.
        return {"host", "stacks"}

    @cached_property
    def _recorded_in_operators(self) -> set[str]:
        """Which of ``host`` and ``stacks`` the operators' file holds. What a damaged one hides is not called absent."""
        path = self._files["operators"][0]
        with suppress(ReadError), self._watched["operators"].unchanged():
            first_rows, _ = start_as_text(path, self._encoding)
            is_sound = is_workbook(path) or read_headers(path, LAYOUTS["operators"].is_header, self._encoding)
            if is_sound and not _STACK_FRAME.search(first_rows):
                return {"host"}
        return {"host", "stacks"}

    def _csv(self, name: str, note: AddNote) -> pd.DataFrame:
        """Read a CSV file, or join its slices."""
        left_out: list[LeftOut] = []
        read = partial(read_table, name, note=note, encoding=self._encoding, left_out=left_out.append)
        with self._watched[name].unchanged():
            slices = [read(file) for file in self._files[name]]
        self._left_out[name] = left_out
        if len(slices) == 1:
            return slices[0]
        joined = pd.concat(slices, ignore_index=True)
        if name in TABLES and TABLES[name].totalled_by:
            return merge_statistics(joined, TABLES[name].totalled_by)
        return joined

    def _analysed(self, name: str, *, exact: bool) -> pd.DataFrame | None:
        """Read a table from its JSON file, or else from analysis.db.

        With `exact`, collectives take their start times from the kernels' file.
        """
        rows = None
        if name in self._files:
            with self._watched[name].unchanged():
                rows = communication_json.read_rows(name, self._files[name][0])
        elif "analysis" in self._files:
            with self._watched["analysis"].unchanged():
                rows = analysis_db.read_rows(name, Database(self._files["analysis"][0]))
        if rows is None or name == "step_trace":
            return rows
        kernels = None
        if exact and name == "collectives" and "kernels" in self._files:
            kernels = self._if_sound("kernels")
        table = communication.finish(name, rows, self.info(), kernels, self.note)
        if name == "collectives" and self._marked_steps.has_lost_steps(table):
            kernels = self._if_sound("kernels")
            if kernels is not None:
                return step_ids.with_steps_of_kernels(table, kernels)
        return table

    def _step_trace(self) -> pd.DataFrame | None:
        """Return the vendor's step times, or None if there are none or they lack steps. The kernels then give them."""
        if "step_trace" in self._files:
            rows = self._csv("step_trace", self.note)
        else:
            rows = self._analysed("step_trace", exact=True)
        if self._marked_steps.has_lost_steps(rows):
            return None
        return rows

    @property
    def _marked_steps(self) -> MarkedSteps:
        """The check of step ids against the trace. A large one is read for it only if the schedule had more steps."""
        is_small = self._trace is not None and self._watched["trace"].size <= QUICK_TRACE_BYTES
        return MarkedSteps(self, self._scheduled_steps, is_small, self._launchers)

    def _events(self) -> pd.DataFrame | None:
        """Return the trace's events or, without a trace, the MSTX ranges alone."""
        if self._trace:
            return self._trace.table("events")
        ranges = self._ranges(self.note)
        if ranges is None:
            return None
        return host_events.build_events(ranges)

    def _ranges(self, note: AddNote) -> pd.DataFrame | None:
        if "ranges" not in self._files:
            return None
        return trace_view.marked_ranges(self._csv("ranges", note))

    def _derive_trace(self, note: AddNote) -> TraceTables:
        """Read the trace. Where the ranges' own file is damaged, the trace's copy of them serves."""
        try:
            ranges = self._ranges(note)
        except (ChangedError, OutOfMemoryError):
            raise  # The cache must not keep these, as it does the damage of a file.
        except ReadError as error:
            note(Note("file_damaged", str(error)))
            ranges = None
        return trace_view.derive(self._files["trace"], ranges, note)

    def _derive_counters(self, note: AddNote) -> TraceTables:
        return trace_view.derive_counters(self._files["trace"], note)

    def _from_trace(self, name: str) -> pd.DataFrame | None:
        if self._trace is None or self._trace_of_tasks is None:
            return None
        if name in trace_tasks.TABLES:
            return self._trace_of_tasks.table(name)
        return self._trace.table(name)

    def _trace_is_quick(self) -> bool:
        """Return whether the trace can add to a summary. If not, a note says why, and the CSV files answer alone."""
        assert self._trace
        paths = self._files["trace"]
        size = self._watched["trace"].size
        self.retract("trace_skipped")
        if size > QUICK_TRACE_BYTES and not self._trace.is_ready:
            text = tr(
                "The summary skips {file} ({megabytes:,.0f} MB), and so the host's step time and some checks. "
                "Asking for p.events reads and caches it.",
                file=paths[0].name,
                megabytes=size / 1e6,
            )
            self.note(Note("trace_skipped", text))
            return False
        try:
            return self._trace.facts is not None  # Asking for them reads the trace.
        except ReadError as error:
            self.note(Note("trace_unreadable", tr("The summary skips the trace. {error}", error=error)))
            return False

    def _kernels_without_their_file(self) -> pd.DataFrame | None:
        """Return the kernels from the trace, or else from task_time."""
        tasks = self._from_trace("tasks")
        if tasks is not None:
            return self._kernels_from_trace(tasks)
        if "tasks" in self._files:
            return self._csv("tasks", self.note)
        return None

    def _tasks_left_out(self) -> pd.DataFrame | None:
        """Return the count of what the kernels' source holds beside the kernels, or None if there is nothing."""
        if self._if_sound("kernels") is None and "kernels" in self._files:
            return None
        rows = self._left_out.get("kernels", self._left_out.get("tasks"))
        if rows is None:
            return self._from_trace("left_out")
        if not rows:
            return None
        return pd.DataFrame(rows)

    def _kernels_from_trace(self, tasks: pd.DataFrame) -> pd.DataFrame:
        """Return the trace's tasks as kernels, each in the step that launched it where that is known."""
        text = tr(
            "The kernels come from the trace, which has no shapes or counters. Only kernel_details.csv can have them."
        )
        self.note(Note("kernels_from_trace", text))
        kernels = finish_kernels(conform("kernels", tasks), self.note)
        events = self.table("events", missing_ok=True)
        launchers = self._launchers(kernels)
        if events is None or launchers is None:
            return kernels
        return kernels.assign(step=host_events.launching_step(events, launchers))

    def _launchers(self, kernels: pd.DataFrame) -> pd.Series | None:
        """Return the id of the event that launched each kernel, or None where the trace has no flows to tell."""
        flows = self._from_trace("flows")
        if flows is None:
            return None
        return trace_flows.launchers(kernels, flows)

    def _launches(self) -> pd.DataFrame | None:
        kernels = self.table("kernels", missing_ok=True)
        if kernels is None:
            return None
        launchers = self._launchers(kernels)
        if launchers is None:
            return None
        # A few rounded times match by chance, so it is enough that most do not.
        most_are_unmatched = launchers.isna().mean() > 0.5
        if most_are_unmatched and (kernels["start_ns"].dropna() % IMPRECISE_STEP_NS == 0).all():
            raise MissingDataError(
                tr(
                    "Kernels are joined to their launches by their start times, which have been rounded. "
                    "Load the original kernel_details.csv."
                )
            )
        return host_events.launch_table(launchers)
