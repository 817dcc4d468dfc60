"""The device's side of an Ascend database: its kernels and collectives, and their hardware counters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import TEXT, Reals, map_distinct
from npuprof_nb.readers.build.groups import group_id
from npuprof_nb.readers.build.impossible_times import task_faults
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds_between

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
_RUN_COLUMNS = "startNs endNs deviceId connectionId globalTaskId streamId taskId modelId taskType"
_COUNTER_KEYS = ["globalTaskId", "name"]
_NO_MODEL = (-1, 2**32 - 1)


@dataclass(frozen=True)
class DeviceRows:
    """The device's rows in a database, with its column names and ids, and with start_ns and duration_us.

    Attributes
    ----------
    tasks
        The rows that kernel_details.csv would have, in order of time.
    faulty
        The kernels and collectives whose times are impossible, each with its `reason`.
    others
        The runs that have no description as a kernel.
    """

    tasks: pd.DataFrame
    faulty: pd.DataFrame
    others: pd.DataFrame


def only_device(database: Database) -> int | None:
    """Return the device that ran the tasks, if there is just one."""
    if not database.has("TASK", "deviceId"):
        return None
    devices = database.read("TASK", "deviceId")["deviceId"].dropna().unique()
    if len(devices) != 1:
        return None
    return int(devices[0])


def read_rows(database: Database, strings: Lookup, device: int | None) -> DeviceRows:
    """Read the device's rows. `device` is for those that do not name theirs."""
    runs = _with_times(database.read("TASK", _RUN_COLUMNS))
    descriptions = _descriptions(database)
    others = runs[~runs["globalTaskId"].isin(descriptions["globalTaskId"])]
    compute = runs.drop(columns="taskType").merge(descriptions, on="globalTaskId")
    parts = [compute.assign(**{column: strings(compute[column]) for column in _TEXTS})]
    collectives = _collective_tasks(database, strings, runs)
    if len(collectives):
        parts.append(_with_times(collectives))
    tasks = pd.concat(parts, ignore_index=True)
    if device is not None:
        tasks["deviceId"] = tasks["deviceId"].fillna(device)
    faults = task_faults(tasks, ["name", "deviceId", "streamId", "taskId"])
    faulty = tasks[["duration_us"]].assign(reason=faults)[faults.notna()]
    in_order = tasks["startNs"][faults.isna()].sort_values(kind="stable").index
    tasks = tasks.take(in_order).reset_index(drop=True)
    graph_runs = others[strings.coded(others["taskType"]).isin(["MODEL_EXECUTE"])]
    return DeviceRows(tasks.assign(launchId=_launch_connections(tasks, graph_runs)), faulty, others)


def _with_times(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(start_ns=rows["startNs"], duration_us=microseconds_between(rows["startNs"], rows["endNs"]))


def _descriptions(database: Database) -> pd.DataFrame:
    """Read what describes each compute kernel. Where a file has blockNum, its blockDim is no count but a text's id."""
    table = "COMPUTE_TASK_INFO"
    rows = database.read(table, f"globalTaskId blockDim mixBlockDim blockNum mixBlockNum {' '.join(_TEXTS)}")
    for old_name, new_name in (("blockDim", "blockNum"), ("mixBlockDim", "mixBlockNum")):
        counts = rows.pop(new_name)
        if database.has(table, new_name):
            rows[old_name] = counts
    return rows.dropna(subset="globalTaskId").drop_duplicates("globalTaskId")


def _launch_connections(tasks: pd.DataFrame, graph_runs: pd.DataFrame) -> pd.Series:
    """Return the connection to the call that launched each task.

    A graph's kernel can keep the connection of its capture. So it takes that of the latest run of its graph.
    """
    keys = ["start_ns", "deviceId", "modelId"]
    replayed = tasks.loc[~tasks["modelId"].isin(_NO_MODEL), keys].dropna().astype("int64")
    runs = graph_runs[[*keys, "connectionId"]].dropna(subset=keys).astype(dict.fromkeys(keys, "int64"))
    latest = pd.merge_asof(replayed, runs.sort_values("start_ns"), on="start_ns", by=["deviceId", "modelId"])
    return latest["connectionId"].set_axis(replayed.index).reindex(tasks.index).fillna(tasks["connectionId"])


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
    """Return the `tasks` of `DeviceRows` with the kit's column names and durations. Empty columns are left out."""
    kernels = tasks.filter([*_NUMBERS, *_TEXTS, "group"])
    kernels = kernels.rename(columns=_NUMBERS | _TEXTS)
    kernels = kernels.dropna(axis=1, how="all")
    kernels["duration_us"] = tasks["duration_us"]
    return kernels


def read_counters(database: Database, strings: Lookup, task_ids: pd.Series) -> pd.DataFrame:
    """Read one row for each task and one column for each counter, with the names and units of the CSV file."""
    rows = database.read("TASK_PMU_INFO", "globalTaskId name", reals="value").dropna(subset=_COUNTER_KEYS)
    columns = {}
    name_ids, by_name = _values_by_name(rows, task_ids)
    for name, values in zip(strings(name_ids).fillna("counter"), by_name, strict=True):
        if name.endswith("_time"):  # These are in nanoseconds.
            columns[f"{_COUNTER_NAMES.get(name, name)}_us"] = values / 1000
        else:
            columns[name] = values
    return pd.DataFrame(columns, index=task_ids.index, copy=False)


def _values_by_name(rows: pd.DataFrame, task_ids: pd.Series) -> tuple[pd.Series, Reals]:
    """Return the ids of the counters' names in order, and for each its first value for each of the tasks."""
    name_codes, name_ids = pd.factorize(rows["name"], sort=True)
    task_codes, measured = pd.factorize(rows["globalTaskId"])
    values = np.full((len(name_ids), len(measured) + 1), np.nan)  # The last is for the tasks that were not measured.
    is_given = np.zeros(values.shape, bool)
    is_given[name_codes, task_codes] = True
    if np.count_nonzero(is_given) < len(rows):
        return _values_by_name(rows.drop_duplicates(_COUNTER_KEYS), task_ids)
    values[name_codes, task_codes] = rows["value"].to_numpy()
    return pd.Series(name_ids), values.take(measured.get_indexer(task_ids), axis=1)
