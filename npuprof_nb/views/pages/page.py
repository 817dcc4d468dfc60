"""A verdict and the parts below it, as plain text, as HTML for a cell, and as a file that stands alone."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from npuprof_nb.views import wording
from npuprof_nb.views.templating import render

_TEXT_WIDTH = 100


@dataclass(frozen=True)
class Bar:
    """From `start` to `end`, as shares of the room for it."""

    end: float
    colour: str = wording.COLOURS["computing_us"]
    start: float = 0.0


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[str]
    bars: Sequence[Bar] = ()
    full_label: str | None = None
    detail: Grid | None = None


@dataclass(frozen=True)
class Grid:
    """A table. `folded` is the line that opens it, where it starts closed. `texts` are the columns that hold words."""

    title: str
    header: list[str]
    rows: list[Row]
    folded: str | None = None
    texts: Sequence[int] = ()
    kind = "grid"


@dataclass(frozen=True)
class Lines:
    """Sentences, or a list if `bullets`."""

    lines: Sequence[str]
    bullets: bool = False
    strong: bool = False
    kind = "lines"


@dataclass(frozen=True)
class Findings:
    """Rows with stake, finding, action and where."""

    rows: list[dict[str, str]]
    title: str = "Findings"
    kind = "findings"


@dataclass(frozen=True)
class Heading:
    text: str
    kind = "heading"


@dataclass(frozen=True)
class Picture:
    png_base64: str
    description: str
    kind = "picture"


@dataclass(frozen=True)
class Code:
    text: str
    kind = "code"


Part = Grid | Lines | Code | Findings | Heading | Picture


@dataclass(frozen=True)
class Page:
    verdict: str
    facts: list[str]
    parts: list[Part]
    caveats: list[str] = field(default_factory=list)

    def as_text(self) -> str:
        text = _wrapped([*self.caveats, self.verdict, " | ".join(self.facts)])
        for part in self.parts:
            if block := _as_text(part):
                text += ("\n" if isinstance(part, Lines) and not part.bullets else "\n\n") + block
        return text

    def as_html(self) -> str:
        return render("summary.html", page=self)

    def as_document(self, title: str) -> str:
        return render("report.html", page=self, title=title)


def _wrapped(lines: Sequence[str], bullet: str = "") -> str:
    indent = " " * len(bullet)
    wrapper = textwrap.TextWrapper(
        _TEXT_WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(wrapper.fill(wording.printable(line)) for line in lines)


def _as_text(part: Part) -> str:
    if isinstance(part, Lines):
        return _wrapped(part.lines, "- " * part.bullets)
    if isinstance(part, Findings) and part.rows:
        texts = (
            f"{row['stake']} {row['finding']} {row['action']}".strip() + f" Where: {row['where']}" * bool(row["where"])
            for row in part.rows
        )
        return "\n".join([part.title, *(_wrapped([text], f"{number}. ") for number, text in enumerate(texts, 1))])
    if isinstance(part, Grid):
        table = [[part.title, *part.header], *([f"  {row.label}", *row.cells] for row in part.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligns = [str.ljust, *(str.ljust if number in part.texts else str.rjust for number in range(len(part.header)))]
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)).rstrip()
            for row in table
        )
    return ""
