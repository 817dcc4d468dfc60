"""Where steps begin in any other model: its kernels repeat, or a graph is replayed."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.kinds import spelt
from npuprof_nb.analysis.layers.sequence import NOWHERE, Sequence, or_else
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.cues import Cue

_HEAVY = Cue.MATMUL | Cue.CONVOLUTION
# What a whole model has, and one of its layers has not.
_OF_A_WHOLE_MODEL = Cue.OPTIMIZER | Cue.LOSS | Cue.EMBEDDING | Cue.SAMPLER
_LEAST_KERNELS = 3
# A step is told by a kernel that it runs once, or else by a run of up to this many.
_RUN_LENGTHS = (1, 2, 4, 8, 16, 32, 64)
_COUNTS_TRIED = 6
# This share of the steps must be the same, and all steps must hold this share of the kernels.
_SAME_SHARE = 0.6
_COVERED_SHARE = 0.6
# This share of the steps, and of their kernels, must have about the usual length.
_REGULAR_SHARE = 0.75
_LENGTH_WITHIN = 0.25
# Without a sign of a whole model, it takes this many repeats to make a loop.
_LEAST_PLAIN_STEPS = 3
# A pause marks the start of a step if it is this many times as long as any other.
_PAUSE_FACTOR = 1.5
_MOST_STEPS_COMPARED = 200
_REPLAYED_SHARE = 0.8


def steps_by_repetition(sequence: Sequence, exact: Integers, begin: int, end: int) -> pd.DataFrame | None:
    """Return the begin, end and is_partial of each step of one timeline, or None if its kernels do not repeat."""
    marks = _once_a_step(exact[begin:end])
    if marks is None:
        return None
    marks += begin
    lengths = np.diff(marks)
    period = int(pd.Series(lengths).mode()[0])
    regular = marks[:-1][lengths == period][-_MOST_STEPS_COMPARED:]
    one = np.arange(regular[-1], regular[-1] + period)
    pause_ns = np.median(sequence.pause_ns[regular[:, None] + np.arange(period)], axis=0)
    if not _is_a_whole_model(sequence, one, pause_ns):
        return None

    offset = _offset_of_the_start(sequence, one, pause_ns, from_the_capture=(begin - marks[0]) % period)
    starts = np.concatenate([[marks[0] - period], marks, [marks[-1] + period]]) + offset
    starts = np.unique(starts.clip(begin, end))
    steps = pd.DataFrame({"begin": starts[:-1], "end": starts[1:]})
    steps["is_partial"] = (steps["end"] - steps["begin"] < period) & steps.index.isin([0, len(steps) - 1])
    if not _has_only_steps(sequence, exact, one, steps, begin, end):
        return None
    # What is left at either end is no step if it lacks all of a step's heavy work.
    is_stray = steps["is_partial"] & (sequence.count(_HEAVY, starts[:-1], starts[1:]) == 0)
    return steps[~is_stray]


def _once_a_step(symbols: Integers) -> Integers | None:
    """Return the positions of a kernel, or of a run of them, that cuts the sequence into the longest equal pieces."""
    runs = pd.factorize(symbols)[0]
    best = None
    for length in _RUN_LENGTHS:
        if length > 1:
            half = length // 2
            runs = pd.factorize(runs[:-half] * len(symbols) + runs[half:])[0]
        if len(runs) < 2 * _LEAST_KERNELS:
            break
        counts = np.bincount(runs)
        # Chance gives few runs the same count, and a step gives it to many.
        often = pd.Series(counts[counts > 1]).value_counts()
        for count in sorted({*often.index[:_COUNTS_TRIED], *sorted(often.index)[:_COUNTS_TRIED]}):
            if best is not None and count >= len(best) - 1:
                break
            marks = np.flatnonzero(runs == np.argmax(counts == count))
            if _cuts_into_equal_pieces(symbols, marks):
                best = marks
        if best is not None:
            break
    return best


def _cuts_into_equal_pieces(symbols: Integers, marks: Integers) -> bool:
    lengths = np.diff(marks)
    period = int(np.median(lengths))
    if period < _LEAST_KERNELS or lengths.sum() + period < _COVERED_SHARE * len(symbols):
        return False
    is_regular = np.abs(lengths - period) <= _LENGTH_WITHIN * period
    if min(is_regular.mean(), lengths[is_regular].sum() / lengths.sum()) < _REGULAR_SHARE:
        return False
    if len(marks) > 3:
        pieces = pd.Series(spelt(symbols, marks[:-1], marks[1:]))
        return bool(pieces.value_counts().iloc[0] >= _SAME_SHARE * len(pieces))
    # With so few pieces, what lies before the first and after the last must show the repeat.
    agreeing = np.append(0, np.cumsum(symbols[period:] == symbols[:-period]))
    return len(agreeing) > period and bool((agreeing[period:] - agreeing[:-period]).max() == period)


def _ends_a_model(sequence: Sequence, one: Integers) -> bool:
    """Tell whether a repeat holds what lies only at a model's ends, or turns from forward to backward."""
    return bool(sequence.has(_OF_A_WHOLE_MODEL, one).any() or sequence.runs_both_ways(one[:1], one[-1:] + 1)[0])


def _is_a_whole_model(sequence: Sequence, one: Integers, pause_ns: np.ndarray) -> bool:
    """Tell whether a repeat is a step, and not one layer of a single step."""
    if not sequence.has(_HEAVY, one).any():
        return False
    if _ends_a_model(sequence, one):
        return True
    if sequence.has(Cue.CONVOLUTION, one).sum() > 2:
        return bool(sequence.has(Cue.MATMUL, one).any())
    second_longest, longest = np.sort(pause_ns)[-2:]
    return sequence.has(_HEAVY, one).sum() > 1 and bool(longest > _PAUSE_FACTOR * second_longest)


def _offset_of_the_start(sequence: Sequence, one: Integers, pause_ns: np.ndarray, from_the_capture: int) -> int:
    """Return where within one repeat a step begins. In training that is between its update and its first heavy work."""
    period = len(one)
    offsets = np.arange(period)
    updates = offsets[sequence.has(Cue.OPTIMIZER, one)]
    if not len(updates):
        updates = offsets[sequence.has(Cue.BACKWARD, one)]
    if len(updates):
        last_update = updates[np.argmax(np.diff(updates, append=updates[0] + period))]
        offsets = np.roll(offsets, -last_update - 1)
        offsets = offsets[: np.argmax(sequence.has(_HEAVY | Cue.EMBEDDING, one[offsets])) + 1]
        if from_the_capture in offsets:
            return from_the_capture
    longest = int(offsets[np.argmax(pause_ns[offsets])])
    stands_out = pause_ns[longest] > _PAUSE_FACTOR * np.sort(pause_ns)[-2]
    if len(updates) or stands_out:
        return longest
    return from_the_capture


def _has_only_steps(
    sequence: Sequence, exact: Integers, one: Integers, steps: pd.DataFrame, begin: int, end: int
) -> bool:
    """Tell whether all heavy work is that of the steps. Other such work is a model's head, around its layers."""
    if _ends_a_model(sequence, one):
        return True
    heavy = begin + np.flatnonzero(sequence.has(_HEAVY | _OF_A_WHOLE_MODEL, slice(begin, end)))
    return bool(np.isin(exact[heavy], exact[one]).all()) and (~steps["is_partial"]).sum() >= _LEAST_PLAIN_STEPS


def steps_by_replays(
    sequence: Sequence, replay: Integers, starts: Integers, begin: int, end: int
) -> pd.DataFrame | None:
    """Return a step for each replay in one timeline, or None unless replays of a few graphs are nearly all of it.

    `replay` numbers each kernel's replay, and `starts` are the positions at which one begins.
    """
    starts = starts[(starts >= begin) & (starts < end)]
    is_replayed = replay[begin:end] >= 0
    length_ns = (sequence.end - sequence.start)[begin:end]
    if len(starts) < 2 or length_ns[is_replayed].sum() < _REPLAYED_SHARE * length_ns.sum():
        return None
    sizes = pd.Series(np.add.reduceat(is_replayed, starts - begin))
    if sizes.duplicated(keep=False).mean() < _SAME_SHARE or (sizes.diff() == 0).sum() < len(sizes) // 2:
        return None  # Graphs that take turns are the pieces of a step.
    sampled = sequence.last(Cue.SAMPLER | Cue.CHOICE, starts[:-1], starts[1:])
    last_replayed = np.maximum.accumulate(np.where(is_replayed, np.arange(begin, end), NOWHERE))[starts[1:] - begin - 1]
    bounds = np.concatenate([[begin], np.maximum(or_else(sampled, last_replayed), last_replayed) + 1, [end]])
    is_partial = ~sizes.duplicated(keep=False) & sizes.index.isin([0, len(sizes) - 1]) & (sizes < sizes.median())
    return pd.DataFrame({"begin": bounds[:-1], "end": bounds[1:], "is_partial": is_partial})
