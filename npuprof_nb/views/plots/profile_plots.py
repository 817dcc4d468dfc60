"""The plots of one profile. Each draws on `ax`, or on a new figure where that is None.

`basis` returns in words what a plot's times cover.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.peak import Peak
from npuprof_nb.analysis.steps.whole import PARTS, Split
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, fonts, labels, shared_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROW_INCHES = 0.3
# How far an axis reaches, as a multiple of the largest value on it.
_ROOM_BESIDE = 1.04
# The most characters of each kind of label.
_HOTSPOT_WIDTH = 36
_SOURCE_WIDTH = 44
_TYPES_WIDTH = 22
_PATH_WIDTH = 40
_LEGEND_WIDTH = 28

_MOST_STEP_LABELS = 12

_HOTSPOT_TITLES = {
    "type": translatable("Hotspots by type, with their share of compute time"),
    "name": translatable("Hotspots by name, with their share of compute time"),
    "shape": translatable("Hotspots by shape, with their share of compute time"),
    "category": translatable("Hotspots by category, with their share of compute time"),
    "core": translatable("Hotspots by core, with their share of compute time"),
    "module": translatable("Hotspots by module, with their share of compute time"),
    "source": translatable("Hotspots by source, with their share of compute time"),
    "phase": translatable("Hotspots by phase, with their share of compute time"),
}

_GB_PER_TB = 1000
# The areas of the roofline's dots, in square points.
_LEAST_DOT_AREA = 12
_DOT_AREA_RANGE = 400
_LEGEND_DOT_AREA = 40
# An axis whose ends are this far apart has two powers of ten to label, and needs no minor ticks.
_WIDE_AXIS_RATIO = 30


@canvas.plot
def breakdown(split: Split, info: Info, basis: Callable[[], str], ax: Axes | None) -> Axes:
    """Draw a bar for each part of the split."""
    ax = canvas.prepare(ax, height=2.6)
    unit = canvas.labelled_bars(
        ax,
        names=[wording.part_label(part, info) for part in PARTS],
        times_us=[getattr(split, part) for part in PARTS],
        shares=[split.share(part) for part in PARTS],
        colours=[wording.COLOURS[part] for part in PARTS],
    )
    ax.set_xlabel(tr("Time in {unit} ({basis})", unit=unit, basis=basis()))
    title = tr("Where the {time} of the step go", time=duration(split.step_us))
    if info.steps is None:
        title = tr("Where the {time} of the capture go", time=duration(split.step_us))
    canvas.set_title(ax, title, wording.caveats(info))
    return ax


@canvas.plot
def hotspots(table: pd.DataFrame, info: Info, basis: Callable[[], str], ax: Axes | None) -> Axes:
    """Draw a bar for each row of a table of hotspots."""
    by = table.columns[0]
    ax = canvas.prepare(ax, height=1.4 + _rows_inches(table))
    names = labels.of_groups(table[by], by, _SOURCE_WIDTH if by == "source" else _HOTSPOT_WIDTH)
    if "types" in table:
        types = [wording.shorten(listed, _TYPES_WIDTH) for listed in table["types"]]
        names = [f"{name} ({listed})" for name, listed in zip(names, types, strict=True)]
    colours = [wording.COLOURS["computing_us"]] * len(table)
    unit = canvas.labelled_bars(ax, names, table["total_us"].tolist(), table["share"].tolist(), colours)
    ax.set_xlabel(tr("Time in {unit} ({basis})", unit=unit, basis=basis()))
    canvas.set_title(ax, tr(_HOTSPOT_TITLES[by]), wording.caveats(info))
    return ax


@canvas.plot
def steps(table: pd.DataFrame, phases: list[str], info: Info, devices: int, ax: Axes | None) -> Axes:
    """Draw the split as a stacked column for each row of `table`, under a band of its phase of serving.

    A table without the column ``step`` has one row, for all that was captured.
    """
    ax = canvas.prepare(ax, height=3.6)
    count = len(table)
    unit = canvas.split_columns(ax, table, info, phases, wording.STEP_PHASE_COLOURS)
    stride = math.ceil(count / _MOST_STEP_LABELS)
    shared_axes.set_labels(ax, "x", range(0, count, stride), _step_labels(table[::stride], info))
    ax.set_xlabel("Step")
    ax.set_ylabel(tr("Time ({unit})" if devices == 1 else "Mean time per device ({unit})", unit=unit))
    canvas.set_title(ax, tr("The split of each step"), wording.caveats(info))
    return ax


@canvas.plot
def modules(table: pd.DataFrame, info: Info, basis: Callable[[], str], ax: Axes | None) -> Axes:
    """Draw stacked bars from a table of self time, with a row for each path and a column for each phase."""
    ax = canvas.prepare(ax, height=1.6 + _rows_inches(table))
    longest_us = table.sum(axis=1).max()
    unit, unit_us = shared_axes.time_unit(ax, "x", longest_us)
    left = np.zeros(len(table))
    for phase, colour in wording.PHASE_COLOURS.items():
        if phase in table:
            lengths = table[phase].to_numpy() / unit_us
            label = labels.word(phase)
            ax.barh(range(len(table)), lengths, left=left, height=canvas.BAR_HEIGHT, color=colour, label=label)
            left = left + lengths

    canvas.label_rows(ax, labels.of_groups(table.index, "module", _PATH_WIDTH))
    if len(table):
        ax.set_xlim(0, _ROOM_BESIDE * longest_us / unit_us)
    else:
        ax.set_xlim(0, 1)
    ax.set_xlabel(tr("Self time in {unit} ({basis})", unit=unit, basis=basis()))
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    canvas.set_title(ax, tr("Compute time by module"), wording.caveats(info))
    return ax


@canvas.plot
def roofline(table: pd.DataFrame, share: float, peak: Peak, info: Info, ax: Axes | None) -> Axes:
    """Draw a dot for each type and shape, whose area shows its time, under the chip's roof.

    `share` is the part of all compute time that the dots stand for.
    """
    from matplotlib.collections import PathCollection
    from matplotlib.ticker import NullLocator

    ax = canvas.prepare(ax, height=4.4)
    _draw_dots(ax, table)
    ax.set(xscale="log", yscale="log", xlabel=tr("Arithmetic intensity (FLOP per byte)"), ylabel="TFLOP/s")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
        low, high = axis.get_view_interval()
        if high > _WIDE_AXIS_RATIO * low:
            axis.set_minor_locator(NullLocator())

    if peak.tflops:
        title = tr("Roofline: a dot for each type and shape, sized by time")
        _draw_roof(ax, peak.tflops, peak.gb_s)
    else:
        title = tr("Roofline: a dot for each type and shape, sized by time (no roof: the peak is unknown)")
    coverage = tr("It shows {share} of the compute time", share=wording.percent(share))
    legend = canvas.legend_beside(ax)
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set_sizes(np.array([_LEGEND_DOT_AREA]))
    fonts.lend_glyphs(legend)
    canvas.set_title(ax, title, [coverage, *wording.caveats(info)])
    return ax


def _step_labels(table: pd.DataFrame, info: Info) -> list[str]:
    if "step" not in table:
        return [tr("{basis} (no step ids)", basis=wording.basis(info))]
    rows = zip(table["step"], table["complete"], strict=True)
    return [str(step) if is_whole else f"{step}\n{tr('not whole')}" for step, is_whole in rows]


def _rows_inches(table: pd.DataFrame) -> float:
    """Return the height that a bar for each row needs, and at least that of two."""
    return _ROW_INCHES * max(len(table), 2)


def _draw_dots(ax: Axes, table: pd.DataFrame) -> None:
    """Draw the roofline's dots. The first types have a colour each, and the others share one."""
    types = list(dict.fromkeys(table["type"]))[: len(wording.SERIES_COLOURS)]
    names = wording.short_names(types, _LEGEND_WIDTH)
    groups = []
    for kernel_type, label, colour in zip(types, names, wording.SERIES_COLOURS, strict=False):
        groups.append((table["type"] == kernel_type, label, colour))
    groups.append((~table["type"].isin(types), tr("others"), wording.COLOURS["free_us"]))

    intensity = _GB_PER_TB * table["tflops"] / table["bandwidth_gb_s"]
    area = _LEAST_DOT_AREA + _DOT_AREA_RANGE * table["total_us"] / table["total_us"].max()
    for rows, label, colour in groups:
        if not rows.any():
            continue
        # A legend would leave out a label that begins with an underscore, and take $ for a formula.
        plain_label = " " + label.replace("$", r"\$")
        tflops = table["tflops"][rows]
        ax.scatter(intensity[rows], tflops, area[rows], color=colour, alpha=0.7, linewidths=0, label=plain_label)


def _draw_roof(ax: Axes, peak_tflops: float, peak_gb_s: float | None) -> None:
    """Draw the slope of the bandwidth up to the ridge, and the peak rate from there. With no bandwidth it is flat."""
    left, right = ax.get_xlim()
    ridge = left
    if peak_gb_s:
        ridge = _GB_PER_TB * peak_tflops / peak_gb_s
    left = min(left, ridge)
    right = max(right, ridge)
    ax.plot(
        [left, ridge, right],
        [peak_tflops * left / ridge, peak_tflops, peak_tflops],
        color="#555",
        linewidth=1,
        label=" " + tr("peak, {tflops:,.0f} TFLOP/s", tflops=peak_tflops),
    )
