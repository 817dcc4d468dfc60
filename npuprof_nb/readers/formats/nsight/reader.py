"""One process of an Nsight Systems SQLite export."""

from __future__ import annotations

from functools import cached_property, partial

import pandas as pd

from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import AddNote
from npuprof_nb.model.parts import SOME_COLUMNS, Part
from npuprof_nb.readers.build import host_events, left_out
from npuprof_nb.readers.build.gpu_kernels import link_kernels, unlinked_kernels
from npuprof_nb.readers.build.wait_calls import wait_calls
from npuprof_nb.readers.database_cache import Once, cached, is_large
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.formats.nsight import device, host
from npuprof_nb.readers.formats.nsight.process import Process
from npuprof_nb.readers.source import Source

# The kernels' columns that need none of the host's events. A GPU's kernels have no core.
_KNOWN_WITHOUT_HOST = ("device", "stream", "name", "type", "core", "kind", "category", "start_ns", "duration_us")


class Nsight(Source):
    """One process of an export."""

    def __init__(self, database: Database, rank: int | None, pid: int | None) -> None:
        super().__init__()
        self._database = database
        self._rank = rank
        self._process = Process(database, pid)
        self._device_rows = Once(partial(device.read_rows, self._process))
        self._linked = Once(self._link)
        self._gpus = cached(database, f"nsight {pid} gpus", self._read_gpus)
        self._events = cached(database, f"nsight {pid} events", partial(host.read_events, self._process))
        self._unlinked_kernels = cached(database, f"nsight {pid} unlinked kernels", self._read_unlinked_kernels)
        self._derived = {
            name: cached(database, f"nsight {pid} {name}", build)
            for name, build in (
                ("kernels", self._read_kernels),
                ("launches", self._read_launches),
                ("left_out", self._read_left_out),
                ("wait_calls", self._read_wait_calls),
            )
        }

    def info(self) -> Info:
        """Return the rank, and the name of the first GPU that has one."""
        return self._info

    @cached_property
    def _info(self) -> Info:
        name = next(iter(self._gpus(self.note)["name"]), None)
        return Info(path=self._database.path, format="nsight", backend="cuda", device=name, rank=self._rank)

    def read(self, name: str) -> pd.DataFrame | None:
        """Read a table, or return None if the export does not give it."""
        if name in self._derived:
            return self._derived[name](self.note)
        if name == "events" and len(events := self._events(self.note)):
            return events.drop(columns="correlation")
        return None

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read a part of a table. Some columns of a large export's kernels spare reading the host's events."""
        needs_no_host = name == "kernels" and part == SOME_COLUMNS and part.columns.issubset(_KNOWN_WITHOUT_HOST)
        if needs_no_host and is_large(self._database):
            return self._unlinked_kernels(self.note)
        return super().read_part(name, part)

    def recorded(self) -> set[str]:
        """Return ``host`` if the export has operators."""
        if (self._events(self.note)["kind"] == "operator").any():
            return {"host"}
        return set()

    def host_step_us(self) -> float | None:
        """Return the mean length on the host of the steps that have kernels."""
        events = self._events(self.note)
        kernels = self.table("kernels", missing_ok=True)
        if kernels is None:
            return None
        return host_events.mean_step_us(events, kernels)

    def _read_gpus(self, note: AddNote) -> pd.DataFrame:
        """Read the `name` of each GPU that ran a task."""
        name_of_gpu = self._database.lookup("TARGET_INFO_GPU", "id", "name")
        return name_of_gpu(self._device_rows(note).tasks["device"].drop_duplicates()).dropna().to_frame("name")

    def _link(self, note: AddNote) -> tuple[pd.DataFrame, pd.Series]:
        """Return the kernels, and the id of the call that launched each."""
        return link_kernels(self._device_rows(note).tasks, self._events(note), note)

    def _read_kernels(self, note: AddNote) -> pd.DataFrame | None:
        if self._device_rows(note).tasks.empty:
            return None
        kernels, _ = self._linked(note)
        return kernels

    def _read_unlinked_kernels(self, note: AddNote) -> pd.DataFrame | None:
        tasks = self._device_rows(note).tasks
        if tasks.empty:
            return None
        kernels = unlinked_kernels(tasks)
        return kernels.assign(core=pd.Series(index=kernels.index, dtype=TEXT))[list(_KNOWN_WITHOUT_HOST)]

    def _read_launches(self, note: AddNote) -> pd.DataFrame | None:
        if self._device_rows(note).tasks.empty:
            return None
        _, launchers = self._linked(note)
        return host_events.launch_table(launchers)

    def _read_left_out(self, note: AddNote) -> pd.DataFrame | None:
        return left_out.as_table(self._device_rows(note).faulty | device.never_read(self._process))

    def _read_wait_calls(self, note: AddNote) -> pd.DataFrame | None:
        waits = device.read_waits(self._process)
        if waits.empty:
            return None
        return wait_calls(waits, self._events(note))
