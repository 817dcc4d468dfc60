"""A DataFrame as a table to read, or as plain data. Each column is written as its name's unit suggests."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from npuprof_nb.model.units import size
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Lines, Part, Row

ABSENT = "-"
_HEADERS = {"_us": " (us)", "_gb_s": " (GB/s)", "_bytes": "", "tflops": "TFLOP/s"}
_FULL_NAME = 400


def cell(column: str, value: Any, width: int = 44) -> str:
    if pd.isna(value):
        return ABSENT
    if isinstance(value, str):
        return (
            wording.short_path(value, width)
            if column.endswith(("path", "module", "source"))
            else wording.shorten(value, width)
        )
    if column == "within_noise":
        return "yes" if value else "no"
    if column.endswith("_bytes"):
        return size(value)
    if column.endswith("share"):
        return wording.percent(value)
    if column.endswith("ratio"):
        return f"{value:,.2f}" if math.isfinite(value) else "inf"
    if column.endswith(("_us", "_gb_s", "tflops")):
        return f"{value:{'+' * ('delta' in column)},.1f}"
    return str(value) if column.endswith(("rank", "step", "device")) else f"{value:,.2f}".rstrip("0").removesuffix(".")


def header(column: str) -> str:
    unit = next((suffix for suffix in _HEADERS if column.endswith(suffix)), "")
    return column.removesuffix(unit).replace("_", " ") + _HEADERS.get(unit, "")


def grid(table: pd.DataFrame, title: str | None = None, width: int = 44) -> Grid:
    """The first column labels the rows."""
    first, *others = table.columns
    # Names that the cut would make look alike are numbered.
    distinct = table[first].dropna().unique().tolist()
    labels = dict(
        zip(distinct, wording.short_names((cell(first, name, width) for name in distinct), width), strict=True)
    )
    rows = [
        Row(
            labels.get(label, ABSENT),
            [cell(column, value, width) for column, value in zip(others, values, strict=True)],
            [Bar(min(values[-1], 1))] if others[-1:] == ["share"] and values[-1] > 0 else [],
            full_label=wording.shorten(label, _FULL_NAME) if isinstance(label, str) else None,
        )
        for label, *values in table.itertuples(index=False)
    ]
    texts = [number for number, column in enumerate(others) if not pd.api.types.is_numeric_dtype(table[column])]
    return Grid(title or header(first), list(map(header, others)), rows, texts=texts)


def top_rows(table: pd.DataFrame, limit: int, title: str | None = None, width: int = 44) -> list[Part]:
    """The first rows, without columns that are empty, and a line on how many more there are."""
    if table.empty:
        return [Lines(["There is nothing to list."])]
    shown = table.head(limit)
    shown = shown[[column for number, column in enumerate(shown) if not number or shown[column].notna().any()]]
    return [
        grid(shown, title, width),
        Lines([f"And {wording.counted(len(table) - limit, 'more row')}."] * (len(table) > limit)),
    ]


def pairs(details: Mapping[str, str]) -> Grid:
    return Grid("", [""], [Row(name, [value]) for name, value in details.items()], texts=[0])


def findings_or_none(findings: pd.DataFrame) -> list[Part]:
    """For a report, where they stand under a heading."""
    return [Findings(wording.findings(findings), "") if len(findings) else Lines(["Nothing was found."])]


def records(table: pd.DataFrame | None) -> list[dict[str, Any]] | None:
    """Only what JSON can hold, with None for whatever is unknown or infinite."""
    return None if table is None else json.loads(table.to_json(orient="records"))
