"""A source that holds all of another's tables in memory, and so needs none of its files."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.errors import MissingDataError, NpuprofError, ReadError
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.source import Source


class Detached(Source):
    """All that a source gives, read now. A table that it refuses is refused here in the same words."""

    def __init__(self, original: Source) -> None:
        super().__init__()
        self._refusals: dict[str, tuple[type[NpuprofError], str]] = {}
        for name in TABLES:
            try:
                self._tables[name] = original.table(name, missing_ok=True)
            except OutOfMemoryError:
                raise
            except (MissingDataError, ReadError) as error:
                self._refusals[name] = (type(error), str(error))
        self._info = original.info()
        self._recorded = original.recorded()
        self._host_step_us = original.host_step_us()
        self._notes = original.notes()  # Last, since the calls above can add to them

    def info(self) -> Info:
        return self._info

    def read(self, name: str) -> pd.DataFrame | None:
        """Refuse a table, since all the others are at hand already."""
        error_type, message = self._refusals[name]
        raise error_type(message)

    def recorded(self) -> set[str]:
        return set(self._recorded)

    def host_step_us(self) -> float | None:
        return self._host_step_us
