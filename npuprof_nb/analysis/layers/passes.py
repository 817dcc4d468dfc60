"""Groups the anchors into passes. A pass is one run through the model's layers, forward or backward."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.anchors import OUTSIDE_LAYERS, Anchors
from npuprof_nb.analysis.layers.sequence import Sequence, or_else, place_of_largest
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.cues import Cue

# Without a kernel that is only found outside the layers, a pass ends where this many signs agree.
_AGREEING_SIGNS = 2
# A pause is such a sign from this length, and at this many times those around it.
_LEAST_PAUSE_NS = 20_000
_PAUSE_FACTOR = 5


def begins_a_pass(sequence: Sequence, anchors: Anchors, known_starts: Integers, replay_starts: Integers) -> Flags:
    """Tell which anchors are the first of a pass. No pass runs across one of the `known_starts`, which are sorted."""
    if not len(anchors):
        return np.zeros(0, bool)
    begin, end = anchors.end[:-1], anchors.begin[1:]
    part = known_starts.searchsorted(anchors.begin, side="right")
    is_certain = (
        (part[:-1] != part[1:])
        | (anchors.is_backward[:-1] != anchors.is_backward[1:])
        | (sequence.count(OUTSIDE_LAYERS, begin, end) > 0)
    )
    signs = _signs_of_an_end(sequence, anchors, is_certain) + _replays_anew(anchors, replay_starts)
    is_likely = signs >= _AGREEING_SIGNS
    return np.concatenate([[True], is_certain | is_likely])


def _replays_anew(anchors: Anchors, replay_starts: Integers) -> Flags:
    """Tell for each anchor but the first whether it begins the replay of a graph that holds several layers."""
    replay = replay_starts.searchsorted(anchors.begin, side="right")
    return (np.diff(replay) > 0) & (np.bincount(replay)[replay[1:]] > 1)


def _signs_of_an_end(sequence: Sequence, anchors: Anchors, is_certain: Flags) -> Integers:
    """Count in how many ways each stretch between anchors exceeds the like stretches on either side of it.

    Between two passes lie a final norm, an output matmul, a lookup of the next input, a handover or a pause.
    """
    begin, end = anchors.end[:-1], anchors.begin[1:]
    is_routed = sequence.is_routed(begin, end)
    # A loop over experts varies in length, so only what follows it counts.
    after_experts = or_else(sequence.last(Cue.ACTIVATION | Cue.EXPERTS, begin, end), begin)
    steady = np.where(is_routed & ~anchors.is_backward[1:], after_experts, begin)
    varies = is_routed & anchors.is_backward[1:]
    longest_pause = sequence.pause_ns[place_of_largest(sequence.pause_ns, begin, end + 1)]
    measures = pd.DataFrame(
        {
            "norms": sequence.count(Cue.NORM, begin, end),
            "matmuls": np.where(varies, 0, sequence.count(Cue.MATMUL, steady, end)),
            "lookups": np.where(varies, 0, sequence.count(Cue.LOOKUP | Cue.ARGMAX, steady, end)),
            "handovers": sequence.count(Cue.HANDOVER, begin, end),
            "pause": longest_pause,
        }
    )
    like = [anchors.symbol[:-1], anchors.symbol[1:], anchors.parts[1:], is_routed, is_certain]
    by_likeness = measures.groupby(like)
    usual = np.fmax(by_likeness.shift(1), by_likeness.shift(-1))
    # A stretch that has no like one is set against its neighbours, and must then look up an input.
    is_alone = usual["norms"].isna()
    around = np.fmax(measures.mask(pd.Series(is_certain)).shift(1), measures.mask(pd.Series(is_certain)).shift(-1))
    usual = usual.fillna(around)
    usual["pause"] = np.maximum(_PAUSE_FACTOR * usual["pause"], _LEAST_PAUSE_NS)
    exceeds = measures > usual
    return (exceeds.sum(axis=1) * (~is_alone | (exceeds["lookups"] & ~is_routed))).to_numpy()
