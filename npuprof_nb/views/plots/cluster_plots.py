"""The plots of a job's ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, with_and
from npuprof_nb.views import wording
from npuprof_nb.views.plots import canvas, shared_axes

_ALERT = wording.CHANGE_COLOURS["slower"]
_SHADES = LinearSegmentedColormap.from_list("bandwidth", ["#e8f1fb", wording.COLOURS["computing_us"], "#123a68"])
# So many numbers of ranks fit along an axis. Ticks prefer powers of two, as the sizes of jobs do.
_LABELS_PER_AXIS = 16
_TICK_STEPS = [1, 2, 4, 8, 10]

# With more ranks, each one's column is a hairline.
_COLUMNS_VISIBLE_UP_TO = 4 * canvas.MAX_BARS
_MOST_WIDENED = 16
_MOST_STAGES_PARTED = 32
# Heights, as multiples of the longest step.
_MARKER_HEIGHT = 1.04
_AXIS_HEIGHT = 1.14

# With more ranks, a cell would be smaller than a pixel, too small for a number, or too small for a large one.
_CELLS_UP_TO = 96
_NUMBERS_UP_TO = 16
_LARGE_NUMBERS_UP_TO = 8
# Above this share of the highest rate, a cell is dark.
_DARK_SHARE = 0.45
# From this many GB/s, a cell's number has no decimal.
_WHOLE_NUMBERS_FROM = 100
_TRANSPORTS_IN_TITLE = 4


@canvas.plot
def ranks(job: Job, stragglers: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the split of each rank's step as a column, and mark the stragglers. A rank that is not loaded is blank."""
    ax = canvas.prepare(ax, height=3.8)
    count = len(job.ranks)
    table = job.ranks.set_index("rank").reindex(range(count))
    longest_us = table["step_us"].max()
    unit, unit_us = shared_axes.time_unit(ax, "y", longest_us)
    times_us = table[list(PARTS)].astype("float64").fillna(0)

    canvas.split_columns(ax, times_us, job.info, sorts=(), colours={})
    if count > _COLUMNS_VISIBLE_UP_TO:
        _widen_columns(ax, times_us / unit_us, stragglers["rank"].head(_MOST_WIDENED))
    _mark_stragglers(ax, stragglers["rank"].unique().tolist(), count, height=_MARKER_HEIGHT * longest_us / unit_us)
    last_ranks = _last_ranks_of_stages(table["pipeline_stage"])
    for rank in last_ranks:
        ax.axvline(rank + 0.5, color="#555", linestyle=":", linewidth=1)

    label = "Rank"
    if last_ranks:
        label = tr("{axis}; dotted lines part the pipeline stages", axis=label)
    if not job.is_whole:
        label = tr("{axis}; blank if not loaded", axis=label)
    ax.xaxis.set_major_locator(MaxNLocator(_LABELS_PER_AXIS, integer=True, steps=_TICK_STEPS))
    ax.set(xlim=(-0.6, count - 0.4), ylim=(0, _AXIS_HEIGHT * longest_us / unit_us))
    ax.set(xlabel=label, ylabel=tr("Time in {unit}", unit=unit))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", reverse=True)
    title = tr("The split on each rank ({basis})", basis=wording.basis(job.info, phase=job.phase))
    canvas.set_title(ax, title, wording.caveats(job.info))
    return ax


def _widen_columns(ax: Axes, times: pd.DataFrame, chosen: pd.Series) -> None:
    """Draw the columns of the chosen ranks again, as lines that are wide enough to see."""
    colours = [wording.COLOURS[part] for part in PARTS]
    for rank in chosen:
        heights = times.loc[rank].to_numpy()
        tops = heights.cumsum()
        ax.vlines(np.full(len(PARTS), rank), tops - heights, tops, colours, linewidth=3)


def _mark_stragglers(ax: Axes, slow: list[int], count: int, height: float) -> None:
    """Put a marker over each of the slow ranks, and its number where there is room."""
    if not slow:
        return
    ax.scatter(slow, np.full(len(slow), height), s=36, marker="v", color=_ALERT, label=tr("Straggler"), clip_on=False)
    numbered: list[int] = []
    for rank in slow:
        if all(abs(rank - other) > count / _LABELS_PER_AXIS for other in numbered):
            numbered.append(rank)
            ax.annotate(str(rank), (rank, height), (0, 5), textcoords="offset points", ha="center", fontsize="small")


def _last_ranks_of_stages(stage_of_ranks: pd.Series) -> list[int]:
    """Return the ranks after which the next stage begins, or none unless the stages are a few blocks in order."""
    changes = np.diff(stage_of_ranks.to_numpy("float64", na_value=np.nan))
    last_ranks = np.flatnonzero(changes > 0).tolist()
    if (changes < 0).any() or len(last_ranks) >= _MOST_STAGES_PARTED:
        return []
    return last_ranks


@dataclass(frozen=True)
class _Matrix:
    """The source, target and GB/s of each link, and how many rows and columns they span."""

    sources: np.ndarray
    targets: np.ndarray
    rates: np.ndarray
    height: int
    width: int

    @property
    def longer_side(self) -> int:
        """The number of rows or of columns, whichever is larger."""
        return max(self.height, self.width)


@canvas.plot
def links(rows: pd.DataFrame, slow: pd.DataFrame, info: Info, ax: Axes | None) -> Axes:
    """Draw the bandwidth of these links as a heatmap, and circle the `slow` links of their transports."""
    slow = slow[slow["transport"].isin(rows["transport"])]
    sources = rows["source_rank"].to_numpy("int64")
    targets = rows["target_rank"].to_numpy("int64")
    rates = rows["bandwidth_gb_s"].to_numpy()
    matrix = _Matrix(sources, targets, rates, height=sources.max() + 1, width=targets.max() + 1)
    ax = canvas.prepare(ax, height=min(2 + 0.5 * matrix.height, 6))

    shaded = _shade(ax, matrix)
    if matrix.longer_side <= _NUMBERS_UP_TO:
        _write_rates(ax, matrix)
        _circle(ax, slow, area=620)
    else:
        _circle(ax, slow, area=160)
        _label_worst(ax, slow, matrix.width)

    ax.figure.colorbar(shaded, ax=ax, label=tr("Bandwidth (GB/s)"))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(_LABELS_PER_AXIS, integer=True, steps=_TICK_STEPS, min_n_ticks=1))
    ax.set(xlabel=tr("To rank"), ylabel=tr("From rank"))
    ax.set(xlim=(-0.5, matrix.width - 0.5), ylim=(matrix.height - 0.5, -0.5))
    transports = sorted(rows["transport"].unique())[:_TRANSPORTS_IN_TITLE]
    names = [wording.shorten(name, width=12) for name in transports]
    joined = with_and(names)
    title = tr(
        "{transports} links, with the slow ones circled" if len(slow) else "{transports} links", transports=joined
    )
    canvas.set_title(ax, title, wording.caveats(info))
    return ax


def _shade(ax: Axes, matrix: _Matrix) -> Collection:
    """Draw each link in the shade of its rate: as a cell, or in a large job as a dot."""
    scale = Normalize(0, matrix.rates.max())
    if matrix.longer_side > _CELLS_UP_TO:
        order = np.argsort(-matrix.rates)  # The slowest are drawn last, and so stay visible.
        return ax.scatter(
            matrix.targets[order],
            matrix.sources[order],
            s=9,
            c=matrix.rates[order],
            marker="s",
            cmap=_SHADES,
            norm=scale,
        )
    cells = np.full((matrix.height, matrix.width), np.nan)
    cells[matrix.sources, matrix.targets] = matrix.rates
    x_edges = np.arange(matrix.width + 1) - 0.5
    y_edges = np.arange(matrix.height + 1) - 0.5
    return ax.pcolormesh(x_edges, y_edges, cells, cmap=_SHADES, norm=scale, edgecolors="white", linewidth=0.3)


def _write_rates(ax: Axes, matrix: _Matrix) -> None:
    font_size = "medium"
    if matrix.width > _LARGE_NUMBERS_UP_TO:
        font_size = "x-small"
    dark_from = _DARK_SHARE * matrix.rates.max()
    for source, target, rate in zip(matrix.sources, matrix.targets, matrix.rates, strict=True):
        colour = "white" if rate > dark_from else "black"
        ax.text(target, source, _rate_in_cell(rate), ha="center", va="center", fontsize=font_size, color=colour)


def _rate_in_cell(rate: float) -> str:
    if rate < _WHOLE_NUMBERS_FROM:
        return f"{rate:.1f}"
    return f"{rate:.0f}"


def _circle(ax: Axes, slow: pd.DataFrame, area: int) -> None:
    """Draw a ring of this area, in square points, around each slow link."""
    if slow.empty:
        return
    targets = slow["target_rank"].to_numpy("int64")
    sources = slow["source_rank"].to_numpy("int64")
    ax.scatter(targets, sources, s=area, facecolors="none", edgecolors=_ALERT, linewidths=1.8, clip_on=False)


def _label_worst(ax: Axes, slow: pd.DataFrame, width: int) -> None:
    """Name the first slow link beside its ring, on the side that has more room."""
    if slow.empty:
        return
    link = next(slow.itertuples())
    if link.target_rank > width / 2:
        offset, alignment = -12, "right"
    else:
        offset, alignment = 12, "left"
    text = tr(
        "{source} to {target}: {rate:.1f} GB/s",
        source=link.source_rank,
        target=link.target_rank,
        rate=link.bandwidth_gb_s,
    )
    label = ax.annotate(text, (link.target_rank, link.source_rank), (offset, 0), textcoords="offset points")
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0}
    label.set(ha=alignment, va="center", size="small", color="black", bbox=box)
