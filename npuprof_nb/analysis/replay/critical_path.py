"""The table of the critical path: what each piece of it is, and whose."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE, Reason
from npuprof_nb.analysis.replay.graph import Graph, graph_of
from npuprof_nb.analysis.replay.solver import starts_a_run
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US, NO_KERNEL
from npuprof_nb.analysis.steps.host import NO_EVENT
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT, Integers, as_text, distinct_rows

DEVICE_WAIT = "device wait"
UNKNOWN = "unknown"
_LABELS = ["side", "kind", "name", "module", "source"]
_KIND_OF_DELAY = {
    Reason.NEXT_KERNEL: "back-to-back overhead",
    Reason.LAUNCH: "launch",
    Reason.OTHER_STREAM: "stream wait",
}


def critical_path(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each stretch of each step's critical path.

    The columns are step, start_ns, duration_us, side, kind, name, module, source and device, and the steps' `row`.
    """
    graph = graph_of(analyses)
    pieces = graph.path
    point = pieces["point"].to_numpy()
    lane = graph.network.lane[point]
    is_on_host = np.isin(lane, (HOST_LANE, QUEUE_LANE))
    labels = pd.concat([_on_the_host(graph, pieces[is_on_host]), _on_the_device(analyses, graph, pieces[~is_on_host])])
    pieces = pieces.join(labels.astype(dict.fromkeys(_LABELS, TEXT)))
    if not analyses.backend.has_device:
        pieces["side"] = pd.Series("host", index=pieces.index, dtype=TEXT)

    alike, _ = distinct_rows(pieces[column] for column in ["row", *_LABELS, "kernel", "call"])
    firsts = np.flatnonzero(starts_a_run(alike))
    rows = pieces.take(firsts).reset_index(drop=True)
    steps = analyses.steps.rows.take(rows["row"]).reset_index(drop=True)
    times = {
        "step": steps["step"],
        "start_ns": (rows["start"] + graph.network.origin_ns).astype("Int64"),
        "duration_us": np.add.reduceat((pieces["end"] - pieces["start"]).to_numpy(), firsts) / 1000,
    }
    return pd.DataFrame(times).join([rows[_LABELS], steps["device"], rows["row"]])


def by_kind(analyses: Analyses, path: pd.DataFrame) -> pd.DataFrame:
    """Return the mean step's path by side, kind and name: its total_us and its share, the largest first."""
    steps = analyses.steps
    in_the_means = path[steps.rows.index.take(path["row"]).isin(steps.averaged.index)]
    totals = in_the_means.groupby(["name", "side", "kind"], dropna=False)["duration_us"].sum() / steps.divisor
    table = totals.sort_values(ascending=False, kind="stable").rename("total_us").reset_index()
    return table.assign(share=table["total_us"] / table["total_us"].sum())


def _on_the_host(graph: Graph, pieces: pd.DataFrame) -> pd.DataFrame:
    """Label the pieces on the lanes of the program and of the task queue."""
    host, point = graph.host, pieces["point"].to_numpy()
    if host is None:
        return pd.DataFrame({"side": "host", "kind": UNKNOWN, "kernel": NO_KERNEL, "call": NO_EVENT}, pieces.index)
    is_on_queue = graph.network.lane[point] == QUEUE_LANE
    event = graph.network.event[point]
    # A pause of the queue's thread is told by the entry that ends it.
    event = np.where(is_on_queue & (event == NO_EVENT), np.append(graph.network.event, NO_EVENT)[point + 1], event)
    described = host.descriptions.reindex(host.described_by[event])
    call = ancestry.positions(described["call"])
    kind = np.where(host.is_of_kind("operator")[call], "operator", "python").astype(object)
    is_bare_call = host.is_of_kind("runtime")[event] & (kind != "operator")
    kind[is_bare_call] = "runtime"
    kind[is_on_queue] = "task queue"
    for cause, is_within in host.activities.items():
        kind[is_within[event]] = cause
    call = np.where(is_bare_call & ~is_on_queue, event, call)
    labels = {
        "side": "host",
        "kind": kind,
        "name": host.events["name"].array.take(call, allow_fill=True),
        "module": as_text(described["module"]).array,
        "source": as_text(described["source"]).array,
        "kernel": NO_KERNEL,
        "call": call,
    }
    return pd.DataFrame(labels, index=pieces.index)


def kernels_and_delays(graph: Graph, pieces: pd.DataFrame) -> tuple[Integers, np.ndarray]:
    """Return for each piece the row of the kernel that it is or holds up, and its kind unless it is that kernel.

    The row is NO_KERNEL for a piece that lies on no stream, and the kind None for a kernel's own time.
    """
    point, reason = pieces["point"].to_numpy(), pieces["reason"].to_numpy()
    task = np.searchsorted(graph.network.task_start, point, side="right") - 1
    row = np.append(graph.streams.row, NO_KERNEL)[task]
    kind = pd.Series(reason).map(_KIND_OF_DELAY).fillna(UNKNOWN).to_numpy(object)
    is_launched = np.append(graph.handovers.is_known, False)[task]
    is_unexplained = graph.delays.excess[point] > 1000 * BACK_TO_BACK_US
    kind[is_unexplained] = np.where(is_launched, DEVICE_WAIT, UNKNOWN)[is_unexplained]
    kind[(reason == Reason.WORK) & (row != NO_KERNEL)] = None
    return row, kind


def _on_the_device(analyses: Analyses, graph: Graph, pieces: pd.DataFrame) -> pd.DataFrame:
    """Label kernels and the delays before them, which take the name of the kernel that they hold up."""
    row, kind = kernels_and_delays(graph, pieces)
    kernels = analyses.kernels[["kind", "name"]].reindex(row)
    is_kernel = pd.isna(kind)
    kind[is_kernel] = kernels["kind"].to_numpy(object)[is_kernel]
    labels = {
        "side": np.where(kind == UNKNOWN, "host", "device"),
        "kind": kind,
        "name": kernels["name"].array,
        "kernel": np.where(is_kernel, row, NO_KERNEL),
        "call": NO_EVENT,
    }
    launched = analyses.launched_if_known
    if launched is None:
        launched = pd.DataFrame(columns=["module", "source"], dtype=TEXT)
    places = launched[["module", "source"]].reindex(row)
    return pd.DataFrame(labels | {column: as_text(places[column]).array for column in places}, index=pieces.index)
