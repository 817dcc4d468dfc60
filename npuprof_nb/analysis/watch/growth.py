"""Finding memory whose floor keeps rising to the end of a run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npuprof_nb.model.columns import Integers
from npuprof_nb.model.watching import Mark, RankLog

# The least growth that counts, by column. A process's own size wanders by some megabytes.
_LEAST_BYTES = {"allocated_bytes": 2**20, "host_bytes": 24 * 2**20}
_LEAST_SHARE = 0.01
# The floor must rise from each of this many blocks of readings to the next, but for one.
_BLOCKS = 8
_FEWEST_IN_A_BLOCK = 5
# A rise counts from this share of the typical one, and the last must, or else the growth is levelling off.
_LEAST_RISE = 0.35


@dataclass(frozen=True)
class Growth:
    """The floor of a `column` of a rank's log has gone from `first_bytes` at `step` to `last_bytes` at `last_step`."""

    rank: int
    column: str
    step: int
    last_step: int
    first_bytes: int
    last_bytes: int
    bytes_per_step: float


def growths(log: RankLog, first_step: int) -> list[Growth]:
    """Return the growth of the device's memory and that of the host's, where there is any from `first_step` on."""
    steps = log.columns["step"]
    is_judged = (steps >= first_step) & ((log.columns["marks"] & Mark.PROFILED) == 0)
    found = []
    for column, least_bytes in _LEAST_BYTES.items():
        is_read = is_judged & (log.columns[column] >= 0)
        sizes = log.columns[column][is_read]
        if len(sizes) and np.ptp(sizes) >= least_bytes:
            found.append(_growth(log.rank, column, steps[is_read], sizes))
    return [growth for growth in found if growth]


def _growth(rank: int, column: str, steps: Integers, sizes: Integers) -> Growth | None:
    """Look at all of the readings, then at their last half, and so on, since a leak may begin late."""
    block = len(sizes) // _BLOCKS
    while block >= _FEWEST_IN_A_BLOCK:
        left_over = len(sizes) % block
        floors = sizes[left_over:].reshape(-1, block).min(axis=1)
        first_steps = steps[left_over::block]
        first = _start_of_rise(floors, first_steps, _LEAST_BYTES[column])
        if first is not None:
            step = int(first_steps[first])
            per_step = float(np.median(np.diff(floors[first:]) / np.diff(first_steps[first:])))
            last_bytes = int(sizes[-_FEWEST_IN_A_BLOCK:].min())
            return Growth(rank, column, step, int(steps[-1]), int(floors[first]), last_bytes, per_step)
        block //= 2
    return None


def _start_of_rise(floors: Integers, steps: Integers, least_bytes: int) -> int | None:
    """Return the block from which the floors rise to the end, if they come to enough.

    They must pass all earlier floors, since memory that is freed now and then also rises in between.
    """
    rises = np.diff(floors) / np.diff(steps)
    typical = float(np.median(rises[1 - _BLOCKS :]))
    is_rising = (rises > 0) & (rises >= _LEAST_RISE * typical)
    if not is_rising[-1] or is_rising[1 - _BLOCKS :].sum() < _BLOCKS - 2:
        return None
    is_flat_twice = ~is_rising[:-1] & ~is_rising[1:]
    first = int(np.flatnonzero(is_flat_twice).max(initial=-2)) + 2
    first += int(not is_rising[first])
    falls = np.flatnonzero(rises < -_BLOCKS * typical / 2)
    first = max(first, int(falls.max(initial=-1)) + 1)
    grown = min(typical * (steps[-1] - steps[first]), floors[-1] - floors[: first + 1].max())
    if first >= len(floors) - _BLOCKS // 2 or grown < max(least_bytes, _LEAST_SHARE * floors[first]):
        return None
    return first
