"""A vendor table, described by a layout, as a DataFrame with the kit's names and units."""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.cells import Cells
from npuprof_nb.readers.decode.csv_dialect import sniff_dialect
from npuprof_nb.readers.decode.encoding import WRONG_ENCODING_REMEDY
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.numbers import scaled_to_integers
from npuprof_nb.readers.decode.rounded_times import Precision, precision_note, precision_of
from npuprof_nb.readers.decode.sheet import Sheet, read_headers, read_sheet
from npuprof_nb.readers.decode.vendor_csv import read_typed
from npuprof_nb.readers.decode.workbook import is_workbook

Kind = Literal["text", "integer", "real", "instant", "percent", "KB", "MB"]

_BYTES_PER_UNIT = {"KB": 1 << 10, "MB": 1 << 20}
# A column that no layout lists should hold numbers if its name ends in one of these.
_MEASURE_SUFFIXES = ("_us", "_ratio", "_rate", "_cycles", "_percent", "_gb_s")
# A header that lacks one required field is still taken for a layout's if it has this many of its fields.
_FEWEST_FIELDS_TO_RECOGNISE = 4


@dataclass(frozen=True)
class Field:
    """One column: the vendor's headers for it, separated by ``|``, and how to read it."""

    headers: str
    kind: Kind = "text"
    required: bool = False

    def position(self, header: Sequence[str]) -> int | None:
        """Return where a header has this field, or None. Of the field's own headers, the earliest counts."""
        keys = [header_key(cell) for cell in header]
        for spelling in self.headers.split("|"):
            key = header_key(spelling)
            if key in keys:
                return keys.index(key)
        return None


@dataclass(frozen=True)
class Layout:
    """One kind of vendor table: its usual file name and its fields by the kit's column names."""

    file: str
    fields: dict[str, Field]

    def lacking(self, header: Sequence[str]) -> list[str]:
        """Return the vendor's name for each required field that a header lacks."""
        required = (field for field in self.fields.values() if field.required)
        return [field.headers.split("|")[0] for field in required if field.position(header) is None]

    def is_nearly_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row looks like this table's header, but lacks one required field."""
        present = sum(field.position(cells) is not None for field in self.fields.values())
        return len(self.lacking(cells)) == 1 and present >= _FEWEST_FIELDS_TO_RECOGNISE

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row names every required field."""
        return not self.lacking(cells)


def snake_case(header: str) -> str:
    """Return a vendor's header as a column name.

    ``aic_mac_time(us)`` becomes ``aic_mac_time_us``, and ``cube_utilization(%)`` becomes ``cube_utilization_percent``.
    """
    plain = unicodedata.normalize("NFKC", header).replace("%", " percent").replace("\u03bc", "u")
    return "_".join(re.findall(r"[^\W_]+", plain.lower()))


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """Return the form in which headers are compared, which ignores case, spaces and punctuation."""
    return snake_case(header).replace("_", "")


def read_layout(
    path: Path, layout: Layout, note: AddNote, encoding: str | None, only: Collection[str] | None = None
) -> pd.DataFrame:
    """Read every row of a file, with at least the columns `only`, or else all. Text may be categorical.

    Columns that the layout does not list keep their names, in snake case.
    """
    frame = _read_as_exported(path, layout, encoding, only)
    if frame is None:
        return _read_with_care(path, layout, note, encoding)
    return frame


def _locate_columns(header: Sequence[str], layout: Layout) -> tuple[dict[str, int], dict[int, str]]:
    """Return the position of each field that the layout lists, and the names of the other columns by position."""
    listed = {}
    for name, field in layout.fields.items():
        position = field.position(header)
        if position is not None:
            listed[name] = position
    unlisted = {position: snake_case(cell) for position, cell in enumerate(header) if position not in listed.values()}
    return listed, unlisted


def _read_as_exported(
    path: Path, layout: Layout, encoding: str | None, only: Collection[str] | None
) -> pd.DataFrame | None:
    """Read a file the quick way, or return None wherever there might be anything to repair, note or refuse."""
    if is_workbook(path):
        return None
    dialect = sniff_dialect(path, layout.is_header, encoding)
    if dialect is None:
        return None
    listed, unlisted = _locate_columns(dialect.header, layout)
    positions = listed | {name: position for position, name in unlisted.items() if name}
    if len(positions) != len(dialect.header):  # A column has no name, or shares one.
        return None

    kinds = dict.fromkeys(unlisted, "real") | {position: layout.fields[name].kind for name, position in listed.items()}
    required = [name for name in listed if layout.fields[name].required]
    if only is not None:
        positions = {name: position for name, position in positions.items() if name in only or name in required}
    columns = read_typed(path, dialect, kinds, positions.values())
    if columns is None:
        return None
    # Popping lets go of each unscaled column as soon as it is scaled.
    frame = pd.DataFrame(
        {name: _scaled(columns.pop(position), kinds[position]) for name, position in positions.items()}, copy=False
    )

    if any(_is_no_duration(frame[name]).any() for name in required if name.endswith("_us")):
        return None
    if frame[required[0]].hasnans:  # Such a row may be an empty one, which is to be left out.
        return None
    return frame


def _read_with_care(path: Path, layout: Layout, note: AddNote, encoding: str | None) -> pd.DataFrame:
    """Read a file as text, and then convert each column, in whatever way the file was saved."""
    sheet = read_sheet(path, layout.is_header, note, encoding)
    if sheet is None:
        raise _not_this_table(path, layout, encoding)
    listed, unlisted = _locate_columns(sheet.header, layout)
    numeric = [position for name, position in listed.items() if layout.fields[name].kind not in ("text", "instant")]
    numeric += [position for position, name in unlisted.items() if name.endswith(_MEASURE_SUFFIXES)]
    cells = Cells(sheet, numeric)

    columns = {name: _convert(cells, position, layout.fields[name].kind) for name, position in listed.items()}
    for position, name in unlisted.items():
        column = _convert_unlisted(cells, position, name, note)
        if name or column.notna().any():
            columns[_free_name(name, position, columns)] = column
    frame = pd.DataFrame(columns, copy=False)

    for name, position in listed.items():
        if layout.fields[name].kind != "instant":
            continue
        precision = precision_of(frame, name, cells, position)
        if precision is Precision.ROUNDED:
            frame[name] = pd.Series(index=frame.index, dtype=frame[name].dtype)
        if precision is not Precision.INTACT:
            note(precision_note(precision, path.name, sheet.title(position)))
    _check_durations(frame, sheet, layout, listed)
    return frame


def _free_name(name: str, position: int, taken: Collection[str]) -> str:
    """Return an unlisted column's name, with the column's number added where the name is empty or taken."""
    if not name:
        return f"column_{position + 1}"
    if name in taken:
        return f"{name}_{position + 1}"
    return name


def _convert(cells: Cells, position: int, kind: Kind) -> pd.Series:
    if kind == "text":
        return cells.text(position)
    if kind == "integer":
        return cells.integers(position)
    if kind == "instant":
        return cells.instants(position)
    if kind == "percent":
        return _scaled(cells.reals(position, unit="%"), kind)
    return _scaled(cells.reals(position), kind)


def _scaled(values: pd.Series, kind: str) -> pd.Series:
    """Return sizes as bytes and percentages as shares of 1. Other kinds stay as they are."""
    if kind in _BYTES_PER_UNIT:
        return scaled_to_integers(values, _BYTES_PER_UNIT[kind])
    if kind == "percent":
        return values / 100
    return values


def _convert_unlisted(cells: Cells, position: int, name: str, note: AddNote) -> pd.Series:
    """Return a column as numbers if all of its cells are numbers, and otherwise as text."""
    try:
        return cells.reals(position)
    except ReadError as error:
        if name.endswith(_MEASURE_SUFFIXES):
            note(Note("column_kept_as_text", f"The column {name} is kept as text. {error}"))
        return cells.text(position)


def _is_no_duration(values: pd.Series) -> pd.Series:
    """Return which values are negative or NaN."""
    return ~(values >= 0)


def _check_durations(frame: pd.DataFrame, sheet: Sheet, layout: Layout, listed: dict[str, int]) -> None:
    """Raise a ReadError for the first row that lacks a required duration.

    Such a row, which may be a totals row or a remark, would make every sum wrong.
    """
    for name, position in listed.items():
        if not (layout.fields[name].required and name.endswith("_us")):
            continue
        is_faulty = _is_no_duration(frame[name])
        if is_faulty.any():
            row = int(is_faulty.idxmax())
            raise ReadError(
                f"{sheet.path}, data row {row + 1}, column {sheet.title(position)!r}: "
                f"{sheet.cell(position, row)!r} is not a duration. Correct or remove that row."
            )


def _not_this_table(path: Path, layout: Layout, encoding: str | None) -> ReadError:
    """Return the error for a file without the layout's header, which says as well as it can what is wrong."""
    if not head(path).removeprefix(codecs.BOM_UTF8).strip():
        return ReadError(f"{path} is empty. Copy or export it again.")
    if headers := read_headers(path, layout.is_nearly_header, encoding):
        lacking = layout.lacking(headers[0])[0]
        return ReadError(f"{path} lacks the column {lacking!r} of {layout.file}. Export it again.")
    required = ", ".join(layout.lacking([]))
    problem = f"holds no {layout.file} table: no row near its top has all of the columns {required}."
    if encoding:
        return ReadError(f"{path}, read as {encoding}, {problem} {WRONG_ENCODING_REMEDY}")
    return ReadError(f"{path} {problem} If it is damaged, export it again. If it is another table, give it to load.")
