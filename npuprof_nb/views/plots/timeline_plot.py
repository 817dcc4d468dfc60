"""The timeline as a still picture, and the words that it shares with the widget."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas

_PIXELS = 1000
_CHARACTERS = 120  # As many small ones fit across the axes.
_MAX_STEPS = 60
_DARK = ("compute", "module", "copy")


def label(name: str) -> str:
    return name.removeprefix("nn.Module: ").removeprefix("autograd::engine::evaluate_function: ").removeprefix("void ")


def caveats(lanes: Lanes, info: Info) -> list[str]:
    hidden = [f"{lanes.hidden_lanes:,} more lanes are left out. to_perfetto() has all."]
    return wording.caveats(info) + hidden * bool(lanes.hidden_lanes)


def steps_within(lanes: Lanes, start: float, end: float) -> list[tuple[int, int]]:
    """The id and start of each step that begins there, or none if they would fill the picture."""
    inside = (lanes.step_starts >= start) & (lanes.step_starts <= end)
    steps = zip(lanes.step_ids[inside].tolist(), lanes.step_starts[inside].tolist(), strict=True)
    return list(steps) if inside.sum() <= _MAX_STEPS else []


def draw(lanes: Lanes, start: float, end: float, info: Info, ax: Axes | None) -> Axes:
    count = len(lanes.lanes)
    ax = canvas.prepare(ax, height=min(1.4 + 0.17 * max(count, 5), 11))
    unit, size = time_unit((end - start) / 1000)
    size, pixel = 1000 * size, (end - start) / _PIXELS
    image = np.zeros((max(count, 1), _PIXELS, 4))
    boxes, colours = [], []
    for row, (lane, strip) in enumerate(zip(lanes.lanes, lanes.frame(start, end, _PIXELS), strict=True)):
        if strip.shares is not None:
            image[row] = to_rgba(wording.KIND_COLOURS[lane.kind])
            image[row, :, 3] = np.where(strip.shares > 0, 0.3 + 0.7 * strip.shares.clip(0, 1), 0)
        for item in strip.items.tolist():
            left, right = max(lanes.start[item], start), min(lanes.end[item], end)
            kind, room = lanes.kinds[lanes.kind_codes[item]], int(_CHARACTERS * (right - left) / (end - start))
            x = min(left, end - 2 * pixel) / size, max(right - pixel * (room > 0), left + 2 * pixel) / size
            boxes.append([(x[0], row - 0.5), (x[1], row - 0.5), (x[1], row + 0.5), (x[0], row + 0.5)])
            colours.append(wording.KIND_COLOURS[kind])
            if room >= 8 and count <= 56:
                text = wording.shorten(label(lanes.names[lanes.name_codes[item]]), room)
                style: dict[str, Any] = canvas.plain_text([text]) | {
                    "color": "white" if kind in _DARK else "black",
                    "fontsize": 6,
                }
                ax.text((left + 3 * pixel) / size, row, text, va="center", clip_on=True, in_layout=False, **style)
    ax.imshow(image, aspect="auto", interpolation="nearest", extent=(start / size, end / size, len(image) - 0.5, -0.5))
    ax.add_collection(PolyCollection(boxes, facecolors=colours, linewidths=0))
    ax.hlines(np.arange(count) + 0.5, start / size, end / size, color=ax.get_facecolor(), linewidth=1)
    _name_lanes(ax, lanes)
    steps = steps_within(lanes, start, end)
    for _, at in steps:
        ax.axvline(at / size, color="#555", linestyle=":", linewidth=0.8)
    ax.set(xlim=(start / size, end / size), ylim=(len(image) - 0.5, -0.5))
    ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    ax.set_xlabel(f"Time in {unit}" + "; dotted lines begin steps" * any(at > start for _, at in steps))
    canvas.set_title(ax, "Timeline", caveats(lanes, info))
    return ax


def _name_lanes(ax: Axes, lanes: Lanes) -> None:
    ticks, names, row = [], [], 0
    for section, in_section in groupby(lanes.lanes, lambda lane: lane.section):
        if row:
            ax.axhline(row - 0.5, color="#555", linewidth=0.6)
        for number, (name, members) in enumerate(groupby(in_section, lambda lane: lane.label)):
            ticks.append(row)
            names.append(name if number else f"{section}: {name}")
            row += len(list(members))
    ax.set_yticks(ticks, names, fontsize=7)
    ax.tick_params(axis="y", length=0)
