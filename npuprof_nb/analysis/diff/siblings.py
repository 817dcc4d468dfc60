"""The passes that pair the children of two matched modules."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from npuprof_nb.analysis.diff.candidates import Candidates, Finder
from npuprof_nb.analysis.diff.names import are_opposite_halves
from npuprof_nb.analysis.diff.tree import Node
from npuprof_nb.model.columns import Integers

# The wrappers through which a node is reached, and then its own class name.
Label = tuple[str, ...]
# One side's siblings.
Level = dict[Label, list[Node]]
# Nodes of the profile, and nodes of the baseline.
NodesBySide = tuple[list[Node], list[Node]]
# Candidates are tried in batches, so that those whose modules are taken by then drop out all at once.
_BATCH = 1024


@dataclass
class Pair:
    """One row of a comparison: the nodes of the profile and of the baseline. One side may be empty.

    `match` is ``manual``, ``rule``, ``fuzzy`` or ``none``.
    """

    sides: NodesBySide
    match: str
    score: float | None
    is_wrapper: bool = False


class Siblings:
    """The modules under one matched pair. Each pass pairs some of those that the earlier ones left."""

    def __init__(self, ours: Level, theirs: Level) -> None:
        self._unpaired = (ours, theirs)
        self._pairs: dict[tuple[Label, Label], Pair] = {}

    def pair_by_score(self, find: Finder, match: str) -> bool:
        """Pair the labels that `find` offers, the best first, and return whether there were any."""
        ours, theirs = self._unpaired
        if not ours or not theirs:
            return False
        our_labels, their_labels = list(ours), list(theirs)
        found = find([nodes[0] for nodes in ours.values()], [nodes[0] for nodes in theirs.values()])
        if not len(found.score):
            return False
        is_our_free = np.ones(len(our_labels), bool)
        is_their_free = np.ones(len(their_labels), bool)
        order = _best_first(found, our_labels, their_labels)
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            for candidate in batch[is_our_free[found.ours[batch]] & is_their_free[found.theirs[batch]]].tolist():
                one, other = found.ours[candidate], found.theirs[candidate]
                if is_our_free[one] and is_their_free[other]:
                    is_our_free[one] = is_their_free[other] = False
                    labels = (our_labels[one], their_labels[other])
                    self._join(labels, (ours[labels[0]], theirs[labels[1]]), match, float(found.score[candidate]))
        return True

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
            pairs_by_class = defaultdict(list)
            for labels, pair in self._pairs.items():
                pairs_by_class[labels[side][-1]].append(pair)
            for label in list(level):
                homes = pairs_by_class[label[-1]]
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


def _best_first(found: Candidates, our_labels: list[Label], their_labels: list[Label]) -> Integers:
    """Return the order of the candidates: by score, equal labels first, by spelling, and then by the alphabet.

    Ties are broken alike whichever side is the baseline.
    """
    alphabet = {label: place for place, label in enumerate(sorted({*our_labels, *their_labels}))}
    ours = np.array([alphabet[label] for label in our_labels])[found.ours]
    theirs = np.array([alphabet[label] for label in their_labels])[found.theirs]
    alphabetical = (np.minimum(ours, theirs) * len(alphabet) + np.maximum(ours, theirs)) * 2 + (ours > theirs)
    return np.lexsort((alphabetical, -found.spelling, ours != theirs, -found.score))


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
