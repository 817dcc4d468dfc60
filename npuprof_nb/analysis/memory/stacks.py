"""Who allocated each block of a snapshot, judged from its Python stack."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import RECOMPUTE
from npuprof_nb.analysis.memory.ledger import BEFORE, labelled
from npuprof_nb.model.columns import recode
from npuprof_nb.model.frames import user_frame

# The work that a frame stands for. The innermost frame that stands for any decides.
_WORK = re.compile(
    r"""(?mx)
    (?P<distributed> torch/(?:distributed/(?:fsdp|_composable)/.* | nn/parallel/distributed\.py)\(\d+\): )
    | (?P<setup> torch/nn/modules/\w+\.py\(\d+\):\ (?:__init__|_apply|_load_from_state_dict)$ | :\ from_pretrained$ )
    | (?P<forward> torch/nn/modules/module\.py\(\d+\):\ _call_impl$ )
    | (?P<backward> torch/autograd/.*:\ (?:backward|grad|_engine_run_backward)$ | :\ backward$ )
    | (?P<optimizer> torch/optim/optimizer\.py\(\d+\):\ wrapper$ | optim[^/\n]*(?:/.*)?\.py\(\d+\):\ step$ )
    """
)
_RECOMPUTING = re.compile(r"(?m): (?:backward|recompute_fn)$")


def phase_of(call_stack: str) -> str:
    """Return ``setup``, ``forward``, ``recompute``, ``backward``, ``optimizer``, ``distributed`` or ``other``."""
    call_stack = call_stack.replace("\\", "/")
    work = _WORK.search(call_stack)
    if work is None:
        return "other"
    if work.lastgroup == "forward" and _RECOMPUTING.search(call_stack):
        return RECOMPUTE
    return str(work.lastgroup)


def source_of(call_stack: str) -> str | None:
    """Return the innermost line of the user's code."""
    return user_frame(call_stack.split("\n"))


def described(blocks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks, which are in order of allocation, with their source and phase.

    On a card, autograd runs on a thread that has no Python stack. So a block without one is of the backward pass, and
    takes the line of the call of ``backward`` before it, where that call allocated anything itself.
    """
    stacks = blocks["call_stack"]
    phase, source = recode(stacks, phase_of), recode(stacks, source_of)
    is_recorded = blocks["start"].to_numpy() > BEFORE
    has_line = source.notna().to_numpy()
    if not (has_line & is_recorded).any():
        return blocks.assign(source=source, phase=phase)
    phase = labelled(phase, is_recorded & stacks.isna().to_numpy(), "backward")
    is_backward = phase.isin(["backward"]).to_numpy()
    is_main_thread = has_line & ~phase.isin([RECOMPUTE]).to_numpy()
    rows = np.arange(len(blocks))
    caller = np.maximum.accumulate(np.where(is_main_thread, rows, 0))
    takes_the_callers = is_backward & ~has_line & is_backward[caller]
    return blocks.assign(source=source.array.take(np.where(takes_the_callers, caller, rows)), phase=phase)
