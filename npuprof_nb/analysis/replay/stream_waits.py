"""The edges between streams: those of recorded waits, and those that only the kernels' times show."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.replay.edges import Edges, Reason
from npuprof_nb.analysis.replay.launching import Handovers
from npuprof_nb.analysis.replay.streams import NO_TASK, Streams
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Integers

# A kernel that starts within this time after the end of one on another stream was released by it.
_PROMPT_NS = 20_000


def listed_waits(streams: Streams, syncs: pd.DataFrame) -> Edges:
    """Return the edges for the waits of streams in the table ``syncs``."""
    held, awaited = (streams.task_of_row[ancestry.positions(syncs[name])] for name in ("held_kernel", "awaited_kernel"))
    is_known = (held != NO_TASK) & (awaited != NO_TASK)
    held, awaited = held[is_known], awaited[is_known]
    is_possible = (streams.lane[held] != streams.lane[awaited]) & (streams.start[awaited] < streams.start[held])
    return Edges.of(Reason.OTHER_STREAM, streams.ends(awaited[is_possible]), streams.starts(held[is_possible]))


def evident_waits(streams: Streams, handovers: Handovers) -> list[Edges]:
    """Return an edge for each task that was ready, and started only once one on another stream had ended.

    A task on a side stream whose launch is unknown keeps its distance from the last one to end before it.
    """
    edges = []
    ready_ns = np.maximum(streams.free_since, handovers.ready_ns)
    for tasks in streams.lanes:
        on_device = streams.device == streams.device[tasks[0]]
        others = np.flatnonzero(on_device & (streams.lane != streams.lane[tasks[0]]))
        if not len(others):
            continue
        is_side_stream = streams.lane[tasks[0]] != _main_lane(streams, on_device)
        least_wait_ns = 0 if is_side_stream else 1000 * BACK_TO_BACK_US
        tasks = tasks[streams.start[tasks] - ready_ns[tasks] > least_wait_ns]
        awaited = streams.last_to_end(streams.start[tasks], among=others)
        explained_ns = streams.end[awaited] - np.maximum(ready_ns[tasks], streams.start[awaited])
        is_prompt = streams.start[tasks] - streams.end[awaited] <= np.maximum(explained_ns, _PROMPT_NS)
        keeps_pace = is_side_stream & ~handovers.is_known[tasks]
        waited = (awaited != NO_TASK) & (streams.end[awaited] > ready_ns[tasks]) & (is_prompt | keeps_pace)
        edges.append(Edges.of(Reason.OTHER_STREAM, streams.ends(awaited[waited]), streams.starts(tasks[waited])))
    return edges


def _main_lane(streams: Streams, on_device: Integers) -> int:
    """Return the lane of a device that has the most tasks other than collectives."""
    return int(np.bincount(streams.lane[on_device], ~streams.communicates[on_device]).argmax())
