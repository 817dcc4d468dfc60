"""The comparisons by module and by operator. In each, a side's rows sum to its compute kernel time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.matching import Node, Pair
from npuprof_nb.analysis.diff.overall import Sides, interleaved, side_by_side
from npuprof_nb.analysis.diff.side import Side
from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT

PLACE = ["pair", "phase"]
_LISTED_SLOTS = 6
_MODULE_COLUMNS = [
    *("path", "baseline_path", "phase", "match", "score"),
    *("self_us", "baseline_self_us", "total_us", "baseline_total_us"),
    *("ratio", "delta_us", "total_ratio", "total_delta_us", "noise_us", "within_noise"),
    *("calls", "baseline_calls", "attribute"),
]


def pair_of_nodes(side: Side, nodes: list[list[Node]]) -> np.ndarray:
    """For each node the number of its pair, and -1 for what is outside modules."""
    numbers = np.full(len(side.tree.parent), -1)
    for number, members in enumerate(nodes):
        numbers[[node.id for node in members]] = number
    return numbers


def _inclusive(side: Side, numbers: np.ndarray) -> pd.Series:
    tree, parts = side.tree, {}
    for phase in ("forward", "backward"):
        chosen = (side.phases == phase).to_numpy(bool)
        own = np.bincount(tree.of_kernel[chosen], side.kernels["duration_us"].to_numpy()[chosen], len(numbers))
        totals = ancestry.with_descendants(tree.parent, own.astype("float64"))
        parts[phase] = pd.Series(totals[1:]).groupby(numbers[1:]).sum() / side.divisor
    return pd.concat(parts).swaplevel().rename_axis(PLACE)


def _slots(pair: Pair) -> str | None:
    slots = list(dict.fromkeys(node.slot for node in pair.sides[0] or pair.sides[1] if node.slot))
    return ", ".join(slots if len(slots) <= _LISTED_SLOTS else [*slots[:2], "...", slots[-1]]) or None


def modules(sides: Sides, pairs: list[Pair]) -> pd.DataFrame:
    """Indexed by `PLACE`."""
    described = pd.DataFrame(
        [
            (
                *(nodes[0].path if nodes else None for nodes in pair.sides),
                pair.match,
                pair.score,
                _slots(pair),
                pair.is_wrapper,
            )
            for pair in pairs
        ]
        + [(OUTSIDE, OUTSIDE, "rule", 1.0, None, False)],
        columns=["path", "baseline_path", "match", "score", "attribute", "is_wrapper"],
        index=[*range(len(pairs)), -1],
    )
    places = [*((number, phase) for number in range(len(pairs)) for phase in ("forward", "backward")), (-1, "other")]
    index = pd.MultiIndex.from_tuples(places, names=PLACE)
    table = described.loc[index.get_level_values("pair")].set_axis(index).assign(phase=index.get_level_values("phase"))

    own = []
    for position, (side, prefix) in enumerate(zip(sides, ("", "baseline_"), strict=True)):
        numbers, present = pair_of_nodes(side, [pair.sides[position] for pair in pairs]), table[f"{prefix}path"].notna()
        times = side.per_step(side.kernels.assign(pair=numbers[side.tree.of_kernel], phase=side.phases), PLACE)
        own.append(
            times.reindex(index).assign(time_us=lambda rows, present=present: rows["time_us"].fillna(0).where(present))
        )
        total, own_us = _inclusive(side, numbers).reindex(index), own[-1]["time_us"]
        # The two are summed in different orders, and must be equal for a module without children.
        table[f"{prefix}total_us"] = total.mask(total.isna() | ((total - own_us).abs() <= 1e-12 * total), own_us)
        calls = pd.Series(side.tree.calls[1:]).groupby(numbers[1:]).sum()
        table[f"{prefix}calls"] = calls.reindex(index.get_level_values("pair")).to_numpy()
    table = table.join(
        side_by_side(sides, own).rename(columns={"time_us": "self_us", "baseline_time_us": "baseline_self_us"})
    )
    table = table.join(
        noise.compared(table["total_us"], table["baseline_total_us"])[["ratio", "delta_us"]].add_prefix("total_")
    )

    has_own, has_any = (table[[f"{what}_us", f"baseline_{what}_us"]].sum(axis=1) > 0 for what in ("self", "total"))
    transparent = table["is_wrapper"] & (table["match"] == "none") & ~has_own
    table = table[(has_any | (table["phase"] != "backward")) & ~transparent]
    table = table.astype(
        dict.fromkeys(["path", "baseline_path", "phase", "match", "attribute"], TEXT) | {"score": "float64"}
    )
    return noise.by_difference(noise.by_difference(table[_MODULE_COLUMNS], "total_delta_us"))


def _described(side: Side, calls: pd.DataFrame, keys: list[str], label: str) -> pd.DataFrame:
    """Calls per step and the kernels' names, the longest first, by `keys`."""
    times = (
        calls.groupby([*keys, label], observed=True)["duration_us"].sum().sort_values(ascending=False, kind="stable")
    )
    names = times.reset_index().groupby(keys, observed=True)[label].agg(", ".join)
    count = calls.groupby(keys, observed=True)["call"].nunique() / side.divisor
    return pd.DataFrame({"count": count, "kernels": names.astype(TEXT)})


def operators(sides: Sides, calls: list[pd.DataFrame], keys: list[str], label: str = "type") -> pd.DataFrame:
    """Indexed by `keys`. `label` is the column by which kernels are listed."""
    each = list(zip(sides, calls, strict=True))
    table = side_by_side(sides, [side.per_step(rows, keys) for side, rows in each])
    table = table.rename(columns={"time_us": "total_us", "baseline_time_us": "baseline_total_us"})
    both = interleaved(*(_described(side, rows, keys, label).reindex(table.index) for side, rows in each))
    return noise.by_difference(pd.concat([both.iloc[:, :2], table, both.iloc[:, 2:]], axis=1))
