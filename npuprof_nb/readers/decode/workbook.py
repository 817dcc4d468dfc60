"""Tables that were saved as Excel workbooks."""

from __future__ import annotations

import inspect
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.csv_dialect import MAX_TITLE_ROWS, HeaderTest
from npuprof_nb.readers.decode.files import check_expansion, head, reading
from npuprof_nb.readers.decode.sparse_workbook import compacted

_ZIP_MAGIC = b"PK"
_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def is_workbook(path: Path) -> bool:
    """Return whether a file is an Excel workbook. Raise a ReadError for one that unpacks to far too much."""
    start = head(path, len(_OLD_EXCEL_MAGIC))
    if not start.startswith(_ZIP_MAGIC):
        return start == _OLD_EXCEL_MAGIC
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.startswith("xl/") for name in archive.namelist()):
            unpacked = sum(member.file_size for member in archive.infolist())
            check_expansion(path, unpacked, path.stat().st_size)
            return True
    # A damaged workbook is known only by its name.
    return path.suffix.lower() == ".xlsx"


def worksheets(path: Path, is_header: HeaderTest) -> Iterator[tuple[list[str], Iterator[list[str]]]]:
    """Yield the header and the rows under it, as text, of each worksheet where a row near the top is a header."""
    with reading(path):
        content = path.read_bytes()
    try:
        if content.startswith(_ZIP_MAGIC):
            content = compacted(path, content)
        workbook = CalamineWorkbook.from_filelike(BytesIO(content))
        for name in workbook.sheet_names:
            rows = map(_row_as_text, _sheet(workbook, name).to_python())
            # The search uses up the rows as far as the header, which leaves those under it.
            header = next(filter(is_header, islice(rows, MAX_TITLE_ROWS + 1)), None)
            if header:
                yield header, rows
    except _DAMAGE as error:
        raise ReadError(f"{path} is a damaged or protected workbook ({error}). Save it again, or as CSV.") from error


def _sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    """Return a worksheet, without the ranges of its merged cells where they can be left out."""
    # python-calamine 0.12 warns unless it is told. Earlier releases, all that Python 3.10 has, lack the argument.
    if "load_merged_cells" in inspect.signature(workbook.get_sheet_by_name).parameters:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    return workbook.get_sheet_by_name(name)


def _row_as_text(row: Iterable[object]) -> list[str]:
    return [_cell_as_text(cell) for cell in row]


def _cell_as_text(cell: object) -> str:
    if not isinstance(cell, float):
        # This is how Excel stores a carriage return and a tab.
        return str(cell).replace("_x000D_", "\r").replace("_x0009_", "\t")
    if cell.is_integer():
        return str(int(cell))
    return repr(cell)
