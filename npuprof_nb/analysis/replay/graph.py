"""The dependency graph of a profile's steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.replay import host_waits, launching, stream_waits
from npuprof_nb.analysis.replay.delays import Delays
from npuprof_nb.analysis.replay.edges import HOST_LANE, LONGEST_LATENCY_NS, Edges, Reason
from npuprof_nb.analysis.replay.host import Host
from npuprof_nb.analysis.replay.launching import Handovers
from npuprof_nb.analysis.replay.network import Network
from npuprof_nb.analysis.replay.path import path_pieces
from npuprof_nb.analysis.replay.solver import Solver
from npuprof_nb.analysis.replay.step_bounds import StepBounds
from npuprof_nb.analysis.replay.streams import Streams
from npuprof_nb.analysis.steps import flaws
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.tables import conform
from npuprof_nb.support.stages import stage

# A graph takes over a second for each million events and kernels.
MOST_ROWS_IN_PASSING = 1_500_000
# The analyses of all phases share their structure, and so their graph.
_GRAPHS: WeakKeyDictionary[Structure, Graph] = WeakKeyDictionary()


@dataclass(frozen=True)
class Graph:
    """What depends on what, in all steps of a profile.

    Attributes
    ----------
    host
        None where the host's trace is missing, or cannot be set against the device's.
    is_paced
        Whether, for want of that, the host is taken to launch each kernel after a gap when it was seen to start.
    infers_stream_waits
        Whether streams wait for each other, and the profile records none of those waits.
    assumes_host_waits
        Whether the host is taken to wait for the device somewhere, although no call shows that.
    step_points, host_points
        For each row of the steps, the points of its start and its end, and those at which the host began and ended it.
    run_starts
        The points at which steps start that follow no other.
    is_unseen
        The points before which the trace is known to lack something, so that their delay can only be taken as it is.
    """

    host: Host | None
    is_paced: bool
    infers_stream_waits: bool
    assumes_host_waits: bool
    streams: Streams
    handovers: Handovers
    network: Network
    delays: Delays
    step_points: tuple[Integers, Integers]
    host_points: tuple[Integers, Integers]
    run_starts: Integers
    is_unseen: Flags

    @cached_property
    def solver(self) -> Solver:
        """The solver of the network."""
        return Solver(self.network.lane, self.network.time, self.network.source, self.network.target)

    @cached_property
    def path(self) -> pd.DataFrame:
        """The `path_pieces` of all steps."""
        return path_pieces(self.network, self.delays.binding, self.step_points)


def graph_of(analyses: Analyses) -> Graph:
    """Return a profile's graph, which is built once. Raise MissingDataError where its steps cannot be replayed."""
    _require_timed_steps(analyses)
    if analyses.structure not in _GRAPHS:
        with stage("Building the dependency graph"):
            _GRAPHS[analyses.structure] = _build(analyses)
    return _GRAPHS[analyses.structure]


def is_quick_to_replay(analyses: Analyses) -> bool:
    """Tell whether a profile is small enough for a summary or a report to wait for its graph."""
    tables = (analyses.usable(name) for name in ("events", "kernels"))
    return sum(len(table) for table in tables if table is not None) <= MOST_ROWS_IN_PASSING


def _require_timed_steps(analyses: Analyses) -> None:
    analyses.work, analyses.split  # noqa: B018 - Each raises the error that names what is missing.
    rows = analyses.steps.rows
    if rows["start_ns"].hasnans:
        text = tr(
            "A replay needs the kernels' exact times, and this profile has only the vendor's totals of each step."
        )
        how = own_or_asked(analyses.stated, tr("Load the original kernel_details.csv."), received.ORIGINALS)
        raise MissingDataError(sentences(text, how))
    if rows["flaw"].isin([flaws.CUT]).any():
        raise MissingDataError(
            tr(
                "A selection by range or by time cuts steps apart, and only whole ones can be replayed. Select by "
                "steps or by phase."
            )
        )


def _build(analyses: Analyses) -> Graph:
    kernels, backend = analyses.kernels, analyses.backend
    bounds = StepBounds.of(analyses.steps, analyses.host_times.marks)
    is_task = _is_task(analyses)
    syncs = analyses.usable("syncs")
    if syncs is None:
        syncs = conform("syncs")
    host = _host(analyses, is_task, syncs)
    streams = Streams.of(kernels, is_task, bounds.next_free_lane)

    silent_waits = Edges.joined([])
    paced = None
    if host is None:
        handovers = Handovers.none(streams)
        paced = launching.launches_by_pace(streams, len(bounds.start))
        edges = [] if paced is None else [paced]
    elif backend.has_device:
        handovers = launching.handovers_to_a_device(host, streams)
        edges = [
            launching.enqueue_edges(host),
            *host_waits.synchronisations(host, streams, handovers, syncs),
            *host_waits.full_queues(host, streams, handovers),
        ]
        silent_waits = host_waits.silent_waits(host, streams, handovers, runs_on_cann=backend.runs_on_cann)
    else:
        handovers = launching.handovers_to_threads(host, streams)
        edges = host_waits.waits_for_threads(host, streams)
    on_the_host = bounds.on_the_host(host, streams, handovers)
    edges += [
        silent_waits,
        handovers.edges(streams),
        stream_waits.listed_waits(streams, syncs),
        *stream_waits.evident_waits(streams, handovers),
        *bounds.edges(streams, on_the_host if host or paced else None),
    ]

    network = Network.of(host, streams, bounds, Edges.joined(edges))
    lacks_launch = np.zeros(len(network.lane), bool)
    lacks_launch[network.task_start[~handovers.is_known]] = True
    delays = Delays.of(network, lacks_launch)
    is_unseen = lacks_launch | (network.reason == Reason.STEP_BOUND)
    if host is not None:
        starts = network.task_start[_may_follow_unrecorded_work(host, streams, handovers, bounds)]
        is_unseen[starts] |= delays.excess[starts] > LONGEST_LATENCY_NS
    step_starts = network.points_at(bounds.lane, bounds.start)
    return Graph(
        host=host,
        is_paced=paced is not None,
        infers_stream_waits=bool((network.edge_reason == Reason.OTHER_STREAM).any() and not _has_stream_records(syncs)),
        assumes_host_waits=len(silent_waits.reason) > 0,
        streams=streams,
        handovers=handovers,
        network=network,
        delays=delays,
        step_points=(step_starts, network.points_at(bounds.lane, bounds.end)),
        host_points=(network.points_at(HOST_LANE, on_the_host[0]), network.points_at(HOST_LANE, on_the_host[1])),
        run_starts=step_starts[bounds.begins_a_run],
        is_unseen=is_unseen,
    )


def _has_stream_records(syncs: pd.DataFrame) -> bool:
    return bool((syncs["waiter"].isin(["stream"]) & syncs["source"].isin(["recorded"])).any())


def _is_task(analyses: Analyses) -> Flags:
    """Tell which kernels run beside the program. On the CPU those are only the collectives of other threads."""
    kernels = analyses.kernels
    if analyses.backend.has_device or analyses.host_trace() is None:
        return np.ones(len(kernels), bool)
    communicates: pd.Series = kernels["kind"].isin(["communication"])
    operators = kernels.loc[~communicates, "stream"].value_counts()
    return (communicates & ~kernels["stream"].isin(operators.index[:1])).to_numpy(bool)


def _host(analyses: Analyses, is_task: Flags, syncs: pd.DataFrame) -> Host | None:
    trace = analyses.host_trace()
    if trace is None or trace.launches.links.empty:
        return None
    if analyses.backend.has_device:
        host = Host(trace)
        return None if host_waits.device_clock_is_late(host, syncs, analyses.kernels) else host
    is_beside = np.zeros(len(trace.launches.events) + 1, bool)
    is_beside[trace.launches.event_of_kernel[is_task]] = True
    return Host(trace, beside=is_beside[:-1])


def _may_follow_unrecorded_work(host: Host, streams: Streams, handovers: Handovers, bounds: StepBounds) -> Flags:
    """Tell which tasks can be behind work from before the capture, or behind kernels of a graph that it lacks."""
    may_follow = launching.in_or_behind_a_graph(host, streams, handovers)
    run_starts = np.sort(bounds.start[bounds.begins_a_run])
    run = np.searchsorted(run_starts, streams.start, side="right")
    return may_follow | streams.is_first | (run != np.roll(run, 1))
