"""The split of each step into computing, communication and free time, from kernels alone."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.timelines import INCLUSIVE, require_start_times, spans

_TIMES = ["computing_us", "communication_us", "exposed_communication_us", "free_us", "bubble_us"]


def derive_step_trace(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return one row per device and step, or per device and window where there are no step ids.

    As in the vendor's table, kernels outside every step have no row, and copies count as nothing.
    """
    columns = ["device", "window", "step", "kind", "name", "start_ns", "duration_us", INCLUSIVE]
    work = require_start_times(kernels.filter(columns)[kernels["kind"] != "copy"])
    if work.empty:
        return pd.DataFrame()
    shares = _shares(work)
    if shares["step"].notna().any():
        shares = shares.dropna(subset="step")
    totals_ns = shares.groupby(["device", "window", "step"], dropna=False)[_TIMES].sum()
    steps = (totals_ns / 1000).reset_index()
    steps["step_us"] = steps["computing_us"] + steps["exposed_communication_us"] + steps["free_us"]
    steps["overlapped_us"] = steps["communication_us"] - steps["exposed_communication_us"]
    steps["stage_us"] = steps["step_us"] - steps["bubble_us"]
    return steps.drop(columns="window").round({"step_us": 3, "overlapped_us": 3})


def _shares(work: pd.DataFrame) -> pd.DataFrame:
    """Return what each kernel adds to its step's times, still in nanoseconds."""
    start, end = spans(work)
    is_compute = (work["kind"] == "compute").to_numpy(bool)
    timeline = work.groupby(["device", "window"], dropna=False).ngroup().to_numpy()
    in_order = np.argsort(start, kind="stable")
    times = {name: np.zeros_like(start) for name in _TIMES}
    for rows in intervals.split_by_layer(in_order, timeline[in_order]):
        for name, shares in _shares_of_timeline(start[rows], end[rows], is_compute[rows]).items():
            times[name][rows] = shares
    is_receive = work["name"].str.startswith("hcom_receive").to_numpy(bool, na_value=False)
    times["bubble_us"][is_receive] = (end - start)[is_receive]
    keys = {name: work[name].array for name in ("device", "window", "step")}
    return pd.DataFrame(keys | times, copy=False)


def _shares_of_timeline(start: Integers, end: Integers, is_compute: Flags) -> dict[str, Integers]:
    """Return the shares but for the bubble, of the kernels of one device and window in order of time."""
    times = {name: np.zeros_like(start) for name in _TIMES if name != "bubble_us"}

    compute_start, compute_end = intervals.disjoint(start[is_compute], end[is_compute])
    times["computing_us"][is_compute] = compute_end - compute_start

    communication_start, communication_end = intervals.disjoint(start[~is_compute], end[~is_compute])
    communication = communication_end - communication_start
    overlapped = intervals.overlap(communication_start, communication_end, compute_start, compute_end)
    times["communication_us"][~is_compute] = communication
    times["exposed_communication_us"][~is_compute] = communication - overlapped

    gap_length, kernel_before_gap = intervals.gaps(start, end)
    np.add.at(times["free_us"], kernel_before_gap, gap_length)
    return times


def count_steps(table: pd.DataFrame | None) -> int | None:
    """Return the number of distinct step ids in a table, or None if it has none or is itself None."""
    if table is None:
        return None
    return table["step"].nunique() or None
