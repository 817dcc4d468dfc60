"""The heat map of a watched run's ranks by its steps."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from npuprof_nb.analysis.watch.standouts import heat_scale, pooled_ranks
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, shared_axes
from npuprof_nb.views.plots.watch_plots import label_steps

_DARKEST = "#7a1f1c"
_SHADES = LinearSegmentedColormap.from_list("heat", ["#eef3f8", "#f6c98f", wording.CHANGE_COLOURS["slower"], _DARKEST])
# With more rows, one would be too thin to notice.
_MOST_ROWS = 64
_MOST_LABELS = 16
_MOST_NAMED = 4
# The space before the colour bar, as a share of the axes' width
_LEAST_PAD = 0.02
_MOST_PAD = 0.5


@canvas.plot
def heat_map(heat: pd.DataFrame, has_waits: bool, blamed: list[int], steps: int, ax: Axes | None) -> Axes:
    """Shade each rank's time in each bin of a run of so many `steps`, and name the `blamed` ranks beside their rows."""
    rows, ranks_per_row = pooled_ranks(heat, _MOST_ROWS)
    ax = canvas.prepare(ax, height=min(1.6 + 0.2 * len(rows), 4.4))
    low_us, high_us = heat_scale(heat)
    unit, unit_us = time_unit(high_us)
    step_edges = np.append(rows.columns, steps) - 0.5
    row_edges = np.arange(len(rows) + 1) - 0.5
    cells = rows.to_numpy() / unit_us
    shaded = ax.pcolormesh(step_edges, row_edges, cells, cmap=_SHADES, vmin=low_us / unit_us, vmax=high_us / unit_us)
    if len(rows) <= _MOST_LABELS:
        ax.hlines(row_edges[1:-1], step_edges[0], step_edges[-1], color="white", linewidth=1.5)

    labelled = range(0, len(rows), -(-len(rows) // _MOST_LABELS))
    shared_axes.set_labels(ax, "y", labelled, [str(rows.index[row]) for row in labelled])
    ax.set(ylim=(row_edges[-1], row_edges[0]), ylabel="Rank")
    label_steps(ax)
    row_of_rank = {rank: heat.index.get_loc(rank) // ranks_per_row for rank in blamed[:_MOST_NAMED]}
    pad = _pad_for(ax, _name_ranks(ax, row_of_rank, len(rows)))
    ax.figure.colorbar(shaded, ax=ax, label=tr("Time in {unit}", unit=unit), extend="both", aspect=12, pad=pad)
    title = tr("Each rank's time at work, without its waits" if has_waits else "Each rank's step time")
    caveats = [tr("A row shows the slowest of {count:,} ranks.", count=ranks_per_row)] if ranks_per_row > 1 else []
    canvas.set_title(ax, title, caveats)
    return ax


def _name_ranks(ax: Axes, row_of_rank: dict[int, int], row_count: int) -> list[Text]:
    """Write each rank's number to the right of its row, unless an earlier one is in the way. Return the texts."""
    beside = ax.get_yaxis_transform()
    names: dict[int, Text] = {}
    for rank, row in row_of_rank.items():
        if all(abs(row - other) >= row_count / _MOST_LABELS for other in names):
            text = f"◀ rank {rank}"
            names[row] = ax.text(1.005, row, text, transform=beside, va="center", fontsize="small", color=_DARKEST)
    return list(names.values())


def _pad_for(ax: Axes, names: list[Text]) -> float:
    """Return the space that keeps the colour bar off the names. A constrained layout makes room for them itself."""
    figure = ax.figure.figure  # The axes may be in a subfigure.
    if not names or isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        return _LEAST_PAD
    widest = max(name.get_window_extent().width for name in names)
    return min(_LEAST_PAD + widest / ax.get_window_extent().width, _MOST_PAD)
