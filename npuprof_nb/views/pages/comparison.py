"""Any number of profiles as a page, as a report, as the sheets of a workbook, and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from npuprof_nb.analysis.comparison.summary import ComparisonSummary, side_by_side
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.views import wording
from npuprof_nb.views.pages import comparison_wording, diff_memory, diff_wording, frames
from npuprof_nb.views.pages.page import Bar, Grid, Heading, Lines, Page, Part, Row

_STEP_HEADER = ["steps", "step", "computing", "exposed", "free", "ratio", ""]
# The most rows of modules or categories in a cell and in a report, and the most profiles beside each other in a table.
_TOP_IN_CELL = 8
_TOP_IN_REPORT = 30
_MOST_COLUMNS = 6
# The most characters.
_LABEL_WIDTH = 40
_COLUMN_WIDTH = 16
_DETAIL_WIDTH = 60
# The columns that label a row, and the time that is shown of it.
_BREAKDOWNS = {"categories": (["category"], "time_us"), "modules": (["path", "phase"], "self_us")}
_HEADINGS = {"modules": translatable("Modules"), "categories": translatable("Categories")}


def page(summary: ComparisonSummary) -> Page:
    """Return the verdict, each profile's step, and the modules that differ most, or without modules the categories."""
    parts: list[Part] = [_peaks(summary)] if summary.is_of_memory else [*_steps(summary)]
    name = "modules" if "modules" in summary.tables else "categories"
    parts += _breakdown(summary, name, _TOP_IN_CELL)
    parts += [Lines(_outcomes(summary), bullets=True), Lines(summary.notes, bullets=True)]
    return _page(summary, parts)


def report(summary: ComparisonSummary, pictures: list[Part]) -> Page:
    """Return a longer page, with pictures and both the modules and the categories."""
    parts: list[Part]
    if summary.is_of_memory:
        parts = [Heading(tr("Memory")), _peaks(summary)]
    else:
        parts = [Heading(tr("The step")), *map(_without_bars, _steps(summary)), *pictures]
    if outcomes := _outcomes(summary):
        parts += [Heading(tr("Against the baseline")), Lines(outcomes, bullets=True)]
    for name in _HEADINGS:
        if name in summary.tables:
            parts += [Heading(tr(_HEADINGS[name])), *_breakdown(summary, name, _TOP_IN_REPORT)]
    parts += [Heading(tr("How they were captured")), _captures(summary), Lines(summary.notes, bullets=True)]
    return _page(summary, parts)


def sheets(summary: ComparisonSummary) -> dict[str, pd.DataFrame]:
    """Return the tables, the modules and categories once more with a column for each profile, and the notes."""
    found = dict(summary.tables)
    for name, (_, column) in _BREAKDOWNS.items():
        if name in summary.tables:
            labels, times = _side_by_side(summary, name)
            found[f"{name} side by side"] = labels.join(times.add_suffix(f" {column}"))
    lines = [
        comparison_wording.verdict(summary),
        *comparison_wording.caveats(summary),
        *_outcomes(summary),
        *summary.notes,
        _legend(summary),
    ]
    return found | {"notes": pd.DataFrame({"note": lines})}


def as_data(summary: ComparisonSummary) -> dict[str, Any]:
    """Return the verdict and the tables as data that JSON can hold."""
    outcomes = comparison_wording.outcomes(summary)
    return {
        "verdict": comparison_wording.verdict(summary),
        "confidence": summary.confidence,
        "baseline": summary.baseline.name,
        "phase": summary.phase,
        "profiles": [
            {"name": entry.name, "verdict": outcomes.get(entry.name), "info": wording.info_as_data(entry.side.info)}
            for entry in summary.entries
        ],
        **{name: frames.records(summary.tables.get(name)) for name in ("overall", *_BREAKDOWNS, "memory")},
        "notes": [str(note) for note in summary.notes],
    }


def _page(summary: ComparisonSummary, parts: list[Part]) -> Page:
    baseline = comparison_wording.short_names(summary)[summary.baseline.name]
    facts = [wording.counted(len(summary.entries), "profile"), tr("baseline: {name}", name=baseline)]
    return Page(comparison_wording.verdict(summary), facts, parts, comparison_wording.caveats(summary))


def _legend(summary: ComparisonSummary) -> str:
    text = tr("The baseline is {name}.", name=summary.baseline.name)
    if summary.is_of_memory:
        return text
    return sentences(text, tr("Modules and categories are {basis}.", basis=_basis(summary)))


def _basis(summary: ComparisonSummary) -> str:
    return comparison_wording.basis(summary, summary.phase)


def _outcomes(summary: ComparisonSummary) -> list[str]:
    labels = comparison_wording.short_names(summary)
    return [
        tr("{names}: {text}", names=labels[name], text=text)
        for name, text in comparison_wording.outcomes(summary).items()
    ]


def _steps(summary: ComparisonSummary) -> list[Grid]:
    """Return a table of the profiles' steps for each phase."""
    labels = comparison_wording.short_names(summary)
    grids = []
    for phase in summary.phases:
        table = summary.rows_in(phase)
        has_bars = ~table["name"].isin(summary.captures_among_steps)
        longest_us = table.loc[has_bars, "step_us"].max()
        rows = []
        for row, has_bar in zip(table.to_dict("records"), has_bars, strict=True):
            cells = [frames.cell(column, row[column]) for column in ("steps", "step_us", *PARTS, "ratio")]
            label = comparison_wording.row_label(row, summary, phase, labels[row["name"]])
            full_label = wording.shorten(row["name"], wording.TOOLTIP_WIDTH)
            bars = _bars(row, longest_us) if has_bar else []
            rows.append(Row(label, [*cells, comparison_wording.remark(row, summary)], bars, full_label))
        title = tr("Time in us, {basis}", basis=comparison_wording.basis(summary, phase))
        grids.append(Grid(title, _STEP_HEADER, rows, texts=[len(_STEP_HEADER) - 1]))
    return grids


def _peaks(summary: ComparisonSummary) -> Grid:
    """Return a table of the profiles' peaks of memory."""
    labels = comparison_wording.short_names(summary)
    rows = []
    for row in summary.memory.to_dict("records"):
        cells = [
            frames.cell(column, row[column]) for column in ("peak_allocated_bytes", "peak_reserved_bytes", "ratio")
        ]
        cells.append(frames.ABSENT if pd.isna(row["delta_bytes"]) else diff_memory.signed(row["delta_bytes"]))
        rows.append(Row(labels[row["name"]], cells, full_label=wording.shorten(row["name"], wording.TOOLTIP_WIDTH)))
    return Grid(tr("Peaks"), ["allocated", "reserved", "ratio", "difference"], rows)


def _without_bars(grid: Grid) -> Grid:
    """Return a table without its bars, for a page on which a plot shows them."""
    return replace(grid, rows=[replace(row, bars=()) for row in grid.rows])


def _bars(row: Mapping[str, Any], longest_us: float) -> list[Bar]:
    """Return a step's parts as bars, which the page lays end to end."""
    return [Bar(row[part] / longest_us, wording.COLOURS[part]) for part in PARTS if row[part] > 0]


def _side_by_side(summary: ComparisonSummary, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    labels, column = _BREAKDOWNS[name]
    return side_by_side(summary.tables[name], labels, column, [entry.name for entry in summary.entries])


def _breakdown(summary: ComparisonSummary, name: str, top: int) -> list[Part]:
    """Return the first modules or categories that have any time, with a column for each profile."""
    if name not in summary.tables:
        return []
    labels, times = _side_by_side(summary, name)
    times = times[(times.fillna(0) != 0).any(axis=1)]
    shown = times.head(top)
    names = [_breakdown_label(row) for row in labels.loc[shown.index].to_dict("records")]
    full_names = [wording.shorten(text, wording.TOOLTIP_WIDTH) for text in labels.loc[shown.index].iloc[:, 0]]
    headers = comparison_wording.short_names(summary, _COLUMN_WIDTH)
    headers |= {each: tr("{name} (capture)", name=headers[each]) for each in summary.captures_among_steps}
    title = tr("Kernels in us, {basis}", basis=_basis(summary))
    if name == "modules":
        title = tr("Self time in us, {basis}", basis=_basis(summary))
    parts: list[Part] = []
    for start in range(0, len(headers), _MOST_COLUMNS):
        columns = shown.iloc[:, start : start + _MOST_COLUMNS]
        rows = [
            Row(label, [frames.cell("time_us", us) for us in values], full_label=full_label)
            for label, full_label, values in zip(names, full_names, columns.to_numpy(), strict=True)
        ]
        parts.append(Grid(title, [headers[column] for column in columns], rows))
    if len(times) > top:
        parts.append(Lines([tr_count(len(times) - top, "And {count:,} more row.", "And {count:,} more rows.")]))
    return parts


def _breakdown_label(row: Mapping[str, Any]) -> str:
    if "category" in row:
        return wording.shorten(row["category"], _LABEL_WIDTH)
    return diff_wording.module_label(row["path"], row["phase"], _LABEL_WIDTH)


def _captures(summary: ComparisonSummary) -> Grid:
    labels = comparison_wording.short_names(summary)
    rows = []
    for entry in summary.entries:
        info = entry.side.info
        cells = [listed(wording.capture_facts(info)), info.format, wording.short_path(str(info.path), _DETAIL_WIDTH)]
        rows.append(Row(labels[entry.name], cells))
    return Grid("", ["capture", "format", "path"], rows, texts=[0, 1, 2])
