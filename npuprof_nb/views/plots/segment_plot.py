"""The allocator's segments and their blocks, to scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.memory.fragmentation import Fragmentation
from npuprof_nb.analysis.memory.segment_map import STATES, SegmentMap
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import size
from npuprof_nb.views import memory_wording, wording
from npuprof_nb.views.plots import canvas

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_COLOURS = {"allocated": "#2f7ed8", "pending": "#f08c1a", "free": "#d5d8dc"}
_LABELS = {
    "allocated": translatable("allocated ({size})"),
    "pending": translatable("pending ({size})"),
    "free": translatable("free ({size})"),
}
_LARGEST_FREE = {"fill": False, "edgecolor": "#c9211e", "linewidth": 1.5}
_MIB = 2**20
# The share of a row's height that is left blank above it, and below it
_MARGIN = 0.1
# The marks of more segments than this are drawn finer.
_MANY_SEGMENTS = 300


@canvas.plot
def segments(layout: SegmentMap, totals: Fragmentation, device: int | None, info: Info, ax: Axes | None) -> Axes:
    """Draw the rows of a map, with a mark at the start of each segment and a frame around the largest free block."""
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    ax = canvas.prepare(ax, height=4.4)
    rows, width = len(layout.shares), layout.row_bytes / _MIB
    ink = 1 - np.array([to_rgb(_COLOURS[state]) for state in STATES])
    ax.imshow((1 - layout.shares @ ink).clip(0, 1), extent=(0, width, rows, 0), aspect="auto", interpolation="nearest")
    for row in range(rows + 1):
        ax.axhspan(row - _MARGIN, row + _MARGIN, color="white", linewidth=0)
    _mark(ax, layout, layout.block_starts, "white", 0.4)
    _mark(ax, layout, layout.segment_starts, "#222222", 0.3 if totals.segments > _MANY_SEGMENTS else 1.2)

    entries: list[tuple[Artist, str]] = [
        (Patch(color=_COLOURS[state]), tr(_LABELS[state], size=size(total)))
        for state, total in layout.state_bytes.items()
        if total
    ]
    if layout.largest_free is not None:
        frame = _frame(ax, layout.row_bytes, *layout.largest_free)
        entries.append((frame, tr("largest free block ({size})", size=size(totals.largest_free_bytes))))
    ax.set(xlim=(0, width), ylim=(rows, 0), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.set_xlabel(tr("MiB. The segments run on from row to row, the largest first; bold lines part them"))
    canvas.legend_below(ax, entries, columns=len(entries))
    canvas.set_title(ax, _title(totals, device), memory_wording.caveats(info))
    return ax


def _title(totals: Fragmentation, device: int | None) -> str:
    count = wording.counted(totals.segments, "expandable segment" if totals.is_expandable else "segment")
    values = {"size": size(totals.reserved_bytes), "segments": count}
    if device is None:
        return tr("{size} reserved in {segments}, when the snapshot was taken", **values)
    return tr("{size} reserved in {segments} on device {device}, when the snapshot was taken", device=device, **values)


def _mark(ax: Axes, layout: SegmentMap, places: Integers, colour: str, linewidth: float) -> None:
    """Draw an upright line at each place."""
    row, offset = np.divmod(places[places < len(layout.shares) * layout.row_bytes], layout.row_bytes)
    ax.vlines(offset / _MIB, row + _MARGIN, row + 1 - _MARGIN, colors=colour, linewidths=linewidth, clip_on=False)


def _frame(ax: Axes, row_bytes: int, start: int, end: int) -> Artist:
    """Draw a frame around a block in each row that it reaches, and return the last."""
    from matplotlib.patches import Rectangle

    for row in range(start // row_bytes, (end - 1) // row_bytes + 1):
        left, right = max(start - row * row_bytes, 0), min(end - row * row_bytes, row_bytes)
        corner = (left / _MIB, row + _MARGIN)
        frame = Rectangle(corner, (right - left) / _MIB, 1 - 2 * _MARGIN, clip_on=False, zorder=3)
        frame.set(**_LARGEST_FREE)
        ax.add_patch(frame)
    return frame
