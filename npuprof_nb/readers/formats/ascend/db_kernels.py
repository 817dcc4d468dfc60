"""The device's side of an Ascend database: its kernels and collectives, and their hardware counters."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds_between
from npuprof_nb.readers.formats.ascend.communication import group_id

# The kit's names for the database's columns. It stores the texts as ids.
_TEXTS = {
    "name": "name",
    "opType": "type",
    "taskType": "core",
    "inputShapes": "input_shapes",
    "inputDataTypes": "input_dtypes",
    "inputFormats": "input_formats",
    "outputShapes": "output_shapes",
    "outputDataTypes": "output_dtypes",
    "outputFormats": "output_formats",
    "opState": "op_state",
    "hf32Eligible": "hf32_eligible",
}
_NUMBERS = {
    "deviceId": "device",
    "streamId": "stream",
    "startNs": "start_ns",
    "modelId": "model_id",
    "taskId": "task_id",
    "blockDim": "block_dim",
    "mixBlockDim": "mix_block_dim",
}
# The counters that the CSV file names differently.
_COUNTER_NAMES = {"aic_total_time": "aicore_time", "aiv_total_time": "aiv_time"}


def only_device(database: Database) -> int | None:
    """Return the device that ran the tasks, if there is just one."""
    devices = database.read("TASK", "deviceId", where="1 GROUP BY deviceId")["deviceId"].dropna()
    if len(devices) != 1:
        return None
    return int(devices.iloc[0])


def read_tasks(database: Database, strings: Lookup, device: int | None, note: AddNote) -> pd.DataFrame:
    """Read the rows that kernel_details.csv would have, in order of time, with the database's column names and ids.

    `device` is for the rows that do not name theirs.
    """
    tasks = _compute_and_collectives(database, strings)
    if device is not None:
        tasks["deviceId"] = tasks["deviceId"].fillna(device)
    is_valid = (tasks["endNs"] >= tasks["startNs"]).fillna(False)
    if not is_valid.all():
        count = int((~is_valid).sum())
        note(Note("kernels_left_out", f"Left out {count:,} kernel(s) without a valid start and end."))
    return tasks[is_valid].sort_values("startNs", kind="stable", ignore_index=True)


def _compute_and_collectives(database: Database, strings: Lookup) -> pd.DataFrame:
    runs = database.read("TASK", "startNs endNs deviceId connectionId globalTaskId streamId taskId modelId")
    parts = [_compute_tasks(database, strings, runs)]
    collectives = _collective_tasks(database, strings, runs)
    if len(collectives):
        parts.append(collectives)
    return pd.concat(parts, ignore_index=True)


def _compute_tasks(database: Database, strings: Lookup, runs: pd.DataFrame) -> pd.DataFrame:
    """Return those of the device's `runs` that are compute kernels, each with its description."""
    descriptions = database.read(
        "COMPUTE_TASK_INFO", f"globalTaskId blockDim mixBlockDim blockNum mixBlockNum {' '.join(_TEXTS)}"
    )
    for old_name, new_name in (("blockDim", "blockNum"), ("mixBlockDim", "mixBlockNum")):
        descriptions[old_name] = descriptions[old_name].fillna(descriptions.pop(new_name))
    descriptions = descriptions.dropna(subset="globalTaskId").drop_duplicates("globalTaskId")
    tasks = runs.merge(descriptions, on="globalTaskId")
    return tasks.assign(**{column: strings(tasks[column]) for column in _TEXTS})


def _collective_tasks(database: Database, strings: Lookup, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the collectives. One that names no device takes that of the first run on its connection."""
    rows = database.read("COMMUNICATION_OP", "opName opType groupName startNs endNs connectionId deviceId")
    first_runs = runs.dropna(subset="connectionId").drop_duplicates("connectionId")
    device_by_connection = first_runs.set_index("connectionId")["deviceId"]
    return rows[["startNs", "endNs", "connectionId"]].assign(
        name=strings(rows["opName"]),
        opType=strings(rows["opType"]),
        taskType=pd.Series("COMMUNICATION", index=rows.index, dtype=TEXT),
        group=map_distinct(strings(rows["groupName"]), group_id),
        deviceId=rows["deviceId"].fillna(rows["connectionId"].map(device_by_connection)),
    )


def kernel_columns(tasks: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `read_tasks` with the kit's column names and durations. Empty columns are left out."""
    kernels = tasks.filter([*_NUMBERS, *_TEXTS, "group"])
    kernels = kernels.rename(columns=_NUMBERS | _TEXTS)
    kernels = kernels.dropna(axis=1, how="all")
    kernels["duration_us"] = microseconds_between(tasks["startNs"], tasks["endNs"])
    return kernels


def read_counters(database: Database, strings: Lookup, task_ids: pd.Series) -> pd.DataFrame:
    """Read one row for each task and one column for each counter, with the names and units of the CSV file."""
    keys = ["globalTaskId", "name"]
    rows = database.read("TASK_PMU_INFO", "globalTaskId name", reals="value").dropna(subset=keys)
    by_task = rows.drop_duplicates(keys).pivot(index="globalTaskId", columns="name", values="value")
    by_task = by_task.reindex(task_ids).set_axis(task_ids.index)
    names = strings(pd.Series(by_task.columns, dtype=task_ids.dtype)).fillna("counter")
    columns = {}
    for name_id, name in zip(by_task.columns, names, strict=True):
        if name.endswith("_time"):  # These are in nanoseconds.
            columns[f"{_COUNTER_NAMES.get(name, name)}_us"] = by_task[name_id] / 1000
        else:
            columns[name] = by_task[name_id]
    return pd.DataFrame(columns, index=task_ids.index)
