"""Whether the blocks of one line are a leak, and at what rate.

They are counted as each step ends. What a step hands to the next, such as its loss, makes that count rise once. A cache
makes it rise early, and then no more. Only a leak is still rising when the capture ends.

Steps are numbered from 1. A block has the step in which it was `born`, and that in which it `died`. That is 0 before
the first step, and one more than the last for all that follows it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import held_at
from npuprof_nb.model.columns import Integers

# A leak may give back this share of what it gains.
_GIVEN_BACK = 0.25
# Batches of varying length make the same blocks larger a few times in a row by chance.
_FEWEST_RISES_IN_SIZE = 5


@dataclass(frozen=True)
class Growth:
    """The number of steps in which a line's memory rose, and its rate. `is_in_size` if its blocks only grew larger."""

    rises: int
    bytes_per_step: float
    is_in_size: bool = False


def growth_of(blocks: pd.DataFrame, bounds: Integers) -> Growth | None:
    """Return how the blocks grow over the steps with these bounds, or None if they are no leak."""
    return _in_what_stays(blocks, bounds) or _in_number(blocks, bounds) or _in_size(blocks, bounds)


def _in_number(blocks: pd.DataFrame, bounds: Integers) -> Growth | None:
    sizes = held_at(blocks, bounds)
    rises = _rises(held_at(blocks.assign(size_bytes=1), bounds))
    if len(rises) < 2 or not _goes_on(rises, len(bounds) - 1):
        return None
    if len(rises) == 2 and not _is_the_same_twice(blocks, sizes, rises):
        return None
    return Growth(len(rises), _rate(sizes, rises))


def _in_what_stays(blocks: pd.DataFrame, bounds: Integers) -> Growth | None:
    """Find a leak under blocks that come and go, by those that have outlived every one that went."""
    steps = len(bounds) - 1
    stays = blocks["died"] > steps
    lives = (blocks["died"] - blocks["born"])[~stays].to_numpy()
    last_judged = steps - int(lives.max(initial=0))
    if not steps / 2 <= last_judged < steps:
        return None
    return _in_number(blocks[stays].assign(died=last_judged + 1), bounds[: last_judged + 1])


def _in_size(blocks: pd.DataFrame, bounds: Integers) -> Growth | None:
    """Find one tensor that grows, as by ``torch.cat``."""
    sizes = held_at(blocks, bounds)
    rises = _rises(sizes)
    if len(rises) < _FEWEST_RISES_IN_SIZE or not _goes_on(rises, len(bounds) - 1):
        return None
    return Growth(len(rises), _rate(sizes, rises[1:]), is_in_size=True)


def _rate(sizes: Integers, rises: Integers) -> float:
    """Return the growth per step from the first rise to the last, so that no warm-up or part of a period counts."""
    return float(sizes[rises[-1]] - sizes[rises[0]]) / int(rises[-1] - rises[0])


def _rises(levels: Integers) -> Integers:
    """Return the steps that end on a new high. There are none if the level also falls much."""
    changes = np.diff(levels[1:])
    if -changes[changes < 0].sum() > _GIVEN_BACK * changes.sum():
        return np.zeros(0, "int64")
    return np.flatnonzero(np.diff(np.maximum.accumulate(levels))) + 1


def _is_the_same_twice(blocks: pd.DataFrame, sizes: Integers, rises: Integers) -> bool:
    """Return whether two rises are of about one size, and by blocks that stayed to the end."""
    first, second = sizes[rises] - sizes[rises - 1]
    stayed = blocks.loc[blocks["died"] == len(sizes), "born"]
    return bool(abs(first - second) <= 0.1 * first and np.isin(rises, stayed).all())


def _goes_on(rises: Integers, steps: int) -> bool:
    """Return whether growth in these steps has neither stopped nor died down by the last step."""
    gaps, quiet_steps = np.diff(rises), steps - rises[-1]
    if quiet_steps <= steps / 10 and len(rises) > 2:
        return True
    if gaps.min() == gaps.max():
        return bool(quiet_steps < gaps[0])
    return bool(quiet_steps <= 1.5 * gaps.max() and np.mean(rises > steps / 2) >= 0.25)
