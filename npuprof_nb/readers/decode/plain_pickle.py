"""Pickles of plain data, read without running any code.

The opcodes are checked before the unpickler sees them. Refusing globals would not be enough: one memo index can make it
clear gigabytes, and a nested tuple, as a key, can overflow the stack or take years to hash.
"""

from __future__ import annotations

import gc
import io
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.json_text import unpacked_chunks

PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_CHUNK_BYTES = 16 << 20
# These name a class or a function, call one, or ask the caller for an object.
_RUN_CODE = {
    *(pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST, pickle.OBJ, pickle.NEWOBJ, pickle.NEWOBJ_EX),
    *(pickle.REDUCE, pickle.BUILD, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.PERSID, pickle.BINPERSID),
    *(pickle.NEXT_BUFFER, pickle.READONLY_BUFFER),
}
# The opcodes of texts and bytes, with the width of the length that follows
_LENGTH_BYTES = {pickle.SHORT_BINUNICODE: 1, pickle.BINUNICODE: 4, pickle.SHORT_BINBYTES: 1, pickle.BINBYTES: 4}
_LONGEST_MATCHED_TEXT_BYTES = 100  # A longer one is stepped over by its length.
_LONGEST_INTEGER_BYTES = 9
_LONGEST_OPCODE_BYTES = 2 + _LONGEST_INTEGER_BYTES
# A real snapshot has over 20 bytes for each list or dictionary.
_LEAST_BYTES_PER_CONTAINER = 4
_ALWAYS_ALLOWED_CONTAINERS = 100_000


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would spend longer on millions of new containers than making them takes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_plain_pickle(path: Path) -> tuple[Any, int]:
    """Return what a pickle holds, which may be gzipped, and its unpacked length. Anything but plain data is refused.

    The content may be nested to any depth and refer to itself, so it must not be walked, compared or printed whole.
    """
    with reading(path):
        data = b"".join(unpacked_chunks(path, _CHUNK_BYTES))
        _check_containers(path, data)
        _check_opcodes(path, data)
        try:
            return _PlainUnpickler(_Whole(data)).load(), len(data)
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError, OverflowError):
            raise _damaged(path, "its opcodes make no sense") from None


def names_code(start: bytes) -> bool:
    """Return whether the start of a pickle is plain data until it names a class or a function."""
    stop = _end_of_plain_data(start)
    return start[stop : stop + 1] in _RUN_CODE


def refusal_of_code(path: Path) -> str:
    """Return why a pickle that is more than plain data is not read."""
    return (
        f"{path} is refused: this pickle names a class or a function, so loading it could run code. A snapshot is "
        "plain data, so write it again with _dump_snapshot()."
    )


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("A global is never looked up.")


class _Whole(io.BytesIO):
    """Offers the unpickler all bytes at once. Frame by frame, it would skip some where an opcode crosses a frame."""

    def peek(self, size: int = 0) -> bytes:
        return self.getvalue()[self.tell() :]


def _check_containers(path: Path, data: bytes) -> None:
    """Refuse what is little else than lists and dictionaries, each of which takes some 60 times its byte."""
    at_most = data.count(pickle.EMPTY_LIST) + data.count(pickle.EMPTY_DICT)
    if at_most > max(_ALWAYS_ALLOWED_CONTAINERS, len(data) // _LEAST_BYTES_PER_CONTAINER):
        raise _damaged(path, "it is nested far more than any snapshot")


def _check_opcodes(path: Path, data: bytes) -> None:
    stop = _end_of_plain_data(data)
    opcode = data[stop : stop + 1]
    if opcode == pickle.STOP:
        return
    if opcode in _RUN_CODE:
        raise ReadError(refusal_of_code(path))
    if len(data) - stop < _LONGEST_OPCODE_BYTES:
        raise ReadError(f"{path} is cut off. Copy it again, or dump it again and let the process finish writing.")
    raise _damaged(path, f"at byte {stop:,} it holds what no snapshot does")


def _end_of_plain_data(data: bytes) -> int:
    """Return where the first opcode lies that plain data does not need. It is past the end if a text is."""
    run = _plain_run(_memo_index(len(data)))
    position = 0
    while True:
        start = position
        if match := run.match(data, position):
            position = match.end()
        if width := _LENGTH_BYTES.get(data[position : position + 1]):
            position += 1 + width + int.from_bytes(data[position + 1 : position + 1 + width], "little")
        if position == start or position >= len(data):
            return position


def _memo_index(size: int) -> bytes:
    """Return the pattern of the four bytes of a memo index that a pickle of this size could need."""
    if size < 1 << 24:
        return rb"..[\x00-\x%02x]\x00" % (size >> 16)
    return rb"...[\x00-\x%02x]" % min(size >> 24, 0x7F)


@cache
def _plain_run(memo_index: bytes) -> re.Pattern[bytes]:
    """Return the pattern of a run of whole, harmless opcodes. It is bounded, since the matcher remembers each."""
    frame = rb"\x95.{8}"
    integer = rb"(?:K.|M..|J....)(?:%s)?" % frame
    opcodes = [
        rb"h.",  # BINGET
        rb"j....",  # LONG_BINGET
        rb"[\x94(}\]ueasN)\x88\x89]",  # MEMOIZE, MARK, making and filling lists and dictionaries, and constants
        rb"(?=[KMJ].{1,4}[KMJ\x95])%s%s\x86" % (integer, integer),  # The only tuple: two integers, the id of a pool
        rb"J....",  # BININT
        rb"K.",  # BININT1
        rb"M..",  # BININT2
        rb"\x8a" + _counted(_LONGEST_INTEGER_BYTES),  # LONG1
        rb"r" + memo_index,  # LONG_BINPUT
        rb"q.",  # BINPUT
        rb"[\x8cC]" + _counted(_LONGEST_MATCHED_TEXT_BYTES),  # SHORT_BINUNICODE and SHORT_BINBYTES
        rb"[XB]" + _counted(_LONGEST_MATCHED_TEXT_BYTES, width=4),  # BINUNICODE and BINBYTES
        rb"G.{8}",  # BINFLOAT
        rb"\x80[\x02-\x05]",  # PROTO
        frame,
    ]
    return re.compile(b"(?:%s){1,2000}" % b"|".join(opcodes), re.DOTALL)


def _counted(longest: int, width: int = 1) -> bytes:
    """Return the pattern of a length in so many bytes, and of the bytes that it counts."""
    lengths = range(longest + 1)
    return b"(?:%s)" % b"|".join(re.escape(length.to_bytes(width, "little")) + b".{%d}" % length for length in lengths)


def _damaged(path: Path, why: str) -> ReadError:
    return ReadError(f"{path} is a damaged pickle: {why}. Copy it again, or write it again with _dump_snapshot().")
