"""Where each layer begins and ends around its anchor.

A layer begins with the projections for its attention, and with what the pass's first layer also has before those,
such as a norm. A backward pass is cut as its mirror image.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.anchors import OUTSIDE_LAYERS, Anchors
from npuprof_nb.analysis.layers.sequence import NOWHERE, Sequence, or_else
from npuprof_nb.analysis.steps.work import rows_by_number
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.cues import Cue

_MLP = Cue.ACTIVATION | Cue.EXPERTS
# A last layer with less than this share of the kernels of the one before it was cut off with the capture.
_LEAST_SHARE = 0.7


def cut_layers(sequence: Sequence, anchors: Anchors, is_first: Flags, known_starts: Integers) -> pd.DataFrame:
    """Return a row for each anchor of a pass that has several, in order.

    The columns are the `anchor`'s number, the number of its pass as `run`, the layer's `begin` and `end` in the
    sequence, and whether it `is_whole`. `is_first` is from `begins_a_pass`, to which `known_starts` were given.
    """
    part = known_starts.searchsorted(anchors.begin, side="right")
    spans = pd.DataFrame(
        {
            "anchor": np.arange(len(anchors)),
            "run": np.cumsum(is_first) - 1,
            "symbol": anchors.kind,
            "floor": np.maximum(known_starts[part - 1], np.append(0, anchors.end)[:-1]),
            "begin": anchors.begin,
            "end": anchors.end,
            "ceiling": np.minimum(
                np.append(known_starts, len(sequence))[part], np.append(anchors.begin, len(sequence))[1:]
            ),
        }
    )
    has_company = spans["run"].duplicated(keep=False).to_numpy()
    forward = _cut(sequence, spans[has_company & ~anchors.is_backward], is_mirrored=False)
    backward = spans[has_company & anchors.is_backward]
    if len(backward):
        # A backward pass ends before the next forward one begins.
        next_begin = forward["begin"].reindex(spans.index + 1).set_axis(spans.index).fillna(spans["ceiling"])
        backward = backward.assign(ceiling=np.clip(next_begin.astype("int64"), spans["end"], spans["ceiling"]))
        mirrored = _cut(sequence.mirrored, _mirrored(backward, len(sequence)), is_mirrored=True)
        forward = pd.concat([forward, _mirrored(mirrored, len(sequence))]).sort_index()
    layers = forward[["anchor", "run", "begin", "end", "is_whole"]].reset_index(drop=True)
    return layers.assign(end=np.minimum(layers["end"], layers["begin"].shift(-1, fill_value=len(sequence))))


def _mirrored(spans: pd.DataFrame, length: int) -> pd.DataFrame:
    """Return the rows as they are in the mirrored sequence."""
    swapped = {"floor": "ceiling", "ceiling": "floor", "begin": "end", "end": "begin"}
    return spans.assign(**{column: length - spans[other] for column, other in swapped.items()}).iloc[::-1]


@dataclass(frozen=True)
class _Room:
    """The anchors of the passes in one direction: each one's stretch, the room around it, and its place in its pass."""

    floor: Integers
    begin: Integers
    end: Integers
    ceiling: Integers
    symbol: Integers
    is_first: Flags
    is_last: Flags

    def peers(self, can_be_peer: Flags, *, earlier: bool) -> Integers:
        """Return for each anchor the nearest that `can_be_peer`, of its own symbol where there is one, or NOWHERE."""
        found = _nearest(can_be_peer, earlier=earlier)
        for alike in rows_by_number(pd.factorize(self.symbol)[0]):
            if can_be_peer[alike].any():
                found[alike] = alike[_nearest(can_be_peer[alike], earlier=earlier)]
        return found


def _nearest(flags: Flags, *, earlier: bool) -> Integers:
    """Return for each position the nearest flagged one on the side that is asked for, else on the other, or NOWHERE."""
    flagged = np.flatnonzero(flags)
    if not len(flagged):
        return np.full(len(flags), NOWHERE)
    so_far = np.cumsum(flags)
    return flagged[(so_far - 1 if earlier else so_far - flags).clip(0, len(flagged) - 1)]


def _cut(sequence: Sequence, spans: pd.DataFrame, *, is_mirrored: bool) -> pd.DataFrame:
    """Return the spans of anchors with the begin and end of their layers, and whether each is whole."""
    if spans.empty:
        return spans.assign(is_whole=True)
    anchors = _Room(
        **{column: spans[column].to_numpy() for column in ("floor", "begin", "end", "ceiling", "symbol")},
        is_first=~spans["run"].duplicated().to_numpy(),
        is_last=~spans["run"].duplicated(keep="last").to_numpy(),
    )
    mlp_end, projection = _joints(sequence, anchors.floor, anchors.begin)
    first_projection = _first_projections(sequence, anchors, projection, is_mirrored=is_mirrored)
    has_its_start = ~anchors.is_first | (first_projection != NOWHERE)
    projection = np.where(anchors.is_first, or_else(first_projection, anchors.floor), projection)
    begin = projection - _leads(sequence, anchors, mlp_end, projection, is_mirrored=is_mirrored)

    end = np.roll(begin, -1)
    last_end = _last_ends(sequence, anchors, np.roll(mlp_end, -1), end)
    has_its_end = ~anchors.is_last | (last_end != NOWHERE)
    end = np.where(anchors.is_last, or_else(last_end, anchors.ceiling), end)
    return spans.assign(begin=begin, end=end, is_whole=has_its_start & has_its_end)


def _mlp_ends(sequence: Sequence, begin: Integers, end: Integers) -> Integers:
    """Return the position of the last kernel of each stretch's MLP, or NOWHERE where no activation or expert shows."""
    last = sequence.last(_MLP, begin, end)
    is_activation = sequence.has(Cue.ACTIVATION, last) & (last != NOWHERE)
    return np.where(is_activation, sequence.first(Cue.MATMUL, last, end), last)


def _joints(sequence: Sequence, begin: Integers, end: Integers) -> tuple[Integers, Integers]:
    """Return for each stretch between anchors where the earlier layer's MLP ends, and the later one's first matmul."""
    last_matmul = sequence.last(Cue.MATMUL, begin, end)
    norm_before = sequence.last(Cue.NORM, begin, last_matmul)
    mlp_end = or_else(_mlp_ends(sequence, begin, last_matmul), sequence.last(Cue.MATMUL, begin, norm_before))
    mlp_end = or_else(mlp_end, or_else(sequence.last(Cue.MATMUL, begin, last_matmul), begin - 1))
    norm = sequence.first(Cue.NORM, mlp_end + 1, last_matmul)
    projection = np.where(norm == NOWHERE, NOWHERE, sequence.first(Cue.MATMUL, norm, end))
    # Where no norm shows, it is written out, and is the longest run without a matmul.
    projection = or_else(or_else(projection, sequence.after_longest_run(mlp_end + 1, end)), end)
    return np.maximum(mlp_end, sequence.last(Cue.MATMUL, begin, projection)), projection


def _first_projections(sequence: Sequence, anchors: _Room, projection: Integers, *, is_mirrored: bool) -> Integers:
    """Return for each anchor the matmul as many matmuls before it as a later layer's first one is, or NOWHERE."""
    peer = anchors.peers(~anchors.is_first, earlier=False)
    matmuls = sequence.count(Cue.MATMUL, projection[peer], anchors.begin[peer])
    floor = anchors.floor
    if is_mirrored:  # The lowest layer needs no gradient of its input, and so can have half of the matmuls.
        floor = np.maximum(floor, sequence.last(Cue.OPTIMIZER, floor, anchors.begin))
        at_hand = sequence.count(Cue.MATMUL, floor, anchors.begin)
        matmuls = np.where(2 * at_hand >= matmuls, np.minimum(matmuls, at_hand), matmuls)
    counted = sequence.last(Cue.MATMUL, floor, anchors.begin, matmuls - 1)
    counted = np.where(matmuls == 0, anchors.begin, counted)
    # A layer that has no peer of its own kind begins after the norm before its last projection.
    norm = sequence.last(Cue.NORM, anchors.floor, sequence.last(Cue.MATMUL, anchors.floor, anchors.begin))
    is_alone = (anchors.symbol[peer] != anchors.symbol) & (norm != NOWHERE)
    return np.where(is_alone, sequence.first(Cue.MATMUL, norm, anchors.begin), counted)


def _leads(
    sequence: Sequence, anchors: _Room, mlp_end: Integers, projection: Integers, *, is_mirrored: bool
) -> Integers:
    """Return how many kernels before its first projection belong to each layer."""
    earliest = mlp_end + 1
    if not is_mirrored:  # The residual's addition and the MLP's own exchange end the layer before.
        norm = or_else(sequence.last(Cue.NORM, earliest, projection), projection)
        earliest = np.maximum(earliest, sequence.last(Cue.ADD | Cue.COMMUNICATION | Cue.NORM, earliest, norm) + 1)
    firsts = np.flatnonzero(anchors.is_first)
    patterns = firsts.copy()
    if len(firsts) > 1 and not sequence.count(Cue.EMBEDDING | Cue.LOOKUP, anchors.floor[:1], projection[:1]).all():
        patterns[0] = firsts[1]  # The capture may have begun within the first pass.
    first = patterns[np.cumsum(anchors.is_first) - 1]
    room = np.minimum(projection - earliest, (projection - anchors.floor)[first]) * ~anchors.is_first
    leads = sequence.agreeing(projection - 1, projection[first] - 1, room, -1)
    leads[firsts] = np.minimum(leads[firsts + 1], (projection - anchors.floor)[firsts])
    # Where each layer ends with an addition and a norm in one kernel, the first has a plain norm besides.
    before, before_second = projection[firsts] - 1, projection[firsts + 1] - 1
    has_own_norm = sequence.has(Cue.NORM, before) & sequence.has(Cue.NORM, before_second)
    has_own_norm &= sequence.symbol[before] != sequence.symbol[before_second]
    leads[firsts] += has_own_norm & (leads[firsts] == 0) & (before >= anchors.floor[firsts])
    return leads


def _last_ends(sequence: Sequence, anchors: _Room, mlp_end: Integers, end: Integers) -> Integers:
    """Return where each layer would end as the last of its pass, or NOWHERE if it is cut off.

    `mlp_end` and `end` are those of the layers that another follows, and these serve as patterns.
    """
    after = anchors.end
    peer = anchors.peers(~anchors.is_last, earlier=True)
    ceiling = or_else(sequence.first(OUTSIDE_LAYERS, after, anchors.ceiling), anchors.ceiling)
    norms = sequence.count(Cue.NORM, after[peer], mlp_end[peer])
    final_norm = or_else(sequence.first(Cue.NORM, after, ceiling, norms), ceiling)

    is_dense = ~sequence.is_routed(after, np.where(anchors.is_last, final_norm, end))
    dense_peer = anchors.peers(~anchors.is_last & is_dense, earlier=True)
    is_like_peer = is_dense & (dense_peer != NOWHERE) & (anchors.symbol[dense_peer] == anchors.symbol)
    peer = np.where(is_like_peer, dense_peer, peer)
    matmuls = sequence.count(Cue.MATMUL, after[peer], mlp_end[peer] + 1)
    counted = sequence.first(Cue.MATMUL, after, ceiling, np.maximum(matmuls - 1, 0))
    by_cues = or_else(_mlp_ends(sequence, after, final_norm), sequence.last(Cue.MATMUL, after, final_norm))
    by_cues = np.where(final_norm < ceiling, np.maximum(by_cues, sequence.last(Cue.MATMUL, after, final_norm)), by_cues)
    own_end = np.where(is_like_peer, or_else(counted, np.where(ceiling < anchors.ceiling, by_cues, NOWHERE)), by_cues)

    room = np.minimum(end[peer] - mlp_end[peer], ceiling - own_end) - 1
    room *= anchors.is_last & (own_end != NOWHERE)
    last_end = own_end + 1 + sequence.agreeing(own_end + 1, mlp_end[peer] + 1, room, 1)
    is_cut_off = (final_norm == anchors.ceiling) & (last_end - after < _LEAST_SHARE * (end - after)[peer])
    return np.where((own_end == NOWHERE) | (is_cut_off & ~is_like_peer), NOWHERE, last_end)
