"""Collectives and links, from communication.json and communication_matrix.json or from analysis.db."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import astuple

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, coded, distinct_rows, map_distinct, to_frame
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import conform
from npuprof_nb.model.vocabulary import collective_type
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.files import decode_json
from npuprof_nb.readers.decode.numbers import microseconds_to_ns, scaled_to_integers
from npuprof_nb.readers.formats.ascend.csv_tables import finish_step_trace

FILES = {"collectives": "communication.json", "links": "communication_matrix.json"}
_GROUP_RANKS = Note(
    "group_ranks", "Some links give ranks within their group, because profiler_metadata.json does not list its members."
)
_TIMES = ("duration_us", "transit_us", "wait_us", "idle_us")
_KEYS = dict.fromkeys(["step", "name", "group"], pa.string())
# SDMA is the sum of HCCS, PCIE and SIO, which are listed beside it.
_ALL_TRANSPORTS = ("SDMA", "RDMA")
_MB = 1e6
_FASTEST_GB_S = 10_000  # Far above any interconnect


def group_id(name: str) -> str:
    """The number by which CANN's files know a communication group: two 32-bit polynomial hashes of its name."""
    high = low = 0
    for character in name:
        high, low = (high * 29 + ord(character)) % 2**32, (low * 131 + ord(character)) % 2**32
    return str(high << 32 | low)


class _Times(msgspec.Struct, gc=False):
    start: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"null"), name="Start Timestamp(us)")
    duration_us: float | None = msgspec.field(default=None, name="Elapse Time(ms)")
    transit_us: float | None = msgspec.field(default=None, name="Transit Time(ms)")
    wait_us: float | None = msgspec.field(default=None, name="Wait Time(ms)")
    idle_us: float | None = msgspec.field(default=None, name="Idle Time(ms)")


class _Link(msgspec.Struct, gc=False):
    transport: str | None = msgspec.field(default=None, name="Transport Type")
    size: float | None = msgspec.field(default=None, name="Transit Size(MB)")
    transit_us: float | None = msgspec.field(default=None, name="Transit Time(ms)")
    bandwidth_gb_s: float | None = msgspec.field(default=None, name="Bandwidth(GB/s)")
    sample: str | None = msgspec.field(default=None, name="Op Name")


class _Collective(msgspec.Struct, gc=False):
    times: _Times = msgspec.field(name="Communication Time Info")
    traffic: dict[str, _Link] = msgspec.field(default_factory=dict, name="Communication Bandwidth Info")


def _operations(path: Path, layout: Any) -> Iterator[tuple[str, str, str | None, Any]]:
    for step, sections in decode_json(path, dict[str, dict[str, dict[str, layout]]]).items():
        for operations in sections.values():
            for key, content in operations.items():
                name, _, group = key.partition("@")
                if name != "Total Op Info":
                    yield step, name, group or None, content


def read_file(table: str, path: Path) -> pd.DataFrame:
    """The rows of one of the JSON files, in the terms of analysis.db."""
    try:
        return _collectives_in(path) if table == "collectives" else _links_in(path)
    except (TypeError, ValueError) as error:
        raise ReadError(f"{path} is not laid out like {FILES[table]} ({error}). Export it again.") from error


def _frame(rows: list[tuple[Any, ...]], **types: pa.DataType) -> pa.Table:
    return pa.Table.from_batches([pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(types)))])


def _collectives_in(path: Path) -> pd.DataFrame:
    rows = []
    for step, name, group, content in _operations(path, _Collective):
        sizes = [content.traffic[link].size or 0 for link in _ALL_TRANSPORTS if link in content.traffic]
        start, *lengths = astuple(content.times)
        text = bytes(start).decode().strip('" ')
        rows.append((step, name, group, None if text == "null" else text, sum(sizes) if sizes else None, *lengths))
    table = _frame(rows, **_KEYS, start_ns=pa.string(), **dict.fromkeys(["size", *_TIMES], pa.float64()))
    return to_frame(table.set_column(len(_KEYS), "start_ns", microseconds_to_ns(table["start_ns"])))


def _links_in(path: Path) -> pd.DataFrame:
    """Of the samples, which only tell the type, the first link of the first of each family is enough."""
    rows, sampled = [], set()
    for step, name, group, links in _operations(path, dict[str, _Link]):
        pairs = list(links.items())
        if (family := _family(name)) not in (name, name.removesuffix("-total")):
            pairs = [] if (family, group) in sampled else [pair for pair in pairs if pair[1].sample][:1]
            sampled.update([(family, group)] * len(pairs))
        rows += [(step, name, group, *map(int, pair.split("-")), *astuple(link)) for pair, link in pairs]
    ends, reals = dict.fromkeys(["source_rank", "target_rank"], pa.int64()), ["size", "transit_us", "bandwidth_gb_s"]
    return to_frame(
        _frame(rows, **_KEYS, **ends, transport=pa.string(), **dict.fromkeys(reals, pa.float64()), sample=pa.string())
    )


@cache
def _family(name: str) -> str:
    """``allreduce`` from ``allreduce-top1``."""
    return re.sub(r"-(top\d+|middle|bottom\d+|total)$", "", name)


def read_analysis(table: str, database: Database) -> pd.DataFrame | None:
    """step_trace, or the rows for `finish`, from analysis.db."""
    names = {"hccl_op_name": "name", "group_name": "group", "transit_size": "size", "elapse_time": "duration_us"}
    names |= {f"{word}_time": f"{word}_us" for word in ("transit", "wait", "idle")}
    keys = "step hccl_op_name group_name"
    if table == "step_trace" and database.has("StepTraceTime"):
        return _step_trace(database)
    if table == "collectives" and database.has("CommAnalyzerTime"):
        times = database.read(
            "CommAnalyzerTime", reals="start_timestamp elapse_time transit_time wait_time idle_time", texts=keys
        )
        traffic = database.read("CommAnalyzerBandwidth", reals="transit_size", texts=f"{keys} transport_type")
        # A transport's total is repeated for each packet size.
        traffic = traffic[traffic["transport_type"].isin(_ALL_TRANSPORTS)].drop_duplicates(
            [*keys.split(), "transport_type"]
        )
        sizes = traffic.groupby(keys.split(), dropna=False)["transit_size"].sum().reset_index()
        times = times.merge(sizes, how="left").fillna({"transit_size": 0.0} if len(traffic) else {})
        start = times.pop("start_timestamp")
        times["start_ns"] = scaled_to_integers(start // 1, 1) * 1000 + scaled_to_integers(start % 1, 1000)
        return times.rename(columns=names)
    if table == "links" and database.has("CommAnalyzerMatrix"):
        reals, texts = "transit_size transit_time bandwidth", f"{keys} transport_type op_name"
        names |= {"src_rank": "source_rank", "dst_rank": "target_rank", "transport_type": "transport"}
        names |= {"bandwidth": "bandwidth_gb_s", "op_name": "sample"}
        return database.read("CommAnalyzerMatrix", "src_rank dst_rank", reals=reals, texts=texts).rename(columns=names)
    return None


def _step_trace(database: Database) -> pd.DataFrame:
    times = "computing overlapped communication free stage bubble preparing"
    times += " communication_not_overlapped_and_exclude_receive"
    rows = database.read("StepTraceTime", "deviceId", reals=f"{times} communication_not_overlapped", texts="step")
    names = {name: f"{name}_us" for name in times.split()}
    rows = rows.rename(
        columns=names | {"communication_not_overlapped": "exposed_communication_us", "deviceId": "device"}
    )
    return finish_step_trace(conform("step_trace", rows.assign(step=_step_numbers(rows["step"]))), lambda _: None)


def _step_numbers(steps: pd.Series) -> pd.Series:
    codes, labels = pd.factorize(steps)
    numbers = [int(found[0]) if (found := re.search(r"\d{1,18}", label)) else None for label in labels.tolist()]
    return pd.Series(pd.array(numbers, INTEGER).take(codes, allow_fill=True), index=steps.index)


def finish(table: str, rows: pd.DataFrame, info: Info, kernels: pd.DataFrame | None, note: AddNote) -> pd.DataFrame:
    """Collectives or links in the kit's units, from rows in milliseconds and megabytes."""
    known = info.metadata.get("parallel_group_info")
    listed = known.items() if isinstance(known, dict) else ()
    groups = {group_id(name): group for name, group in listed if isinstance(group, dict)}
    columns = dict(rows.items()) | {column: rows[column].to_numpy() * 1000 for column in _TIMES if column in rows}
    columns |= {
        "step": _step_numbers(rows["step"]),
        "size_bytes": scaled_to_integers(columns.pop("size"), _MB),
        "group_name": map_distinct(
            rows["group"], {id: str(group.get("group_name")) for id, group in groups.items()}.get
        ),
    }
    rows = pd.DataFrame(columns, copy=False)
    if table == "collectives":
        return _finish_collectives(rows, kernels, note)
    return _finish_links(rows, groups, info.rank, note)


def _finish_collectives(rows: pd.DataFrame, kernels: pd.DataFrame | None, note: AddNote) -> pd.DataFrame:
    # Some releases record no transit for a large transfer, and count it as idle time instead.
    if (impossible := (rows["size_bytes"] > _MB + 1000 * _FASTEST_GB_S * rows["transit_us"]).fillna(False)).any():
        rows.loc[impossible, ["transit_us", "idle_us"]] = float("nan")
        note(
            Note(
                "transit_unknown",
                f"{impossible.sum():,} collective(s) moved data in no time, "
                "so their transit and idle time are unknown. The links table has their rates.",
            )
        )
    if kernels is not None:  # These starts went through a float. The kernel of the same name has the exact one.
        named = kernels[kernels["kind"] == "communication"].drop_duplicates("name", keep=False).set_index("name")
        exact = named["start_ns"].reindex(rows["name"]).set_axis(rows.index)
        rows["start_ns"] = exact.where(((exact - rows["start_ns"]).abs() < 1000).fillna(False), rows["start_ns"])
    return rows.assign(type=map_distinct(rows["name"], collective_type)).sort_values("start_ns", kind="stable")


def _finish_links(rows: pd.DataFrame, groups: dict[str, Any], rank: int | None, note: AddNote) -> pd.DataFrame:
    """Only the totals: ``top1``, ``middle`` and the like are samples of the same traffic."""
    numbers, first = distinct_rows(rows[column] for column in ("name", "group", "sample"))
    kinds = list(zip(*(rows[column].array.take(first).tolist() for column in ("name", "group", "sample")), strict=True))
    # The vendor cuts reduceScatter to "reduce". The samples name a whole operator.
    samples = {
        (_family(name), str(group)): sample
        for name, group, sample in reversed(kinds)
        if isinstance(sample, str) and sample
    }
    types = [collective_type(samples.get((_family(name), str(group)), _family(name))) for name, group, _ in kinds]
    is_total = np.array([_family(name) == name.removesuffix("-total") for name, _, _ in kinds], bool)
    rows = rows.drop(columns=["name", "sample"]).assign(type=coded(types, numbers))[is_total[numbers]]
    members = {
        (id, local): member
        for id, group in groups.items()
        for local, member in enumerate(group.get("global_ranks") or [])
    }
    if rank is not None and not rows["group"][rows["source_rank"] != rank].isin(list(groups)).all():
        note(_GROUP_RANKS)
    for column in ("source_rank", "target_rank") if members else ():
        numbers, first = distinct_rows([rows["group"], rows[column]])
        ends = zip(rows["group"].array.take(first).tolist(), rows[column].array.take(first).tolist(), strict=True)
        rows[column] = pd.array([members.get(end, end[1]) for end in ends], INTEGER).take(numbers)
    return rows
