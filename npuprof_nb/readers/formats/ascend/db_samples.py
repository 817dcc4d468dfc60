"""The memory tables and sampled counters of an Ascend database."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import TEXT
from npuprof_nb.readers.decode.database import Database, Lookup

_TOTALS = {f"total{what.title()}": f"{what}_bytes" for what in ("allocated", "reserved", "active")}
# For each table: the counter's name, the columns that tell its series apart, and its metrics by column.
_COUNTERS = {
    "AICORE_FREQ": ("AI Core Freq", "", {"freq": "MHz"}),
    "HBM": ("HBM", "hbmId type", {"bandwidth": "B/s"}),
    "NPU_MEM": ("NPU MEM", "type", {"hbm": "HBM(B)", "ddr": "DDR(B)"}),
    "LLC": ("LLC", "llcId mode", {"hitRate": "Hit Rate", "throughput": "B/s"}),
    "ACC_PMU": (
        "Acc PMU",
        "accId",
        {name: name for name in ("readBwLevel", "writeBwLevel", "readOstLevel", "writeOstLevel")},
    ),
    "SOC_BANDWIDTH_LEVEL": ("SoC", "", {name: name for name in ("l2BufferBwLevel", "mataBwLevel")}),
}


def read(name: str, database: Database, strings: Lookup) -> pd.DataFrame | None:
    if name == "memory" and database.has("MEMORY_RECORD"):
        return _memory(database, strings)
    if name == "operator_memory" and database.has("OP_MEMORY"):
        return _operator_memory(database, strings)
    if name == "component_memory" and database.has("NPU_MODULE_MEM"):
        rows = database.read("NPU_MODULE_MEM", "deviceId moduleId timestampNs totalReserved")
        rows["component"] = database.lookup("ENUM_MODULE", "id", "name")(rows.pop("moduleId"))
        return rows.rename(columns={"deviceId": "device", "timestampNs": "time_ns"} | _TOTALS)
    return _counters(database, strings) if name == "counters" else None


def _memory(database: Database, strings: Lookup) -> pd.DataFrame:
    """As in memory_record.csv, the process's whole use of the device comes first, as the component APP."""
    rows = database.read("MEMORY_RECORD", f"deviceId component timestamp {' '.join(_TOTALS)}")
    rows["component"] = strings(rows["component"])
    whole = database.read("NPU_MEM", "deviceId type timestampNs hbm")
    whole = whole[strings(whole.pop("type")).isin(["app"])].rename(
        columns={"timestampNs": "timestamp", "hbm": "totalReserved"}
    )
    whole["component"] = pd.Series("APP", index=whole.index, dtype=TEXT)
    return pd.concat([whole, rows], ignore_index=True).rename(
        columns={"deviceId": "device", "timestamp": "time_ns"} | _TOTALS
    )


def _operator_memory(database: Database, strings: Lookup) -> pd.DataFrame:
    names = {"deviceId": "device", "size": "size_bytes", "allocationTime": "allocated_ns", "releaseTime": "released_ns"}
    names["activeReleaseTime"] = "active_released_ns"
    for when in ("allocation", "release"):
        names |= {f"{when}T{column[1:]}": f"{when}_total_{name}" for column, name in _TOTALS.items()}
    rows = database.read("OP_MEMORY", f"name {' '.join(names)}")
    return rows.assign(name=strings(rows["name"])).rename(columns=names)


def _counters(database: Database, strings: Lookup) -> pd.DataFrame | None:
    parts = []
    for table, (label, series, metrics) in _COUNTERS.items():
        rows = database.read(table, f"deviceId timestampNs {series}", reals=" ".join(metrics))
        name = pd.Series(label, index=rows.index, dtype=TEXT)
        for column in series.split():
            name += " " + (rows[column].astype(TEXT) if column.endswith("Id") else strings(rows[column])).fillna("")
        sample = pd.DataFrame({"device": rows["deviceId"], "name": name, "time_ns": rows["timestampNs"]})
        parts += [sample.assign(metric=metric, value=rows[column]) for column, metric in metrics.items() if len(rows)]
    return pd.concat(parts).sort_values("time_ns", kind="stable") if parts else None
