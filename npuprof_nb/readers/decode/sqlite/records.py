"""The fields of SQLite's records, as integers, reals or texts.

A record has a header with the serial type of each field, which tells its type and its length, and then the values.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import Flags, Integers, Reals, to_values
from npuprof_nb.readers.decode.byte_arrays import Bytes, cut_at
from npuprof_nb.readers.decode.sqlite.pages import Rows, UnusualTableError, expect, numbers_at, varints_at

# The texts that stand for a missing value, in a column of any type
MISSING_TEXTS = ("", "N/A")

# Serial types. Those from 1 to 6 are integers. From 12 on, the even ones are blobs and the odd ones texts.
_NULL = 0
_REAL = 7
_ZERO = 8
_ONE = 9
_EMPTY_BLOB = 12
_EMPTY_TEXT = 13
_BEYOND_ANY_RECORD = 2**40  # As the length of the two reserved types
_SHORT_LENGTHS = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, _BEYOND_ANY_RECORD, _BEYOND_ANY_RECORD])
_LENGTHS = np.append(_SHORT_LENGTHS, np.arange(256 - _EMPTY_BLOB) // 2)


@dataclass(frozen=True)
class Field:
    """One field of many records: the serial type of each value, and where in `data` it begins."""

    data: Bytes
    types: np.ndarray
    start: Integers

    def take(self, rows: Integers) -> Field:
        """Return the field of some of the records."""
        return Field(self.data, self.types.take(rows), self.start.take(rows))

    @property
    def holds_only_integers(self) -> bool:
        """Whether each value is stored as an integer, or is NULL."""
        return bool(self.types.max(initial=_NULL) <= _ONE and not (self.types == _REAL).any())

    def integers(self) -> pd.arrays.IntegerArray:
        """Return the values as integers. Texts must be plain digits, as torch_npu writes its times."""
        if self.holds_only_integers:
            return pd.arrays.IntegerArray(self._stored_integers(), self.types == _NULL)
        is_text = self.types > _ONE
        if is_text.all():
            return _parsed_integers(self._bytes())
        others = Field(self.data, self.types * ~is_text, self.start)
        expect(others.holds_only_integers)
        values = others.integers()
        values[is_text] = _parsed_integers(self.take(np.flatnonzero(is_text))._bytes())
        return values

    def reals(self) -> Reals:
        """Return the values as floats, with NaN for NULL. None may be a text."""
        is_real = self.types == _REAL
        others = Field(self.data, self.types * ~is_real, self.start)
        expect(others.holds_only_integers)
        values = others.integers().to_numpy("float64", na_value=np.nan)
        values[is_real] = numbers_at(self.data, self.start[is_real], ">f8")
        return values

    def texts(self) -> pa.LargeStringArray:
        """Return the values, which must all be texts in UTF-8 or NULL."""
        try:
            return self._bytes().cast(pa.large_string())
        except pa.ArrowInvalid:
            raise UnusualTableError from None

    def _stored_integers(self) -> Integers:
        """Return the integers, which are big-endian and signed, with 0 for NULL."""
        lowest, highest = self.types.min(initial=_ONE), self.types.max(initial=_NULL)
        if highest == _NULL or lowest >= _ZERO:
            return (self.types == _ONE).astype("int64")
        values = numbers_at(self.data, self.start, ">i8").astype("int64")
        if lowest == highest:
            values >>= 64 - 8 * _LENGTHS[lowest]
            return values
        values >>= (64 - 8 * _SHORT_LENGTHS).take(self.types)
        if lowest == _NULL or highest >= _ZERO:
            values *= (self.types != _NULL) & (self.types < _ZERO)
            values += self.types == _ONE
        return values

    def _bytes(self) -> pa.BinaryArray:
        """Return the bytes of each text, or null for one that is missing."""
        is_null = self.types == _NULL
        expect(is_null | ((self.types >= _EMPTY_TEXT) & (self.types & 1 == 1)))
        lengths = _lengths(self.types)
        # In the order of their positions, the texts and the gaps between them make an array that needs no copy.
        order = np.argsort(self.start, kind="stable")
        bounds = np.zeros(2 * len(order) + 1, "int64")
        bounds[1::2] = self.start.take(order)
        bounds[2::2] = (self.start + lengths).take(order)
        expect(bounds[1:] >= bounds[:-1])
        places = np.empty_like(order)
        places[order] = np.arange(1, len(bounds), 2)
        is_missing = is_null | self._is_a_missing_text()
        return cut_at(self.data, bounds).take(pa.array(places, mask=is_missing if is_missing.any() else None))

    def _is_a_missing_text(self) -> Flags:
        is_missing = np.zeros(len(self.types), bool)
        for text in MISSING_TEXTS:
            rows = np.flatnonzero(self.types == _EMPTY_TEXT + 2 * len(text))
            letters = self.data[self.start[rows, None] + np.arange(len(text))]
            is_missing[rows] = (letters == list(text.encode())).all(axis=1)
        return is_missing


def fields(rows: Rows, wanted: Collection[int]) -> dict[int, Field]:
    """Return the fields at some positions in the records. A record that ends before one has NULL there."""
    header_lengths, next_type = varints_at(rows.data, rows.start)
    header_end = rows.start + header_lengths
    expect((next_type < header_end) & (header_end <= rows.end))
    found = {}
    start = header_end
    for position in range(max(wanted, default=-1) + 1):
        types, next_type = _next_types(rows.data, next_type, header_end)
        if position in wanted:
            found[position] = Field(rows.data, types, start)
        start = start + _lengths(types)
    # Where the whole header was read, the values must fill the rest of the record.
    expect((next_type <= header_end) & (start <= rows.end) & ((next_type < header_end) | (start == rows.end)))
    return found


def _next_types(data: Bytes, positions: Integers, header_end: Integers) -> tuple[np.ndarray, Integers]:
    """Return the next serial type in each header, and the position after it."""
    has_more = positions < header_end
    if has_more.all():
        return varints_at(data, positions)
    types = np.full(len(positions), _NULL)
    after = positions.copy()
    types[has_more], after[has_more] = varints_at(data, positions[has_more])
    return types, after


def _lengths(types: np.ndarray) -> Integers:
    """Return the bytes that the value of each serial type takes: a single number if the types are all the same."""
    highest = types.max(initial=_NULL)
    if highest >= len(_LENGTHS):
        expect(highest < _BEYOND_ANY_RECORD)
        return np.where(types < _EMPTY_BLOB, _LENGTHS.take(types, mode="clip"), (types - _EMPTY_BLOB) >> 1)
    if types.min(initial=highest) == highest:
        return _LENGTHS[highest]
    return _LENGTHS.take(types)


def _parsed_integers(digits: pa.BinaryArray) -> pd.arrays.IntegerArray:
    """Return the integers that texts spell. Only in plain digits are Arrow and SQLite sure to agree."""
    _, bounds, letters = digits.buffers()
    used = np.frombuffer(letters, "uint8", np.frombuffer(bounds, "int32")[len(digits)])
    expect(used.min(initial=ord("0")) >= ord("0") and used.max(initial=ord("9")) <= ord("9"))
    try:
        values = pc.cast(digits, pa.int64())
    except pa.ArrowInvalid:
        raise UnusualTableError from None
    return to_values(values)
