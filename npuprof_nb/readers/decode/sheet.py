"""A table file as a header and columns of text, before any cell is interpreted."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.csv_dialect import Dialect, HeaderTest, sniff_dialect
from npuprof_nb.readers.decode.cut_off import ends_with_line_break, note_if_cut_off
from npuprof_nb.readers.decode.encoding import UTF_8, WRONG_ENCODING_REMEDY, encoding_note, judge_encoding
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.numbers import MAX_QUOTED_CHARACTERS
from npuprof_nb.readers.decode.set_aside import TOTALS_LABEL
from npuprof_nb.readers.decode.workbook import is_workbook, worksheets
from npuprof_nb.support.threads import arrow_may_spread

# Arrow parses in blocks, and a row must fit in one.
MAX_ROW_BYTES = 16 << 20
_LETTER = re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class Sheet:
    """The rows under a header, with those that are wholly empty left out.

    Once further rows were taken out, `places` says where each remaining one stood.
    """

    path: Path
    header: list[str]
    columns: list[pa.ChunkedArray]
    delimiter: str
    places: Integers | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def title(self, position: int) -> str:
        """Return a column's header, as messages name it."""
        return self.header[position].strip()

    def cell(self, position: int, row: int) -> str:
        """Return one cell as it is written."""
        return self.columns[position][row].as_py()

    def row_numbers(self) -> Integers:
        """Return the number by which messages name each row. They count from 1, and include the rows taken out."""
        if self.places is None:
            return np.arange(1, len(self) + 1)
        return self.places + 1

    def without(self, rows: Integers) -> Sheet:
        """Return the sheet without the rows at these positions."""
        if len(rows) == 0:
            return self
        is_kept = np.ones(len(self), bool)
        is_kept[rows] = False
        columns = [column.filter(is_kept) for column in self.columns]
        return replace(self, columns=columns, places=self.row_numbers()[is_kept] - 1)


def stray_cells_note(path: Path, cells: Sequence[str]) -> Note:
    """Return the note for cells that stand beside a file's table."""
    example = cells[0].strip()[:MAX_QUOTED_CHARACTERS]
    text = tr_count(
        len(cells),
        "{file}: set aside {count:,} cell beside the table, such as {example!r}.",
        "{file}: set aside {count:,} cells beside the table, such as {example!r}.",
        file=path.name,
        example=example,
    )
    return Note("stray_cells", text)


def read_headers(path: Path, is_header: HeaderTest, encoding: str | None) -> list[list[str]]:
    """Return the header of each table in a file. Only a workbook can have several."""
    if is_workbook(path):
        return [header for header, _ in worksheets(path, is_header)]
    dialect = sniff_dialect(path, is_header, encoding)
    if dialect is None:
        return []
    return [dialect.header]


def read_sheet(path: Path, is_header: HeaderTest, note: AddNote, given_encoding: str | None) -> Sheet | None:
    """Return the table in a file, or None where no row near the top passes `is_header`."""
    if is_workbook(path):
        return _read_workbook(path, is_header)
    return _read_delimited(path, is_header, note, given_encoding)


def _read_workbook(path: Path, is_header: HeaderTest) -> Sheet | None:
    """Return the table of the first worksheet that has such a header."""
    for header, rows in worksheets(path, is_header):
        columns = _columns_of(list(rows), len(header))
        return Sheet(path, header, _without_empty_rows(columns), ",")
    return None


def _read_delimited(path: Path, is_header: HeaderTest, note: AddNote, given_encoding: str | None) -> Sheet | None:
    if sniff_dialect(path, is_header, given_encoding) is None:
        return None
    # The start of a file is often plain ASCII, so its encoding is judged by the whole.
    with reading(path):
        encoding = given_encoding or judge_encoding(path.read_bytes())
    dialect = sniff_dialect(path, is_header, encoding)
    if encoding is None or dialect is None:
        raise _not_text(path, given_encoding)
    try:
        columns = _parse(path, dialect, note)
    except UnicodeError as error:
        raise _not_text(path, given_encoding) from error
    note_if_cut_off(path, encoding, columns[-1], note)
    if not encoding.startswith(UTF_8):
        note(encoding_note(path, encoding, was_given=given_encoding is not None))
    return Sheet(path, dialect.header, _without_empty_rows(columns), dialect.delimiter)


def _not_text(path: Path, given_encoding: str | None) -> ReadError:
    if given_encoding:
        return ReadError(f"{path} is not valid {given_encoding} text. {WRONG_ENCODING_REMEDY}")
    return ReadError(
        f"{path} is not valid text in one encoding: it is damaged or cut off. Copy or export it again, "
        "or give encoding= (--encoding)."
    )


def _parse(path: Path, dialect: Dialect, note: AddNote) -> list[pa.ChunkedArray]:
    """Return the columns under the header as text. Raise UnicodeError where the encoding does not fit."""
    names = [str(number) for number in range(len(dialect.header))]
    try:
        with reading(path), pa.OSFile(str(path)) as stream:
            table = arrow_csv.read_csv(
                stream,
                arrow_csv.ReadOptions(
                    column_names=names,
                    skip_rows=dialect.header_line - 1,
                    encoding=dialect.encoding,
                    block_size=MAX_ROW_BYTES,
                    use_threads=arrow_may_spread(),
                ),
                arrow_csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from error
        return _parse_ragged(path, dialect, note)
    return table.slice(1).columns  # The first row is the header.


def _parse_ragged(path: Path, dialect: Dialect, note: AddNote) -> list[pa.ChunkedArray]:
    """Parse rows of unequal length, the slow way. Remarks and totals are allowed; any other faulty line is named."""
    width = len(dialect.header)
    # A row need not have cells under the empty ones that end the header.
    needed = max(number for number, name in enumerate(dialect.header, 1) if name.strip())
    rows: list[list[str]] = []
    strays = []
    ends_with_a_lone_cell = False
    previous_limit = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        with reading(path), path.open(encoding=dialect.encoding, newline="") as stream:
            for _ in range(dialect.header_line):
                stream.readline()
            lines = iter(lambda: stream.readline(MAX_ROW_BYTES + 1), "")
            reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
            for row in reader:
                if _is_blank(row):
                    continue
                is_short = len(row) < needed
                if (is_short and not _is_added(row)) or not _fits(row, width, above=rows[-1:]):
                    raise csv.Error(f"{len(row)} cells under a header of {needed}")
                ends_with_a_lone_cell = is_short and not _is_labelled(row)
                strays += [cell for cell in row[width:] if cell.strip()]
                padded = row + [""] * width
                rows.append(padded[:width])
            if ends_with_a_lone_cell and not ends_with_line_break(path, dialect.encoding):
                raise csv.Error(f"1 cell under a header of {needed}")
    except csv.Error as error:
        raise ReadError(
            f"{path}, line {dialect.header_line + reader.line_num}: {error}. The file is cut off or damaged there, "
            f"or the line is longer than {MAX_ROW_BYTES >> 20} MiB. Copy or export it again, or remove that line."
        ) from error
    finally:
        csv.field_size_limit(previous_limit)
    if strays:
        note(stray_cells_note(path, strays))
    return _columns_of(rows, width)


def _is_labelled(row: list[str]) -> bool:
    """Return whether a row's first filled cell is a word such as ``Total``."""
    first = next(cell.strip() for cell in row if cell.strip())
    return re.fullmatch(TOTALS_LABEL, first) is not None


def _is_added(short_row: list[str]) -> bool:
    """Return whether a row with too few cells is a remark or a total, and not what is left of a damaged line."""
    filled = [cell for cell in short_row if cell.strip()]
    return (len(filled) == 1 and _LETTER.search(filled[0]) is not None) or _is_labelled(short_row)


def _fits(row: list[str], width: int, above: list[list[str]]) -> bool:
    """Return whether a row has no surplus cells but remarks. A comma too many would have shifted its cells instead.

    A remark stands apart from the table, or has words where the table's last column has none.
    """
    surplus = row[width:]
    if _is_blank(surplus[:1]):
        return True
    last_cells = [each[width - 1] for each in (row, *above)]
    is_one_remark = _is_blank(surplus[1:]) and _LETTER.search(surplus[0]) is not None and surplus[0] != "N/A"
    return is_one_remark and not any(map(_LETTER.search, last_cells))


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _columns_of(rows: list[list[str]], width: int) -> list[pa.ChunkedArray]:
    if not rows:
        return [pa.chunked_array([()], pa.string()) for _ in range(width)]
    return [pa.chunked_array([cells], pa.string()) for cells in zip(*rows, strict=True)]


def _without_empty_rows(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    # The first column alone usually shows that no row is empty.
    if not pc.any(_blank_cells(columns[0])).as_py():
        return columns
    is_empty = reduce(pc.and_, map(_blank_cells, columns))
    is_filled = pc.invert(is_empty)
    return [column.filter(is_filled) for column in columns]


def _blank_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim_whitespace(column), "")
