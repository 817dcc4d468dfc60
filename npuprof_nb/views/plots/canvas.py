"""The axes, fonts and titles that all plots share."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import shown
from npuprof_nb.support.stages import stage
from npuprof_nb.views.pages.page import Part, Picture

# More columns than this are drawn as one shape.
MAX_BARS = 64
_BAR_WIDTH = 0.75
# How far the axes reach beyond the middle of the first and the last row.
_ROW_MARGIN = 0.6
_WIDTH_INCHES = 8
_PICTURE_HEIGHT_INCHES = 4
_PICTURE_DPI = 150
_PNG_COMPRESSION = 3
# The label of a figure that `pictures` made. A plot may resize such a figure, but never the user's.
_OWN_FIGURE = "npuprof"
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Source Han Sans SC",
    "WenQuanYi Micro Hei",
    "Microsoft YaHei",
    "PingFang SC",
    "SimHei",
)


def prepare(ax: Axes | None, height: float) -> Axes:
    """Return the user's axes, or new ones of this height in inches.

    A new figure is opaque, so that it stays readable in a dark notebook.
    """
    if ax is None:
        from matplotlib import pyplot  # Slow to import, and reports do without it

        figure, ax = pyplot.subplots(figsize=(_WIDTH_INCHES, height), layout="constrained")
        figure.patch.set_alpha(1)
    elif not isinstance(ax, Axes):
        raise OptionError(f"ax must be one matplotlib Axes, not {shown(ax)}.")
    elif isinstance(ax.figure, Figure) and ax.figure.get_label() == _OWN_FIGURE:
        ax.figure.set_figheight(height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def plain_text(texts: Iterable[str]) -> dict[str, Any]:
    """Return matplotlib's options for users' text, so that ``$`` starts no formula and Chinese has glyphs."""
    fonts = list(rcParams["font.family"])
    if not all(text.isascii() for text in texts):
        fonts += _installed_cjk_fonts()
    return {"parse_math": False, "fontfamily": fonts}


def label_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows from the top down."""
    ax.set_yticks(range(len(names)), names, **plain_text(names))
    ax.set_ylim(len(names) - (1 - _ROW_MARGIN), -_ROW_MARGIN)
    ax.tick_params(axis="y", length=0)


def columns(ax: Axes, bottom: np.ndarray, top: np.ndarray, colour: str, label: str) -> None:
    """Draw one layer of stacked columns at 0, 1, 2 and so on."""
    if len(top) <= MAX_BARS:
        ax.bar(range(len(top)), top - bottom, _BAR_WIDTH, bottom, color=colour, label=label)
        return
    edges = np.arange(len(top) + 1) - 0.5
    # The last column's right edge needs its height once more.
    low = np.append(bottom, bottom[-1])
    high = np.append(top, top[-1])
    ax.fill_between(edges, low, high, step="post", color=colour, label=label, linewidth=0)


def set_title(ax: Axes, title: str, caveats: list[str]) -> None:
    """Write the title, with each caveat on a line below it."""
    ax.set_title("\n".join([title, *caveats]), loc="left", fontsize="medium")


@stage("Drawing")
def pictures(*plots: Callable[..., Axes]) -> list[Part]:
    """Return a picture of each plot that has its data. A plot is a function that takes ``ax=``."""
    drawn: list[Part] = []
    for plot in plots:
        with suppress(MissingDataError, ReadError):
            drawn.append(_picture(plot))
    return drawn


def _picture(plot: Callable[..., Axes]) -> Picture:
    """Draw a plot as a PNG, apart from pyplot's figures and the user's style."""
    png = BytesIO()
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH_INCHES, _PICTURE_HEIGHT_INCHES), dpi=_PICTURE_DPI, layout="constrained")
        figure.set_label(_OWN_FIGURE)
        ax = plot(ax=figure.subplots())
        FigureCanvasAgg(figure).print_png(  # type: ignore[no-untyped-call]
            png, metadata={"Software": None}, pil_kwargs={"compress_level": _PNG_COMPRESSION}
        )
    title_without_caveats = ax.get_title("left").partition("\n")[0]
    return Picture(base64.b64encode(png.getvalue()).decode(), title_without_caveats)


@cache
def _installed_cjk_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed]
