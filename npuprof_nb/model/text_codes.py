"""The distinct values of a long column of text, found once for all the analyses that search it."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import TEXT, Flags, Integers

# A shorter column is not worth remembering.
LEAST_ROWS = 10_000
# By the id of a column's Arrow array, which cannot change. An entry goes when its array does.
_KNOWN: dict[int, tuple[Integers, pd.Index]] = {}


def text_codes(column: pd.Series) -> tuple[Integers, pd.Index]:
    """Return ``pd.factorize(column)``. The codes are shared with other callers, and cannot be written to."""
    if len(column) < LEAST_ROWS or column.dtype != TEXT:
        return pd.factorize(column)
    texts = column.array.__arrow_array__()
    if id(texts) not in _KNOWN:
        codes, distinct = pd.factorize(column)
        codes.flags.writeable = False
        _KNOWN[id(texts)] = codes, distinct
        weakref.finalize(texts, _KNOWN.pop, id(texts), None)
    return _KNOWN[id(texts)]


def satisfies(column: pd.Series, test: Callable[[str], object]) -> Flags:
    """Tell which rows hold a text that passes a test, which is made once for each distinct text."""
    codes, distinct = text_codes(column)
    return np.array([*(bool(test(text)) for text in distinct.tolist()), False])[codes]
