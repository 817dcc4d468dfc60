"""The earliest time of each point in a network of lanes. It knows nothing of profiles.

A lane is a chain of points, each some work after the one before. An edge keeps a point from coming sooner than a lag
after a point of another lane. Along a lane that is a running maximum, so all the edges into a lane are settled at once,
up to the next edge that leads back to an earlier lane.
"""

from __future__ import annotations

import numpy as np

from npuprof_nb.model.columns import Integers, Reals
from npuprof_nb.model.intervals import starts_a_run


class Solver:
    """Solves one network for any work and lags.

    The points are sorted by `lane`, and within it by their recorded `time`. No lane starts before time 0. An edge whose
    source was recorded as depending on its target is ignored.
    """

    def __init__(self, lane: Integers, time: Integers, source: Integers, target: Integers) -> None:
        # Each lane's first point gets an edge too, from the start of time.
        first_points = np.flatnonzero(starts_a_run(lane))
        no_edges = np.full(len(first_points), -1)
        edge = np.concatenate([no_edges, np.arange(len(source))])
        target = np.concatenate([first_points, target])
        source = np.concatenate([first_points, source])
        self._points = len(lane)

        order = np.lexsort((target, time[target]))
        is_in_order = self._last_into(target[order])[source[order]] < np.arange(len(order))
        order = order[is_in_order | (edge[order] < 0)]
        leads_back = (lane[source[order]] >= lane[target[order]]) & (edge[order] >= 0)
        block = np.cumsum(leads_back) * (lane.max() + 1) + lane[target[order]]
        by_block = np.argsort(block, kind="stable")
        order = order[by_block]

        self._edge, self._source, self._target = edge[order], source[order], target[order]
        self._last_edge = self._last_into(self._target)
        # Two slots follow those of the edges: the start of time, and one for nothing at all.
        start_of_time, nothing = len(order), len(order) + 1
        self._read = np.where(self._edge < 0, start_of_time, self._last_edge[self._source])
        block_starts = np.flatnonzero(starts_a_run(block[by_block]))
        self._blocks = _with_their_predecessors(block_starts, lane[self._target[block_starts]], len(order), nothing)

    def _last_into(self, target: Integers) -> Integers:
        """Return for each point the position of the last of these edges that leads to it or to one before it."""
        by_target = np.argsort(target, kind="stable")
        points_until_the_next = np.diff(target[by_target], append=self._points)
        return np.repeat(by_target, points_until_the_next)  # The first point has an edge.

    def times(self, work_done: Reals, lag: Reals, points: Integers) -> Reals:
        """Return when these points are reached.

        `work_done` is the running total of the work before each point, and `lag` has each edge's. An edge with a lag
        of minus infinity holds nothing up.
        """
        ready = np.where(self._edge < 0, 0, work_done[self._source] + np.append(lag, 0)[self._edge])
        cost = ready - work_done[self._target]
        # What each edge's lane has waited in all, up to and with that edge.
        waited = np.append(np.zeros(len(cost) + 1), -np.inf)
        for first, stop, before in self._blocks:
            candidates = waited[self._read[first:stop]] + cost[first:stop]
            candidates[0] = max(candidates[0], waited[before])
            np.maximum.accumulate(candidates, out=waited[first:stop])
        return waited[self._last_edge[points]] + work_done[points]


def _with_their_predecessors(starts: Integers, lane: Integers, edges: int, nothing: int) -> list[tuple[int, int, int]]:
    """Return each block's first edge, the one after its last, and the last of its lane's block before, or `nothing`."""
    stops = np.append(starts[1:], edges)
    by_lane = np.argsort(lane, kind="stable")
    before = np.empty(len(starts), "int64")
    before[by_lane] = np.where(starts_a_run(lane[by_lane]), nothing, np.roll(stops[by_lane], 1) - 1)
    return list(zip(starts.tolist(), stops.tolist(), before.tolist(), strict=True))
