"""analysis.db, in which torch_npu keeps the step times, the collectives and the links."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.tables import conform
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.numbers import scaled_to_integers
from npuprof_nb.readers.formats.ascend.communication import ALL_TRANSPORTS, step_numbers
from npuprof_nb.readers.formats.ascend.csv_tables import finish_step_trace

# The columns that together identify a collective.
_KEYS = "step hccl_op_name group_name"
# These names are also those of the vendor's database of a whole job.
COMMUNICATION_NAMES = {
    "hccl_op_name": "name",
    "group_name": "group",
    "transit_size": "size",
    "elapse_time": "duration_us",
    "transit_time": "transit_us",
    "wait_time": "wait_us",
    "idle_time": "idle_us",
    "src_rank": "source_rank",
    "dst_rank": "target_rank",
    "transport_type": "transport",
    "bandwidth": "bandwidth_gb_s",
    "op_name": "sample",
}
STEP_TIME_NAMES = {
    "computing": "computing_us",
    "overlapped": "overlapped_us",
    "communication": "communication_us",
    "free": "free_us",
    "stage": "stage_us",
    "bubble": "bubble_us",
    "preparing": "preparing_us",
    "communication_not_overlapped": "exposed_communication_us",
}
_RANK_STEP_TIME_NAMES = STEP_TIME_NAMES | {
    "communication_not_overlapped_and_exclude_receive": "communication_not_overlapped_and_exclude_receive_us"
}


def read_rows(table: str, database: Database) -> pd.DataFrame | None:
    """Read a table, or return None where the database does not hold it.

    ``step_trace`` comes back finished. ``collectives`` and ``links`` are the rows that `communication.finish` takes.
    """
    if table == "step_trace" and database.has("StepTraceTime"):
        return _step_trace(database)
    if table == "collectives" and database.has("CommAnalyzerTime"):
        return _collectives(database)
    if table == "links" and database.has("CommAnalyzerMatrix"):
        return _links(database)
    return None


def _step_trace(database: Database) -> pd.DataFrame:
    rows = database.read("StepTraceTime", "deviceId", reals=" ".join(_RANK_STEP_TIME_NAMES), texts="step")
    rows = rows.rename(columns=_RANK_STEP_TIME_NAMES | {"deviceId": "device"})
    rows = rows.assign(step=step_numbers(rows["step"]))
    return finish_step_trace(conform("step_trace", rows))


def _collectives(database: Database) -> pd.DataFrame:
    rows = database.read(
        "CommAnalyzerTime", reals="start_timestamp elapse_time transit_time wait_time idle_time", texts=_KEYS
    )
    sizes = _sizes(database)
    rows = rows.merge(sizes, how="left")
    if len(sizes):  # Where any traffic was recorded, a collective without it moved nothing.
        rows = rows.fillna({"transit_size": 0.0})
    # The whole microseconds and their fraction are scaled apart, since a float cannot hold the nanoseconds.
    start_us = rows.pop("start_timestamp")
    rows["start_ns"] = scaled_to_integers(start_us // 1, 1) * 1000 + scaled_to_integers(start_us % 1, 1000)
    return rows.rename(columns=COMMUNICATION_NAMES)


def _sizes(database: Database) -> pd.DataFrame:
    """Return the `transit_size` of each collective, summed over its transports."""
    keys = _KEYS.split()
    traffic = database.read("CommAnalyzerBandwidth", reals="transit_size", texts=f"{_KEYS} transport_type")
    traffic = traffic[traffic["transport_type"].isin(ALL_TRANSPORTS)]
    # A transport's total is repeated for each packet size.
    traffic = traffic.drop_duplicates([*keys, "transport_type"])
    return traffic.groupby(keys, dropna=False)["transit_size"].sum().reset_index()


def _links(database: Database) -> pd.DataFrame:
    rows = database.read(
        "CommAnalyzerMatrix",
        "src_rank dst_rank",
        reals="transit_size transit_time bandwidth",
        texts=f"{_KEYS} transport_type op_name",
    )
    return rows.rename(columns=COMMUNICATION_NAMES)
