"""One profile from the exports of msprof's older layout, of which each holds an iteration of one device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, Integers, distinct_rows
from npuprof_nb.model.derived.step_marks import with_the_pauses_before
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.tables import conform
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.formats.ascend.iteration_files import Export
from npuprof_nb.readers.formats.ascend.text_export import AscendText
from npuprof_nb.readers.formats.ascend.trace_kernels import AscendTrace
from npuprof_nb.readers.source import Source

_FORMAT = "msprof"


class MsprofIterations(Source):
    """The iterations of a run as its steps. Each export is read as a capture of its own, and the tables are joined."""

    def __init__(self, path: Path, exports: Sequence[Export], encoding: str | None) -> None:
        super().__init__()
        self._path = path
        self._exports = exports
        self._watched = WatchedFiles(file for each in exports for files in each.files.values() for file in files)
        self._encoding = encoding

    def info(self) -> Info:
        """Return the little that these files say of the capture."""
        cut_off = any(part.info().cut_off for part in self._parts)
        return Info(path=self._path, format=_FORMAT, backend="npu", cut_off=cut_off)

    def read(self, name: str) -> pd.DataFrame | None:
        """Join a table of all exports, or return None where none has it."""
        if name in ("kernels", "step_trace", "counters"):
            return _joined([self._labelled(name, number) for number in range(len(self._exports))])
        if name == "events":
            events, _ = self._events
            return events
        if name == "launches":
            return self._launches()
        if name == "wait_tasks":
            return self._wait_tasks()
        if name == "step_marks":
            return self._step_marks()
        if name == "left_out":
            return self._left_out()
        return None

    def recorded(self) -> set[str]:
        """Return which of ``host``, ``stacks`` and ``memory`` any export holds."""
        return {what for part in self._parts for what in part.recorded()}

    def notes(self) -> list[Note]:
        """Return the notes on the choice of files, and those of each export."""
        of_parts = [note for part in self._parts for note in part.notes()]
        return distinct([*super().notes(), *of_parts])

    @cached_property
    def _parts(self) -> list[Source]:
        with self._watched.unchanged():
            return [self._open(export) for export in self._exports]

    def _open(self, export: Export) -> Source:
        """Open an export. Its op_summary has the shapes, and is read if it lacks none of the trace's tasks."""
        files = export.files
        if "trace" not in files:
            return AscendText(self._path, files, None, _FORMAT, self._encoding)
        whole = AscendTrace(self._path, files, None, _FORMAT, self._encoding)
        if "kernels" not in files:
            return whole
        task_count = whole.task_count()
        try:
            is_complete = len(whole.table("kernels")) >= task_count
        except ReadError:
            is_complete = False
        if is_complete:
            return whole
        text = tr("Left aside op_summary, which lacks some of the timeline's tasks or has columns that cannot be read.")
        self.note(Note("files_left_aside", text))
        return AscendTrace(self._path, {"trace": files["trace"]}, None, _FORMAT, self._encoding)

    def _of_each(self, name: str) -> list[pd.DataFrame | None]:
        return [part.table(name, missing_ok=True) for part in self._parts]

    def _labelled(self, name: str, number: int) -> pd.DataFrame | None:
        """Return a table of one export, with the device and the iteration of its file's name where it has none."""
        export, part = self._exports[number], self._parts[number]
        table = part.table(name, missing_ok=True)
        if table is None and name == "step_trace":
            table = self._split_in_place_of_the_vendors(part)
        if table is None:
            return None
        table = table.fillna({"device": export.device})
        if "step" in table and table["step"].isna().all():
            return table.assign(step=pd.Series(export.iteration, index=table.index, dtype=INTEGER))
        return table

    def _split_in_place_of_the_vendors(self, part: Source) -> pd.DataFrame | None:
        """Derive the split of an export that lacks it where others have it, so that the table has every step."""
        kernels = part.table("kernels", missing_ok=True)
        if kernels is None or all(table is None for table in self._of_each("step_trace")):
            return None
        return conform("step_trace", derive_step_trace(kernels))

    @cached_property
    def _events(self) -> tuple[pd.DataFrame | None, Integers]:
        """The events of all exports, and the new id for each row of their tables, one table after another.

        Each device's files can hold the same calls of the host, which count once.
        """
        tables = [table for table in self._of_each("events") if table is not None]
        if not tables:
            return None, np.zeros(0, "int64")
        identity = ["thread", "name", "start_ns", "duration_us"]
        rows = pd.concat([table.assign(turn=table.groupby(identity).cumcount()) for table in tables], ignore_index=True)
        numbers, first_rows = distinct_rows(rows[column] for column in [*identity, "turn"])
        raw = rows.take(first_rows).drop(columns=["turn", "id", "parent", "forward"])
        events = host_events.build_events(raw.assign(number=np.arange(len(raw))))
        return events, np.argsort(events.pop("number").to_numpy())[numbers]

    def _launches(self) -> pd.DataFrame | None:
        _, event_ids = self._events
        launches = []
        first_kernel = first_event = 0
        for own, kernels, events in zip(*map(self._of_each, ("launches", "kernels", "events")), strict=True):
            if own is not None:
                event = event_ids[own["event"].to_numpy("int64") + first_event]
                launches.append(pd.DataFrame({"kernel": own["kernel"] + first_kernel, "event": event}))
            if kernels is not None:
                first_kernel += len(kernels)
            if events is not None:
                first_event += len(events)
        return _joined(launches)

    def _wait_tasks(self) -> pd.DataFrame | None:
        _, event_ids = self._events
        tables = []
        first_event = 0
        for number, events in enumerate(self._of_each("events")):
            own = self._labelled("wait_tasks", number)
            if own is not None:
                row = (own["event"] + first_event).to_numpy("int64", na_value=-1)
                tables.append(own.assign(event=pd.array(event_ids, INTEGER).take(row, allow_fill=True)))
            if events is not None:
                first_event += len(events)
        return _joined(tables)

    def _step_marks(self) -> pd.DataFrame | None:
        """Return each iteration from its first start on any device to its last end, if every export marks its own."""
        tables = self._of_each("step_marks")
        marks = _joined(tables)
        if marks is None or any(table is None for table in tables):
            return None
        ends = marks.assign(end_ns=end_ns(marks)).groupby("step", as_index=False)
        steps = ends.agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"))
        steps["duration_us"] = (steps.pop("end_ns") - steps["start_ns"]).astype("float64") / 1000
        return with_the_pauses_before(steps.sort_values("start_ns"))

    def _left_out(self) -> pd.DataFrame | None:
        rows = _joined(self._of_each("left_out"))
        if rows is None:
            return None
        return rows.groupby(["reason", "effect"], as_index=False).sum(min_count=1)


def _joined(tables: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    present = [table for table in tables if table is not None]
    if not present:
        return None
    return pd.concat(present, ignore_index=True)
