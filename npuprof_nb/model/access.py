"""The one way to ask for a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, overload

import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.parts import Part
from npuprof_nb.model.recordable import require_recordable_table, subject
from npuprof_nb.model.remedies import table_remedy
from npuprof_nb.model.tables import TABLES


class TableHolder(ABC):
    """Whatever holds the tables of a profile: its files, or a catalog that also derives some."""

    @overload
    def table(self, name: str, part: Part | None = None) -> pd.DataFrame: ...

    @overload
    def table(self, name: str, part: Part | None = None, *, missing_ok: Literal[True]) -> pd.DataFrame | None: ...

    def table(self, name: str, part: Part | None = None, *, missing_ok: bool = False) -> pd.DataFrame | None:
        """Return a table of the registry. It is shared, and must not be changed.

        Parameters
        ----------
        part
            One of the table's `parts`, where less than the whole will do.
        missing_ok
            Return None for a table that was not recorded, in place of raising MissingDataError. A table that was
            recorded but cannot be used raises either way, with the reason.
        """
        entry = TABLES[name]
        if part is not None and part not in entry.parts:
            raise ValueError(f"The registry does not list {part.name!r} as a part of {name}.")
        found = self._look_up(name, part)
        if found is None and not missing_ok:
            info = self._stated()
            require_recordable_table(info, name, entry.holds)
            absence = tr("{path} holds no {what}.", path=subject(info), what=tr(entry.holds))
            raise MissingDataError(sentences(absence, table_remedy(info, name)))
        return found

    @abstractmethod
    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        """Return at least this part of the table, or None if it was not recorded."""

    @abstractmethod
    def _stated(self) -> Info:
        """Return what was captured, for the wording of an error."""
