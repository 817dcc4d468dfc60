"""The axes, fonts and titles that all plots share."""

from __future__ import annotations

from functools import cache

from matplotlib import font_manager, pyplot, rcParams
from matplotlib.axes import Axes

from npuprof_nb.info import Info
from npuprof_nb.views import wording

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
        figure, ax = pyplot.subplots(figsize=(8, height), layout="constrained")
        figure.patch.set_alpha(1)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def label_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows from the top down, as plain text: ``$`` starts no formula, and Chinese has glyphs."""
    fallback = [] if all(map(str.isascii, names)) else _installed_cjk_fonts()
    ax.set_yticks(range(len(names)), names, parse_math=False, fontfamily=[*rcParams["font.family"], *fallback])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def set_title(ax: Axes, title: str, info: Info) -> None:
    ax.set_title("\n".join([title, *wording.caveats(info)]), loc="left", fontsize="medium")
