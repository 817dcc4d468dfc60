"""An Ascend database export: ascend_pytorch_profiler*.db or msprof_*.db, with analysis.db."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.derived.step_marks import derive_step_marks
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.needs import ANALYSIS_FILE
from npuprof_nb.model.notes import AddNote
from npuprof_nb.model.parts import ROUGH_STARTS, Part
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.build import host_events, left_out
from npuprof_nb.readers.cache import CachedTrace
from npuprof_nb.readers.database_cache import CachedTables, Once, cached, is_large, side_by_side
from npuprof_nb.readers.decode.database import Database, Lookup
from npuprof_nb.readers.decode.files import check_depth
from npuprof_nb.readers.formats.ascend import (
    analysis_db,
    communication,
    db_host,
    db_kernels,
    db_left_out,
    db_samples,
    step_ids,
    wait_tasks,
)
from npuprof_nb.readers.formats.ascend.csv_tables import finish_kernels
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name, read_info, scheduled_steps
from npuprof_nb.readers.source import Source

# For each thing that `recorded` can tell, the table that shows it.
_TELLING_TABLES = {"host": "PYTORCH_API", "stacks": "PYTORCH_CALLCHAINS", "memory": "MEMORY_RECORD"}
# Beside STRING_IDS, the main database has at least one of these.
_OWN_TABLES = ("TASK", "COMMUNICATION_OP", "CANN_API", "MSTX_EVENTS", "NPU_INFO", "SESSION_TIME_INFO", "STEP_TIME")


def is_ascend(database: Database) -> bool:
    """Return whether this is the main database of an Ascend export, rather than analysis.db or any other."""
    return database.has("STRING_IDS") and any(map(database.has, [*_OWN_TABLES, *_TELLING_TABLES.values()]))


def rank_of(database: Database) -> int | None:
    """Return the rank that a database states, or else the one in its file's name."""
    rank = _first_value(database.read("RANK_DEVICE_MAP", "rankId")["rankId"])
    if rank is not None and rank >= 0:
        return int(rank)
    return rank_in_name(database.path)


def _first_value(column: pd.Series) -> Any:
    """Return the first value that is not NA, or None."""
    return next(iter(column.dropna()), None)


class AscendDb(Source):
    """The database `file` of one capture, perhaps with its analysis.db.

    `folder` is where profiler_info.json would be.
    """

    def __init__(self, path: Path, file: Path, analysis: Path | None = None, folder: Path | None = None) -> None:
        super().__init__()
        self._path = path
        self._database = Database(file)
        self._analysis = Database(analysis) if analysis else None
        self._folder = folder
        self._device_rows = Once(self._read_device_rows)
        self._steps = cached(self._database, "ascend steps", self._read_steps)
        self._host = CachedTables(self._database, "ascend events", self._read_host)
        self._derived = {
            name: cached(self._database, f"ascend {name}", build)
            for name, build in (
                ("kernels", self._read_kernels),
                ("launches", self._read_launches),
                ("left_out", self._read_left_out),
                ("wait_tasks", self._read_wait_tasks),
            )
        }

    def info(self) -> Info:
        """Return what the database and the files beside it say of the capture."""
        return self._info

    @cached_property
    def _info(self) -> Info:
        info = read_info(self._path, "ascend-db", self._folder, self.note, self._metadata())
        chip = _first_value(self._database.read("NPU_INFO", texts="name")["name"])
        rank = info.rank
        if rank is None:
            rank = rank_of(self._database)
        origin = replace(info.origin, absent_files=() if self._analysis else (ANALYSIS_FILE,))
        return replace(info, device=chip, rank=rank, origin=origin)

    def read(self, name: str) -> pd.DataFrame | None:
        """Read a table from whichever of the two databases holds it, or return None."""
        if name in self._derived:
            return self._derived[name](self.note)
        if name == "events":
            return self._host.table("events", self.note)
        if name == "step_marks":
            return derive_step_marks(self._steps(self.note))
        rows = self._from_analysis(name, exact=True)
        if rows is None:
            return db_samples.read(name, self._database, self._strings)
        return rows

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read a part of a table. Rough start times spare reading the kernels."""
        if part == ROUGH_STARTS:
            rows = self._from_analysis(name, exact=False)
            if rows is not None:
                return conform(name, rows)
        return super().read_part(name, part)

    def expect_attribution(self) -> None:
        """Read a large database's kernels and its host's events at the same time."""
        if is_large(self._database):
            side_by_side([self._derived["kernels"], partial(self._host.table, "events")])

    def large_trace(self) -> CachedTrace | None:
        """Return the entry of the events, which with analysis.db and what the folder says decides all tables."""
        entry = self._host.entry(self.note)
        if self._has_failed or entry is None:
            return None
        analysis = self._analysis and self._analysis.states
        return entry.also_depending_on(analysis, vars(self._info), scheduled_steps(self._folder, self.note))

    def recorded(self) -> set[str]:
        """Return which of ``host``, ``stacks`` and ``memory`` the database has a table for."""
        return {what for what, table in _TELLING_TABLES.items() if self._database.has(table)}

    def host_step_us(self) -> float | None:
        """Return the mean length on the host of the steps that have kernels."""
        kernels = self.table("kernels", missing_ok=True)
        if kernels is None:
            return None
        return host_events.mean_step_us(self._steps(self.note), kernels)

    def _metadata(self) -> dict[str, Any]:
        """Read what the database holds in place of profiler_metadata.json, and the host's name."""
        metadata = {}
        rows = self._database.read("META_DATA", texts="name value").dropna()
        for name, value in rows.itertuples(index=False):
            if not name.startswith("SCHEMA_"):
                with suppress(ValueError, RecursionError, ReadError):
                    content = json.loads(value)
                    check_depth(self._database.path, [content])
                    metadata[name] = content
        host_name = _first_value(self._database.read("HOST_INFO", texts="hostName")["hostName"])
        if host_name is not None:
            metadata["host_name"] = host_name
        return metadata

    def _read_kernels(self, note: AddNote) -> pd.DataFrame | None:
        tasks = self._device_rows(note).tasks
        if tasks.empty:
            return None
        kernels = db_kernels.kernel_columns(tasks)
        kernels["step"] = db_host.kernel_steps(
            self._database, tasks["launchId"], self._operator_connections, self._steps(note)
        )
        kernels = pd.concat(
            [kernels, db_kernels.read_counters(self._database, self._strings, tasks["globalTaskId"])], axis=1
        )
        return finish_kernels(conform("kernels", kernels), note)

    def _read_launches(self, note: AddNote) -> pd.DataFrame | None:
        tasks = self._device_rows(note).tasks
        if tasks.empty:
            return None
        launchers = db_host.launchers(tasks["launchId"], self._host.table("keys", note), self._operator_connections)
        return host_events.launch_table(launchers)

    def _read_left_out(self, note: AddNote) -> pd.DataFrame | None:
        rows = self._device_rows(note)
        reasons = db_left_out.reasons(self._database, self._strings, rows.others, rows.tasks)
        faults = (rows.faulty["reason"], rows.faulty["duration_us"])
        return left_out.as_table(left_out.totals(faults, (reasons, rows.others["duration_us"])))

    def _read_wait_tasks(self, note: AddNote) -> pd.DataFrame | None:
        names = {"deviceId": "device", "streamId": "stream", "connectionId": "connection"}
        rows = self._device_rows(note)
        others, tasks = (table.rename(columns=names) for table in (rows.others, rows.tasks))
        others["type"] = self._strings(others["taskType"])
        if self._only_device is not None:
            others["device"] = others["device"].fillna(self._only_device)
        is_collective = tasks["taskType"].isin(["COMMUNICATION"]) & tasks["stream"].isna()
        return wait_tasks.read(others, tasks[~is_collective], tasks[is_collective], self._host.table("keys", note))

    def _from_analysis(self, name: str, *, exact: bool) -> pd.DataFrame | None:
        """Read a table of analysis.db. With `exact`, collectives take their start times from the kernels."""
        if self._analysis is None:
            return None
        rows = analysis_db.read_rows(name, self._analysis)
        if rows is None:
            return None
        if name == "step_trace":
            if self._has_lost_steps:
                return None  # The kernels give it.
            if self._only_device is None:
                return rows
            return rows.fillna({"device": self._only_device})
        kernels = None
        if exact and name == "collectives":
            kernels = self.table("kernels", missing_ok=True)
        table = communication.finish(name, rows, self.info(), kernels, self.note)
        if name == "collectives" and self._has_lost_steps:
            kernels = self.table("kernels", missing_ok=True)
            if kernels is not None:
                return step_ids.with_steps_of_kernels(table, kernels)
        return table

    @cached_property
    def _has_lost_steps(self) -> bool:
        """Whether the host has marks of steps that torch_npu has left out of its tables. If so, a note says it."""
        listed = self._database.read("STEP_TIME", "id")["id"]
        if not step_ids.may_lack_steps(listed, scheduled_steps(self._folder, self.note)):
            return False
        if step_ids.unlisted(derive_step_marks(self._steps(self.note)), listed).empty:
            return False
        self.note(step_ids.RENUMBERED.rewritten(tr))
        return True

    @cached_property
    def _strings(self) -> Lookup:
        return self._database.lookup("STRING_IDS", "id", "value")

    @cached_property
    def _operator_connections(self) -> pd.DataFrame:
        return db_host.operator_connections(self._database)

    def _read_host(self, note: AddNote) -> dict[str, pd.DataFrame | None]:
        """Read the `events`, and for each the `keys` by which the device's rows name it."""
        events = db_host.read_events(self._database, self._strings, note)
        db_host.link_backward_operators(events, self._operator_connections)
        keys = events[["id", "source_row", "connection"]]
        del events["source_row"], events["connection"]
        return {"events": None if events.empty else events, "keys": keys}

    def _read_steps(self, note: AddNote) -> pd.DataFrame:
        return db_host.read_steps(self._database, self._strings, note)

    @cached_property
    def _only_device(self) -> int | None:
        """The device for rows that do not name theirs, where there is only one."""
        return db_kernels.only_device(self._database)

    def _read_device_rows(self, note: AddNote) -> db_kernels.DeviceRows:
        rows = db_kernels.read_rows(self._database, self._strings, self._only_device)
        faults = left_out.totals((rows.faulty["reason"], rows.faulty["duration_us"]))
        left_out.note_damage(left_out.as_table(faults), note)
        return rows
