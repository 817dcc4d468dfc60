"""A table file as a header and columns of text, before any cell is interpreted."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.csv_dialect import Dialect, HeaderTest, sniff_dialect
from npuprof_nb.readers.decode.encoding import UTF_8, encoding_note, judge_encoding
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.workbook import is_workbook, worksheets

# Arrow parses in blocks, and a row must fit in one.
MAX_ROW_BYTES = 16 << 20


@dataclass(frozen=True)
class Sheet:
    """The rows under a header, with those that are wholly empty left out."""

    path: Path
    header: list[str]
    columns: list[pa.ChunkedArray]
    delimiter: str

    def __len__(self) -> int:
        return len(self.columns[0])


def read_headers(path: Path, is_header: HeaderTest, encoding: str | None) -> list[list[str]]:
    """Return the header of each table in a file. Only a workbook can have several."""
    if is_workbook(path):
        return [header for header, _ in worksheets(path, is_header)]
    dialect = sniff_dialect(path, is_header, encoding)
    return [dialect.header] if dialect else []


def read_sheet(path: Path, is_header: HeaderTest, note: AddNote, given_encoding: str | None) -> Sheet | None:
    """Return the table in a file, or None where no row near the top passes `is_header`."""
    if is_workbook(path):
        for header, rows in worksheets(path, is_header):
            return Sheet(path, header, _without_empty_rows(_columns_of(list(rows), len(header))), ",")
        return None
    if sniff_dialect(path, is_header, given_encoding) is None:
        return None
    # The start of a file is often plain ASCII, so its encoding is judged by the whole.
    with reading(path):
        encoding = given_encoding or judge_encoding(path.read_bytes())
    dialect = sniff_dialect(path, is_header, encoding)
    if encoding is None or dialect is None:
        raise _not_text(path, given_encoding)
    try:
        columns = _parse(path, dialect)
    except UnicodeError as error:
        raise _not_text(path, given_encoding) from error
    if not encoding.startswith(UTF_8):
        note(encoding_note(path, encoding, was_given=given_encoding is not None))
    return Sheet(path, dialect.header, _without_empty_rows(columns), dialect.delimiter)


def _not_text(path: Path, given_encoding: str | None) -> ReadError:
    if given_encoding:
        return ReadError(
            f"{path} is not valid {given_encoding} text. Give its true encoding, or none to have it judged."
        )
    return ReadError(
        f"{path} is not valid text in one encoding: it is damaged or cut off. Copy or export it again, "
        "or give encoding= (--encoding)."
    )


def _parse(path: Path, dialect: Dialect) -> list[pa.ChunkedArray]:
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
                ),
                arrow_csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from error
        return _parse_ragged(path, dialect)
    return table.slice(1).columns


def _parse_ragged(path: Path, dialect: Dialect) -> list[pa.ChunkedArray]:
    """The slow way, for rows of unequal length. It allows empty cells too many, and names any other faulty line."""
    width = len(dialect.header)
    needed = max(number for number, name in enumerate(dialect.header, 1) if name.strip())
    rows = []
    limit = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        with reading(path), path.open(encoding=dialect.encoding, newline="") as stream:
            for _ in range(dialect.header_line):
                stream.readline()
            lines = iter(lambda: stream.readline(MAX_ROW_BYTES + 1), "")
            reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
            for row in reader:
                if not "".join(row).strip():
                    continue
                if len(row) < needed or "".join(row[width:]).strip():
                    raise csv.Error(f"{len(row)} cells under a header of {needed}")
                rows.append((row + [""] * width)[:width])
    except csv.Error as error:
        raise ReadError(
            f"{path}, line {dialect.header_line + reader.line_num}: {error}. The file is cut off or damaged there, "
            f"or the line is longer than {MAX_ROW_BYTES >> 20} MB. Copy or export it again, or remove that line."
        ) from error
    finally:
        csv.field_size_limit(limit)
    return _columns_of(rows, width)


def _columns_of(rows: list[list[str]], width: int) -> list[pa.ChunkedArray]:
    return [pa.chunked_array([cells], pa.string()) for cells in (zip(*rows, strict=True) if rows else [()] * width)]


def _without_empty_rows(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    def blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.equal(pc.utf8_trim_whitespace(column), "")

    if not pc.any(blank(columns[0])).as_py():
        return columns
    filled = pc.invert(reduce(pc.and_, map(blank, columns)))
    return [column.filter(filled) for column in columns]
