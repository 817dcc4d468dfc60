"""Collectives and links as the kit's tables, from the rows that `communication_json` or `analysis_db` has read.

Those rows have the kit's column names, but still the vendor's units: the `_us` columns hold milliseconds, and `size`
holds megabytes. `step` is still a label such as ``step3``, and `group` is CANN's number for the group.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import (
    INTEGER,
    Flags,
    Integers,
    Values,
    distinct_rows,
    factorized,
    listed,
    mapped,
    spelt,
    typed_frame,
    values_of,
)
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.model.vocabulary import collective_type
from npuprof_nb.readers.build.groups import group_id
from npuprof_nb.readers.decode.numbers import scaled_integers

TIME_COLUMNS = ("duration_us", "transit_us", "wait_us", "idle_us")
# Together these are all traffic: SDMA is the sum of HCCS, PCIE and SIO, which are listed beside it.
ALL_TRANSPORTS = ("SDMA", "RDMA")

_GROUP_RANKS = Note(
    "group_ranks",
    translatable("Some links give ranks within their group, because profiler_metadata.json does not list its members."),
)
_BYTES_PER_MB = 1e6  # In its communication files CANN means MB, and in its memory tables MiB.
_FASTEST_GB_S = 10_000  # Far above any interconnect
_FASTEST_BYTES_PER_US = 1000 * _FASTEST_GB_S
# An epoch time that went through a float is off by less than this.
_FLOAT_ERROR_NS = 1000
_STEP_NUMBER = re.compile(r"\d{1,18}")
_NO_STEP = -1

# What profiler_metadata.json says of each communication group, by `group_id`.
_Groups = dict[str, dict[str, Any]]
# A table that has yet to be made. A job has two of them for each rank, so pandas is called only once for each.
_Columns = dict[str, Values]


@cache
def family_of(name: str) -> str:
    """Return the name of an entry among the links without its suffix: ``allreduce`` for ``allreduce-top1``."""
    return re.sub(r"-(top\d+|middle|bottom\d+|total)$", "", name)


@cache
def is_total(name: str) -> bool:
    """Return whether an entry among the links is a total. ``top1``, ``middle`` and the like are samples of one."""
    return family_of(name) == name.removesuffix("-total")


def step_numbers(steps: pd.Series) -> pd.Series:
    """Return the number in each label such as ``step3``, or NA where there is none."""
    return pd.Series(_step_numbers(values_of(steps)), index=steps.index)


def _step_numbers(steps: Values) -> pd.arrays.IntegerArray:
    codes, labels = factorized(steps)
    # The code of NA is -1, which picks the last entry.
    numbers = np.array([*map(_first_number, listed(labels)), _NO_STEP], "int64")[codes]
    return pd.arrays.IntegerArray(numbers, numbers == _NO_STEP)


def _first_number(label: str) -> int:
    if digits := _STEP_NUMBER.search(label):
        return int(digits[0])
    return _NO_STEP


def finish(table: str, rows: pd.DataFrame, info: Info, kernels: pd.DataFrame | None, note: AddNote) -> pd.DataFrame:
    """Return the table ``collectives`` or ``links``, from rows in milliseconds and megabytes.

    Where `kernels` are given, collectives take their exact start times from them.
    """
    groups = _groups_by_id(info)
    columns = _in_the_kits_units({name: values_of(column) for name, column in rows.items()}, groups)
    if table == "collectives":
        columns = _finish_collectives(columns, kernels, note)
    else:
        columns = _finish_links(columns, groups, info.rank, note)
    return typed_frame(columns, TABLES[table].columns, len(columns["step"]))


def _groups_by_id(info: Info) -> _Groups:
    by_name = info.metadata.get("parallel_group_info")
    if not isinstance(by_name, dict):
        return {}
    return {group_id(name): group for name, group in by_name.items() if isinstance(group, dict)}


def _in_the_kits_units(rows: _Columns, groups: _Groups) -> _Columns:
    """Convert the times, sizes and steps, and add each group's name. The other columns are not copied."""
    columns = rows | {name: rows[name] * 1000 for name in TIME_COLUMNS if name in rows}
    columns["step"] = _step_numbers(rows["step"])
    columns["size_bytes"] = scaled_integers(columns.pop("size"), _BYTES_PER_MB)
    group_names = {id: str(group.get("group_name")) for id, group in groups.items()}
    columns["group_name"] = mapped(rows["group"], group_names.get)
    return columns


def _rows_at(columns: _Columns, positions: Integers) -> _Columns:
    """Return the rows at these positions. If those are all rows in their order, nothing is copied."""
    if np.array_equal(positions, np.arange(len(columns["step"]))):
        return columns
    return {name: values.take(positions) for name, values in columns.items()}


def _finish_collectives(rows: _Columns, kernels: pd.DataFrame | None, note: AddNote) -> _Columns:
    is_impossible = _has_impossible_transit(rows)
    if is_impossible.any():
        rows = rows | {name: np.where(is_impossible, np.nan, rows[name]) for name in ("transit_us", "idle_us")}
        text = tr_count(
            is_impossible.sum(),
            "{count:,} collective moved data in no time, so its transit and idle time are unknown. "
            "The links table has its rates.",
            "{count:,} collectives moved data in no time, so their transit and idle time are unknown. "
            "The links table has their rates.",
        )
        note(Note("transit_unknown", text))
    starts = rows["start_ns"] if kernels is None else _exact_starts(rows, kernels)
    rows = rows | {"start_ns": starts, "type": mapped(rows["name"], collective_type)}
    return _rows_at(rows, starts.argsort(kind="stable"))


def _has_impossible_transit(rows: _Columns) -> Flags:
    """Return which collectives moved over a megabyte more than any link could in their transit time.

    Some releases record no transit for a large transfer, and count it as idle time instead.
    """
    most_possible_bytes = _BYTES_PER_MB + _FASTEST_BYTES_PER_US * rows["transit_us"]
    size_bytes: pd.arrays.IntegerArray = rows["size_bytes"]
    return size_bytes.to_numpy("float64", na_value=np.nan) > most_possible_bytes


def _exact_starts(rows: _Columns, kernels: pd.DataFrame) -> Values:
    """Return the collectives' starts, which went through a float, mended by those of the kernels of the same name."""
    uniquely_named = kernels[kernels["kind"] == "communication"].drop_duplicates("name", keep=False)
    exact = uniquely_named.set_index("name")["start_ns"].reindex(rows["name"]).reset_index(drop=True)
    rough = pd.Series(rows["start_ns"])
    is_same_start = ((exact - rough).abs() < _FLOAT_ERROR_NS).fillna(False)
    return exact.where(is_same_start, rough).array


def _finish_links(rows: _Columns, groups: _Groups, rank: int | None, note: AddNote) -> _Columns:
    is_unnamed = pd.isna(rows["name"])
    if is_unnamed.any():
        # Only its name tells a total from a sample of the same traffic.
        text = tr_count(
            is_unnamed.sum(),
            "{count:,} link names no collective, and is left out.",
            "{count:,} links name no collective, and are left out.",
        )
        note(Note("links_left_out", text))
        rows = _rows_at(rows, np.flatnonzero(~is_unnamed))
    rows = _totals_with_types(rows)
    members = _members(groups)
    if rank is not None:
        # A source other than this rank may be counted within its group, which only the group's members can tell.
        _, sources = _distinct_values(rows, ["group", "source_rank"])
        groups_in_doubt = {group for group, source in sources if source not in (rank, None)}
        if not groups_in_doubt.issubset(members):
            note(_GROUP_RANKS.rewritten(tr))
    if members:
        rows = rows | {column: _global_ranks(rows, column, members) for column in ("source_rank", "target_rank")}
    return rows


def _members(groups: _Groups) -> dict[str, list[int]]:
    """Return the global ranks of each group that lists its members, by the group's id."""
    members = {}
    for id, group in groups.items():
        ranks = group.get("global_ranks")
        if isinstance(ranks, list) and ranks and all(isinstance(rank, int) for rank in ranks):
            members[id] = ranks
    return members


def _totals_with_types(rows: _Columns) -> _Columns:
    """Return only the totals among the links, each with its `type`. The samples repeat the same traffic."""
    numbers, entries = _distinct_values(rows, ["name", "group", "sample"])
    # The vendor cuts reduceScatter to "reduce". The samples name a whole operator.
    operators: dict[tuple[str, str], str] = {}
    for name, group, sample in entries:
        if isinstance(sample, str) and sample:
            operators.setdefault((family_of(name), str(group)), sample)
    types = []
    for name, group, _ in entries:
        family = family_of(name)
        types.append(collective_type(operators.get((family, str(group)), family)))
    entry_is_total = np.array([is_total(name) for name, _, _ in entries], bool)
    totals = np.flatnonzero(entry_is_total[numbers])
    kept = {name: values for name, values in rows.items() if name not in ("name", "sample")}
    return _rows_at(kept, totals) | {"type": spelt(types, numbers[totals])}


def _global_ranks(rows: _Columns, column: str, members: dict[str, list[int]]) -> pd.arrays.IntegerArray:
    """Return a column of ranks within groups as ranks of the job. One that `members` lacks stays as it is."""
    numbers, ends = _distinct_values(rows, ["group", column])
    ranks = []
    for group, rank in ends:
        is_listed = rank is not None and 0 <= rank < len(members.get(group, ()))
        ranks.append(members[group][rank] if is_listed else rank)
    return pd.array(ranks, INTEGER).take(numbers)


def _distinct_values(rows: _Columns, columns: list[str]) -> tuple[Integers, list[tuple[Any, ...]]]:
    """Return each row's place among the distinct combinations of these columns' values, and those combinations."""
    numbers, first_rows = distinct_rows(rows[column] for column in columns)
    values = [listed(rows[column].take(first_rows)) for column in columns]
    return numbers, list(zip(*values, strict=True))
