"""Where steps begin in a model with attention: each is one pass, or in training all passes up to an update."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.sequence import NOWHERE, Sequence, or_else, place_of_largest
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.model.columns import Flags, Integers, aggregated
from npuprof_nb.model.cues import Cue

_SAMPLING = Cue.SAMPLER | Cue.CHOICE
_ENDS_A_STEP = _SAMPLING | Cue.OPTIMIZER | Cue.LOSS | Cue.BACKWARD
# A pass with under this share of the model's layers is a draft model's, and a part of the step before it.
_DRAFT_SHARE = 0.25
# Where no kernel is named as an optimizer's, an update is at least this share of the most that follows a backward pass.
_UPDATE_SHARE = 0.5
_ABOUT_AS_LONG = 0.5


def passes_of(structure: Structure) -> pd.DataFrame:
    """Return a row for each pass: its timeline, begin and end, and the `floor` and `ceiling` of the room around it.

    It also has its number of `layers`, its `attentions`, and whether it `is_backward`, `has_start` and `has_end`.
    """
    sequence, anchors = structure.sequence, structure.anchors
    is_first, layers = structure.passes(sequence.timeline_starts)
    calls = pd.DataFrame({"begin": anchors.begin, "end": anchors.end, "is_whole": True})
    calls.loc[layers["anchor"], :] = layers[["begin", "end", "is_whole"]].set_axis(layers["anchor"])
    calls = calls.assign(
        timeline=sequence.timeline[anchors.begin], is_backward=anchors.is_backward, parts=anchors.parts
    )
    passes = aggregated(
        calls.groupby(np.cumsum(is_first) - 1),
        timeline=("timeline", "first"),
        begin=("begin", "first"),
        end=("end", "last"),
        layers=("begin", "size"),
        attentions=("parts", "sum"),
        is_backward=("is_backward", "first"),
        has_start=("is_whole", "first"),
        has_end=("is_whole", "last"),
    )
    edges = np.append(sequence.timeline_starts, len(sequence))
    edge = edges.searchsorted(passes["begin"], side="right")
    floor = np.maximum(edges[edge - 1], passes["end"].shift(fill_value=0))
    return passes.assign(floor=floor, ceiling=np.minimum(edges[edge], passes["begin"].shift(-1, fill_value=edges[-1])))


def steps_of_passes(sequence: Sequence, passes: pd.DataFrame) -> pd.DataFrame:
    """Return the begin and end of each step of one timeline's passes, and whether it `is_partial`."""
    end, ceiling = passes["end"].to_numpy(), passes["ceiling"].to_numpy()
    if passes["is_backward"].any():
        is_closed = _is_followed_by_an_update(sequence, passes)
        begins_a_step = np.append(True, is_closed[:-1])
    else:
        is_closed = sequence.count(_SAMPLING, end, ceiling) > 0
        begins_a_step = _begins_an_inference(passes, is_closed)
    grouped = passes.assign(is_closed=is_closed).groupby(np.cumsum(begins_a_step))
    steps = grouped[["floor", "begin", "has_start", "is_backward"]].first()
    steps = steps.join(grouped[["end", "ceiling", "has_end"]].last()).join(grouped["layers"].sum())
    steps["is_closed"] = grouped["is_closed"].any()
    starts = _starts(sequence, steps, samples=bool(is_closed.any()) and not passes["is_backward"].any())
    return pd.DataFrame({"begin": starts[:-1], "end": starts[1:], "is_partial": _is_partial(sequence, steps)})


def _is_followed_by_an_update(sequence: Sequence, passes: pd.DataFrame) -> Flags:
    """Tell which passes are the last backward one before the weights are updated."""
    end, ceiling = passes["end"].to_numpy(), passes["ceiling"].to_numpy()
    turns_forward = (passes["is_backward"] & ~passes["is_backward"].shift(-1, fill_value=False)).to_numpy()
    updates = turns_forward & (sequence.count(Cue.OPTIMIZER, end, ceiling) > 0)
    if updates.any():
        return updates
    following = (ceiling - end) * turns_forward
    return turns_forward & (following >= _UPDATE_SHARE * following.max())


def _begins_an_inference(passes: pd.DataFrame, samples: Flags) -> Flags:
    """Tell which forward passes begin a step. One step can run an encoder and a decoder, or a draft model."""
    if samples.any():
        is_draft = (passes["layers"] < _DRAFT_SHARE * passes["layers"].max()).to_numpy(copy=True)
        is_draft[-1] &= is_draft[1:-1].any()  # Otherwise the capture cut it off.
        return np.append(True, samples[:-1] & ~is_draft[1:])
    model = passes.groupby(["layers", "attentions"], sort=False).ngroup()
    inner = model.iloc[1:-1]
    if inner.nunique() <= 1 and (len(inner) or passes["attentions"].eq(passes["layers"]).all()):
        return np.ones(len(passes), bool)
    leading = model.iloc[0] if inner.isin([model.iloc[0]]).any() or inner.empty else inner.iloc[0]
    return np.append(True, model.to_numpy()[1:] == leading)


def _starts(sequence: Sequence, steps: pd.DataFrame, *, samples: bool) -> Integers:
    """Return where each step begins, and where the last one ends.

    That is after the sampler or the update and before the next embedding: at the longest pause, or else where the
    kernels begin with which the capture did.
    """
    floor = np.append(steps["floor"], steps["end"].iloc[-1])
    begin = np.append(steps["begin"], steps["ceiling"].iloc[-1])
    closed = sequence.last(_ENDS_A_STEP, floor, begin)
    earliest = np.maximum(floor, closed + 1)
    opened = sequence.first(Cue.EMBEDDING | Cue.CONVOLUTION, earliest, begin)
    latest = or_else(opened, begin)
    earliest = np.where(
        opened == NOWHERE, earliest, np.maximum(earliest, sequence.last(Cue.MATMUL, earliest, latest) + 1)
    )
    last_position = len(sequence) - 1
    starts = place_of_largest(sequence.pause_ns, earliest, np.minimum(latest, last_position) + 1, _ABOUT_AS_LONG)

    prologue = begin[0] - floor[0]
    if closed[0] == NOWHERE:
        starts[0] = floor[0]
        room = np.minimum(prologue, begin - earliest)
        agreeing = sequence.agreeing(begin - 1, np.full_like(begin, begin[0] - 1), room, -1)
        begins_alike = (agreeing == prologue) & (begin - prologue <= latest) & (not samples)
        starts = np.where(begins_alike, begin - prologue, starts)
    if opened[-1] == NOWHERE:
        starts[-1] = begin[-1]
    return starts


def _is_partial(sequence: Sequence, steps: pd.DataFrame) -> Flags:
    """Tell which steps the capture cut off. Only the first and the last can be."""
    is_partial = np.zeros(len(steps), bool)
    first, last = steps.iloc[0], steps.iloc[-1]
    usual = steps["layers"].iloc[1:-1].min() if len(steps) > 2 else steps["layers"].max()
    embeds = sequence.count(Cue.EMBEDDING, steps["floor"].to_numpy(), steps["begin"].to_numpy()) > 0
    lacks_its_embedding = not embeds[0] and embeds[1:].any()
    is_partial[0] = not first["has_start"] or first["is_backward"] or first["layers"] < usual or lacks_its_embedding
    if not last["is_closed"]:
        is_partial[-1] |= not last["has_end"] or last["layers"] < usual or steps["is_closed"].any()
    return is_partial
