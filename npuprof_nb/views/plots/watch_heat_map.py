"""The heat map of a watched run's ranks by its steps."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from npuprof_nb.analysis.watch.standouts import heat_scale, pooled_ranks
from npuprof_nb.model.units import time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas
from npuprof_nb.views.plots.watch_plots import label_steps

_DARKEST = "#7a1f1c"
_SHADES = LinearSegmentedColormap.from_list("heat", ["#eef3f8", "#f6c98f", wording.CHANGE_COLOURS["slower"], _DARKEST])
# With more rows, one would be too thin to notice.
_MOST_ROWS = 64
_MOST_LABELS = 16
_MOST_NAMED = 4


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
    ax.figure.colorbar(shaded, ax=ax, label=f"Time in {unit}", extend="both", aspect=12, pad=0.02)

    labelled = range(0, len(rows), -(-len(rows) // _MOST_LABELS))
    ax.set_yticks(labelled, [str(rows.index[row]) for row in labelled])
    ax.set(ylim=(row_edges[-1], row_edges[0]), ylabel="Rank")
    label_steps(ax)
    _name_ranks(ax, {rank: heat.index.get_loc(rank) // ranks_per_row for rank in blamed[:_MOST_NAMED]}, len(rows))
    title = "Each rank's time at work, without its waits" if has_waits else "Each rank's step time"
    caveats = [f"A row shows the slowest of {ranks_per_row:,} ranks."] if ranks_per_row > 1 else []
    canvas.set_title(ax, title, caveats)
    return ax


def _name_ranks(ax: Axes, row_of_rank: dict[int, int], row_count: int) -> None:
    """Write each rank's number to the right of its row, unless an earlier one is in the way."""
    beside = ax.get_yaxis_transform()
    taken: list[int] = []
    for rank, row in row_of_rank.items():
        if all(abs(row - other) >= row_count / _MOST_LABELS for other in taken):
            taken.append(row)
            ax.text(1.005, row, f"◀ rank {rank}", transform=beside, va="center", fontsize="small", color=_DARKEST)
