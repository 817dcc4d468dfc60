"""What each kernel does in its layer, judged by its cues and by where it stands."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.sequence import NOWHERE, Sequence, or_else
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.intervals import spread

ROLES = ("attention", "attention projection", "mlp", "experts", "norm", "communication", "other")
ATTENTION, PROJECTION, MLP, EXPERTS, NORM, COMMUNICATION, OTHER = range(len(ROLES))
NO_ROLE = -1

_HEAVY = Cue.MATMUL | Cue.CONVOLUTION
_MIXING = Cue.ATTENTION | Cue.SOFTMAX | Cue.SHORT_CONVOLUTION
# A norm that is written out reaches this many kernels before and after its reciprocal root.
_BEFORE_THE_ROOT = 4
_AFTER_THE_ROOT = 3


def roles_in(sequence: Sequence, layers: pd.DataFrame) -> Integers:
    """Return the position in ROLES of each kernel's role, or NO_ROLE outside the layers of `find_layers`."""
    roles = np.full(len(sequence), NO_ROLE)
    bounds = ["begin", "anchor_begin", "anchor_end", "end"]
    is_backward = layers["direction"] == "backward"
    forward, backward = layers[~is_backward], layers[is_backward]
    _assign(roles, sequence, forward[bounds].to_numpy().T, forward["is_routed"].to_numpy())
    if len(backward):
        mirrored = len(sequence) - backward[bounds[::-1]].to_numpy().T
        _assign(roles[::-1], sequence.mirrored, mirrored, backward["is_routed"].to_numpy())
    return roles


def roles_beside(cues: Integers, concurrent_roles: Integers, is_routed: Flags) -> Integers:
    """Return the roles of kernels on side streams, given those of the kernels that the model runs meanwhile.

    A shared expert runs beside the exchange of the others.
    """
    is_mlp_work = (cues & (Cue.MATMUL | Cue.ACTIVATION | Cue.EXPERTS)) != 0
    is_an_experts = is_mlp_work & is_routed & ~np.isin(concurrent_roles, (ATTENTION, PROJECTION))
    conditions = [(cues & Cue.COMMUNICATION) != 0, (cues & Cue.NORM) != 0, is_an_experts]
    conditions.append(is_mlp_work & (concurrent_roles == MLP))
    return np.select(conditions, [COMMUNICATION, NORM, EXPERTS, MLP], OTHER)


def _assign(roles: Integers, sequence: Sequence, bounds: Integers, is_routed: Flags) -> None:
    """Fill in the roles of layers in which attention comes before the MLP."""
    begin, anchor_begin, anchor_end, end = bounds
    has_attention = anchor_end > anchor_begin
    first_projection = or_else(sequence.first(_HEAVY, begin, anchor_begin), anchor_begin)
    output = or_else(sequence.first(_HEAVY, anchor_end, end), anchor_end - 1)
    # The output projection can take several matmuls. Without a norm after it, the MLP follows at once.
    norm = sequence.first(Cue.NORM, output + 1, or_else(sequence.last(_HEAVY, output, end), output))
    has_gap = (norm != NOWHERE) & (sequence.count(Cue.ACTIVATION | Cue.EXPERTS, output, norm) == 0)
    attention_end = np.where(has_gap, sequence.last(_HEAVY, output, norm), output) + 1
    # Where no norm shows at all, each is written out, and is the longest run without a matmul.
    is_written_out = sequence.count(Cue.NORM, begin, end) == 0
    after_the_norm = sequence.after_longest_run(output + 1, sequence.first(Cue.ACTIVATION | Cue.EXPERTS, output, end))
    before_the_norm = sequence.last(_HEAVY, output, after_the_norm)
    is_written_out &= (after_the_norm != NOWHERE) & (after_the_norm - before_the_norm > _BEFORE_THE_ROOT)
    attention_end = np.where(is_written_out, before_the_norm + 1, attention_end)
    attention_end = np.where(has_attention, attention_end, begin)
    of_an_mlp = _HEAVY | Cue.ACTIVATION | Cue.EXPERTS
    mlp_begin = or_else(sequence.first(of_an_mlp, attention_end, end), end)
    mlp_end = sequence.last(of_an_mlp, attention_end, end) + 1

    at, layer = spread(begin, end)
    is_heavy = sequence.has(_HEAVY, at)
    in_attention = (at >= first_projection[layer]) & (at < attention_end[layer])
    in_anchor = (at >= anchor_begin[layer]) & (at < anchor_end[layer])
    in_mlp = (at >= mlp_begin[layer]) & (at < mlp_end[layer])
    in_mlp[in_anchor] = _is_in_an_mlp(sequence, at[in_anchor])
    is_projection = in_attention & is_heavy & ~sequence.has(_MIXING, at)
    is_projection[in_anchor] &= ~_is_beside_a_softmax(sequence, at[in_anchor])
    near_a_root = np.zeros(len(at), bool)
    if len(sequence.places(Cue.RSQRT)):
        near_a_root = sequence.count(Cue.RSQRT, at - _AFTER_THE_ROOT, at + _BEFORE_THE_ROOT + 1) > 0
    is_norm = sequence.has(Cue.NORM, at) | (near_a_root & ~sequence.has(of_an_mlp | _MIXING | Cue.ADD, at))
    is_norm |= is_written_out[layer] & ~in_attention & (at < mlp_begin[layer])
    conditions = [sequence.has(Cue.COMMUNICATION, at), is_norm & ~is_heavy, in_mlp, is_projection, in_attention]
    mlp = np.where(is_routed, EXPERTS, MLP)[layer]
    roles[at] = np.select(conditions, [COMMUNICATION, NORM, mlp, PROJECTION, ATTENTION], OTHER)


def _is_in_an_mlp(sequence: Sequence, at: Integers) -> Flags:
    """Tell which kernels lie between two norms with an activation and no attention, as a recomputed MLP does."""
    first, last = np.zeros_like(at), np.full_like(at, len(sequence))
    begin, end = sequence.last(Cue.NORM, first, at) + 1, or_else(sequence.first(Cue.NORM, at, last), last)
    activates = sequence.count(Cue.ACTIVATION | Cue.EXPERTS, begin, end) > 0
    return activates & (sequence.count(_MIXING | Cue.UNKNOWN, begin, end) == 0)


def _is_beside_a_softmax(sequence: Sequence, at: Integers) -> Flags:
    """Tell which matmuls are the last before a softmax or the first after it, and so a part of attention itself."""
    first, last = np.zeros_like(at), np.full_like(at, len(sequence))
    before, after = sequence.last(Cue.MATMUL, first, at), or_else(sequence.first(Cue.MATMUL, at + 1, last), last)
    return sequence.count(Cue.SOFTMAX, before, after) > 0
