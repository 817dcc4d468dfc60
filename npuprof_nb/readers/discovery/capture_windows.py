"""The windows of one capture as one source, completed by the kit's records."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from npuprof_nb.model.derived.statistics import merge_statistics
from npuprof_nb.model.info import Info
from npuprof_nb.readers.record import Record
from npuprof_nb.readers.source import Source

# Columns that hold row numbers, and the table whose rows they number.
_REFERENCES = {
    "events": {"id": "events", "parent": "events", "forward": "events"},
    "launches": {"kernel": "kernels", "event": "events"},
}


@dataclass(frozen=True)
class Window:
    source: Source
    record: Record

    def has_step_ids(self) -> bool:
        kernels = self.source.table("kernels")
        return kernels is not None and bool(self._finished(kernels["step"]).any())

    def table(self, name: str, *, sketch: bool) -> pd.DataFrame | None:
        """The source's table, in which a step that never ended is no step."""
        frame = self.source.sketch(name) if sketch else self.source.table(name)
        if frame is None or "step" not in frame:
            return frame
        finished = self._finished(frame["step"])
        if name == "step_trace" and frame["step"].notna().any():
            return frame[finished] if finished.any() else None  # With no whole step, the kernels give the split.
        return frame.assign(step=frame["step"].where(finished))

    def _finished(self, step: pd.Series) -> pd.Series:
        if self.record.first_step is None:
            return step.notna() & bool(self.record.steps)
        return (step < self.record.first_step + self.record.steps).fillna(False).astype(bool)


class CaptureWindows(Source):
    """Every window that the kit recorded in one process, in order."""

    def __init__(self, path: Path, windows: list[Window]) -> None:
        super().__init__()
        self._path = path
        self._windows = sorted(windows, key=lambda window: window.record.window)

    def info(self) -> Info:
        first = self._windows[0]
        found = first.source.info()
        return replace(
            found,
            path=self._path,
            backend=first.record.backend,
            device=first.record.device or found.device,
            rank=first.record.rank if found.rank is None else found.rank,
            versions=found.versions | first.record.versions,
            steps=self._steps(),
            level=first.record.level,
            simulated=first.record.simulated,
        )

    def _steps(self) -> int | None:
        if len(self._windows) == 1 and not self._windows[0].record.ran_on:
            return self._windows[0].record.steps or None
        # Per-step figures cover the kernels that have step ids, if any do.
        if with_ids := [window for window in self._windows if window.has_step_ids()]:
            return sum(window.record.steps for window in with_ids)
        steps = sum(window.record.steps for window in self._windows)
        if steps and any(window.record.ran_on for window in self._windows):
            self.note(
                f"More work followed the last of the {steps} recorded steps. Without step ids it cannot be told from "
                "theirs, so figures are totals. Let the loop fill its schedule, or capture with --level L1."
            )
            return None
        return steps or None

    def read(self, name: str) -> pd.DataFrame | None:
        return self._joined(name, sketch=False)

    def sketch(self, name: str) -> pd.DataFrame | None:
        return self._joined(name, sketch=True)

    def _joined(self, name: str, *, sketch: bool) -> pd.DataFrame | None:
        if name == "op_statistic" and len(self._windows) > 1:
            return None  # The kernels give it for all windows at once.
        parts = []
        rows_before = dict.fromkeys(_REFERENCES.get(name, {}).values(), 0)
        for window in self._windows:
            if (frame := window.table(name, sketch=sketch)) is not None:
                shifted = {column: frame[column] + rows_before[of] for column, of in _REFERENCES.get(name, {}).items()}
                if name == "kernels":
                    shifted["window"] = window.record.window
                parts.append(frame.assign(**shifted))
            elif name == "step_trace":
                return None  # Rows for only some windows would understate every step.
            for other in rows_before:
                table = window.source.table(other)
                rows_before[other] += 0 if table is None else len(table)
        if not parts:
            return None
        joined = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
        return merge_statistics(joined, ["level", "name"]) if name == "api_statistic" and len(parts) > 1 else joined

    def columns(self, name: str, wanted: Collection[str]) -> pd.DataFrame | None:
        if name == "kernels" and len(self._windows) == 1 and not {"step", "window"}.intersection(wanted):
            return self._windows[0].source.columns(name, wanted)
        return self.table(name)

    def is_slow(self, name: str) -> bool:
        return any(window.source.is_slow(name) for window in self._windows)

    def recorded(self) -> set[str]:
        return set().union(*(window.source.recorded() for window in self._windows))

    def host_step_us(self) -> float | None:
        records = [window.record for window in self._windows]
        if not any(record.steps_us or record.unfinished_us for record in records):  # Another process stepped.
            return self._windows[0].source.host_step_us()
        if self._steps() is None:
            return sum(record.steps_us + record.unfinished_us for record in records)
        return sum(record.steps_us for record in records) / sum(record.steps for record in records)

    def notes(self) -> list[str]:
        theirs = (note for window in self._windows for note in (*window.record.notes, *window.source.notes()))
        return list(dict.fromkeys([*theirs, *self._notes]))
