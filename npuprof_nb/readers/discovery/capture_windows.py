"""The windows of one capture as one source, completed by the kit's records."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, Flags
from npuprof_nb.model.derived.statistics import merge_statistics
from npuprof_nb.model.derived.step_marks import derive_step_marks
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import SOME_COLUMNS, Part
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build.cell_names import with_cell_names
from npuprof_nb.readers.cache import CachedTrace
from npuprof_nb.readers.discovery.joint_windows import JointWindows
from npuprof_nb.readers.record import Record
from npuprof_nb.readers.source import Source

# Nothing is known of memory between two windows, so these tables say of which one each row is.
_TOLD_APART = ("memory", "operator_memory")


@dataclass(frozen=True)
class Window:
    """One recorded window: the profiler's files, and the kit's record of them."""

    source: Source
    record: Record

    def has_kernels(self) -> bool:
        """Return whether the window's files hold any kernel. A damaged file does, and is named when it is read."""
        try:
            return self.count_rows("kernels") > 0
        except ReadError:
            return True

    def has_step_ids(self) -> bool:
        """Return whether any kernel has the id of a step that ended."""
        try:
            kernels = self.source.table("kernels", missing_ok=True)
        except ReadError:
            return False
        if kernels is None:
            return False
        step = kernels["step"]
        if self.record.steps_taken_back:
            step = self._true_step(step)
        return bool(self._finished(step).any())

    def table(self, name: str, part: Part | None) -> pd.DataFrame | None:
        """Return the source's table, in which a step that never ended counts as no step."""
        frame = self.source.table(name, part, missing_ok=True)
        if frame is None and name == "step_marks":  # Derived from all windows' events, they would not tell theirs.
            events = self.source.table("events", missing_ok=True)
            if events is not None:
                frame = conform(name, derive_step_marks(events))
        if frame is None or "step" not in frame:
            return frame
        if self.record.steps_taken_back:
            if name == "step_trace":
                return None  # The vendor's table has a row for each mark, so the kernels give the split.
            frame = self._without_steps_taken_back(name, frame)
        finished = self._finished(frame["step"])
        if len(frame) and finished.all():
            return frame
        if name == "step_trace" and frame["step"].notna().any():
            if not finished.any():
                return None  # With no whole step, the kernels give the split.
            return frame[finished]
        return frame.assign(step=frame["step"].where(finished))

    def count_rows(self, name: str) -> int:
        """Return the length of a table, or 0 if the window lacks it."""
        frame = self.source.table(name, missing_ok=True)
        if frame is None:
            return 0
        return len(frame)

    def _true_step(self, marked: pd.Series) -> pd.Series:
        """Return the steps that the files' ids stand for, of which those that were taken back are all step 0."""
        return (marked - self.record.steps_taken_back).clip(lower=0)

    def _without_steps_taken_back(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a table with its true steps. Of the marks, one covers all that make step 0."""
        frame = frame.assign(step=self._true_step(frame["step"]))
        is_first = (frame["step"] == 0).fillna(False)
        if name != "step_marks" or not is_first.any():
            return frame
        first = frame[is_first]
        whole = first.head(1).assign(duration_us=(end_ns(first).max() - first["start_ns"].min()) / 1000)
        return pd.concat([whole, frame[~is_first]], ignore_index=True)

    def _finished(self, step: pd.Series) -> Flags:
        """Return which of these step ids belong to a step that ended."""
        if self.record.first_step is None:
            return ~step.array.isna() & bool(self.record.steps)
        return (step.array < self.record.first_step + self.record.steps).to_numpy(bool, na_value=False)


class CaptureWindows(Source):
    """Every window that the kit recorded in one process, in order."""

    def __init__(self, path: Path, windows: list[Window]) -> None:
        super().__init__()
        self._path = path
        self._recorded = sorted(windows, key=lambda window: window.record.window)
        self._joint = JointWindows.of(
            [each.source for each in self._recorded], [each.record for each in self._recorded]
        )

    @cached_property
    def _windows(self) -> list[Window]:
        """The windows to read: those that were recorded, or one that stands for them all."""
        if self._joint is not None and self._joint.fits():
            return [Window(self._joint, self._joint.record)]
        self._joint = None
        return self._recorded

    def info(self) -> Info:
        record = self._windows[0].record
        from_files = self._windows[0].source.info()
        rank = record.rank if from_files.rank is None else from_files.rank
        return replace(
            from_files,
            path=self._path,
            backend=record.backend,
            device=record.device or from_files.device,
            rank=rank,
            versions=from_files.versions | record.versions,
            steps=self._steps,
            level=record.level,
            name=record.name,
            simulated=record.simulated,
            cut_off=any(window.source.info().cut_off for window in self._windows),
        )

    @cached_property
    def _steps(self) -> int | None:
        """The number of steps that per-step figures cover, or None where the figures must be totals."""
        if len(self._windows) == 1 and not self._windows[0].record.ran_on:
            return self._windows[0].record.steps or None
        windows = self._windows_with_kernels()
        # Per-step figures cover the kernels that have step ids, if any do.
        if with_ids := [window for window in windows if window.has_step_ids()]:
            return sum(window.record.steps for window in with_ids)
        steps = sum(window.record.steps for window in windows)
        if steps and any(window.record.ran_on for window in self._windows):
            text = tr(
                "More work followed the last of the {steps} recorded steps. Without step ids it cannot be "
                "told from theirs, so figures are totals.",
                steps=steps,
            )
            remedy = tr("Let the loop fill its schedule.")
            if self._windows[0].record.level == "L0":
                remedy = tr("Let the loop fill its schedule, or capture with --level L1.")
            self.note(Note("work_after_last_step", sentences(text, remedy)))
            return None
        return steps or None

    def _windows_with_kernels(self) -> list[Window]:
        """Return the windows that have kernels, with a note on any other that has steps. If none has, return all."""
        has_kernels = [window.has_kernels() for window in self._windows]
        if not any(has_kernels):
            return self._windows
        for window, has_some in zip(self._windows, has_kernels, strict=True):
            if window.record.steps and not has_some:
                text = tr(
                    "Window {window} has no kernels, so its steps are left out. Copy it again.",
                    window=window.record.window,
                )
                self.note(Note("window_without_kernels", text))
        return list(compress(self._windows, has_kernels))

    def read(self, name: str) -> pd.DataFrame | None:
        return self._joined(name, None)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        if part != SOME_COLUMNS:
            return self._joined(name, part)
        if len(self._windows) == 1 and not part.columns & {"step", "window"}:
            return self._windows[0].source.table(name, part, missing_ok=True)
        return super().read_part(name, part)

    def _joined(self, name: str, part: Part | None) -> pd.DataFrame | None:
        """Return the windows' rows one after the other, with their references to other rows renumbered."""
        if name == "op_statistic" and len(self._windows) > 1:
            return None  # The kernels give it for all windows at once.
        entry = TABLES[name]
        frames = []
        rows_before = dict.fromkeys(entry.references.values(), 0)
        windows = self._windows
        if name == "step_trace" and len(windows) > 1:
            windows = self._windows_with_kernels()
        for window in windows:
            frame = window.table(name, part)
            if frame is not None:
                changed = {
                    column: frame[column].array + rows_before[other]
                    for column, other in entry.references.items()
                    if rows_before[other]
                }
                is_numbered = "window" in entry.columns or (name in _TOLD_APART and len(windows) > 1)
                if is_numbered and window.source is not self._joint:
                    changed["window"] = pd.array(np.full(len(frame), window.record.window), INTEGER)
                frame = with_cell_names(name, frame, window.record.cells)
                frames.append(frame.assign(**changed) if changed else frame)
            elif name == "step_trace":
                return None  # Rows for only some windows would understate every step.
            for other in rows_before:
                rows_before[other] += window.count_rows(other)
        if not frames:
            return None
        joined = _one_after_the_other([frame for frame in frames if len(frame)] or frames)
        if name == "cards":
            return joined.drop_duplicates("device", keep="last")
        if entry.totalled_by and len(frames) > 1:
            return merge_statistics(joined, entry.totalled_by)
        return joined

    def is_slow(self, name: str) -> bool:
        return any(window.source.is_slow(name) for window in self._recorded)

    def expect_attribution(self) -> None:
        for window in self._windows:
            window.source.expect_attribution()

    def large_trace(self) -> CachedTrace | None:
        window, *others = self._recorded
        trace = window.source.large_trace()
        if trace is None or others or window.record.cells:  # The names of cells are put into the events.
            return None
        return trace.also_depending_on(window.record)

    def recorded(self) -> set[str]:
        return set().union(*(window.source.recorded() for window in self._windows))

    def host_step_us(self) -> float | None:
        records = [window.record for window in self._windows]
        if not any(record.steps_us or record.unfinished_us for record in records):  # Another process stepped.
            return self._windows[0].source.host_step_us()
        if self._steps is None:
            return sum(record.steps_us + record.unfinished_us for record in records)
        return sum(record.steps_us for record in records) / sum(record.steps for record in records)

    def notes(self) -> list[Note]:
        notes = []
        for window in self._recorded:
            notes += window.record.coded_notes()
            notes += window.source.notes()
        if self._joint is not None:
            notes += self._joint.notes()
        return distinct(notes + self._notes)


def _one_after_the_other(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1 and frames[0].index.equals(pd.RangeIndex(len(frames[0]))):
        return frames[0]
    return pd.concat(frames, ignore_index=True)
