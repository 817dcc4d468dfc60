"""Finds each layer's anchor: its attention, or what mixes the tokens in the place of that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npuprof_nb.analysis.layers.sequence import NOWHERE, Sequence, place_of_largest
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.cues import Cue

# These run only before a model's first layer or after its last.
OUTSIDE_LAYERS = Cue.EMBEDDING | Cue.SAMPLER | Cue.LOSS
# Between two layers' attention lie at least an output and an input projection, and with an MLP two matmuls more.
_PROJECTIONS = 2
_MATMULS_OF_A_LAYER = 4
# An unknown kernel is taken for attention only if it precedes this share of the MLPs.
_LEAST_MIXER_SHARE = 0.1


@dataclass(frozen=True)
class Anchors:
    """One stretch of the sequence for each layer, in order: from the first kernel of its attention to the last.

    `symbol` is that of its last kernel that mixes tokens, and `parts` the number of attentions in it.
    """

    begin: Integers
    end: Integers
    symbol: Integers
    is_backward: Flags
    parts: Integers

    def __len__(self) -> int:
        return len(self.begin)

    @property
    def kind(self) -> Integers:
        """A number that anchors share if they have the same symbol and as many parts."""
        return self.symbol * (self.parts.max(initial=0) + 1) + self.parts

    def joined(self, joins_next: Flags, *, counts_parts: bool = False) -> Anchors:
        """Return the anchors, of which each that `joins_next` is one with the next. The last of them gives its kind."""
        firsts = np.flatnonzero(np.concatenate([[True], ~joins_next]))
        lasts = np.append(firsts[1:], len(self)) - 1
        parts = self.parts[lasts]
        if counts_parts:
            parts = np.add.reduceat(self.parts, firsts)
        return Anchors(self.begin[firsts], self.end[lasts], self.symbol[lasts], self.is_backward[lasts], parts)


def find_anchors(sequence: Sequence) -> Anchors:
    """Return one anchor for each call of a layer, forward or backward."""
    anchors = _candidates(sequence)
    if len(anchors) < 2:
        return anchors
    anchors = anchors.joined(_is_one_attention(sequence, anchors))
    anchors = anchors.joined(_lacks_an_mlp(sequence, anchors), counts_parts=True)
    return anchors.joined(_is_recomputed(sequence, anchors))


def _candidates(sequence: Sequence) -> Anchors:
    """Return each kernel that mixes tokens. A softmax does so together with the matmul on either side of it."""
    softmax, scores, weighted = _written_out_attention(sequence)
    is_whole = sequence.has(Cue.ATTENTION)
    is_whole[_short_convolutions(sequence)] = True
    is_whole[_unknown_mixers(sequence, np.sort(np.append(np.flatnonzero(is_whole), softmax), kind="stable"))] = True
    whole = np.flatnonzero(is_whole)
    core = np.concatenate([whole, softmax])
    order = np.argsort(core)
    core = core[order]
    begin, end = np.concatenate([whole, scores])[order], np.concatenate([whole, weighted])[order] + 1
    return Anchors(begin, end, sequence.symbol[core], sequence.has(Cue.BACKWARD, core), np.ones(len(core), "int64"))


def _written_out_attention(sequence: Sequence) -> tuple[Integers, Integers, Integers]:
    """Return the position of each softmax of attention, and those of the matmuls before and after it.

    A router's or a classifier's softmax differs in what lies around it.
    """
    softmax = sequence.places(Cue.SOFTMAX)
    first, last = np.zeros_like(softmax), np.full_like(softmax, len(sequence))
    scores, projection = (sequence.last(Cue.MATMUL, first, softmax, skip) for skip in (0, 1))
    weighted, output = (sequence.first(Cue.MATMUL, softmax, last, skip) for skip in (0, 1))
    foreign = Cue.CHOICE | Cue.EXPERTS | Cue.SAMPLER | Cue.LOSS | Cue.CONVOLUTION | Cue.NORM | Cue.ATTENTION
    fits = (
        (projection != NOWHERE)
        & (output != NOWHERE)
        & (sequence.count(foreign, scores, weighted + 1) == 0)
        & (sequence.count(Cue.SOFTMAX, scores, weighted) == 1)
        & (sequence.count(Cue.ACTIVATION | Cue.CONVOLUTION, projection, scores) == 0)
        & (sequence.count(Cue.ACTIVATION | Cue.CONVOLUTION, weighted, output) == 0)
    )
    return softmax[fits], scores[fits], weighted[fits]


def _short_convolutions(sequence: Sequence) -> Integers:
    """Return the positions of the convolutions over tokens that lie between projections, and not at a model's input."""
    places = sequence.places(Cue.SHORT_CONVOLUTION)
    if len(places):  # A convolution's gradient does not say how many axes it has.
        places = np.union1d(places, np.intersect1d(sequence.places(Cue.CONVOLUTION), sequence.places(Cue.BACKWARD)))
    telling = Cue.MATMUL | Cue.CONVOLUTION | Cue.NORM | OUTSIDE_LAYERS
    before = sequence.last(telling, np.zeros_like(places), places)
    after = sequence.first(telling, places + 1, np.full_like(places, len(sequence)))
    is_backward = sequence.has(Cue.BACKWARD, places)
    upstream, downstream = np.where(is_backward, after, before), np.where(is_backward, before, after)
    is_between = sequence.has(Cue.MATMUL, upstream) & ~sequence.has(Cue.CONVOLUTION, downstream)
    return places[is_between & (before != NOWHERE) & (after != NOWHERE)]


def mlps(sequence: Sequence, mixers: Integers) -> tuple[Integers, Integers]:
    """Return the stretches from a norm to the next that have matmuls and an activation, but none of the `mixers`."""
    norms = sequence.places(Cue.NORM)
    begin, end = norms[:-1], norms[1:]
    is_mlp = sequence.count(Cue.ACTIVATION | Cue.EXPERTS, begin, end) > 0
    is_mlp &= sequence.count(Cue.MATMUL, begin, end) >= _PROJECTIONS
    is_mlp &= mixers.searchsorted(begin) == mixers.searchsorted(end)
    return begin[is_mlp], end[is_mlp]


def _unknown_mixers(sequence: Sequence, known: Integers) -> Integers:
    """Return the positions of the kernels of unknown name that stand where attention would: between two MLPs."""
    if not len(sequence.places(Cue.UNKNOWN)):
        return known[:0]
    mlp_begin, mlp_end = mlps(sequence, known)
    begin, end = mlp_end[:-1], mlp_begin[1:]
    is_open = known.searchsorted(begin) == known.searchsorted(end)
    is_open &= sequence.count(OUTSIDE_LAYERS | Cue.CONVOLUTION, begin, end) == 0
    is_open &= sequence.count(Cue.MATMUL, begin, end) >= _PROJECTIONS
    begin, end = begin[is_open], end[is_open]
    begin, end = sequence.first(Cue.MATMUL, begin, end), sequence.last(Cue.MATMUL, begin, end)
    has_unknown = sequence.count(Cue.UNKNOWN, begin, end) > 0
    unknown_ns = (sequence.end - sequence.start + 1) * sequence.has(Cue.UNKNOWN)
    longest = place_of_largest(unknown_ns, begin[has_unknown], end[has_unknown])
    symbols, found = np.unique(sequence.symbol[longest], return_counts=True)
    # A helper that also runs elsewhere in the layer is no mixer. Each pass has one before its first MLP.
    is_mixer = (np.bincount(sequence.symbol)[symbols] <= 2 * found) & (found >= _LEAST_MIXER_SHARE * len(mlp_begin))
    return np.flatnonzero(np.isin(sequence.symbol, symbols[is_mixer]))


def _may_join(sequence: Sequence, anchors: Anchors) -> Flags:
    """Tell for each anchor but the last whether it and the next are of one run through the model."""
    timeline = sequence.timeline[anchors.begin]
    is_unbroken = sequence.count(OUTSIDE_LAYERS, anchors.end[:-1], anchors.begin[1:]) == 0
    return is_unbroken & (timeline[:-1] == timeline[1:])


def _is_one_attention(sequence: Sequence, anchors: Anchors) -> Flags:
    """Tell for each anchor but the last whether too little follows it for the next to be another attention."""
    between = anchors.end[:-1], anchors.begin[1:]
    matmuls = sequence.count(Cue.MATMUL, *between)
    has_norm = sequence.count(Cue.NORM, *between) > 0
    has_experts = sequence.count(Cue.EXPERTS, *between) > 0
    is_apart = (matmuls >= _MATMULS_OF_A_LAYER) | ((matmuls >= _PROJECTIONS) & (has_norm | has_experts))
    is_apart |= (anchors.is_backward[:-1] != anchors.is_backward[1:]) & (matmuls > 0)
    return ~is_apart & _may_join(sequence, anchors)


def _lacks_an_mlp(sequence: Sequence, anchors: Anchors) -> Flags:
    """Tell for each anchor but the last whether the next is its layer's second attention, such as cross-attention.

    That is so where no MLP lies between the two, although one shows on either side of them.
    """
    between = anchors.end[:-1], anchors.begin[1:]
    is_routed = sequence.is_routed(*between)
    is_dense = (sequence.count(Cue.ACTIVATION, *between) > 0) & ~is_routed
    has_mlp = is_dense | is_routed
    # Between layers of experts, a dense MLP can hide its activation in a matmul. It still has a norm of its own.
    has_one_norm = sequence.count(Cue.NORM, *between) <= 1
    shows = np.where(has_one_norm, _on_either_side(has_mlp), _on_either_side(is_dense))
    same_way = anchors.is_backward[:-1] == anchors.is_backward[1:]
    return ~has_mlp & shows & has_mlp.any() & same_way & _may_join(sequence, anchors)


def _on_either_side(flags: Flags) -> Flags:
    padded = np.concatenate([[True], flags, [True]])
    return padded[:-2] & padded[2:]


def _is_recomputed(sequence: Sequence, anchors: Anchors) -> Flags:
    """Tell for each anchor but the last whether it is a forward one that the backward pass runs again."""
    since = np.concatenate([[0], anchors.end[:-1]])[:-1]
    begin = anchors.begin[:-1]
    turned = np.maximum(sequence.last(Cue.BACKWARD | Cue.LOSS, since, begin), since - 1)
    follows_backward = (turned >= since) | np.concatenate([[False], anchors.is_backward[:-1]])[:-1]
    begins_anew = sequence.count(Cue.EMBEDDING | Cue.OPTIMIZER, turned + 1, begin) > 0
    turns_backward = ~anchors.is_backward[:-1] & anchors.is_backward[1:]
    return turns_backward & follows_backward & ~begins_anew & _may_join(sequence, anchors)
