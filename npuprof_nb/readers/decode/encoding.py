"""The encoding of a delimited text file."""

from __future__ import annotations

import codecs
import math
import re
from pathlib import Path

import charset_normalizer

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import head

UTF_8 = "utf-8"
WRONG_ENCODING_REMEDY = "Give its true encoding, or leave encoding= (--encoding) out to have it guessed."
# Chinese Windows saves GBK, a subset of GB18030. Latin-1 is cp1252 with the five bytes that this leaves undefined.
_CANDIDATES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "gb18030", "cp1252", "latin_1"]
# In all of those, a character ends after an even number of bytes of which the last is punctuation or zero.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:..)*.[\x00-\x2f]")


def checked_encoding(given: object) -> str | None:
    """Return Python's own name for the encoding that a user gave, or raise OptionError."""
    if given is None:
        return None
    try:
        b"Name".decode(given, errors="replace")  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError):
        raise OptionError(
            f"encoding must name a text encoding, such as utf-8, gb18030, utf-16 or cp1252, not {shown(given)}."
        ) from None
    return codecs.lookup(str(given)).name


def judge_encoding(data: bytes) -> str | None:
    """Return the encoding of these bytes, or None if they are no text.

    Kernel names are no prose, so the library only ranks the encodings that fit, and refuses none for its looks.
    UTF-8 wins wherever it fits, except over zero bytes: those are ASCII in UTF-16.
    """
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_CANDIDATES, threshold=math.inf, language_threshold=2.0, preemptive_behaviour=False
    )
    if any("utf_8" in match.could_be_from_charset for match in matches) and b"\0" not in data:
        return UTF_8
    best = matches.best()
    if best is None:
        return None
    return codecs.lookup(best.encoding).name


def start_as_text(path: Path, given: str | None) -> tuple[str, str]:
    """Return the first lines of a file, and the encoding that they were read in. What is no text gives no lines."""
    start = head(path)
    whole = _WHOLE_CHARACTERS.match(start)
    encoding = given or judge_encoding(whole[0] if whole else start)
    if encoding is None:
        return "", UTF_8
    return start.decode(encoding, errors="replace").removeprefix("\ufeff"), encoding


def encoding_note(path: Path, encoding: str, *, was_given: bool) -> Note:
    """Return the note for a file that was read in another encoding than UTF-8."""
    if was_given:
        return Note("encoding_given", tr("{file} was read as {encoding}, as asked.", file=path.name, encoding=encoding))
    text = tr(
        "{file} is not UTF-8, and was read as {encoding}. If names look wrong, give encoding= (--encoding).",
        file=path.name,
        encoding=encoding,
    )
    return Note("encoding_guessed", text)
