"""The windows of a CPU capture as one source that reads all of their traces at once, which is far quicker."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER, Integers
from npuprof_nb.model.derived.step_marks import derive_step_marks
from npuprof_nb.model.info import Info
from npuprof_nb.readers.cache import CachedTrace
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.formats.kineto.joint import STARTS, derive_jointly, window_at
from npuprof_nb.readers.formats.kineto.reader import Kineto, info_of
from npuprof_nb.readers.record import Record
from npuprof_nb.readers.source import Source

# Where the traces turn out not to fit, they are read twice. That must be worth the risk.
_FEWEST_WINDOWS = 3
_MOST_BYTES = 200_000_000


class JointWindows(Source):
    """Several windows, whose kernels and marks say of which one they are. Ask `fits` before anything else."""

    def __init__(self, paths: Sequence[Path], records: Sequence[Record]) -> None:
        super().__init__()
        self._paths = paths
        self._records = records
        backend = records[0].backend
        self._traces = CachedTrace(paths, partial(derive_jointly, paths, backend), self.note, f"windows {backend}")

    @classmethod
    def of(cls, sources: Sequence[Source], records: Sequence[Record]) -> JointWindows | None:
        """Return the source that may stand for these windows, which are in order, or None. It reads nothing yet."""
        paths = [source.path for source in sources if isinstance(source, Kineto)]
        if len(paths) < max(len(sources), _FEWEST_WINDOWS) or traits_of(records[0].backend).has_device:
            return None
        if not all(_is_plain(record, like=records[0]) for record in records) or WatchedFiles(paths).size > _MOST_BYTES:
            return None
        return cls(paths, records)

    def fits(self) -> bool:
        """Read the traces, and return whether this source gives what the windows' own do."""
        try:
            if STARTS not in self._traces.facts:
                return False
            kernels = self.table("kernels")
        except ReadError:  # The window's own source will name the file.
            return False
        return len(np.unique(self._positions(kernels)[kernels["step"].notna()])) == len(self._records)

    @property
    def record(self) -> Record:
        """The record of all windows as one, without their notes. Every step that the tables have has ended."""
        totals = {field: sum(getattr(record, field) for record in self._records) for field in ("steps", "steps_us")}
        return msgspec.structs.replace(self._records[0], first_step=None, unfinished_us=0.0, **totals)

    def info(self) -> Info:
        return info_of(self._paths[0], self._traces.facts)

    def recorded(self) -> set[str]:
        return set(self._traces.facts["recorded"])

    def read(self, name: str) -> pd.DataFrame | None:
        if name == "step_marks":
            return self._in_windows(derive_step_marks(self.table("events")))
        rows = self._traces.table(name)
        if name == "kernels" and rows is not None:
            return self._in_windows(rows)
        return rows

    def _positions(self, rows: pd.DataFrame) -> Integers:
        return window_at(np.array(self._traces.facts[STARTS]), rows["start_ns"])

    def _in_windows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows with their windows. A step that never ended counts as no step."""
        positions = self._positions(rows)
        numbers = np.array([record.window for record in self._records])
        first_unfinished = np.array([(record.first_step or 0) + record.steps for record in self._records])
        is_finished = (rows["step"] < first_unfinished[positions]).to_numpy(bool, na_value=False)
        return rows.assign(step=rows["step"].where(is_finished), window=pd.array(numbers[positions], INTEGER))


def _is_plain(record: Record, like: Record) -> bool:
    """Return whether a window has numbered and timed steps, of which none was taken back, and is `like` another."""
    has_steps = record.first_step is not None and record.steps > 0 and record.steps_us > 0
    return has_steps and not record.steps_taken_back and (record.backend, record.cells) == (like.backend, like.cells)
