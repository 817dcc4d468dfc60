"""The pages of a table's B-tree, and the rows on its leaves."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from npuprof_nb.model.columns import Integers
from npuprof_nb.readers.decode.byte_arrays import Bytes

_INTERIOR = 5
_LEAF = 13
_HEADER_BYTES = {_INTERIOR: 12, _LEAF: 8}
# Where a page's header holds these
_CELL_COUNT_AT = 3
_LAST_CHILD_AT = 8
_DEEPEST_TREE = 10
_PAGE_NUMBER_BYTES = 4
_SMALLEST_CELL_BYTES = 6  # With the pointer to it
# A row's content continues on other pages if it would leave less than this of its own.
_LEAF_OVERHEAD_BYTES = 35
# A varint of nine bytes is a negative or a huge number, and has a rule of its own.
_LONGEST_VARINT = 8
_MORE_FOLLOWS = 0x80
_PADDING_BYTES = 8
# With the pages of their leaves, long records must stay within Arrow's offsets of 32 bits.
_MOST_LONG_BYTES = 2**30


class UnusualTableError(Exception):
    """A table has something that only SQLite itself can judge."""


def expect(condition: npt.ArrayLike) -> None:
    """Raise an UnusualTableError unless a condition holds, for every row if it is an array."""
    if not np.all(condition):
        raise UnusualTableError


def numbers_at(data: Bytes, positions: Integers, dtype: str) -> np.ndarray:
    """Return the number of a NumPy `dtype` that begins at each position, whatever its alignment."""
    count = len(data) - np.dtype(dtype).itemsize + 1
    return np.ndarray(count, dtype, data, strides=1)[positions]


def varints_at(data: Bytes, positions: Integers) -> tuple[np.ndarray, Integers]:
    """Return the varint that begins at each position, and the position after it. Each byte holds seven bits."""
    byte = data.take(positions)
    after = positions + 1
    if byte.max(initial=0) < _MORE_FOLLOWS:
        return byte, after
    values = (byte & 0x7F).astype("int64")
    continues = byte >= _MORE_FOLLOWS
    for _ in range(_LONGEST_VARINT - 1):
        byte = data.take(after) * continues
        values <<= continues * np.uint8(7)
        values |= byte & 0x7F
        after += continues
        continues = byte >= _MORE_FOLLOWS
        if not continues.any():
            return values, after
    raise UnusualTableError


def _after_varints(data: Bytes, positions: Integers) -> Integers:
    """Return the position after each varint, which is cheaper to find than its value."""
    last = positions.copy()
    for _ in range(_LONGEST_VARINT):
        continues = data.take(last) >= _MORE_FOLLOWS
        if continues.all():
            last += 1
        elif continues.any():
            last += continues
        else:
            return last + 1
    raise UnusualTableError


@dataclass(frozen=True)
class Rows:
    """Rows in the order of their ids. Each has its id as a varint at `id_start`, and the record ``data[start:end]``."""

    data: Bytes
    id_start: Integers
    start: Integers
    end: Integers


@dataclass(frozen=True)
class PagedFile:
    """A database as `count` pages, numbered from 1. Each has `size` bytes, of which the first `usable` hold content."""

    path: Path
    count: int
    size: int
    usable: int

    def leaves(self, root: int) -> Integers:
        """Return the numbers of the leaves of a table's tree, in the order of their rows."""
        level = np.array([root])
        for _ in range(_DEEPEST_TREE):
            if self._read(level[:1])[0] == _LEAF:  # All leaves are equally deep.
                return level
            level = self._children(level)
            expect(np.diff(np.sort(level)) > 0)
        raise UnusualTableError

    def rows(self, leaves: Integers) -> Rows:
        """Read the rows on these leaves."""
        data = self._read(leaves)
        cells, counts = self._cells(data, _LEAF)
        lengths, id_start = varints_at(data, cells)
        start = _after_varints(data, id_start)
        end = start + lengths
        page_end = np.repeat(np.arange(len(leaves)) * self.size + self.usable, counts)
        is_long = lengths > np.int64(self.usable - _LEAF_OVERHEAD_BYTES)
        expect((end <= page_end) | is_long)
        if is_long.any():
            expect(lengths[is_long].sum(dtype="float64") < _MOST_LONG_BYTES)
            long_rows = zip(start[is_long].tolist(), page_end[is_long].tolist(), lengths[is_long].tolist(), strict=True)
            records = [self._long_record(data[first:last], length) for first, last, length in long_rows]
            end[is_long] = len(data) + np.cumsum(lengths[is_long])
            start = end - lengths
            data = np.concatenate([data, *records, np.zeros(_PADDING_BYTES, "uint8")])
        return Rows(data, id_start, start, end)

    def _read(self, numbers: Integers) -> Bytes:
        """Read pages, and pad them so that eight bytes can be taken from any position in them."""
        expect((numbers > 1) & (numbers <= self.count))  # The first page holds the schema.
        data = np.empty(len(numbers) * self.size + _PADDING_BYTES, "uint8")
        data[-_PADDING_BYTES:] = 0
        run_starts = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist()]
        run_ends = [*run_starts[1:], len(numbers)]
        with self.path.open("rb", buffering=0) as stream:
            for first, last in zip(run_starts, run_ends, strict=True):
                stream.seek((int(numbers[first]) - 1) * self.size)
                run = data.data[first * self.size : last * self.size]
                if stream.readinto(run) != len(run):
                    raise UnusualTableError
        return data

    def _cells(self, data: Bytes, page_type: int) -> tuple[Integers, Integers]:
        """Return the position of each cell on pages of one type, and the number of cells on each page."""
        page_start = np.arange(len(data) // self.size) * self.size
        expect(data[page_start] == page_type)
        counts = numbers_at(data, page_start + _CELL_COUNT_AT, ">u2").astype("int64")
        # After its header, a page has a pointer of two bytes to each cell.
        header_bytes = _HEADER_BYTES[page_type]
        pointers_end = header_bytes + 2 * counts
        expect((counts > 0) & (counts <= (self.usable - header_bytes) // _SMALLEST_CELL_BYTES))
        pages = data[:-_PADDING_BYTES].view(">u2").reshape(len(counts), -1)
        pointers = pages[:, header_bytes // 2 : pointers_end.max() // 2].astype("uint16")
        pointers = pointers[np.arange(pointers.shape[1]) < counts[:, None]]
        first_cells = np.cumsum(counts) - counts
        expect(np.minimum.reduceat(pointers, first_cells) >= pointers_end)
        expect(pointers.max() <= self.usable - _PAGE_NUMBER_BYTES)
        return np.repeat(page_start, counts) + pointers, counts

    def _children(self, numbers: Integers) -> Integers:
        """Return the pages to which interior pages point, in order."""
        data = self._read(numbers)
        cells, counts = self._cells(data, _INTERIOR)
        last_children = numbers_at(data, np.arange(len(numbers)) * self.size + _LAST_CHILD_AT, ">u4")
        return np.insert(numbers_at(data, cells, ">u4"), np.cumsum(counts), last_children).astype("int64")

    def _long_record(self, rest_of_leaf: Bytes, length: int) -> Bytes:
        """Return a record that begins on its leaf, and continues on a chain of overflow pages."""
        expect(length < self.count * self.size)
        # These sizes are laid down in section 1.6 of the file format.
        per_page = self.usable - _PAGE_NUMBER_BYTES
        least_on_leaf = (self.usable - 12) * 32 // 255 - 23
        on_leaf = least_on_leaf + (length - least_on_leaf) % per_page
        if on_leaf > self.usable - _LEAF_OVERHEAD_BYTES:
            on_leaf = least_on_leaf
        expect(on_leaf + _PAGE_NUMBER_BYTES <= len(rest_of_leaf))
        parts = [rest_of_leaf[:on_leaf]]
        next_page = rest_of_leaf[on_leaf : on_leaf + _PAGE_NUMBER_BYTES]
        for _ in range(on_leaf, length, per_page):
            page = self._read(next_page.view(">u4").astype("int64"))
            next_page = page[:_PAGE_NUMBER_BYTES]
            parts.append(page[_PAGE_NUMBER_BYTES : self.usable])
        expect(next_page == 0)
        return np.concatenate(parts)[:length]
