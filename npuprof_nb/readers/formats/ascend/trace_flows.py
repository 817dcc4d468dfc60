"""The flows of an Ascend trace that lead to the device, and from them the event that launched each kernel.

A flow does not name its kernel. The two are joined by the time at which the flow arrives and the kernel starts.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.ancestry import as_ids
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.intervals import turns
from npuprof_nb.readers.build import host_events

# For each category of flow, the kind of event that it starts in.
SOURCE_KINDS = {"async_npu": "operator", "HostToDevice": "runtime"}
# A collective's start in the trace can differ from that in the CSV by a nanosecond.
_TOLERANCE_NS = 2


def ends_by_kind(flows: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Return the starts and finishes of those of a trace's flows that lead to the device, by the kind they start in."""
    return {kind: host_events.flow_ends(flows, category) for category, kind in SOURCE_KINDS.items()}


def device_flows(ends: dict[str, tuple[pd.DataFrame, pd.DataFrame]], events: pd.DataFrame) -> pd.DataFrame:
    """Return when (`start_ns`) and on which stream (`thread`) each flow of `ends_by_kind` reaches the device.

    `event` is the id of the event that it comes from, and `from_operator` says whether that is an operator.
    """
    parts = []
    for kind, (starts, finishes) in ends.items():
        event = host_events.enclosing(host_events.of_kind(events, kind), starts)
        parts.append(finishes[["start_ns", "thread"]].assign(event=event, from_operator=kind == "operator"))
    return pd.concat(parts, ignore_index=True).dropna(subset="event")


def launchers(kernels: pd.DataFrame, flows: pd.DataFrame) -> pd.Series:
    """Return for each kernel the id of the operator that launched it, or else of CANN's launch call."""
    timed = np.flatnonzero(kernels["start_ns"].notna())
    launcher = np.full(len(kernels), -1)
    starts = kernels["start_ns"].array.take(timed).to_numpy("int64")
    # Kernels that start in the same nanosecond pair with their flows in the order of their streams.
    order = _by_time_and_stream(starts, kernels["stream"].take(timed))
    in_order, starts = timed[order], starts[order]
    for from_operator in (False, True):  # CANN's calls only fill in where no operator is known.
        arrivals = flows[flows["from_operator"] == from_operator]
        if arrivals.empty or not len(starts):
            continue
        arrival = arrivals["start_ns"].to_numpy("int64")
        start = _nearest_of(starts, arrival)
        near = np.flatnonzero(abs(start - arrival) <= _TOLERANCE_NS)
        near = near[_by_time_and_stream(start[near], arrivals["thread"].take(near))]
        place = np.searchsorted(starts, start[near]) + turns(start[near])
        has_kernel = place < np.searchsorted(starts, start[near], side="right")
        launcher[in_order[place[has_kernel]]] = arrivals["event"].to_numpy("int64")[near[has_kernel]]
    return pd.Series(as_ids(launcher), index=kernels.index)


def _by_time_and_stream(times: Integers, streams: pd.Series) -> Integers:
    """Return the stable order by time and then by stream, with an unknown stream last."""
    return np.lexsort((streams.to_numpy("int64", na_value=np.iinfo("int64").max), times))


def _nearest_of(starts: Integers, arrival: Integers) -> Integers:
    """Return the nearest of the sorted `starts` to each arrival."""
    after = np.searchsorted(starts, arrival).clip(max=len(starts) - 1)
    before = (after - 1).clip(min=0)
    before_is_nearer = abs(starts[before] - arrival) < abs(starts[after] - arrival)
    return starts[np.where(before_is_nearer, before, after)]
