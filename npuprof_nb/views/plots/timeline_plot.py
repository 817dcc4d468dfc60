"""The timeline as a still picture, and the words that it shares with the widget.

Times are nanoseconds since the first event, as in `LaneSet`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from npuprof_nb.analysis.lane_set import LaneSet, Strip
from npuprof_nb.analysis.path_lanes import PathFrame, PathLanes
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, fonts, shared_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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

MARK_COLOUR = "#e3a008"
_MARK_OPACITY = 0.18

PATH_COLOUR = "#e0201b"
# What is off the critical path keeps this much of its colour, and a pixel that is on it at all gets this much red.
_OFF_PATH_OPACITY = 0.25
_LEAST_PATH_OPACITY = 0.15
# The path's line under its lanes is this share of a lane thick.
_PATH_LINE_LANES = 0.25
_LEAST_SHARE_IN_FIGURES = 0.005
# The veil lies over the boxes and their names, and under matplotlib's lines.
_NAME_ORDER = 1.2
_VEIL_ORDER = 1.5


@dataclass(frozen=True)
class _Stretch:
    """The stretch of time that is drawn."""

    start: float
    end: float

    @property
    def pixel_ns(self) -> float:
        return (self.end - self.start) / _PIXELS


@dataclass(frozen=True)
class _Box:
    """An item that is shown singly. `name` is as much of its name as fits, and begins at `name_start`."""

    start: float
    end: float
    row: int
    kind: str
    name: str
    name_start: float


@dataclass(frozen=True)
class _Row:
    """A lane as it is drawn. Where it is crowded, `shares` tells how busy each pixel is."""

    section: str
    label: str
    kind: str
    shares: np.ndarray | None


@dataclass(frozen=True)
class _Scene:
    """All that the picture shows. Unlike the lanes, it is small however many events there are."""

    stretch: _Stretch
    rows: list[_Row]
    boxes: list[_Box]
    step_starts: list[int]
    info: Info
    hidden_lanes: int
    path: PathFrame | None
    marked: Sequence[float] | None


def caveats(lanes: LaneSet, info: Info) -> list[str]:
    """Return what every view of the profile must say, and how many lanes are left out."""
    return _caveats(info, lanes.hidden_lanes)


def _caveats(info: Info, hidden_lanes: int) -> list[str]:
    lines = wording.caveats(info)
    if hidden_lanes:
        lines.append(
            tr_count(
                hidden_lanes,
                "{count:,} more lane is left out. to_perfetto() has all.",
                "{count:,} more lanes are left out. to_perfetto() has all.",
            )
        )
    return lines


def steps_within(lanes: LaneSet, start: float, end: float) -> list[tuple[int, int]]:
    """Return the id and start of each step that begins between two times, or none if they would fill the picture."""
    inside = (lanes.step_starts >= start) & (lanes.step_starts <= end)
    if inside.sum() > _MAX_STEPS:
        return []
    return list(zip(lanes.step_ids[inside].tolist(), lanes.step_starts[inside].tolist(), strict=True))


def path_share(share: float) -> str:
    """Return a share of the critical path in a few characters."""
    if share < _LEAST_SHARE_IN_FIGURES:
        return "<1%"
    return f"{share:.0%}"


def path_legend(frame: PathFrame) -> str:
    """Return how to read the critical path in a frame, and how much of it cannot be drawn."""
    if not frame.tracks and not frame.unseen_share:
        return tr("No step is in view, and so no critical path.")
    text = tr("The critical path is underlined in red, with each lane's share of it.")
    if frame.unseen_share >= _LEAST_SHARE_IN_FIGURES:
        share = path_share(frame.unseen_share)
        text += "\n" + tr("{share} of it is in no lane: the trace does not show what happens then.", share=share)
    return text


def drawing(
    lanes: LaneSet,
    start: float,
    end: float,
    info: Info,
    path: PathLanes | None = None,
    marked: Sequence[float] | None = None,
) -> canvas.Drawing:
    """Return the drawing of the lanes between two times. With a `path`, all that is off it is pale.

    `marked` are the start and the end of a stretch to set off.
    """
    stretch = _Stretch(start, end)
    strips = lanes.frame(start, end, _PIXELS)
    scene = _Scene(
        stretch=stretch,
        rows=[
            _Row(lane.section, lane.label, lane.kind, strip.shares)
            for lane, strip in zip(lanes.lanes, strips, strict=True)
        ],
        boxes=_boxes(lanes, strips, stretch),
        step_starts=[step_start for _, step_start in steps_within(lanes, start, end)],
        info=info,
        hidden_lanes=lanes.hidden_lanes,
        path=None if path is None else path.frame(start, end, _PIXELS),
        marked=marked,
    )
    return partial(_draw, scene)


@canvas.plot
def _draw(scene: _Scene, ax: Axes | None) -> Axes:
    stretch, count = scene.stretch, len(scene.rows)
    ax = canvas.prepare(ax, height=min(_MARGIN_INCHES + _LANE_INCHES * max(count, _LEAST_LANES_OF_ROOM), _MOST_INCHES))
    unit, unit_us = shared_axes.time_unit(ax, "x", (stretch.end - stretch.start) / 1000)
    unit_ns = 1000 * unit_us
    shading = _shading(scene.rows)
    left, right = stretch.start / unit_ns, stretch.end / unit_ns
    bottom, top = len(shading) - 0.5, -0.5
    ax.imshow(shading, aspect="auto", interpolation="nearest", extent=(left, right, bottom, top))
    _draw_boxes(ax, scene.boxes, unit_ns, with_names=count <= _MOST_LANES_WITH_NAMES)
    ax.hlines(np.arange(count) + 0.5, left, right, color=ax.get_facecolor(), linewidth=1)
    _name_lanes(ax, scene.rows)
    for step_start in scene.step_starts:
        ax.axvline(step_start / unit_ns, color=_LINE_COLOUR, linestyle=":", linewidth=0.8)
    if scene.marked is not None:
        start, end = (time / unit_ns for time in scene.marked)
        ax.axvspan(start, end, color=MARK_COLOUR, alpha=_MARK_OPACITY)

    lines = _caveats(scene.info, scene.hidden_lanes)
    if scene.path is not None:
        _draw_path(ax, scene.path, count, left, right)
        lines += path_legend(scene.path).splitlines()

    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    xlabel = tr("Time in {unit}", unit=unit)
    if any(step_start > stretch.start for step_start in scene.step_starts):
        xlabel = tr("{axis}; dotted lines begin steps", axis=xlabel)
    ax.set_xlabel(xlabel)
    canvas.set_title(ax, tr("Timeline"), lines)
    return ax


def _shading(rows: list[_Row]) -> np.ndarray:
    """Return an RGBA image with a row for each lane, which shows how busy each pixel of a crowded lane is."""
    from matplotlib.colors import to_rgba

    image = np.zeros((max(len(rows), 1), _PIXELS, 4))
    for number, row in enumerate(rows):
        if row.shares is not None:
            opacity = _LEAST_OPACITY + _BUSY_OPACITY * row.shares.clip(0, 1)
            image[number] = to_rgba(wording.KIND_COLOURS[row.kind])
            image[number, :, 3] = np.where(row.shares > 0, opacity, 0)
    return image


def _draw_path(ax: Axes, frame: PathFrame, lane_count: int, left: float, right: float) -> None:
    """Veil all that is off the critical path, underline the rest, and write each track's share at the right."""
    from matplotlib.colors import to_rgba

    as_an_image: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest", "zorder": _VEIL_ORDER}
    veil = np.tile(to_rgba(ax.get_facecolor(), 1 - _OFF_PATH_OPACITY), (max(lane_count, 1), _PIXELS, 1))
    for track in frame.tracks:
        veil[track.first_lane : track.last_lane + 1, :, 3] *= 1 - track.shares.clip(0, 1)
    ax.imshow(veil, extent=(left, right, len(veil) - 0.5, -0.5), **as_an_image)

    for track in frame.tracks:
        opacity = _LEAST_PATH_OPACITY + (1 - _LEAST_PATH_OPACITY) * track.shares.clip(0, 1)
        line = np.tile(to_rgba(PATH_COLOUR), (1, _PIXELS, 1))
        line[0, :, 3] = np.where(track.shares > 0, opacity, 0)
        bottom = track.last_lane + 0.5
        ax.imshow(line, extent=(left, right, bottom, bottom - _PATH_LINE_LANES), **as_an_image)
        font: dict[str, Any] = {"color": PATH_COLOUR, "fontsize": 7, "fontweight": "bold", "va": "center"}
        ax.annotate(path_share(track.share), (right, track.last_lane), (3, 0), textcoords="offset points", **font)


def _boxes(lanes: LaneSet, strips: list[Strip], stretch: _Stretch) -> list[_Box]:
    """Return a box for each item that is shown singly."""
    boxes = []
    for row, (lane, strip) in enumerate(zip(lanes.lanes, strips, strict=True)):
        gap_pixels = _GAP_PIXELS_IF_NUMBERED if lane.is_numbered else 1
        for item in strip.items.tolist():
            start = max(lanes.start[item], stretch.start)
            end = min(lanes.end[item], stretch.end)
            characters = int(_CHARACTERS * (end - start) / (stretch.end - stretch.start))
            kind = lanes.kinds[lanes.kind_codes[item]]
            edges = _edges(stretch, start, end, gap_pixels if characters else 0)
            name = _fitted(lanes.names[lanes.name_codes[item]], characters, is_numbered=lane.is_numbered)
            boxes.append(_Box(*edges, row, kind, name, start + _NAME_INDENT_PIXELS * stretch.pixel_ns))
    return boxes


def _draw_boxes(ax: Axes, boxes: list[_Box], unit_ns: float, *, with_names: bool) -> None:
    from matplotlib.collections import PolyCollection

    for box in boxes:
        if box.name and with_names:
            _write_name(ax, box, unit_ns)
    colours = [wording.KIND_COLOURS[box.kind] for box in boxes]
    ax.add_collection(PolyCollection([_corners(box, unit_ns) for box in boxes], facecolors=colours, linewidths=0))


def _fitted(name: str, characters: int, *, is_numbered: bool) -> str:
    """Return as much of a name as fits, which may be nothing. Of a step or a layer that is all, or its number."""
    if is_numbered:
        return next((text for text in (name, name.rpartition(" ")[2]) if len(text) <= characters), "")
    if characters < _LEAST_NAME_CHARACTERS:
        return ""
    return wording.shorten(wording.bare_name(name), characters)


def _edges(stretch: _Stretch, start: float, end: float, gap_pixels: int) -> tuple[float, float]:
    """Return where an item's box begins and ends. It is wide enough to see, and a gap sets it apart from the next."""
    least_ns = _LEAST_BOX_PIXELS * stretch.pixel_ns
    return min(start, stretch.end - least_ns), max(end - gap_pixels * stretch.pixel_ns, start + least_ns)


def _corners(box: _Box, unit_ns: float) -> list[tuple[float, float]]:
    left, right = box.start / unit_ns, box.end / unit_ns
    return [(left, box.row - 0.5), (right, box.row - 0.5), (right, box.row + 0.5), (left, box.row + 0.5)]


def _write_name(ax: Axes, box: _Box, unit_ns: float) -> None:
    colour = "white" if box.kind in _DARK_KINDS else "black"
    font: dict[str, Any] = fonts.plain_text([box.name]) | {"color": colour, "fontsize": 6}
    x = box.name_start / unit_ns
    ax.text(x, box.row, box.name, va="center", clip_on=True, in_layout=False, zorder=_NAME_ORDER, **font)


def _name_lanes(ax: Axes, rows: list[_Row]) -> None:
    """Label the first of each run of like lanes, and draw a line between the sections."""
    ticks = []
    names = []
    row = 0
    for section, section_lanes in groupby(rows, lambda lane: lane.section):
        if row:
            ax.axhline(row - 0.5, color=_LINE_COLOUR, linewidth=0.6)
        prefix = f"{section}: "  # Only the first label names its section.
        for name, like_lanes in groupby(section_lanes, lambda lane: lane.label):
            ticks.append(row)
            names.append(prefix + name)
            prefix = ""
            row += len(list(like_lanes))
    shared_axes.set_labels(ax, "y", ticks, names, fontsize=7)
    ax.tick_params(axis="y", length=0)
