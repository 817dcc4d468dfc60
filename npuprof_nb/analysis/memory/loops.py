"""The steps of a loop that nobody marked, told from the order of its allocations."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import BEFORE, StepBounds
from npuprof_nb.analysis.memory.passes import passes_of
from npuprof_nb.model.columns import Integers

# Growth over fewer steps cannot be told from a warm-up.
FEWEST_STEPS = 3
_MODULE_CALL = "_call_impl"
_DEEPEST = 64


def inferred_steps(blocks: pd.DataFrame, failed_stack: str | None) -> StepBounds:
    """Return the steps of the optimizer, or else the backward passes, or else the rounds of the outermost loop.

    Each ends with its last allocation. `failed_stack` is that of a request that failed after them.
    """
    recorded = blocks[blocks["start"].to_numpy() > BEFORE]
    found = [(phase, passes_of(recorded, phase).last) for phase in ("optimizer", "backward")]
    told_by, ends = next(((phase, ends) for phase, ends in found if len(ends) >= FEWEST_STEPS), found[1])
    if not len(ends) and "call_stack" in recorded:
        told_by, ends = "repetition", _rounds(recorded.dropna(subset="call_stack"), failed_stack)
    if not len(ends):
        return StepBounds(ends, told_by)
    return StepBounds(np.append(recorded["start"].iloc[0] - 1, ends), told_by)


def _rounds(blocks: pd.DataFrame, failed_stack: str | None) -> Integers:
    """Return the ends of the rounds of the outermost function whose lines take turns.

    Below the outermost module, what repeats is the layers. Those are no steps, though memory grows with each.
    """
    blocks = blocks[~blocks["phase"].isin(["setup"]).to_numpy(bool)]
    if len(blocks) < FEWEST_STEPS:
        return np.zeros(0, "int64")
    stack_of_block, stacks = pd.factorize(blocks["call_stack"])
    outlines = [_outline(stack) for stack in stacks]
    start = blocks["start"].to_numpy()
    for depth in range(1, min(max(map(len, outlines)), _DEEPEST) + 1):
        line_of_stack, lines = pd.factorize(pd.Series(["\n".join(frames[:depth]) for frames in outlines]))
        line = line_of_stack[stack_of_block]
        run_ends = np.flatnonzero(np.append(line[1:] != line[:-1], True))
        turns = np.bincount(line[run_ends])
        if turns.max() < FEWEST_STEPS:
            continue
        marker = np.flatnonzero(turns == turns.max())[-1]
        if _MODULE_CALL in lines[marker]:  # A module's first line runs once a call, even if later ones loop.
            caller = lines[marker].rpartition("\n")[0]
            marker = np.flatnonzero(lines.str.startswith(caller))[0]
        return start[run_ends[line[run_ends] == marker]]
    return _rounds_of_one_line(blocks, failed_stack)


def _outline(call_stack: str) -> list[str]:
    """Return a stack's frames from the outermost, as far as the forward method of the outermost module."""
    frames = call_stack.split("\n")[::-1]
    for depth, frame in enumerate(frames):
        if frame.endswith(f": {_MODULE_CALL}"):
            return frames[: depth + 2]
    return frames


def _rounds_of_one_line(blocks: pd.DataFrame, failed_stack: str | None) -> Integers:
    """Return each allocation of the line that failed, for a loop that has no other line, and calls no module."""
    last_stack = blocks["call_stack"].iloc[-1]
    if failed_stack is None or _MODULE_CALL in last_stack or _innermost(failed_stack) != _innermost(last_stack):
        return np.zeros(0, "int64")
    return blocks.loc[blocks["call_stack"] == last_stack, "start"].to_numpy()


def _innermost(call_stack: str) -> str:
    return call_stack.partition("\n")[0]
