"""A workbook whose cells lie far apart, or repeat a long text, judged from its XML before it is parsed.

The parser fills the whole rectangle around a sheet's cells, and ends the process where memory runs out.
"""

from __future__ import annotations

import re
import zipfile
from collections import Counter
from io import BytesIO
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import check_expansion

# A rectangle is too large if it has more cells than the first, of which under one in the second are filled.
_ALWAYS_ALLOWED_CELLS = 1_000_000
_SPARSEST = 20
# The start of a cell that has content, up to its column's letters, and then those and its row's number.
_CELL = re.compile(rb"""(<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["'])([A-Za-z]+)(\d+)(?=[^<>]*[^/]>)""")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s>/]")
_USE_OF_SHARED_TEXT = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d+)""")
_SHARED_TEXTS_PART = "xl/sharedstrings.xml"
_LETTERS = 26


def compacted(path: Path, content: bytes) -> bytes:
    """Return an .xlsx file, in which any sheet that is mostly empty has lost its empty rows and columns.

    Raise a ReadError if it would still take far more memory than any table of a profile.
    """
    with zipfile.ZipFile(BytesIO(content)) as archive:
        text_lengths = _lengths_of_shared_texts(archive)
        text_bytes = 0
        changed = {}
        for name in archive.namelist():
            if not name.lower().endswith(".xml") or name.lower() == _SHARED_TEXTS_PART:
                continue
            xml = archive.read(name)
            uses = Counter(_USE_OF_SHARED_TEXT.findall(xml))
            text_bytes += sum(text_lengths.get(int(number), 0) * count for number, count in uses.items())
            check_expansion(path, text_bytes, len(content))
            if compact := _without_empty_lines(path, xml):
                changed[name] = compact
        if not changed:
            return content
        with zipfile.ZipFile(result := BytesIO(), "w") as copy:
            for name in dict.fromkeys(archive.namelist()):
                copy.writestr(name, changed.get(name) or archive.read(name))
    return result.getvalue()


def _lengths_of_shared_texts(archive: zipfile.ZipFile) -> dict[int, int]:
    """Return about how long each text is that cells refer to by its number."""
    for name in archive.namelist():
        if name.lower() == _SHARED_TEXTS_PART:
            _, *texts = _SHARED_TEXT.split(archive.read(name))
            return dict(enumerate(map(len, texts)))
    return {}


def _without_empty_lines(path: Path, xml: bytes) -> bytes | None:
    """Return a sheet with its filled rows and columns numbered anew, or None if it is dense enough as it is."""
    letters, digits = set(), set()
    count = 0
    for cell in _CELL.finditer(xml):
        letters.add(cell[2])
        digits.add(cell[3])
        count += 1
    columns = sorted(letters, key=_column_number)
    rows = sorted(digits, key=int)
    most_cells = max(_ALWAYS_ALLOWED_CELLS, _SPARSEST * count)
    if not count or _column_number(columns[-1]) * int(rows[-1]) <= most_cells:
        return None
    if len(columns) * len(rows) > most_cells:
        raise ReadError(
            f"{path} has a sheet whose cells are strewn over {len(rows):,} rows and {len(columns):,} columns. "
            "Save the table alone, or as CSV."
        )
    new_columns = {old: _column_letters(number) for number, old in enumerate(columns, 1)}
    new_rows = {old: b"%d" % number for number, old in enumerate(rows, 1)}
    return _CELL.sub(lambda cell: cell[1] + new_columns[cell[2]] + new_rows[cell[3]], xml)


def _column_number(letters: bytes) -> int:
    """Return 1 for ``A``, and 27 for ``AA``."""
    number = 0
    for letter in letters.upper():
        number = number * _LETTERS + letter - ord("A") + 1
    return number


def _column_letters(number: int) -> bytes:
    letters = b""
    while number:
        number, place = divmod(number - 1, _LETTERS)
        letters = bytes([ord("A") + place]) + letters
    return letters
