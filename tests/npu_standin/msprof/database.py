"""The database export. torch_npu adds its own tables to it, and links its operators to the launches by their times."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from .recording import LAUNCH_NS, STREAM

# Columns are INTEGER unless a type follows their name.
_TABLES = {
    "STRING_IDS": "id:INTEGER_PRIMARY_KEY value:TEXT",
    "ENUM_API_TYPE": "id:INTEGER_PRIMARY_KEY name:TEXT",
    "NPU_INFO": "id name:TEXT",
    "SESSION_TIME_INFO": "startTimeNs endTimeNs",
    "CANN_API": "startNs endNs type globalTid connectionId name",
    "TASK": "startNs endNs deviceId connectionId globalTaskId globalPid taskType contextId streamId taskId modelId",
    "COMPUTE_TASK_INFO": "name globalTaskId blockDim mixBlockDim taskType opType inputShapes",
    "TASK_PMU_INFO": "globalTaskId name value:NUMERIC",
    "MSTX_EVENTS": "startNs endNs eventType rangeId category message globalTid endGlobalTid domainId connectionId",
}
_NODE_LEVEL = 10000
_START_END_RANGE = 2
_NONE = 2**32 - 1


def write(folder, recording):
    draft = folder / "draft.db"  # torch_npu opens the file as soon as it sees it.
    with closing(sqlite3.connect(draft)) as connection, connection:
        for table, rows in _rows(recording).items():
            columns = [_declaration(column) for column in _TABLES[table].split()]
            connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)
    draft.rename(folder / "msprof_1.db")


def _declaration(column):
    name, _, type = column.partition(":")
    return f"{name} {type.replace('_', ' ') or 'INTEGER'}"


def _rows(recording):
    """Return the rows of each table. A table without rows does not exist."""
    ids = defaultdict(lambda: len(ids), {"N/A": 0})  # torch_npu takes an id of 0 for a missing text.
    rows = defaultdict(list)
    rows["ENUM_API_TYPE"] = [(_NODE_LEVEL, "node")]
    rows["NPU_INFO"] = [(recording.device, "Ascend910B3")]
    rows["SESSION_TIME_INFO"] = [(recording.start_ns, recording.end_ns)]
    for number, (launch, start_ns, end_ns, _) in enumerate(recording.kernels):
        kind = launch.kind
        launched = (launch.start_ns, launch.start_ns + LAUNCH_NS)
        rows["CANN_API"].append((*launched, _NODE_LEVEL, launch.pid << 32 | launch.tid, number, ids["launch"]))
        place = (recording.device, number, number, launch.pid)
        rows["TASK"].append((start_ns, end_ns, *place, ids[kind.core], _NONE, STREAM, number, _NONE))
        details = (0, 0, ids["N/A"], ids["N/A"], ids["N/A"])
        if recording.detailed:
            details = (8, 0, ids[kind.core], ids[kind.type], ids[f'"{kind.input_shapes}"'])
            rows["TASK_PMU_INFO"].append((number, ids[kind.counter], 0.5))
        rows["COMPUTE_TASK_INFO"].append((ids[kind.name], number, *details))
    for number, (start_ns, end_ns, pid, tid, domain, message) in enumerate(recording.ranges):
        thread = pid << 32 | tid
        what = (_START_END_RANGE, number, _NONE, ids[message])
        connection = len(recording.kernels) + number
        rows["MSTX_EVENTS"].append((start_ns, end_ns, *what, thread, thread, ids[domain], connection))
    rows["STRING_IDS"] = [(number, text) for text, number in ids.items()]
    return rows
