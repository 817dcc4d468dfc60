"""The files that ``msprof-analyze cluster`` writes, as tables of all ranks with a column `rank`.

It writes a CSV and two JSON files for ranks that were exported as text, and else one database. In both, the ends of a
link are global ranks, and totals stand among the rows that they sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, TEXT, as_text
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.files import decode_json
from npuprof_nb.readers.decode.layouts import Field, Layout, read_layout
from npuprof_nb.readers.decode.numbers import scaled_to_integers
from npuprof_nb.readers.formats.ascend.analysis_db import COMMUNICATION_NAMES, STEP_TIME_NAMES
from npuprof_nb.readers.formats.ascend.communication import ALL_TRANSPORTS, TIME_COLUMNS, step_numbers
from npuprof_nb.readers.formats.ascend.communication_json import Link, total_size
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS

# A row's type is ``rank`` or ``stage``. Its index is the rank, or the ranks of the stage as ``(0, 1)``.
STEP_LAYOUT = Layout(
    "cluster_step_trace_time",
    {
        **LAYOUTS["step_trace"].fields,
        "type": Field("Type", required=True),
        "index": Field("Index", required=True),
        "dp_index": Field("DP Index"),
        "pp_index": Field("PP Index"),
        "tp_index": Field("TP Index"),
    },
)
PARALLEL_INDICES = ["dp_index", "pp_index", "tp_index"]

# The database's table for each of the kit's, under its present name and under its earlier one.
DATABASE_TABLES = {
    "step_trace": ("ClusterStepTraceTime",),
    "collectives": ("ClusterCommunicationTime", "ClusterCommAnalyzerTime"),
    "links": ("ClusterCommunicationMatrix", "ClusterCommAnalyzerMatrix"),
}
_TRAFFIC_TABLES = ("ClusterCommunicationBandwidth", "ClusterCommAnalyzerBandwidth")
_TOTAL = "Total Op Info"
_NO_TOTAL = f"hccl_op_name NOT LIKE '{_TOTAL}%'"
_KEYS = "step hccl_op_name group_name"
_DATABASE_NAMES = COMMUNICATION_NAMES | {
    "rank_id": "rank",
    "start_timestamp": "start_us",
    "elapsed_time": "duration_us",
}
_JSON_KEY_COLUMNS = dict.fromkeys(["step", "name", "group"], TEXT)
_JSON_COLLECTIVE_COLUMNS = {
    **_JSON_KEY_COLUMNS,
    "rank": INTEGER,
    **dict.fromkeys(["size", "start_us", *TIME_COLUMNS], "float64"),
}
_JSON_LINK_COLUMNS = {
    **_JSON_KEY_COLUMNS,
    **dict.fromkeys(["source_rank", "target_rank"], INTEGER),
    # The fields of `Link`, in their order
    "transport": TEXT,
    **dict.fromkeys(["size", "transit_us", "bandwidth_gb_s"], "float64"),
    "sample": TEXT,
}


class _Times(msgspec.Struct, gc=False):
    """The start of one rank's part in a collective, and then `TIME_COLUMNS` in their order."""

    start_us: float | None = msgspec.field(default=None, name="Start Timestamp(us)")
    duration: float | None = msgspec.field(default=None, name="Elapse Time(ms)")
    transit: float | None = msgspec.field(default=None, name="Transit Time(ms)")
    wait: float | None = msgspec.field(default=None, name="Wait Time(ms)")
    idle: float | None = msgspec.field(default=None, name="Idle Time(ms)")


class _Member(msgspec.Struct, gc=False):
    """One rank's part in a collective."""

    times: _Times = msgspec.field(name="Communication Time Info")
    traffic: dict[str, Link] = msgspec.field(default_factory=dict, name="Communication Bandwidth Info")


def read_text(table: str, path: Path, note: AddNote, encoding: str | None) -> pd.DataFrame:
    """Read the text file that holds a table.

    ``step_trace`` has the columns of `STEP_LAYOUT`. The other two are the rows that `communication.finish` takes.
    """
    if table == "step_trace":
        return read_layout(path, STEP_LAYOUT, note, encoding)
    try:
        if table == "collectives":
            return _with_start_ns(_typed(_members_in(path), _JSON_COLLECTIVE_COLUMNS))
        return _owned_by_senders(_typed(_links_in(path), _JSON_LINK_COLUMNS))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ReadError(f"{path} is not laid out as msprof-analyze writes it ({error}). Export it again.") from error


def _entries(path: Path, layout: Any) -> Iterator[tuple[tuple[str, str, str | None], str, Any]]:
    """Yield the step, name and group of each entry, then its rank or link, and its content as the type `layout`.

    Both files hold sets of ranks, which hold steps, which hold ``name@group``, which hold the entries.
    """
    for steps in decode_json(path, dict[str, dict[str, dict[str, dict[str, layout]]]]).values():
        for step, operators in steps.items():
            for key, entries in operators.items():
                name, _, group = key.partition("@")
                if name != _TOTAL:
                    for whose, content in entries.items():
                        yield (step, name, group or None), whose, content


def _members_in(path: Path) -> Iterator[tuple[Any, ...]]:
    for keys, rank, member in _entries(path, _Member):
        yield *keys, int(rank), total_size(member.traffic), *msgspec.structs.astuple(member.times)


def _links_in(path: Path) -> Iterator[tuple[Any, ...]]:
    for keys, ends, link in _entries(path, Link):
        source, target = ends.split("-")
        yield *keys, int(source), int(target), *msgspec.structs.astuple(link)


def _typed(rows: Iterator[tuple[Any, ...]], dtypes: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(dtypes)).astype(dtypes)


def _with_start_ns(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert `start_us`. Its whole part and its fraction are scaled apart, since no float holds the nanoseconds."""
    start_us = rows["start_us"]
    start_ns = scaled_to_integers(start_us // 1, 1) * 1000 + scaled_to_integers(start_us % 1, 1000)
    return rows.drop(columns="start_us").assign(start_ns=start_ns)


def _owned_by_senders(links: pd.DataFrame) -> pd.DataFrame:
    """Give each link to the rank that sent, since the files do not keep which rank reported it."""
    return links.assign(rank=links["source_rank"])


def read_database(table: str, database: Database) -> pd.DataFrame | None:
    """Read a table as `read_text` gives it, or return None where the database does not hold it."""
    name = next(filter(database.has, DATABASE_TABLES[table]), None)
    if name is None:
        return None
    if table == "step_trace":
        return _database_steps(database, name)
    if table == "collectives":
        return _database_collectives(database, name)
    rows = database.read(
        name,
        "src_rank dst_rank",
        reals="transit_size transit_time bandwidth",
        texts=f"{_KEYS} transport_type op_name",
        where=_NO_TOTAL,
    )
    return _owned_by_senders(rows.rename(columns=_DATABASE_NAMES))


def _database_steps(database: Database, name: str) -> pd.DataFrame:
    rows = database.read(name, " ".join(PARALLEL_INDICES), reals=" ".join(STEP_TIME_NAMES), texts="step type index")
    if not rows[PARALLEL_INDICES].any(axis=None):  # Where the layout is unknown, the vendor fills in zeros.
        rows = rows.drop(columns=PARALLEL_INDICES)
    return rows.rename(columns=STEP_TIME_NAMES).assign(step=step_numbers(rows["step"]))


def _database_collectives(database: Database, name: str) -> pd.DataFrame:
    times = "start_timestamp elapsed_time transit_time wait_time idle_time"
    rows = database.read(name, "rank_id", reals=times, texts=_KEYS, where=_NO_TOTAL)
    keys = ["rank_id", *_KEYS.split()]
    traffic_table = next(filter(database.has, _TRAFFIC_TABLES), _TRAFFIC_TABLES[0])
    traffic = database.read(traffic_table, "rank_id", reals="transit_size", texts=f"{_KEYS} band_type", where=_NO_TOTAL)
    # A transport's total is repeated for each packet size.
    traffic = traffic[as_text(traffic["band_type"]).isin(ALL_TRANSPORTS)].drop_duplicates([*keys, "band_type"])
    sizes = traffic.groupby(keys, dropna=False)["transit_size"].sum().reset_index()
    rows = rows.merge(sizes, how="left")
    if len(sizes):  # Where any traffic was recorded, a collective without it moved nothing.
        rows = rows.fillna({"transit_size": 0.0})
    return _with_start_ns(rows.rename(columns=_DATABASE_NAMES))
