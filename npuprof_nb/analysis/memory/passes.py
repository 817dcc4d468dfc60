"""The runs of allocations that make one backward pass, or one step of an optimizer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER
from npuprof_nb.model.columns import Flags, Integers

# What ends a pass. Other work can run within one, such as a hook, the recomputation or a sharded model's collectives.
_ENDED_BY: dict[str, tuple[str, ...]] = {
    "backward": ("forward", "optimizer", "setup"),
    "optimizer": ("forward", "backward", "setup"),
}


@dataclass(frozen=True)
class Passes:
    """The passes of one phase.

    Attributes
    ----------
    rows, number
        The rows of the blocks that they allocated, and the pass of each of those.
    first, last
        For each pass, the moments of its first and its last allocation.
    until
        For each pass, the last moment before anything else was allocated after it.
    """

    rows: Integers
    number: Integers
    first: Integers
    last: Integers
    until: Integers

    def __len__(self) -> int:
        return len(self.first)


def passes_of(blocks: pd.DataFrame, phase: str) -> Passes:
    """Return the ``backward`` or the ``optimizer`` passes among blocks that are in order of allocation."""
    start = blocks["start"].to_numpy()
    is_recorded = start > BEFORE
    rows = np.flatnonzero(blocks["phase"].isin([phase]).to_numpy(bool) & is_recorded)
    breaks_so_far = _breaks(blocks, phase).cumsum()[rows]
    _, first_rows, number = np.unique(breaks_so_far, return_index=True, return_inverse=True)
    last_rows = rows[np.append(first_rows[1:], len(rows))[: len(first_rows)] - 1]
    until = np.append(start, NEVER)[last_rows + 1] - 1
    return Passes(rows, number, start[rows[first_rows]], start[last_rows], until)


def _breaks(blocks: pd.DataFrame, phase: str) -> Flags:
    """Return which allocations end a pass. Where no module shows the forward pass, any other work does."""
    phases = blocks["phase"]
    ending = _ENDED_BY[phase]
    if not phases.isin(["forward"]).any():
        ending += ("other",)
    return phases.isin(ending).to_numpy(bool)
