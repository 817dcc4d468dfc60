"""Which forward call of a module allocated each block: by the host's ranges, or for a snapshot by its stacks."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.ledger import BEFORE, Ledger
from npuprof_nb.model.allocator import module_frames
from npuprof_nb.model.columns import Flags, Integers


def is_within(paths: pd.Series, path: str) -> Flags:
    """Return which of a categorical column of modules' paths are this one, or lie below it."""
    return paths.isin([each for each in paths.cat.categories if f"{each}/".startswith(f"{path}/")]).to_numpy(bool)


def blocks_by_call(analyses: Analyses, ledger: Ledger, path: str) -> pd.DataFrame:
    """Return the blocks that a module allocated in forward passes, with their `call`, which is counted from 0."""
    blocks = ledger.blocks
    is_forward = blocks["phase"].isin(["forward"]).to_numpy(bool) & (blocks["start"].to_numpy() > BEFORE)
    own = blocks[is_forward & is_within(blocks["module"], path)]
    if ledger.counts_events:
        begins_a_call = _first_by_stacks(blocks, own, depth=path.count("/"))
    else:
        begins_a_call = _changes(_call_starts_ns(analyses, path).searchsorted(own["start"].to_numpy(), "right"))
    return own[["start", "end", "size_bytes"]].assign(call=begins_a_call.cumsum() - 1)


def _call_starts_ns(analyses: Analyses, path: str) -> Integers:
    events, descriptions = analyses.table("events"), analyses.event_descriptions
    is_call = events["kind"].isin(["module"]) & descriptions["module"].isin([path])
    return np.sort(events.loc[is_call, "start_ns"].to_numpy("int64"))


def _changes(numbers: Integers) -> Flags:
    """Return which of some numbers, none of them negative, differ from the one before. The first does."""
    return np.diff(numbers, prepend=-1) != 0


def _first_by_stacks(blocks: pd.DataFrame, own: pd.DataFrame, depth: int) -> Flags:
    """Return which of a module's `own` blocks are the first of a call. `depth` modules are around it.

    A run of them ends where other code allocates, or another line calls the module. Within a run, a call begins
    whenever the module's forward method is back on its first line.
    """
    stack, stacks = pd.factorize(own["call_stack"])
    places = pd.DataFrame([_place(each, depth) for each in stacks], columns=["caller", "line"])
    caller, line = (pd.factorize(places[column])[0][stack] for column in places)
    position = (~blocks["phase"].isin(["distributed"])).to_numpy().cumsum()[own.index]
    begins_a_run = _changes(position - np.arange(len(own))) | _changes(caller)
    run = begins_a_run.cumsum() - 1

    is_on_the_first_line = line == line[begins_a_run][run]
    has_one_line = (np.bincount(run, ~is_on_the_first_line) == 0)[run]
    return begins_a_run | np.where(has_one_line, _first_of_rounds(run, stack), is_on_the_first_line & _changes(line))


def _place(call_stack: str, depth: int) -> tuple[str, str]:
    """Return the frames that called the module at some depth, and the frame of its forward method."""
    frames = call_stack.split("\n")[::-1]
    forwards = module_frames(frames)
    if depth >= len(forwards):
        return "", ""
    return "\n".join(frames[: forwards[depth]]), frames[forwards[depth]]


def _first_of_rounds(run: Integers, stack: Integers) -> Flags:
    """Return which blocks begin a round, where each run is cut into as many like rounds as its stacks allow."""
    pairs, counts = np.unique(run * len(stack) + stack, return_counts=True)
    rounds = np.gcd.reduceat(counts, np.flatnonzero(_changes(pairs // len(stack))))
    length_of_round = (np.bincount(run) // rounds)[run]
    return (np.arange(len(run)) - run.searchsorted(run)) % length_of_round == 0
