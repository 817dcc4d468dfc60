"""One device of a snapshot, as a source of its own."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.steps.narrowing import on_device
from npuprof_nb.api.choice import Choice
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.source import Source, WrappingSource


class SnapshotSelection(WrappingSource):
    """The rows of a snapshot that belong to the chosen device, which is all that can be chosen of one."""

    def __init__(self, whole: Source, choice: Choice) -> None:
        super().__init__(whole)
        if choice.names_steps or choice.cuts_steps:
            raise MissingDataError(
                tr(
                    "A snapshot holds only memory, so it cannot be narrowed to steps, a phase, a range or a time. "
                    "Use select(device=)."
                )
            )
        choice.check_device(whole.table("reserves")["device"])
        self._device = choice.device

    def read(self, name: str) -> pd.DataFrame | None:
        """Return the device's rows of a table. The public tables are derived anew from those."""
        table = self._inner.table(name, missing_ok=True)
        if table is None:
            return None
        return table[on_device(table, self._device)]

    def notes(self) -> list[Note]:
        """Return the notes on the whole snapshot."""
        return self._inner.notes()
