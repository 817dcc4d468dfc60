"""The rows of a table as intervals of time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.language import tr

# Where operators stand in for kernels, duration_us is self time, which is no interval. This column is.
INCLUSIVE = "inclusive_us"
_UNKNOWN_ID = -1


def end_ns(table: pd.DataFrame, duration: str = "duration_us") -> Integers:
    """Return when each row ends. Every row must have its start and its duration."""
    length_ns = np.rint(table[duration].to_numpy("float64") * 1000).astype("int64")
    return table["start_ns"].to_numpy("int64") + length_ns


def require_start_times(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels, or raise MissingDataError if any lacks its start time."""
    if kernels["start_ns"].hasnans:
        raise MissingDataError(
            tr(
                "The timeline needs every kernel's exact start time, and this profile's were rounded by a spreadsheet "
                "or are missing. Only the original file has them. For the step split alone, step_trace_time.csv is "
                "enough."
            )
        )
    return kernels


def spans(rows: pd.DataFrame) -> tuple[Integers, Integers]:
    """Return the starts and ends of kernels, events or gaps."""
    duration = INCLUSIVE if INCLUSIVE in rows else "duration_us"
    return rows["start_ns"].to_numpy("int64"), end_ns(rows, duration)


def covered_ns(rows: pd.DataFrame, start: Integers, end: Integers) -> Integers:
    """Return how many nanoseconds of each interval these events or kernels cover."""
    own_start, own_end = spans(rows)
    order = np.argsort(own_start)
    cover_start, cover_end = intervals.disjoint(own_start[order], own_end[order])
    return intervals.overlap(start, end, cover_start, cover_end)


@dataclass(frozen=True)
class StreamGroup:
    """The kernels that a timeline draws together: either the communication on one stream, or all else on it.

    `device` and `stream` are None where they were not recorded. `rows` are positions in the table of kernels.
    """

    device: int | None
    stream: int | None
    is_communication: bool
    rows: Integers

    @property
    def device_title(self) -> str:
        """The heading under which the groups of this device stand."""
        if self.device is None:
            return "Device"
        return f"Device {self.device}"


def stream_groups(kernels: pd.DataFrame) -> list[StreamGroup]:
    """Return the kernels' groups in the order in which to draw them: by device, communication last, and by stream."""
    keys = [
        kernels["device"].fillna(_UNKNOWN_ID),
        kernels["kind"] == "communication",
        kernels["stream"].fillna(_UNKNOWN_ID),
    ]
    return [
        StreamGroup(_known_id(device), _known_id(stream), bool(is_communication), rows)
        for (device, is_communication, stream), rows in sorted(kernels.groupby(keys).indices.items())
    ]


def _known_id(number: int) -> int | None:
    if number < 0:
        return None
    return number


def positions_around(events: pd.DataFrame, points: pd.DataFrame) -> Integers:
    """Return the position of the innermost event around each point, or -1. Points have process, thread and start_ns."""
    # The points become intervals without length, which follow the events in the same arrays.
    first_point = len(events)
    process, thread, start_ns = (
        np.concatenate([events[column].to_numpy("int64"), points[column].to_numpy("int64")])
        for column in ("process", "thread", "start_ns")
    )
    # In half nanoseconds a point lies after the events that start with it, and outside those that end with it.
    start = 2 * (start_ns - start_ns.min(initial=np.iinfo("int64").max))
    start[first_point:] += 1
    end = start.copy()
    end[:first_point] += np.maximum(2 * (end_ns(events) - start_ns[:first_point]), 1)
    container = intervals.containers(process, thread, start, end)
    while (container >= first_point).any():  # Points at one instant contain each other.
        is_in_a_point = container >= first_point
        container[is_in_a_point] = container[container[is_in_a_point]]
    return container[first_point:]
