"""A page as Markdown, for a ticket or a coding agent. Users' text stays text, in CommonMark and on GitHub."""

from __future__ import annotations

import re

from npuprof_nb.model.language import sentences, tr
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Code, Findings, Grid, Heading, Lines, Listing, Page, Part

# What could begin markup, a formula, a mention, an emoji or a link. An underscore within a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<|~$@]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|#(?=\d)|:(?=//|\w+:)|(?<=www)\.")
# What would begin a heading, a quotation, a list or a rule. The mark is the last character of the match.
_AT_THE_START = re.compile(r"[#>+=-]|\d+[.)](?=\s|$)")
_MOST_LINES = 20
_LONGEST_LINE = 2000


def as_markdown(page: Page) -> str:
    """Return the page as Markdown, without its pictures."""
    blocks = [f"**{_text(page.verdict)}**", _text(" · ".join(page.facts))]
    blocks += [f"> {_text(caveat)}" for caveat in page.caveats]
    blocks += map(_block, page.parts)
    return "\n\n".join(block for block in blocks if block) + "\n"


def _block(part: Part) -> str:
    """Return a part as Markdown, which is empty where it has nothing to say."""
    if isinstance(part, Heading):
        return f"### {_text(part.text)}"
    if isinstance(part, Lines):
        return _lines(part)
    if isinstance(part, Findings) and part.rows:
        return _findings(part)
    if isinstance(part, Grid) and part.rows:
        return _table(part)
    if isinstance(part, Code):
        return _code(part.text)
    if isinstance(part, Listing):
        return _listing(part)
    return ""


def _lines(part: Lines) -> str:
    lines = [_text(wording.shorten(line, _LONGEST_LINE)) for line in part.lines[:_MOST_LINES]]
    if len(part.lines) > _MOST_LINES:
        lines.append(tr("And {count:,} more.", count=len(part.lines) - _MOST_LINES))
    if part.bullets:
        return "\n".join(f"- {line}" for line in lines)
    if part.strong:
        lines = [f"**{line}**" for line in lines]
    return "\n\n".join(lines)


def _findings(part: Findings) -> str:
    lines = [f"### {_text(tr(part.title))}", ""] if part.title else []
    for number, row in enumerate(part.rows, 1):
        rule = f"{_code(row['rule'])}: " if "rule" in row else ""
        mark = f"{number}. "
        below = " " * len(mark) + "- "
        lines.append(mark + rule + _text(sentences(row["stake"], row["finding"])))
        if row["action"]:
            lines.append(below + _text(row["action"]))
        if row["where"]:
            lines.append(below + tr("Where: {where}", where=_code(row["where"])))
    return "\n".join(lines)


def _table(grid: Grid) -> str:
    alignments = [":--" if position in grid.texts else "--:" for position in range(len(grid.header))]
    rows = [[_inline(cell) for cell in (grid.title, *grid.header)], [":--", *alignments]]
    rows += [[_inline(cell) for cell in (row.label, *row.cells)] for row in grid.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _listing(part: Listing) -> str:
    fence = "``" + _fence(part.text)
    lines = [fence, *map(wording.printable, part.text.splitlines()), fence]
    if part.folded:
        lines[:0] = [_text(part.folded), ""]
    return "\n".join(lines)


def _code(text: str) -> str:
    text = wording.printable(text)
    if "`" in text:
        text = f" {text} "
    return _fence(text) + text + _fence(text)


def _fence(text: str) -> str:
    """Return a run of backticks that is longer than any in the text."""
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", wording.printable(text).strip())


def _text(text: str) -> str:
    """Return text that stays text, also at the start of a line."""
    text = _inline(text)
    if start := _AT_THE_START.match(text):
        return text[: start.end() - 1] + "\\" + text[start.end() - 1 :]
    return text
