"""For which thread each kernel was launched. Autograd's threads and the task queue's launch for another one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import in_backward
from npuprof_nb.analysis.steps.host import NO_EVENT, Launches
from npuprof_nb.model import ancestry, intervals

THREAD = ["process", "thread"]


def launches_by_thread(launches: Launches, calls: pd.DataFrame, *, queues: bool) -> pd.DataFrame:
    """Return the process, thread and time of each launch, and the row of its `kernel`, in order of time.

    A launch that one thread makes for another is listed for both. `calls` are those of the user's ranges, and `queues`
    says whether the backend has a task queue.
    """
    events = launches.events
    threads = events[THREAD].fillna(0).astype("int64")
    launcher = launches.event_of_kernel
    kernel = np.flatnonzero(launcher != NO_EVENT)
    event = launcher[kernel]
    own = threads.take(event).assign(time=events["start_ns"].to_numpy("int64")[event], kernel=kernel)
    if len(threads.drop_duplicates()) == 1:
        return own.sort_values("time", kind="stable")

    is_backward = in_backward(events)
    is_program = events["kind"].isin(["operator"]).to_numpy(bool) & ~is_backward
    main = own["process"].map(_main_threads(threads, is_program))
    # Where operators are recorded, a thread without any is one that the profiler did not follow, or the task queue's.
    is_helping = is_backward[event]
    if queues or not is_program.any():
        independent = pd.concat([threads[is_program], _beside_the_main_thread(calls, own[own["thread"] == main])])
        is_helping = is_helping | ~own["thread"].isin(independent["thread"].unique()).to_numpy(bool)

    forward = np.append(ancestry.positions(events["forward"]), NO_EVENT)
    origin = forward[ancestry.nearest(events, events["forward"].notna())[event]]
    served = np.where(origin != NO_EVENT, threads["thread"].to_numpy()[origin], main)
    for_another = own.assign(thread=served)[is_helping & (served != own["thread"].to_numpy())]
    return pd.concat([own, for_another]).sort_values("time", kind="stable")


def _main_threads(threads: pd.DataFrame, is_program: np.ndarray) -> pd.Series:
    """Return by process the thread with the most operators, else that with the process's id, else the earliest."""
    operators = threads.assign(operators=is_program).groupby(THREAD, sort=False).sum().reset_index()
    operators["is_first"] = operators["thread"] == operators["process"]
    ranked = operators.sort_values(["operators", "is_first"], ascending=False, kind="stable")
    return ranked.drop_duplicates("process").set_index("process")["thread"]


def _beside_the_main_thread(calls: pd.DataFrame, main_launches: pd.DataFrame) -> pd.DataFrame:
    """Return the threads during whose ranges the main thread went on launching, and so did not wait for them."""
    is_beside = np.zeros(len(calls), bool)
    for process, times in main_launches.groupby("process")["time"]:
        instants = np.unique(times)
        launched = intervals.overlap(calls["start"].to_numpy(), calls["end"].to_numpy(), instants, instants + 1)
        is_beside |= (launched > 0) & (calls["process"] == process).to_numpy()
    return calls.loc[is_beside, THREAD]
