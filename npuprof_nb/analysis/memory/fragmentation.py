"""How much of what the allocator reserves it cannot hand out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.ledger import Ledger
from npuprof_nb.analysis.memory.levels import on_device
from npuprof_nb.model.allocator import rounded_to_blocks
from npuprof_nb.model.derived.memory import derive_segments


@dataclass(frozen=True)
class Fragmentation:
    """One device's segments when the snapshot was taken.

    Attributes
    ----------
    stranded_bytes
        What is free in large, fixed segments that are partly in use. The allocator can neither join it nor give it
        back. It gives back wholly free segments by itself before it fails.
    is_expandable
        Whether the allocator's segments are expandable.
    """

    segments: int
    reserved_bytes: int
    allocated_bytes: int
    requested_bytes: int
    largest_free_bytes: int
    stranded_bytes: int
    is_expandable: bool


def segment_blocks(analyses: Analyses, ledger: Ledger) -> pd.DataFrame:
    """Return the blocks of the segments on the ledger's device, or raise MissingDataError without a snapshot."""
    return on_device(analyses.table("segment_blocks"), ledger.device)


def fragmentation(blocks: pd.DataFrame) -> Fragmentation:
    """Total the `segment_blocks` of one device."""
    segments = derive_segments(blocks)
    is_free, is_expandable = blocks["state"] == "free", blocks["is_expandable"].fillna(False)
    is_in_a_used_segment = blocks["segment"].isin(blocks.loc[~is_free, "segment"])
    is_stranded = is_free & is_in_a_used_segment & ~blocks["pool"].isin(["small", "private"]) & ~is_expandable
    return Fragmentation(
        segments=len(segments),
        reserved_bytes=int(segments["reserved_bytes"].sum()),
        allocated_bytes=int(segments["allocated_bytes"].sum()),
        requested_bytes=int(segments["requested_bytes"].sum()),
        largest_free_bytes=int(segments["largest_free_bytes"].to_numpy("int64").max(initial=0)),
        stranded_bytes=int(blocks.loc[is_stranded, "size_bytes"].sum()),
        is_expandable=bool(is_expandable.any()),
    )


def largest_free_at(ledger: Ledger, blocks: pd.DataFrame, moment: int) -> int | None:
    """Return about the largest free block at a moment of the history, or None if the segments have changed since."""
    segments = derive_segments(blocks)
    if segments.empty or ledger.reserved_at(moment) != segments["reserved_bytes"].sum():
        return None
    alive = ledger.blocks[ledger.is_alive(moment)]
    address = alive["address"].to_numpy("int64")
    rounded = rounded_to_blocks(alive["size_bytes"].to_numpy("int64"))
    first = segments["address"].to_numpy("int64")
    # A free stretch begins where a segment does or a block ends, and ends where a block begins or a segment ends.
    begins = np.sort(np.concatenate([first, address + rounded]))
    ends = np.sort(np.concatenate([address, first + segments["reserved_bytes"].to_numpy("int64")]))
    return int(max((ends - begins).max(), 0))
