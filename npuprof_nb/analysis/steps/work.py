"""The kernels that make up the steps, and the split of any stretch of their time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.narrowing import span_us
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.timelines import INCLUSIVE, end_ns, require_start_times, spans

# It stands for a device, stream or step that was not recorded, so that plain integers can be used throughout.
UNKNOWN = -1
# The kernels of one device in one window are measured together.
TIMELINE = ["device", "window"]


def work_of(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels but for copies in order of time, still labelled by their rows.

    The columns are device, window, stream, step, start and end, all plain integers, and is_compute.
    """
    columns = ["device", "window", "stream", "step", "kind", "start_ns", "duration_us", INCLUSIVE]
    rows = require_start_times(kernels.filter(columns)[kernels["kind"] != "copy"])
    start, end = spans(rows)
    work = rows[["device", "stream", "step"]].fillna(UNKNOWN).astype("int64")
    work = work.assign(
        window=rows["window"].fillna(0).astype("int64"),
        start=start,
        end=end,
        is_compute=(rows["kind"] == "compute").to_numpy(bool),
    )
    if work["start"].is_monotonic_increasing:
        return work
    return work.sort_values("start", kind="stable")


def timeline_numbers(work: pd.DataFrame) -> Integers:
    """Return for each row a number for its device and window, which grows with those."""
    device, window = (work[column].to_numpy("int64") for column in TIMELINE)
    if not len(work) or (device.min() == device.max() and window.min() == window.max()):
        return np.zeros(len(work), "int64")
    return work.groupby(TIMELINE).ngroup().to_numpy()


def rows_by_number(numbers: Integers) -> list[Integers]:
    """Return the positions that have each number, in order. The numbers are small, and none is negative."""
    if not len(numbers):
        return []
    return intervals.split_by_layer(np.arange(len(numbers)), numbers.astype(np.min_scalar_type(numbers.max())))


def measured(rows: pd.DataFrame, work: pd.DataFrame) -> pd.DataFrame:
    """Add the split to rows that have a device, a window, a start and an end. All kernels in that time count."""
    start, end = rows["start"].to_numpy("int64"), rows["end"].to_numpy("int64")
    computing, communicating, busy = np.zeros((3, len(rows)), "int64")
    rows_of_timeline = rows.groupby(TIMELINE).indices
    device, window, *of_work = (work[column].to_numpy() for column in (*TIMELINE, "start", "end", "is_compute"))
    for own in rows_by_number(timeline_numbers(work)):
        at = rows_of_timeline.get((device[own[0]], window[own[0]]), [])
        own_start, own_end, is_compute = (values[own] for values in of_work)
        for covered, chosen in ((computing, is_compute), (communicating, ~is_compute), (busy, slice(None))):
            union = intervals.disjoint(own_start[chosen], own_end[chosen])
            covered[at] = intervals.overlap(start[at], end[at], *union)
    return rows.assign(
        start_ns=start,
        step_us=(end - start) / 1000,
        computing_us=computing / 1000,
        exposed_communication_us=(busy - computing) / 1000,
        overlapped_us=(computing + communicating - busy) / 1000,
        free_us=(end - start - busy) / 1000,
    )


def split_anew(steps: pd.DataFrame, work: pd.DataFrame) -> pd.DataFrame:
    """Return rows of the table ``steps``, whose busy time is divided as these kernels of theirs divide it."""
    bounds = steps[TIMELINE].fillna({"device": UNKNOWN, "window": 0})
    end = end_ns(steps.assign(duration_us=span_us(steps)))
    anew = measured(bounds.assign(start=steps["start_ns"], end=end), work)
    busy_us = steps["computing_us"] + steps["exposed_communication_us"]
    exposed_us = anew["exposed_communication_us"].clip(upper=busy_us)
    return steps.assign(
        computing_us=busy_us - exposed_us, exposed_communication_us=exposed_us, overlapped_us=anew["overlapped_us"]
    )
