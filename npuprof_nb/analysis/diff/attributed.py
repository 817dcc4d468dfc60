"""The comparisons by module and by operator. In each, a side's rows sum to its compute kernel time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.joining import PREFIXES, both_sides, interleaved, side_by_side
from npuprof_nb.analysis.diff.siblings import Pair
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.diff.tree import Node
from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES, MODULE_PHASES, OUTSIDE
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT

# What identifies a row of `modules`: the number of a pair of modules, and a phase.
PLACE = ["pair", "phase"]
# The pair number of what is outside modules. Its only phase is "other".
OUTSIDE_PAIR = -1
_LISTED_SLOTS = 6
# How far two sums of the same times can differ, as a share, for being added in different orders.
_ROUNDING_SHARE = 1e-12
_MODULE_COLUMNS = [
    *("path", "baseline_path", "phase", "match", "score"),
    *("self_us", "baseline_self_us", "total_us", "baseline_total_us"),
    *("ratio", "delta_us", "total_ratio", "total_delta_us", "noise_us", "within_noise"),
    *("calls", "baseline_calls", "attribute"),
]
_MODULE_DTYPES = dict.fromkeys(["path", "baseline_path", "phase", "match", "attribute"], TEXT) | {"score": "float64"}


class _Description(NamedTuple):
    """What the table of modules says of a pair, apart from its figures."""

    path: str | None
    baseline_path: str | None
    match: str
    score: float | None
    attribute: str | None
    is_wrapper: bool


def pair_of_nodes(sides: Sides, pairs: list[Pair]) -> list[np.ndarray]:
    """Return for each side the number of each node's pair."""
    by_side = [np.full(len(side.tree.parent), OUTSIDE_PAIR) for side in sides]
    for number, pair in enumerate(pairs):
        for numbers, nodes in zip(by_side, pair.sides, strict=True):
            numbers[[node.id for node in nodes]] = number
    return by_side


def with_places(kernels: pd.DataFrame, side: Side, pair_of_node: np.ndarray) -> pd.DataFrame:
    """Add the columns of `PLACE` to a table that has a row for each of this side's kernels."""
    return kernels.assign(pair=pair_of_node[side.tree.node_of_kernel], phase=side.phases)


def modules(sides: Sides, pairs: list[Pair], pair_numbers: list[np.ndarray]) -> pd.DataFrame:
    """Compare each pair of modules in each phase, indexed by `PLACE`. `pair_numbers` is from `pair_of_nodes`."""
    table = _described_places(pairs)
    self_times = []
    for side, prefix, pair_of_node in zip(sides, PREFIXES, pair_numbers, strict=True):
        own = _self_times(side, pair_of_node, has_module=table[f"{prefix}path"].notna())
        self_times.append(own)
        table[f"{prefix}total_us"] = _total_times(side, pair_of_node, own["time_us"])
        table[f"{prefix}calls"] = _module_calls(side, pair_of_node, table.index)
    by_self = side_by_side(sides, self_times)
    table = table.join(by_self.rename(columns={"time_us": "self_us", "baseline_time_us": "baseline_self_us"}))
    by_total = noise.compared(table["total_us"], table["baseline_total_us"])
    table = table.join(by_total[["ratio", "delta_us"]].add_prefix("total_"))

    table = table[_is_worth_a_row(table)].astype(_MODULE_DTYPES)[_MODULE_COLUMNS]
    # The sorts are stable, so total time decides between rows whose self time differs equally.
    return noise.by_difference(noise.by_difference(table, "total_delta_us"), "delta_us")


def has_time(modules: pd.DataFrame, column: str) -> pd.Series:
    """Return for each row whether either side has any time in this column."""
    return modules[both_sides(column)].sum(axis=1) > 0


def most_different(modules: pd.DataFrame, top: int) -> pd.DataFrame:
    """Return the first `top` rows of `modules` that have self time."""
    return modules[has_time(modules, "self_us")].head(top)


def _described_places(pairs: list[Pair]) -> pd.DataFrame:
    """Return a `_Description` and the phase for each place, indexed by `PLACE`."""
    numbers = range(len(pairs))
    outside = _Description(OUTSIDE, OUTSIDE, "rule", 1.0, None, is_wrapper=False)
    described = pd.DataFrame([*map(_describe, pairs), outside], index=[*numbers, OUTSIDE_PAIR])
    places = [(number, phase) for number in numbers for phase in MODULE_PHASES]
    index = pd.MultiIndex.from_tuples([*places, (OUTSIDE_PAIR, "other")], names=PLACE)
    table = described.loc[index.get_level_values("pair")].set_axis(index)
    return table.assign(phase=index.get_level_values("phase"))


def _describe(pair: Pair) -> _Description:
    ours, theirs = pair.sides
    return _Description(_path(ours), _path(theirs), pair.match, pair.score, _slots(ours or theirs), pair.is_wrapper)


def _path(nodes: list[Node]) -> str | None:
    if not nodes:
        return None
    return nodes[0].path


def _slots(nodes: list[Node]) -> str | None:
    """List the attributes under which these nodes are held, with the middle of a long list left out."""
    slots = list(dict.fromkeys(node.slot for node in nodes if node.slot))
    if not slots:
        return None
    if len(slots) > _LISTED_SLOTS:
        slots = [*slots[:2], "...", slots[-1]]
    return ", ".join(slots)


def _self_times(side: Side, pair_of_node: np.ndarray, has_module: pd.Series) -> pd.DataFrame:
    """Return `Side.per_step` for each place. A module without kernels takes 0, and one that this side lacks NA."""
    times = side.per_step(with_places(side.kernels, side, pair_of_node), PLACE).reindex(has_module.index)
    return times.assign(time_us=times["time_us"].fillna(0).where(has_module))


def _total_times(side: Side, pair_of_node: np.ndarray, self_us: pd.Series) -> pd.Series:
    """Return the time per step of each place in `self_us`, with that of its submodules."""
    tree = side.tree
    durations = side.kernels["duration_us"].to_numpy()
    by_phase = {}
    for phase in MODULE_PHASES:
        in_phase = (side.phases == phase).to_numpy(bool)
        own = np.bincount(tree.node_of_kernel[in_phase], durations[in_phase], minlength=len(pair_of_node))
        totals = ancestry.with_descendants(tree.parent, own.astype("float64"))
        by_phase[phase] = _sum_by_pair(totals, pair_of_node) / side.divisor
    total_us = pd.concat(by_phase).swaplevel().rename_axis(PLACE).reindex(self_us.index)
    # The two are summed in different orders, and must be equal for a module without children.
    all_its_own = (total_us - self_us).abs() <= _ROUNDING_SHARE * total_us
    return total_us.mask(total_us.isna() | all_its_own, self_us)


def _module_calls(side: Side, pair_of_node: np.ndarray, places: pd.MultiIndex) -> np.ndarray:
    """Return the calls per step of the module at each place."""
    calls = _sum_by_pair(side.tree.calls, pair_of_node)
    return calls.reindex(places.get_level_values("pair")).to_numpy()


def _sum_by_pair(by_node: np.ndarray, pair_of_node: np.ndarray) -> pd.Series:
    """Sum a figure of each node by pair, but for node 0, which is no module."""
    return pd.Series(by_node[1:]).groupby(pair_of_node[1:]).sum()


def _is_worth_a_row(table: pd.DataFrame) -> pd.Series:
    """Rule out a row of the backward pass without any time, and a wrapper of one side that has no time of its own."""
    empty_backward = table["phase"].isin(BACKWARD_PHASES) & ~has_time(table, "total_us")
    empty_wrapper = table["is_wrapper"] & (table["match"] == "none") & ~has_time(table, "self_us")
    return ~empty_backward & ~empty_wrapper


def operator_times(sides: Sides, kernels: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Compare the times in two results of `Side.kernels_with_operators`, indexed by `keys`."""
    return side_by_side(sides, [side.per_step(rows, keys) for side, rows in zip(sides, kernels, strict=True)])


def operators(sides: Sides, kernels: list[pd.DataFrame], times: pd.DataFrame, label: str = "type") -> pd.DataFrame:
    """Complete the `operator_times` of these kernels. `label` is the column by which each row lists its kernels."""
    keys = list(times.index.names)
    times = times.rename(columns={"time_us": "total_us", "baseline_time_us": "baseline_total_us"})
    ours = _calls_and_kernels(sides[0], kernels[0], keys, label).reindex(times.index)
    theirs = _calls_and_kernels(sides[1], kernels[1], keys, label).reindex(times.index)
    details = interleaved(ours, theirs)
    table = pd.concat([details[both_sides("count")], times, details[both_sides("kernels")]], axis=1)
    return noise.by_difference(table)


def _calls_and_kernels(side: Side, kernels: pd.DataFrame, keys: list[str], label: str) -> pd.DataFrame:
    """Return by `keys` the count of calls per step, and the kernels' labels, the longest running first."""
    times = kernels.groupby([*keys, label], observed=True)["duration_us"].sum()
    longest_first = times.sort_values(ascending=False, kind="stable").reset_index()
    names = longest_first.groupby(keys, observed=True)[label].agg(", ".join)
    count = kernels.groupby(keys, observed=True)["call"].nunique() / side.divisor
    return pd.DataFrame({"count": count, "kernels": names.astype(TEXT)})
