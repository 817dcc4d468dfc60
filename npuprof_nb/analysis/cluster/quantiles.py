"""The yardstick against which a rank or a link is set: a quantile of those like it."""

from __future__ import annotations

from typing import Literal

import pandas as pd


def group_quantile(
    values: pd.Series, keys: pd.Series | list[pd.Series], share: float, between: Literal["lower", "higher"] = "lower"
) -> pd.Series:
    """Return for each value the quantile of its group. `between` picks one of two values that it falls between."""
    groups = values.astype("float64").groupby(keys, dropna=False)
    quantiles = groups.quantile(share, interpolation=between).to_numpy("float64")
    return pd.Series(quantiles[groups.ngroup().to_numpy("int64")], index=values.index)
