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

from npuprof_nb.model.columns import INTEGER, Integers, coded, distinct_rows, map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.vocabulary import collective_type
from npuprof_nb.readers.build.groups import group_id
from npuprof_nb.readers.decode.numbers import scaled_to_integers

TIME_COLUMNS = ("duration_us", "transit_us", "wait_us", "idle_us")
# Together these are all traffic: SDMA is the sum of HCCS, PCIE and SIO, which are listed beside it.
ALL_TRANSPORTS = ("SDMA", "RDMA")

_GROUP_RANKS = Note(
    "group_ranks", "Some links give ranks within their group, because profiler_metadata.json does not list its members."
)
_BYTES_PER_MB = 1e6  # In its communication files CANN means MB, and in its memory tables MiB.
_FASTEST_GB_S = 10_000  # Far above any interconnect
_FASTEST_BYTES_PER_US = 1000 * _FASTEST_GB_S
# An epoch time that went through a float is off by less than this.
_FLOAT_ERROR_NS = 1000

# What profiler_metadata.json says of each communication group, by `group_id`.
_Groups = dict[str, dict[str, Any]]


@cache
def family_of(name: str) -> str:
    """Return the name of an entry among the links without its suffix: ``allreduce`` for ``allreduce-top1``."""
    return re.sub(r"-(top\d+|middle|bottom\d+|total)$", "", name)


def is_total(name: str) -> bool:
    """Return whether an entry among the links is a total. ``top1``, ``middle`` and the like are samples of one."""
    return family_of(name) == name.removesuffix("-total")


def step_numbers(steps: pd.Series) -> pd.Series:
    """Return the number in each label such as ``step3``, or NA where there is none."""
    codes, labels = pd.factorize(steps)
    numbers = pd.array([_first_number(label) for label in labels.tolist()], INTEGER)
    return pd.Series(numbers.take(codes, allow_fill=True), index=steps.index)


def _first_number(label: str) -> int | None:
    if digits := re.search(r"\d{1,18}", label):
        return int(digits[0])
    return None


def finish(table: str, rows: pd.DataFrame, info: Info, kernels: pd.DataFrame | None, note: AddNote) -> pd.DataFrame:
    """Return the table ``collectives`` or ``links``, from rows in milliseconds and megabytes.

    Where `kernels` are given, collectives take their exact start times from them.
    """
    groups = _groups_by_id(info)
    rows = _in_the_kits_units(rows, groups)
    if table == "collectives":
        return _finish_collectives(rows, kernels, note)
    return _finish_links(rows, groups, info.rank, note)


def _groups_by_id(info: Info) -> _Groups:
    by_name = info.metadata.get("parallel_group_info")
    if not isinstance(by_name, dict):
        return {}
    return {group_id(name): group for name, group in by_name.items() if isinstance(group, dict)}


def _in_the_kits_units(rows: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """Convert the times, sizes and steps, and add each group's name. The other columns are not copied."""
    columns = dict(rows.items())
    for column in TIME_COLUMNS:
        if column in rows:
            columns[column] = rows[column].to_numpy() * 1000
    columns["step"] = step_numbers(rows["step"])
    columns["size_bytes"] = scaled_to_integers(columns.pop("size"), _BYTES_PER_MB)
    group_names = {id: str(group.get("group_name")) for id, group in groups.items()}
    columns["group_name"] = map_distinct(rows["group"], group_names.get)
    return pd.DataFrame(columns, copy=False)


def _finish_collectives(rows: pd.DataFrame, kernels: pd.DataFrame | None, note: AddNote) -> pd.DataFrame:
    is_impossible = _has_impossible_transit(rows)
    if is_impossible.any():
        rows.loc[is_impossible, ["transit_us", "idle_us"]] = float("nan")
        text = (
            f"{is_impossible.sum():,} collective(s) moved data in no time, "
            "so their transit and idle time are unknown. The links table has their rates."
        )
        note(Note("transit_unknown", text))
    if kernels is not None:
        rows["start_ns"] = _exact_starts(rows, kernels)
    return rows.assign(type=map_distinct(rows["name"], collective_type)).sort_values("start_ns", kind="stable")


def _has_impossible_transit(rows: pd.DataFrame) -> pd.Series:
    """Return which collectives moved over a megabyte more than any link could in their transit time.

    Some releases record no transit for a large transfer, and count it as idle time instead.
    """
    most_possible_bytes = _BYTES_PER_MB + _FASTEST_BYTES_PER_US * rows["transit_us"]
    return (rows["size_bytes"] > most_possible_bytes).fillna(False)


def _exact_starts(rows: pd.DataFrame, kernels: pd.DataFrame) -> pd.Series:
    """Return the collectives' starts, which went through a float, mended by those of the kernels of the same name."""
    uniquely_named = kernels[kernels["kind"] == "communication"].drop_duplicates("name", keep=False)
    exact = uniquely_named.set_index("name")["start_ns"].reindex(rows["name"]).set_axis(rows.index)
    is_same_start = ((exact - rows["start_ns"]).abs() < _FLOAT_ERROR_NS).fillna(False)
    return exact.where(is_same_start, rows["start_ns"])


def _finish_links(rows: pd.DataFrame, groups: _Groups, rank: int | None, note: AddNote) -> pd.DataFrame:
    is_unnamed = rows["name"].isna()
    if is_unnamed.any():
        # Only its name tells a total from a sample of the same traffic.
        note(Note("links_left_out", f"{is_unnamed.sum():,} link(s) name no collective, and are left out."))
        rows = rows[~is_unnamed]
    rows = _totals_with_types(rows)
    members = _members(groups)
    if rank is not None:
        # A source other than this rank may be counted within its group, which only the group's members can tell.
        groups_in_doubt = rows["group"][rows["source_rank"] != rank]
        if not groups_in_doubt.isin([id for id, _ in members]).all():
            note(_GROUP_RANKS)
    if members:
        for column in ("source_rank", "target_rank"):
            rows[column] = _global_ranks(rows, column, members)
    return rows


def _members(groups: _Groups) -> dict[tuple[str, int], int]:
    """Return the global rank for each group's id and rank in that group, of the groups that list their members."""
    members = {}
    for id, group in groups.items():
        ranks = group.get("global_ranks")
        if isinstance(ranks, list) and all(isinstance(rank, int) for rank in ranks):
            members.update({(id, rank_in_group): rank for rank_in_group, rank in enumerate(ranks)})
    return members


def _totals_with_types(rows: pd.DataFrame) -> pd.DataFrame:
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
    typed = rows.drop(columns=["name", "sample"]).assign(type=coded(types, numbers))
    return typed[entry_is_total[numbers]]


def _global_ranks(rows: pd.DataFrame, column: str, members: dict[tuple[str, int], int]) -> pd.arrays.IntegerArray:
    """Return a column of ranks within groups as ranks of the job. One that `members` lacks stays as it is."""
    numbers, ends = _distinct_values(rows, ["group", column])
    ranks = [members.get((group, rank), rank) for group, rank in ends]
    return pd.array(ranks, INTEGER).take(numbers)


def _distinct_values(rows: pd.DataFrame, columns: list[str]) -> tuple[Integers, list[tuple[Any, ...]]]:
    """Return each row's place among the distinct combinations of these columns' values, and those combinations."""
    numbers, first_rows = distinct_rows(rows[column] for column in columns)
    values = [rows[column].array.take(first_rows).tolist() for column in columns]
    return numbers, list(zip(*values, strict=True))
