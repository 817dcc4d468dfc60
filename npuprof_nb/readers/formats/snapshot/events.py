"""One device's events, as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers
from npuprof_nb.readers.formats.snapshot.fields import (
    ABSENT,
    MalformedError,
    Rows,
    check_sizes,
    integers,
    nullable,
    numbered,
    picked,
    values,
)

ALLOCATE, FREE, RESERVE, UNRESERVE, FAIL, WORKSPACE, NO_CHANGE = range(7)
_ACTIONS = {
    "alloc": ALLOCATE,
    "free_completed": FREE,
    "free": FREE,
    "segment_alloc": RESERVE,
    "segment_map": RESERVE,
    "segment_free": UNRESERVE,
    "segment_unmap": UNRESERVE,
    "oom": FAIL,
    "workspace_snapshot": WORKSPACE,
    "free_requested": NO_CHANGE,
    "snapshot": NO_CHANGE,
}
_LATEST_US = np.iinfo(np.int64).max // 1000


@dataclass(frozen=True)
class Events:
    """The events of one device, in order.

    Attributes
    ----------
    action
        One of this module's numbers, or `ABSENT` for an action that the kit does not know.
    workspaces
        The addresses of torch_npu's workspaces.
    """

    rows: Rows
    action: Integers
    address: Integers
    size: Integers
    time_ns: pd.arrays.IntegerArray
    workspaces: Integers

    @classmethod
    def of(cls, rows: Rows) -> Events:
        """Read the events. torch_npu makes up two for each workspace when it dumps, which change nothing here."""
        action = numbered(rows, "action", _ACTIONS)
        address = integers(rows, "addr", ABSENT)
        size = integers(rows, "size", ABSENT)
        announced = np.flatnonzero(action == WORKSPACE)
        for offset, made_up in ((1, RESERVE), (2, ALLOCATE)):
            first = announced[announced + offset < len(rows)]
            follows = (action[first + offset] == made_up) & (address[first + offset] == address[first])
            action[first[follows] + offset] = NO_CHANGE
        changes_memory = (action >= ALLOCATE) & (action <= UNRESERVE)
        check_sizes(size[changes_memory])
        if address[changes_memory].min(initial=0) < 0:
            raise MalformedError("some addr is missing or negative")
        return cls(rows, action, address, size, _times_ns(rows), address[announced])

    def where(self, *actions: int) -> Integers:
        """Return the places of the events with these actions."""
        return np.flatnonzero(np.isin(self.action, actions))

    def frames_at(self, places: Integers) -> list[Any]:
        """Return the list of frames of each of these events."""
        return values(picked(self.rows, places), "frames", [])

    def times_at(self, places: Integers) -> pd.arrays.IntegerArray:
        """Return the times of these events, and NA for `ABSENT`."""
        return self.time_ns.take(places, allow_fill=True)


def _times_ns(rows: Rows) -> pd.arrays.IntegerArray:
    time_us = np.full(len(rows), ABSENT)
    if rows and "time_us" in rows[-1]:
        time_us = integers(rows, "time_us", ABSENT)
    is_absent = (time_us < 0) | (time_us > _LATEST_US)
    return nullable(np.where(is_absent, 0, time_us) * 1000, is_absent)
