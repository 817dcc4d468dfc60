"""A comparison of memory: its tables, and the page, report and plain data of one that has no times to compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff import roles
from npuprof_nb.analysis.diff.memory import MemoryDiffSummary
from npuprof_nb.analysis.memory.ledger import UNTRACKED
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.model.units import size
from npuprof_nb.views import memory_wording, wording
from npuprof_nb.views.pages import diff_wording, frames
from npuprof_nb.views.pages.page import Grid, Heading, Lines, Page, Part, Row

_TITLES = {
    "overall": translatable("Peaks"),
    "source": translatable("At each peak, by line"),
    "role": translatable("At each peak, by role"),
    "operator": translatable("Allocated in a step, by operator"),
}
_ROWS_IN_CELL = 8
_ROWS_IN_REPORT = 30
_NAME_WIDTH = 52
# The verdict names a line that explains this share of the difference.
_EXPLAINING_SHARE = 0.25


def verdict(summary: MemoryDiffSummary) -> str:
    """Say how the peaks compare, and which line explains most of the difference."""
    if summary.table is None:
        return tr("There is no verdict, since one side has only memory, and the other has none.")
    text = _peaks(summary.table)
    if not summary.failed:
        return text
    sides = roles.named(*summary.failed)
    return sentences(text, tr("A request for memory failed in {sides}, which may have cut it short.", sides=sides))


def _peaks(table: pd.DataFrame) -> str:
    peak = table.iloc[0]
    ours, theirs = (0 if pd.isna(peak[column]) else peak[column] for column in ("size_bytes", "baseline_size_bytes"))
    if ours == theirs:
        return tr("Allocated memory peaks as high as in the baseline: {size}.", size=size(ours))
    message = translatable("Allocated memory peaks {change} lower than in the baseline: {ours} against {theirs}.")
    if ours > theirs:
        message = translatable("Allocated memory peaks {change} higher than in the baseline: {ours} against {theirs}.")
    text = tr(message, change=size(abs(ours - theirs)), ours=size(ours), theirs=size(theirs))
    return sentences(text, _cause(table, ours - theirs))


def _cause(table: pd.DataFrame, delta_bytes: int) -> str:
    """Return a sentence on the line that moved most in the direction of the whole, or nothing."""
    lines = table[(table["scope"] == "source") & (table["name"] != UNTRACKED)]
    shares = lines["delta_bytes"] / delta_bytes
    if lines.empty or shares.max() < _EXPLAINING_SHARE:
        return ""
    name, own_bytes = lines.loc[shares.idxmax(), ["name", "delta_bytes"]]
    values = {"size": size(abs(own_bytes)), "line": memory_wording.line(name)}
    if own_bytes > 0:
        return tr("{size} more are held by {line}.", **values)
    return tr("{size} less are held by {line}.", **values)


def signed(delta_bytes: int) -> str:
    """Return a difference in size with its sign and its unit."""
    if delta_bytes > 0:
        return f"+{size(delta_bytes)}"
    return size(delta_bytes)


def tables(table: pd.DataFrame, rows: int) -> list[Part]:
    """Return the first rows of each scope of `Diff.memory`, as a table of its own."""
    parts: list[Part] = []
    for scope, title in _TITLES.items():
        own = table[table["scope"] == scope]
        if len(own):
            shown = [_row(row) for row in own.head(rows).to_dict("records")]
            parts.append(Grid(tr(title), ["profile", "baseline", "ratio", "difference"], shown))
        if len(own) > rows:
            parts.append(Lines([tr_count(len(own) - rows, "And {count:,} more row.", "And {count:,} more rows.")]))
    return parts


def _row(row: dict[str, Any]) -> Row:
    cells = [frames.cell(column, row[column]) for column in ("size_bytes", "baseline_size_bytes", "ratio")]
    cells.append(frames.ABSENT if pd.isna(row["delta_bytes"]) else signed(row["delta_bytes"]))
    label = wording.short_path(row["name"], _NAME_WIDTH)
    return Row(label, cells, full_label=wording.shorten(row["name"], wording.TOOLTIP_WIDTH))


def page(summary: MemoryDiffSummary) -> Page:
    """Return the verdict, the peaks, and who holds them."""
    parts = [] if summary.table is None else tables(summary.table, _ROWS_IN_CELL)
    return _page(summary, parts)


def report(summary: MemoryDiffSummary, pictures: list[Part]) -> Page:
    """Return a longer page, with pictures, and how the sides were captured."""
    parts: list[Part] = []
    if summary.table is not None:
        parts = [Heading(tr("Memory")), *pictures, *tables(summary.table, _ROWS_IN_REPORT)]
    return _page(summary, [*parts, Heading(tr("How they were captured")), capture_details(summary.infos)])


def notes_sheet(summary: MemoryDiffSummary) -> pd.DataFrame:
    """Return the verdict and all that qualifies it, as a workbook's last sheet."""
    shown = _page(summary, [])
    return pd.DataFrame({"note": [shown.verdict, *shown.facts, *shown.caveats, *summary.notes]})


def as_data(summary: MemoryDiffSummary, table_names: Sequence[str]) -> dict[str, Any]:
    """Return the keys of every comparison's data, with None for all that is about time."""
    return {
        "confidence": summary.confidence,
        "verdict": verdict(summary),
        **dict.fromkeys(["phase", "ratio", "delta_us", "noise_us"]),
        "within_noise": False,
        "moved_alike": False,
        "phases": [],
        "info": wording.info_as_data(summary.infos[0]),
        "baseline_info": wording.info_as_data(summary.infos[1]),
        **dict.fromkeys([*table_names, "other_layers"]),
        "memory": frames.records(summary.table),
        "notes": [str(note) for note in summary.notes],
    }


def capture_details(infos: tuple[Info, Info]) -> Grid:
    """Return how each side was captured, side by side."""
    ours, theirs = map(wording.capture_details, infos)
    rows = [Row(key, [ours.get(key, frames.ABSENT), theirs.get(key, frames.ABSENT)]) for key in ours | theirs]
    return Grid("", ["profile", "baseline"], rows, texts=[0, 1])


def caveats(infos: tuple[Info, Info]) -> list[str]:
    """Return the two sides' caveats that bear on memory."""
    ours, theirs = (wording.caveats(info, shows_times=False) for info in infos)
    return diff_wording.caveats_of(ours, theirs)


def _page(summary: MemoryDiffSummary, parts: list[Part]) -> Page:
    ours, theirs = (listed(wording.capture_facts(info)[:-1]) for info in summary.infos)  # Steps do not matter here.
    facts = [diff_wording.labelled("profile", ours), diff_wording.labelled("baseline", theirs)]
    return Page(verdict(summary), facts, [*parts, Lines(summary.notes, bullets=True)], caveats(summary.infos))
