"""Whole columns of text to numbers, without passing instants through a float."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import Integers, Reals, reals_of

Column: TypeAlias = pa.Array | pa.ChunkedArray
# Which cells could be converted, and the values of those.
_Converted: TypeAlias = tuple[npt.NDArray[np.bool_], Integers]

# How much of a refused cell an error shows.
MAX_QUOTED_CHARACTERS = 80
_OFFSET_BYTES = 4  # The offsets of an Arrow string array are int32.
_FRACTION_LENGTH = len(".000")
# About a day. Below it, a float is off by only a small part of a nanosecond.
_FLOAT_LIMIT_NS = 1e14
# A value that is further than this from a whole nanosecond is about as near to the next one.
_FLOAT_MARGIN_NS = 0.4
# Above the limit, and low enough that the conversion to nanoseconds cannot overflow.
_FLOAT_CLIP_US = 1e12
_INTEGER_LIMIT = 2.0**63


def to_reals(text: Column) -> Column:
    """Convert text to float64, or raise ArrowInvalid."""
    return pc.cast(text, pa.float64())


def to_integers(text: Column) -> Column:
    """Convert whole numbers, which may be written as ``8.0``, to int64, or raise ArrowInvalid."""
    try:
        return pc.cast(text, pa.int64())
    except pa.ArrowInvalid:
        decimals = pc.cast(text, pa.decimal128(38, 9))
        return pc.cast(decimals, pa.int64())


def characters(text: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int32]]:
    """Return the bytes of an array of type string, and the offsets in them at which its cells begin and end.

    Both are views of Arrow's own buffers, so nothing is copied.
    """
    _, offset_buffer, data_buffer = text.buffers()
    if len(text):
        offsets = np.frombuffer(offset_buffer, "int32", count=len(text) + 1, offset=_OFFSET_BYTES * text.offset)
    else:
        offsets = np.zeros(1, "int32")
    return np.frombuffer(data_buffer or b"", "uint8", count=offsets[-1]), offsets


def microseconds_to_ns(text: Column) -> pa.Array:
    """Convert microseconds, as text, to exact nanoseconds, or raise ArrowInvalid.

    An epoch time has 19 digits, of which a float64 keeps 16. So three ways are tried, the quickest first. Each takes
    the cells for which it is exact, and leaves the others to the next.
    """
    text = pc.cast(text, pa.string())
    if isinstance(text, pa.ChunkedArray):
        no_times = pa.array([], pa.int64())  # There may be no chunk to concatenate.
        return pa.concat_arrays([no_times, *map(microseconds_to_ns, text.chunks)])
    nanoseconds = np.zeros(len(text), "int64")
    is_null = np.asarray(text.is_null())
    remaining = np.flatnonzero(~is_null)
    for convert in (_with_three_decimals, _through_floats, _through_decimals):
        if len(remaining) == 0:
            break
        if len(remaining) == len(text):
            is_done, converted = convert(text)
        else:
            is_done, converted = convert(text.take(remaining))
        nanoseconds[remaining[is_done]] = converted
        remaining = remaining[~is_done]
    if text.null_count:
        return pa.array(nanoseconds, mask=is_null)
    return pa.array(nanoseconds)


def _with_three_decimals(text: pa.Array) -> _Converted:
    """Convert the cells that are like ``123.456``. Without its point, such a number is the number of nanoseconds."""
    data, offsets = characters(text)
    ends = offsets[1:]
    # Each test looks only at the cells that passed the one before, and narrows `fits` in place.
    fits = np.diff(offsets) > _FRACTION_LENGTH
    fits[fits] = data[ends[fits] - _FRACTION_LENGTH] == ord(".")
    point = -_FRACTION_LENGTH
    digits = pc.binary_replace_slice(_keep(text, fits), point, point + 1, "")
    has_only_digits = np.asarray(pc.ascii_is_decimal(digits))
    fits[fits] = has_only_digits
    return fits, np.asarray(pc.cast(_keep(digits, has_only_digits), pa.int64()))


def _keep(text: pa.Array, wanted: npt.NDArray[np.bool_]) -> pa.Array:
    """Return the wanted cells, without a copy where all of them are."""
    if wanted.all():
        return text
    return text.filter(pa.array(wanted))


def _through_floats(text: pa.Array) -> _Converted:
    """Convert the cells that a float is good enough for.

    Below a day, a float is off by far too little to change the nearest nanosecond, unless two are about as near.
    """
    nanoseconds = np.asarray(to_reals(text)).clip(-_FLOAT_CLIP_US, _FLOAT_CLIP_US) * 1000
    nearest = np.rint(nanoseconds)
    fits = (abs(nanoseconds) < _FLOAT_LIMIT_NS) & (abs(nanoseconds - nearest) < _FLOAT_MARGIN_NS)
    return fits, nearest[fits].astype("int64")


def _through_decimals(text: pa.Array) -> _Converted:
    """Convert every cell with decimal arithmetic, which is exact but slow."""
    three_decimals = pa.decimal128(19, 3)
    try:
        microseconds = pc.cast(text, three_decimals)
    except pa.ArrowInvalid:  # Digits below the nanosecond
        microseconds = pc.cast(pc.round(pc.cast(text, pa.decimal256(60, 40)), 3), three_decimals)
    # With three decimals, the stored integer is the number of nanoseconds.
    nanoseconds = microseconds.view(pa.decimal128(19, 0))
    return np.ones(len(text), bool), np.asarray(pc.cast(nanoseconds, pa.int64()))


def first_refused(text: Column, convert: Callable[[Column], Column]) -> int:
    """Return the position of the first value that `convert` refuses, which is found by halving."""
    low = 0
    high = len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(text[low:middle])
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def scaled_to_integers(values: pd.Series, factor: float) -> pd.Series:
    """Multiply by `factor` and round to whole numbers. NaN becomes NA, and so does what no integer holds."""
    return pd.Series(scaled_integers(reals_of(values), factor), index=values.index, copy=False)


def scaled_integers(values: Reals, factor: float) -> pd.arrays.IntegerArray:
    """Return the values of `scaled_to_integers`."""
    scaled = np.rint(values * factor)
    is_unknown = ~(abs(scaled) < _INTEGER_LIMIT)
    scaled[is_unknown] = 0
    return pd.arrays.IntegerArray(scaled.astype("int64"), is_unknown)
