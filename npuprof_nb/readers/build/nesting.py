"""Which host event lies within which, also where their recorded ends cross."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers, distinct_rows
from npuprof_nb.model.intervals import containers
from npuprof_nb.model.timelines import end_ns, positions_around

_PLACE = ["process", "thread", "start_ns", "duration_us"]
# Times in whole microseconds can make neighbours overlap by this much.
_ROUNDING_NS = 1000
# Frames that never closed and lie directly within each other take a pass each.
_MOST_PASSES = 20


def _integers(column: pd.Series) -> Integers:
    return column.to_numpy("int64")


def container_positions(events: pd.DataFrame) -> Integers:
    """Return the position of the innermost event that contains each one, or -1."""
    process, thread, start = (_integers(events[column]) for column in ("process", "thread", "start_ns"))
    return containers(process, thread, start, end_ns(events))


def parent_positions(events: pd.DataFrame) -> Integers:
    """Return the position of each event's parent, or -1. The events are sorted by start, the longer first.

    A runtime call belongs to the event in which it began, and an operator to its module, even if it ends later.
    """
    parent = container_positions(events)
    crossing = _crossing(events, parent, tolerance_ns=0)
    crossing_kinds = events["kind"].iloc[crossing]
    for kind, outer_kinds in (("runtime", ["operator", "module", "python", "range", "step"]), ("operator", ["module"])):
        rows = crossing[crossing_kinds.isin([kind]).to_numpy(bool)]
        if len(rows):
            outer = _began_in(events, rows, np.flatnonzero(events["kind"].isin(outer_kinds)))
            is_deeper = (outer > parent[rows]) & (outer < rows)
            parent[rows[is_deeper]] = outer[is_deeper]
    return parent


def unclosed_frames(rows: Integers, events: pd.DataFrame) -> pd.Series:
    """Return by their rows the Python calls among `rows` that outlast their callers, with durations that do not.

    A tracer that misses a return lets the call run on, and it would then seem to make all later calls. The events are
    sorted by start.
    """
    frames = events[_PLACE].take(rows).reset_index(drop=True)
    is_cut = np.zeros(len(frames), bool)
    for _ in range(_MOST_PASSES):
        crossing = _crossing(frames, container_positions(frames), _ROUNDING_NS)
        if not len(crossing):
            break
        caller = _began_in(frames, crossing, np.setdiff1d(np.arange(len(frames)), crossing))
        end = end_ns(frames)
        is_outlasted = (caller >= 0) & (end[caller] < end[crossing])
        crossing, caller = crossing[is_outlasted], caller[is_outlasted]
        is_cut[crossing] |= end[crossing] - end[caller] > _ROUNDING_NS
        frames.loc[crossing, "duration_us"] = (end[caller] - _integers(frames["start_ns"])[crossing]) / 1000
    return pd.Series(frames["duration_us"].to_numpy()[is_cut], index=rows[is_cut])


def _crossing(events: pd.DataFrame, parent: Integers, tolerance_ns: int) -> Integers:
    """Return the positions of the events that start before the previous one in their container has ended."""
    family = parent.copy()
    roots = np.flatnonzero(parent < 0)
    thread_of_root, _ = distinct_rows(events[column].take(roots) for column in ("process", "thread"))
    family[roots] = -1 - thread_of_root
    order = np.argsort(family, kind="stable")
    earlier, later = order[:-1], order[1:]
    overlap_ns = end_ns(events)[earlier] - _integers(events["start_ns"])[later]
    return later[(family[earlier] == family[later]) & (overlap_ns > tolerance_ns)]


def _began_in(events: pd.DataFrame, rows: Integers, candidates: Integers) -> Integers:
    """Return for each of `rows` the innermost of `candidates` in which it began, or -1. All are positions."""
    places = events[_PLACE]
    return np.append(candidates, -1)[positions_around(places.take(candidates), places.take(rows))]
