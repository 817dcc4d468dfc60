"""Walks up the tree of host events, for all events at once. An event's id is its row."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import Integers


def positions(ids: pd.Series) -> Integers:
    """Event ids as row numbers, with -1 for NA."""
    return ids.to_numpy("int64", na_value=-1)


def nearest(events: pd.DataFrame, wanted: pd.Series) -> Integers:
    """For each event, itself if it is wanted, else its innermost wanted ancestor, else -1.

    One more -1 follows, so that the result can itself be indexed with -1.
    """
    pointer = np.append(np.where(wanted.to_numpy(bool), np.arange(len(events)), positions(events["parent"])), -1)
    found = np.append(wanted.to_numpy(bool), True)
    unsettled = np.flatnonzero(~found[pointer])
    while len(unsettled):  # Each pass halves what is left of the way.
        pointer[unsettled] = further = pointer[pointer[unsettled]]
        unsettled = unsettled[~found[further]]
    return pointer


def with_descendants(parent: Integers, own: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
    """Each node's value plus those of all nodes below it."""
    total = own.copy()
    holder, amount = parent[own != 0], own[own != 0]
    while (inside := holder >= 0).any():
        holder, amount = holder[inside], amount[inside]
        total += np.bincount(holder, amount, len(total))
        holder = parent[holder]
    return total


def chains(events: pd.DataFrame, wanted: pd.Series, names: pd.Series) -> tuple[Integers, list[tuple[str, ...]]]:
    """The names of the wanted events at and around each event, outermost first, as codes into distinct chains."""
    around = nearest(events, wanted)
    members = np.flatnonzero(wanted.to_numpy(bool))
    outer = around[positions(events["parent"])[members]]
    name_codes, texts = pd.factorize(names.iloc[members].fillna(""))
    code = np.full(len(events) + 1, -1)
    code[-1] = 0
    distinct: list[tuple[str, ...]] = [()]
    while len(members):  # Once for each depth
        ready = code[outer] >= 0
        pairs, which = np.unique(code[outer[ready]] * len(texts) + name_codes[ready], return_inverse=True)
        code[members[ready]] = len(distinct) + which
        distinct += [(*distinct[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()]
        members, outer, name_codes = members[~ready], outer[~ready], name_codes[~ready]
    return code[around[:-1]], distinct
