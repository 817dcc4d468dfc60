"""The blocks of memory of one device: when each was alive, and who is to answer for it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.info import Info

ROLES = ("weights", "gradients", "optimizer", "activations", "other")
# What stands in place of a line or a module: for memory from before the capture, and for a stack without user code
UNTRACKED = "(untracked)"
NO_LINE = "(no line)"
# The moments before and after all that was recorded
BEFORE = -(2**62)
NEVER = 2**62


@dataclass(frozen=True)
class StepBounds:
    """The moment before the first step, and the last moment of each whole step.

    `told_by` is ``marks``, ``kernels``, or the allocations' ``optimizer``, ``backward`` or ``repetition``.
    """

    moments: Integers
    told_by: str

    @property
    def count(self) -> int:
        """The number of whole steps."""
        return max(len(self.moments) - 1, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Ledger:
    """One device's memory in one stretch of recording. A moment is an event of a snapshot's history, or else a time.

    Attributes
    ----------
    blocks
        Those from before the capture first, and then in order of allocation. A block is alive from the moment `start`
        until just before `end`. The other columns are name, size_bytes, allocated_ns, released_ns, source, module,
        role and phase, with call_stack for a snapshot, and else event, the id of the operator that allocated it.
    levels
        The allocated_bytes and reserved_bytes from each `moment` on. What the blocks do not explain is untracked.
    counts_events
        True for a snapshot.
    is_of_the_host
        True where the levels leave out whatever the kit neither saw allocated nor found in a model or an optimizer.
    known
        Which of ``source``, ``module`` and ``role`` were recorded.
    ran_out_at
        The moment of a failed request after which nothing more was allocated, if there is one.
    info
        What was captured, for the remedy in an error.
    """

    device: int | None
    blocks: pd.DataFrame
    levels: pd.DataFrame
    steps: StepBounds
    counts_events: bool
    is_of_the_host: bool
    known: frozenset[str]
    ran_out_at: int | None = None
    info: Info | None = None

    @property
    def has_history(self) -> bool:
        """Whether more than one level was recorded. A snapshot without a history has only its last."""
        return len(self.levels) > 1

    @property
    def span(self) -> tuple[int, int]:
        """The first and the last moment of the levels, of which there must be some."""
        moments = self.levels["moment"]
        return int(moments.iloc[0]), int(moments.iloc[-1])

    @cached_property
    def peak_moment(self) -> int:
        """The first moment at which the most was allocated."""
        if self.levels.empty:
            return BEFORE
        return int(self.levels["moment"].iloc[self.levels["allocated_bytes"].argmax()])

    @property
    def peak_bytes(self) -> int:
        """The most that was allocated."""
        return self.allocated_at(self.peak_moment)

    def allocated_at(self, moment: int) -> int:
        """Return what was allocated at a moment, and at the peak's the most of the records that share it."""
        allocated = self._records_at(moment)["allocated_bytes"]
        return int(allocated.max()) if len(allocated) else 0

    def reserved_at(self, moment: int) -> int | None:
        """Return what was reserved at a moment, if that is known."""
        reserved = self._records_at(moment)["reserved_bytes"].dropna()
        return int(reserved.max()) if len(reserved) else None

    def _records_at(self, moment: int) -> pd.DataFrame:
        """Return the levels of the latest recorded moment up to this one, or else of the first."""
        moments = self.levels["moment"].to_numpy()
        if not len(moments):
            return self.levels
        latest = moments[max(moments.searchsorted(moment, "right") - 1, 0)]
        return self.levels.iloc[moments.searchsorted(latest) : moments.searchsorted(latest, "right")]

    def is_alive(self, moment: int) -> Flags:
        """Return which blocks are alive at a moment."""
        return (self.blocks["start"].to_numpy() <= moment) & (self.blocks["end"].to_numpy() > moment)


def held_at(blocks: pd.DataFrame, moments: Integers) -> Integers:
    """Return the bytes that these blocks hold at each of some moments, which are in order."""
    size = blocks["size_bytes"].to_numpy("int64")
    growth = np.zeros(len(moments) + 1, "int64")
    np.add.at(growth, moments.searchsorted(blocks["start"].to_numpy()), size)
    np.add.at(growth, moments.searchsorted(blocks["end"].to_numpy()), -size)
    return growth.cumsum()[:-1]


def labelled(labels: pd.Series, where: Flags | pd.Series, label: str | pd.Series) -> pd.Series:
    """Return a categorical column with another label in some rows. `label` is one text, or a column of them."""
    new = pd.Series([label] if isinstance(label, str) else label.dropna().unique(), dtype=labels.cat.categories.dtype)
    wider = labels.cat.add_categories(new[~new.isin(labels.cat.categories)])
    return wider.mask(where, label if isinstance(label, str) else label.astype(wider.dtype))
