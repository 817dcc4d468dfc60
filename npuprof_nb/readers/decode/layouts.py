"""A vendor table, described by a layout, as a DataFrame with the kit's names and units."""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import Integers, values_of
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode import faulty_rows
from npuprof_nb.readers.decode.added_rows import Positions, Tidied, without_added_rows, without_stray_columns
from npuprof_nb.readers.decode.cells import Cells
from npuprof_nb.readers.decode.csv_dialect import sniff_dialect
from npuprof_nb.readers.decode.cut_off import ends_with_line_break
from npuprof_nb.readers.decode.encoding import WRONG_ENCODING_REMEDY
from npuprof_nb.readers.decode.files import head, reading
from npuprof_nb.readers.decode.numbers import scaled_to_integers
from npuprof_nb.readers.decode.rounded_times import Precision, precision_note, precision_of
from npuprof_nb.readers.decode.set_aside import SUMMARY_LABEL, Reason, SetAside
from npuprof_nb.readers.decode.sheet import Sheet, read_headers, read_sheet
from npuprof_nb.readers.decode.vendor_csv import read_typed
from npuprof_nb.readers.decode.workbook import is_workbook

Kind = Literal["text", "integer", "real", "instant", "percent", "KB", "MB"]

# In its memory tables the vendor means KiB and MiB by these.
_BYTES_PER_UNIT = {"KB": 1 << 10, "MB": 1 << 20}
# A column that no layout lists should hold numbers if its name ends in one of these.
_MEASURE_SUFFIXES = ("_us", "_ratio", "_rate", "_cycles", "_percent", "_gb_s")
# A header that lacks one required field is still taken for a layout's if it has this many of its fields.
_FEWEST_FIELDS_TO_RECOGNISE = 4
# Fewer rows than these can all start at zero, on several streams of a clock that counts from the start.
_FEWEST_ZEROED_STARTS = 4


@dataclass(frozen=True)
class Field:
    """One column: the vendor's headers for it, separated by ``|``, and how to read it."""

    headers: str
    kind: Kind = "text"
    required: bool = False

    def position(self, header: Sequence[str]) -> int | None:
        """Return where a header has this field, or None. Of the field's own headers, the earliest counts."""
        keys = _header_keys(tuple(header))
        for spelling in self.headers.split("|"):
            key = header_key(spelling)
            if key in keys:
                return keys.index(key)
        return None


@dataclass(frozen=True)
class Layout:
    """One kind of vendor table: its usual file name and its fields by the kit's column names.

    Attributes
    ----------
    keys
        The fields that tell one row from another, separated by spaces. A row of the vendor's has each, but of the
        times among them only one.
    is_unique
        False if two of the vendor's rows can be alike in every column.
    takes_time
        True if a row with a duration of zero is wrong.
    timed_kinds
        A field and a regular expression, where only the rows that match it need to have possible times.
    """

    file: str
    fields: dict[str, Field]
    keys: str = ""
    is_unique: bool = True
    takes_time: bool = False
    timed_kinds: tuple[str, str] | None = None

    def rules(self, columns: Collection[str]) -> faulty_rows.RowRules:
        """Return what holds for each row of a file that has these columns."""
        fields = {name: field for name, field in self.fields.items() if name in columns}
        keys = [name for name in self.keys.split() if name in fields]
        times = [name for name in keys if fields[name].kind == "instant"]
        measures = [name for name, field in fields.items() if field.required and field.kind in ("real", "KB", "MB")]
        durations = [name for name in measures if name.endswith("_us")]
        if self.takes_time and "duration_us" in fields:
            durations = ["duration_us"]
        return faulty_rows.RowRules(
            names=[name for name in keys if name not in times],
            times=times,
            measure=next(iter(measures), None),
            durations=durations,
            starts=[name for name in times if fields[name].required],
            takes_time=self.takes_time,
            is_unique=self.is_unique,
            timed_kinds=self.timed_kinds,
        )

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


@lru_cache(maxsize=64)
def _header_keys(header: tuple[str, ...]) -> list[str]:
    return [header_key(cell) for cell in header]


def read_layout(
    path: Path,
    layout: Layout,
    note: AddNote,
    encoding: str | None,
    only: Collection[str] | None = None,
    on_set_aside: Callable[[SetAside], None] | None = None,
) -> pd.DataFrame:
    """Read the sound rows of a file, with at least the columns `only`, or else all. Text may be categorical.

    Columns that the layout does not list keep their names, in snake case. Totals, repeats, remarks and rows with
    impossible times are set aside with a note, and `on_set_aside` is told of them too.
    """
    with reading(path):
        frame = _read_as_exported(path, layout, encoding, only)
        if frame is None:
            frame, set_aside = _read_with_care(path, layout, note, encoding)
        else:
            faults = faulty_rows.find_faults(frame, layout.rules(frame.columns))
            if faults and only is not None:  # Only whole rows can be told to be repeats.
                return read_layout(path, layout, note, encoding, None, on_set_aside)
            frame, set_aside = _without_faults(frame, faults, np.arange(1, len(frame) + 1))
    if set_aside and frame.empty:
        raise ReadError(f"{path} is damaged: it holds only {set_aside[-1].reason.value}. Export it again.")
    for rows in set_aside:
        note(rows.note(path.name))
        if on_set_aside:
            on_set_aside(rows)
    _blank_impossible_times(frame, layout, path, note)
    return frame


def _without_faults(
    frame: pd.DataFrame, faults: dict[Reason, faulty_rows.Mask], row_numbers: Integers
) -> tuple[pd.DataFrame, list[SetAside]]:
    """Return the other rows, numbered from 0, and an account of the faulty ones."""
    if not faults:
        return frame, []
    set_aside = [
        SetAside(reason, int(is_such.sum()), first_row=int(row_numbers[is_such.argmax()]))
        for reason, is_such in faults.items()
    ]
    is_faulty = np.logical_or.reduce(list(faults.values()))
    return frame[~is_faulty].reset_index(drop=True), set_aside


def _blank_impossible_times(frame: pd.DataFrame, layout: Layout, path: Path, note: AddNote) -> None:
    """Make NA the impossible times that a row can do without, such as that of a block's release."""
    starts = layout.rules(frame.columns).starts
    for name, field in layout.fields.items():
        if field.kind != "instant" or name not in frame or name in starts:
            continue
        is_impossible = faulty_rows.is_impossible_instant(frame[name])
        if is_impossible.any():
            frame[name] = frame[name].mask(is_impossible)
            note(_times_unknown(path, field, int(is_impossible.sum())))


def _times_unknown(path: Path, field: Field, count: int) -> Note:
    title = field.headers.split("|")[0]
    text = tr_count(
        count,
        "{file}: {count:,} time in {column!r} is zero, negative or far from the rest, and counts as unknown.",
        "{file}: {count:,} times in {column!r} are zero, negative or far from the rest, and count as unknown.",
        file=path.name,
        column=title,
    )
    return Note("impossible_times", text)


def _all_are_zero(times: pd.Series) -> bool:
    return len(times) >= _FEWEST_ZEROED_STARTS and times.count() > 0 and not times.any()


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
    if dialect is None or not ends_with_line_break(path, dialect.encoding):
        return None
    listed, unlisted = _locate_columns(dialect.header, layout)
    positions = listed | {name: position for position, name in unlisted.items() if name}
    if len(positions) != len(dialect.header):  # A column has no name, or shares one.
        return None

    kinds = dict.fromkeys(unlisted, "real") | {position: layout.fields[name].kind for name, position in listed.items()}
    required = [name for name in listed if layout.fields[name].required]
    if only is not None:
        wanted = {*only, *required, *layout.keys.split()}
        positions = {name: position for name, position in positions.items() if name in wanted}
    columns = read_typed(path, dialect, kinds, positions.values())
    if columns is None:
        return None
    # Popping lets go of each unscaled column as soon as it is scaled.
    frame = pd.DataFrame(
        {name: _scaled(columns.pop(position), kinds[position]) for name, position in positions.items()}, copy=False
    )

    if _may_have_added_rows(frame, layout.rules(frame.columns), required):
        return None
    return frame


def _may_have_added_rows(frame: pd.DataFrame, rules: faulty_rows.RowRules, required: list[str]) -> bool:
    """Return whether a row may be empty, a remark or a total, or the times wiped. Only the text can tell."""
    if any(pd.isna(values_of(frame[name])).any() for name in {required[0], *rules.durations, *rules.starts}):
        return True
    if any(0 < frame[name].count() < len(frame) for name in rules.names):
        return True
    if len(rules.times) > 1 and frame[rules.times].isna().all(axis=1).any():
        return True
    if any(_all_are_zero(frame[name]) for name in rules.starts):
        return True
    return bool(faulty_rows.has_label(frame, rules, SUMMARY_LABEL).any())


def _read_with_care(
    path: Path, layout: Layout, note: AddNote, encoding: str | None
) -> tuple[pd.DataFrame, list[SetAside]]:
    """Read a file as text, in whatever way it was saved. Return its sound rows, and an account of the others."""
    sheet = read_sheet(path, layout.is_header, note, encoding)
    if sheet is None:
        raise _not_this_table(path, layout, encoding)
    tidied = _tidied(sheet, layout, note)
    frame = _converted(tidied.sheet, layout, note)
    faults = faulty_rows.find_faults(frame, layout.rules(frame.columns), has_repeated_header=tidied.headers > 0)
    if tidied.headers and Reason.REPEATED not in faults:
        text = tr_count(
            tidied.headers,
            "{file}: its header comes {count:,} more time, above different rows. "
            "If several captures were joined, its figures cover all of them.",
            "{file}: its header comes {count:,} more times, above different rows. "
            "If several captures were joined, its figures cover all of them.",
            file=path.name,
        )
        note(Note("header_repeated", text))
    frame, set_aside = _without_faults(frame, faults, tidied.sheet.row_numbers())
    return frame, tidied.set_aside + set_aside


def _tidied(sheet: Sheet, layout: Layout, note: AddNote) -> Tidied:
    """Take out of a sheet what people have added beside its table and among its rows."""
    listed, _ = _locate_columns(sheet.header, layout)
    rules = layout.rules(listed)
    numbers = [name for name in listed if layout.fields[name].kind != "text"]
    positions = Positions(
        texts=[position for name, position in listed.items() if name not in numbers],
        numbers=[listed[name] for name in numbers],
        required_numbers=[listed[name] for name in numbers if layout.fields[name].required],
        keys=[listed[name] for name in (*rules.names, *rules.times)],
    )
    return without_added_rows(without_stray_columns(sheet, note), positions)


def _converted(sheet: Sheet, layout: Layout, note: AddNote) -> pd.DataFrame:
    """Convert each column of a sheet. Times that a spreadsheet has destroyed become NA."""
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
        is_wiped = layout.fields[name].required and name in layout.keys.split() and _all_are_zero(frame[name])
        if is_wiped:
            note(_times_unknown(sheet.path, layout.fields[name], len(frame)))
        if is_wiped or precision is Precision.ROUNDED:
            frame[name] = pd.Series(index=frame.index, dtype=frame[name].dtype)
        if precision is not Precision.INTACT:
            note(precision_note(precision, sheet.path.name, sheet.title(position)))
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
            note(
                Note(
                    "column_kept_as_text", tr("The column {column} is kept as text. {error}", column=name, error=error)
                )
            )
        return cells.text(position)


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
