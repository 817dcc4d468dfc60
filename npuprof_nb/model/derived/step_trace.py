"""The split of each step into computing, communication and free time, from kernels alone."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import intervals
from npuprof_nb.model.timelines import spans, timelines

_TIMES = ["computing_us", "communication_us", "exposed_communication_us", "free_us", "bubble_us"]


def derive_step_trace(kernels: pd.DataFrame) -> pd.DataFrame:
    """One row per device and step, or per device and window where there are no step ids.

    As in the vendor's table, kernels outside every step have no row, and copies count as nothing.
    """
    parts = [_shares(timeline) for timeline in timelines(kernels)]
    if not parts:
        return pd.DataFrame()
    shares = pd.concat(parts)
    if shares["step"].notna().any():
        shares = shares.dropna(subset="step")
    steps = (shares.groupby(["device", "window", "step"], dropna=False)[_TIMES].sum() / 1000).reset_index()
    steps["step_us"] = steps["computing_us"] + steps["exposed_communication_us"] + steps["free_us"]
    steps["overlapped_us"] = steps["communication_us"] - steps["exposed_communication_us"]
    steps["stage_us"] = steps["step_us"] - steps["bubble_us"]
    return steps.drop(columns="window").round(dict.fromkeys(["step_us", "overlapped_us"], 3))


def _shares(timeline: pd.DataFrame) -> pd.DataFrame:
    """The nanoseconds that each kernel of one device and window adds to its step."""
    start, end = spans(timeline)
    computes = (timeline["kind"] == "compute").to_numpy(bool)
    times = {name: np.zeros_like(start) for name in _TIMES}

    computing = intervals.disjoint(start[computes], end[computes])
    times["computing_us"][computes] = computing[1] - computing[0]
    talking = intervals.disjoint(start[~computes], end[~computes])
    times["communication_us"][~computes] = talking[1] - talking[0]
    times["exposed_communication_us"][~computes] = talking[1] - talking[0] - intervals.overlap(*talking, *computing)
    length, follows = intervals.gaps(start, end)
    np.add.at(times["free_us"], follows, length)
    receives = timeline["name"].str.startswith("hcom_receive").fillna(False).to_numpy(bool)
    times["bubble_us"][receives] = (end - start)[receives]
    return timeline[["device", "window", "step"]].assign(**times)


def count_steps(table: pd.DataFrame | None) -> int | None:
    return None if table is None else table["step"].nunique() or None
