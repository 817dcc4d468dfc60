"""Tables that were saved as Excel workbooks."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.csv_dialect import MAX_TITLE_ROWS, HeaderTest
from npuprof_nb.readers.decode.files import check_expansion, head, reading

_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"


def is_workbook(path: Path) -> bool:
    start = head(path, 4)
    if start.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as content:
            if any(name.startswith("xl/") for name in content.namelist()):
                check_expansion(path, sum(member.file_size for member in content.infolist()), path.stat().st_size)
                return True
        return path.suffix.lower() == ".xlsx"
    return start == _OLD_EXCEL_MAGIC


def worksheets(path: Path, is_header: HeaderTest) -> Iterator[tuple[list[str], Iterator[list[str]]]]:
    """The header and the rows under it, as text, of each worksheet with a row near its top that passes."""
    try:
        with reading(path), path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        for name in workbook.sheet_names:
            rows = ([_text(cell) for cell in row] for row in workbook.get_sheet_by_name(name).to_python())
            tops = (row for _, row in zip(range(MAX_TITLE_ROWS + 1), rows, strict=False))
            if header := next(filter(is_header, tops), None):
                yield header, rows
    except CalamineError as error:
        raise ReadError(f"{path} is a damaged or protected workbook ({error}). Save it again, or as CSV.") from error


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return str(cell).replace("_x000D_", "\r").replace("_x0009_", "\t")
