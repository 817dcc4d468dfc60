"""Tables as a workbook in which numbers are numbers and names are text, whatever they begin with."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from io import BytesIO

import pandas as pd
import xlsxwriter

_MAX_ROWS = 1_048_575
_MAX_TEXT = 32_767


def workbook(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    content = BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        heading = book.add_format({"bold": True, "text_wrap": True, "valign": "top", "bottom": 1})
        decimals = book.add_format({"num_format": "#,##0.00"})
        for name, whole in sheets.items():
            sheet, table = book.add_worksheet(name), whole.head(_MAX_ROWS)
            for x, column in enumerate(table):
                values = table[column]
                is_text = not pd.api.types.is_numeric_dtype(values)
                longest = max((len(str(value)) for value in values.head(200)), default=0) if is_text else 0
                fractional = values.dtype == "float64" and (values % 1 > 0).any()
                width = min(max(longest + 2, 16), 60 if len(table.columns) > 1 else 160)
                sheet.set_column(x, x, width, decimals if fractional else None)
                sheet.write_string(0, x, column, heading)
                for y, value in enumerate(values.tolist(), 1):
                    if isinstance(value, bool):
                        sheet.write_boolean(y, x, value)
                    elif isinstance(value, str):
                        sheet.write_string(y, x, value[:_MAX_TEXT])
                    elif isinstance(value, numbers.Real) and math.isfinite(value):
                        sheet.write_number(y, x, value)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(table), len(table.columns) - 1)
    return content.getvalue()
