"""Which kernels of one typical layer do the work of which in another, whatever their names.

The main kernels (matmuls, convolutions and attention) of one role form a block, and the blocks are paired first. A
layer is taken as a ring, since each side may have been cut at another place. Each block, and each stretch between two,
is then divided only where both sides surely divide alike. What is left undivided stands whole against the other
side's, as a fused kernel does against those that it replaced.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from npuprof_nb.model.families import CARRIER, COMMUNICATION, FUSED_COMMUNICATION
from npuprof_nb.model.vocabulary import ON_THE_CUBE, OTHER, family_of
from npuprof_nb.model.words import phrases

# The categories whose kernels do one job under any name.
_DISTINCT_CATEGORIES = ("kv cache",)
# By these words a kernel's name says that it does the work of several.
_FUSION_WORDS = {"fused", "fusion"}
# Likeness decides between pairings of as many blocks. It weighs this much, and a pair of blocks 1.
_WEIGHT_OF_LIKENESS = 0.005
# Two layers with one pattern of main kernels are paired by it if this share of those have the same role.
_AGREEING_SHARE = 0.75
# More blocks than this are no layer of a model, and too many to try each turn of the ring.
_MOST_BLOCKS = 64


@dataclass(frozen=True)
class Kernel:
    """One row of a typical layer. `share` is its part of the layer's time."""

    position: int
    name: str
    category: str
    role: str
    time_us: float
    share: float

    @property
    def is_main(self) -> bool:
        """Whether it is a matmul, a convolution or attention."""
        return self.category in ON_THE_CUBE

    @property
    def applies_weights(self) -> bool:
        """Whether it is a matmul or a convolution."""
        return self.is_main and self.category != "attention"

    @property
    def communicates(self) -> bool:
        """Whether it does nothing but communicate."""
        return self.category in (COMMUNICATION, CARRIER)


Kernels = Sequence[Kernel]


class Match(NamedTuple):
    """Kernels of the profile, and those of the baseline that do the same work. One side may have none."""

    ours: Kernels
    theirs: Kernels

    @property
    def is_one_sided(self) -> bool:
        """Whether a side has no kernel."""
        return not (self.ours and self.theirs)

    @property
    def kernels(self) -> Kernels:
        """Those of both sides."""
        return [*self.ours, *self.theirs]

    @property
    def role(self) -> str:
        """The role that takes the most time, on both sides together."""
        times: dict[str, float] = {}
        for kernel in self.kernels:
            times[kernel.role] = times.get(kernel.role, 0) + kernel.time_us
        return max(times, key=times.__getitem__)


# Neighbouring kernels of the profile and of the baseline that are known to correspond.
_Anchor = tuple[slice, slice]


def aligned(ours: Kernels, theirs: Kernels) -> list[Match]:
    """Return matches that hold each kernel of both layers once, in the order of the profile's layer."""
    layers, blocks = _paired_blocks(Match(ours, theirs))
    matches = [match for piece in _cut(layers, blocks) for match in _divided(piece)]
    matches = _with_absorbed_neighbours(_with_neighbours_paired(_with_moved_work_paired(matches)))
    return _from_the_first(matches, lambda match: any(kernel is ours[0] for kernel in match.ours))


def _from_the_first(matches: list[Match], fits: Callable[[Match], bool]) -> list[Match]:
    """Turn the ring of matches so that it begins with the first that fits, if any does."""
    first = next((number for number, match in enumerate(matches) if fits(match)), 0)
    return [*matches[first:], *matches[:first]]


def _paired_blocks(layers: Match) -> tuple[Match, list[_Anchor]]:
    """Turn both rings so that they begin with corresponding blocks, and return them with all such blocks."""
    layers, anchors = _paired_by_pattern(layers) or _paired_by_role(layers)
    if not anchors:
        return layers, []
    our_start, their_start = (block.start for block in anchors[0])
    turned = Match(_turned(layers.ours, our_start), _turned(layers.theirs, their_start))
    return turned, [
        (_shifted(one, our_start, len(layers.ours)), _shifted(other, their_start, len(layers.theirs)))
        for one, other in anchors
    ]


def _paired_by_pattern(layers: Match) -> tuple[Match, list[_Anchor]] | None:
    """Pair the runs of main kernels if both layers have the same pattern of them, and most agree in their roles.

    That also holds where roles tell nothing, or a side has mistaken one.
    """
    layers = Match(*(_uncut(kernels, _runs_of_a_category) for kernels in layers))
    ours, theirs = map(_runs_of_a_category, layers)
    anchors = _best_pairs(layers, ours, theirs, lambda run: (run[0].category, len(run)))
    if not anchors or not len(anchors) == len(ours) == len(theirs):
        return None
    pairs = [pair for one, other in anchors for pair in zip(layers.ours[one], layers.theirs[other], strict=True)]
    if sum(one.role == other.role for one, other in pairs) < _AGREEING_SHARE * len(pairs):
        return None
    return layers, anchors


def _paired_by_role(layers: Match) -> tuple[Match, list[_Anchor]]:
    """Pair the blocks of one role. Where only one side has experts, they stand against the other's MLP."""
    layers = Match(*(_uncut(kernels, _blocks) for kernels in layers))
    ours, theirs = map(_blocks, layers)
    same_as = {} if all(map(has_experts, layers)) else {"experts": "mlp"}
    return layers, _best_pairs(layers, ours, theirs, lambda block: same_as.get(block[0].role, block[0].role))


def has_experts(kernels: Kernels) -> bool:
    """Tell whether a layer is one of a mixture of experts."""
    return any(kernel.role == "experts" for kernel in kernels)


def _best_pairs(
    layers: Match, ours: list[slice], theirs: list[slice], sort_of: Callable[[Kernels], object]
) -> list[_Anchor]:
    """Pair as many blocks of one sort as the order of the rings allows. Their likeness decides between such ways."""
    if max(len(ours), len(theirs)) > _MOST_BLOCKS:
        return []
    stretches = _with_what_follows(layers.ours, ours), _with_what_follows(layers.theirs, theirs)
    scores = np.zeros((len(ours), len(theirs)))
    for one, other in np.ndindex(*scores.shape):
        if sort_of(layers.ours[ours[one]]) == sort_of(layers.theirs[theirs[other]]):
            scores[one, other] = 1 + _WEIGHT_OF_LIKENESS * _likeness(Match(stretches[0][one], stretches[1][other]))
    return [(ours[one], theirs[other]) for one, other in _best_on_a_ring(scores)]


def _turned(kernels: Kernels, start: int) -> Kernels:
    return [*kernels[start:], *kernels[:start]]


def _shifted(block: slice, new_start: int, length: int) -> slice:
    """Return where a block lies once its ring of `length` kernels is turned to begin at `new_start`."""
    start = (block.start - new_start) % length
    return slice(start, start + block.stop - block.start)


def _uncut(kernels: Kernels, blocks_of: Callable[[Kernels], list[slice]]) -> Kernels:
    """Turn a ring so that its cut goes through no block."""
    blocks = blocks_of(kernels)
    if len(blocks) > 1:
        return _turned(kernels, blocks[1].start)
    return kernels


def _blocks(kernels: Kernels) -> list[slice]:
    """Return each stretch from a main kernel to the last that follows it in the same role."""
    main = [place for place, kernel in enumerate(kernels) if kernel.is_main]
    by_role = [list(places) for _, places in groupby(main, lambda place: kernels[place].role)]
    return [slice(places[0], places[-1] + 1) for places in by_role]


def _runs(flags: Iterable[bool]) -> list[slice]:
    """Return each stretch of flags that are set."""
    edges = np.flatnonzero(np.diff([0, *flags, 0])).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _runs_of_main_kernels(kernels: Kernels) -> list[slice]:
    return _runs(kernel.is_main for kernel in kernels)


def _runs_of_a_category(kernels: Kernels) -> list[slice]:
    """Return each run of matmuls, of convolutions or of attention, in order."""
    runs = [run for category in ON_THE_CUBE for run in _runs(kernel.category == category for kernel in kernels)]
    return sorted(runs, key=lambda run: run.start)


def _with_what_follows(kernels: Kernels, blocks: list[slice]) -> list[Kernels]:
    """Return the kernels from the start of each block to that of the next, around the ring."""
    starts = [block.start for block in blocks]
    ends = [*starts[1:], *(start + len(kernels) for start in starts[:1])]
    twice = [*kernels, *kernels]
    return [twice[start:end] for start, end in zip(starts, ends, strict=True)]


def _likeness(match: Match) -> float:
    """Return up to 1 for taking like shares of their layers, and up to 1 more for having the same names."""
    our_share, their_share = (sum(kernel.share for kernel in side) for side in match)
    ours, theirs = (Counter(kernel.name for kernel in side) for side in match)
    return 1 - abs(our_share - their_share) + (ours & theirs).total() / (ours | theirs).total()


def _best_on_a_ring(scores: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of a row and a column that keep the order of both rings, and score most."""
    columns = scores.shape[1]
    turns = [_best_in_order(np.roll(scores, -turn, axis=1)) for turn in range(columns)]
    choices = [[(row, (column + turn) % columns) for row, column in pairs] for turn, pairs in enumerate(turns)]
    return max(choices, key=lambda pairs: sum(scores[pair] for pair in pairs), default=[])


def _best_in_order(scores: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of a row and a column in which both rise, and which score most."""
    row, column = scores.shape
    best = np.zeros((row + 1, column + 1))
    for number, of_row in enumerate(scores):
        best[number + 1, 1:] = np.maximum.accumulate(np.maximum(best[number, 1:], best[number, :-1] + of_row))
    pairs = []
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            pairs.append((row, column))
    return pairs[::-1]


def _cut(match: Match, anchors: list[_Anchor]) -> list[Match]:
    """Return the anchors and what lies before, between and after them, in order."""
    pieces = []
    our_end = their_end = 0
    for ours, theirs in anchors:
        pieces.append(Match(match.ours[our_end : ours.start], match.theirs[their_end : theirs.start]))
        pieces.append(Match(match.ours[ours], match.theirs[theirs]))
        our_end, their_end = ours.stop, theirs.stop
    pieces.append(Match(match.ours[our_end:], match.theirs[their_end:]))
    return [piece for piece in pieces if piece.kernels]


def _divided(match: Match) -> list[Match]:
    """Divide a match as finely as is sure."""
    if _has_the_same_names(match):
        return [Match([one], [other]) for one, other in zip(*match, strict=True)]
    for anchors_of in _WAYS_TO_DIVIDE:
        pieces = _cut(match, anchors_of(match))
        if len(pieces) > 1 and (_weights_on_one_side(match) or not any(map(_weights_on_one_side, pieces))):
            return [part for piece in pieces for part in _divided(piece)]
    return _with_other_work_apart(match)


def _has_the_same_names(match: Match) -> bool:
    ours, theirs = ([kernel.name for kernel in side] for side in match)
    return ours == theirs


def _weights_on_one_side(match: Match) -> bool:
    ours, theirs = (any(kernel.applies_weights for kernel in side) for side in match)
    return ours != theirs


def _in_order(ours: list[slice], theirs: list[slice]) -> list[_Anchor]:
    """Pair the stretches of two sides that have as many."""
    if len(ours) != len(theirs):
        return []
    return list(zip(ours, theirs, strict=True))


def _at_runs_of_main_kernels(match: Match) -> list[_Anchor]:
    return _in_order(*map(_runs_of_main_kernels, match))


def _at_main_kernels(match: Match) -> list[_Anchor]:
    """Pair the main kernels one by one, if there are as many and at least half of them have kept their names."""
    places = ([slice(place, place + 1) for place, kernel in enumerate(side) if kernel.is_main] for side in match)
    anchors = _in_order(*places)
    kept = sum(_has_the_same_names(Match(match.ours[one], match.theirs[other])) for one, other in anchors)
    if 2 * kept < len(anchors):
        return []
    return anchors


def _at_communication(match: Match) -> list[_Anchor]:
    return _in_order(*(_runs(kernel.communicates for kernel in side) for side in match))


def _at_distinct_categories(match: Match) -> list[_Anchor]:
    """Pair the runs of one such category, unless that leaves work on one side only, which it may have absorbed."""
    for category in _DISTINCT_CATEGORIES:
        anchors = _in_order(*(_runs(kernel.category == category for kernel in side) for side in match))
        if anchors and not any(piece.is_one_sided for piece in _cut(match, anchors)):
            return anchors
    return []


def _at_an_unchanged_end(match: Match) -> list[_Anchor]:
    """Pair the first kernels or the last, if they are unchanged. One matmul can stand for several of its name."""
    if match.is_one_sided:
        return []
    for one, other in ((0, 0), (len(match.ours) - 1, len(match.theirs) - 1)):
        kernel = match.ours[one]
        if _is_unchanged(kernel, match.theirs[other]) and not kernel.applies_weights:
            return [(slice(one, one + 1), slice(other, other + 1))]
    return []


def _at_an_unchanged_kernel(match: Match) -> list[_Anchor]:
    """Pair a kernel that each side has once, with work before it on both sides, and after it."""
    ours, theirs = ([kernel.name for kernel in side] for side in match)
    our_counts, their_counts = Counter(ours), Counter(theirs)
    for one, name in enumerate(ours[1:-1], 1):
        if our_counts[name] == their_counts[name] == 1 and name in theirs[1:-1]:
            other = theirs.index(name)
            if _is_unchanged(match.ours[one], match.theirs[other]):
                return [(slice(one, one + 1), slice(other, other + 1))]
    return []


def _is_unchanged(one: Kernel, other: Kernel) -> bool:
    """Tell whether two kernels have one name and one role. A name such as ``elementwise_kernel`` alone says little."""
    return (one.name, one.role) == (other.name, other.role)


# The first that divides a match, and leaves no matmul without a counterpart, is used.
_WAYS_TO_DIVIDE: list[Callable[[Match], list[_Anchor]]] = [
    _at_runs_of_main_kernels,
    _at_main_kernels,
    _at_communication,
    _at_an_unchanged_end,
    _at_distinct_categories,
    _at_an_unchanged_kernel,
]


def _with_other_work_apart(match: Match) -> list[Match]:
    """Take out of a match its communication, and the blocks that only one side has."""
    apart = []
    if not any(kernel.category == FUSED_COMMUNICATION for kernel in match.kernels):
        apart.append(Match(*([kernel for kernel in side if kernel.communicates] for side in match)))
        match = Match(*([kernel for kernel in side if not kernel.communicates] for side in match))
    if _weights_on_one_side(match):
        if any(kernel.applies_weights for kernel in match.ours):
            apart += [Match(match.ours[block], []) for block in _blocks(match.ours)]
        else:
            apart += [Match([], match.theirs[block]) for block in _blocks(match.theirs)]
        taken = _joined(apart)
        ours = [kernel for kernel in match.ours if kernel not in taken.ours]
        match = Match(ours, [kernel for kernel in match.theirs if kernel not in taken.theirs])
    return sorted((each for each in [match, *apart] if each.kernels), key=lambda each: each.kernels[0].position)


def _joined(matches: Iterable[Match]) -> Match:
    ours: list[Kernel] = []
    theirs: list[Kernel] = []
    for match in matches:
        ours += match.ours
        theirs += match.theirs
    return Match(ours, theirs)


def _with_moved_work_paired(matches: list[Match]) -> list[Match]:
    """Join the unmatched blocks of one role, and the unmatched communication, where both sides have some.

    A second stream puts its communication anywhere, and a shared expert runs before or after the others.
    """
    by_work: dict[str | int, list[Match]] = {}
    for number, match in enumerate(matches):
        can_move = match.is_one_sided and any(kernel.is_main or kernel.communicates for kernel in match.kernels)
        by_work.setdefault(match.role if can_move else number, []).append(match)
    for work, alike in by_work.items():
        if isinstance(work, str) and not _joined(alike).is_one_sided:
            matches = [_joined(alike) if match is alike[0] else match for match in matches if match not in alike[1:]]
    return matches


def _with_neighbours_paired(matches: list[Match]) -> list[Match]:
    """Join each run of one-sided matches in which both sides have kernels. Communication stays apart."""
    matches = _from_the_first(matches, lambda match: not match.is_one_sided)
    joined = []
    for is_unmatched, run in groupby(matches, lambda match: match.is_one_sided and match.role != COMMUNICATION):
        neighbours = list(run)
        if is_unmatched and not _joined(neighbours).is_one_sided:
            neighbours = [_joined(neighbours)]
        joined += neighbours
    return joined


def _with_absorbed_neighbours(matches: list[Match]) -> list[Match]:
    """Join each one-sided match to the match before or after it, if there the other side seems to do its work too."""
    matches = list(matches)
    for alone in [match for match in matches if match.is_one_sided]:
        place = next(number for number, match in enumerate(matches) if match is alone)
        before, after = place - 1, (place + 1) % len(matches)
        if _has_absorbed(matches[before], alone):
            matches[before] = _joined([matches[before], alone])
            del matches[place]
        elif _has_absorbed(matches[after], alone):
            matches[after] = _joined([alone, matches[after]])
            del matches[place]
    return matches


def _has_absorbed(neighbour: Match, alone: Match) -> bool:
    """Tell whether the neighbour has a kernel, on the side that lacks `alone`, whose name tells of that work."""
    if neighbour.is_one_sided:
        return False
    same_side, other_side = neighbour if alone.ours else reversed(neighbour)
    unchanged = {kernel.name for kernel in same_side}
    changed = [kernel for kernel in other_side if kernel.name not in unchanged]
    if alone.role == COMMUNICATION:
        return any(kernel.category == FUSED_COMMUNICATION for kernel in changed)
    new_words = _words(changed) - _words(same_side)
    if neighbour.role == COMMUNICATION and new_words & _FUSION_WORDS:
        return True
    return any(_words([kernel]) & new_words for kernel in alone.kernels)


def _words(kernels: Kernels) -> set[str]:
    """Return the phrases of these kernels' names that can name an operation."""
    found = {phrase for kernel in kernels for phrase in phrases(kernel.name) if phrase.isalpha()}
    return {phrase for phrase in found if phrase in _FUSION_WORDS or family_of(phrase) is not OTHER}
