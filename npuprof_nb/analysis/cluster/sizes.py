"""How far the size of a transfer explains its time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.quantiles import LOWER_QUARTILE, group_quantile
from npuprof_nb.model.columns import Integers

# Sizes within this factor of each other are the same.
_SAME_FACTOR = 1.1


def size_factors(size_bytes: pd.Series, meeting: Integers, like: Integers) -> pd.Series:
    """Return how many times the usual size of its `like` each call moves. It is 1 for the same size or an unknown one.

    Members of a `meeting` can move different amounts, and the largest counts for all.
    """
    sizes = pd.Series(size_bytes.to_numpy("float64", na_value=np.nan), index=size_bytes.index)
    sizes = sizes.where(sizes > 0)
    groups = sizes.groupby(like)
    if not (groups.max() > _SAME_FACTOR * groups.min()).any():
        return pd.Series(1.0, index=sizes.index)
    sizes = sizes.groupby(meeting).transform("max")
    factors = (sizes / group_quantile(sizes, pd.Series(like, index=sizes.index), LOWER_QUARTILE)).fillna(1)
    return factors.mask(factors.between(1 / _SAME_FACTOR, _SAME_FACTOR), 1)


def explained_by_size_us(arrivals: pd.DataFrame, stages: pd.Series) -> pd.Series:
    """Return the part of each transfer beyond that of its like which its greater size accounts for."""
    place = arrivals.groupby(["rank", "step", "type"], dropna=False).cumcount()
    keys = [arrivals["rank"].map(stages), arrivals["step"], arrivals["type"], place]
    like = arrivals.groupby(keys, dropna=False).ngroup()
    factors = size_factors(arrivals["size_bytes"], arrivals["meeting"].to_numpy(), like.to_numpy())
    usual_us = group_quantile(arrivals["transfer_us"], like, LOWER_QUARTILE)
    return (np.minimum(arrivals["transfer_us"], usual_us * factors) - usual_us).clip(lower=0)
