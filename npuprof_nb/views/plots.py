"""The plots of one profile."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.summary import PARTS, Split
from npuprof_nb.info import Info
from npuprof_nb.views import canvas, wording


def _ranked_bars(ax: Axes, names: list[str], times_us: list[float], shares: list[float], colours: list[str]) -> str:
    """Labelled horizontal bars. Returns the unit of the axis."""
    unit, size = wording.time_unit(max(times_us, default=0))
    bars = ax.barh(range(len(names)), [us / size for us in times_us], height=0.7, color=colours)
    labels = [f"{wording.duration(us)} ({wording.percent(share)})" for us, share in zip(times_us, shares, strict=True)]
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
    canvas.set_title(ax, f"Where the {wording.duration(split.step_us)} of the {span} go", info)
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
    canvas.set_title(ax, f"Hotspots by {by}, with their share of compute time", info)
    return ax


def steps(table: pd.DataFrame, labels: list[str], ylabel: str, info: Info, ax: Axes | None) -> Axes:
    """Stacked bars, one for each row of `table`."""
    ax = canvas.prepare(ax, height=3.6)
    unit, size = wording.time_unit(table["step_us"].max())
    bottom = 0
    for part in PARTS:
        heights = table[part].to_numpy() / size
        ax.bar(
            range(len(table)),
            heights,
            bottom=bottom,
            width=0.7 if len(table) <= 60 else 1,
            color=wording.COLOURS[part],
            label=wording.part_label(part, info),
        )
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
    canvas.set_title(ax, "The split of each step", info)
    return ax
