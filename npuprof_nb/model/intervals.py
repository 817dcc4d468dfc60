"""Arithmetic on intervals in integer nanoseconds, sorted by start."""

from __future__ import annotations

import heapq

import numpy as np

from npuprof_nb.model.columns import Integers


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


def containers(process: Integers, thread: Integers, start: Integers, end: Integers) -> Integers:
    """For each interval, the position of the innermost other one on its thread that contains it, or -1.

    They need not be sorted. Of two equal ones the earlier contains the later. Those that only overlap are unrelated.
    """
    in_order = ((start[1:] > start[:-1]) | ((start[1:] == start[:-1]) & (end[1:] <= end[:-1]))).all()
    order = np.lexsort((thread, process) if in_order else (-end, start, thread, process))
    process, thread, end = process[order], thread[order], end[order]
    # The container is the nearest earlier interval that ends no sooner. Each interval starts by pointing at its
    # predecessor and takes over that one's pointer until it fits, which settles all in a few dozen passes.
    pointer = np.arange(len(order)) - 1
    pointer[1:][(process[1:] != process[:-1]) | (thread[1:] != thread[:-1])] = -1
    unsettled = np.arange(len(order))
    while len(unsettled := unsettled[(pointer[unsettled] >= 0) & (end[pointer[unsettled]] < end[unsettled])]):
        pointer[unsettled] = pointer[pointer[unsettled]]
    found = np.empty(len(order), "int64")
    found[order] = np.where(pointer >= 0, order[pointer], -1)
    return found


def layers(start: Integers, end: Integers) -> Integers:
    """A layer for each interval, so that none overlap within one. Where they nest, it is their depth.

    Of two that start together, the longer must come first.
    """
    end = np.maximum(end, start + 1)
    depth = np.arange(len(start)) - np.searchsorted(np.sort(end), start, side="right")
    order = np.argsort(depth, kind="stable")
    clashing = [
        rows[1:][start[rows[1:]] < np.maximum.accumulate(end[rows])[:-1]]
        for rows in np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)
    ]
    # The few that overlap only in part get layers of their own, below the rest.
    first = int(depth.max(initial=0)) + 1
    busy: list[tuple[int, int]] = []
    for row in np.sort(np.concatenate(clashing)).tolist():
        depth[row] = heapq.heappop(busy)[1] if busy and busy[0][0] <= start[row] else first + len(busy)
        heapq.heappush(busy, (int(end[row]), int(depth[row])))
    return depth


def nested_layers(start: Integers, end: Integers) -> Integers:
    """As `layers`, but layer 0 keeps all intervals that nest in each other."""
    kept = np.arange(len(start))
    while True:
        zeros = np.zeros_like(kept)
        parent = containers(zeros, zeros, start[kept], end[kept])
        order = np.argsort(parent, kind="stable")
        siblings = parent[order][1:] == parent[order][:-1]
        clashing = order[1:][siblings & (start[kept][order][1:] < end[kept][order][:-1])]
        if not len(clashing):
            break
        kept = np.delete(kept, clashing)
    moved, found = np.setdiff1d(np.arange(len(start)), kept), np.zeros_like(start)
    found[moved] = 1 + layers(start[moved], end[moved])
    return found
