"""Where on a timeline the critical path runs, and what any stretch of it looks like at a given width.

Times are nanoseconds since the first event, as in `Lanes`. A frame costs one binary search for each pixel and track.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.analysis.replay.critical_path import UNKNOWN, kernels_and_delays
from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE
from npuprof_nb.analysis.replay.graph import Graph, graph_of
from npuprof_nb.analysis.steps.gaps import NO_KERNEL
from npuprof_nb.analysis.steps.host import NO_EVENT
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers, Reals, distinct_rows

_NO_LANE = -1


@dataclass(frozen=True)
class Track:
    """The path in one frame, on the lanes of a thread or on one lane of a stream.

    Attributes
    ----------
    first_lane, last_lane
        The positions of its lanes in `Lanes.lanes`.
    share
        The share of the path in the frame that runs here.
    shares
        The share of each pixel in which the path runs here.
    """

    first_lane: int
    last_lane: int
    share: float
    shares: Reals


@dataclass(frozen=True)
class PathFrame:
    """The tracks on which the path runs in one frame, and the share of it that has no lane to be drawn in."""

    tracks: list[Track]
    unseen_share: float


class _Cover:
    """The time that some intervals cover together."""

    def __init__(self, pieces: pd.DataFrame) -> None:
        in_order = pieces.sort_values("start", kind="stable")
        start, end = intervals.disjoint(in_order["start"].to_numpy(), in_order["end"].to_numpy())
        by_the_end = np.cumsum(end - start)
        self._instants = np.column_stack([start, end]).ravel().astype("float64")
        self._covered = np.column_stack([by_the_end - (end - start), by_the_end]).ravel().astype("float64")

    def between(self, edges: Reals) -> Reals:
        """Return how much is covered between each two neighbouring instants."""
        return np.diff(np.interp(edges, self._instants, self._covered))


class PathLanes:
    """The critical path on the lanes of a timeline. It raises MissingDataError where the steps cannot be replayed.

    The host's work takes all lanes of its thread, since they show one stack of calls. A kernel takes its own lane, and
    so does the device's delay before it.
    """

    def __init__(self, analyses: Analyses, lanes: Lanes) -> None:
        graph = graph_of(analyses)
        first_lane, last_lane = _lanes_of_pieces(analyses, graph, lanes)
        shift_ns = graph.network.origin_ns - lanes.origin_ns
        pieces = (graph.path[["start", "end"]] + shift_ns).assign(first_lane=first_lane, last_lane=last_lane)
        self._covers = {place: _Cover(rows) for place, rows in pieces.groupby(["first_lane", "last_lane"])}

    def frame(self, start: float, end: float, width: int) -> PathFrame:
        """Return the path for the time from `start` to `end`, drawn `width` pixels wide."""
        edges = np.linspace(start, end, width + 1)
        pixel_ns = (end - start) / width
        covered = {place: cover.between(edges) for place, cover in self._covers.items()}
        path_ns = sum(by_pixel.sum() for by_pixel in covered.values())
        tracks = [
            Track(int(first_lane), int(last_lane), float(by_pixel.sum() / path_ns), by_pixel / pixel_ns)
            for (first_lane, last_lane), by_pixel in covered.items()
            if by_pixel.any()
        ]
        unseen_share = sum(track.share for track in tracks if track.first_lane == _NO_LANE)
        return PathFrame([track for track in tracks if track.first_lane != _NO_LANE], unseen_share)


def _lanes_of_pieces(analyses: Analyses, graph: Graph, lanes: Lanes) -> tuple[Integers, Integers]:
    """Return the first and the last lane of each piece of the graph's path, which are -1 where it has none."""
    kernel, kind = kernels_and_delays(graph, graph.path)
    kernel[kind == UNKNOWN] = NO_KERNEL
    stream_lane = np.full(len(kernel), _NO_LANE)
    if analyses.backend.has_device:
        stream_lane = np.append(lanes.lane_of_kernels, _NO_LANE)[kernel]
    if graph.host is None:
        return stream_lane, stream_lane

    event = _events_of_pieces(graph)
    if not analyses.backend.has_device:  # Its collectives are events of other threads.
        event = np.where(kernel == NO_KERNEL, event, graph.host.launcher[kernel])
    first_lane, last_lane = _lanes_of_threads(graph.host.events, lanes)
    is_on_a_stream = event == NO_EVENT
    return (
        np.where(is_on_a_stream, stream_lane, first_lane[event]),
        np.where(is_on_a_stream, stream_lane, last_lane[event]),
    )


def _events_of_pieces(graph: Graph) -> Integers:
    """Return for each piece on the host an event of the thread that it runs on, and NO_EVENT for the others."""
    assert graph.host is not None
    point = graph.path["point"].to_numpy()
    lane, event = graph.network.lane[point], graph.network.event[point]
    for host_lane, is_on_its_thread in (
        (HOST_LANE, graph.host.is_on_main_thread),
        (QUEUE_LANE, graph.host.is_on_queue),
    ):
        if is_on_its_thread.any():
            event[(lane == host_lane) & (event == NO_EVENT)] = is_on_its_thread.argmax()
    return event


def _lanes_of_threads(events: pd.DataFrame, lanes: Lanes) -> tuple[Integers, Integers]:
    """Return for each event the first and the last lane of its thread, which are -1 if that is not shown."""
    thread, _ = distinct_rows([events["process"], events["thread"]])
    own_lane = pd.Series(lanes.lane_of[: len(events)], dtype="float64")
    by_thread = own_lane.mask(own_lane == _NO_LANE).groupby(thread)
    first_lane, last_lane = (by_thread.transform(end).fillna(_NO_LANE).to_numpy("int64") for end in ("min", "max"))
    return first_lane, last_lane
