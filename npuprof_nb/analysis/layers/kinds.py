"""Sorts layers into kinds by the kernels that they run, and names the kinds."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.sequence import Sequence, run_starts
from npuprof_nb.model.columns import Integers, distinct_rows
from npuprof_nb.model.intervals import spread

# Two layers are alike if they share this much of their pairs of successive kernels. A loop adds no new pairs.
_ALIKE_SHARE = 0.5
_CONTAINED_SHARE = 0.85
# No model has more sorts of layer. Any beyond are unlike all others.
_MOST_SORTS = 32


def sorts_of(sequence: Sequence, begin: Integers, end: Integers) -> Integers:
    """Return for each stretch a number that it shares with those that run much the same kernels in the same order."""
    spelling, first_rows = distinct_rows([pd.Series(spelt(sequence.symbol, begin, end))])
    sort_of_spelling = np.arange(len(first_rows)) + _MOST_SORTS
    patterns: list[set[tuple[int, int]]] = []
    for number in np.argsort(-np.bincount(spelling), kind="stable"):
        symbols = sequence.symbol[begin[first_rows[number]] : end[first_rows[number]]].tolist()
        pairs = set(zip(symbols, [*symbols[1:], *symbols[:1]], strict=True))
        likeness = [_likeness(pairs, pattern) for pattern in patterns]
        if max(likeness, default=0) >= _ALIKE_SHARE:
            sort_of_spelling[number] = np.argmax(likeness)
        elif len(patterns) < _MOST_SORTS:
            sort_of_spelling[number] = len(patterns)
            patterns.append(pairs)
    return sort_of_spelling[spelling]


def _likeness(pairs: set[tuple[int, int]], pattern: set[tuple[int, int]]) -> float:
    """Return the share of their pairs that two layers have in common. One that only adds to the other is like it."""
    common = len(pairs & pattern)
    if common >= _CONTAINED_SHARE * min(len(pairs), len(pattern)):
        return _ALIKE_SHARE + common / len(pairs | pattern)
    return common / len(pairs | pattern)


def spelt(symbols: Integers, begin: Integers, end: Integers) -> Integers:
    """Return a hash of the symbols of each stretch, in their order. No stretch may be empty."""
    positions, stretch = spread(begin, end)
    mixed = pd.util.hash_array(symbols[positions] + ((positions - begin[stretch]) << 32))
    return np.add.reduceat(mixed, run_starts(stretch)).view("int64")


def name_kinds(layers: pd.DataFrame) -> pd.Series:
    """Return the kind of each layer, from its `signature`, its `part`, and its words `base` and `direction`.

    Kinds that share their words and meet in one step are numbered, the commonest first. So the kernels of prefill and
    those of decode give one kind.
    """
    names: dict[int, str] = {}
    for (base, direction), alike in layers.groupby(["base", "direction"]):
        parts_of_number: list[set[int]] = []
        parts = alike.groupby("signature")["part"].unique()
        for signature in alike["signature"].value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
            own = set(parts[signature].tolist())
            number = next((number for number, used in enumerate(parts_of_number) if not used & own), None)
            if number is None:
                number = len(parts_of_number)
                parts_of_number.append(set())
            parts_of_number[number] |= own
            names[signature] = _name(base, number, direction)
    return layers["signature"].map(names)


def _name(base: str, number: int, direction: str) -> str:
    words = [base]
    if number:
        words.append(str(number + 1))
    if direction == "backward":
        words.append(direction)
    return " ".join(words)
