"""Which modules of two lists could pair, found without a Python call for every two of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from npuprof_nb.analysis.diff.names import opposite_halves, similarities, similarity, without_backend
from npuprof_nb.analysis.diff.tree import Node
from npuprof_nb.model.columns import Integers

# A score is rounded to this many decimals, so that one which equals the threshold passes.
_SCORE_DECIMALS = 9


class Candidates(NamedTuple):
    """Possible pairs: the positions in the two lists, each pair's score, and how alike its names are spelt."""

    ours: Integers
    theirs: Integers
    score: np.ndarray
    spelling: np.ndarray


Finder = Callable[[Sequence[Node], Sequence[Node]], Candidates]


def with_same_key(key: Callable[[str], Hashable], ours: Sequence[Node], theirs: Sequence[Node]) -> Candidates:
    """Return the pairs whose names have the same key."""
    positions = defaultdict(list)
    for position, node in enumerate(theirs):
        positions[key(node.name)].append(position)
    pairs = [(one, other) for one, node in enumerate(ours) for other in positions.get(key(node.name), ())]
    return _certain(pairs, ours, theirs)


def named(our_name: str, their_name: str, ours: Sequence[Node], theirs: Sequence[Node]) -> Candidates:
    """Return the pairs of a module with the first name and one with the second."""
    our_positions = [position for position, node in enumerate(ours) if node.is_named(our_name)]
    their_positions = [position for position, node in enumerate(theirs) if node.is_named(their_name)]
    return _certain([(one, other) for one in our_positions for other in their_positions], ours, theirs)


def _certain(pairs: list[tuple[int, int]], ours: Sequence[Node], theirs: Sequence[Node]) -> Candidates:
    our_positions, their_positions = np.array(pairs, "int64").reshape(-1, 2).T
    spelling = np.array([similarity(ours[one].name, theirs[other].name) for one, other in pairs])
    return Candidates(our_positions, their_positions, np.ones(len(pairs)), spelling)


def spelt_alike(threshold: float, ours: Sequence[Node], theirs: Sequence[Node]) -> Candidates:
    """Return the pairs whose names, with or without their backend words, have at least this similarity."""
    our_names = [node.name for node in ours]
    their_names = [node.name for node in theirs]
    our_stripped = [without_backend(name) for name in our_names]
    their_stripped = [without_backend(name) for name in their_names]
    score = spelling = similarities(our_names, their_names)
    if (our_stripped, their_stripped) != (our_names, their_names):
        score = np.maximum(spelling, similarities(our_stripped, their_stripped))
    passes = (score > 0) & (score.round(_SCORE_DECIMALS) >= threshold) & ~opposite_halves(our_names, their_names)
    our_positions, their_positions = np.nonzero(passes)
    return Candidates(our_positions, their_positions, score[passes], spelling[passes])
