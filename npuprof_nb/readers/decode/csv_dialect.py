"""How a delimited text file was saved: its encoding, its delimiter and where its header is."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from npuprof_nb.readers.decode.files import unicode_encoding

MAX_TITLE_ROWS = 50
# In order of trial. Chinese Windows saves GBK, a subset of GB18030, and any bytes are valid Latin-1.
BYTE_ENCODINGS = ("utf-8", "gb18030", "latin-1")

HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    header: list[str]
    header_line: int


def sniff_dialect(start: bytes, is_header: HeaderTest) -> Dialect | None:
    """The dialect in which one of the first lines of `start` passes `is_header`."""
    encoding, text = _decode(start)
    for number, line in enumerate(re.split(r"\r\n|\n|\r", text, maxsplit=MAX_TITLE_ROWS + 1)[: MAX_TITLE_ROWS + 1], 1):
        for delimiter in ",;\t|":
            if delimiter in line and "\0" not in line:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if is_header(cells):
                    return Dialect(encoding, delimiter, cells, number)
    return None


def _decode(start: bytes) -> tuple[str, str]:
    wide = unicode_encoding(start)
    for encoding in (wide, *BYTE_ENCODINGS[1:]):
        try:
            # An incremental decoder does not mind that the sample ends within a character.
            return encoding, codecs.getincrementaldecoder(encoding)().decode(start).lstrip("\ufeff")
        except UnicodeError:
            continue
    raise AssertionError("Latin-1 decodes anything")
