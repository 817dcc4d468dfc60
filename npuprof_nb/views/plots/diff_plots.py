"""The plots of a comparison."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.diff.comparison import DiffSummary
from npuprof_nb.model.units import duration, time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff
from npuprof_nb.views.plots import canvas


def waterfall(outcome: DiffSummary, ax: Axes | None) -> Axes:
    rows = outcome.waterfall.to_dict("records")
    ax = canvas.prepare(ax, height=2 + 0.3 * len(rows))
    start, end = outcome.whole["baseline_time_us"], outcome.whole["time_us"]
    levels = np.cumsum([start, *outcome.waterfall["delta_us"]])
    unit, size = time_unit(max(levels.max(), end))
    left = np.array([0, *np.minimum(levels[:-1], levels[1:]), 0])
    widths = np.array([start, *outcome.waterfall["delta_us"].abs(), end])
    colours = [wording.COLOURS["free_us"], *map(diff.colour_of, rows), wording.COLOURS["computing_us"]]
    bars = ax.barh(range(len(widths)), widths / size, left=left / size, height=0.7, color=colours)
    labels = [duration(start), *(diff.signed(row["delta_us"]) for row in rows), duration(end)]
    ax.bar_label(bars, labels, padding=4, fontsize="small")
    ax.set_xlim(0, 1.18 * max(levels.max(), end) / size or 1)
    canvas.label_rows(ax, ["Baseline", *(diff.name_of(row, 40) for row in rows), "This profile"])
    ax.set_xlabel(f"Time in {unit} ({diff.basis(outcome)})")
    canvas.set_title(ax, "From the baseline to this profile", diff.caveats(outcome.infos))
    return ax


def modules(table: pd.DataFrame, outcome: DiffSummary, ax: Axes | None) -> Axes:
    ax = canvas.prepare(ax, height=1.6 + 0.42 * max(len(table), 2))
    times = table[["self_us", "baseline_self_us"]].fillna(0)
    unit, size = time_unit(longest := times.to_numpy().max(initial=0))
    y = np.arange(len(table))
    ax.barh(y - 0.2, times["self_us"] / size, 0.38, color=wording.COLOURS["computing_us"], label="this profile")
    ax.barh(y + 0.2, times["baseline_self_us"] / size, 0.38, color=wording.COLOURS["free_us"], label="baseline")
    for at, end, row in zip(y, times.max(axis=1), table.to_dict("records"), strict=True):
        text = diff.signed(row["delta_us"]) + (f", {row['ratio']:.2f}x" if np.isfinite(row["ratio"]) else "")
        text += " (unmatched)" if row["match"] == "none" else " (noise)" * (row["within_noise"] is True)
        ax.annotate(text, (end / size, at), (4, 0), textcoords="offset points", va="center", fontsize="small")
    ax.set_xlim(0, 1.45 * longest / size or 1)
    paths = table["path"].fillna(table["baseline_path"])
    canvas.label_rows(ax, [diff.module_label(*each, 40) for each in zip(paths, table["phase"], strict=True)])
    ax.set_xlabel(f"Self time in {unit} ({diff.basis(outcome)})")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)
    canvas.set_title(ax, "The modules that differ most", diff.caveats(outcome.infos))
    return ax
