"""The chain of work and delays that leads to the end of each step, as it was recorded."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.replay.delays import OWN_LANE
from npuprof_nb.analysis.replay.network import Network
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.intervals import last_marked, starts_a_run


def path_pieces(network: Network, binding: Integers, step_points: tuple[Integers, Integers]) -> pd.DataFrame:
    """Return the pieces of each step's critical path in order of time. They tile the step.

    The columns are the `row` of the steps, the piece's `start` and `end` since the network's origin, the `point` that
    it leads to, and its Reason.
    """
    step_start, step_end = step_points
    lane = network.lane[step_end]
    parts = []
    for each in np.unique(lane):  # Devices share the host, so each has paths of its own.
        rows = np.flatnonzero((lane == each) & (step_end > step_start))
        rows = rows[np.argsort(step_start[rows])]
        pieces = _pieces(network, binding, step_start[rows], step_end[rows])
        parts.append(pieces.assign(row=rows[pieces["row"].to_numpy()]))
    return pd.concat(parts).sort_values("row", kind="stable", ignore_index=True)


def _pieces(network: Network, binding: Integers, step_start: Integers, step_end: Integers) -> pd.DataFrame:
    """Return the pieces for the steps of one device, which are in order of time."""
    began = network.time[step_start]
    # Walking back along a lane, the path leaves it at the nearest point that waited for an edge.
    entry = last_marked((binding != OWN_LANE) | starts_a_run(network.lane))
    row, last = _stretches(network, binding, entry, began, step_end)
    first = entry[last]

    within_the_step = network.points_at(network.lane[last], began[row] + network.origin_ns)
    point, stretch = intervals.spread(np.maximum(first, within_the_step) + 1, last + 1)
    has_edge = binding[first] != OWN_LANE
    edge = binding[first[has_edge]]
    # The pieces along the lanes, and then those along the edges
    row = np.concatenate([row[stretch], row[has_edge]])
    start = network.time[np.concatenate([point - 1, network.source[edge]])]
    reason = np.concatenate([network.reason[point], network.edge_reason[edge]])
    point = np.concatenate([point, first[has_edge]])
    end = np.minimum(network.time[point], network.time[step_end][row])

    order = np.lexsort((end, start, row))
    start, end = _tiling(row[order], end[order], began)
    lasts = end > start
    kept = order[lasts]
    columns = {"row": row[kept], "start": start[lasts], "point": point[kept], "reason": reason[kept], "end": end[lasts]}
    return pd.DataFrame(columns, copy=False)


def _stretches(
    network: Network, binding: Integers, entry: Integers, began: Integers, step_end: Integers
) -> tuple[Integers, Integers]:
    """Return the step and the last point of each stretch that a path spends on one lane."""
    # A stretch is known by the edge through which the path leaves it, or by the step that it ends.
    last = np.concatenate([network.source, step_end])
    reached_ns = np.concatenate([network.time[network.target], network.time[step_end]])
    row = np.searchsorted(began, reached_ns) - 1
    earlier = binding[entry[last]]
    goes_on = (earlier != OWN_LANE) & (network.time[entry[last]] > np.append(began, 0)[row])
    jump = np.append(np.where(goes_on, earlier, -1), -1)
    is_on_path = np.arange(len(jump)) >= len(network.source)
    while (jump[is_on_path] >= 0).any():  # Each pass doubles how far the paths are followed.
        reached = is_on_path.sum()
        is_on_path[jump[is_on_path]] = True
        if is_on_path.sum() == reached:
            break
        jump = jump[jump]
    chosen = is_on_path[:-1] & (row >= 0)
    return row[chosen], last[chosen]


def _tiling(row: Integers, end: Integers, began: Integers) -> tuple[Integers, Integers]:
    """Return bounds with which each piece starts where the one before ends. They overlap only where clocks disagree."""
    end = pd.Series(end).groupby(row).cummax().to_numpy().clip(min=began[row])
    return np.where(starts_a_run(row), began[row], np.roll(end, 1)), end
