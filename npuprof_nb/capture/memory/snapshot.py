"""The allocator's history over a whole capture, from its start to the snapshot and its record on disk."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from npuprof_nb import __version__
from npuprof_nb.capture.backends.base import Backend, global_rank, world_size
from npuprof_nb.capture.backends.cards import fullest_card
from npuprof_nb.capture.cells import cell_numbers
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.memory.census import Census
from npuprof_nb.capture.memory.failure import failure_that_ends, is_on_a_card
from npuprof_nb.capture.memory.history import AllocatorHistory
from npuprof_nb.capture.memory.step_counts import StepCounts
from npuprof_nb.capture.python_build import this_python
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.memory_record import MEMORY_FILE, SNAPSHOT_FILE, Failure, MemoryRecord, write_memory_record

_PICKLE_PROTOCOL = 4
_BORROWED = Note(
    "history_was_on",
    translatable(
        "The program had switched the allocator's history on itself, so its settings ruled, and earlier events may "
        "be in step 0."
    ),
)
_STEPS_NOT_PLACED = Note(
    "history_without_steps",
    translatable(
        "The steps cannot be placed in the allocator's history, since the program reset the allocator's statistics "
        "or switched the history off."
    ),
)


class SnapshotCapture:
    """Creating it makes the capture's folder. Start its `history`, then `take` the snapshot, and then `complete` it.

    Parameters
    ----------
    whole_program
        Whether the history runs from the opening of the card to the end of the process. Nothing was there before it,
        and a refused request after which the program did no more is what ended it.

    Attributes
    ----------
    hooks
        The patches that count `steps`, until the capture is complete.
    problem
        Why there is no snapshot, once `take` has failed.
    """

    def __init__(self, options: CaptureOptions, backend: type[Backend], *, whole_program: bool = False) -> None:
        self.backend = backend
        self.folder = fresh_folder(options.dir, options.name)
        self.history = AllocatorHistory(backend)
        self.steps = StepCounts(backend.allocator())
        self.hooks = ExitStack()
        self.problem = ""
        self._name = options.name
        self._pid = os.getpid()
        self._whole_program = whole_program
        self._census = None if whole_program else Census(on_cards=True)
        self._record: MemoryRecord | None = None
        self._cards_with_steps: set[int] = set()
        self._is_complete = False
        self.note_rank()

    @property
    def is_running(self) -> bool:
        """Whether it is not yet complete. It is False in a forked child."""
        return not self._is_complete and self._pid == os.getpid()

    @property
    def is_taken(self) -> bool:
        """Whether the snapshot is on disk."""
        return self._record is not None

    @property
    def failure(self) -> Failure | None:
        """The failure that is stored beside the snapshot."""
        return self._record.failure if self._record else None

    def note_rank(self) -> None:
        """Keep the process's place in its job, which it may have left by the end."""
        self._rank = global_rank()
        self._world_size = world_size()

    def take(self, failure: Failure | None) -> None:
        """Write the snapshot and its record, and switch the history off. What goes wrong is left in `problem`."""
        try:
            self.steps.stop()
            snapshot = self.history.snapshot()
            record = self._record_of(snapshot, failure)
            write_memory_record(self.folder, record)
            _write_snapshot(self.folder, snapshot)
            self._record = record
        except CaptureError as error:
            self.problem = str(error)
        except Exception as error:
            self.problem = f"The snapshot could not be written. {type(error).__name__}: {error}"
        finally:
            self.history.stop()

    def complete(self, notes: Iterable[Note] = ()) -> None:
        """Undo everything, and store the notes and any step that has ended since `take`. An empty folder is removed."""
        self._is_complete = True
        self.hooks.close()
        self.history.stop()
        if self._census:
            self._census.cancel()
        with suppress(OSError):  # The record from before stays, and so does a folder with anything in it.
            if self._record is None:
                (self.folder / MEMORY_FILE).unlink(missing_ok=True)
                self.folder.rmdir()
                return
            self._place_steps(self._record)
            self._record.add_notes(notes)
            write_memory_record(self.folder, self._record)

    def _record_of(self, snapshot: dict[str, Any], failure: Failure | None) -> MemoryRecord:
        record = (self._census or Census(on_cards=True)).finish()
        if self._whole_program:
            record.at_start = []
            failure = failure or failure_that_ends(snapshot)
        card = fullest_card(self.backend.allocator())
        if failure and failure.device is None and is_on_a_card(failure):
            failure.device = card
        record.failure = failure
        record.backend = self.backend.traits.name
        with suppress(Exception):  # Only a label, which must not cost the snapshot
            record.device = self.backend.allocator().get_device_name(card) or None
        record.name = self._name
        record.rank = self._rank
        record.world_size = self._world_size
        record.versions = self._versions()
        record.cells = cell_numbers()
        if self.history.is_borrowed:
            record.add_notes([_BORROWED.rewritten(tr)])
        self._cards_with_steps = {
            number
            for number, events in enumerate(snapshot["device_traces"])
            if self.steps.fit(number, events, began_earlier=self.history.is_borrowed)
        }
        if self.steps.steps_run and any(each.device not in self._cards_with_steps for each in record.cards):
            record.add_notes([_STEPS_NOT_PLACED.rewritten(tr)])
        self._place_steps(record)
        return record

    def _place_steps(self, record: MemoryRecord) -> None:
        for card in record.cards:
            if card.device in self._cards_with_steps:
                card.allocations_after_steps, card.releases_after_steps = self.steps.after_steps(card.device)

    def _versions(self) -> dict[str, str]:
        versions = {"npuprof_nb": __version__, "python": str(this_python())}
        for package in filter(None, ("torch", self.backend.torch_extension)):
            versions[package] = str(sys.modules[package].__version__)
        return versions


def _write_snapshot(folder: Path, snapshot: dict[str, Any]) -> None:
    """Store a snapshot as torch does, so that it appears whole or not at all."""
    draft = folder / f".{SNAPSHOT_FILE}"
    try:
        with draft.open("wb") as file:
            pickle.dump(snapshot, file, _PICKLE_PROTOCOL)
        draft.replace(folder / SNAPSHOT_FILE)
    finally:
        draft.unlink(missing_ok=True)
