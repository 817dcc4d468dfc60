"""Finds the layers of a model without attention, as exact repeats that follow each other."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.anchors import OUTSIDE_LAYERS
from npuprof_nb.analysis.layers.sequence import Sequence, run_starts
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.intervals import spread

_LEAST_LAYERS = 3
_HEAVY = Cue.MATMUL | Cue.CONVOLUTION
# The lengths that are tried are the commonest distances from a heavy kernel to each of its next few likes.
_LIKES = 8
_LENGTHS_TRIED = 12
# A repeat of which this much is there counts, since a first or a last layer can lack a kernel.
_NEARLY_WHOLE = 0.75


def tandem_layers(sequence: Sequence, exact: Integers, known_starts: Integers, *, has_shapes: bool) -> pd.DataFrame:
    """Return the run, begin and end of each layer, in order. `exact` numbers the kernels by what they do and to what.

    Without shapes, convolutions or matmuls in a row look alike whatever their sizes, so a layer must have a norm.
    """
    part = known_starts.searchsorted(np.arange(len(sequence)), side="right")
    found = [_runs(sequence, exact, part, length, has_shapes=has_shapes) for length in _likely_lengths(sequence, exact)]
    columns = ["begin", "end", "length"]
    runs = pd.concat([pd.DataFrame(columns=columns, dtype="int64"), *found], ignore_index=True)
    runs = _without_overlap(runs, len(sequence))
    counts = ((runs["end"] - runs["begin"]) / runs["length"] + 1 - _NEARLY_WHOLE).to_numpy("int64")
    number, run = spread(np.zeros_like(counts), counts)
    first, last, length = (runs[column].to_numpy()[run] for column in columns)
    begin = first + number * length
    return pd.DataFrame({"run": run, "begin": begin, "end": np.minimum(begin + length, last)})


def _likely_lengths(sequence: Sequence, exact: Integers) -> list[int]:
    heavy = sequence.places(_HEAVY)
    heavy = heavy[np.argsort(exact[heavy], kind="stable")]
    distances = [
        (heavy[apart:] - heavy[:-apart])[exact[heavy[apart:]] == exact[heavy[:-apart]]]
        for apart in range(1, _LIKES + 1)
    ]
    counts = pd.Series(np.concatenate(distances)).value_counts()
    # A long layer has few repeats, so lengths are weighed by the kernels that they would cover.
    often = counts[(counts >= _LEAST_LAYERS - 1) & (counts.index > 1)]
    covering = (often * often.index).sort_values(ascending=False, kind="stable")
    return sorted({*often.index[:_LENGTHS_TRIED], *covering.index[:_LENGTHS_TRIED]})


def _runs(sequence: Sequence, exact: Integers, part: Integers, length: int, *, has_shapes: bool) -> pd.DataFrame:
    """Return the begin and end of each stretch in which a layer of this length repeats."""
    repeats = (exact[length:] == exact[:-length]) & (part[length:] == part[:-length])
    starts = run_starts(repeats)
    begin, end = starts[repeats[starts]], np.append(starts[1:], len(repeats))[repeats[starts]] + length
    is_layers = (end - begin >= (_LEAST_LAYERS - 1 + _NEARLY_WHOLE) * length) & (
        sequence.count(_HEAVY, begin, begin + length) > 0
    )
    is_layers &= sequence.count(OUTSIDE_LAYERS | Cue.OPTIMIZER, begin, begin + length) == 0
    is_layers &= ~sequence.runs_both_ways(begin, begin + length)
    needed = Cue.NORM | Cue.ACTIVATION if has_shapes else Cue.NORM
    is_layers &= sequence.count(needed, begin, begin + length) > 0
    return pd.DataFrame({"begin": begin[is_layers], "end": end[is_layers], "length": length})


def _without_overlap(runs: pd.DataFrame, kernels: int) -> pd.DataFrame:
    """Return the runs in order, of which the longer wins where two overlap, and then that of the shorter layer."""
    runs = runs.assign(covered=runs["end"] - runs["begin"])
    taken = np.zeros(kernels + 1, "int64")
    kept = [runs.iloc[:0]]
    for _, alike in runs.sort_values(["covered", "length"], ascending=[False, True]).groupby(
        ["covered", "length"], sort=False
    ):
        before = np.append(0, np.cumsum(taken))
        free = alike[before[alike["end"]] == before[alike["begin"]]]
        taken[spread(free["begin"].to_numpy(), free["end"].to_numpy())[0]] = 1
        kept.append(free)
    return pd.concat(kept).sort_values("begin", ignore_index=True)
