"""Tells an Nsight export from other files, and finds its processes."""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path

from npuprof_nb.readers.database_cache import cached
from npuprof_nb.readers.decode.database import Database, is_database
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions, refusing
from npuprof_nb.readers.formats.nsight.device import devices_of_processes
from npuprof_nb.readers.formats.nsight.reader import Nsight

# Beside StringIds, an export has at least one table whose name begins so.
_OWN_TABLES = ("CUPTI_ACTIVITY_", "NVTX_EVENTS", "TARGET_INFO_", "ANALYSIS_DETAILS", "OSRT_API")
_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_REPORT_MAGIC = b"NVIDIA Tegra Profiler"


def processes(database: Database) -> dict[int | None, int | None]:
    """Return the global process ids by rank.

    A lone process has no rank. Several take the number of their GPU, or their order where some share one.
    """
    first_device = _first_device_by_process(database)
    pids = sorted(first_device, key=lambda pid: (first_device[pid], pid))
    if not pids:
        return {None: None}
    if len(pids) == 1:
        return {None: pids[0]}
    if len(set(first_device.values())) == len(pids):
        return {first_device[pid]: pid for pid in pids}
    return dict(enumerate(pids))


def _first_device_by_process(database: Database) -> dict[int, int]:
    """Return the lowest number of a GPU on which each process ran kernels."""
    # Every `load` of the export asks for this, and it takes a pass over all kernels.
    pairs = cached(database, "nsight processes", lambda _: devices_of_processes(database))(lambda _: None)
    return dict(pairs.groupby("globalPid", as_index=False)["deviceId"].min().to_numpy("int64").tolist())


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return each process of an export. A report that was never exported is recognised, to say how to do that."""
    if file.suffix in _REPORT_SUFFIXES or head(file, len(_REPORT_MAGIC)) == _REPORT_MAGIC:
        export = ["nsys", "export", "--type", "sqlite", "--output", str(file.with_suffix(".sqlite")), str(file)]
        message = f"{file} is an Nsight report. Run `{shlex.join(export)}`, and load the result."
        return [DiscoveredProfile(file, refusing(message), obstacle="not exported")]
    if not is_database(file):
        return []
    database = Database(file)
    if not (database.has("StringIds") and any(table.startswith(_OWN_TABLES) for table in database.tables)):
        return []
    return [
        DiscoveredProfile(file, partial(Nsight, database, rank, pid), rank) for rank, pid in processes(database).items()
    ]


FORMAT = Format(description="an Nsight SQLite export", suffixes=(".sqlite", ".db", *_REPORT_SUFFIXES), in_file=in_file)
