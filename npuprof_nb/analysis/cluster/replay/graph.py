"""The dependencies of a job's program, and when its steps end if its parts take other times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.replay.own_work import OwnWork
from npuprof_nb.analysis.cluster.replay.program import Program
from npuprof_nb.analysis.cluster.replay.queues import NO_ROW
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers, Reals


class Durations(NamedTuple):
    """For each row of a program: the computing and the idling before it, and its transfer."""

    computing_us: Reals
    idle_us: Reals
    transfer_us: Reals


class JobGraph:
    """A node for the moment at which each row is reached, and one for that at which each meeting's transfer begins.

    A transfer begins when its last member arrives. Unless `sends_wait`, a send goes ahead without its receiver.
    """

    def __init__(self, program: Program, work: OwnWork, *, sends_wait: bool) -> None:
        calls = program.calls
        row = np.arange(len(calls))
        self._joins = work.joins
        self._is_first = np.diff(calls["track"], prepend=-1) > 0
        self._last_rows = np.flatnonzero(np.append(self._is_first[1:], True))
        self._queued = np.flatnonzero(calls["behind"] != NO_ROW)
        self._behind, self._lag_us = (calls[column].to_numpy()[self._queued] for column in ("behind", "lag_us"))
        self._leaves_early = calls["sends"].to_numpy() & (not sends_wait)
        self._own_duration_us = program.duration_us

        meeting = calls["meeting"].to_numpy()
        shared = len(calls) + 1 + meeting
        own = np.where(self._leaves_early, shared.max() + np.cumsum(self._leaves_early), shared)
        origin = int(own.max()) + 1
        called, early = np.flatnonzero(~calls["is_end"]), np.flatnonzero(self._leaves_early)
        self._arrivals = len(called) + len(early)
        # The kinds of edge, in the order of `_weights`
        edges = [
            (np.where(self._is_first, origin, row - 1), row),
            (own[self._joins.row], self._joins.holds_up),
            (own[self._behind], own[self._queued]),
            (called, own[called]),
            (early, shared[early]),
        ]
        source, target = (np.concatenate(ends) for ends in zip(*edges, strict=True))
        self._paths = _LongestPaths(source, target, origin + 1)

    @property
    def deadlocks(self) -> bool:
        """Whether some ranks would wait for each other for ever, which shows that they are paired wrongly."""
        return self._paths.has_cycle

    @property
    def size(self) -> int:
        """The number of edges."""
        return self._paths.size

    def ends_us(self, cases: Sequence[Durations], start_us: Reals | float = 0.0) -> Reals:
        """Return when each track (rows) ends in each of these cases (columns), if the tracks start at these times."""
        weights = np.column_stack([self._weights(durations, start_us) for durations in cases])
        return self._paths.lengths(weights)[self._last_rows]

    def _weights(self, durations: Durations, start_us: Reals | float) -> Reals:
        joins = self._joins
        transfer_us = np.where(self._leaves_early, self._own_duration_us, durations.transfer_us)
        lead_us = durations.computing_us + durations.idle_us
        total_us = np.cumsum(lead_us)
        left_us = (
            joins.computing_left * durations.computing_us[joins.within]
            + joins.idle_left * durations.idle_us[joins.within]
            + (total_us[joins.holds_up] - total_us[joins.within])
        )
        lead_us[self._is_first] += start_us
        after_queue_us = transfer_us[self._behind] + self._lag_us
        return np.concatenate([lead_us, transfer_us[joins.row] + left_us, after_queue_us, np.zeros(self._arrivals)])


class _LongestPaths:
    """The longest path to each node of a graph. All nodes that are as many edges deep are settled at once."""

    def __init__(self, source: Integers, target: Integers, nodes: int) -> None:
        depth = _depths(source, target, nodes)
        self.has_cycle = bool((depth < 0).any())
        self.size = len(source)
        self._nodes = nodes
        self._order = np.lexsort((target, depth[target]))
        self._source, target = source[self._order], target[self._order]
        self._first_edge = np.flatnonzero(np.diff(target, prepend=-1))
        self._target = target[self._first_edge]
        first_target = np.append(np.flatnonzero(np.diff(depth[self._target], prepend=-2)), len(self._target))
        first_edge = np.append(self._first_edge, len(source))[first_target]
        self._levels = np.column_stack([first_target[:-1], first_target[1:], first_edge[:-1], first_edge[1:]]).tolist()

    def lengths(self, weights: Reals) -> Reals:
        """Return the length to each node (rows), for each column of the edges' weights."""
        weights = weights[self._order]
        length = np.zeros((self._nodes, weights.shape[1]))
        for first, stop, first_edge, stop_edge in self._levels:
            reach = length[self._source[first_edge:stop_edge]] + weights[first_edge:stop_edge]
            length[self._target[first:stop]] = np.maximum.reduceat(reach, self._first_edge[first:stop] - first_edge)
        return length


def _depths(source: Integers, target: Integers, nodes: int) -> Integers:
    """Return the most edges on any path to each node, or -1 for a node on or after a cycle."""
    successors = target[np.argsort(source, kind="stable")]
    bounds = np.append(0, np.cumsum(np.bincount(source, minlength=nodes)))
    unmet = np.bincount(target, minlength=nodes)
    depth = np.full(nodes, -1)
    ready = np.flatnonzero(unmet == 0)
    level = 0
    while len(ready):
        depth[ready] = level
        reached = successors[intervals.spread(bounds[ready], bounds[ready + 1])[0]]
        np.subtract.at(unmet, reached, 1)
        ready = pd.unique(reached[unmet[reached] == 0])
        level += 1
    return depth
