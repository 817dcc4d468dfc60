"""The mean step as the graph gives it, unchanged or with some work faster."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.edges import LONGEST_LATENCY_NS, QUEUE_LANE, Reason
from npuprof_nb.analysis.replay.graph import graph_of
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US
from npuprof_nb.model.columns import Flags, Reals
from npuprof_nb.model.timelines import covered_ns

_REPLAYS: WeakKeyDictionary[Analyses, Replay] = WeakKeyDictionary()


@dataclass(frozen=True)
class Change:
    """What is left of each kind of time, as a share: 1 leaves it as it is, and 0 removes it.

    Attributes
    ----------
    kernels, gaps_before
        Of each row of the kernels, and of the device's own gap before it.
    events
        Of the host's own time in each event. One more share follows, for its time outside all events.
    unexplained
        Of the gaps that the graph does not explain.
    synchronisations
        Of what the host's waits for the device cost.
    dropped_calls
        The events whose waits for the device are gone with them. One more flag follows.
    spared
        Gaps during which the host's work is left out.
    """

    kernels: Reals | float = 1.0
    gaps_before: Reals | float = 1.0
    events: Reals | float = 1.0
    unexplained: float = 1.0
    synchronisations: float = 1.0
    dropped_calls: Flags | bool = False
    spared: pd.DataFrame | None = None

    @property
    def slows_nothing(self) -> bool:
        """Whether no time becomes longer."""
        shares = (self.kernels, self.gaps_before, self.events, self.unexplained, self.synchronisations)
        return all(np.max(share) <= 1 for share in shares)


@dataclass(frozen=True)
class Replayed:
    """The mean step of a replay on its slowest device, and the time in it for which the host works."""

    step_us: float
    host_us: float


@dataclass(frozen=True)
class PathShares:
    """The shares of the mean step's critical path that are on the host, and that the graph does not explain."""

    host: float
    unexplained: float


class Replay:
    """Replays of one profile's steps. They give the mean of those that its figures per step are of."""

    def __init__(self, analyses: Analyses) -> None:
        self.graph = graph_of(analyses)
        self.baseline_us = analyses.split.step_us
        self.devices = analyses.steps.devices
        self._steps = analyses.divisor / self.devices
        self.averaged = analyses.steps.rows.index.get_indexer(analyses.steps.averaged.index)

    @cached_property
    def error(self) -> float:
        """The share by which the step is missed if each dependency takes only its usual delay."""
        graph, network, usual = self.graph, self.graph.network, self.graph.delays.usual
        work, lag = self._with_excess(graph.delays.work, graph.delays.lag, graph.delays.excess * graph.is_unseen)
        # Where a delay was shorter than usual, the graph has the recorded one.
        is_seen = ~graph.is_unseen
        work = np.where((network.reason != Reason.WORK) & is_seen, usual[network.reason], work)
        lag = np.where(is_seen[network.target] & (graph.delays.lag >= 0), usual[network.edge_reason], lag)
        start, end = (network.time[points[self.averaged]] for points in graph.step_points)
        return abs(self._solve(work, lag).step_us / self._per_step_us(end - start) - 1)

    @cached_property
    def path_shares(self) -> PathShares:
        """How the critical path of the recorded steps divides."""
        pieces = self.graph.path[self.graph.path["row"].isin(self.averaged)]
        point, length_ns = pieces["point"].to_numpy(), (pieces["end"] - pieces["start"]).to_numpy()
        is_on_host = self.graph.network.lane[point] <= QUEUE_LANE
        is_unexplained = (self.graph.delays.excess[point] > LONGEST_LATENCY_NS) & ~is_on_host
        total_ns = max(length_ns.sum(), 1)
        return PathShares(length_ns[is_on_host].sum() / total_ns, length_ns[is_unexplained].sum() / total_ns)

    @cached_property
    def unchanged(self) -> Replayed:
        """The replay with every delay as it was recorded."""
        return self._replayed(Change())

    def of(self, change: Change) -> Replayed:
        """Return the mean step after a change."""
        replayed = self._replayed(change)
        step_us = self._at_the_hosts_pace(replayed)
        if change.synchronisations not in (0, 1):
            without_us = self._at_the_hosts_pace(self._replayed(replace(change, synchronisations=0)))
            step_us = without_us + change.synchronisations * (step_us - without_us)
        gain_us = (self.unchanged.step_us - step_us) * self.baseline_us / self.unchanged.step_us
        if change.slows_nothing:  # A faster step before the first in the means can only seem to lengthen that.
            gain_us = max(gain_us, 0)
        return Replayed(max(self.baseline_us - round(gain_us, 6), 0), replayed.host_us)

    def _at_the_hosts_pace(self, replayed: Replayed) -> float:
        """Return the step, but no less than the host needs. Any lead that it began with would soon be gone."""
        if self.unchanged.host_us > self.unchanged.step_us:  # Then that work does not lie within the steps.
            return replayed.step_us
        return max(replayed.step_us, replayed.host_us)

    def _replayed(self, change: Change) -> Replayed:
        network, delays = self.graph.network, self.graph.delays
        work, excess = delays.work.copy(), delays.excess.copy()
        is_unexplained = excess > 1000 * BACK_TO_BACK_US
        is_unexplained[self.graph.run_starts] = False
        is_unexplained &= network.time > network.time[self.graph.step_points[0][self.averaged]].min()
        excess[is_unexplained] *= change.unexplained

        start, row = network.task_start, self.graph.streams.row
        work[start + 1] *= _of_rows(change.kernels, row)
        gap_share = _of_rows(change.gaps_before, row)
        work[start] *= gap_share
        excess[start] *= np.where(is_unexplained[start], 1, gap_share)

        on_host = slice(network.points_of(QUEUE_LANE).stop)
        work[on_host] *= _of_rows(change.events, network.event[on_host])
        if change.spared is not None:
            work[on_host] *= 1 - self._share_within(change.spared, on_host, network.length[on_host])
            if self.graph.host is None:
                late = np.setdiff1d(np.flatnonzero(excess), self.graph.run_starts, assume_unique=True)
                excess[late] *= 1 - self._share_within(change.spared, late, excess[late].astype("int64"))

        work, lag = self._with_excess(work, delays.lag, excess)
        lag[self._dropped_waits(change)] = -np.inf
        return self._solve(work, lag)

    def _dropped_waits(self, change: Change) -> np.ndarray:
        """Return the edges of the host's waits that a change does away with."""
        network = self.graph.network
        waits = np.flatnonzero(network.edge_reason == Reason.SYNCHRONISATION)
        if change.synchronisations == 0:
            return waits
        if not isinstance(change.dropped_calls, np.ndarray):
            return waits[:0]
        # A call that had to wait lies before its edge's target, and one that did not lies after it.
        target = network.target[waits]
        call = network.event[np.where(network.reason[target] == Reason.IDLE, target, target + 1)]
        return waits[change.dropped_calls[call]]

    def _share_within(self, gaps: pd.DataFrame, points: slice | np.ndarray, length_ns: np.ndarray) -> Reals:
        """Return which share of the time just before each point lies within the gaps."""
        end = self.graph.network.time[points] + self.graph.network.origin_ns
        return covered_ns(gaps, end - length_ns, end) / length_ns.clip(min=1)

    def _with_excess(self, work: Reals, lag: Reals, excess: Reals) -> tuple[Reals, Reals]:
        delays = self.graph.delays
        return work + excess * delays.own_has_excess, lag + excess[self.graph.network.target] * delays.edge_has_excess

    def _solve(self, work: Reals, lag: Reals) -> Replayed:
        work_done = np.cumsum(work)
        bounds = np.concatenate([points[self.averaged] for points in self.graph.step_points])
        start, end = self.graph.solver.times(work_done, lag, bounds).reshape(2, -1)
        began, ended = (work_done[points[self.averaged]] for points in self.graph.host_points)
        return Replayed(self._per_step_us(end - start), self._per_step_us(ended - began))

    def _per_step_us(self, length_ns: np.ndarray) -> float:
        """Return the mean of a figure for each of the averaged steps, on the device where that is highest."""
        device_lane = self.graph.network.lane[self.graph.step_points[0][self.averaged]]
        return float(np.bincount(device_lane, length_ns).max()) / 1000 / self._steps


def replay_of(analyses: Analyses) -> Replay:
    """Return the Replay that the findings and the what-ifs of these analyses share."""
    if analyses not in _REPLAYS:
        _REPLAYS[analyses] = Replay(analyses)
    return _REPLAYS[analyses]


def _of_rows(shares: Reals | float, rows: np.ndarray) -> Reals | float:
    if isinstance(shares, np.ndarray):
        return shares[rows]
    return shares
