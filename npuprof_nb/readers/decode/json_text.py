"""The text of a JSON file that may be large or gzipped, as UTF-8.

A file is taken to be UTF-8 unless its first bytes say otherwise.
"""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from zlib_ng import gzip_ng, zlib_ng

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import HEAD_BYTES, MAX_EXPANSION, check_expansion, head, reading
from npuprof_nb.support.progress import progress_bar

GZIP_MAGIC = b"\x1f\x8b"
# How far into a file the marks of a format are looked for.
SEARCHED_BYTES = 64 << 20
_SEARCH_CHUNK_BYTES = 1 << 20
_LONGEST_MARK_BYTES = 256
_MAX_UNPACKED_START_BYTES = 1 << 20
# Tells zlib to expect a gzip header.
_GZIP_WBITS = zlib.MAX_WBITS | 16
# A gzip file ends with its unpacked size, modulo 4 GiB, in so many bytes.
_GZIP_SIZE_BYTES = 4
# A gzip file whose start expands this much is measured before it is decoded.
_SUSPECT_EXPANSION = 100


def first_bytes(path: Path) -> bytes:
    """Return the start of a file, unpacked if it is gzipped."""
    start = head(path)
    if not start.startswith(GZIP_MAGIC):
        return start
    try:
        return zlib.decompressobj(_GZIP_WBITS).decompress(start, _MAX_UNPACKED_START_BYTES)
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
    searched = 0
    tail = b""  # The end of the chunk before, since a mark may lie across two.
    with closing(text_chunks(path, _SEARCH_CHUNK_BYTES)) as chunks:
        for chunk in chunks:
            if marks.search(tail + chunk):
                return True
            searched += len(chunk)
            tail = chunk[-_LONGEST_MARK_BYTES:]
            if searched >= SEARCHED_BYTES:
                break
    return False


def text_chunks(path: Path, chunk_bytes: int) -> Generator[bytes, None, None]:
    """Yield the text in pieces. UTF-8 is passed on as it is, so that positions in it are those in the file."""
    encoding = json.detect_encoding(first_bytes(path))
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in unpacked_chunks(path, chunk_bytes):
        if encoding.startswith("utf-8"):
            yield chunk
        else:
            yield decoder.decode(chunk).encode()


def unpacked_chunks(path: Path, chunk_bytes: int) -> Iterator[bytes]:
    """Yield a file's bytes in pieces, unpacked if it is gzipped, and show the progress."""
    with ExitStack() as stack:
        with reading(path):
            size = path.stat().st_size
            raw = stack.enter_context(path.open("rb"))
        chunks: Iterator[bytes] = iter(partial(raw.read, chunk_bytes), b"")
        if head(path, len(GZIP_MAGIC)) == GZIP_MAGIC:
            _refuse_a_bomb(path, raw, size)
            chunks = stack.enter_context(closing(_gunzipped(raw, chunk_bytes)))
        bar = stack.enter_context(progress_bar(f"Reading {path.name}", total=size, unit="B", unit_scale=True))
        unpacked_bytes = 0
        try:
            for chunk in chunks:
                unpacked_bytes += len(chunk)
                bar.update(raw.tell() - bar.n)
                check_expansion(path, unpacked_bytes, size)
                yield chunk
        except (gzip.BadGzipFile, zlib.error, zlib_ng.error) as error:  # type: ignore[misc]
            raise _damaged(path, error) from error


def _gunzipped(raw: io.BufferedReader, chunk_bytes: int) -> Generator[bytes, None, None]:
    """Yield the content of a gzip file in pieces, as far as it goes.

    zlib-ng is three times as fast as the standard library, but of a file that is cut off it drops the last piece.
    """
    unpacked_bytes = 0
    with suppress(EOFError), gzip_ng.open(raw) as quick:  # type: ignore[no-untyped-call]
        while chunk := quick.read(chunk_bytes):
            unpacked_bytes += len(chunk)
            yield chunk
        return
    raw.seek(0)
    with gzip.open(raw) as standard:
        standard.seek(unpacked_bytes)
        while chunk := _read_up_to(standard, chunk_bytes):
            yield chunk


def _refuse_a_bomb(path: Path, raw: io.BufferedReader, size: int) -> None:
    """Raise a ReadError at once if a gzip file expands too far, since parsing up to the limit would take long.

    Its start and its stated size only raise the suspicion: a file that is cut off states any size. Unpacking decides.
    """
    start = zlib.decompressobj(_GZIP_WBITS)
    packed = raw.read(HEAD_BYTES)
    suspect_bytes = _SUSPECT_EXPANSION * len(packed)
    starts_densely = False
    with suppress(zlib.error):
        starts_densely = len(start.decompress(packed, suspect_bytes)) >= suspect_bytes
    raw.seek(max(size - _GZIP_SIZE_BYTES, 0))
    stated_bytes = int.from_bytes(raw.read(), "little")
    raw.seek(0)
    if starts_densely or stated_bytes > MAX_EXPANSION * size:
        with gzip.open(raw) as stream, suppress(gzip.BadGzipFile, zlib.error):  # The real pass names such damage.
            while _read_up_to(stream, _SEARCH_CHUNK_BYTES):
                check_expansion(path, stream.tell(), size)
        raw.seek(0)


def _read_up_to(stream: io.BufferedIOBase, size: int) -> bytes:
    """Read `size` bytes, or fewer at the end of the stream.

    A gzip file that is cut off raises EOFError. What came before the cut is good, and reading in pieces keeps it.
    """
    pieces = []
    room = size
    with suppress(EOFError):
        while room:
            piece = stream.read1(room)
            if not piece:
                break
            pieces.append(piece)
            room -= len(piece)
    return b"".join(pieces)


def _damaged(path: Path, error: Exception) -> ReadError:
    return ReadError(f"{path} is a damaged gzip file ({error}). Copy it again.")
