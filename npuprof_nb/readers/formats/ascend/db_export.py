"""An Ascend database export: ascend_pytorch_profiler*.db or msprof_*.db, with analysis.db."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import ROUGH_STARTS, Part
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds
from npuprof_nb.readers.formats.ascend import communication, db_host, db_samples
from npuprof_nb.readers.formats.ascend.csv_tables import finish_kernels
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name, read_info
from npuprof_nb.readers.source import Source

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
_COUNTER_NAMES = {"aic_total_time": "aicore_time", "aiv_total_time": "aiv_time"}


def is_ascend(database: Database) -> bool:
    return database.has("STRING_IDS")


def rank_of(database: Database) -> int | None:
    ranks = database.read("RANK_DEVICE_MAP", "rankId")["rankId"].dropna()
    return int(ranks.iloc[0]) if len(ranks) and ranks.iloc[0] >= 0 else rank_in_name(database.path)


class AscendDb(Source):
    def __init__(self, path: Path, file: Path, analysis: Path | None = None, folder: Path | None = None) -> None:
        """`folder` is where profiler_info.json would be."""
        super().__init__()
        self._path = path
        self._database = Database(file)
        self._analysis = Database(analysis) if analysis else None
        self._folder = folder

    def info(self) -> Info:
        metadata = {}
        for name, value in self._database.read("META_DATA", texts="name value").dropna().itertuples(index=False):
            with suppress(ValueError):
                if not name.startswith("SCHEMA_"):
                    metadata[name] = json.loads(value)
        if len(hosts := self._database.read("HOST_INFO", texts="hostName")["hostName"].dropna()):
            metadata["host_name"] = hosts.iloc[0]
        info = read_info(self._path, "ascend-db", self._folder, self.note, metadata)
        chip = next(iter(self._database.read("NPU_INFO", texts="name")["name"].dropna()), None)
        return replace(info, device=chip, rank=rank_of(self._database) if info.rank is None else info.rank)

    def read(self, name: str) -> pd.DataFrame | None:
        if name == "kernels":
            return self._kernels()
        if name == "events":
            return self._events.drop(columns=["source_row", "connection"]) if len(self._events) else None
        if name == "launches" and len(self._tasks):
            return host_events.launch_table(db_host.launchers(self._tasks["connectionId"], self._events, self._links))
        rows = self._analysed(name, exact=True)
        if rows is None:
            return db_samples.read(name, self._database, self._strings)
        return rows

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        if part == ROUGH_STARTS and (rows := self._analysed(name, exact=False)) is not None:
            return conform(name, rows)
        return super().read_part(name, part)

    def _analysed(self, name: str, *, exact: bool) -> pd.DataFrame | None:
        """Read a table of analysis.db. With `exact`, collectives take their start times from the kernels."""
        if self._analysis is None or (rows := communication.read_analysis(name, self._analysis)) is None:
            return None
        if name == "step_trace":
            return rows if self._device is None else rows.fillna({"device": self._device})
        kernels = self.table("kernels", missing_ok=True) if exact and name == "collectives" else None
        return communication.finish(name, rows, self.info(), kernels, self.note)

    def recorded(self) -> set[str]:
        tables = {"host": "PYTORCH_API", "stacks": "PYTORCH_CALLCHAINS", "memory": "MEMORY_RECORD"}
        return {what for what, table in tables.items() if self._database.has(table)}

    def host_step_us(self) -> float | None:
        kernels = self.table("kernels", missing_ok=True)
        return None if kernels is None else host_events.mean_step_us(self._steps, kernels)

    @cached_property
    def _strings(self) -> Lookup:
        return self._database.lookup("STRING_IDS", "id", "value")

    @cached_property
    def _links(self) -> pd.DataFrame:
        return db_host.operator_connections(self._database)

    @cached_property
    def _events(self) -> pd.DataFrame:
        return db_host.read_events(self._database, self._strings, self._links)

    @cached_property
    def _steps(self) -> pd.DataFrame:
        return db_host.read_steps(self._database, self._strings)

    @cached_property
    def _device(self) -> int | None:
        """The device, for rows that do not name theirs, where there is only one."""
        devices = self._database.read("TASK", "deviceId", where="1 GROUP BY deviceId")["deviceId"].dropna()
        return int(devices.iloc[0]) if len(devices) == 1 else None

    @cached_property
    def _tasks(self) -> pd.DataFrame:
        """The rows of kernel_details.csv, in order of time, with the database's names and ids."""
        db = self._database
        runs = db.read("TASK", "startNs endNs deviceId connectionId globalTaskId streamId taskId modelId")
        described = db.read(
            "COMPUTE_TASK_INFO", f"globalTaskId blockDim mixBlockDim blockNum mixBlockNum {' '.join(_TEXTS)}"
        )
        for old, new in (("blockDim", "blockNum"), ("mixBlockDim", "mixBlockNum")):
            described[old] = described[old].fillna(described.pop(new))
        compute = runs.merge(described.dropna(subset="globalTaskId").drop_duplicates("globalTaskId"), on="globalTaskId")
        compute = compute.assign(**{column: self._strings(compute[column]) for column in _TEXTS})

        rows = db.read("COMMUNICATION_OP", "opName opType groupName startNs endNs connectionId deviceId")
        devices = (
            runs.dropna(subset="connectionId").drop_duplicates("connectionId").set_index("connectionId")["deviceId"]
        )
        collectives = rows[["startNs", "endNs", "connectionId"]].assign(
            name=self._strings(rows["opName"]),
            opType=self._strings(rows["opType"]),
            taskType=pd.Series("COMMUNICATION", index=rows.index, dtype=compute["taskType"].dtype),
            group=map_distinct(self._strings(rows["groupName"]), communication.group_id),
            deviceId=rows["deviceId"].fillna(rows["connectionId"].map(devices)),
        )
        tasks = pd.concat([compute, collectives] if len(collectives) else [compute], ignore_index=True)
        if self._device is not None:
            tasks["deviceId"] = tasks["deviceId"].fillna(self._device)
        whole = (tasks["endNs"] >= tasks["startNs"]).fillna(False)
        if not whole.all():
            self.note(
                Note("kernels_left_out", f"Left out {int((~whole).sum()):,} kernel(s) without a valid start and end.")
            )
        return tasks[whole].sort_values("startNs", kind="stable", ignore_index=True)

    def _kernels(self) -> pd.DataFrame | None:
        tasks = self._tasks
        if tasks.empty:
            return None
        kernels = (
            tasks.filter([*_NUMBERS, *_TEXTS, "group"]).rename(columns=_NUMBERS | _TEXTS).dropna(axis=1, how="all")
        )
        kernels["duration_us"] = microseconds(tasks["startNs"], tasks["endNs"])
        kernels["step"] = db_host.kernel_steps(tasks["connectionId"], self._links, self._steps)
        kernels = pd.concat([kernels, self._counters(tasks["globalTaskId"])], axis=1)
        return finish_kernels(conform("kernels", kernels), self.note)

    def _counters(self, task_ids: pd.Series) -> pd.DataFrame:
        """One column for each counter, with the names and units of the CSV file."""
        rows = self._database.read("TASK_PMU_INFO", "globalTaskId name", reals="value").dropna(
            subset=["globalTaskId", "name"]
        )
        wide = rows.drop_duplicates(["globalTaskId", "name"]).pivot(
            index="globalTaskId", columns="name", values="value"
        )
        wide = wide.reindex(task_ids).set_axis(task_ids.index)
        columns = {}
        for id, name in zip(
            wide.columns, self._strings(pd.Series(wide.columns, dtype=task_ids.dtype)).fillna("counter"), strict=True
        ):
            in_ns = name.endswith("_time")
            columns[f"{_COUNTER_NAMES.get(name, name)}_us" if in_ns else name] = wide[id] / 1000 if in_ns else wide[id]
        return pd.DataFrame(columns, index=task_ids.index)
