"""The typical layers of two sides, paired by kind and compared kernel by kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import pandas as pd

from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.alignment import Kernel, Kernels, Match, aligned, has_experts
from npuprof_nb.analysis.diff.joining import both_sides, interleaved
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.layers.typical import averaged_layers, typical_layer
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.language import tr, with_and
from npuprof_nb.model.notes import Note

_OF_A_SIDE = {"kind": TEXT, "layers": INTEGER, "kernels": TEXT, "count": INTEGER, "time_us": "float64"}
_COLUMNS = [
    "role",
    *(name for column in ("kernels", "count", "time_us") for name in both_sides(column)),
    *("ratio", "delta_us", "phase", *both_sides("kind"), *both_sides("layers")),
]


@dataclass(frozen=True)
class Kind:
    """One side's layers of one kind: how many a step runs, their `numbers` in the model, and the typical one."""

    name: str
    direction: str
    layers: int
    numbers: frozenset[int]
    kernels: Kernels


def compared_layers(sides: Sides, phase: str | None) -> list[pd.DataFrame]:
    """Return a table for each pair of kinds, the main pair first, and then for each kind that only one side has."""
    ours, theirs = (_kinds_of(side) for side in sides)
    partners = _partners(ours, theirs)
    if not partners:
        raise MissingDataError(
            tr(
                "The profile has only {ours} layers, and the baseline only {theirs} ones.",
                ours=ours[0].direction,
                theirs=theirs[0].direction,
            )
        )
    tables = [_table(kind, partners[kind.name]) for kind in ours if kind.name in partners]
    tables += [_table(kind, None) for kind in ours if kind.name not in partners]
    tables += [_table(None, kind) for kind in theirs if kind not in partners.values()]
    return [table.assign(phase=phase).astype({"phase": TEXT})[_COLUMNS] for table in tables]


def _kinds_of(side: Side) -> list[Kind]:
    """Return the kinds that have a typical layer: that of `typical_layer` first, and the others by their time."""
    with side.named_in_errors():
        main = typical_layer(side.analyses)
    rows = averaged_layers(side.analyses)
    typical = [main]
    for name in rows.groupby("kind")["duration_us"].sum().sort_values(ascending=False).index.drop(main.attrs["kind"]):
        with suppress(MissingDataError):
            typical.append(typical_layer(side.analyses, name))
    return [_kind(layer, rows[rows["kind"] == layer.attrs["kind"]]) for layer in typical]


def _kind(typical: pd.DataFrame, rows: pd.DataFrame) -> Kind:
    named = typical.fillna({"name": "(unknown)", "category": "other"})
    columns = ["position", "name", "category", "role", "median_us", "share"]
    kernels = [Kernel(*row) for row in named[columns].itertuples(index=False)]
    numbers = frozenset(rows["layer"].unique().tolist())
    return Kind(typical.attrs["kind"], rows["direction"].iloc[0], typical.attrs["layers"], numbers, kernels)


def _partners(ours: list[Kind], theirs: list[Kind]) -> dict[str, Kind]:
    """Return the baseline's counterpart of each of the profile's kinds that has one.

    Forward never meets backward. Layers with experts meet dense ones only where nothing else pairs.
    """
    candidates = [(one, other) for one, other in product(ours, theirs) if one.direction == other.direction]
    partners: dict[str, Kind] = {}
    for one, other in sorted(candidates, key=lambda pair: (_are_akin(*pair), _overlap(*pair)), reverse=True):
        are_free = one.name not in partners and other not in partners.values()
        if are_free and (_are_akin(one, other) or not partners):
            partners[one.name] = other
    return partners


def _are_akin(one: Kind, other: Kind) -> bool:
    return has_experts(one.kernels) == has_experts(other.kernels)


def _overlap(one: Kind, other: Kind) -> float:
    """Return which share of their places in the model two kinds have in common."""
    return len(one.numbers & other.numbers) / len(one.numbers | other.numbers)


def _table(ours: Kind | None, theirs: Kind | None) -> pd.DataFrame:
    if ours and theirs:
        matches = aligned(ours.kernels, theirs.kernels)
    elif ours:
        matches = [Match([kernel], []) for kernel in ours.kernels]
    elif theirs:
        matches = [Match([], [kernel]) for kernel in theirs.kernels]
    table = interleaved(
        _columns_of_side(ours, [match.ours for match in matches]),
        _columns_of_side(theirs, [match.theirs for match in matches]),
    )
    change = noise.compared(table["time_us"], table["baseline_time_us"])
    return table.join(change).assign(role=pd.Series([match.role for match in matches], dtype=TEXT))


def _columns_of_side(kind: Kind | None, groups: list[Kernels]) -> pd.DataFrame:
    """Return a row for each group of kernels. An empty group's names, count and time are NA."""
    rows = []
    for kernels in groups:
        row: dict[str, object] = {}
        if kind:
            row |= {"kind": kind.name, "layers": kind.layers}
        if kernels:
            names = ", ".join(kernel.name for kernel in kernels)
            row |= {"kernels": names, "count": len(kernels), "time_us": sum(kernel.time_us for kernel in kernels)}
        rows.append(row)
    return pd.DataFrame(rows, columns=list(_OF_A_SIDE)).astype(_OF_A_SIDE)


def of_kind(tables: Sequence[pd.DataFrame], kind: str | None) -> pd.DataFrame:
    """Return the table of this kind of layer, or with None the first."""
    if kind is None:
        return tables[0]
    kinds = [table["kind"].fillna(table["baseline_kind"]).iloc[0] for table in tables]
    return tables[kinds.index(choose("kind", kind, list(dict.fromkeys(kinds))))]


def most_different(table: pd.DataFrame, top: int) -> pd.DataFrame:
    """Return the `top` rows that differ most, in the order of the layer."""
    return noise.by_difference(table).head(top).sort_index()


def totals(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return one row for each table, with the times of its whole layers."""
    rows = pd.concat(tables, keys=range(len(tables))).groupby(level=0)
    times = rows[both_sides("time_us")].sum(min_count=1)
    change = noise.compared(times["time_us"], times["baseline_time_us"])[["ratio", "delta_us"]]
    return rows[["phase", *both_sides("kind"), *both_sides("layers")]].first().join([times, change])


def unlike_layers(tables: Sequence[pd.DataFrame]) -> Iterator[Note]:
    """Yield a warning if the two models differ in how many layers of each kind they have."""
    kinds = totals(tables)
    if _counts(kinds, "") != _counts(kinds, "baseline_"):
        yield Note(
            "layers_differ",
            tr(
                "The layers differ, so this may not be the same work: a step runs {ours}, against {theirs} in the "
                "baseline.",
                ours=_in_words(kinds, ""),
                theirs=_in_words(kinds, "baseline_"),
            ),
        )


def _counts(kinds: pd.DataFrame, prefix: str) -> dict[str, int]:
    """Count one side's layers by kind, with ``dense 2`` as ``dense``: only its kernels may tell those apart."""
    names = kinds[f"{prefix}kind"].str.replace(r" \d+", "", regex=True)
    return kinds[f"{prefix}layers"].groupby(names).sum().to_dict()


def _in_words(kinds: pd.DataFrame, prefix: str) -> str:
    """Return one side's layers, as in ``5 moe and 1 dense``."""
    own = kinds[[f"{prefix}layers", f"{prefix}kind"]].dropna()
    return with_and(tr("{count:,} {kind}", count=count, kind=kind) for count, kind in own.itertuples(index=False))
