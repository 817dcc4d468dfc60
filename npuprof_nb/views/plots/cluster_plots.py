"""The plots of a job's ranks."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.steps.summary import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas

_CELLS_UP_TO = 96
_NUMBERS_UP_TO = 16
_ALERT = wording.CHANGE_COLOURS["slower"]
_SHADES = LinearSegmentedColormap.from_list("bandwidth", ["#e8f1fb", wording.COLOURS["computing_us"], "#123a68"])


def ranks(job: Job, stragglers: pd.DataFrame, ax: Axes | None) -> Axes:
    """A rank that is not loaded leaves a blank."""
    ax = canvas.prepare(ax, height=3.8)
    table = job.ranks.set_index("rank").reindex(range(len(job.ranks)))
    unit, size = time_unit(longest := table["step_us"].max())
    count, bottom = len(table), np.zeros(len(table))
    for part in PARTS:
        top = bottom + table[part].fillna(0).to_numpy() / size
        canvas.columns(ax, bottom, top, wording.COLOURS[part], wording.part_label(part, job.info))
        bottom = top
    for rank in stragglers["rank"].head(16) if count > 4 * canvas.MAX_BARS else []:  # Its own column is a hairline.
        times = table.loc[rank, list(PARTS)].astype("float64").fillna(0).to_numpy() / size
        ax.vlines(
            [rank] * 3, times.cumsum() - times, times.cumsum(), [wording.COLOURS[part] for part in PARTS], linewidth=3
        )
    level, slow = 1.04 * longest / size, stragglers["rank"].unique().tolist()
    if slow:
        ax.scatter(slow, [level] * len(slow), 36, marker="v", color=_ALERT, label="Straggler", clip_on=False)
    named: list[int] = []
    for rank in slow:
        if all(abs(rank - other) > count / 16 for other in named):
            named.append(rank)
            ax.annotate(str(rank), (rank, level), (0, 5), textcoords="offset points", ha="center", fontsize="small")
    stage = table["pipeline_stage"].to_numpy("float64", na_value=np.nan)
    in_blocks = 0 < len(changes := np.flatnonzero(np.diff(stage) > 0)) < 32 and not (np.diff(stage) < 0).any()
    for change in changes if in_blocks else []:
        ax.axvline(change + 0.5, color="#555", linestyle=":", linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 4, 8, 10]))
    ax.set(xlim=(-0.6, count - 0.4), ylim=(0, 1.14 * longest / size), ylabel=f"Time in {unit}")
    ax.set_xlabel(
        "Rank" + "; dotted lines part the pipeline stages" * in_blocks + "; blank if not loaded" * (not job.is_whole)
    )
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", reverse=True)
    canvas.set_title(ax, f"The split on each rank ({wording.basis(job.info)})", wording.caveats(job.info))
    return ax


def links(rows: pd.DataFrame, slow: pd.DataFrame, info: Info, ax: Axes | None) -> Axes:
    source, target = (rows[end].to_numpy("int64") for end in ("source_rank", "target_rank"))
    rates, height, width = rows["bandwidth_gb_s"].to_numpy(), source.max() + 1, target.max() + 1
    ax = canvas.prepare(ax, height=min(2 + 0.5 * height, 6))
    scale = Normalize(0, rates.max())
    if max(height, width) <= _CELLS_UP_TO:
        cells = np.full((height, width), np.nan)
        cells[source, target] = rates
        drawn: Collection = ax.pcolormesh(
            np.arange(width + 1) - 0.5,
            np.arange(height + 1) - 0.5,
            cells,
            cmap=_SHADES,
            norm=scale,
            edgecolors="white",
            linewidth=0.3,
        )
    else:  # A cell would be smaller than a pixel. The slowest are drawn last, and so stay visible.
        order = np.argsort(-rates)
        drawn = ax.scatter(target[order], source[order], 9, rates[order], marker="s", cmap=_SHADES, norm=scale)
    small = max(height, width) <= _NUMBERS_UP_TO
    for y, x, rate in zip(source, target, rates, strict=True) if small else []:
        colour = "white" if rate > 0.45 * rates.max() else "black"
        ax.text(
            x,
            y,
            f"{rate:.{int(rate < 100)}f}",
            ha="center",
            va="center",
            fontsize="x-small" if width > 8 else "medium",
            color=colour,
        )
    if len(slow):
        ends = [slow[end].to_numpy("int64") for end in ("target_rank", "source_rank")]
        ring = {"facecolors": "none", "edgecolors": _ALERT, "linewidths": 1.8, "clip_on": False}
        ax.scatter(ends[0], ends[1], 620 if small else 160, **ring)  # type: ignore[arg-type]
    for link in [] if small else slow.head(1).itertuples():
        side, box = -1 if link.target_rank > width / 2 else 1, {"facecolor": "white", "alpha": 0.8, "linewidth": 0}
        text = f"{link.source_rank} to {link.target_rank}: {link.bandwidth_gb_s:.1f} GB/s"
        label = ax.annotate(text, (link.target_rank, link.source_rank), (12 * side, 0), textcoords="offset points")
        label.set(ha="left" if side > 0 else "right", va="center", size="small", color="black", bbox=box)
    ax.figure.colorbar(drawn, ax=ax, label="Bandwidth (GB/s)")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 4, 8, 10], min_n_ticks=1))
    ax.set(xlabel="To rank", ylabel="From rank", xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    transports = " and ".join(wording.shorten(name, 12) for name in sorted(rows["transport"].unique())[:4])
    canvas.set_title(
        ax, f"{transports} links" + ", with the slow ones circled" * bool(len(slow)), wording.caveats(info)
    )
    return ax
