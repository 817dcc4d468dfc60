"""Tables as a workbook in which numbers are numbers and names are text, whatever they begin with."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from npuprof_nb.support.output import writing
from npuprof_nb.support.stages import stage

# Excel's limits: the rows below a heading, and the characters in a cell.
_MAX_ROWS = 1_048_575
_MAX_TEXT = 32_767
# The widths of columns, in characters. They are judged by the first rows.
_MIN_WIDTH = 16
_MAX_WIDTH = 60
_MAX_WIDTH_OF_ONLY_COLUMN = 160
_PADDING = 2
_ROWS_MEASURED = 200


def write_workbook(target: Path, sheets: Mapping[str, pd.DataFrame]) -> Path:
    """Write each table to a sheet of its name, and return `target`. The file appears whole or not at all."""
    content = BytesIO()
    with stage("Filling the workbook"), xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        heading = book.add_format({"bold": True, "text_wrap": True, "valign": "top", "bottom": 1})
        decimals = book.add_format({"num_format": "#,##0.00"})
        for name, table in sheets.items():
            _fill_sheet(book.add_worksheet(name), table.head(_MAX_ROWS), heading, decimals)
    with writing(target) as draft:
        draft.write_bytes(content.getvalue())
    return target


def _fill_sheet(sheet: Any, table: pd.DataFrame, heading: Any, decimals: Any) -> None:
    """Write a table under a frozen row of headings with filters. `heading` and `decimals` are formats of cells."""
    widest = _MAX_WIDTH if len(table.columns) > 1 else _MAX_WIDTH_OF_ONLY_COLUMN
    for column, name in enumerate(table):
        values = table[name]
        number_format = None
        if _has_fractions(values):
            number_format = decimals
        sheet.set_column(column, column, min(_width(values), widest), number_format)
        sheet.write_string(0, column, name, heading)
        for row, value in enumerate(values.tolist(), 1):
            _write_cell(sheet, row, column, value)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), len(table.columns) - 1)


def _has_fractions(values: pd.Series) -> bool:
    return values.dtype == "float64" and bool((values % 1 > 0).any())


def _width(values: pd.Series) -> int:
    """Return the width that a column needs."""
    if pd.api.types.is_numeric_dtype(values):
        return _MIN_WIDTH
    longest = max((len(str(value)) for value in values.head(_ROWS_MEASURED)), default=0)
    return max(longest + _PADDING, _MIN_WIDTH)


def _write_cell(sheet: Any, row: int, column: int, value: object) -> None:
    """Write a value by its type, so that no text becomes a formula. NA and infinity leave the cell blank."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, str):
        sheet.write_string(row, column, value[:_MAX_TEXT])
    elif isinstance(value, numbers.Real) and math.isfinite(value):
        sheet.write_number(row, column, value)
