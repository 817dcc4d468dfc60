"""Which kernels ran together as one replay of a graph."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.host import Launches, events_named
from npuprof_nb.analysis.steps.work import TIMELINE
from npuprof_nb.model.columns import Integers, distinct_rows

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
    graph = distinct_rows(tasks[column] for column in (*TIMELINE, "model_id"))[0]
    stream = distinct_rows([pd.Series(graph), tasks["stream"]])[0]
    on_stream = tasks["task_id"].groupby(stream)
    change = on_stream.diff()
    # A kernel that runs on two kinds of core can have two rows with one id.
    restarts = (change < 0) | ((change == 0) & (on_stream.min() == on_stream.max()).to_numpy()[stream])
    turn = restarts.groupby(stream).cumsum().groupby(graph).cummax()
    replay = np.full(len(kernels), NO_REPLAY)
    replay[tasks.index] = distinct_rows([pd.Series(graph), turn])[0]
    return replay
