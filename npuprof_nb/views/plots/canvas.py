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

from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.views.pages.page import Part, Picture

MAX_BARS = 64
_WIDTH = 8
_OWN_FIGURE = "npuprof"
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Source Han Sans SC",
    "WenQuanYi Micro Hei",
    "Microsoft YaHei",
    "PingFang SC",
    "SimHei",
)


@cache
def _installed_cjk_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed]


def prepare(ax: Axes | None, height: float) -> Axes:
    """The user's axes, or new ones on an opaque figure, which stays readable in a dark notebook."""
    if ax is None:
        from matplotlib import pyplot  # Slow to import, and reports do without it

        figure, ax = pyplot.subplots(figsize=(_WIDTH, height), layout="constrained")
        figure.patch.set_alpha(1)
    elif isinstance(ax.figure, Figure) and ax.figure.get_label() == _OWN_FIGURE:
        ax.figure.set_figheight(height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def plain_text(texts: Iterable[str]) -> dict[str, Any]:
    """The options for users' text: ``$`` starts no formula, and Chinese has glyphs."""
    fallback = [] if all(map(str.isascii, texts)) else _installed_cjk_fonts()
    return {"parse_math": False, "fontfamily": [*rcParams["font.family"], *fallback]}


def label_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows from the top down."""
    ax.set_yticks(range(len(names)), names, **plain_text(names))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def columns(ax: Axes, bottom: np.ndarray, top: np.ndarray, colour: str, label: str) -> None:
    """One layer of stacked columns at 0, 1, 2 and so on. Many are drawn as one shape."""
    if len(top) <= MAX_BARS:
        ax.bar(range(len(top)), top - bottom, 0.75, bottom, color=colour, label=label)
    else:
        edges = np.arange(len(top) + 1) - 0.5
        low, high = (np.append(each, each[-1]) for each in (bottom, top))
        ax.fill_between(edges, low, high, step="post", color=colour, label=label, linewidth=0)


def set_title(ax: Axes, title: str, caveats: list[str]) -> None:
    ax.set_title("\n".join([title, *caveats]), loc="left", fontsize="medium")


def pictures(*plots: Callable[..., Axes]) -> list[Part]:
    """Those of these plots that have their data, drawn apart from pyplot's figures and the user's style."""
    drawn: list[Part] = []
    for plot in plots:
        with suppress(MissingDataError, ReadError), style.context("default"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, png = Figure((_WIDTH, 4), dpi=150, layout="constrained"), BytesIO()
            figure.set_label(_OWN_FIGURE)
            ax = plot(ax=figure.subplots())
            FigureCanvasAgg(figure).print_png(png, metadata={"Software": None}, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
            drawn.append(Picture(base64.b64encode(png.getvalue()).decode(), ax.get_title("left").partition("\n")[0]))
    return drawn
