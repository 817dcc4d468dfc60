"""A DataFrame as a table to read, or as plain data. Each column is written as its name's unit suggests."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.units import size
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Lines, Part, Row
from npuprof_nb.views.short_names import short_source

ABSENT = "-"
# The most characters of a name, unless a table asks for another width.
NAME_WIDTH = 44
# What a header shows in place of each ending of a column's name. Sizes carry their unit in each cell.
_HEADER_UNITS = {"_us": " (us)", "_gb_s": " (GB/s)", "_bytes": "", "_ns": " (ns)", "_per_s": "/s", "tflops": "TFLOP/s"}


def cell(column: str, value: Any, width: int = NAME_WIDTH) -> str:
    """Return a value as the text of its cell. Names are cut to `width` characters."""
    if pd.isna(value):
        return ABSENT
    if not isinstance(value, str):
        return _number(column, value)
    if column.endswith("source"):
        return short_source(value, width)
    if column.endswith(("path", "module")):
        return wording.short_path(value, width)
    return wording.shorten(value, width)


def header(column: str) -> str:
    """Return the heading of a column, such as ``total (us)`` for ``total_us``."""
    if column == "bytes_per_step":
        return "per step"
    for ending, unit in _HEADER_UNITS.items():
        if column.endswith(ending):
            return column.removesuffix(ending).replace("_", " ") + unit
    return column.replace("_", " ")


def grid(table: pd.DataFrame, title: str | None = None, width: int = NAME_WIDTH) -> Grid:
    """Return a table as a Grid. The first column labels the rows, and a last column ``share`` also gets bars."""
    label_column, *columns = table.columns
    labels = _short_labels(table[label_column], width)
    ends_in_share = columns[-1:] == ["share"]
    rows = []
    for name, *values in table.itertuples(index=False):
        cells = [cell(column, value, width) for column, value in zip(columns, values, strict=True)]
        bars = []
        if ends_in_share and values[-1] > 0:
            bars.append(Bar(min(values[-1], 1)))
        full_label = None
        if isinstance(name, str):
            full_label = wording.shorten(name, wording.TOOLTIP_WIDTH)
        rows.append(Row(labels.get(name, ABSENT), cells, bars, full_label))
    texts = [number for number, column in enumerate(columns) if not pd.api.types.is_numeric_dtype(table[column])]
    return Grid(title or header(label_column), [header(column) for column in columns], rows, texts=texts)


def top_rows(table: pd.DataFrame, limit: int, title: str | None = None, width: int = NAME_WIDTH) -> list[Part]:
    """Return the first rows, without the columns that are empty in them, and a line on how many more there are."""
    if table.empty:
        return [Lines([tr("There is nothing to list.")])]
    shown = table.head(limit)
    label_column, *columns = shown.columns
    filled = [column for column in columns if shown[column].notna().any()]
    footer = []
    if len(table) > limit:
        footer.append(tr_count(len(table) - limit, "And {count:,} more row.", "And {count:,} more rows."))
    return [grid(shown[[label_column, *filled]], title, width), Lines(footer)]


def pairs(details: Mapping[str, str]) -> Grid:
    """Return names and their values as a table without headings."""
    return Grid("", [""], [Row(name, [value]) for name, value in details.items()], texts=[0])


def findings_or_none(findings: pd.DataFrame) -> list[Part]:
    """Return the findings, or a line that there are none. They have no title, since a report gives them a heading."""
    if len(findings):
        return [Findings(wording.findings(findings), title="")]
    return [Lines([tr("Nothing was found.")])]


def records(table: pd.DataFrame | None) -> list[dict[str, Any]] | None:
    """Return the rows as values that JSON can hold, with None for whatever is unknown or infinite."""
    if table is None:
        return None
    return json.loads(table.to_json(orient="records"))


def _number(column: str, value: float) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value)
    if column.endswith("_ns"):  # An instant has more digits than a float holds.
        return str(int(value))
    if column.endswith("_bytes") or column == "bytes_per_step":
        return size(value)
    if column.endswith("share"):
        return wording.percent(value)
    if column.endswith("ratio"):
        if not math.isfinite(value):
            return "inf"
        return f"{value:,.2f}"
    if column.endswith(("_us", "_gb_s", "tflops")):
        if "delta" in column:
            return f"{value:+,.1f}"
        return f"{value:,.1f}"
    if column.endswith("_per_s"):
        return f"{value:,.0f}"
    if column.endswith(("rank", "step", "device")):
        return str(value)
    return f"{value:,.2f}".rstrip("0").removesuffix(".")


def _short_labels(column: pd.Series, width: int) -> dict[object, str]:
    """Return the label for each value of a column. Names that the cut would make look alike are numbered."""
    names = column.dropna().unique().tolist()
    labels = wording.short_names((cell(column.name, name, width) for name in names), width)
    return dict(zip(names, labels, strict=True))
