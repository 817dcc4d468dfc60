"""One recording of the monitor, from either of its exports."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from npuprof_nb.model.derived.communication import derive_collectives
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.formats.msmonitor import host
from npuprof_nb.readers.formats.msmonitor.device_tasks import COLLECTIVE_CORE, device_tasks
from npuprof_nb.readers.formats.msmonitor.records import Records
from npuprof_nb.readers.formats.msmonitor.steps import assign_steps
from npuprof_nb.readers.source import Source

_UNVERIFIED = Note(
    "monitor_unverified",
    translatable(
        "The reader of msMonitor's files was written from the monitor's source, and no real file was seen. "
        "What the monitor filtered out or dropped leaves no sign, and counts as free time."
    ),
)
_TYPES_INFERRED = Note(
    "types_inferred", translatable("The monitor records no operator types, so they come from the kernels' names.")
)
_WITHOUT_KERNELS = Note(
    "monitor_without_kernels",
    translatable(
        "The monitor recorded no kernels, so the device's time cannot be split. "
        "Start it with --mspti-activity-kind Marker,Kernel,Communication."
    ),
)
_WITHOUT_COLLECTIVES = Note(
    "monitor_without_collectives",
    translatable(
        "This is a rank of a job, but the monitor recorded no collectives, so their time may count as free. "
        "Add Communication to its --mspti-activity-kind."
    ),
)


class Export(Protocol):
    """The files of one recording, of which `path` is the first."""

    path: Path

    def read(self, note: AddNote) -> Records:
        """Read all of the records."""


@dataclass(frozen=True)
class _Content:
    """All that a recording gives. `launchers` has the id of the event that launched each of the `tasks`."""

    tasks: pd.DataFrame
    events: pd.DataFrame
    launchers: pd.Series
    left_out: pd.DataFrame | None
    metadata: dict[str, Any]
    has_kernels: bool


class Monitor(Source):
    """One recording of one process. Its records come mixed, so whatever is asked for first reads them all."""

    def __init__(self, export: Export, rank: int | None) -> None:
        super().__init__()
        self._export = export
        self._rank = rank
        self.note(_UNVERIFIED.rewritten(tr))

    def info(self) -> Info:
        """Return the rank and the metadata. The monitor does not know the chip."""
        metadata = self._content.metadata
        return Info(path=self._export.path, format="msmonitor", backend="npu", rank=self._rank, metadata=metadata)

    def read(self, name: str) -> pd.DataFrame | None:
        """Return a table, or None. Collectives alone are no kernels table, since computing would pass for free time."""
        content = self._content
        if name == "events" and len(content.events):
            return content.events
        if name == "left_out":
            return content.left_out
        if content.has_kernels and name == "kernels":
            return content.tasks
        if content.has_kernels and name == "launches":
            return host_events.launch_table(content.launchers)
        if not content.has_kernels and name == "collectives" and len(content.tasks):
            return derive_collectives(content.tasks)
        return None

    def recorded(self) -> set[str]:
        """Return nothing, since the monitor sees no operators, stacks or memory."""
        return set()

    def host_step_us(self) -> float | None:
        """Return the mean length on the host of the steps that have kernels."""
        return host_events.mean_step_us(self._content.events, self._content.tasks)

    @cached_property
    def _content(self) -> _Content:
        records = self._export.read(self.note)
        tasks, left_out = device_tasks(records, self.note)
        events = host.read_events(records, self.note)
        launchers = host.launchers(tasks, events)
        step, events = assign_steps(records, tasks, events, launchers, self.note)

        is_collective = tasks["core"].isin([COLLECTIVE_CORE])
        has_kernels = not is_collective.all()
        self.note((_TYPES_INFERRED if has_kernels else _WITHOUT_KERNELS).rewritten(tr))
        if has_kernels and self._rank is not None and not is_collective.any():
            self.note(_WITHOUT_COLLECTIVES.rewritten(tr))
        return _Content(
            tasks=tasks.drop(columns="correlation").assign(step=step, window=0),
            events=events.drop(columns=["correlation", "domain"]),
            launchers=launchers,
            left_out=left_out,
            metadata=records.metadata,
            has_kernels=has_kernels,
        )
