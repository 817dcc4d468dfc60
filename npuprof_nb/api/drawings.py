"""Gathers the figures for each plot of a profile's time. `Plots` tells the arguments.

A drawing holds nothing but those figures, so that another process can draw it. It holds no words either, since their
language depends on the fonts that are found when it is drawn.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.peak import peak_of
from npuprof_nb.analysis.device.utilization import has_shapes
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.analysis.layers import typical
from npuprof_nb.analysis.layers.means import mean_layers
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.analysis.steps.whole import SERVING_PHASES
from npuprof_nb.api.locating import Stretch
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model import needs
from npuprof_nb.model.arguments import switch, whole_number
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy
from npuprof_nb.views import wording
from npuprof_nb.views.plots import layer_plots, profile_plots, timeline_plot
from npuprof_nb.views.plots.canvas import Drawing

TOP_HOTSPOTS = 10
TOP_MODULES = 12
_WHOLE = Stretch()


def available(*gatherers: Callable[[], Drawing]) -> list[Drawing]:
    """Return the drawing from each of these functions, but for those whose data is missing or damaged."""
    found = []
    for gather in gatherers:
        with suppress(MissingDataError, ReadError):
            found.append(gather())
    return found


def breakdown(results: Results) -> Drawing:
    """Return the drawing of the mean step's split."""
    analyses = results.analyses(quick=True)
    return partial(profile_plots.breakdown, analyses.split, analyses.info, _basis(analyses))


def hotspots(results: Results, by: str = "type", top: int | None = TOP_HOTSPOTS) -> Drawing:
    """Return the drawing of the hotspots."""
    table = results.hotspots_per_step(by, top)
    analyses = results.analyses(quick=True)
    return partial(profile_plots.hotspots, table, analyses.info, _basis(analyses))


def steps(results: Results) -> Drawing:
    """Return the drawing of each step's split."""
    analyses = results.analyses(quick=True)
    info = _averaged(analyses)
    split = analyses.split
    table = analyses.steps.each()
    phases = table["phase"].where(table["phase"].isin(SERVING_PHASES), "").tolist()
    if table.empty:
        table = pd.DataFrame([asdict(split) | {"step_us": split.step_us}])
    return partial(profile_plots.steps, table, phases, info, analyses.basis.devices)


def layers(results: Results) -> Drawing:
    """Return the drawing of each layer's split."""
    analyses = results.analyses(quick=True)
    return partial(layer_plots.layers, mean_layers(analyses), analyses.info)


def typical_layer(results: Results, kind: str | None = None) -> Drawing:
    """Return the drawing of a typical layer's kernels."""
    analyses = results.analyses(quick=True)
    return partial(layer_plots.typical_layer, typical.typical_layer(analyses, kind), analyses.info)


def modules(results: Results, top: int = TOP_MODULES) -> Drawing:
    """Return the drawing of the modules with the most time."""
    analyses = results.analyses()
    by_phase = analyses.step_modules.pivot(index="path", columns="phase", values="self_us")
    per_step = by_phase.fillna(0) / analyses.divisor
    totals = per_step.sum(axis=1)
    largest = totals[totals > 0].nlargest(whole_number("top", top, 1))
    return partial(profile_plots.modules, per_step.loc[largest.index], analyses.info, _basis(analyses))


def roofline(results: Results, peak_tflops: float | None = None, peak_gb_s: float | None = None) -> Drawing:
    """Return the drawing of the roofline."""
    analyses = results.analyses()
    peak = peak_of(analyses.info.device, peak_tflops, peak_gb_s)
    table = analyses.efficiency(peak)
    shown = table.query("tflops > 0 and bandwidth_gb_s > 0").sort_values("total_us", ascending=False, kind="stable")
    if shown.empty:
        reason = tr("No kernel's arithmetic can be told from its shapes.")
        raise MissingDataError(sentences(reason, None if has_shapes(analyses) else remedy(analyses.info, needs.SHAPES)))
    share = shown["total_us"].sum() / table["total_us"].sum()
    return partial(profile_plots.roofline, shown, share, analyses.peak(peak), analyses.info)


def timeline(
    results: Results, stretch: Stretch = _WHOLE, *, python: bool = False, critical_path: bool = False
) -> Drawing:
    """Return the drawing of a stretch of the timeline."""
    place = stretch.place(results)
    analyses = results.analyses()
    lanes = Lanes(analyses, python=switch("python", python))
    start, end = stretch.on(lanes) if place is None else place.surroundings_on(lanes)
    path = None
    if switch("critical_path", critical_path):
        path = PathLanes(analyses, lanes)
    return timeline_plot.drawing(lanes, start, end, results.info, path, None if place is None else place.on(lanes))


def _averaged(analyses: Analyses) -> Info:
    """Return what was captured, with the number of steps that the means are of."""
    return replace(analyses.info, steps=analyses.basis.count)


def _basis(analyses: Analyses) -> Callable[[], str]:
    return partial(wording.basis, _averaged(analyses), analyses.basis.devices, analyses.basis.phase)
