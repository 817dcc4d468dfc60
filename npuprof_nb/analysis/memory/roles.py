"""What each block is for: weights, gradients, an optimizer's state, activations, or anything else."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import RECOMPUTE
from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER, ROLES, labelled
from npuprof_nb.analysis.memory.passes import Passes, passes_of
from npuprof_nb.model.columns import TEXT, Flags, Integers


def judged(blocks: pd.DataFrame, backward_ends: Integers | None = None) -> pd.DataFrame:
    """Return the blocks with the role that their phase and their lifetime show.

    What the backward pass or the optimizer allocates is a gradient or state only if it outlives that pass.
    `backward_ends` has the moments at which the backward operators ended, where they are known.
    """
    phase, end = blocks["phase"], blocks["end"].to_numpy()
    backward, optimizer = passes_of(blocks, "backward"), passes_of(blocks, "optimizer")
    backward_end = _ends_of_backward(backward, end, backward_ends)
    latest_pass = backward.first.searchsorted(end, "right") - 1
    is_freed_by_backward = end <= np.append(backward_end, BEFORE)[latest_pass]

    is_forward = phase.isin(["forward", RECOMPUTE]).to_numpy(bool)
    is_activation = is_forward & (blocks["module"].notna().to_numpy() | (end < NEVER))
    is_activation |= phase.isin(["other"]).to_numpy(bool) & is_freed_by_backward
    has_role = {
        "weights": phase.isin(["setup"]).to_numpy(bool),
        "gradients": _outlive(backward, backward_end, end),
        "optimizer": _outlive(optimizer, optimizer.until, end),
        "activations": is_activation,
    }
    codes = np.select(list(has_role.values()), [ROLES.index(role) for role in has_role], ROLES.index("other"))
    return blocks.assign(role=pd.Categorical.from_codes(codes, pd.Index(ROLES, dtype=TEXT)))


def _ends_of_backward(backward: Passes, end: Integers, operator_ends: Integers | None) -> Integers:
    """Return the last moment of each backward pass.

    Without operators, it lasts until the next allocation, unless none of its blocks does: plain SGD allocates nothing
    before the gradients are dropped.
    """
    if operator_ends is not None and len(operator_ends):
        latest = operator_ends[np.maximum(operator_ends.searchsorted(backward.until, "right") - 1, 0)]
        return np.clip(latest, backward.last, backward.until)
    survives = end[backward.rows] > backward.until[backward.number]
    has_survivors = np.bincount(backward.number, survives, len(backward)) > 0
    return np.where(has_survivors, backward.until, backward.last)


def _outlive(passes: Passes, pass_end: Integers, end: Integers) -> Flags:
    outlives = np.zeros(len(end), bool)
    outlives[passes.rows] = end[passes.rows] > pass_end[passes.number]
    return outlives


def recognised(blocks: pd.DataFrame, residents: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks with the role and the module of the resident that the kit found at their address.

    A resident of the start can only be a block from before the capture, and one of the end a block that outlived it.
    """
    if "address" not in blocks:
        return blocks
    size = blocks["size_bytes"].to_numpy("int64")
    for moment, could_be in (("start", blocks["start"] == BEFORE), ("end", blocks["end"] == NEVER)):
        by_address = residents[residents["moment"] == moment].drop_duplicates("address").set_index("address")
        found = by_address.reindex(blocks["address"].where(could_be).fillna(-1).to_numpy()).set_axis(blocks.index)
        is_found = (found["size_bytes"] <= size).to_numpy(bool, na_value=False)
        blocks = blocks.assign(
            role=labelled(blocks["role"], is_found, found["role"]),
            module=labelled(blocks["module"], is_found & found["module"].notna(), found["module"]),
        )
    return blocks


def as_blocks(residents: pd.DataFrame) -> pd.DataFrame:
    """Return the residents of the start as blocks from before the capture, for a profiler that does not list them."""
    first = residents[residents["moment"] == "start"]
    return first[["size_bytes", "released_ns", "module", "role"]].assign(name="(" + first["role"] + ")")
