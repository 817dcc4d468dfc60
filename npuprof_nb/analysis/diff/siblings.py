"""The passes that pair the children of two matched modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from npuprof_nb.analysis.diff.names import are_opposite_halves, similarity
from npuprof_nb.analysis.diff.tree import Node

# The wrappers through which a node is reached, and then its own class name.
Label = tuple[str, ...]
# One side's siblings.
Level = dict[Label, list[Node]]
# Nodes of the profile, and nodes of the baseline.
NodesBySide = tuple[list[Node], list[Node]]


@dataclass
class Pair:
    """One row of a comparison: the nodes of the profile and of the baseline. One side may be empty.

    `match` is ``manual``, ``rule``, ``fuzzy`` or ``none``.
    """

    sides: NodesBySide
    match: str
    score: float | None
    is_wrapper: bool = False


class _Candidate(NamedTuple):
    """Two labels that could pair, and their score."""

    ours: Label
    theirs: Label
    score: float

    def precedence(self) -> tuple[float, bool, float, list[Label], Label]:
        """Return a key that sorts the best first, and breaks ties alike whichever side is the baseline."""
        differ = self.ours != self.theirs
        spelling = similarity(self.ours[-1], self.theirs[-1])
        return -self.score, differ, -spelling, sorted([self.ours, self.theirs]), self.ours


class Siblings:
    """The modules under one matched pair. Each pass pairs some of those that the earlier ones left."""

    def __init__(self, ours: Level, theirs: Level) -> None:
        self._unpaired = (ours, theirs)
        self._pairs: dict[tuple[Label, Label], Pair] = {}

    def pair_by_score(self, score_of: Callable[[Node, Node], float], match: str) -> bool:
        """Pair the labels that score above 0, the best first, and return whether there were any."""
        ours, theirs = self._unpaired
        candidates = []
        for our_label, our_nodes in ours.items():
            for their_label, their_nodes in theirs.items():
                if score := score_of(our_nodes[0], their_nodes[0]):
                    candidates.append(_Candidate(our_label, their_label, score))
        for our_label, their_label, score in sorted(candidates, key=_Candidate.precedence):
            if our_label in ours and their_label in theirs:
                self._join((our_label, their_label), (ours[our_label], theirs[their_label]), match, score)
        return bool(candidates)

    def pair_by_slot(self, *, numbered: bool) -> None:
        """Pair what the parents hold under the same attribute, whatever its class.

        `numbered` chooses between slots such as ``layers.3`` and slots such as ``self_attn``.
        """
        ours, theirs = (_by_slot(level, numbered=numbered) for level in self._unpaired)
        found: dict[tuple[Label, Label], NodesBySide] = {}
        for slot in sorted(ours.keys() & theirs.keys()):
            if len(ours[slot]) > 1 or len(theirs[slot]) > 1:
                continue
            [our_label] = ours[slot]
            [their_label] = theirs[slot]
            if are_opposite_halves(our_label[-1], their_label[-1]):
                continue
            our_nodes, their_nodes = found.setdefault((our_label, their_label), ([], []))
            our_nodes.extend(ours[slot][our_label])
            their_nodes.extend(theirs[slot][their_label])
        for labels, nodes in found.items():
            self._join(labels, nodes, "rule", 1.0)

    def absorb_namesakes(self) -> None:
        """Add the remaining instances of a class to its only pair, as when only some layers are checkpointed."""
        for side, level in enumerate(self._unpaired):
            for label in list(level):
                homes = [pair for labels, pair in self._pairs.items() if labels[side][-1] == label[-1]]
                if len(homes) == 1 and homes[0].match != "manual":
                    homes[0].sides[side].extend(level.pop(label))

    def pairs(self) -> list[Pair]:
        """Return the pairs, and then a one-sided Pair for each label that found no partner."""
        ours, theirs = self._unpaired
        only_ours = [Pair((nodes, []), "none", None) for nodes in ours.values()]
        only_theirs = [Pair(([], nodes), "none", None) for nodes in theirs.values()]
        return [*self._pairs.values(), *only_ours, *only_theirs]

    def _join(self, labels: tuple[Label, Label], nodes: NodesBySide, match: str, score: float) -> None:
        """Move these nodes from the unpaired ones to the pair of these labels."""
        pair = self._pairs.setdefault(labels, Pair(([], []), match, score))
        for side, label in enumerate(labels):
            pair.sides[side].extend(nodes[side])
            taken = set(nodes[side])
            rest = [node for node in self._unpaired[side].pop(label, []) if node not in taken]
            if rest:
                self._unpaired[side][label] = rest


def _by_slot(level: Level, *, numbered: bool) -> dict[str, Level]:
    """Group the nodes that have a slot of this kind by that slot."""
    slots: dict[str, Level] = defaultdict(dict)
    for label, nodes in level.items():
        for node in nodes:
            if node.slot and _is_numbered(node.slot) == numbered:
                slots[node.slot].setdefault(label, []).append(node)
    return slots


def _is_numbered(slot: str) -> bool:
    return slot.rpartition(".")[2].isdecimal()
