"""Walks up the tree of host events, for all events at once. An event's id is its row."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers


def positions(ids: pd.Series) -> Integers:
    """Return event ids as row numbers, with -1 for NA."""
    return ids.to_numpy("int64", na_value=-1)


def as_ids(rows: Integers) -> pd.arrays.IntegerArray:
    """Return row numbers as event ids, with NA for -1."""
    return pd.arrays.IntegerArray(rows.astype("int64"), rows < 0)


def nearest(events: pd.DataFrame, wanted: pd.Series | Flags) -> Integers:
    """Return for each event its own row if it is wanted, else that of its innermost wanted ancestor, else -1.

    One more -1 follows, so that the result can itself be indexed with -1.
    """
    is_wanted = np.asarray(wanted, bool)
    own_rows = np.flatnonzero(is_wanted)
    if not len(own_rows):
        return np.full(len(events) + 1, -1)
    pointer = np.append(positions(events["parent"]), -1)
    pointer[own_rows] = own_rows
    ends_the_walk = np.append(is_wanted, True)
    unsettled = np.flatnonzero(~ends_the_walk[pointer])
    while len(unsettled):  # Each pass halves what is left of the way.
        further = pointer[pointer[unsettled]]
        pointer[unsettled] = further
        unsettled = unsettled.compress(~ends_the_walk[further])
    return pointer


def with_descendants(parent: Integers, own: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
    """Return each node's value plus those of all nodes below it."""
    total = own.copy()
    has_amount = own != 0
    ancestor, amount = parent[has_amount], own[has_amount]
    while (ancestor >= 0).any():  # Each pass carries every amount one level up.
        has_ancestor = ancestor >= 0
        ancestor, amount = ancestor[has_ancestor], amount[has_ancestor]
        total += np.bincount(ancestor, amount, len(total))
        ancestor = parent[ancestor]
    return total


def chains(events: pd.DataFrame, wanted: pd.Series, names: pd.Series) -> tuple[Integers, list[tuple[str, ...]]]:
    """Return each event's chain as a position in a list of the distinct chains, and that list.

    A chain holds the names of the wanted events at and around an event, outermost first.
    """
    nearest_wanted = nearest(events, wanted)
    pending = np.flatnonzero(wanted.to_numpy(bool))
    outer = nearest_wanted[positions(events["parent"])[pending]]
    name_codes, texts = pd.factorize(names.iloc[pending].fillna(""))
    distinct: list[tuple[str, ...]] = [()]
    chain_of = np.full(len(events) + 1, -1)
    chain_of[-1] = 0  # The row -1, outside all wanted events, has the empty chain.
    while len(pending):  # Once for each depth
        ready = chain_of[outer] >= 0
        # The outer event's chain and this event's name, packed into one number
        pairs, pair_of_event = np.unique(chain_of[outer[ready]] * len(texts) + name_codes[ready], return_inverse=True)
        chain_of[pending[ready]] = len(distinct) + pair_of_event
        for pair in pairs.tolist():
            outer_chain, name_code = divmod(pair, len(texts))
            distinct.append((*distinct[outer_chain], texts[name_code]))
        pending, outer, name_codes = pending[~ready], outer[~ready], name_codes[~ready]
    return chain_of[nearest_wanted[:-1]], distinct
