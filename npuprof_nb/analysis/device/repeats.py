"""Finds the runs that repeat in a sequence of numbers, so that no item is in two of them."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import Integers

SHORTEST = 2
LONGEST = 10
# For the starts of some runs of one length, the number of the kind that each is, and how many kinds there are, it
# tells which kinds are worth having. Fewer runs of a kind must never be worth more.
Judge = Callable[[Integers, int, Integers, int], npt.NDArray[np.bool_]]


@dataclass(frozen=True)
class Repeat:
    """A run of `length` items, and where it `starts` each time."""

    length: int
    starts: Integers

    @property
    def saving(self) -> int:
        """By how many items the sequence would be shorter if each run were one."""
        return len(self.starts) * (self.length - 1)


def repeats(items: Integers, follows: npt.NDArray[np.bool_], is_worth: Judge) -> list[Repeat]:
    """Return the repeated runs. `follows` tells for each item whether it can be in one run with the item before.

    Where runs compete for an item, that with the greater `saving` gets it, then the longer, and then the earlier.
    """
    room = _room(follows)
    waiting = [
        (*_rank(repeat), repeat)
        for candidate in _candidates(items, room, is_worth)
        if (repeat := _as_a_unit(candidate, items, follows)) is not None
    ]
    heapq.heapify(waiting)
    found = []
    while waiting:
        repeat = heapq.heappop(waiting)[-1]
        left = Repeat(repeat.length, repeat.starts[room[repeat.starts] >= repeat.length])
        if not is_worth(left.starts, left.length, np.zeros_like(left.starts), 1)[0]:
            continue
        if len(left.starts) < len(repeat.starts):
            heapq.heappush(waiting, (*_rank(left), left))
            continue
        found.append(repeat)
        _take(room, repeat)
    return found


def _rank(repeat: Repeat) -> tuple[int, int, int]:
    return -repeat.saving, -repeat.length, int(repeat.starts[0])


def _room(follows: npt.NDArray[np.bool_]) -> npt.NDArray[np.int8]:
    """Return the length of the longest run that can start at each item."""
    positions = np.arange(len(follows))
    stops = np.where(np.append(follows, False)[1:], len(follows), positions + 1)
    return np.minimum(np.minimum.accumulate(stops[::-1])[::-1] - positions, LONGEST).astype("int8")


def _take(room: npt.NDArray[np.int8], repeat: Repeat) -> None:
    """Leave no room for other runs in those of a repeat, in place."""
    for offset in range(repeat.length):
        room[repeat.starts + offset] = 0
    for distance in range(1, LONGEST):
        before = repeat.starts[repeat.starts >= distance] - distance
        room[before] = np.minimum(room[before], distance)


def _candidates(items: Integers, room: npt.NDArray[np.int8], is_worth: Judge) -> Iterator[Repeat]:
    """Yield every run that would be worth having if it had all of its items to itself."""
    starts, kinds = np.arange(len(items)), items
    base = int(items.max(initial=0)) + 1
    for length in range(SHORTEST, LONGEST + 1):
        fits = room[starts] >= length
        starts = starts[fits]
        kinds, distinct = pd.factorize(kinds[fits] * base + items[starts + length - 1])
        is_wanted = is_worth(starts, length, kinds, len(distinct))
        if not is_wanted.any():
            continue
        chosen = is_wanted[kinds]
        numbers = (np.cumsum(is_wanted) - 1).astype(np.min_scalar_type(is_wanted.sum()))[kinds[chosen]]
        by_kind = starts[chosen][np.argsort(numbers, kind="stable")]
        for own in np.split(by_kind, np.cumsum(np.bincount(numbers))[:-1]):
            yield Repeat(length, own)


def _as_a_unit(repeat: Repeat, items: Integers, follows: npt.NDArray[np.bool_]) -> Repeat | None:
    """Return a repeat whose runs do not overlap, or None if it is only a cut of a shorter run that comes in a row."""
    length, starts = repeat.length, repeat.starts
    run = items[starts[0] : starts[0] + length]
    period = next((shift for shift in range(1, length) if (run[shift:] == run[:-shift]).all()), None)
    if period is None:
        return repeat
    if 1 < period <= length / 2:
        return None
    after = np.minimum(starts + length, len(items) - 1)
    goes_on = follows[after] & (items[after] == run[length - period]) & (starts + length < len(items))
    began_before = follows[starts] & (items[starts - 1] == run[period - 1])
    if length > SHORTEST and (goes_on | began_before).mean() > 1 / 2:
        return None
    positions = np.arange(len(starts))
    is_clear = np.diff(starts, prepend=-length) >= length
    since_clear = positions - np.maximum.accumulate(np.where(is_clear, positions, 0))
    return Repeat(length, starts[since_clear % -(-length // period) == 0])
