"""The lines whose live memory keeps growing from step to step.

Each line's blocks are counted as each step ends. What a step hands to the next, such as its loss, makes that count rise
once. A cache makes it rise early, and then no more. Only a leak is still rising when the capture ends.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER, NO_LINE, UNTRACKED, Ledger, held_at, labelled
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import Integers, typed_columns, with_columns

_COLUMNS = typed_columns("source bytes_per_step size_bytes count", reals="bytes_per_step")
# A kept scalar takes up to this much on a card, and a million steps of it still fit.
_TRIFLING_BYTES_PER_STEP = 1024
# A leak may give back this share of what it gains.
_GIVEN_BACK = 0.25
# Batches of varying length make the same blocks larger a few times in a row by chance.
_FEWEST_RISES_IN_SIZE = 5


def leaks(ledger: Ledger) -> pd.DataFrame:
    """Return source, bytes_per_step, size_bytes and count for each line that leaks, fastest first."""
    bounds = ledger.steps.moments
    if ledger.steps.count < FEWEST_STEPS:
        raise MissingDataError(
            f"A leak shows over at least {FEWEST_STEPS} steps, and {ledger.steps.count} can be told here. Capture more "
            "of the loop, with %%npu_memory or --level L2, and end each step with prof.step() if no optimizer does."
        )
    blocks = ledger.blocks[["source", "name", "size_bytes", "start", "end"]]
    blocks = blocks.assign(born=bounds.searchsorted(blocks["start"]), died=bounds.searchsorted(blocks["end"]))
    lasting = blocks[(blocks["born"] < blocks["died"]) | (blocks["end"] == NEVER)]
    is_untracked = lasting["source"] == UNTRACKED
    replaced = lasting[is_untracked & (lasting["end"] < NEVER)]
    lasting = lasting[~is_untracked]
    has_only_a_name = (lasting["source"] == NO_LINE) & lasting["name"].notna()
    lasting = lasting.assign(source=labelled(lasting["source"], has_only_a_name, f"{NO_LINE} " + lasting["name"]))

    rows = []
    for source, own in _repeatedly_allocating(lasting).groupby("source", observed=True):
        # A bounded queue that was full before the capture frees a block without a line for each that it takes.
        predecessors = replaced[replaced["size_bytes"].isin(own["size_bytes"].unique())]
        rate = _bytes_per_step(own, bounds)
        if rate and len(predecessors):
            rate = rate if _bytes_per_step(pd.concat([predecessors, own]), bounds) else None
        if rate and rate > _TRIFLING_BYTES_PER_STEP:
            held = max(own[_is_alive(own, bounds[-1])], own[own["end"] == NEVER], key=_total_bytes)
            rows.append((source, rate, _total_bytes(held), len(held)))
    table = with_columns(pd.DataFrame(rows, columns=list(_COLUMNS)), _COLUMNS)
    return table.sort_values("bytes_per_step", ascending=False, kind="stable", ignore_index=True)


def steps_left(ledger: Ledger, found: pd.DataFrame, usable_bytes: int | None) -> int | None:
    """Return how many more steps fit at most, with these leaks, or None without any or without the card's size."""
    if usable_bytes is None or found.empty:
        return None
    in_the_last_step = ledger.levels["moment"] > ledger.steps.moments[-2]
    room_bytes = usable_bytes - ledger.levels.loc[in_the_last_step, "allocated_bytes"].max()
    return max(int(room_bytes / found["bytes_per_step"].sum()), 0)


def _repeatedly_allocating(blocks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks of the lines that allocated them in more than one step."""
    steps = blocks[blocks["start"] > BEFORE].groupby("source", observed=True)["born"].nunique()
    return blocks[blocks["source"].isin(steps.index[steps > 1])]


def _is_alive(blocks: pd.DataFrame, moment: int) -> pd.Series:
    return (blocks["start"] <= moment) & (blocks["end"] > moment)


def _total_bytes(blocks: pd.DataFrame) -> int:
    return int(blocks["size_bytes"].sum())


def _bytes_per_step(blocks: pd.DataFrame, bounds: Integers) -> float | None:
    """Return the rate at which one line's blocks grow, or None if they are no leak.

    It is taken from the first rise to the last, so that neither a warm-up nor a part of a period counts.
    """
    sizes = held_at(blocks, bounds)
    rises = _rises(held_at(blocks.assign(size_bytes=1), bounds))
    if len(rises) == 2 and not _is_the_same_twice(blocks, sizes, rises):
        return None
    if len(rises) < 2:  # One tensor can grow too, as by torch.cat.
        rises = _rises(sizes)
        if len(rises) < _FEWEST_RISES_IN_SIZE:
            return None
    if not _goes_on(rises, len(bounds) - 1):
        return None
    return float(sizes[rises[-1]] - sizes[rises[0]]) / (rises[-1] - rises[0])


def _rises(levels: Integers) -> Integers:
    """Return the steps, counted from 1, that end on a new high. There are none if the level also falls much."""
    changes = np.diff(levels[1:])
    if -changes[changes < 0].sum() > _GIVEN_BACK * changes.sum():
        return np.zeros(0, "int64")
    return np.flatnonzero(np.diff(np.maximum.accumulate(levels))) + 1


def _is_the_same_twice(blocks: pd.DataFrame, sizes: Integers, rises: Integers) -> bool:
    """Return whether two rises are of about one size, some steps apart, and by blocks that stayed to the end."""
    first, second = sizes[rises] - sizes[rises - 1]
    stayed = blocks.loc[blocks["died"] == len(sizes), "born"]
    return bool(abs(first - second) <= 0.1 * first and rises[1] - rises[0] > 1 and np.isin(rises, stayed).all())


def _goes_on(rises: Integers, steps: int) -> bool:
    """Return whether growth in these steps has neither stopped nor died down by the last step."""
    gaps, quiet_steps = np.diff(rises), steps - rises[-1]
    if quiet_steps <= steps / 10 and len(rises) > 2:
        return True
    if gaps.min() == gaps.max():
        return bool(quiet_steps < gaps[0])
    return bool(quiet_steps <= 1.5 * gaps.max() and np.mean(rises > steps / 2) >= 0.25)
