"""The flows of an Ascend trace that lead to the device, and from them the event that launched each kernel.

A flow does not name its kernel. The two are joined by the time at which the flow arrives and the kernel starts.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, Integers
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.trace_table import Trace

# For each category of flow, the kind of event that it starts in.
_SOURCE_KINDS = {"async_npu": "operator", "HostToDevice": "runtime"}
# A collective's start in the trace can differ from that in the CSV by a nanosecond.
_TOLERANCE_NS = 2


def device_flows(trace: Trace, events: pd.DataFrame, process: int) -> pd.DataFrame:
    """Return when (`start_ns`) and on which stream (`thread`) each flow reaches the device.

    `event` is the id of the event that it comes from, and `from_operator` says whether that is an operator.
    """
    flows = trace.flows
    parts = []
    for category, kind in _SOURCE_KINDS.items():
        starts, finishes = host_events.flow_ends(flows[flows["cat"] == category])
        event = host_events.enclosing(host_events.of_kind(events, kind), starts.assign(process=process))
        parts.append(finishes[["start_ns", "thread"]].assign(event=event, from_operator=kind == "operator"))
    return pd.concat(parts, ignore_index=True).dropna(subset="event")


def launchers(kernels: pd.DataFrame, flows: pd.DataFrame) -> pd.Series:
    """Return for each kernel the id of the operator that launched it, or else of CANN's launch call."""
    in_order = kernels[["start_ns", "stream"]].dropna(subset="start_ns").sort_values(["start_ns", "stream"])
    launcher = pd.Series(index=kernels.index, dtype=INTEGER)
    if in_order.empty:
        return launcher
    starts = in_order["start_ns"].to_numpy("int64")
    # Kernels that start in the same nanosecond pair with their flows in the order of their streams.
    kernel_keys = pd.MultiIndex.from_arrays([starts, _place_among_simultaneous(in_order)])
    for from_operator in (True, False):  # CANN's calls only fill in where no operator is known.
        arrivals = flows[flows["from_operator"] == from_operator]
        if arrivals.empty:
            continue
        arrivals = _snapped_to(starts, arrivals)
        flow_keys = pd.MultiIndex.from_arrays([arrivals["start_ns"], _place_among_simultaneous(arrivals)])
        position = kernel_keys.get_indexer(flow_keys)
        has_kernel = position >= 0
        kernel_rows = in_order.index[position[has_kernel]]
        launcher = launcher.fillna(arrivals["event"][has_kernel].set_axis(kernel_rows))
    return launcher


def _place_among_simultaneous(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("start_ns").cumcount()


def _snapped_to(starts: Integers, flows: pd.DataFrame) -> pd.DataFrame:
    """Return the flows that arrive at about one of the sorted `starts`, moved to it, in order of time and stream."""
    arrival = flows["start_ns"].to_numpy("int64")
    after = np.searchsorted(starts, arrival).clip(max=len(starts) - 1)
    before = (after - 1).clip(min=0)
    before_is_nearer = abs(starts[before] - arrival) < abs(starts[after] - arrival)
    nearest = starts[np.where(before_is_nearer, before, after)]
    is_near = abs(nearest - arrival) <= _TOLERANCE_NS
    return flows.assign(start_ns=nearest)[is_near].sort_values(["start_ns", "thread"])
