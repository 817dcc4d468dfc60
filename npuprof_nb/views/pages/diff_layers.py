"""The parts of a comparison's page that show its phases of serving and its typical layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff import layers
from npuprof_nb.analysis.diff.joining import PREFIXES, both_sides
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff_wording, frames
from npuprof_nb.views.pages.page import Grid, Lines, Part, Row

_SERVING_COLUMNS = ["steps", "batch", "tokens", "median_us", "p99_us", "tokens_per_s"]
_TIME_COLUMNS = [*both_sides("time_us"), "ratio", "delta_us"]
_TIME_HEADERS = ["profile", "baseline", "ratio", "difference"]


def serving(table: pd.DataFrame) -> Grid:
    """Return each phase's latency and throughput, on a line for each side that has the phase."""
    rows = []
    for phase in table.to_dict("records"):
        for prefix, role in zip(PREFIXES, ("profile", "baseline"), strict=True):
            if pd.notna(phase[f"{prefix}steps"]):
                cells = [frames.cell(column, round(phase[prefix + column], 1)) for column in _SERVING_COLUMNS]
                rows.append(Row(f"{phase['phase']}, {role}", cells))
    return Grid(tr("Serving"), [frames.header(column) for column in _SERVING_COLUMNS], rows)


def kinds(tables: Sequence[pd.DataFrame]) -> Grid:
    """Return the time of each kind's typical layer, and how many such layers a step runs."""
    rows = []
    for kind in layers.totals(tables).to_dict("records"):
        counts = dict.fromkeys(frames.cell("layers", kind[column]) for column in both_sides("layers"))
        rows.append(Row(diff_wording.kind_label(kind), [" vs ".join(counts), *_times(kind)]))
    return Grid(tr("Typical layers (us)"), [tr("in a step"), *_TIME_HEADERS], rows)


def aligned(table: pd.DataFrame, top: int, width: int) -> list[Part]:
    """Return the `top` rows of two aligned layers that differ most. Each side's kernels get `width` characters."""
    rows = []
    for row in layers.most_different(table, top).to_dict("records"):
        kernels = [diff_wording.kernels_label(row, prefix, width) for prefix in PREFIXES]
        ours, theirs = (diff_wording.kernels_label(row, prefix, wording.TOOLTIP_WIDTH) for prefix in PREFIXES)
        rows.append(
            Row(
                row["role"],
                [*kernels, *_times(row)],
                full_label=tr("{ours} against {theirs}", ours=ours, theirs=theirs),
            )
        )
    title = tr("One {layer} (us)", layer=diff_wording.kind_label(table.iloc[0]))
    footer = []
    if len(table) > top:
        footer.append(
            tr_count(
                len(table) - top, "And {count:,} row with less difference.", "And {count:,} rows with less difference."
            )
        )
    return [Grid(title, ["kernels", "baseline kernels", *_TIME_HEADERS], rows, texts=[0, 1]), Lines(footer)]


def _times(row: Mapping[str, Any]) -> list[str]:
    return [frames.cell(column, row[column]) for column in _TIME_COLUMNS]
