"""Each step's phase, batch and tokens: from an engine's ranges, or else from its kernels' shapes and names."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.tensors import Shape, Tensors
from npuprof_nb.analysis.layers.replays import NO_REPLAY
from npuprof_nb.analysis.layers.sequence import NOWHERE, run_starts
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.layers.table import span_of_kernels, spans_of
from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, distinct_rows
from npuprof_nb.model.cues import Cue

_DESCRIPTION = {"phase": TEXT, "batch": INTEGER, "tokens": INTEGER}
# A graph's batch is padded, to at most this many times the requests or this many tokens.
_PADDING_FACTOR = 2
_LEAST_PADDED_BATCH = 16
# Where no kernel tells the requests, a step with this many times the tokens of most is a prefill.
_PREFILL_FACTOR = 8
# So is an eager step that computes for this many times as long as any graph.
_LONGER_FACTOR = 3
# The final norm follows the one before the last layer's MLP.
_NORMS_BEFORE_THE_HEAD = 2


def with_phases(steps: Steps, structure: Structure, host: HostTimes, annotations: pd.DataFrame | None) -> Steps:
    """Return the steps with their phase, batch and tokens, as far as the profile tells them."""
    if structure.work.empty or not steps.are_counted:
        return steps
    described = structure.described
    is_backward = (described["cues"].to_numpy() & Cue.BACKWARD) != 0
    if not steps.has_ids:  # Rows are equal cuts of the time.
        return steps.with_columns(phase="train") if is_backward.any() else steps
    if not is_backward.any() and annotations is None and not len(structure.anchors):
        return steps
    span = span_of_kernels(structure, steps, spans_of(steps))
    trains = np.isin(np.arange(len(steps.rows)), span[described.index[is_backward]])
    found = pd.DataFrame(index=steps.rows.index, columns=list(_DESCRIPTION)).astype(_DESCRIPTION)
    if annotations is not None:
        found = _by_annotations(steps, host, annotations).reindex(steps.rows["step"]).set_axis(found.index)
    if not (trains | found["phase"].notna()).all() and len(structure.anchors):
        by_kernels = _by_kernels(structure, span[structure.sequence.rows]).reindex(found.index)
        found = found.mask(found["phase"].isna(), by_kernels, axis=0)
    found.loc[trains] = ["train", pd.NA, pd.NA]
    return steps.with_columns(**dict(found.astype(_DESCRIPTION).items()))


def _by_annotations(steps: Steps, host: HostTimes, annotations: pd.DataFrame) -> pd.DataFrame:
    """Return the description of each step by its id. A marked step can hold several of the engine's."""
    step = annotations["step"]
    if not steps.are_inferred:
        if host.marks is None:
            return annotations[list(_DESCRIPTION)].iloc[:0]
        step = host.step_at(annotations["start_ns"])
    elif steps.rows["step"].nunique() != len(annotations):  # The kernels, and not these ranges, gave the steps.
        return annotations[list(_DESCRIPTION)].iloc[:0]
    return _summed_up(annotations, step)


def _summed_up(passes: pd.DataFrame, step: pd.Series) -> pd.DataFrame:
    """Return the description of each step from those of its passes. One around a whole request has none."""
    by_step = passes.groupby(step)
    described = pd.DataFrame(
        {
            "phase": by_step["phase"].first(),
            "batch": by_step["batch"].first().mask(by_step["batch"].nunique() > 1),
            "tokens": by_step["tokens"].sum().mask(by_step["tokens"].count() < by_step.size()),
        }
    )
    return described[by_step["phase"].nunique() <= 1]


def _by_kernels(structure: Structure, part: Integers) -> pd.DataFrame:
    """Return the description of each step by its position. `part` is that position for each kernel of the sequence."""
    sequence, anchors = structure.sequence, structure.anchors
    known_starts = np.union1d(run_starts(part), sequence.timeline_starts)
    firsts = np.flatnonzero(structure.passes(known_starts)[0])
    lasts = np.append(firsts[1:], len(anchors)) - 1
    begin, end = anchors.begin[firsts], anchors.end[lasts]
    edges = np.append(known_starts, len(sequence))
    ceiling = np.minimum(edges[edges.searchsorted(begin, side="right")], np.append(begin[1:], len(sequence)))

    attentions = sequence.last(Cue.ATTENTION | Cue.SOFTMAX, anchors.begin, anchors.end)
    passes = _measured(structure, np.maximum.reduceat(attentions, firsts), begin, end, ceiling)
    passes = passes.assign(
        part=part[begin], layers=lasts - firsts + 1, attentions=np.add.reduceat(anchors.parts, firsts)
    )
    passes = passes[(passes["part"] >= 0) & ~anchors.is_backward[firsts]]
    if not (len(sequence.places(Cue.KV_CACHE)) or passes["has_one_query"].any()):
        return pd.DataFrame(columns=list(_DESCRIPTION)).astype(_DESCRIPTION)  # It does not generate.
    passes = passes.assign(phase=_phases(passes))
    passes["batch"] = passes["batch"].fillna(passes["tokens"].where(passes["phase"].isin(["decode"])))
    passes["tokens"] = passes["tokens"].fillna(passes["batch"].where(passes["phase"].isin(["decode"])))
    # A draft model or an encoder is not what the step is for. Only passes like its main one count.
    main = passes.loc[passes.iloc[::-1].groupby("part")["layers"].idxmax(), ["part", "layers", "attentions"]]
    # The model verifies several drafted tokens for each request, and the draft then samples one.
    requests = passes.groupby("part")["batch"].transform("min")
    passes = passes.assign(batch=passes["batch"].mask(passes["phase"].isin(["decode"]), requests)).merge(main)
    return _summed_up(passes, passes["part"])


def _measured(
    structure: Structure, attention: Integers, begin: Integers, end: Integers, ceiling: Integers
) -> pd.DataFrame:
    """Return what each pass's kernels tell: its tokens, its batch, and the signs of its phase.

    `attention` is the position of its last kernel of attention, or NOWHERE.
    """
    sequence = structure.sequence
    around = [sequence.last(Cue.MATMUL, begin, attention, skip) for skip in (0, 1)]
    # What follows the sampler or the next embedding is another pass's.
    ends_it = sequence.first(Cue.SAMPLER | Cue.EMBEDDING, end, ceiling)
    ceiling = np.where(ends_it == NOWHERE, ceiling, ends_it + 1)
    around += [sequence.first(Cue.MATMUL, end, ceiling, skip) for skip in (0, 1)]
    head = sequence.last(Cue.MATMUL, end, ceiling)
    head = np.where(sequence.count(Cue.NORM, end, head) >= _NORMS_BEFORE_THE_HEAD, head, NOWHERE)
    sampler = np.where(head == NOWHERE, sequence.last(Cue.MATMUL, end, ceiling), head)
    sampler = sequence.first(Cue.SAMPLER | Cue.CHOICE, np.maximum(sampler, end), ceiling)

    cells = [structure.shapes_at(positions) for positions in (attention, sampler, head, *around)]
    number, first_rows = distinct_rows(cells)
    read = [_read_shapes(*(cell[row] for cell in cells)) for row in first_rows]
    dtypes = {"tokens": INTEGER, "batch": INTEGER, "has_one_query": bool}
    passes = pd.DataFrame(read, columns=list(dtypes)).astype(dtypes).iloc[number].reset_index(drop=True)
    computing_ns = np.append(0, np.cumsum((sequence.end - sequence.start) * ~sequence.has(Cue.COMMUNICATION)))
    return passes.assign(
        computing_ns=computing_ns[end] - computing_ns[begin],
        is_replayed=(structure.replay[sequence.rows[attention]] != NO_REPLAY) & (attention != NOWHERE),
        names_decode=sequence.count(Cue.FOR_DECODE, begin, end) > 0,
        names_prefill=sequence.count(Cue.FOR_PREFILL, begin, end) > 0,
    )


def _read_shapes(
    attention: object, sampler: object, head: object, *matmuls: object
) -> tuple[int | None, int | None, bool]:
    """Return a pass's tokens and requests, and whether its attention has an axis with one query for each request."""
    query = _first_matrix(attention)
    rows = [math.prod(shape[:-1]) for shape in map(_first_matrix, matmuls) if shape]
    sampled = _first_matrix(sampler) or _first_matrix(head)
    requests = sampled[0] if sampled else None
    agreed_rows = rows[0] if len(rows) > 1 and len(set(rows)) == 1 else None
    if not query:
        return agreed_rows, requests, False
    # Attention takes its queries packed, or by request with the heads before or after them. The matmuls tell which.
    lengths = query[1:-1][::-1]
    if len(query) < 4 and (query[0] in rows or not any(query[0] * length in rows for length in lengths)):
        return query[0], requests, False
    fitting = [length for length in lengths if query[0] * length in rows]
    if not fitting and 1 in lengths:
        fitting = [1]
    if not fitting:  # Heads that share their keys can be folded into the queries.
        return agreed_rows, query[0], agreed_rows == query[0]
    if query[0] == 1 and requests and len(sampled) == 2 and requests < fitting[0]:  # Packed, under an axis of one
        return fitting[0], requests, False
    return query[0] * fitting[0], query[0], fitting[0] == 1


def _first_matrix(cell: object) -> Shape:
    """Return the first of a kernel's shapes that has several axes, or ()."""
    return next((shape for shape in Tensors.parse(cell, None, None).shapes if len(shape) > 1), ())


def _phases(passes: pd.DataFrame) -> pd.Series:
    """Return the phase of each pass of a model that generates, or NA."""
    tokens, batch = passes["tokens"].astype("float64"), passes["batch"].astype("float64")
    is_padding = ~(tokens > np.maximum(_PADDING_FACTOR * batch, _LEAST_PADDED_BATCH))
    usual = tokens.median() if tokens.notna().any() else np.nan
    # A batch of decode changes seldom, where the lengths of prompts all differ.
    is_steady = (tokens.diff() == 0).sum() >= len(tokens) // 3
    is_far_more = (tokens >= _PREFILL_FACTOR * usual) & is_steady
    replayed_ns = passes["computing_ns"].where(passes["is_replayed"]).max()
    outlasts_the_graphs = passes["computing_ns"] >= _LONGER_FACTOR * replayed_ns
    signs = [
        (passes["names_decode"] & passes["names_prefill"], "mixed"),
        (tokens == batch, "decode"),
        (passes["is_replayed"] & is_padding & ~is_far_more, "decode"),
        (tokens > batch, "prefill"),
        (passes["names_decode"], "decode"),
        (passes["names_prefill"] | is_far_more | outlasts_the_graphs, "prefill"),
        ((tokens <= _PADDING_FACTOR * usual) & is_far_more.any(), "decode"),
    ]
    phase = np.select([sign for sign, _ in signs], [phase for _, phase in signs], "")
    return pd.Series(phase, passes.index, TEXT).mask(phase == "")
