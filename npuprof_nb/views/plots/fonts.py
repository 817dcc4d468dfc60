"""Finds a font for Chinese, which matplotlib's own fonts lack."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuprof_nb.model.language import ENGLISH, language

if TYPE_CHECKING:
    from matplotlib.artist import Artist

# The best first. Of Noto's collection, matplotlib before 3.11 sees only the Japanese face, which has the glyphs too.
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans SC",
    "Source Han Sans SC",
    "Source Han Sans CN",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Microsoft YaHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "SimHei",
    "Noto Sans CJK JP",
    "Droid Sans Fallback",
    "Arial Unicode MS",
)


def legible_language() -> str:
    """Return the present language, or English if no font has its glyphs."""
    if language() == ENGLISH or cjk_font() is None:
        return ENGLISH
    return language()


def plain_text(texts: Iterable[str]) -> dict[str, Any]:
    """Return matplotlib's options for users' text, so that ``$`` starts no formula and Chinese has glyphs."""
    from matplotlib import rcParams

    families = list(rcParams["font.family"])
    if not all(text.isascii() for text in texts):
        families = _with_cjk(families)
    return {"parse_math": False, "fontfamily": families}


def lend_glyphs(artist: Artist) -> None:
    """Let each text within an artist take the glyphs that its font lacks from the Chinese one."""
    from matplotlib.text import Text

    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily(_with_cjk(text.get_fontfamily()))


def cjk_font() -> str | None:
    """Return the name of an installed font for Chinese, if there is one."""
    if font := _known_cjk_font():
        return font
    _add_newer_fonts()
    return _known_cjk_font()


def _with_cjk(families: list[str]) -> list[str]:
    font = cjk_font()
    if font is None or font in families:
        return families
    return [*families, font]


def _known_cjk_font() -> str | None:
    from matplotlib.font_manager import fontManager

    known = {font.name for font in fontManager.ttflist if font.name in _CJK_FONTS and Path(font.fname).exists()}
    return next((name for name in _CJK_FONTS if name in known), None)


@cache
def _add_newer_fonts() -> None:
    """Tell matplotlib of the fonts that were installed after its first run. It never renews its list by itself."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    for file in sorted(set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):  # It cannot read every font.
            fontManager.addfont(file)
