"""Which kernels ran together as one replay of a graph."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.host import Launches, events_named
from npuprof_nb.analysis.steps.work import TIMELINE
from npuprof_nb.model.columns import Integers

NO_REPLAY = -1


def replay_numbers(kernels: pd.DataFrame, work: pd.DataFrame, launches: Launches | None) -> Integers:
    """Return for each kernel a number that grows with each replay, or NO_REPLAY. `work` is `work_of` the kernels."""
    if "model_id" in kernels and "task_id" in kernels and kernels["model_id"].notna().any():
        return _by_task_ids(kernels, work)
    if launches is None:
        return np.full(len(kernels), NO_REPLAY)
    calls = events_named(launches.events[["id", "name"]], "GraphLaunch")["id"].to_numpy("int64")
    return np.where(np.isin(launches.event_of_kernel, calls), launches.event_of_kernel, NO_REPLAY)


def _by_task_ids(kernels: pd.DataFrame, work: pd.DataFrame) -> Integers:
    """Number CANN's replays. The ids of a graph's tasks start again in each, on each of its streams."""
    ids = kernels[["model_id", "task_id"]].dropna().astype("int64")
    tasks = work[[*TIMELINE, "stream"]].join(ids, how="inner")
    on_stream = tasks.groupby([*TIMELINE, "model_id", "stream"])["task_id"]
    # A kernel that runs on two kinds of core can have two rows with one id.
    restarts = (on_stream.diff() < 0) | ((on_stream.diff() == 0) & (on_stream.transform("nunique") == 1))
    graph = [tasks[column] for column in (*TIMELINE, "model_id")]
    round_on_stream = restarts.groupby([*graph, tasks["stream"]]).cumsum()
    replay = np.full(len(kernels), NO_REPLAY)
    tasks = tasks.assign(round=round_on_stream.groupby(graph).cummax())
    replay[tasks.index] = tasks.groupby([*TIMELINE, "model_id", "round"], sort=False).ngroup()
    return replay
