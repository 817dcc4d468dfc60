"""Joins events or tasks from several tables of a database."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from npuprof_nb.model.columns import TEXT, coded


def same_text(text: str, rows: pd.DataFrame) -> pd.Series:
    """Return a categorical column that has one text in all of these rows."""
    return pd.Series(coded([text], np.zeros(len(rows), "int8")), index=rows.index)


def joined(parts: Sequence[pd.DataFrame], texts: Sequence[str]) -> pd.DataFrame:
    """Return the parts one after the other. All have the columns `texts`, which become categorical."""
    rows = pd.concat([part.drop(columns=texts) for part in parts], ignore_index=True)
    for name in texts:
        rows[name] = union_categoricals([_as_categorical(part[name]) for part in parts])
    return rows


def _as_categorical(column: pd.Series) -> pd.Categorical:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    codes, texts = pd.factorize(column.astype(TEXT))
    return coded(texts, codes)
