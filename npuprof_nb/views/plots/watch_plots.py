"""The plots of a watched run's step time and memory, by step."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from npuprof_nb.analysis.watch.incidents import MEMORY_GROWTH, SLOW_RANK, SLOWDOWN, SPIKE, STALL
from npuprof_nb.model.columns import Reals
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, shared_axes

_ALERT = wording.CHANGE_COLOURS["slower"]
_STEP = wording.COLOURS["computing_us"]
_PARTS = {
    "data_us": (translatable("Waiting for data"), "#2a9d8f"),
    "gc_us": (translatable("Garbage collection"), "#9b72cf"),
    "wait_us": (translatable("Communication"), wording.COLOURS["exposed_communication_us"]),
}
_MEMORY = {
    "reserved_bytes": (translatable("Reserved"), "#8fc1f2"),
    "allocated_bytes": (translatable("Allocated"), _STEP),
    "host_bytes": (translatable("On the host"), "#2a9d8f"),
}
_INCIDENT_LABELS = {
    SPIKE: translatable("Spike"),
    SLOWDOWN: translatable("Slowdown"),
    MEMORY_GROWTH: translatable("Memory growth"),
    STALL: translatable("Stall"),
    SLOW_RANK: translatable("Slow rank"),
}
# An incident that lasts is a band above the data, at this share of the axes' height. Any other is a marker.
_BANDS = {SLOWDOWN: (0.965, _ALERT), SLOW_RANK: (0.925, "#7a1f1c"), MEMORY_GROWTH: (0.965, _ALERT)}
_BAND_HEIGHT = 0.03
_MARKERS = {SPIKE: "v", STALL: "X"}
_MARKER_HEIGHT = 0.98
# The axis reaches this far above the data, and to a spike of at most so many times the lasting peak.
_ROOM_ABOVE = 1.2
_TALLEST_SPIKE = 2.0
_LEAST_ROOM_ABOVE_PEAK = 1.2


@canvas.plot
def step_times(bins: pd.DataFrame, peak_us: float, incidents: pd.DataFrame, ranks: int, ax: Axes | None) -> Axes:
    """Draw the step time with the parts that were measured, and mark the incidents.

    The axis is fitted to `peak_us`, and a step that is far longer runs off it.
    """
    ax = canvas.prepare(ax, height=3.2)
    longest = bins["longest_us"]
    fitting = longest[longest <= _TALLEST_SPIKE * peak_us]
    top_us = _ROOM_ABOVE * max([_LEAST_ROOM_ABOVE_PEAK * peak_us, *fitting])
    unit, unit_us = shared_axes.time_unit(ax, "y", top_us)
    edges = _edges(bins)
    means = bins["step_us"].to_numpy() / unit_us
    steps_per_bin = int((bins["last_step"] - bins["step"]).iloc[0]) + 1

    if steps_per_bin > 1:
        _fill(
            ax, edges, means, longest.to_numpy() / unit_us, "#e4e7ea", tr("Longest of {count:,}", count=steps_per_bin)
        )
    _fill(ax, edges, np.zeros(len(bins)), means, "#cfe2f7", None)
    label = tr("Mean of {count:,} steps", count=steps_per_bin) if steps_per_bin > 1 else "Step"
    ax.plot(edges, _held(means), drawstyle="steps-post", color=_STEP, linewidth=1, label=label)
    bottom = np.zeros(len(bins))
    for column, (label, colour) in _PARTS.items():
        if (bins[column] > 0).any():
            # The parts may overlap, and the host's may be longer than the device's step.
            top = np.minimum(bottom + bins[column].fillna(0).to_numpy() / unit_us, means)
            _fill(ax, edges, bottom, top, colour, tr(label))
            bottom = top

    title = tr("Step time")
    if ranks > 1:
        title = tr("Step time of {ranks:,} ranks, with the parts of the last to arrive", ranks=ranks)
    caveats = []
    if longest.max() > top_us:
        caveats.append(tr("The longest step, of {time}, runs off the chart.", time=duration(longest.max())))
    ax.set(ylim=(0, top_us / unit_us), ylabel=tr("Time in {unit}", unit=unit))
    _finish(ax, edges, incidents[incidents["kind"] != MEMORY_GROWTH])
    canvas.set_title(ax, title, caveats)
    return ax


@canvas.plot
def memory(bins: pd.DataFrame, incidents: pd.DataFrame, ranks: int, ax: Axes | None) -> Axes:
    """Draw each kind of memory that was measured, and mark where it grows."""
    ax = canvas.prepare(ax, height=2.6)
    most = bins[list(_MEMORY)].max().max()
    unit, unit_bytes = shared_axes.memory_unit(ax, "y", shared_axes.GIB if most >= 2**30 else shared_axes.MIB)
    edges = _edges(bins)
    for column, (label, colour) in _MEMORY.items():
        if bins[column].notna().any():
            held = bins[column].ffill().to_numpy() / unit_bytes  # It is not read at every step.
            ax.plot(edges, _held(held), drawstyle="steps-post", color=colour, linewidth=1.4, label=tr(label))
    ax.set(ylim=(0, _ROOM_ABOVE * most / unit_bytes or 1), ylabel=tr("Memory in {unit}", unit=unit))
    _finish(ax, edges, incidents[incidents["kind"] == MEMORY_GROWTH])
    canvas.set_title(ax, tr("Memory" if ranks == 1 else "Memory of the fullest rank"), [])
    return ax


def label_steps(ax: Axes) -> None:
    """Number the horizontal axis in whole steps."""
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.set_xlabel("Step")


def _edges(bins: pd.DataFrame) -> Reals:
    """Return where each bin begins, and where the last ends. A step is centred on its number."""
    return np.append(bins["step"], bins["last_step"].iloc[-1] + 1) - 0.5


def _held(values: Reals) -> Reals:
    """Return the values with the last once more, for the last bin's right edge."""
    return np.append(values, values[-1])


def _fill(ax: Axes, edges: Reals, low: Reals, high: Reals, colour: str, label: str | None) -> None:
    ax.fill_between(edges, _held(low), _held(high), step="post", color=colour, linewidth=0, label=label)


def _finish(ax: Axes, edges: Reals, incidents: pd.DataFrame) -> None:
    """Mark the incidents along the top, and add the axis of steps, the grid and the legend."""
    along_the_top = ax.get_xaxis_transform()
    for kind, found in incidents.groupby("kind", observed=True):
        steps = found["step"].to_numpy("float64")
        style: dict[str, Any] = {"transform": along_the_top, "label": tr(_INCIDENT_LABELS[kind]), "zorder": 3}
        if kind in _BANDS:
            height, colour = _BANDS[kind]
            spans = list(zip(steps - 0.5, found["last_step"].to_numpy("float64") - steps + 1, strict=True))
            ax.broken_barh(spans, (height, _BAND_HEIGHT), color=colour, **style)
        else:
            heights = np.full(len(steps), _MARKER_HEIGHT)
            ax.plot(steps, heights, _MARKERS[kind], color=_ALERT, markeredgecolor="white", ms=9, clip_on=False, **style)
            last_steps = found["last_step"].to_numpy("float64")
            ax.hlines(heights, steps, last_steps, _ALERT, "dotted", transform=along_the_top)  # A series goes on so far.
    ax.set_xlim(edges[0], max([edges[-1], *(incidents["step"] + 0.5)]))  # A stall's step may not have ended.
    label_steps(ax)
    ax.grid(axis="y", alpha=0.3)
    canvas.legend_beside(ax)
