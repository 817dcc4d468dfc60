"""Collectives and links, from communication.json and communication_matrix.json or from analysis.db."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import ReadError
from npuprof_nb.info import Info
from npuprof_nb.readers.ascend_tables import finish_step_trace
from npuprof_nb.readers.database import Database
from npuprof_nb.readers.files import read_json
from npuprof_nb.readers.kernel_names import collective_type, map_distinct
from npuprof_nb.readers.layouts import Note
from npuprof_nb.readers.numbers import microseconds_to_ns, scaled_to_integers
from npuprof_nb.tables import INTEGER, TEXT, conform, to_series

FILES = {"collectives": "communication.json", "links": "communication_matrix.json"}
GROUP_RANKS = "Some links give ranks within their group, because profiler_metadata.json does not list its members."
_TIMES = {"duration_us": "Elapse", "transit_us": "Transit", "wait_us": "Wait", "idle_us": "Idle"}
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


def _operations(path: Path) -> Iterator[tuple[str, str, str | None, dict[str, Any]]]:
    for step, sections in read_json(path, parse_float=str).items():
        for operations in sections.values():
            for key, content in operations.items():
                name, _, group = key.partition("@")
                if name != "Total Op Info":
                    yield step, name, group or None, content


def read_file(table: str, path: Path) -> pd.DataFrame:
    """The rows of one of the JSON files, in the terms of analysis.db."""
    try:
        return _collectives_in(path) if table == "collectives" else _links_in(path)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ReadError(f"{path} is not laid out like {FILES[table]} ({error!r}). Export it again.") from error


def _collectives_in(path: Path) -> pd.DataFrame:
    rows = []
    for step, name, group, content in _operations(path):
        times, traffic = content["Communication Time Info"], content.get("Communication Bandwidth Info", {})
        sizes = [float(traffic[link]["Transit Size(MB)"]) for link in _ALL_TRANSPORTS if link in traffic]
        lengths = (times.get(f"{word} Time(ms)") for word in _TIMES.values())
        start = times.get("Start Timestamp(us)")
        rows.append((step, name, group, None if start is None else str(start), sum(sizes) if sizes else None, *lengths))
    frame = pd.DataFrame(rows, columns=["step", "name", "group", "start", "size", *_TIMES])
    frame["start_ns"] = to_series(microseconds_to_ns(pa.array(frame.pop("start").astype(TEXT), pa.string())))
    return frame.astype(dict.fromkeys(["size", *_TIMES], "float64"))


def _links_in(path: Path) -> pd.DataFrame:
    keys = ("Transport Type", "Transit Size(MB)", "Transit Time(ms)", "Bandwidth(GB/s)", "Op Name")
    rows = [
        (step, name, group, *map(int, pair.split("-")), *map(link.get, keys))
        for step, name, group, links in _operations(path)
        for pair, link in links.items()
    ]
    reals = ["size", "transit_us", "bandwidth_gb_s"]
    columns = ["step", "name", "group", "source_rank", "target_rank", "transport", *reals, "sample"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(reals, "float64"))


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
    return steps.astype(TEXT).str.extract(r"(\d{1,18})", expand=False).astype(INTEGER)


def finish(table: str, rows: pd.DataFrame, info: Info, kernels: pd.DataFrame | None, note: Note) -> pd.DataFrame:
    """Collectives or links in the kit's units, from rows in milliseconds and megabytes."""
    rows = rows.astype({"name": TEXT, "group": TEXT})
    rows = rows.assign(
        step=_step_numbers(rows["step"]),
        size_bytes=scaled_to_integers(rows["size"], _MB),
        **{column: rows[column] * 1000 for column in _TIMES if column in rows},
    ).drop(columns="size")
    known = info.metadata.get("parallel_group_info")
    groups = (
        {group_id(name): group for name, group in known.items() if isinstance(group, dict)}
        if isinstance(known, dict)
        else {}
    )
    rows["group_name"] = (
        rows["group"].map({id: str(group.get("group_name")) for id, group in groups.items()}).astype(TEXT)
    )
    return (
        _finish_collectives(rows, kernels, note)
        if table == "collectives"
        else _finish_links(rows, groups, info.rank, note)
    )


def _finish_collectives(rows: pd.DataFrame, kernels: pd.DataFrame | None, note: Note) -> pd.DataFrame:
    # Some releases record no transit for a large transfer, and count it as idle time instead.
    if (impossible := (rows["size_bytes"] > _MB + 1000 * _FASTEST_GB_S * rows["transit_us"]).fillna(False)).any():
        rows.loc[impossible, ["transit_us", "idle_us"]] = float("nan")
        note(
            f"{impossible.sum():,} collective(s) moved data in no time, "
            "so their transit and idle time are unknown. The links table has their rates."
        )
    if kernels is not None:  # These starts went through a float. The kernel of the same name has the exact one.
        named = kernels[kernels["kind"] == "communication"].drop_duplicates("name", keep=False).set_index("name")
        exact = named["start_ns"].reindex(rows["name"]).set_axis(rows.index)
        rows["start_ns"] = exact.where(((exact - rows["start_ns"]).abs() < 1000).fillna(False), rows["start_ns"])
    return rows.assign(type=map_distinct(rows["name"], collective_type)).sort_values("start_ns", kind="stable")


def _finish_links(rows: pd.DataFrame, groups: dict[str, Any], rank: int | None, note: Note) -> pd.DataFrame:
    """Only the totals: ``top1``, ``middle`` and the like are samples of the same traffic."""
    rows = rows.assign(family=rows["name"].str.replace(r"-(top\d+|middle|bottom\d+|total)$", "", regex=True))
    # The vendor cuts reduceScatter to "reduce". The samples name a whole operator.
    sample = (
        rows["sample"]
        .astype(TEXT)
        .replace("", pd.NA)
        .groupby([rows["family"], rows["group"]], dropna=False)
        .transform("first")
    )
    rows["type"] = map_distinct(sample.fillna(rows["family"]), collective_type)
    rows = rows[rows["name"].str.endswith("-total") | (rows["name"] == rows["family"])].drop(
        columns=["name", "family", "sample"]
    )
    members = pd.Series(
        {
            (id, local): member
            for id, group in groups.items()
            for local, member in enumerate(group.get("global_ranks") or [])
        },
        dtype=INTEGER,
    )
    if rank is not None and (~rows["group"].isin(list(groups)) & (rows["source_rank"] != rank)).any():
        note(GROUP_RANKS)
    for column in ("source_rank", "target_rank") if len(members) else ():
        overall = members.reindex(pd.MultiIndex.from_arrays([rows["group"], rows[column]])).set_axis(rows.index)
        rows[column] = overall.fillna(rows[column])
    return rows
