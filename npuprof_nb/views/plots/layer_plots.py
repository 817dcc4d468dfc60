"""The plots of a model's layers. Each draws on `ax`, or on a new figure where that is None."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import pandas as pd

from npuprof_nb.analysis.layers.means import LAYER_PARTS
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, labels, shared_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_KERNELS = 40
_KERNEL_INCHES = 0.22
_LEAST_KERNELS_OF_ROOM = 6
_KERNEL_WIDTH = 34
_MOST_LAYER_LABELS = 16


@canvas.plot
def typical_layer(table: pd.DataFrame, info: Info, ax: Axes | None) -> Axes:
    """Draw a bar for each kernel of a typical layer, in order and in the colour of its role."""
    from matplotlib.patches import Patch

    shown = table.nlargest(_MOST_KERNELS, "median_us").sort_values("position")
    ax = canvas.prepare(ax, height=1.9 + _KERNEL_INCHES * max(len(shown), _LEAST_KERNELS_OF_ROOM))
    names = [
        f"{position}. {wording.shorten(wording.bare_name(name), _KERNEL_WIDTH)}"
        for position, name in zip(shown["position"], shown["name"], strict=True)
    ]
    colours = [wording.ROLE_COLOURS[role] for role in shown["role"]]
    unit = canvas.labelled_bars(ax, names, shown["median_us"].tolist(), shown["share"].tolist(), colours)
    ax.tick_params(axis="y", labelsize="small")
    ax.set_xlabel(tr("Median time in {unit}, of {total} in all", unit=unit, total=duration(table["median_us"].sum())))
    roles = {role: colour for role, colour in wording.ROLE_COLOURS.items() if colour in colours}
    canvas.legend_beside(ax, [Patch(color=colour, label=labels.word(role)) for role, colour in roles.items()])

    lines = wording.caveats(info)
    if len(shown) < len(table):
        lines.insert(
            0, tr("Shown are the {shown} longest of its {count:,} kernels.", shown=len(shown), count=len(table))
        )
    canvas.set_title(ax, wording.typical_layer_title(table), lines)
    return ax


@canvas.plot
def layers(table: pd.DataFrame, info: Info, ax: Axes | None) -> Axes:
    """Draw the split of each layer as a stacked column, under a band that shows its kind where there are several."""
    ax = canvas.prepare(ax, height=3.6)
    split = table.rename(columns=dict(zip(LAYER_PARTS, PARTS, strict=True)))
    kinds = table["kind"].tolist()
    colours = dict(zip(dict.fromkeys(kinds), wording.LAYER_KIND_COLOURS * len(kinds), strict=False))
    unit = canvas.split_columns(ax, split, info, kinds if len(colours) > 1 else [], colours)

    stride = math.ceil(len(table) / _MOST_LAYER_LABELS)
    shared_axes.set_labels(ax, "x", range(0, len(table), stride), map(str, table["layer"][::stride]))
    ax.set_xlabel(tr("Layer, forward and then backward" if table["direction"].nunique() > 1 else "Layer"))
    ax.set_ylabel(tr("Mean time of a pass ({unit})", unit=unit))
    canvas.set_title(ax, tr("Time by layer") + wording.in_phase(table.attrs["phase"]), wording.caveats(info))
    return ax
