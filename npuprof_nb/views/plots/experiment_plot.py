"""The plot of an experiment."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.trials import CONFIDENCE
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages.experiment import NAME_WIDTH, times
from npuprof_nb.views.plots import canvas

_COLOURS = {**wording.CHANGE_COLOURS, "baseline": wording.COLOURS["free_us"], "same": wording.CHANGE_COLOURS["noise"]}
_DOUBTS = {"differ": translatable("{figures}, results differ"), "unchecked": translatable("{figures}, unchecked")}
# How far the axis reaches, in lengths of the longest bar, so that the text at a bar's end fits.
_REACH = 1.65
# An interval is drawn up to this many times the longest bar.
_LONGEST_INTERVAL = 1.5


@canvas.plot
def speedups(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw each variant's speed-up as a bar with its interval. One whose results are not known to agree is hatched."""
    ax = canvas.prepare(ax, height=1.5 + 0.38 * max(len(table), 2))
    farthest = min(table[["speedup", "speedup_high"]].max().max(), _LONGEST_INTERVAL * table["speedup"].max())
    ax.axvline(1, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    for position, row in enumerate(table.itertuples()):
        end, label = 0.0, tr("failed")
        if row.verdict != "failed":
            doubt = _DOUBTS.get(row.outputs, "") if position else ""
            colour = _COLOURS["same" if doubt and row.verdict == "faster" else row.verdict]  # It is no win.
            hatch = "///" if doubt else None
            ax.barh(position, row.speedup, canvas.BAR_HEIGHT, color=colour, hatch=hatch, edgecolor="white")
            end, label = row.speedup, f"{times(row.speedup)} ({duration(row.step_us)})"
            if doubt:
                label = tr(doubt, figures=label)
        if row.speedup_high > row.speedup_low:
            end = min(row.speedup_high, farthest)
            ax.plot([row.speedup_low, end], [position, position], color="black", linewidth=1.2, marker="|")
        backing = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 1}
        ax.annotate(
            label, (end, position), (5, 0), textcoords="offset points", va="center", fontsize="small", bbox=backing
        )
    ax.set_xlim(0, _REACH * farthest)
    canvas.label_rows(ax, wording.short_names(table["name"], NAME_WIDTH))
    ax.set_xlabel(tr("Times as fast as the baseline, with the {confidence:.0%} interval", confidence=CONFIDENCE))
    canvas.set_title(ax, tr("Measured speed-ups"), [])
    return ax
