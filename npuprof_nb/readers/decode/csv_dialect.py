"""How a delimited text file was saved: its delimiter, and where its header is."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npuprof_nb.readers.decode.encoding import start_as_text

# How many rows may stand above the header.
MAX_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"

HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Dialect:
    """How to read a file's rows. Lines count from 1."""

    encoding: str
    delimiter: str
    header: list[str]
    header_line: int


def sniff_dialect(path: Path, is_header: HeaderTest, encoding: str | None) -> Dialect | None:
    """Return the dialect in which one of a file's first lines passes `is_header`.

    Without `encoding`, it is that of the file's start, which the rest may not share.
    """
    text, encoding = start_as_text(path, encoding)
    lines = re.split(r"\r\n|\n|\r", text, maxsplit=MAX_TITLE_ROWS + 1)[: MAX_TITLE_ROWS + 1]
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            continue
        for delimiter in _DELIMITERS:
            if delimiter not in line:
                continue
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if is_header(cells):
                return Dialect(encoding, delimiter, cells, number)
    return None
