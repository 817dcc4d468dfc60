"""The plot of any number of profiles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.comparison.summary import ComparisonSummary
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import comparison_wording
from npuprof_nb.views.plots import canvas, shared_axes

_LABEL_WIDTH = 24
# How far the axis reaches, in lengths of the longest bar, so that the text at a bar's end fits.
_REACH = 1.6


def steps(summary: ComparisonSummary, phase: str | None, ax: Axes | None) -> Axes:
    """Draw each profile's step in a phase as a bar of its three parts, with a line at the baseline's."""
    return _draw(summary.rows_in(phase), summary, phase, ax)  # The rows are analysed in the page's language.


@canvas.plot
def _draw(table: pd.DataFrame, summary: ComparisonSummary, phase: str | None, ax: Axes | None) -> Axes:
    rows = table.to_dict("records")
    caveats = _caveats(summary)
    ax = canvas.prepare(ax, height=1.5 + 0.2 * len(caveats) + 0.32 * max(len(rows), 2))
    # A whole capture can be a thousand steps long, and gets only its figure.
    times = table[list(PARTS)].fillna(0).mul(~table["name"].isin(summary.captures_among_steps), axis=0)
    longest_us = times.sum(axis=1).max()
    unit, unit_us = shared_axes.time_unit(ax, "x", longest_us)

    # The parts have other names on the CPU. Those of a device win where both are drawn.
    info = max((entry.side.info for entry in summary.entries), key=lambda each: traits_of(each.backend).has_device)
    ends = np.zeros(len(rows))
    for part in PARTS:
        widths = times[part].to_numpy() / unit_us
        label = wording.part_label(part, info)
        ax.barh(range(len(rows)), widths, canvas.BAR_HEIGHT, ends, color=wording.COLOURS[part], label=label)
        ends = ends + widths
    of_baseline = ends[(table["name"] == summary.baseline.name).to_numpy(bool)].max(initial=0)
    if of_baseline and len(rows) > 1:
        ax.axvline(of_baseline, color=ax.xaxis.label.get_color(), linestyle=":", linewidth=1)
    for position, (end, row) in enumerate(zip(ends, rows, strict=True)):
        # Beyond the baseline's line, so that it crosses no text
        at = (max(end, of_baseline), position)
        ax.annotate(_figures(row, summary), at, xytext=(5, 0), textcoords="offset points", va="center", size="small")

    labels = comparison_wording.short_names(summary, _LABEL_WIDTH)
    canvas.label_rows(ax, [comparison_wording.row_label(row, summary, phase, labels[row["name"]]) for row in rows])
    ax.set_xlim(0, _REACH * longest_us / unit_us or 1)
    ax.set_xlabel(tr("Time in {unit} ({basis})", unit=unit, basis=comparison_wording.basis(summary, phase)))
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=len(PARTS), frameon=False, fontsize="small", borderaxespad=0
    )
    title = tr("The {phase} step of each profile", phase=phase) if phase else tr("The step of each profile")
    ax.set_title("\n".join([title, *caveats]), loc="left", fontsize="medium", pad=22)
    return ax


def _caveats(summary: ComparisonSummary) -> list[str]:
    """Return the caveats for a title, which has no room for names."""
    count = len(summary.entries)
    return [
        caveat
        if len(names) == count
        else tr("{some} of {count}: {caveat}", some=len(names), count=count, caveat=caveat)
        for caveat, names in comparison_wording.names_by_caveat(summary).items()
    ]


def _figures(row: Mapping[str, Any], summary: ComparisonSummary) -> str:
    """Return the text beside a bar, such as ``48.2 ms, 1.26x (within noise)``."""
    if pd.isna(row["step_us"]):
        return tr("no timeline")
    text = duration(row["step_us"])
    if pd.notna(row["ratio"]) and row["name"] != summary.baseline.name:
        text += f", {row['ratio']:.2f}x"
    if remark := comparison_wording.remark(row, summary):
        return f"{text} ({remark})"
    return text
