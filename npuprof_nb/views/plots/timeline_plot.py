"""The timeline as a still picture, and the words that it shares with the widget.

Times are nanoseconds since the first event, as in `Lanes`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from npuprof_nb.analysis.lanes import Lanes, Strip
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas

_MAX_STEPS = 60

_LANE_INCHES = 0.17
_MARGIN_INCHES = 1.4
_MOST_INCHES = 11
_LEAST_LANES_OF_ROOM = 5
# With more lanes the figure is at its tallest, and they become too thin for names.
_MOST_LANES_WITH_NAMES = 56

_PIXELS = 1000
_LEAST_BOX_PIXELS = 2
_NAME_INDENT_PIXELS = 3
_GAP_PIXELS_IF_NUMBERED = 2
_CHARACTERS = 120  # As many small ones fit across the axes.
_LEAST_NAME_CHARACTERS = 8
# These kinds have dark boxes, on which names are white.
_DARK_KINDS = ("compute", "module", "copy")
# In a crowded lane, a pixel that is busy at all has the least opacity, and gains the rest as it fills.
_LEAST_OPACITY = 0.3
_BUSY_OPACITY = 0.7
_LINE_COLOUR = "#555"


@dataclass(frozen=True)
class _Stretch:
    """The stretch of time that is drawn. `unit_ns` is the length of the x axis's unit."""

    start: float
    end: float
    unit_ns: float

    @property
    def pixel_ns(self) -> float:
        return (self.end - self.start) / _PIXELS

    def x(self, time: float) -> float:
        """Return the place of a time on the x axis."""
        return time / self.unit_ns


def caveats(lanes: Lanes, info: Info) -> list[str]:
    """Return what every view of the profile must say, and how many lanes are left out."""
    lines = wording.caveats(info)
    if lanes.hidden_lanes:
        lines.append(f"{lanes.hidden_lanes:,} more lanes are left out. to_perfetto() has all.")
    return lines


def steps_within(lanes: Lanes, start: float, end: float) -> list[tuple[int, int]]:
    """Return the id and start of each step that begins between two times, or none if they would fill the picture."""
    inside = (lanes.step_starts >= start) & (lanes.step_starts <= end)
    if inside.sum() > _MAX_STEPS:
        return []
    return list(zip(lanes.step_ids[inside].tolist(), lanes.step_starts[inside].tolist(), strict=True))


def draw(lanes: Lanes, start: float, end: float, info: Info, ax: Axes | None) -> Axes:
    """Draw the lanes between two times, on `ax` or on a new figure."""
    count = len(lanes.lanes)
    ax = canvas.prepare(ax, height=min(_MARGIN_INCHES + _LANE_INCHES * max(count, _LEAST_LANES_OF_ROOM), _MOST_INCHES))
    unit, unit_us = time_unit((end - start) / 1000)
    stretch = _Stretch(start, end, unit_ns=1000 * unit_us)
    strips = lanes.frame(start, end, _PIXELS)

    shading = _shading(lanes, strips)
    left, right = stretch.x(start), stretch.x(end)
    bottom, top = len(shading) - 0.5, -0.5
    ax.imshow(shading, aspect="auto", interpolation="nearest", extent=(left, right, bottom, top))
    _draw_items(ax, lanes, strips, stretch)
    ax.hlines(np.arange(count) + 0.5, left, right, color=ax.get_facecolor(), linewidth=1)
    _name_lanes(ax, lanes)
    step_starts = [step_start for _, step_start in steps_within(lanes, start, end)]
    for step_start in step_starts:
        ax.axvline(stretch.x(step_start), color=_LINE_COLOUR, linestyle=":", linewidth=0.8)

    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    xlabel = f"Time in {unit}"
    if any(step_start > start for step_start in step_starts):
        xlabel += "; dotted lines begin steps"
    ax.set_xlabel(xlabel)
    canvas.set_title(ax, "Timeline", caveats(lanes, info))
    return ax


def _shading(lanes: Lanes, strips: list[Strip]) -> np.ndarray:
    """Return an RGBA image with a row for each lane, which shows how busy each pixel of a crowded lane is."""
    image = np.zeros((max(len(strips), 1), _PIXELS, 4))
    for row, (lane, strip) in enumerate(zip(lanes.lanes, strips, strict=True)):
        if strip.shares is not None:
            opacity = _LEAST_OPACITY + _BUSY_OPACITY * strip.shares.clip(0, 1)
            image[row] = to_rgba(wording.KIND_COLOURS[lane.kind])
            image[row, :, 3] = np.where(strip.shares > 0, opacity, 0)
    return image


def _draw_items(ax: Axes, lanes: Lanes, strips: list[Strip], stretch: _Stretch) -> None:
    """Draw a box for each item that is shown singly, with its name where that fits."""
    boxes = []
    colours = []
    for row, (lane, strip) in enumerate(zip(lanes.lanes, strips, strict=True)):
        gap_pixels = _GAP_PIXELS_IF_NUMBERED if lane.is_numbered else 1
        for item in strip.items.tolist():
            start = max(lanes.start[item], stretch.start)
            end = min(lanes.end[item], stretch.end)
            characters = int(_CHARACTERS * (end - start) / (stretch.end - stretch.start))
            kind = lanes.kinds[lanes.kind_codes[item]]
            boxes.append(_box(stretch, row, start, end, gap_pixels if characters else 0))
            colours.append(wording.KIND_COLOURS[kind])
            name = _fitted(lanes.names[lanes.name_codes[item]], characters, is_numbered=lane.is_numbered)
            if name and len(strips) <= _MOST_LANES_WITH_NAMES:
                _write_name(ax, name, kind, stretch.x(start + _NAME_INDENT_PIXELS * stretch.pixel_ns), row)
    ax.add_collection(PolyCollection(boxes, facecolors=colours, linewidths=0))


def _fitted(name: str, characters: int, *, is_numbered: bool) -> str:
    """Return as much of a name as fits, which may be nothing. Of a step or a layer that is all, or its number."""
    if is_numbered:
        return next((text for text in (name, name.rpartition(" ")[2]) if len(text) <= characters), "")
    if characters < _LEAST_NAME_CHARACTERS:
        return ""
    return wording.shorten(wording.bare_name(name), characters)


def _box(stretch: _Stretch, row: int, start: float, end: float, gap_pixels: int) -> list[tuple[float, float]]:
    """Return the corners of an item's box, which is wide enough to see. A gap sets it apart from the next."""
    end = end - gap_pixels * stretch.pixel_ns
    least_ns = _LEAST_BOX_PIXELS * stretch.pixel_ns
    left = stretch.x(min(start, stretch.end - least_ns))
    right = stretch.x(max(end, start + least_ns))
    return [(left, row - 0.5), (right, row - 0.5), (right, row + 0.5), (left, row + 0.5)]


def _write_name(ax: Axes, name: str, kind: str, x: float, row: int) -> None:
    colour = "white" if kind in _DARK_KINDS else "black"
    font = canvas.plain_text([name])
    ax.text(x, row, name, va="center", clip_on=True, in_layout=False, color=colour, fontsize=6, **font)


def _name_lanes(ax: Axes, lanes: Lanes) -> None:
    """Label the first of each run of like lanes, and draw a line between the sections."""
    ticks = []
    names = []
    row = 0
    for section, section_lanes in groupby(lanes.lanes, lambda lane: lane.section):
        if row:
            ax.axhline(row - 0.5, color=_LINE_COLOUR, linewidth=0.6)
        prefix = f"{section}: "  # Only the first label names its section.
        for name, like_lanes in groupby(section_lanes, lambda lane: lane.label):
            ticks.append(row)
            names.append(prefix + name)
            prefix = ""
            row += len(list(like_lanes))
    ax.set_yticks(ticks, names, fontsize=7)
    ax.tick_params(axis="y", length=0)
