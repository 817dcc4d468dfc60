"""The steps of a loop that nobody marked, told from the order of its allocations."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import BEFORE, StepBounds
from npuprof_nb.analysis.memory.passes import passes_of
from npuprof_nb.model.columns import Flags, Integers

# Growth over fewer steps cannot be told from a warm-up.
FEWEST_STEPS = 3
# One line that allocates less often may be setting up a model's layers.
_FEWEST_ROUNDS_OF_ONE_LINE = 200
_MODULE_CALL = "_call_impl"
# One of these makes a given number of tensors, and then ends.
_COMPREHENSION = re.compile(r"(?m): <(?:list|dict|set)comp>$")
_DEEPEST = 64
_NO_BOUNDS: Integers = np.zeros(0, "int64")


def inferred_steps(blocks: pd.DataFrame, failed_stack: str | None) -> StepBounds:
    """Return the steps of the optimizer, or else the backward passes, or else the rounds of the last loop.

    Each ends with its last allocation. `failed_stack` is that of a request that failed after them.
    """
    recorded = blocks[blocks["start"].to_numpy() > BEFORE]
    told_by, ends = "optimizer", passes_of(recorded, "optimizer").last
    if len(ends) < FEWEST_STEPS:
        told_by, ends = "backward", passes_of(recorded, "backward").last
    if len(ends):
        return StepBounds(np.append(recorded["start"].iloc[0] - 1, ends), told_by)
    is_evidence = recorded["call_stack"].notna() & ~recorded["phase"].isin(["setup"])
    return StepBounds(_rounds(recorded[is_evidence], failed_stack), "repetition")


def _rounds(blocks: pd.DataFrame, failed_stack: str | None) -> Integers:
    """Return the bounds of the rounds of the outermost loop that was still running when the allocations ended.

    A loop shows as lines of one function that take turns. One that has ended, such as the filling of a cache, has no
    steps. Neither have the layers below the outermost module, though memory grows with each.
    """
    if len(blocks) < FEWEST_STEPS:
        return _NO_BOUNDS
    stack_of_block, stacks = pd.factorize(blocks["call_stack"])
    outlines = [_outline(stack) for stack in stacks]
    start = blocks["start"].to_numpy()
    for depth in range(1, min(max(map(len, outlines)), _DEEPEST) + 1):
        line_of_stack, lines = pd.factorize(pd.Series(["\n".join(frames[:depth]) for frames in outlines]))
        line = line_of_stack[stack_of_block]
        run_ends = np.flatnonzero(np.append(line[1:] != line[:-1], True))
        turns = np.bincount(line[run_ends], minlength=len(lines))
        if turns.max() < FEWEST_STEPS:
            continue
        is_in_the_loop = _last_loop(line, turns >= FEWEST_STEPS)
        marker = _marking_line(lines, turns * is_in_the_loop)
        ends = run_ends[line[run_ends] == marker]
        rows = np.flatnonzero(is_in_the_loop[line])
        later_rows = len(line) - 1 - rows[-1]
        has_ended = not len(ends) or later_rows > max(2 * len(rows) / len(ends), len(rows) / 10)
        if failed_stack is not None:
            has_ended |= "\n".join(_outline(failed_stack)[:depth]) not in lines[turns > 1]
        if not has_ended:
            return np.append(start[min(rows[0], ends[0])] - 1, start[ends])
        start, stack_of_block = start[rows[-1] + 1 :], stack_of_block[rows[-1] + 1 :]
        if len(start) < FEWEST_STEPS:
            return _NO_BOUNDS
    return _rounds_of_one_line(start[stack_of_block == stack_of_block[-1]], stacks[stack_of_block[-1]], failed_stack)


def _last_loop(line: Integers, repeats: Flags) -> Flags:
    """Return which lines take turns with the last one that `repeats`. `line` is that of each allocation."""
    rows = pd.Series(np.arange(len(line))).groupby(line).agg(["min", "max"]).reindex(range(len(repeats)))
    latest = rows["max"].where(repeats).idxmax()
    return repeats & (rows["max"] >= rows["min"][latest]).to_numpy()


def _marking_line(lines: pd.Index, turns: Integers) -> int:
    """Return the line that ends a round: the last of those with the most turns, or in a module its first."""
    marker = int(np.flatnonzero(turns == turns.max())[-1])
    if _MODULE_CALL not in lines[marker]:
        return marker
    caller = lines[marker].rpartition("\n")[0]  # A module's first line runs once a call, even if later ones loop.
    return int(np.flatnonzero(lines.str.startswith(caller))[0])


def _outline(call_stack: str) -> list[str]:
    """Return a stack's frames from the outermost, as far as the forward method of the outermost module."""
    frames = call_stack.split("\n")[::-1]
    for depth, frame in enumerate(frames):
        if frame.endswith(f": {_MODULE_CALL}"):
            return frames[: depth + 2]
    return frames


def _rounds_of_one_line(starts: Integers, call_stack: str, failed_stack: str | None) -> Integers:
    """Return each allocation of a line outside modules as a round, if that line failed or has very many."""
    is_a_loop = len(starts) >= _FEWEST_ROUNDS_OF_ONE_LINE
    if failed_stack is not None:
        is_a_loop = _innermost(failed_stack) == _innermost(call_stack)
    if not is_a_loop or _MODULE_CALL in call_stack or _COMPREHENSION.search(call_stack):
        return _NO_BOUNDS
    return np.append(starts[0] - 1, starts)


def _innermost(call_stack: str) -> str:
    return call_stack.partition("\n")[0]
