"""The text of a JSON file that may be large or gzipped, as UTF-8. It is that unless its first bytes say otherwise."""

from __future__ import annotations

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import check_expansion, head, reading
from npuprof_nb.support.progress import progress_bar

GZIP_MAGIC = b"\x1f\x8b"
# How far into a file the marks of a format are looked for.
SEARCHED_BYTES = 64 << 20
_SEARCH_CHUNK_BYTES = 1 << 20
_LONGEST_MARK_BYTES = 256


def first_bytes(path: Path) -> bytes:
    """Return the start of a file, unpacked if it is gzipped."""
    start = head(path)
    if not start.startswith(GZIP_MAGIC):
        return start
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, 1 << 20)
    except zlib.error as error:
        raise _damaged(path, error) from error


def text_start(path: Path) -> bytes:
    """Return the start of a JSON file as UTF-8, without a byte order mark."""
    start = first_bytes(path)
    return start.decode(json.detect_encoding(start), errors="replace").encode()


def mentions(path: Path, marks: re.Pattern[bytes]) -> bool:
    """Return whether the first `SEARCHED_BYTES` of a JSON file hold one of these marks."""
    if marks.search(text_start(path)):
        return True
    searched, tail = 0, b""
    with closing(text_chunks(path, _SEARCH_CHUNK_BYTES)) as chunks:
        for chunk in chunks:
            if marks.search(tail + chunk):
                return True
            searched, tail = searched + len(chunk), chunk[-_LONGEST_MARK_BYTES:]
            if searched >= SEARCHED_BYTES:
                break
    return False


def text_chunks(path: Path, chunk_bytes: int) -> Generator[bytes, None, None]:
    """Yield the text in pieces. UTF-8 is passed on as it is, so that positions in it are those in the file."""
    encoding = json.detect_encoding(first_bytes(path))
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in _unpacked_chunks(path, chunk_bytes):
        if encoding.startswith("utf-8"):
            yield chunk
        else:
            yield decoder.decode(chunk).encode()


def _unpacked_chunks(path: Path, chunk_bytes: int) -> Iterator[bytes]:
    with ExitStack() as stack:
        with reading(path):
            size = path.stat().st_size
            raw = stack.enter_context(path.open("rb"))
        stream = stack.enter_context(gzip.open(raw)) if head(path, 2) == GZIP_MAGIC else raw
        bar = stack.enter_context(progress_bar(f"Reading {path.name}", total=size, unit="B", unit_scale=True))
        more = True
        while more:
            pieces, room = [], chunk_bytes
            try:
                while room and (more := bool(piece := stream.read1(room))):
                    pieces.append(piece)
                    room -= len(piece)
            except EOFError:  # A gzip file that is cut off. What came before the cut is good.
                more = False
            except (gzip.BadGzipFile, zlib.error) as error:
                raise _damaged(path, error) from error
            bar.update(raw.tell() - bar.n)
            check_expansion(path, stream.tell(), size)
            yield b"".join(pieces)


def _damaged(path: Path, error: Exception) -> ReadError:
    return ReadError(f"{path} is a damaged gzip file ({error}). Copy it again.")
