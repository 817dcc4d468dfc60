"""Which kernels ran together as one replay of a graph."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.host import Launches, events_named
from npuprof_nb.model.columns import Integers, distinct_rows

NO_REPLAY = -1


def replay_numbers(kernels: pd.DataFrame, work: pd.DataFrame, launches: Launches | None) -> Integers:
    """Return for each kernel a number that grows with each replay, or NO_REPLAY. `work` is from `describe`."""
    if "model_id" in kernels and "task_id" in kernels and kernels["model_id"].notna().any():
        return _by_task_ids(kernels, work)
    if launches is None:
        return np.full(len(kernels), NO_REPLAY)
    calls = events_named(launches.events[["id", "name"]], "GraphLaunch")["id"].to_numpy("int64")
    return np.where(np.isin(launches.event_of_kernel, calls), launches.event_of_kernel, NO_REPLAY)


def _by_task_ids(kernels: pd.DataFrame, work: pd.DataFrame) -> Integers:
    """Number CANN's replays. The ids of a graph's tasks start again in each, on each of its streams."""
    model, task = (kernels[ids].to_numpy("int64", na_value=-1)[work.index] for ids in ("model_id", "task_id"))
    at = np.flatnonzero((model >= 0) & (task >= 0))
    model, task, timeline, stream = model[at], task[at], work["timeline"].to_numpy()[at], work["stream"].to_numpy()[at]
    # Within a stretch of rising ids on one stream, nothing starts again. So only the stretches are looked at.
    goes_on = (np.diff(task) > 0) & (np.diff(model) == 0) & (np.diff(stream) == 0) & (np.diff(timeline) == 0)
    firsts = np.flatnonzero(np.append(True, ~goes_on)[: len(at)])
    lasts = np.append(firsts, len(at))[1:] - 1
    stretches = pd.DataFrame({"timeline": timeline[firsts], "model": model[firsts], "stream": stream[firsts]})
    stretches = stretches.assign(first=task[firsts], last=task[lasts])
    graph = [stretches["timeline"], stretches["model"]]
    on_stream = stretches.groupby(["timeline", "model", "stream"])
    change = stretches["first"] - on_stream["last"].shift()
    # A kernel that runs on two kinds of core can have two rows with one id.
    has_one_task = on_stream["first"].transform("min") == on_stream["last"].transform("max")
    restarts = (change < 0) | ((change == 0) & has_one_task)
    turn = restarts.groupby([*graph, stretches["stream"]]).cumsum().groupby(graph).cummax()
    replay = np.full(len(kernels), NO_REPLAY)
    replay[work.index.to_numpy()[at]] = np.repeat(distinct_rows([*graph, turn])[0], lasts - firsts + 1)
    return replay
