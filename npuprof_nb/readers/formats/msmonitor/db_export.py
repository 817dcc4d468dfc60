"""The records in the monitor's database. It has some of the tables of msprof's, and fills fewer of their columns."""

from __future__ import annotations

from typing import Any

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds_between
from npuprof_nb.readers.formats.msmonitor.records import GROUPS, Records, parallel_groups
from npuprof_nb.readers.formats.msmonitor.rotation import parsed_name

_RECORD_TABLES = {"TASK", "COMPUTE_TASK_INFO", "COMMUNICATION_OP", "CANN_API", "MSTX_EVENTS"}
# These are written only as the monitor stops.
_CLOSING_TABLES = {
    *("STRING_IDS", "SESSION_TIME_INFO", "META_DATA", "HOST_INFO", "NPU_INFO", "RANK_DEVICE_MAP"),
    *("ENUM_API_TYPE", "ENUM_HCCL_DATA_TYPE", "ENUM_MSTX_EVENT_TYPE"),
}
_MARK_TASK = "MsTx"
_THREADS = 1 << 32  # A global thread id holds the process id above the thread's own.


def is_the_monitors(database: Database) -> bool:
    """Return whether the monitor wrote a database. Under another name, it shows by never knowing the chip."""
    tables = set(database.tables)
    if parsed_name(database.path):
        return "PYTORCH_API" not in tables and (not tables or bool(tables & _RECORD_TABLES))
    if not (tables & _RECORD_TABLES and tables <= _RECORD_TABLES | _CLOSING_TABLES):
        return False
    return set(database.read("NPU_INFO", texts="name")["name"].dropna()) == {"UNKNOWN"}


def stated_rank(database: Database) -> int | None:
    """Return the rank in the database, which is -1 outside a distributed job, or None if it has none."""
    return next(map(int, database.read("RANK_DEVICE_MAP", "rankId")["rankId"].dropna()), None)


class DbExport:
    """The database of one recording."""

    def __init__(self, database: Database) -> None:
        self.path = database.path
        self._database = database

    def read(self, note: AddNote) -> Records:
        """Read all of its records."""
        database = self._database
        if not database.has("STRING_IDS"):
            raise ReadError(
                f"{self.path} lacks the names of its records, which the monitor writes only as it stops. Stop it with "
                "`dyno npu-monitor --npu-monitor-stop`. For a job that may be killed, record with --export-type Jsonl."
            )
        strings = database.lookup("STRING_IDS", "id", "value")
        tasks = self._tasks(strings)
        is_mark = tasks["task_type"].isin([_MARK_TASK])
        host_marks = self._host_marks(strings)
        labels = host_marks[["correlation", "name", "domain"]].dropna(subset="correlation")
        device_marks = tasks[is_mark].drop(columns="name")
        return Records(
            kernels=tasks[~is_mark],
            collectives=self._collectives(strings),
            calls=self._calls(strings),
            host_marks=host_marks,
            device_marks=device_marks.merge(labels.drop_duplicates("correlation"), how="left", on="correlation"),
            unknown=tasks.iloc[:0],
            metadata=self._metadata(note),
        )

    def _tasks(self, strings: Lookup) -> pd.DataFrame:
        """Read the kernels, and the device's side of the marks, which has no name."""
        rows = self._database.read("TASK", "startNs endNs connectionId deviceId streamId globalTaskId taskType")
        described = self._database.read("COMPUTE_TASK_INFO", "globalTaskId name").dropna()
        rows = rows.merge(described.drop_duplicates("globalTaskId"), how="left", on="globalTaskId")
        return _timed(
            rows,
            name=strings(rows["name"]),
            device=rows["deviceId"],
            stream=rows["streamId"],
            task_type=strings(rows["taskType"]),
        )

    def _collectives(self, strings: Lookup) -> pd.DataFrame:
        """Read the collectives, which have no stream here.

        Their `opName` has a running number that starts with each rank's own recording. It would pair the wrong ones
        across ranks, so the name is `opType`, which is what the JSON lines have.
        """
        columns = "startNs endNs connectionId deviceId streamId opType groupName dataType count algType"
        rows = self._database.read("COMMUNICATION_OP", columns)
        data_types = self._database.lookup("ENUM_HCCL_DATA_TYPE", "id", "name")
        return _timed(
            rows,
            name=strings(rows["opType"]),
            device=rows["deviceId"],
            stream=rows["streamId"],
            group_name=strings(rows["groupName"]),
            data_type=data_types(rows["dataType"]),
            element_count=rows["count"],
            algorithm=strings(rows["algType"]),
        )

    def _calls(self, strings: Lookup) -> pd.DataFrame:
        rows = self._database.read("CANN_API", "startNs endNs connectionId globalTid name type")
        levels = self._database.lookup("ENUM_API_TYPE", "id", "name")
        return _on_the_host(rows, name=strings(rows["name"]), level=levels(rows["type"]))

    def _host_marks(self, strings: Lookup) -> pd.DataFrame:
        rows = self._database.read("MSTX_EVENTS", "startNs endNs connectionId globalTid message domainId")
        return _on_the_host(rows, name=strings(rows["message"]), domain=strings(rows["domainId"]))

    def _metadata(self, note: AddNote) -> dict[str, Any]:
        """Read the job's parallel groups and the host's name."""
        stored = dict(self._database.read("META_DATA", texts="name value").dropna().to_numpy().tolist())
        metadata = parallel_groups(self.path, stored.get(GROUPS), note)
        host_names = self._database.read("HOST_INFO", texts="hostName")["hostName"].dropna()
        if len(host_names):
            metadata["host_name"] = host_names.iloc[0]
        return metadata


def _timed(rows: pd.DataFrame, **columns: pd.Series) -> pd.DataFrame:
    """Return the start, the duration and the correlation id of these rows, with `columns`."""
    common = {
        "start_ns": rows["startNs"],
        "duration_us": microseconds_between(rows["startNs"], rows["endNs"]),
        "correlation": rows["connectionId"],
    }
    return pd.DataFrame(common | columns).astype({"name": TEXT})


def _on_the_host(rows: pd.DataFrame, **columns: pd.Series) -> pd.DataFrame:
    """Return these rows as `_timed` does, with the process and the thread of each."""
    return _timed(rows, process=rows["globalTid"] // _THREADS, thread=rows["globalTid"] % _THREADS, **columns)
