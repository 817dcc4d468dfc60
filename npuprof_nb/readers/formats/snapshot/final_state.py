"""The blocks of a snapshot's segments, as they were when it was taken."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers, coded
from npuprof_nb.readers.formats.snapshot.fields import (
    ABSENT,
    MalformedError,
    Rows,
    check_sizes,
    integers,
    lengths,
    nullable,
    numbered,
    of_type,
    values,
)

_STATES = ("allocated", "pending", "free")
_STATE_NUMBERS = {"active_allocated": 0, "active_pending_free": 1, "active_awaiting_free": 1, "inactive": 2}
_POOLS = ("small", "large", "private", "workspace")
_DEFAULT_POOL_IDS = ((0, 0), [0, 0], None)
_WORKSPACE_FRAMES = [{"filename": "torch_npu/workspace", "line": 0, "name": "workspace"}]


def final_blocks(segments: Rows, workspaces: dict[int, Integers]) -> pd.DataFrame:
    """Return the table ``segment_blocks``, with the further column `frames`.

    A workspace of torch_npu's counts as allocated, whatever its state, since no tensor can be given its memory.
    `workspaces` has an entry for each device with a history. A segment that names no device is on the first of them.
    """
    blocks_of_segment = blocks_of(segments)
    counts = lengths(blocks_of_segment)
    of_block = np.repeat(np.arange(len(segments)), counts)
    blocks = list(chain.from_iterable(blocks_of_segment))
    if "history" in chain.from_iterable(of_type(blocks, dict, "block")):
        blocks = list(map(_without_history, blocks))

    size = check_sizes(integers(blocks, "size"))
    before = np.append(0, size.cumsum())
    first_block = counts.cumsum() - counts
    if (before[first_block + counts] - before[first_block] != integers(segments, "total_size")).any():
        raise MalformedError("the blocks of a segment do not add up to its size")
    state = numbered(blocks, "state", _STATE_NUMBERS)
    if (state == ABSENT).any():
        raise MalformedError("a block is in a state that the kit does not know")
    requested = integers(blocks, "requested_size", ABSENT)
    requested = check_sizes(np.where(requested == ABSENT, size, requested))

    device = integers(segments, "device", min(workspaces, default=0))[of_block]
    segment = integers(segments, "address")[of_block]
    if device.min(initial=0) < 0:
        raise MalformedError("a segment's device is negative")
    pool = _pools(segments)[of_block]
    frames = np.fromiter(values(blocks, "frames", []), object, len(blocks))
    for number, addresses in workspaces.items():
        for place in np.flatnonzero((device == number) & np.isin(segment, addresses)):
            pool[place], state[place] = _POOLS.index("workspace"), _STATES.index("allocated")
            requested[place], frames[place] = size[place], _WORKSPACE_FRAMES
    table = pd.DataFrame(
        {
            "device": device,
            "segment": segment,
            "address": segment + before[:-1] - before[first_block[of_block]],
            "size_bytes": size,
            "requested_bytes": nullable(requested, state == _STATES.index("free")),
            "state": coded(_STATES, state),
            "pool": coded(_POOLS, pool),
            "stream": nullable(integers(segments, "stream", ABSENT)[of_block]),
            "is_expandable": integers(segments, "is_expandable", False)[of_block].astype(bool),
            "frames": frames,
        }
    )
    return table.sort_values(["device", "address"], kind="stable", ignore_index=True)


def blocks_of(segments: Rows) -> list[Rows]:
    """Return each segment's list of blocks."""
    return of_type(values(segments, "blocks"), list, "list of blocks")


def _pools(segments: Rows) -> Integers:
    pool = numbered(segments, "segment_type", {"small": 0, "large": 1}, "")
    pool_ids = values(segments, "segment_pool_id")
    is_default = np.fromiter(map(_DEFAULT_POOL_IDS.__contains__, pool_ids), bool, len(pool_ids))
    return np.where(is_default, pool, _POOLS.index("private"))


def _without_history(block: dict[str, Any]) -> dict[str, Any]:
    """Return a block of PyTorch 1.13 or 2.0 as later ones write it. Its `history` begins with the latest allocation."""
    history = block.get("history")
    if not (isinstance(history, list) and history and isinstance(history[0], dict)):
        return block
    latest = history[0]
    return {
        "size": block.get("size"),
        "state": block.get("state"),
        "requested_size": latest.get("real_size", ABSENT),
        "frames": latest.get("frames", []),
    }
