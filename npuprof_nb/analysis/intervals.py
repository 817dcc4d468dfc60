"""Arithmetic on intervals in integer nanoseconds, sorted by start."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]


def disjoint(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The part of each interval that no earlier one covers. Together the parts are the union."""
    reach = np.maximum.accumulate(end)
    return np.maximum(start, np.concatenate([start[:1], reach[:-1]])), reach


def gaps(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The length of the gap before each interval but the first, and the position of the interval that it follows."""
    reach = np.maximum.accumulate(end)
    last_to_end = np.maximum.accumulate(np.where(end == reach, np.arange(len(end)), 0))
    return np.maximum(start[1:] - reach[:-1], 0), last_to_end[:-1]


def overlap(start: Integers, end: Integers, cover_start: Integers, cover_end: Integers) -> Integers:
    """How much of each interval lies under the cover, whose intervals must be disjoint."""
    if not len(cover_start):
        return np.zeros_like(start)
    total = np.cumsum(cover_end - cover_start)

    def covered_before(instant: Integers) -> Integers:
        last = np.searchsorted(cover_start, instant, side="right") - 1
        return np.where(last >= 0, total[last] - np.maximum(cover_end[last] - instant, 0), 0)

    return covered_before(end) - covered_before(start)
