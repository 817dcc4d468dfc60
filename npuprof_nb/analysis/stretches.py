"""Stretches of time as tables with a `start` and an `end` in nanoseconds, and the ways to combine them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.intervals import spread


def merged(stretches: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the union of the stretches of each group, sorted. Those that only touch stay apart."""
    rows = stretches[[*by, "start", "end"]].sort_values([*by, "start"], ignore_index=True)
    reach = rows.groupby(by)["end"].cummax().to_numpy()
    opens = np.ones(len(rows), bool)
    keys = rows[by].to_numpy()
    opens[1:] = (keys[1:] != keys[:-1]).any(axis=1) | (rows["start"].to_numpy()[1:] >= reach[:-1])
    return rows[opens].assign(end=reach[np.roll(opens, -1)]).reset_index(drop=True)


def covered(stretches: pd.DataFrame, cover: pd.DataFrame) -> Integers:
    """Return how many nanoseconds of each stretch lie under the cover, which is in order of its starts."""
    union = intervals.disjoint(cover["start"].to_numpy("int64"), cover["end"].to_numpy("int64"))
    return intervals.overlap(stretches["start"].to_numpy("int64"), stretches["end"].to_numpy("int64"), *union)


def clipped(stretches: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    """Return the parts of the stretches within the bounds of their `device`, which must not overlap each other.

    A part has the label and the columns of its stretch, and in `bound` the label of its bound.
    """
    parts = [stretches.iloc[:0].assign(bound=np.zeros(0, "int64"))]
    for device, own in bounds.sort_values(["start", "end"]).groupby("device"):
        rows = stretches[stretches["device"] == device]
        start, end = rows["start"].to_numpy("int64"), rows["end"].to_numpy("int64")
        own_start, own_end = own["start"].to_numpy("int64"), own["end"].to_numpy("int64")
        bound, row = spread(np.searchsorted(own_end, start, side="right"), np.searchsorted(own_start, end))
        part = rows.iloc[row].assign(
            start=np.maximum(start[row], own_start[bound]),
            end=np.minimum(end[row], own_end[bound]),
            bound=own.index.to_numpy()[bound],
        )
        parts.append(part[part["end"] > part["start"]])
    return pd.concat(parts)
