"""A snapshot of the allocator, as ``_dump_snapshot`` writes it, with the kit's record where the kit took it."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.notes import Note
from npuprof_nb.readers import memory_tables
from npuprof_nb.readers.build.cell_names import with_cell_names
from npuprof_nb.readers.build.module_paths import module_paths
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.decode.json_text import first_bytes
from npuprof_nb.readers.decode.plain_pickle import PICKLE_START
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.snapshot.content import Content, read_content
from npuprof_nb.readers.memory_record import MEMORY_FILE, SNAPSHOT_FILE, Card, Forward, MemoryRecord
from npuprof_nb.readers.source import Source

_KEYS = re.compile(rb"device_traces|segment_type|total_size")
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_ ]?(\d{1,6})(?!\d)")


class Snapshot(Source):
    """The profile in one snapshot. `path` is the file, or the folder of the kit's capture."""

    def __init__(
        self, path: Path, file: Path, rank: int | None, record: MemoryRecord | None, notes: list[Note]
    ) -> None:
        super().__init__()
        self._path = path
        self._file = file
        self._files = WatchedFiles([file])
        self._rank = rank
        self._is_recorded = record is not None
        self._record = record or MemoryRecord()
        self._notes = [*notes, *self._record.coded_notes()]
        self._outcome: Content | str | None = None  # A text says why the file cannot be read.

    @property
    def _content(self) -> Content:
        if self._outcome is None:
            with self._files.unchanged():
                self._outcome = self._content_or_problem()
        if isinstance(self._outcome, str):
            raise ReadError(self._outcome)
        return self._outcome

    def _content_or_problem(self) -> Content | str:
        try:
            content = read_content(self._file)
        except OutOfMemoryError:
            raise
        except ReadError as error:
            return str(error)
        self._notes += content.notes
        return content

    def info(self) -> Info:
        record = self._record
        return Info(
            path=self._path,
            format=SNAPSHOT_FORMAT,
            backend=record.backend or self._content.backend,
            device=record.device,
            rank=self._rank,
            world_size=record.world_size,
            versions=record.versions,
            name=record.name,
        )

    def read(self, name: str) -> pd.DataFrame | None:
        readers: dict[str, Callable[[], pd.DataFrame | None]] = {
            "history": self._history,
            "reserves": lambda: self._content.reserves,
            "segment_blocks": lambda: self._content.segment_blocks,
            "history_steps": self._history_steps,
            "failures": self._failures,
            "cards": self._cards,
            "residents": partial(memory_tables.residents, self._record, None),
            "lines": partial(memory_tables.lines, self._record),
        }
        table = readers[name]() if name in readers else None
        if table is None:
            return None
        return with_cell_names(name, table, self._record.cells)

    def _history(self) -> pd.DataFrame:
        history = self._content.history
        whole_cells = [
            Forward(name=f"cell {number}", file=file, first_line=0, last_line=sys.maxsize)
            for file, number in self._record.cells.items()
        ]
        return history.assign(module=module_paths(history["call_stack"], self._record.forwards + whole_cells))

    def _history_steps(self) -> pd.DataFrame | None:
        counted = [self._steps_of(card) for card in self._record.cards if card.allocations_after_steps]
        return pd.concat(counted, ignore_index=True) if counted else None

    def _steps_of(self, card: Card) -> pd.DataFrame:
        """Return a card's steps, each of which lasts until the first allocation or counted release after it."""
        history = self._content.history
        history = history[history["device"] == card.device]
        event_count = self._content.event_counts.get(card.device, 0)
        made = history["allocated_event"].dropna().to_numpy("int64")
        made_before = len(made) - np.array(card.allocations_after_steps, np.int64)
        steps = np.flatnonzero(made_before >= 0)
        next_events = np.append(made, event_count)[made_before[steps]]
        if len(card.releases_after_steps) == len(made_before):  # Or the last step would hold the program's clearing up.
            released = np.sort(history["released_event"].dropna().to_numpy("int64"))
            released_before = (len(released) - np.array(card.releases_after_steps, np.int64)).clip(0, len(released))
            next_releases = np.append(released, event_count)[released_before[steps]]
            next_events = next_releases.clip(np.append(0, made + 1)[made_before[steps]], next_events)
        ends = pd.DataFrame({"device": card.device, "step": steps, "end_event": next_events - 1})
        return ends[ends["end_event"] >= 0]

    def _failures(self) -> pd.DataFrame:
        if not self._is_recorded:
            return self._content.failures
        return memory_tables.with_fatal_failure(self._content.failures, self._record.failure)

    def _cards(self) -> pd.DataFrame | None:
        """Return the record's cards, or else what each device had reserved and had free at its last failure."""
        if self._record.cards:
            return memory_tables.cards(self._record)
        last = self._content.failures.dropna(subset="device_free_bytes").drop_duplicates("device", keep="last")
        if last.empty:
            return None
        then = pd.merge_asof(
            last.sort_values("event"), self._content.reserves.sort_values("event"), "event", by="device"
        )
        then = then.sort_values("device")
        return pd.DataFrame(
            {"device": then["device"], "usable_bytes": then["reserved_bytes"] + then["device_free_bytes"]}
        )

    def recorded(self) -> set[str]:
        return {"memory"}


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a pickle that has a snapshot's keys. With the kit's record beside it, it is a capture."""
    if file.name == SNAPSHOT_FILE and file.with_name(MEMORY_FILE).is_file():
        notes: list[Note] = []
        record = memory_tables.usable_record(file.parent, notes.append)
        rank = record.rank if record else None
        opener = partial(Snapshot, file.parent, file, rank, record, notes)
        return [DiscoveredProfile(file.parent, opener, rank, is_snapshot=True)]
    start = first_bytes(file)
    if not (PICKLE_START.match(start) and _KEYS.search(start)):
        return []
    named = _RANK_IN_NAME.search(file.name)
    rank = int(named[1]) if named else None
    return [DiscoveredProfile(file, partial(Snapshot, file, file, rank, None, []), rank, is_snapshot=True)]


FORMAT = Format(description="a snapshot of the allocator", suffixes=(".pickle", ".pkl", ".gz"), in_file=in_file)
