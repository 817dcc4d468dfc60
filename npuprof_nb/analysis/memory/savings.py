"""What checkpointing each module would free, and what it would cost."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.analysis.memory.checkpoint_replay import NOT_HELD, holding_passes, replayed
from npuprof_nb.analysis.memory.ledger import Ledger
from npuprof_nb.analysis.memory.module_calls import blocks_by_call, is_within
from npuprof_nb.errors import NpuprofError

# An outermost module is the whole model, and so is one with this share of the activations, unless it is called as
# often as layers are.
_WHOLE_MODEL_SHARE = 0.5
_FEWEST_LAYERS = 3
# The innermost frames of torch's activations, norms and dropouts. Only autograd keeps several of their results.
_KEPT_BY_AUTOGRAD = (
    r".*torch/nn/(?:modules/activation\.py\(\d+\): forward"
    r"|functional\.py\(\d+\): (?:\w*elu|silu|softmax|\w*dropout|\w+_norm))(?:\n|$)"
)


@dataclass(frozen=True)
class Checkpointing:
    """What checkpointing each call of one module does.

    Attributes
    ----------
    calls
        The number of them for one backward pass. For a snapshot, it is an estimate.
    freed_bytes
        By how much the peak falls, or else what was allocated as a failed request ended the code.
    forward_us
        The compute time per step that is repeated, where it is known.
    """

    path: str
    calls: int
    freed_bytes: int
    forward_us: float | None


def checkpointings(analyses: Analyses, ledger: Ledger, cut_at: int | None, least_bytes: float) -> list[Checkpointing]:
    """Return those that free `least_bytes`. `cut_at` is the moment at which a failed request ended the code."""
    moment = ledger.peak_moment if cut_at is None else cut_at
    holding = holding_passes(ledger, cut_at)
    held = ledger.blocks[(holding != NOT_HELD) & ledger.is_alive(moment)]
    found = []
    for path, held_bytes in _bytes_within(held).items():
        if held_bytes < least_bytes:  # Nothing frees more than it holds, so few modules need a replay.
            continue
        replay = replayed(ledger, blocks_by_call(analyses, ledger, path), holding, cut_at)
        may_be_whole = "/" not in path or held_bytes >= _WHOLE_MODEL_SHARE * held["size_bytes"].sum()
        if replay is None or (may_be_whole and replay.calls < _FEWEST_LAYERS):
            continue
        left_bytes = replay.allocated_bytes.max()
        if cut_at is not None:
            left_bytes = replay.allocated_bytes[ledger.levels["moment"].searchsorted(cut_at, "right") - 1]
        freed_bytes = ledger.allocated_at(moment) - int(left_bytes)
        if freed_bytes >= least_bytes:
            forward_us = _forward_us(analyses, path) * replay.share_of_calls
            found.append(Checkpointing(path, replay.calls, freed_bytes, forward_us or None))
    return found


def _bytes_within(blocks: pd.DataFrame) -> dict[str, int]:
    """Return the size of the blocks of each module, with those of the modules within it."""
    totals: dict[str, int] = {}
    own = blocks.groupby("module", observed=True)["size_bytes"].sum().drop(OUTSIDE, errors="ignore")
    for path, size_bytes in own.items():
        names = str(path).split("/")
        for depth in range(len(names)):
            outer = "/".join(names[: depth + 1])
            totals[outer] = totals.get(outer, 0) + size_bytes
    return totals


def _forward_us(analyses: Analyses, path: str) -> float:
    """Return the compute time of a module's forward calls per step, or 0 if that was not recorded."""
    try:
        kernels = analyses.step_kernels
        launched = analyses.launched.loc[kernels.index]
    except NpuprofError:
        return 0
    is_repeated = is_within(launched["module"], path) & launched["phase"].isin(["forward"]).to_numpy(bool)
    return float(kernels.loc[is_repeated, "duration_us"].sum()) / analyses.divisor


def has_trained(ledger: Ledger) -> bool:
    """Return whether there is a backward pass or an optimizer's step, or else gradients or state of earlier ones."""
    blocks = ledger.blocks
    has_run = blocks["phase"].isin(["backward", "optimizer"]).any()
    return bool(has_run or blocks["role"].isin(["gradients", "optimizer"]).any())


def builds_a_graph(analyses: Analyses, ledger: Ledger, moment: int) -> bool:
    """Return whether autograd was on in the forward pass at a moment. Without it, a cache can pile up too."""
    alive = ledger.blocks[ledger.is_alive(moment) & ledger.blocks["phase"].isin(["forward"]).to_numpy(bool)]
    if ledger.counts_events:
        counts = alive["call_stack"].value_counts()
        return bool(counts[counts.index.str.match(_KEPT_BY_AUTOGRAD)].sum() >= _FEWEST_LAYERS)
    with_grad = analyses.table("events")["with_grad"].fillna(False)
    return bool(with_grad.any())
