"""The plots of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.diff.joining import PREFIXES, both_sides
from npuprof_nb.analysis.diff.summary import DiffSummary, either_path
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff_memory, diff_wording
from npuprof_nb.views.plots import canvas, labels, shared_axes

_PROFILE_COLOUR = wording.COLOURS["computing_us"]
_BASELINE_COLOUR = wording.COLOURS["free_us"]
_LABEL_WIDTH = 40
_SOURCE_WIDTH = 46
# How far the axis reaches, in lengths of the longest bar, so that the text at a bar's end fits.
_WATERFALL_REACH = 1.18
_PAIRS_REACH = 1.45
_MEMORY_TITLES = {
    "source": translatable("What each line holds at the peak"),
    "role": translatable("What each role holds at the peak"),
}


@canvas.plot
def waterfall(summary: DiffSummary, ax: Axes | None) -> Axes:
    """Draw the baseline's time, each change, and the profile's time."""
    changes = summary.waterfall.to_dict("records")
    deltas = summary.waterfall["delta_us"]
    ax = canvas.prepare(ax, height=2 + 0.3 * len(changes))
    start = summary.whole["baseline_time_us"]
    end = summary.whole["time_us"]
    levels = np.cumsum([start, *deltas])
    longest_us = max(levels.max(), end)
    unit, unit_us = shared_axes.time_unit(ax, "x", longest_us)

    lefts = np.array([0, *np.minimum(levels[:-1], levels[1:]), 0])
    widths = np.array([start, *deltas.abs(), end])
    colours = [_BASELINE_COLOUR, *map(diff_wording.colour_of, changes), _PROFILE_COLOUR]
    bars = ax.barh(range(len(widths)), widths / unit_us, left=lefts / unit_us, height=0.7, color=colours)
    figures = [duration(start), *map(diff_wording.signed, deltas), duration(end)]
    ax.bar_label(bars, figures, padding=4, fontsize="small")

    ax.set_xlim(0, _WATERFALL_REACH * longest_us / unit_us or 1)
    names = [diff_wording.waterfall_label(change, _LABEL_WIDTH) for change in changes]
    canvas.label_rows(ax, [tr("Baseline"), *names, tr("This profile")])
    ax.set_xlabel(tr("Time in {unit} ({basis})", unit=unit, basis=diff_wording.basis(summary)))
    canvas.set_title(ax, tr("From the baseline to this profile"), diff_wording.caveats(summary))
    return ax


@canvas.plot
def modules(table: pd.DataFrame, summary: DiffSummary, ax: Axes | None) -> Axes:
    """Draw both sides' self time for each of these rows of the table of modules."""
    ax = canvas.prepare(ax, height=1.6 + 0.42 * max(len(table), 2))
    unit = _paired_bars(ax, table, "self_us")
    places = zip(either_path(table), table["phase"], strict=True)
    canvas.label_rows(ax, [diff_wording.module_label(path, phase, _LABEL_WIDTH) for path, phase in places])
    ax.set_xlabel(tr("Self time in {unit} ({basis})", unit=unit, basis=diff_wording.basis(summary)))
    canvas.set_title(ax, tr("The modules that differ most"), diff_wording.caveats(summary))
    return ax


@canvas.plot
def layers(table: pd.DataFrame, left_out: int, summary: DiffSummary, ax: Axes | None) -> Axes:
    """Draw both sides' time for these rows of two aligned layers, each bar beside the names of its kernels."""
    ax = canvas.prepare(ax, height=1.6 + 0.42 * max(len(table), 2))
    unit = _paired_bars(ax, table, "time_us")
    rows = table.to_dict("records")
    names = ["\n".join(diff_wording.kernels_label(row, prefix, _LABEL_WIDTH) for prefix in PREFIXES) for row in rows]
    canvas.label_rows(ax, names)
    ax.tick_params(axis="y", labelsize="small")
    roles = ax.secondary_yaxis("right")
    role_labels = [labels.word(row["role"]).replace(" ", "\n") for row in rows]
    roles.set_yticks(range(len(rows)), role_labels, fontsize="small")
    roles.tick_params(length=0)
    roles.spines["right"].set_visible(False)
    label = tr("Median time in {unit}", unit=unit)
    if left_out:
        label = tr_count(
            left_out,
            "{axis} (without {count:,} row with less difference)",
            "{axis} (without {count:,} rows with less difference)",
            axis=label,
        )
    ax.set_xlabel(label)
    canvas.set_title(ax, tr("A typical {layer}", layer=diff_wording.kind_label(rows[0])), diff_wording.caveats(summary))
    ax.legend(loc="lower left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)
    return ax


@canvas.plot
def memory(table: pd.DataFrame, by: str, infos: tuple[Info, Info], ax: Axes | None) -> Axes:
    """Draw both sides' size for these lines or roles, which are the table's index."""
    ax = canvas.prepare(ax, height=1.6 + 0.42 * max(len(table), 2))
    unit, unit_bytes = shared_axes.memory_unit(ax, "x", shared_axes.MIB)
    sizes = table[both_sides("size_bytes")].fillna(0).astype("float64") / unit_bytes
    _draw_pairs(ax, sizes, [diff_memory.signed(delta) if delta else tr("same") for delta in table["delta_bytes"]])
    canvas.label_rows(ax, labels.of_groups(table.index, by, _SOURCE_WIDTH))
    ax.tick_params(axis="y", labelsize="small")
    ax.set_xlabel(tr("Memory ({unit})", unit=unit))
    canvas.set_title(ax, tr(_MEMORY_TITLES[by]), diff_memory.caveats(infos))
    return ax


def _paired_bars(ax: Axes, table: pd.DataFrame, column: str) -> str:
    """Draw a bar for each side's time in each row, with the change beside them. Return the unit of the axis."""
    times = table[both_sides(column)].fillna(0)
    unit, unit_us = shared_axes.time_unit(ax, "x", times.to_numpy().max(initial=0))
    _draw_pairs(ax, times / unit_us, [_change(row) for row in table.to_dict("records")])
    return unit


def _draw_pairs(ax: Axes, lengths: pd.DataFrame, changes: list[str]) -> None:
    """Draw a bar for the profile's column and one for the baseline's in each row, with a text beside them."""
    ours, theirs = (lengths[name] for name in lengths)
    positions = np.arange(len(lengths))
    ax.barh(positions - 0.2, ours, height=0.38, color=_PROFILE_COLOUR, label=tr("this profile"))
    ax.barh(positions + 0.2, theirs, height=0.38, color=_BASELINE_COLOUR, label=tr("baseline"))
    for position, end, change in zip(positions, lengths.max(axis=1), changes, strict=True):
        ax.annotate(change, (end, position), xytext=(4, 0), textcoords="offset points", va="center", fontsize="small")
    ax.set_xlim(0, _PAIRS_REACH * lengths.to_numpy().max(initial=0) or 1)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)


def _change(row: Mapping[str, Any]) -> str:
    """Return the text beside a row's bars, such as ``+1.20 ms, 1.93x (noise)``."""
    text = diff_wording.signed(row["delta_us"])
    if np.isfinite(row["ratio"]):
        text += f", {row['ratio']:.2f}x"
    if row.get("match") == "none":
        return tr("{change} (unmatched)", change=text)
    if diff_wording.is_noise(row):
        return tr("{change} (noise)", change=text)
    return text
