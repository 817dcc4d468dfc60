"""A verdict and the parts below it, as plain text, as HTML for a cell, and as a file that stands alone.

The template ``parts.html`` tells the parts apart by their `kind`.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import wcwidth

from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.views import wording
from npuprof_nb.views.templating import render

_TEXT_WIDTH = 100
# In pixels, about: a character of a table, the padding of a cell, the least room for bars, and the widths that differ.
_CHARACTER_PX = 8.2
_PADDING_PX = 14
_BARS_PX = 60
_WIDTH_STEP_PX = 50
# Words wrap, but not to fewer characters than this. A name is broken only if it is longer. parts.html agrees.
_LEAST_WRAPPED = 26


@dataclass(frozen=True)
class Bar:
    """A coloured bar beside a row. It runs from `start` to `end`, which are shares of the room for bars."""

    end: float
    colour: str = wording.COLOURS["computing_us"]
    start: float = 0.0


@dataclass(frozen=True)
class Row:
    """A row of a Grid. `full_label` shows when the pointer rests on the label, and `detail` when the row is opened."""

    label: str
    cells: list[str]
    bars: Sequence[Bar] = ()
    full_label: str | None = None
    detail: Grid | None = None


@dataclass(frozen=True)
class Grid:
    """A table.

    Attributes
    ----------
    title, header
        The heading over the rows' labels, and those over their cells.
    folded
        The line that opens the table, where it starts closed.
    texts
        The positions of the cells that hold words, and so are aligned left.
    """

    title: str
    header: list[str]
    rows: list[Row]
    folded: str | None = None
    texts: Sequence[int] = ()
    kind = "grid"

    @cached_property
    def least_width_px(self) -> int:
        """The width that it needs as a table. In less, the page sets each row as a paragraph."""
        titles = [self.title, *self.header]
        columns = [[row.label for row in self.rows], *zip(*(row.cells for row in self.rows), strict=True)]
        width_px = _BARS_PX if any(row.bars for row in self.rows) else 0.0
        for position, (title, cells) in enumerate(zip(titles, columns, strict=False), -1):
            characters = max(map(wcwidth.width, cells), default=0)
            if position < 0 or position in self.texts:
                characters = min(characters, _LEAST_WRAPPED)
            longest_word = max(map(wcwidth.width, title.split()), default=0)
            width_px += _CHARACTER_PX * max(characters, longest_word) + _PADDING_PX
        return _WIDTH_STEP_PX * math.ceil(width_px / _WIDTH_STEP_PX)


@dataclass(frozen=True)
class Lines:
    """Sentences, one below the other, or a list if `bullets`."""

    lines: Sequence[str]
    bullets: bool = False
    strong: bool = False
    kind = "lines"


@dataclass(frozen=True)
class Findings:
    """A numbered list of findings. Each row has stake, finding, action and where."""

    rows: list[dict[str, str]]
    title: str = translatable("Findings")
    kind = "findings"


@dataclass(frozen=True)
class Heading:
    """The heading of a section of a report."""

    text: str
    kind = "heading"


@dataclass(frozen=True)
class Picture:
    """A plot, with a description for those who cannot see it."""

    png_base64: str
    description: str
    kind = "picture"


@dataclass(frozen=True)
class Code:
    """Source text for the reader to copy."""

    text: str
    kind = "code"


@dataclass(frozen=True)
class Listing:
    """Lines that keep their layout, such as source to paste, which a terminal shows too.

    With `folded`, the line that opens it, it starts closed, and a terminal leaves it out.
    """

    text: str
    folded: str | None = None
    kind = "listing"


Part = Grid | Lines | Code | Listing | Findings | Heading | Picture


@dataclass(frozen=True)
class Page:
    """A verdict with a line of short facts, the parts below them, and the caveats that apply to it all."""

    verdict: str
    facts: list[str]
    parts: list[Part]
    caveats: list[str] = field(default_factory=list)

    @property
    def table_widths_px(self) -> list[int]:
        """The distinct widths that its tables need, those within rows too."""
        grids = [part for part in self.parts if isinstance(part, Grid)]
        details = [row.detail for grid in grids for row in grid.rows if row.detail]
        return sorted({grid.least_width_px for grid in [*grids, *details]})

    def as_text(self, width: int = _TEXT_WIDTH) -> str:
        """Return the page for a terminal, which leaves out headings, pictures and code."""
        text = _wrapped([*self.caveats, self.verdict, " | ".join(self.facts)], width)
        for part in self.parts:
            block = _as_text(part, width)
            if not block:
                continue
            continues_the_part_above = isinstance(part, Lines) and not part.bullets
            if not continues_the_part_above:
                text += "\n"
            text += f"\n{block}"
        return text

    def as_html(self) -> str:
        """Return the page as HTML for a notebook's cell."""
        return render("summary.html", page=self)

    def as_document(self, title: str) -> str:
        """Return the page as an HTML file that stands alone."""
        return render("report.html", page=self, title=title)


def _wrapped(lines: Sequence[str], width: int, bullet: str = "") -> str:
    """Wrap each line to the width of the text, with `bullet` before it."""
    options: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    options |= {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    wrapped = []
    for line in map(wording.printable, lines):
        wrap = textwrap.wrap if line.isascii() else wcwidth.wrap  # Chinese is twice as wide, and has few spaces.
        wrapped.append("\n".join(wrap(line, width, **options)))
    return "\n".join(wrapped)


def _as_text(part: Part, width: int) -> str:
    """Return a part as text, which is empty where a terminal has nothing to show of it."""
    if isinstance(part, Lines):
        if part.bullets:
            return _wrapped(part.lines, width, "- ")
        return _wrapped(part.lines, width)
    if isinstance(part, Findings) and part.rows:
        return _findings_as_text(part, width)
    if isinstance(part, Grid):
        return _grid_as_text(part)
    if isinstance(part, Listing) and not part.folded:
        return "\n".join(map(wording.printable, part.text.splitlines()))
    return ""


def _findings_as_text(findings: Findings, width: int) -> str:
    lines = [tr(findings.title)]
    for number, row in enumerate(findings.rows, 1):
        where = row["where"] and tr("Where: {where}", where=row["where"])
        text = sentences(row["stake"], row["finding"], row["action"], where)
        lines.append(_wrapped([text], width, f"{number}. "))
    return "\n".join(lines)


def _grid_as_text(grid: Grid) -> str:
    table = [[grid.title, *grid.header]]
    table += [[f"  {row.label}", *row.cells] for row in grid.rows]
    label_width, *widths = [max(map(wcwidth.width, column)) for column in zip(*table, strict=True)]
    lines = []
    for label, *cells in table:
        padded = [wcwidth.ljust(label, label_width)]
        for position, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            if position in grid.texts:
                padded.append(wcwidth.ljust(cell, width))
            else:
                padded.append(wcwidth.rjust(cell, width))
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)
