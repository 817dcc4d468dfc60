"""The yardstick against which a rank is set: a quantile of those like it."""

from __future__ import annotations

import pandas as pd

LOWER_QUARTILE = 0.25


def group_quantile(values: pd.Series, keys: pd.Series | list[pd.Series], share: float) -> pd.Series:
    """Return for each value the quantile of its group. Where that falls between two values, it is the lower."""
    groups = values.astype("float64").groupby(keys, dropna=False)
    quantiles = groups.quantile(share, interpolation="lower").to_numpy("float64")
    return pd.Series(quantiles[groups.ngroup().to_numpy("int64")], index=values.index)
