"""Finds the runtime call that launched each GPU task. Correlation ids restart in each process."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import INTEGER

_LAUNCHING = "(?i)launch|memcpy|memset"
# A process can own a device if it has a timely call for this share of the device's tasks.
_SHARE_OF_AN_OWNER = 0.99


def possible_launches(tasks: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """Return pairs of a `task` (its row) and the `id` of a call that may have launched it.

    A task has several only where processes were merged into one trace, and neither times nor devices tell them apart.
    """
    calls = calls.drop_duplicates(["process", "correlation"])
    is_shared = calls["correlation"].duplicated(keep=False)
    if is_shared.any():
        calls = calls[~is_shared | calls["name"].str.contains(_LAUNCHING)]
    launched = tasks[["correlation", "device", "start_ns"]].assign(task=tasks.index).dropna(subset="correlation")
    launching = calls[["correlation", "id", "process", "start_ns"]].rename(columns={"start_ns": "called_ns"})
    pairs = launched.merge(launching, on="correlation")
    if pairs["task"].duplicated().any():
        pairs = _narrowed(pairs)
    return pairs[["task", "id"]]


def _narrowed(pairs: pd.DataFrame) -> pd.DataFrame:
    """Drop the calls of a process that does not own the task's device, and those that came after the task."""
    is_timely = (pairs["called_ns"] <= pairs["start_ns"]).astype(bool)
    owner = pairs["device"].map(_owners(pairs, is_timely)).astype(INTEGER)
    has_no_timely_call = ~is_timely.groupby(pairs["task"]).transform("any")
    is_possible = (pairs["process"] == owner).fillna(is_timely | has_no_timely_call)
    return pairs[is_possible]


def _owners(pairs: pd.DataFrame, is_timely: pd.Series) -> dict[int, int]:
    """Return the process of each device that only one process can own, where each process has its own device."""
    if pairs["device"].nunique() != pairs["process"].nunique():
        return {}
    tasks = pairs.groupby("device")["task"].nunique()
    timely = pairs[is_timely].groupby(["device", "process"]).size()
    options: dict[int, set[int]] = {}
    for (device, process), count in timely.items():
        if count >= _SHARE_OF_AN_OWNER * tasks[device]:
            options.setdefault(device, set()).add(process)
    owners: dict[int, int] = {}
    while settled := [device for device, processes in options.items() if len(processes) == 1]:
        (process,) = options.pop(settled[0])
        if any(processes == {process} for processes in options.values()):
            return {}
        owners[settled[0]] = process
        options = {device: processes - {process} for device, processes in options.items()}
    return owners
