"""The plots of one profile."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from npuprof_nb.analysis.device.efficiency import Peak
from npuprof_nb.analysis.steps.summary import PARTS, Split
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import duration, time_unit
from npuprof_nb.model.units import size as in_words
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas


def _ranked_bars(ax: Axes, names: list[str], times_us: list[float], shares: list[float], colours: list[str]) -> str:
    """Labelled horizontal bars. Returns the unit of the axis."""
    unit, size = time_unit(max(times_us, default=0))
    bars = ax.barh(range(len(names)), [us / size for us in times_us], height=0.7, color=colours)
    labels = [f"{duration(us)} ({wording.percent(share)})" for us, share in zip(times_us, shares, strict=True)]
    ax.bar_label(bars, labels, padding=4, fontsize="small")
    ax.set_xlim(0, 1.3 * max(times_us, default=0) / size or 1)
    canvas.label_rows(ax, names)
    return unit


def breakdown(split: Split, info: Info, devices: int, ax: Axes | None) -> Axes:
    ax = canvas.prepare(ax, height=2.6)
    unit = _ranked_bars(
        ax,
        [wording.part_label(part, info) for part in PARTS],
        [getattr(split, part) for part in PARTS],
        [split.share(part) for part in PARTS],
        [wording.COLOURS[part] for part in PARTS],
    )
    ax.set_xlabel(f"Time in {unit} ({wording.basis(info, devices)})")
    span = "capture" if info.steps is None else "step"
    canvas.set_title(ax, f"Where the {duration(split.step_us)} of the {span} go", wording.caveats(info))
    return ax


def hotspots(table: pd.DataFrame, info: Info, devices: int, ax: Axes | None) -> Axes:
    by = table.columns[0]
    ax = canvas.prepare(ax, height=1.4 + 0.3 * max(len(table), 2))
    names = wording.short_names(table[by], 36)
    if "types" in table:
        names = [f"{name} ({wording.shorten(types, 22)})" for name, types in zip(names, table["types"], strict=True)]
    colours = [wording.COLOURS["computing_us"]] * len(table)
    unit = _ranked_bars(ax, names, table["total_us"].tolist(), table["share"].tolist(), colours)
    ax.set_xlabel(f"Time in {unit} ({wording.basis(info, devices)})")
    canvas.set_title(ax, f"Hotspots by {by}, with their share of compute time", wording.caveats(info))
    return ax


def steps(table: pd.DataFrame, labels: list[str], ylabel: str, info: Info, ax: Axes | None) -> Axes:
    """Stacked bars, one for each row of `table`."""
    ax = canvas.prepare(ax, height=3.6)
    unit, size = time_unit(table["step_us"].max())
    bottom = np.zeros(len(table))
    for part in PARTS:
        heights = table[part].to_numpy() / size
        canvas.columns(ax, bottom, bottom + heights, wording.COLOURS[part], wording.part_label(part, info))
        bottom = bottom + heights
    margin = max(0.6, (5 - len(table)) / 2)
    ax.set_xlim(-margin, len(table) - 1 + margin)
    ax.set_ylim(0, 1.05 * table["step_us"].max() / size or 1)
    every = -(-len(table) // 12)
    ax.set_xticks(range(0, len(table), every), labels[::every])
    ax.set_xlabel("Step")
    ax.set_ylabel(f"{ylabel} ({unit})")
    ax.grid(axis="y", alpha=0.3)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", reverse=True)
    canvas.set_title(ax, "The split of each step", wording.caveats(info))
    return ax


def modules(table: pd.DataFrame, info: Info, devices: int, ax: Axes | None) -> Axes:
    """Stacked bars from self time by path (rows) and phase (columns)."""
    ax = canvas.prepare(ax, height=1.6 + 0.3 * max(len(table), 2))
    unit, size = time_unit(table.sum(axis=1).max())
    left = 0
    for phase, colour in wording.PHASE_COLOURS.items():
        if phase in table:
            ax.barh(range(len(table)), table[phase] / size, left=left, height=0.7, color=colour, label=phase)
            left = left + table[phase].to_numpy() / size
    canvas.label_rows(ax, wording.short_names((wording.short_path(path, 40) for path in table.index), 40))
    ax.set_xlim(0, 1.04 * table.sum(axis=1).max() / size if len(table) else 1)
    ax.set_xlabel(f"Self time in {unit} ({wording.basis(info, devices)})")
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    canvas.set_title(ax, "Compute time by module", wording.caveats(info))
    return ax


def memory(used: pd.DataFrame, step_starts: pd.Series, info: Info, ax: Axes | None) -> Axes:
    ax = canvas.prepare(ax, height=3.6)
    origin = min([used["time_ns"].iloc[0], *step_starts])
    elapsed_us = (used["time_ns"] - origin).astype("float64") / 1000
    unit, size = time_unit(elapsed_us.max())
    for name, colour in (("reserved", wording.COLOURS["free_us"]), ("allocated", wording.COLOURS["computing_us"])):
        if used[f"{name}_bytes"].notna().any():
            label = f"{name} (peak {in_words(used[f'{name}_bytes'].max())})"
            ax.step(
                elapsed_us / size,
                used[f"{name}_bytes"].astype("float64") / 2**20,
                where="post",
                color=colour,
                label=label,
            )
    for start in step_starts if len(step_starts) <= 30 else []:
        ax.axvline((start - origin) / 1000 / size, color=wording.COLOURS["free_us"], linestyle=":", linewidth=1)
    ax.set(xlabel=f"Time ({unit}); dotted lines begin steps", ylabel="Memory (MB)", ylim=(0, 1.05 * ax.get_ylim()[1]))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0)
    canvas.set_title(ax, "Memory of the framework", wording.caveats(info))
    return ax


def roofline(table: pd.DataFrame, peak: Peak, info: Info, ax: Axes | None) -> Axes:
    """One dot for each type and shape, whose area shows its time."""
    ax = canvas.prepare(ax, height=4.4)
    intensity = 1000 * table["tflops"] / table["bandwidth_gb_s"]
    area = 12 + 400 * table["total_us"] / table["total_us"].max()
    types = list(dict.fromkeys(table["type"]))[:7]
    colours = [*wording.SERIES_COLOURS[: len(types)], wording.COLOURS["free_us"]]
    for type, label, colour in zip([*types, None], [*wording.short_names(types, 28), "others"], colours, strict=True):
        if (rows := ~table["type"].isin(types) if type is None else table["type"] == type).any():
            ax.scatter(
                intensity[rows],
                table["tflops"][rows],
                area[rows],
                color=colour,
                alpha=0.7,
                linewidths=0,
                label=f" {label}".replace("$", r"\$"),
            )
    ax.set(xscale="log", yscale="log", xlabel="Arithmetic intensity (FLOP per byte)", ylabel="TFLOP/s")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
        if (limits := axis.get_view_interval())[1] > 30 * limits[0]:  # Two powers of ten are then labelled.
            axis.set_minor_locator(NullLocator())
    low, high = ax.get_xlim()
    if peak.tflops:
        ridge = 1000 * peak.tflops / peak.gb_s if peak.gb_s else low
        x = [min(low, ridge), ridge, max(high, ridge)]
        ax.plot(
            x,
            [peak.tflops * x[0] / ridge, peak.tflops, peak.tflops],
            color="#555",
            linewidth=1,
            label=f" peak, {peak.tflops:,.0f} TFLOP/s",
        )
    for handle in ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small").legend_handles:
        getattr(handle, "set_sizes", bool)([40])
    hint = "" if peak.tflops else " (no roof: the peak is unknown)"
    canvas.set_title(ax, f"Roofline: a dot for each type and shape, sized by time{hint}", wording.caveats(info))
    return ax
