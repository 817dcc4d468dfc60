"""Opening users' files, with errors that name the file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from npuprof_nb.errors import ReadError

HEAD_BYTES = 1 << 16
# How many folders below a path are searched.
MAX_DEPTH = 6
# Real traces compress 10 to 30 times.
MAX_EXPANSION = 300
ALWAYS_ALLOWED_BYTES = 128 << 20


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the operating system's refusals into ReadError."""
    try:
        yield
    except OSError as error:
        raise ReadError(
            f"{error.filename or path} cannot be read: {error.strerror or error}. Check the path and its permissions."
        ) from error


def head(path: Path, size: int = HEAD_BYTES) -> bytes:
    """Return the first bytes of a file."""
    with reading(path), path.open("rb") as stream:
        return stream.read(size)


def check_expansion(path: Path, unpacked: int, packed: int) -> None:
    """Raise a ReadError if a file of `packed` bytes unpacks to far more than any profile would."""
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise ReadError(
            f"{path} expands to over {MAX_EXPANSION} times its size, far more than any profile. "
            "If you trust it, unpack it yourself and load the result."
        )


def read_json(path: Path, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Read a small file that holds one JSON object."""
    with reading(path):
        data = path.read_bytes()
    if not data.strip():
        raise ReadError(f"{path} is empty. Copy or export it again.")
    try:
        text = data.decode(json.detect_encoding(data), errors="replace")
        content = json.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise ReadError(f"{path} is not valid JSON ({error}). Copy or export it again.") from error
    if not isinstance(content, dict):
        raise ReadError(f"{path} should hold a JSON object, but holds a {type(content).__name__}. Export it again.")
    return content


def decode_json(path: Path, layout: Any) -> Any:
    """Decode a JSON file as the msgspec type `layout`, which is the quickest way to read it.

    A file that msgspec refuses, as with NaN or a byte order mark, is tidied by Python's own parser first. Its floats
    pass through that as text, so that they keep all of their digits.
    """
    with reading(path), suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(path.read_bytes(), type=layout, strict=False)
    tidied = msgspec.json.encode(read_json(path, parse_float=str))
    return msgspec.json.decode(tidied, type=layout, strict=False)


def visible_entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in order, without hidden files and Excel's lock files."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))
