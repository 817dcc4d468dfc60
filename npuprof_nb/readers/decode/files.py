"""Opening users' files, with errors that name the file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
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
# Real side files nest under ten levels. Much more would exhaust the stack of whatever copies or saves their content.
MAX_JSON_DEPTH = 100


class OutOfMemoryError(ReadError):
    """A file, which may be sound, does not fit in the memory that the process can have."""


@contextmanager
def enough_memory(what: object) -> Iterator[None]:
    """Turn a lack of memory, while `what` is read, into a ReadError."""
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError(
            f"There is not enough memory to read {what}. Free some, raise the process's limit, or capture fewer steps."
        ) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the operating system's refusals, of memory too, into ReadError."""
    try:
        with enough_memory(path):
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
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise ReadError(f"{path} is not valid JSON ({error}). Copy or export it again.") from error
    if not isinstance(content, dict):
        raise ReadError(f"{path} should hold a JSON object, but holds a {type(content).__name__}. Export it again.")
    check_depth(path, content)
    return content


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file that the kit has stored, and raise ReadError if its format is later than `newest`."""
    content = read_json(path)
    version = content.get("format_version")
    if isinstance(version, int) and version > newest:
        raise ReadError(f"{path} has format version {version}, and this release reads {newest}. Upgrade npuprof_nb.")
    return content


def check_depth(path: Path, content: Any) -> None:
    """Raise a ReadError if what a JSON file holds is nested far more deeply than in any profile."""
    level = [content]
    for _ in range(MAX_JSON_DEPTH):
        members = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [member for member in members if isinstance(member, dict | list)]
        if not level:
            return
    raise _too_deep(path)


def _too_deep(path: Path) -> ReadError:
    return ReadError(f"{path} is damaged: its JSON is nested over {MAX_JSON_DEPTH} levels deep. Export it again.")


def decode_json(path: Path, layout: Any) -> Any:
    """Decode a JSON file as the msgspec type `layout`, which is the quickest way to read it.

    A file that msgspec refuses, as with NaN or a byte order mark, is tidied by Python's own parser first. Its floats
    pass through that as text, so that they keep all of their digits.
    """
    with reading(path), suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(path.read_bytes(), type=layout, strict=False)
    tidied = msgspec.json.encode(read_json(path, parse_float=str))
    return msgspec.json.decode(tidied, type=layout, strict=False)


def visible_entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in order, without hidden files and Excel's lock files."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))
