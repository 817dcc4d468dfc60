"""One field of many dictionaries at a time, with no Python loop, and with its type checked."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers

Rows = Sequence[dict[str, Any]]
# Stands for a number that a row lacks.
ABSENT = -1
_LARGEST_BLOCK_BYTES = 1 << 44


class MalformedError(Exception):
    """The content is not that of a snapshot. The text says how, as the end of a sentence."""


def values(rows: Rows, key: str, default: object = None) -> list[Any]:
    """Return a field of each row."""
    try:
        return list(map(dict.get, rows, repeat(key), repeat(default)))
    except TypeError:
        raise MalformedError(f"what should have the field {key} is no dictionary") from None


def integers(rows: Rows, key: str, default: int | None = None) -> Integers:
    """Return a field of whole numbers. Without a default, each row must have it."""
    try:
        return np.array(array("q", values(rows, key, default)), dtype=np.int64)
    except (TypeError, OverflowError):
        raise MalformedError(f"some {key} is missing or is no 64-bit integer") from None


def check_sizes(sizes: Integers) -> Integers:
    """Return sizes of blocks or segments, if any card could have them."""
    if sizes.min(initial=0) < 0 or sizes.max(initial=0) > _LARGEST_BLOCK_BYTES:
        raise MalformedError("some size is missing, negative or larger than any card")
    return sizes


def of_type(found: list[Any], kind: type, what: str) -> list[Any]:
    """Return the values, if all have this type."""
    if set(map(type, found)) - {kind}:
        raise MalformedError(f"some {what} is missing or is no {kind.__name__}")
    return found


def numbered(rows: Rows, key: str, numbers: dict[str, int], default: str | None = None) -> Integers:
    """Return the number that stands for each row's text, or `ABSENT` where there is none."""
    texts = of_type(values(rows, key, default), str, key)
    return np.fromiter(map(numbers.get, texts, repeat(ABSENT)), np.int64, len(texts))


def lengths(found: Sequence[Any]) -> Integers:
    """Return the length of each list or text."""
    return np.fromiter(map(len, found), np.int64, len(found))


def picked(found: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    """Return the values at these positions."""
    return list(map(found.__getitem__, np.asarray(positions).tolist()))


def nullable(numbers: Integers, is_absent: Flags | None = None) -> pd.arrays.IntegerArray:
    """Return a column that is NA where a number is `ABSENT`, or else where the flags say."""
    return pd.arrays.IntegerArray(numbers, numbers == ABSENT if is_absent is None else is_absent)
