"""Whole columns of text to numbers, without passing instants through a float."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import INTEGER, Integers

Column: TypeAlias = pa.Array | pa.ChunkedArray
# Which cells could be converted, and the values of those.
_Converted: TypeAlias = tuple[npt.NDArray[np.bool_], Integers]


def to_reals(text: Column) -> Column:
    return pc.cast(text, pa.float64())


def to_integers(text: Column) -> Column:
    """Whole numbers, which may be written as ``8.0``."""
    try:
        return pc.cast(text, pa.int64())
    except pa.ArrowInvalid:
        return pc.cast(pc.cast(text, pa.decimal128(38, 9)), pa.int64())


def characters(text: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int32]]:
    """The bytes of an array of type string, and the offsets in them at which its cells begin and end."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, "int32", len(text) + 1, 4 * text.offset) if len(text) else np.zeros(1, "int32")
    return np.frombuffer(data or b"", "uint8", bounds[-1]), bounds


def microseconds_to_ns(text: Column) -> pa.Array:
    """Exact nanoseconds. An epoch time has 19 digits, of which a float64 keeps 16."""
    text = pc.cast(text, pa.string())
    if isinstance(text, pa.ChunkedArray):
        return pa.concat_arrays([pa.array([], pa.int64()), *map(microseconds_to_ns, text.chunks)])
    values, absent = np.zeros(len(text), "int64"), np.asarray(text.is_null())
    left = np.flatnonzero(~absent)
    for convert in (_with_three_decimals, _through_floats, _through_decimals):
        if len(left):
            done, exact = convert(text if len(left) == len(text) else text.take(left))
            values[left[done]], left = exact, left[~done]
    return pa.array(values, mask=absent if text.null_count else None)


def _with_three_decimals(text: pa.Array) -> _Converted:
    """Without its point, such a number is the number of nanoseconds."""
    data, offsets = characters(text)
    fits = np.diff(offsets) > 4
    fits[fits] = data[offsets[1:][fits] - 4] == ord(".")
    digits = pc.binary_replace_slice(text if fits.all() else text.filter(pa.array(fits)), -4, -3, "")
    plain = pc.ascii_is_decimal(digits)
    fits[fits] = np.asarray(plain)
    return fits, np.asarray(pc.cast(digits if np.asarray(plain).all() else digits.filter(plain), pa.int64()))


def _through_floats(text: pa.Array) -> _Converted:
    """Below a day, a float is off by far too little to change the nearest nanosecond, unless two are about as near."""
    scaled = np.asarray(to_reals(text)).clip(-1e12, 1e12) * 1000
    nearest = np.rint(scaled)
    fits = (abs(scaled) < 1e14) & (abs(scaled - nearest) < 0.4)
    return fits, nearest[fits].astype("int64")


def _through_decimals(text: pa.Array) -> _Converted:
    try:
        exact = pc.cast(text, pa.decimal128(19, 3))
    except pa.ArrowInvalid:  # Digits below the nanosecond
        exact = pc.cast(pc.round(pc.cast(text, pa.decimal256(60, 40)), 3), pa.decimal128(19, 3))
    # With three decimals, the stored integer is the number of nanoseconds.
    return np.ones(len(text), bool), np.asarray(pc.cast(exact.view(pa.decimal128(19, 0)), pa.int64()))


def first_refused(text: Column, convert: Callable[[Column], Column]) -> int:
    """The position of the first value that `convert` refuses, found by halving."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(text[low:middle])
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def scaled_to_integers(values: pd.Series, factor: float) -> pd.Series:
    scaled = np.rint(values.to_numpy("float64", na_value=np.nan) * factor)
    return pd.Series(scaled, index=values.index).astype(INTEGER)
