"""How long each dependency takes: usually, and where it was recorded.

A point comes a little after the last thing that it waits for. That little is the usual delay of its Reason, which is
the median in this profile, and an excess. A replay with the usual delays alone tests the graph, and one with the excess
gives back what was recorded.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npuprof_nb.analysis.replay.edges import LONGEST_LATENCY_NS, Reason
from npuprof_nb.analysis.replay.network import Network
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US
from npuprof_nb.model.columns import Flags, Integers, Reals

OWN_LANE = -1
_WITH_A_DELAY = (Reason.NEXT_KERNEL, Reason.NEXT_IN_QUEUE, Reason.ENQUEUE, Reason.LAUNCH, Reason.OTHER_STREAM)


@dataclass(frozen=True)
class Delays:
    """The delays of a network, in nanoseconds.

    Attributes
    ----------
    usual
        By Reason, its usual delay.
    work, lag
        The time before each point on its own lane, and that of each edge, as far as the graph explains them.
    excess
        For each point, how much later than that it came.
    binding
        For each point, the edge that it waited for last, or OWN_LANE.
    own_has_excess, edge_has_excess
        Which ways to a point take its excess: the binding one, and all of them if the excess is work of its own.
    """

    usual: Reals
    work: Reals
    lag: Reals
    excess: Reals
    binding: Integers
    own_has_excess: Flags
    edge_has_excess: Flags

    @classmethod
    def of(cls, network: Network, lacks_launch: Flags) -> Delays:
        """Measure the delays. `lacks_launch` tells the points at which a task starts whose launch is unknown."""
        reason, target = network.reason, network.target
        is_work = reason == Reason.WORK
        own_slack = np.where(is_work, 0.0, network.length)
        own_slack[reason == Reason.IDLE] = np.inf
        edge_slack = (network.time[target] - network.time[network.source]).astype("float64")

        usual = _usual_delays(network, own_slack, edge_slack, lacks_launch)
        own_spare, edge_spare = own_slack - usual[reason], edge_slack - usual[network.edge_reason]
        least_spare, binding = _least(network, own_spare, edge_spare)
        excess = np.where(np.isfinite(least_spare), least_spare.clip(min=0), 0)
        is_shared = excess > LONGEST_LATENCY_NS
        return cls(
            usual=usual,
            work=np.where(is_work, network.length, np.minimum(usual[reason], own_slack)),
            lag=np.minimum(usual[network.edge_reason], edge_slack),
            excess=excess,
            binding=binding,
            own_has_excess=is_shared | (binding == OWN_LANE),
            edge_has_excess=is_shared[target] | (binding[target] == np.arange(len(target))),
        )


def _least(network: Network, own: Reals, of_edges: Reals) -> tuple[Reals, Integers]:
    """Return for each point the least of its own value and those of its edges, and the edge that has it, or OWN_LANE.

    In a tie the own lane wins if it was at work or is a stream, and else the edge.
    """
    least = own.copy()
    np.minimum.at(least, network.target, of_edges)
    winners = np.flatnonzero(of_edges == least[network.target])
    edge = np.full(len(own), OWN_LANE)
    edge[network.target[winners]] = winners
    edge[(own == least) & (network.reason != Reason.STEP_BOUND)] = OWN_LANE
    return least, edge


def _usual_delays(network: Network, own_slack: Reals, edge_slack: Reals, lacks_launch: Flags) -> Reals:
    """Return by Reason the median delay of the points for which it came last, or 0 where there is none."""
    slack, edge = _least(network, own_slack, edge_slack)
    reason = np.where(edge == OWN_LANE, network.reason, np.append(network.edge_reason, 0)[edge])
    is_latency = slack <= np.where(lacks_launch, 1000 * BACK_TO_BACK_US, LONGEST_LATENCY_NS)
    is_latency[1:] &= (edge[1:] != OWN_LANE) | (network.time[:-1] > 0)  # A lane's first task follows no other.
    usual = np.zeros(len(Reason))
    for each in _WITH_A_DELAY:
        samples = slack[is_latency & (reason == each)]
        if len(samples):
            usual[each] = max(np.quantile(samples, 0.5, method="lower"), 0)
    return usual
