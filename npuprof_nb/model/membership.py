"""Which rows of a column hold one of a few values."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import TEXT, Flags
from npuprof_nb.model.text_codes import LEAST_ROWS, text_codes


def among(column: pd.Series, values: Collection[object]) -> Flags:
    """Return ``column.isin(values)`` as plain flags, several times as fast for categories, integers and text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        by_code = np.append(column.cat.categories.isin(list(values)), False)  # The last is for NA, whose code is -1.
        return by_code.take(column.array.codes)
    if column.dtype == TEXT and len(column) >= LEAST_ROWS:
        codes, distinct = text_codes(column)
        return np.append(distinct.isin(list(values)), False).take(codes)
    if column.dtype == TEXT:
        texts = pa.array(column.array)
        return np.asarray(pc.is_in(texts, pa.array(list(values), texts.type)))
    if not pd.api.types.is_integer_dtype(column.dtype):
        return column.isin(values).to_numpy(bool)
    is_among = np.isin(column.to_numpy("int64", na_value=0), np.array(list(values), "int64"))
    return is_among & column.notna().to_numpy()
