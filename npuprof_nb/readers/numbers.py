"""Whole columns of text to numbers, without passing instants through a float."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.tables import INTEGER

Column: TypeAlias = pa.Array | pa.ChunkedArray


def to_reals(text: Column) -> Column:
    return pc.cast(text, pa.float64())


def to_integers(text: Column) -> Column:
    """Whole numbers, which may be written as ``8.0``."""
    try:
        return pc.cast(text, pa.int64())
    except pa.ArrowInvalid:
        return pc.cast(pc.cast(text, pa.decimal128(38, 9)), pa.int64())


def microseconds_to_ns(text: Column) -> Column:
    """Exact nanoseconds. An epoch time has 19 digits, of which a float64 keeps 16."""
    try:
        exact = pc.cast(text, pa.decimal128(19, 3))
    except pa.ArrowInvalid:  # Digits below the nanosecond
        exact = pc.cast(pc.round(pc.cast(text, pa.decimal256(60, 40)), 3), pa.decimal128(19, 3))
    if isinstance(exact, pa.ChunkedArray):
        exact = exact.combine_chunks()
    # With three decimals, the stored integer is the number of nanoseconds.
    return pc.cast(exact.view(pa.decimal128(19, 0)), pa.int64())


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
    return pd.Series(np.rint(values.to_numpy("float64", na_value=np.nan) * factor), index=values.index).astype(INTEGER)
