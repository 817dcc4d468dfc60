"""The axes, bars, fonts and titles that all plots share.

Here and in the plots of a profile's report, matplotlib is imported only by the functions that use it. It is slow to
import, and a process that leaves its plots to a `Painter` only names those functions.
"""

from __future__ import annotations

import base64
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import wraps
from io import BytesIO
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.info import Info
from npuprof_nb.model.intervals import runs_of
from npuprof_nb.model.language import ENGLISH, speaking, tr
from npuprof_nb.model.units import duration
from npuprof_nb.support.stages import stage
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Part, Picture
from npuprof_nb.views.plots import fonts, shared_axes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

# A plot with its figures, as a function that takes ``ax=``
Drawing = Callable[..., "Axes"]
_Arguments = ParamSpec("_Arguments")

# More columns than this are drawn as one shape.
MAX_BARS = 64
_BAR_WIDTH = 0.75
BAR_HEIGHT = 0.7
# How far an axis reaches, as a multiple of the largest value on it.
_ROOM_FOR_LABELS = 1.3
_ROOM_ABOVE = 1.05
_ROOM_FOR_BAND = 1.14
# The band over columns takes this share of the axes' height.
_BAND_HEIGHT = 0.06
# Fewer columns than this are drawn no wider than so many would be.
_LEAST_SLOTS = 5
_LEAST_MARGIN = 0.6
# How far the axes reach beyond the middle of the first and the last row.
_ROW_MARGIN = 0.6
_WIDTH_INCHES = 8
# The height of an axis's numbers and its label.
_AXIS_LABEL_INCHES = 0.5
_PICTURE_HEIGHT_INCHES = 4
_PICTURE_DPI = 150
_PNG_COMPRESSION = 3
# The label of a figure that `pictures` made. A plot may resize such a figure, but never the user's.
_OWN_FIGURE = "npuprof"


def plot(draw: Callable[_Arguments, Axes]) -> Callable[_Arguments, Axes]:
    """Decorate a function that draws on `ax`, its last argument. It must word all its texts itself.

    They are then in a language that has a font, and the plot hides no other with which it shares an axis.
    """

    @wraps(draw)
    def drawn(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> Axes:
        from matplotlib.axes import Axes

        given = named["ax"] if "ax" in named else arguments[-1]
        sharing = shared_axes.keeping_others_in_view(given) if isinstance(given, Axes) else nullcontext()
        legible = fonts.legible_language()
        with speaking(legible), sharing:
            ax = draw(*arguments, **named)
        if legible != ENGLISH:
            fonts.lend_glyphs(ax.figure)  # A colour bar is not within the axes.
        return ax

    return drawn


def prepare(ax: Axes | None, height: float) -> Axes:
    """Return the user's axes, or new ones of this height in inches.

    A new figure is opaque, so that it stays readable in a dark notebook that cannot invert it.
    """
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    if ax is None:
        from matplotlib import pyplot  # Slow to import, and reports do without it

        from npuprof_nb.views.plots import themed_figure

        size = (_WIDTH_INCHES, height)
        figure, ax = pyplot.subplots(figsize=size, layout="constrained", FigureClass=themed_figure.Figure)
        figure.patch.set_alpha(1)
    elif not isinstance(ax, Axes):
        raise OptionError(f"ax must be one matplotlib Axes, not {shown(ax)}.")
    elif isinstance(ax.figure, Figure) and ax.figure.get_label() == _OWN_FIGURE:
        ax.figure.set_figheight(height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def label_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows from the top down."""
    shared_axes.set_labels(ax, "y", range(len(names)), names)
    ax.set_ylim(len(names) - (1 - _ROW_MARGIN), -_ROW_MARGIN)
    ax.tick_params(axis="y", length=0)


def legend_beside(ax: Axes, handles: Sequence[Artist] | None = None) -> Legend:
    """Put the legend to the right of the axes. By default it lists all that has a label."""
    return ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def legend_below(ax: Axes, entries: Sequence[tuple[Artist, str]], columns: int) -> None:
    """Put a legend of these artists and labels under the axis's label. The labels may be users' text."""
    from matplotlib.transforms import ScaledTranslation

    under_the_label = ax.transAxes + ScaledTranslation(0, -_AXIS_LABEL_INCHES, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        [artist for artist, _ in entries],
        ["-"] * len(entries),  # A legend would leave out a label that begins with an underscore.
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=under_the_label,
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        handlelength=1.2,
        columnspacing=1.2,
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **fonts.plain_text([label]))


def labelled_bars(ax: Axes, names: list[str], times_us: list[float], shares: list[float], colours: list[str]) -> str:
    """Draw horizontal bars, each labelled with its time and share. Return the unit of the axis."""
    longest_us = max(times_us, default=0)
    unit, unit_us = shared_axes.time_unit(ax, "x", longest_us)
    bars = ax.barh(range(len(names)), [us / unit_us for us in times_us], height=BAR_HEIGHT, color=colours)
    labels = [f"{duration(us)} ({wording.percent(share)})" for us, share in zip(times_us, shares, strict=True)]
    ax.bar_label(bars, labels, padding=4, fontsize="small")
    ax.set_xlim(0, _axis_end(longest_us, unit_us, _ROOM_FOR_LABELS))
    label_rows(ax, names)
    return unit


def split_columns(ax: Axes, table: pd.DataFrame, info: Info, sorts: Sequence[str], colours: Mapping[str, str]) -> str:
    """Draw the split in each row as a stacked column at 0, 1, 2 and so on. Return the unit of the axis.

    A band above the columns shows the sort of each, where `sorts` gives one that has a colour.
    """
    longest_us = table[list(PARTS)].sum(axis=1).max()
    unit, unit_us = shared_axes.time_unit(ax, "y", longest_us)
    bottom = np.zeros(len(table))
    stack: list[Artist] = []
    for part in PARTS:
        top = bottom + table[part].to_numpy("float64") / unit_us
        stack.insert(0, _columns(ax, bottom, top, wording.COLOURS[part], wording.part_label(part, info)))
        bottom = top
    band = [_band(ax, np.array(sorts) == sort, colour, sort) for sort, colour in colours.items() if sort in sorts]

    margin = max(_LEAST_MARGIN, (_LEAST_SLOTS - len(table)) / 2)
    ax.set_xlim(-margin, len(table) - 1 + margin)
    ax.set_ylim(0, _axis_end(longest_us, unit_us, _ROOM_FOR_BAND if band else _ROOM_ABOVE))
    ax.grid(axis="y", alpha=0.3)
    legend_beside(ax, [*band, *stack])
    return unit


def _axis_end(longest_us: float, unit_us: float, room: float) -> float:
    """Return where an axis of time ends, which is at 1 if every time is 0."""
    return (room * longest_us / unit_us) or 1


def _band(ax: Axes, is_of_the_sort: np.ndarray, colour: str, label: str) -> Artist:
    """Colour the top of the axes over each run of the chosen columns."""
    runs = [(first - 0.5, stop - first) for first, stop in zip(*runs_of(is_of_the_sort), strict=True)]
    heights = (1 - _BAND_HEIGHT, _BAND_HEIGHT)
    return ax.broken_barh(
        runs, heights, transform=ax.get_xaxis_transform(), color=colour, linewidth=0, snap=False, label=label
    )


def _columns(ax: Axes, bottom: np.ndarray, top: np.ndarray, colour: str, label: str) -> Any:
    """Draw one layer of stacked columns at 0, 1, 2 and so on, and return it for the legend."""
    if len(top) <= MAX_BARS:
        return ax.bar(range(len(top)), top - bottom, _BAR_WIDTH, bottom, color=colour, label=label)
    edges = np.arange(len(top) + 1) - 0.5
    # The last column's right edge needs its height once more.
    low = np.append(bottom, bottom[-1])
    high = np.append(top, top[-1])
    return ax.fill_between(edges, low, high, step="post", color=colour, label=label, linewidth=0)


def set_title(ax: Axes, title: str, caveats: list[str]) -> None:
    """Write the title, with each caveat on a line below it."""
    ax.set_title("\n".join([title, *caveats]), loc="left", fontsize="medium")


@stage("Drawing")
def pictures(*plots: Drawing) -> list[Part]:
    """Return a picture of each plot that has its data."""
    drawn: list[Part] = []
    for drawing in plots:
        with suppress(MissingDataError, ReadError):
            drawn.append(_picture(drawing))
    return drawn


def _picture(drawing: Drawing) -> Picture:
    """Draw a plot as a PNG, apart from pyplot's figures and the user's style."""
    from matplotlib import style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    png = BytesIO()
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH_INCHES, _PICTURE_HEIGHT_INCHES), dpi=_PICTURE_DPI, layout="constrained")
        figure.set_label(_OWN_FIGURE)
        ax = drawing(ax=figure.subplots())
        FigureCanvasAgg(figure).print_png(  # type: ignore[no-untyped-call]
            png, metadata={"Software": None}, pil_kwargs={"compress_level": _PNG_COMPRESSION}
        )
    title_without_caveats = ax.get_title("left").partition("\n")[0]
    # A title that is English for lack of a font may be a message, and a browser has fonts of its own.
    return Picture(base64.b64encode(png.getvalue()).decode(), tr(title_without_caveats))
