"""One layer that stands for all of its kind."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import aggregated, distinct_rows, typed_columns, with_columns
from npuprof_nb.model.families import CARRIER
from npuprof_nb.model.intervals import spread
from npuprof_nb.model.language import tr

_COLUMNS = typed_columns("position name category role median_us share", integers="position", reals="share")
# Medians are taken over at most so many layers, drawn from all of the capture.
_MOST_LAYERS = 5000
# A row that comes back from the user may have been rounded.
_ROUNDING_US = 0.5


@dataclass(frozen=True)
class LayerCount:
    """How many layers the model has, how many of each kind a forward pass runs, and their share of kernel time."""

    layers: int
    kinds: dict[str, int]
    explained: float


def averaged_layers(analyses: Analyses) -> pd.DataFrame:
    """Return the rows of the layers in the steps of the means, or all layers if those steps have none."""
    rows = analyses.layers.rows
    rows = rows[rows["layer"].notna()]
    covered = analyses.in_steps(rows)
    if covered.empty:
        return rows
    return covered


def count_layers(analyses: Analyses) -> LayerCount:
    """Count the model's layers, from the steps of the means."""
    rows = averaged_layers(analyses)
    forward = rows[rows["direction"] == rows["direction"].max()]  # Backward layers count only for want of others.
    kinds = forward.groupby("kind", sort=False)["layer"].nunique()
    return LayerCount(
        int(kinds.sum()), {str(kind): int(count) for kind, count in kinds.items()}, analyses.layers.explained
    )


def kinds_of_layer(analyses: Analyses) -> list[str]:
    """Return the kinds of layer in the steps of the means: forward before backward, and then by their time."""
    totals = averaged_layers(analyses).groupby(["direction", "kind"])["duration_us"].sum().reset_index()
    return totals.sort_values(["direction", "duration_us"], ascending=False)["kind"].tolist()


def typical_layer(analyses: Analyses, kind: str | None = None) -> pd.DataFrame:
    """Return the kernels that most layers of a kind run, in order, with their median times.

    By default the kind is the forward one with the most time. `attrs` has the kind, the phase, and how many `layers` of
    that kind a step runs.
    """
    rows = averaged_layers(analyses)
    kinds = kinds_of_layer(analyses)
    kind = kinds[0] if kind is None else _checked_kind(analyses, kind, kinds)
    rows = rows[rows["kind"] == kind]
    per_step = rows.groupby(["device", "step"], dropna=False).size().median()
    if not analyses.steps.has_ids:
        per_step /= analyses.steps.count or 1
    slots, _ = _common_slots(analyses, rows)
    if slots.empty:
        raise MissingDataError(
            tr("The {kind} layers have no kernel in common, so none is typical. See layers().", kind=kind)
        )
    slots = slots.assign(position=np.arange(len(slots)), share=slots["median_us"] / slots["median_us"].sum())
    table = with_columns(slots[list(_COLUMNS)], _COLUMNS)
    table.attrs = {"kind": kind, "phase": analyses.steps.phase, "layers": round(per_step)}
    return table


def kernels_behind(analyses: Analyses, position: int, name: str, median_us: float) -> pd.Index:
    """Return the rows of the kernels that a row of a typical layer stands for, whichever kind of layer it is of."""
    layers = averaged_layers(analyses)
    candidates = []
    for kind in kinds_of_layer(analyses):
        slots, kernels = _common_slots(analyses, layers[layers["kind"] == kind])
        if position < len(slots) and slots["name"].iloc[position] == name:
            error_us = abs(slots["median_us"].iloc[position] - median_us)
            candidates.append((error_us, kernels.index[kernels["slot"] == slots.index[position]]))
    error_us, rows = min(candidates, key=lambda candidate: candidate[0], default=(0, pd.Index([])))
    return rows if error_us <= _ROUNDING_US else rows[:0]


def _common_slots(analyses: Analyses, layers: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the slots that most of these layers have, in order, and the kernels from which they were told."""
    drawn = layers.sample(min(len(layers), _MOST_LAYERS), random_state=0).sort_index()
    kernels = _kernels_of(analyses, drawn.index.to_numpy())
    by_slot = kernels.groupby("slot")
    slots = aggregated(by_slot, place=("place", "median"), median_us=("duration_us", "median"), layers=("row", "size"))
    slots = slots[slots["layers"] > len(drawn) / 2].sort_values("place", kind="stable")
    words = kernels.value_counts(["slot", "name", "category", "role"]).reset_index().drop_duplicates("slot")
    return slots.join(words.set_index("slot")), kernels


def _checked_kind(analyses: Analyses, kind: str, kinds: list[str]) -> str:
    elsewhere = analyses.layers.rows.loc[analyses.layers.rows["kind"].isin([str(kind)]), "phase"].dropna()
    if kind not in kinds and len(elsewhere):
        raise MissingDataError(
            tr(
                "No whole {phase} step has {kind} layers. Use select(phase='{other}').",
                phase=analyses.steps.phase,
                kind=kind,
                other=elsewhere.iloc[0],
            )
        )
    return choose("kind", kind, kinds)


def _kernels_of(analyses: Analyses, rows: np.ndarray) -> pd.DataFrame:
    """Return the kernels of these layers. Those that do the same thing for the same time in theirs share a `slot`."""
    placed = analyses.layers.kernels
    order = np.argsort(placed["row"].to_numpy(), kind="stable")
    sorted_rows = placed["row"].to_numpy()[order]
    placed = placed.iloc[order[spread(sorted_rows.searchsorted(rows), sorted_rows.searchsorted(rows + 1))[0]]]
    described = analyses.kernels[["name", "type", "category", "duration_us"]].loc[placed.index]
    placed = placed.assign(
        name=described["type"].fillna(described["name"]),
        category=described["category"],
        duration_us=described["duration_us"].groupby(placed["owner"]).transform("sum"),
    )
    placed = placed[(placed["owner"] == placed.index) & (placed["category"] != CARRIER)]
    turn = placed.groupby(["row", "symbol", "role"]).cumcount()
    slot = distinct_rows([placed["symbol"], placed["role"], turn])[0]
    return placed.assign(slot=slot, place=placed.groupby("row").cumcount())
