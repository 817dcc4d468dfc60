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
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.numbers import scaled_to_integers
from npuprof_nb.readers.decode.sheet import Sheet, read_headers, read_sheet
from npuprof_nb.readers.decode.vendor_csv import read_typed
from npuprof_nb.readers.decode.workbook import is_workbook

Kind = Literal["text", "integer", "real", "instant", "percent", "KB", "MB"]

_BYTES = {"KB": 1 << 10, "MB": 1 << 20}
_MEASURES = ("_us", "_ratio", "_rate", "_cycles", "_percent", "_gb_s")


@dataclass(frozen=True)
class Field:
    """One column: the vendor's headers for it, separated by ``|``, and how to read it."""

    headers: str
    kind: Kind = "text"
    required: bool = False

    def position(self, header: Sequence[str]) -> int | None:
        keys = [header_key(cell) for cell in header]
        return next((keys.index(key) for key in map(header_key, self.headers.split("|")) if key in keys), None)


@dataclass(frozen=True)
class Layout:
    """One kind of vendor table: its usual file name and its fields by the kit's column names."""

    file: str
    fields: dict[str, Field]

    def lacking(self, header: Sequence[str]) -> list[str]:
        required = (field for field in self.fields.values() if field.required)
        return [field.headers.split("|")[0] for field in required if field.position(header) is None]

    def is_nearly_header(self, cells: Sequence[str]) -> bool:
        present = sum(field.position(cells) is not None for field in self.fields.values())
        return len(self.lacking(cells)) == 1 and present >= 4

    def is_header(self, cells: Sequence[str]) -> bool:
        return not self.lacking(cells)


def snake_case(header: str) -> str:
    """``aic_mac_time(us)`` becomes ``aic_mac_time_us``, and ``cube_utilization(%)`` ``cube_utilization_percent``."""
    plain = unicodedata.normalize("NFKC", header).replace("%", " percent").replace("\u03bc", "u")
    return "_".join(re.findall(r"[^\W_]+", plain.lower()))


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    return snake_case(header).replace("_", "")


def read_layout(
    path: Path, layout: Layout, note: AddNote, encoding: str | None, only: Collection[str] | None = None
) -> pd.DataFrame:
    """Every row of a file, with at least the columns `only`, or else all. Text may be categorical.

    Columns that the layout does not list keep their names, in snake case.
    """
    frame = _read_as_exported(path, layout, encoding, only)
    if frame is None:
        return _read_with_care(path, layout, note, encoding)
    return frame


def _positions(header: Sequence[str], layout: Layout) -> tuple[dict[str, int], dict[int, str]]:
    """Where the layout's fields are, and the names of the other columns by position."""
    known = {name: at for name, field in layout.fields.items() if (at := field.position(header)) is not None}
    return known, {position: snake_case(cell) for position, cell in enumerate(header) if position not in known.values()}


def _read_as_exported(
    path: Path, layout: Layout, encoding: str | None, only: Collection[str] | None
) -> pd.DataFrame | None:
    """None wherever there might be anything to repair, note or refuse."""
    if is_workbook(path) or (dialect := sniff_dialect(path, layout.is_header, encoding)) is None:
        return None
    known, others = _positions(dialect.header, layout)
    positions = known | {name: position for position, name in others.items() if name}
    if len(positions) != len(dialect.header):
        return None
    kinds = dict.fromkeys(others, "real") | {position: layout.fields[name].kind for name, position in known.items()}
    required = [name for name in known if layout.fields[name].required]
    wanted = {name: at for name, at in positions.items() if only is None or name in only or name in required}
    if (columns := read_typed(path, dialect, kinds, wanted.values())) is None:
        return None
    frame = pd.DataFrame({name: _scaled(columns.pop(at), kinds[at]) for name, at in wanted.items()}, copy=False)
    faulty = any(_no_durations(frame[name]).any() for name in required if name.endswith("_us"))
    return None if faulty or frame[required[0]].hasnans else frame


def _read_with_care(path: Path, layout: Layout, note: AddNote, encoding: str | None) -> pd.DataFrame:
    sheet = read_sheet(path, layout.is_header, note, encoding)
    if sheet is None:
        raise _not_this_table(path, layout, encoding)
    known, others = _positions(sheet.header, layout)
    numeric = [position for name, position in known.items() if layout.fields[name].kind not in ("text", "instant")]
    cells = Cells(sheet, numeric + [position for position, name in others.items() if name.endswith(_MEASURES)])

    columns = {name: _convert(cells, position, layout.fields[name].kind) for name, position in known.items()}
    for position, name in others.items():
        column = _convert_unlisted(cells, position, name, note)
        if name or column.notna().any():
            columns[name if name and name not in columns else f"{name or 'column'}_{position + 1}"] = column
    frame = pd.DataFrame(columns, copy=False)
    for name, position in known.items():
        if layout.fields[name].kind == "instant":
            _check_precision(
                frame, name, cells, position, f"{path.name}: the times in {sheet.header[position].strip()!r}", note
            )
    _check_required(frame, sheet, layout, known)
    return frame


def _convert(cells: Cells, position: int, kind: Kind) -> pd.Series:
    if kind == "text":
        return cells.text(position)
    if kind == "integer":
        return cells.integers(position)
    if kind == "instant":
        return cells.instants(position)
    return _scaled(cells.reals(position, "%" if kind == "percent" else ""), kind)


def _scaled(values: pd.Series, kind: str) -> pd.Series:
    if kind in _BYTES:
        return scaled_to_integers(values, _BYTES[kind])
    return values / 100 if kind == "percent" else values


def _convert_unlisted(cells: Cells, position: int, name: str, note: AddNote) -> pd.Series:
    try:
        return cells.reals(position)
    except ReadError as error:
        if name.endswith(_MEASURES):
            note(Note("column_kept_as_text", f"The column {name} is kept as text. {error}"))
        return cells.text(position)


def _check_precision(frame: pd.DataFrame, name: str, cells: Cells, position: int, what: str, note: AddNote) -> None:
    """Make epoch times NA where a spreadsheet has cut them to 15 digits or fewer, which leaves steps of 10 us."""
    times = frame[name].dropna()
    if times.empty or times.max() < 10**18:
        return
    # The vendor's own times end in a tab. Made-up data is round throughout, its durations too.
    made_up = "duration_us" in frame and not (frame["duration_us"] % 1 > 0).any()
    # A few times can be round by chance, but then they still show their decimals.
    by_chance = len(times) < 4 and cells.matches(position, r"[.,]")
    resaved = not (made_up or by_chance or cells.matches(position, r"\t"))
    if cells.matches(position, r"^\s*\d([.,]\d{0,14})?[eE]") or (resaved and (times % 10_000 == 0).all()):
        frame[name] = pd.Series(index=frame.index, dtype=frame[name].dtype)
        note(
            Note(
                "times_rounded",
                f"{what} were rounded by a spreadsheet, so they are left out. "
                "Durations are intact. Gaps and overlaps need the original file.",
            )
        )
    elif resaved and len(times) >= 10 and (times % 50 == 0).all():
        note(Note("times_imprecise", f"{what} have lost their last digits, so each gap may be off by up to 1 us."))


def _no_durations(values: pd.Series) -> pd.Series:
    return ~(values >= 0)


def _check_required(frame: pd.DataFrame, sheet: Sheet, layout: Layout, known: dict[str, int]) -> None:
    """A row without its measure, such as a totals row or a remark, would make every sum wrong."""
    for name, position in known.items():
        field = layout.fields[name]
        if field.required and name.endswith("_us") and (faulty := _no_durations(frame[name])).any():
            row = int(faulty.idxmax())
            raise ReadError(
                f"{sheet.path}, data row {row + 1}, column {sheet.header[position].strip()!r}: "
                f"{sheet.columns[position][row].as_py()!r} is not a duration. Correct or remove that row."
            )


def _not_this_table(path: Path, layout: Layout, encoding: str | None) -> ReadError:
    if not head(path).removeprefix(codecs.BOM_UTF8).strip():
        return ReadError(f"{path} is empty. Copy or export it again.")
    if headers := read_headers(path, layout.is_nearly_header, encoding):
        return ReadError(
            f"{path} lacks the column {layout.lacking(headers[0])[0]!r} of {layout.file}. Export it again."
        )
    as_read = f", read as {encoding}," if encoding else ""
    return ReadError(
        f"{path}{as_read} holds no {layout.file} table: no row near its top has all of the columns "
        f"{', '.join(layout.lacking([]))}. npuprof_nb.load opens any table of a profile."
    )
