"""Memory over time: as two lines, or stacked by those who hold it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.memory.ledger import UNTRACKED
from npuprof_nb.analysis.memory.over_time import REST, Course
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import size
from npuprof_nb.views import memory_wording, wording
from npuprof_nb.views.plots import canvas, labels, shared_axes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_TITLES = {
    "source": translatable("Memory by line, with what each holds at the peak"),
    "module": translatable("Memory by module, with what each holds at the peak"),
    "role": translatable("Memory by role, with what each holds at the peak"),
}
_LEVEL_LABELS = {
    "reserved": translatable("reserved (peak {size})"),
    "allocated": translatable("allocated (peak {size})"),
}
_ROLE_COLOURS = {
    "weights": "#2f7ed8",
    "optimizer": "#9b72cf",
    "gradients": "#2a9d8f",
    "activations": "#f08c1a",
    "other": "#d8c3a5",
}
_FIXED_COLOURS = {UNTRACKED: "#d5d8dc", REST: "#d8c3a5"}
_LINE_COLOURS = {"reserved": wording.COLOURS["free_us"], "allocated": wording.COLOURS["computing_us"]}
_INK = "#333333"
_FAILURE_COLOUR = "#c9211e"
_MOST_STEP_LINES = 30
_LABEL_WIDTH = 60
# Two longer labels, with their sizes, would not fit side by side.
_WIDTH_IN_TWO_COLUMNS = 38
# How far the axis reaches, as a multiple of the largest value on it
_ROOM_ABOVE = 1.18
# The last level is drawn on for this share of the axis, so that it has a width.
_TAIL = 0.01

# From moments to places on the axis
_Place = Callable[[np.ndarray | int], np.ndarray]


@canvas.plot
def lines(course: Course, info: Info, chosen: int | None, ax: Axes | None) -> Axes:
    """Draw reserved and allocated memory. `chosen` is a moment to mark."""
    ax = canvas.prepare(ax, height=3.6)
    place, unit_bytes = _time_axis(ax, course), _memory_axis(ax)
    for name, colour in _LINE_COLOURS.items():
        _draw_level(ax, course, place, unit_bytes, name, colour)
    _draw_marks(ax, course, place, unit_bytes, chosen)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)
    canvas.set_title(ax, tr("Memory of the framework"), memory_wording.caveats(info))
    return ax


@canvas.plot
def stacked(course: Course, by: str, info: Info, chosen: int | None, ax: Axes | None) -> Axes:
    """Draw the bands of a course, under the line of what is reserved. `chosen` is a moment to mark."""
    names = labels.of_groups(course.bands, by, _LABEL_WIDTH)
    columns = 2 if all(len(name) <= _WIDTH_IN_TWO_COLUMNS for name in names) else 1
    ax = canvas.prepare(ax, height=4.4 if columns == 2 else 5.2)
    place, unit_bytes = _time_axis(ax, course), _memory_axis(ax)
    edges = _edges(course, place)
    bottom = np.zeros(len(edges))
    entries: list[tuple[Artist, str]] = []
    for sizes, name, colour in zip(course.bands.values(), names, _colours(list(course.bands), by), strict=True):
        top = bottom + np.append(sizes, sizes[-1]) / unit_bytes
        band = ax.fill_between(edges, bottom, top, step="post", color=colour, linewidth=0)
        at_the_peak = sizes[course.peak_row]
        entries.insert(0, (band, f"{name}, {size(at_the_peak)}" if at_the_peak else name))
        bottom = top
    reserved = _draw_level(ax, course, place, unit_bytes, "reserved", "#6b7075")
    entries += [(line, str(line.get_label())) for line in reserved]
    _draw_marks(ax, course, place, unit_bytes, chosen)
    canvas.legend_below(ax, entries, columns)
    canvas.set_title(ax, tr(_TITLES[by]), memory_wording.caveats(info))
    return ax


def _colours(names: Sequence[str], by: str) -> list[str]:
    fixed = _FIXED_COLOURS | (_ROLE_COLOURS if by == "role" else {})
    series = iter(wording.SERIES_COLOURS)
    return [fixed.get(name) or next(series) for name in names]


def _time_axis(ax: Axes, course: Course) -> _Place:
    """Label the axis of events or of time, and return the function that places moments on it."""
    from matplotlib.ticker import MaxNLocator

    if course.counts_events:
        label, per_unit = tr("Event of the allocator's history"), 1.0
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        unit, unit_us = shared_axes.time_unit(ax, "x", (course.levels["moment"].iloc[-1] - course.origin) / 1000)
        label, per_unit = tr("Time ({unit})", unit=unit), 1000 * unit_us
    if 0 < len(course.steps) <= _MOST_STEP_LINES:
        label = tr("{axis}; dotted lines begin steps", axis=label)
    ax.set_xlabel(label)
    return lambda moments: (np.asarray(moments) - course.origin) / per_unit


def _memory_axis(ax: Axes) -> float:
    """Label the axis of memory, and return its unit in bytes."""
    unit, unit_bytes = shared_axes.memory_unit(ax, "y", shared_axes.MIB)
    ax.set_ylabel(tr("Memory ({unit})", unit=unit))
    return unit_bytes


def _edges(course: Course, place: _Place) -> np.ndarray:
    """Return where each level begins, and where the last one ends."""
    starts = place(course.levels["moment"].to_numpy())
    end = starts[-1] if course.failure is None else max(starts[-1], place(course.failure))
    return np.append(starts, end + (_TAIL * (end - starts[0]) or 1))


def _draw_level(ax: Axes, course: Course, place: _Place, unit_bytes: float, name: str, colour: str) -> Sequence[Artist]:
    """Draw the line of what is ``reserved`` or ``allocated``, if that is known."""
    sizes = course.levels[f"{name}_bytes"].astype("float64")
    if sizes.isna().all():
        return []
    heights = np.append(sizes, sizes.iloc[-1]) / unit_bytes
    label = tr(_LEVEL_LABELS[name], size=size(sizes.max()))
    return ax.step(_edges(course, place), heights, where="post", color=colour, label=label)


def _draw_marks(ax: Axes, course: Course, place: _Place, unit_bytes: float, chosen: int | None) -> None:
    """Mark the steps, the peak, the failed request and the chosen moment."""
    if len(course.steps) <= _MOST_STEP_LINES:
        for x in place(course.steps):
            ax.axvline(x, color="#6b7075", linestyle=":", linewidth=1)
    highest = course.levels[["allocated_bytes", "reserved_bytes"]].astype("float64").max().max()
    ax.set_ylim(0, _ROOM_ABOVE * highest / unit_bytes or 1)

    peak = course.levels.iloc[course.peak_row]
    top = (float(place(course.levels["moment"].iloc[course.peak_row])), peak["allocated_bytes"] / unit_bytes)
    ax.plot(*top, marker="o", markersize=5, color=_INK)
    _write_beside(ax, tr("peak {size}", size=size(peak["allocated_bytes"])), top, "data", _INK)
    if course.failure is not None:
        _draw_moment(ax, float(place(course.failure)), tr("request failed"), 0.93, _FAILURE_COLOUR)
    if chosen is not None:
        _draw_moment(ax, float(place(chosen)), tr("chosen"), 0.02, _INK)


def _draw_moment(ax: Axes, x: float, text: str, height: float, colour: str) -> None:
    """Draw a line through a moment, and name it at this share of the axes' height."""
    ax.axvline(x, color=colour, linestyle="--", linewidth=1.2)
    _write_beside(ax, text, (x, height), ("data", "axes fraction"), colour)


def _write_beside(ax: Axes, text: str, point: tuple[float, float], axes: str | tuple[str, str], colour: str) -> None:
    """Write above a point, on the side of it that has more room."""
    side = -1 if point[0] > np.mean(ax.get_xlim()) else 1
    ax.annotate(
        text,
        point,
        xycoords=axes,
        xytext=(5 * side, 3),
        textcoords="offset points",
        ha="right" if side < 0 else "left",
        color=colour,
        fontsize="small",
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
    )
