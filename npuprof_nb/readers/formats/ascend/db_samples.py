"""The memory tables and sampled counters of an Ascend database."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.model.columns import TEXT
from npuprof_nb.readers.decode.database import Database, Lookup

_TOTALS = {"totalAllocated": "allocated_bytes", "totalReserved": "reserved_bytes", "totalActive": "active_bytes"}
_OPERATOR_MEMORY_NAMES = {
    "deviceId": "device",
    "size": "size_bytes",
    "allocationTime": "allocated_ns",
    "releaseTime": "released_ns",
    "activeReleaseTime": "active_released_ns",
    "allocationTotalAllocated": "allocation_total_allocated_bytes",
    "allocationTotalReserved": "allocation_total_reserved_bytes",
    "allocationTotalActive": "allocation_total_active_bytes",
    "releaseTotalAllocated": "release_total_allocated_bytes",
    "releaseTotalReserved": "release_total_reserved_bytes",
    "releaseTotalActive": "release_total_active_bytes",
}


@dataclass(frozen=True)
class _Counter:
    """One table of samples.

    Attributes
    ----------
    name
        The counter's name in the kit.
    metrics
        The metric that each column holds.
    series_columns
        The columns that tell its series apart. Their values are added to the name.
    """

    table: str
    name: str
    metrics: dict[str, str]
    series_columns: tuple[str, ...] = ()


def _named_as_they_are(*columns: str) -> dict[str, str]:
    return {column: column for column in columns}


_COUNTERS = (
    _Counter("AICORE_FREQ", "AI Core Freq", {"freq": "MHz"}),
    _Counter("HBM", "HBM", {"bandwidth": "B/s"}, ("hbmId", "type")),
    _Counter("NPU_MEM", "NPU MEM", {"hbm": "HBM(B)", "ddr": "DDR(B)"}, ("type",)),
    _Counter("LLC", "LLC", {"hitRate": "Hit Rate", "throughput": "B/s"}, ("llcId", "mode")),
    _Counter(
        "ACC_PMU",
        "Acc PMU",
        _named_as_they_are("readBwLevel", "writeBwLevel", "readOstLevel", "writeOstLevel"),
        ("accId",),
    ),
    _Counter("SOC_BANDWIDTH_LEVEL", "SoC", _named_as_they_are("l2BufferBwLevel", "mataBwLevel")),
)


def read(name: str, database: Database, strings: Lookup) -> pd.DataFrame | None:
    """Read one of the memory tables or the counters. Return None for any other table, or one that was not recorded."""
    if name == "memory" and database.has("MEMORY_RECORD"):
        return _memory(database, strings)
    if name == "operator_memory" and database.has("OP_MEMORY"):
        return _operator_memory(database, strings)
    if name == "component_memory" and database.has("NPU_MODULE_MEM"):
        return _component_memory(database)
    if name == "counters":
        return _counters(database, strings)
    return None


def _memory(database: Database, strings: Lookup) -> pd.DataFrame:
    """Read the memory records. As in memory_record.csv, those of the component APP come first."""
    records = database.read("MEMORY_RECORD", f"deviceId component timestamp {' '.join(_TOTALS)}")
    records["component"] = strings(records["component"])
    rows = pd.concat([_process_memory(database, strings), records], ignore_index=True)
    return rows.rename(columns={"deviceId": "device", "timestamp": "time_ns"} | _TOTALS)


def _process_memory(database: Database, strings: Lookup) -> pd.DataFrame:
    """Read the process's whole use of the device, as the component APP with the columns of MEMORY_RECORD."""
    rows = database.read("NPU_MEM", "deviceId type timestampNs hbm")
    is_of_process = strings(rows.pop("type")).isin(["app"])
    rows = rows[is_of_process].rename(columns={"timestampNs": "timestamp", "hbm": "totalReserved"})
    rows["component"] = pd.Series("APP", index=rows.index, dtype=TEXT)
    return rows


def _operator_memory(database: Database, strings: Lookup) -> pd.DataFrame:
    rows = database.read("OP_MEMORY", f"name {' '.join(_OPERATOR_MEMORY_NAMES)}")
    return rows.assign(name=strings(rows["name"])).rename(columns=_OPERATOR_MEMORY_NAMES)


def _component_memory(database: Database) -> pd.DataFrame:
    rows = database.read("NPU_MODULE_MEM", "deviceId moduleId timestampNs totalReserved")
    module_names = database.lookup("ENUM_MODULE", "id", "name")
    rows["component"] = module_names(rows.pop("moduleId"))
    return rows.rename(columns={"deviceId": "device", "timestampNs": "time_ns"} | _TOTALS)


def _counters(database: Database, strings: Lookup) -> pd.DataFrame | None:
    """Read one row for each metric of each sample, in order of time, or return None if there are no samples."""
    parts = []
    for counter in _COUNTERS:
        integers = " ".join(["deviceId", "timestampNs", *counter.series_columns])
        rows = database.read(counter.table, integers, reals=" ".join(counter.metrics))
        if rows.empty:
            continue
        names = _series_names(counter, rows, strings)
        samples = pd.DataFrame({"device": rows["deviceId"], "name": names, "time_ns": rows["timestampNs"]})
        parts += [samples.assign(metric=metric, value=rows[column]) for column, metric in counter.metrics.items()]
    if not parts:
        return None
    return pd.concat(parts).sort_values("time_ns", kind="stable")


def _series_names(counter: _Counter, rows: pd.DataFrame, strings: Lookup) -> pd.Series:
    """Return the name of each sample's series, such as ``HBM 0 read``."""
    names = pd.Series(counter.name, index=rows.index, dtype=TEXT)
    for column in counter.series_columns:
        if column.endswith("Id"):  # A number in its own right. The other columns hold the ids of strings.
            names += " " + rows[column].astype(TEXT).fillna("")
        else:
            names += " " + strings(rows[column]).fillna("")
    return names
