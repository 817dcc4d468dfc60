"""Which rows of an export are those of one process."""

from __future__ import annotations

from functools import cached_property

import pandas as pd

from npuprof_nb.readers.decode.database import Database, Lookup, microseconds_between
from npuprof_nb.readers.decode.sqlite.conditions import Condition, among, between

THREADS = 1 << 24  # A global thread id is its global process id plus the thread's own.


class Process:
    """One process of an export, or all of it if `pid` is None.

    Correlation ids restart in each process, so the others' rows are never read.
    """

    def __init__(self, database: Database, pid: int | None) -> None:
        self.database = database
        self.pid = pid

    @property
    def own_tasks(self) -> list[Condition]:
        """The conditions for its rows in a table of the device."""
        if self.pid is None:
            return []
        return [among("globalPid", [self.pid])]

    @property
    def own_threads(self) -> list[Condition]:
        """The conditions for its rows in a table of the host."""
        if self.pid is None:
            return []
        return [between("globalTid", self.pid, self.pid + THREADS - 1)]

    @cached_property
    def strings(self) -> Lookup:
        """The export's texts by their ids."""
        return self.database.lookup("StringIds", "id", "value")

    @cached_property
    def epoch_ns(self) -> int:
        """The start of the session, from which the export's times count."""
        began = self.database.read("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")["utcEpochNs"].dropna()
        if began.empty:
            return 0
        return int(began.iloc[0])

    def timed(self, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
        """Return the start and duration of these rows, with `columns`."""
        times = {
            "start_ns": rows["start"] + self.epoch_ns,
            "duration_us": microseconds_between(rows["start"], rows["end"]),
        }
        return pd.DataFrame(times | columns, copy=False)
