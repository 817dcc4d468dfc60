"""A delimited file that is cut off within its last cell. Any other cut within a line leaves a row too short."""

from __future__ import annotations

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import reading

# Enough for one character of UTF-32.
_LAST_BYTES = 4


def ends_with_line_break(path: Path, encoding: str) -> bool:
    """Return whether a file's last line is ended, as in every file of the vendor's."""
    with reading(path), path.open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _LAST_BYTES, 0))
        end = stream.read()
    if encoding.startswith(("utf-16", "utf-32")):
        end = end.rstrip(b"\0")
    return end.endswith((b"\n", b"\r"))


def note_if_cut_off(path: Path, encoding: str, last_column: pa.ChunkedArray, note: AddNote) -> None:
    """Tell of a file whose last line is not ended. Some programs save so, and a last cell that looks whole passes."""
    if ends_with_line_break(path, encoding) or _ends_as_usual(last_column):
        return
    text = tr(
        "{file} ends within a line, so it may be cut off and lack rows. "
        "Copy it again or, if it is whole, end it with a line break.",
        file=path.name,
    )
    note(Note("table_cut_off", text))


def _ends_as_usual(column: pa.ChunkedArray) -> bool:
    """Return whether a column's last cell is like those above it, and not merely the start of one of them."""
    if len(column) < 2:
        return False
    last = column[-1].as_py()
    above = pc.unique(column[:-1])
    lengths = pc.utf8_length(above)
    if pc.any(pc.and_(pc.starts_with(above, last), pc.greater(lengths, len(last)))).as_py():
        return False
    return pc.any(pc.equal(above, last)).as_py() or len(last) >= pc.max(lengths).as_py()
