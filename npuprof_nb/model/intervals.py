"""Arithmetic on intervals in integer nanoseconds, sorted by start."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:  # A watcher uses this in the training process, which need not import pandas.
    from npuprof_nb.model.columns import Flags, Integers, Reals


def disjoint(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """Return the start and end of the part of each interval that no earlier one covers. The parts make up the union."""
    reach = np.maximum.accumulate(end)
    reach_before = np.concatenate([start[:1], reach[:-1]])
    return np.maximum(start, reach_before), reach


def gaps(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """Return the length of the gap before each interval but the first, and the position of the one that it follows."""
    reach = np.maximum.accumulate(end)
    last_to_end = np.maximum.accumulate(np.where(end == reach, np.arange(len(end)), 0))
    return np.maximum(start[1:] - reach[:-1], 0), last_to_end[:-1]


def overlap(start: Integers, end: Integers, cover_start: Integers, cover_end: Integers) -> Integers:
    """Return how much of each interval lies under the cover, whose intervals must be disjoint."""
    if not len(cover_start):
        return np.zeros_like(start)
    total = np.cumsum(cover_end - cover_start)

    def covered_before(instant: Integers) -> Integers:
        """Return the length of the cover up to each instant."""
        last = np.searchsorted(cover_start, instant, side="right") - 1
        return np.where(last >= 0, total[last] - np.maximum(cover_end[last] - instant, 0), 0)

    return covered_before(end) - covered_before(start)


def runs_of(flags: Flags) -> tuple[Integers, Integers]:
    """Return where each run of True starts, and where it stops."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def spread(begin: Integers, end: Integers) -> tuple[Integers, Integers]:
    """Return all positions within the stretches, and for each the number of its stretch."""
    length = np.maximum(end - begin, 0)
    stretch = np.repeat(np.arange(len(begin)), length)
    return np.arange(len(stretch)) - (np.cumsum(length) - length - begin)[stretch], stretch


def last_marked(is_marked: Flags) -> Integers:
    """Return for each position the nearest marked one at or before it, or -1."""
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), -1))


def starts_a_run(values: npt.NDArray[np.generic]) -> Flags:
    """Tell for each position whether it is the first, or its value differs from the one before."""
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first


def turns(keys: Integers) -> Integers:
    """Return for each key how often it has come before."""
    order = np.argsort(keys, kind="stable")
    turn = np.empty_like(order)
    turn[order] = np.arange(len(keys)) - last_marked(starts_a_run(keys[order]))
    return turn


def containers(process: Integers, thread: Integers, start: Integers, end: Integers) -> Integers:
    """Return for each interval the position of the innermost other one on its thread that contains it, or -1.

    They need not be sorted. Of two equal ones the earlier contains the later. Those that only overlap are unrelated.
    """
    order = by_start(start, end)
    track = _tracks(process, thread)[order]
    order = order[np.argsort(track, kind="stable")]
    track = np.sort(track, kind="stable")
    reach = np.append(end[order], np.iinfo("int64").max)  # The pointer -1 fits all.
    end = reach[:-1]
    # The container is the nearest earlier interval that ends no sooner. Each interval starts by pointing at its
    # predecessor and takes over that one's pointer until it fits, which settles all in a few dozen passes.
    pointer = np.arange(len(order)) - 1
    pointer[starts_a_run(track)] = -1
    unsettled = np.flatnonzero(reach[pointer] < end)
    while len(unsettled):
        candidates = pointer[pointer[unsettled]]
        pointer[unsettled] = candidates
        unsettled = unsettled.compress(reach[candidates] < end[unsettled])
    container = np.empty(len(order), "int64")
    container[order] = np.append(order, -1)[pointer]
    return container


def _tracks(process: Integers, thread: Integers) -> npt.NDArray[np.unsignedinteger]:
    """Return a number for each pair of a process and a thread. It is narrow, since NumPy sorts those in one pass."""
    track = np.zeros(len(thread), "int64")
    for ids in (process, thread):
        after_a_change = ids[1:][ids[1:] != ids[:-1]]
        if len(after_a_change):
            distinct = np.union1d(after_a_change, ids[:1])
            track = track * len(distinct) + np.searchsorted(distinct, ids)
    return track.astype(np.min_scalar_type(track.max(initial=0)))


def by_start(start: Integers, extent: Integers | Reals) -> Integers:
    """Return the stable order by start, with the greater `extent`, an end or a length, first where starts tie."""
    order, tied = sorted_with_ties(start)
    rows = order[tied]
    order[tied] = rows[np.lexsort((-extent[rows], start[rows]))]
    return order


def sorted_with_ties(start: Integers) -> tuple[Integers, Integers]:
    """Return the stable order by start, and the places in it of those that share their start with another."""
    order = np.argsort(start, kind="stable")
    in_order = start[order]
    ties_with_the_next = np.append(in_order[1:] == in_order[:-1], False)
    return order, np.flatnonzero(ties_with_the_next | np.roll(ties_with_the_next, 1))


def outermost_first(rows: Integers, start: Integers, end: Integers) -> Integers:
    """Return these positions in the order that `layers` needs: by start, and the longer first where starts tie."""
    return rows[by_start(start[rows], end[rows])]


def split_by_layer(rows: Integers, layer: Integers) -> list[Integers]:
    """Return the rows of each layer that has any, lowest layer first. Within a layer they keep their order."""
    order = np.argsort(layer, kind="stable")
    boundaries = np.flatnonzero(np.diff(layer[order])) + 1
    return np.split(rows[order], boundaries)


def layers(start: Integers, end: Integers) -> Integers:
    """Return a layer for each interval, so that none overlap within one. Where they nest, it is their depth.

    Of two that start together, the longer must come first.
    """
    end = np.maximum(end, start + 1)
    positions = np.arange(len(start))
    layer = positions - np.searchsorted(np.sort(end), start, side="right")  # Those begun, less those that have ended
    clashing = []
    for rows in split_by_layer(positions, layer):
        starts_too_soon = start[rows[1:]] < np.maximum.accumulate(end[rows])[:-1]
        clashing.append(rows[1:][starts_too_soon])
    # The few that overlap only in part get layers of their own, below the rest.
    first_extra_layer = int(layer.max(initial=0)) + 1
    extra_layers: list[tuple[int, int]] = []  # A heap of the time at which each is free again, and its number
    for row in np.sort(np.concatenate(clashing)).tolist():
        if extra_layers and extra_layers[0][0] <= start[row]:
            _, layer[row] = heapq.heappop(extra_layers)
        else:
            layer[row] = first_extra_layer + len(extra_layers)
        heapq.heappush(extra_layers, (int(end[row]), int(layer[row])))
    return layer


def nested_layers(start: Integers, end: Integers) -> Integers:
    """Return a layer for each interval as `layers` does, but keep all that nest in each other in layer 0."""
    kept = np.arange(len(start))
    while True:
        clashing = _overlapping_a_sibling(start[kept], end[kept])
        if not len(clashing):
            break
        kept = np.delete(kept, clashing)
    moved = np.setdiff1d(np.arange(len(start)), kept)
    layer = np.zeros_like(start)
    layer[moved] = 1 + layers(start[moved], end[moved])
    return layer


def _overlapping_a_sibling(start: Integers, end: Integers) -> Integers:
    """Return the positions of the intervals that start before the previous one in the same container has ended."""
    one_thread = np.zeros(len(start), "int64")
    parent = containers(one_thread, one_thread, start, end)
    order = np.argsort(parent, kind="stable")
    earlier, later = order[:-1], order[1:]
    return later[(parent[later] == parent[earlier]) & (start[later] < end[earlier])]
