"""The plots of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.diff.summary import DiffSummary, either_path
from npuprof_nb.model.units import duration, time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff_wording
from npuprof_nb.views.plots import canvas

_PROFILE_COLOUR = wording.COLOURS["computing_us"]
_BASELINE_COLOUR = wording.COLOURS["free_us"]
_LABEL_WIDTH = 40
# How far the axis reaches, in lengths of the longest bar, so that the text at a bar's end fits.
_WATERFALL_REACH = 1.18
_MODULES_REACH = 1.45


def waterfall(summary: DiffSummary, ax: Axes | None) -> Axes:
    """Draw the baseline's time, each change, and the profile's time."""
    changes = summary.waterfall.to_dict("records")
    deltas = summary.waterfall["delta_us"]
    ax = canvas.prepare(ax, height=2 + 0.3 * len(changes))
    start = summary.whole["baseline_time_us"]
    end = summary.whole["time_us"]
    levels = np.cumsum([start, *deltas])
    longest_us = max(levels.max(), end)
    unit, unit_us = time_unit(longest_us)

    lefts = np.array([0, *np.minimum(levels[:-1], levels[1:]), 0])
    widths = np.array([start, *deltas.abs(), end])
    colours = [_BASELINE_COLOUR, *map(diff_wording.colour_of, changes), _PROFILE_COLOUR]
    bars = ax.barh(range(len(widths)), widths / unit_us, left=lefts / unit_us, height=0.7, color=colours)
    figures = [duration(start), *map(diff_wording.signed, deltas), duration(end)]
    ax.bar_label(bars, figures, padding=4, fontsize="small")

    ax.set_xlim(0, _WATERFALL_REACH * longest_us / unit_us or 1)
    labels = [diff_wording.waterfall_label(change, _LABEL_WIDTH) for change in changes]
    canvas.label_rows(ax, ["Baseline", *labels, "This profile"])
    ax.set_xlabel(f"Time in {unit} ({diff_wording.basis(summary)})")
    canvas.set_title(ax, "From the baseline to this profile", diff_wording.caveats(summary))
    return ax


def modules(table: pd.DataFrame, summary: DiffSummary, ax: Axes | None) -> Axes:
    """Draw both sides' self time for each of these rows of the table of modules."""
    ax = canvas.prepare(ax, height=1.6 + 0.42 * max(len(table), 2))
    times = table[["self_us", "baseline_self_us"]].fillna(0)
    longest_us = times.to_numpy().max(initial=0)
    unit, unit_us = time_unit(longest_us)

    positions = np.arange(len(table))
    ax.barh(positions - 0.2, times["self_us"] / unit_us, height=0.38, color=_PROFILE_COLOUR, label="this profile")
    ax.barh(positions + 0.2, times["baseline_self_us"] / unit_us, height=0.38, color=_BASELINE_COLOUR, label="baseline")
    for position, end_us, module in zip(positions, times.max(axis=1), table.to_dict("records"), strict=True):
        bar_end = (end_us / unit_us, position)
        ax.annotate(_change(module), bar_end, xytext=(4, 0), textcoords="offset points", va="center", fontsize="small")

    ax.set_xlim(0, _MODULES_REACH * longest_us / unit_us or 1)
    places = zip(either_path(table), table["phase"], strict=True)
    canvas.label_rows(ax, [diff_wording.module_label(path, phase, _LABEL_WIDTH) for path, phase in places])
    ax.set_xlabel(f"Self time in {unit} ({diff_wording.basis(summary)})")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)
    canvas.set_title(ax, "The modules that differ most", diff_wording.caveats(summary))
    return ax


def _change(module: Mapping[str, Any]) -> str:
    """Return the text beside a module's bars, such as ``+1.20 ms, 1.93x (noise)``."""
    text = diff_wording.signed(module["delta_us"])
    if np.isfinite(module["ratio"]):
        text += f", {module['ratio']:.2f}x"
    if module["match"] == "none":
        return f"{text} (unmatched)"
    if diff_wording.is_noise(module):
        return f"{text} (noise)"
    return text
