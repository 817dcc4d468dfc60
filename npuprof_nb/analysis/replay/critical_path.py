"""The table of the critical path: what each piece of it is, and whose."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.edges import HOST_LANE, QUEUE_LANE, Reason
from npuprof_nb.analysis.replay.graph import Graph, graph_of
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US, NO_KERNEL
from npuprof_nb.analysis.steps.host import NO_EVENT
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT, Integers, as_text, coded, distinct_rows
from npuprof_nb.model.intervals import starts_a_run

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
    length_ns = (pieces["end"] - pieces["start"]).to_numpy()
    pieces = labels.astype(dict.fromkeys(_LABELS, TEXT)).sort_index().join(pieces[["row", "start"]])
    if not analyses.backend.has_device:
        pieces["side"] = pd.Series("host", index=pieces.index, dtype=TEXT)

    alike, _ = distinct_rows(pieces[column] for column in ["row", *_LABELS, "kernel", "call"])
    firsts = np.flatnonzero(starts_a_run(alike))
    rows = pieces.take(firsts).reset_index(drop=True)
    steps = analyses.steps.rows.take(rows["row"]).reset_index(drop=True)
    times = {
        "step": steps["step"],
        "start_ns": (rows["start"] + graph.network.origin_ns).astype("Int64"),
        "duration_us": np.add.reduceat(length_ns, pieces.index.to_numpy()[firsts]) / 1000,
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
    """Label the pieces on the lanes of the program and of the task queue.

    Most pieces only go on with the one before, and those may be left out.
    """
    host, point = graph.host, pieces["point"].to_numpy()
    if host is None:
        return pd.DataFrame({"side": "host", "kind": UNKNOWN, "kernel": NO_KERNEL, "call": NO_EVENT}, pieces.index)
    is_on_queue = graph.network.lane[point] == QUEUE_LANE
    event = graph.network.event[point]
    # A pause of the queue's thread is told by the entry that ends it.
    event = np.where(is_on_queue & (event == NO_EVENT), np.append(graph.network.event, NO_EVENT)[point + 1], event)
    described = host.descriptions[["call", "module", "source"]].reindex(host.described_by[event])
    call = ancestry.positions(described["call"])
    is_operator = host.is_of_kind("operator")[call]
    is_bare_call = host.is_of_kind("runtime")[event] & ~is_operator
    # Of the kinds that fit a piece, the last counts.
    fits = {"python": True, "operator": is_operator, "runtime": is_bare_call, "task queue": is_on_queue}
    fits |= {cause: is_within[event] for cause, is_within in host.activities.items()}
    kind = np.zeros(len(pieces), "int8")
    for code, is_of_the_kind in enumerate(fits.values()):
        kind[is_of_the_kind] = code
    call = np.where(is_bare_call & ~is_on_queue, event, call)

    module, source = described["module"].array, described["source"].array
    pieces_skipped = pieces.index.to_numpy() - np.arange(len(pieces))
    telling = (pieces_skipped, pieces["row"].to_numpy(), kind, call, module.codes, source.codes)
    firsts = np.flatnonzero(np.logical_or.reduce([starts_a_run(values) for values in telling]))
    labels = {
        "side": "host",
        "kind": as_text(pd.Series(coded(list(fits), kind[firsts]))).array,
        "name": host.events["name"].array.take(call[firsts], allow_fill=True),
        "module": as_text(pd.Series(module[firsts])).array,
        "source": as_text(pd.Series(source[firsts])).array,
        "kernel": NO_KERNEL,
        "call": call[firsts],
    }
    return pd.DataFrame(labels, index=pieces.index[firsts])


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
