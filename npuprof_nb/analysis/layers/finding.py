"""Finds, checks and numbers the layers in a sequence whose steps are known."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.anchors import mlps
from npuprof_nb.analysis.layers.kinds import name_kinds, sorts_of
from npuprof_nb.analysis.layers.sequence import Sequence, run_starts
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.layers.tandem import tandem_layers
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import Flags, Integers, distinct_rows
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.language import tr, translatable

# Layers are refused unless this share of them have a like one.
_RECURRING_SHARE = 0.6
# They are also refused if this share of them holds several MLPs, and so may be several layers.
_MERGED_SHARE = 0.25
# Without attention to go by, they must also hold this share of the matmuls' and convolutions' time.
_HEAVY_SHARE = 0.6
_REFUSAL = translatable("This profile has no repeated layers: {reason}. Use modules() or hotspots() instead.")


def find_layers(structure: Structure, part: Integers) -> pd.DataFrame:
    """Return a row for each layer in order, or raise MissingDataError. `part` is each kernel's step, or -1.

    The columns are the layer's `begin` and `end` in the sequence, those of its anchor as `anchor_begin` and
    `anchor_end`, its `part`, its number as `layer`, its `kind` and `direction`, and whether it `is_routed`.
    """
    sequence = structure.sequence
    known_starts = np.union1d(run_starts(part), sequence.timeline_starts)
    layers = _around_anchors(structure, known_starts)
    layers = layers[part[layers["anchor_begin"]] >= 0]
    if layers.empty:
        layers = _as_exact_repeats(structure, known_starts, part)
    begin, end = layers["begin"].to_numpy(), layers["end"].to_numpy()
    layers = layers.assign(
        part=part[begin], is_routed=_is_routed(sequence, layers), sort=sorts_of(sequence, begin, end)
    )
    layers["base"] = layers["base"].mask(layers["is_routed"], "moe")
    signature = ["direction", "base", "mixer", "sort"]
    recurring = int(layers.duplicated(signature, keep=False).sum())
    if recurring < _RECURRING_SHARE * len(layers):
        reason = tr(
            "only {recurring:,} of the {total:,} stretches around its attention kernels are like another",
            recurring=recurring,
            total=len(layers),
        )
        raise MissingDataError(tr(_REFUSAL, reason=reason))
    layers["sort"] = _with_the_ends_like_their_neighbours(layers)
    layers["signature"] = distinct_rows(layers[column] for column in signature)[0]
    return layers.assign(kind=name_kinds(layers)).reset_index(drop=True)


def _with_the_ends_like_their_neighbours(layers: pd.DataFrame) -> pd.Series:
    """Return each layer's sort. A pass's first or last layer can do more than the others, and be of their kind."""
    sort = layers["sort"]
    is_alone = ~layers.duplicated(["run", "sort"], keep=False)
    alike = layers.groupby(["run", "base", "mixer"])["sort"]
    for is_end, neighbour in (
        (~layers["run"].duplicated(), alike.shift(-1)),
        (~layers["run"].duplicated(keep="last"), alike.shift(1)),
    ):
        sort = sort.mask(is_alone & is_end & neighbour.notna() & (alike.transform("size") > 2), neighbour)
    return sort.astype("int64")


def _is_routed(sequence: Sequence, layers: pd.DataFrame) -> Flags:
    """Tell which layers have experts."""
    begin, end = layers["begin"].to_numpy(), layers["end"].to_numpy()
    backward = sequence.mirrored.is_routed(len(sequence) - layers["anchor_begin"].to_numpy(), len(sequence) - begin)
    forward = sequence.is_routed(layers["anchor_end"].to_numpy(), end)
    return forward | np.where(layers["is_backward"], backward | sequence.is_routed(begin, end), False)


def _around_anchors(structure: Structure, known_starts: Integers) -> pd.DataFrame:
    """Return the whole layers that have attention."""
    anchors = structure.anchors
    _, layers = structure.passes(known_starts)
    anchor = layers["anchor"].to_numpy()
    layers = layers.assign(
        anchor_begin=anchors.begin[anchor],
        anchor_end=anchors.end[anchor],
        mixer=anchors.kind[anchor],
        is_backward=anchors.is_backward[anchor],
        base="dense",
    )
    forward = layers[~layers["is_backward"]]
    mlp_begin, _ = mlps(structure.sequence, anchors.begin)
    several = mlp_begin.searchsorted(forward["end"] - 1) - mlp_begin.searchsorted(forward["anchor_end"]) > 1
    if several.sum() > _MERGED_SHARE * len(forward):
        raise MissingDataError(
            tr(
                "The layers of this profile cannot be told apart: several MLPs lie between its attention kernels, so "
                "some layers mix their tokens in a way that the kit does not know. Use modules() or hotspots() "
                "instead."
            )
        )
    return _numbered(structure.sequence, layers)[layers["is_whole"]]


def _as_exact_repeats(structure: Structure, known_starts: Integers, part: Integers) -> pd.DataFrame:
    """Return the layers of a model without attention, or raise MissingDataError."""
    sequence = structure.sequence
    has_shapes = bool(structure.kernels["input_shapes"].notna().any())
    layers = tandem_layers(sequence, structure.exact, known_starts, has_shapes=has_shapes)
    layers = layers[part[layers["begin"]] >= 0]
    if layers.empty:
        raise MissingDataError(tr(_REFUSAL, reason=tr("no run of kernels with a matmul or a convolution repeats")))
    begin, end = layers["begin"].to_numpy(), layers["end"].to_numpy()
    heavy_ns = (sequence.end - sequence.start) * (sequence.has(Cue.MATMUL | Cue.CONVOLUTION) & (part >= 0))
    heavy_ns_before = np.append(0, np.cumsum(heavy_ns))
    share = (heavy_ns_before[end] - heavy_ns_before[begin]).sum() / max(heavy_ns_before[-1], 1)
    if share < _HEAVY_SHARE:
        reason = tr(
            "the runs of kernels that repeat hold only {share:.0%} of the time in matmuls and convolutions", share=share
        )
        raise MissingDataError(tr(_REFUSAL, reason=reason))
    is_backward = sequence.count(Cue.BACKWARD, begin, end) > 0
    layers = layers.assign(
        anchor_begin=begin, anchor_end=begin, mixer=end - begin, is_backward=is_backward, base="block"
    )
    # Stages of different widths are one pass. A stage that comes again in the same step begins another.
    stages = pd.DataFrame({"part": part[begin], "is_backward": is_backward, "first_kernel": structure.exact[begin]})
    comes_again = stages.duplicated().to_numpy() & ~layers["run"].duplicated().to_numpy()
    goes_on = (np.diff(part[begin], prepend=-1) == 0) & (is_backward == np.roll(is_backward, 1)) & ~comes_again
    layers["mixer"] = layers.groupby("run")["mixer"].transform("max")
    return _numbered(sequence, layers.assign(run=np.cumsum(~goes_on)))


def _numbered(sequence: Sequence, layers: pd.DataFrame) -> pd.DataFrame:
    """Add each layer's `direction`, and its number in the model as `layer`.

    A pass that the capture cut off is numbered from its other end, by the length of the like passes.
    """
    runs = layers.groupby("run")
    count = runs["begin"].transform("size")
    is_backward = layers["is_backward"].astype(bool)
    number = runs.cumcount().mask(is_backward, runs.cumcount(ascending=False))

    begin = layers["anchor_begin"].to_numpy("int64")
    timeline = sequence.timeline[begin]
    edges = np.append(sequence.timeline_starts, len(sequence))
    edge = edges.searchsorted(begin, side="right")
    # The lowest layers come first in a forward pass and last in a backward one, next to the embedding.
    embeds_before = sequence.count(Cue.EMBEDDING, edges[edge - 1], begin) > 0
    embeds_after = sequence.count(Cue.EMBEDDING, begin, edges[edge]) > 0
    runs_of_timeline = layers["run"].groupby(timeline)
    lacks_its_start = (layers["run"] == runs_of_timeline.transform("min")) & ~is_backward & ~embeds_before
    lacks_its_end = (layers["run"] == runs_of_timeline.transform("max")) & is_backward & ~embeds_after
    highest_mixer = runs["mixer"].transform("last").mask(is_backward, runs["mixer"].transform("first"))
    full_count = count.groupby([timeline, is_backward, highest_mixer]).transform("max")
    number += (full_count - count) * (lacks_its_start | lacks_its_end)
    return layers.assign(layer=number, direction=np.where(is_backward, "backward", "forward"))
