"""Where the weights, the gradients and the optimizers' state lie as a recording begins and as it ends."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from npuprof_nb.capture.memory.card_sizes import CARD_TYPES, cards_in_use
from npuprof_nb.capture.memory.forwards import forwards_of
from npuprof_nb.capture.memory.inventory import OPTIMIZER, WEIGHTS, Entry, Holder, Inventory
from npuprof_nb.capture.memory.releases import watching_releases
from npuprof_nb.capture.memory.taking_part import CalledModules, holders_taking_part
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.memory_record import MemoryRecord, Resident


class Census:
    """Creating it takes the census at the start, and `finish` the one at the end. Neither raises: errors become notes.

    In between it keeps no model and no tensor alive.

    Parameters
    ----------
    on_cards
        Whether to count what lies on the cards, all of it. Otherwise it counts what lies on the host, and of that only
        the models and optimizers that take part in the recording.
    """

    def __init__(self, on_cards: bool) -> None:
        self._on_cards = on_cards
        self._device_types = CARD_TYPES if on_cards else ("cpu",)
        self._watches = ExitStack()
        self._called = CalledModules()
        self._errors: list[str] = []
        self._start: Inventory | None = None
        with self._errors_noted():
            self._start = Inventory(self._device_types)
            self._watches.enter_context(watching_releases(self._start.entries))
            if not on_cards:
                self._watches.enter_context(self._called.watching())

    def finish(self) -> MemoryRecord:
        """Undo everything, and return a record with `at_start`, `at_end`, `forwards`, `cards` and any note."""
        record = MemoryRecord()
        self.cancel()
        with self._errors_noted():
            if self._start:
                self._fill(record, self._start, Inventory(self._device_types))
        with self._errors_noted():
            if self._on_cards:
                record.cards = cards_in_use()
        if self._errors:
            text = tr(
                "Some weights, gradients, optimizer state or cards could not be measured ({error}).",
                error=self._errors[0],
            )
            record.add_notes([Note("census_incomplete", text)])
        return record

    def cancel(self) -> None:
        """Undo everything, without a census at the end. It may be called again."""
        with self._errors_noted():
            self._watches.close()

    def _fill(self, record: MemoryRecord, start: Inventory, end: Inventory) -> None:
        counted = {*start.holders, *end.holders}
        if not self._on_cards:
            counted = holders_taking_part(start, end, self._called)
        self._errors += [holder.error for holder in start.holders + end.holders if holder.error and holder in counted]
        record.at_start = self._residents(start, counted)
        record.at_end = self._residents(end, counted)
        record.forwards = forwards_of({kind for holder in counted for kind in holder.classes})

    def _residents(self, inventory: Inventory, counted: set[Holder]) -> list[Resident]:
        held = {entry for holder in inventory.holders if holder in counted for entry in holder.entries}
        entries = [entry for entry in inventory.entries if entry in held]
        # Trainable weights that no optimizer updates have master copies, which it updates instead.
        has_masters = any(entry.is_trainable and not entry.is_optimized for entry in entries)
        return [self._resident(entry, has_masters) for entry in entries]

    def _resident(self, entry: Entry, has_masters: bool) -> Resident:
        role = entry.role
        if has_masters and role == WEIGHTS and entry.is_optimized and not entry.is_in_module:
            role = OPTIMIZER
        return Resident(
            device=entry.device,
            address=entry.address,
            size_bytes=entry.size_bytes,
            role=role,
            module=self._module_of(entry),
            released_ns=entry.released_ns,
            is_sharded=entry.is_sharded,
        )

    def _module_of(self, entry: Entry) -> str | None:
        """Return the owner's path. Where calls were watched, it begins at the outermost module that was called."""
        first = next((index for index, part in enumerate(entry.path) if part.module in self._called), 0)
        return "/".join(part.name for part in entry.path[first:]) or None

    @contextmanager
    def _errors_noted(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._errors.append(f"{type(error).__name__}: {error}")
