"""One device's segments laid end to end, the largest first, and cut into rows as a text is into lines."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers

STATES = ("allocated", "pending", "free")
_COLUMNS = 1024
_FEWEST_ROWS = 8
_MOST_ROWS = 32
# A segment or a block of fewer cells would be hidden by the mark of its start.
_FEWEST_CELLS = 4


@dataclass(frozen=True, kw_only=True)
class SegmentMap:
    """What a picture of the segments shows. Places are in bytes from the start of the first segment.

    Attributes
    ----------
    shares
        For each row and each cell of it, the share that is in each of `STATES`. Past the last segment all are 0.
    segment_starts, block_starts
        Where those begin that are wide enough to mark. The last of the former is the end of all.
    largest_free
        Where the largest free block begins and ends, if any is free.
    state_bytes
        The total in each of `STATES`.
    """

    row_bytes: int
    shares: np.ndarray
    segment_starts: Integers
    block_starts: Integers
    largest_free: tuple[int, int] | None
    state_bytes: dict[str, int]


def segment_map(blocks: pd.DataFrame) -> SegmentMap:
    """Lay out the `segment_blocks` of one device, which has some. Of segments of one size, the fullest come first."""
    segment, size = blocks["segment"], blocks["size_bytes"].astype("int64")
    blocks = blocks.assign(
        segment_bytes=size.groupby(segment).transform("sum"),
        free_bytes=size.where(blocks["state"] == "free", 0).groupby(segment).transform("sum"),
    ).sort_values(["segment_bytes", "free_bytes", "segment", "address"], ascending=[False, True, True, True])
    sizes = blocks["size_bytes"].to_numpy("int64")
    edges = np.append(0, sizes.cumsum())
    in_state = {state: sizes * blocks["state"].isin([state]).to_numpy(bool) for state in STATES}
    is_first = ~blocks["segment"].duplicated().to_numpy()

    most_rows = min(max(math.sqrt(is_first.sum()), _FEWEST_ROWS), _MOST_ROWS)
    row_bytes = 2 ** round(math.log2(max(edges[-1] / most_rows, _COLUMNS)))
    cell_bytes = row_bytes // _COLUMNS
    cells = cell_bytes * np.arange(math.ceil(edges[-1] / row_bytes) * _COLUMNS + 1)
    covered = [np.diff(np.interp(cells, edges, np.append(0, each.cumsum()))) for each in in_state.values()]

    wide_bytes = _FEWEST_CELLS * cell_bytes
    begins_a_wide_segment = is_first & (blocks["segment_bytes"].to_numpy() >= wide_bytes)
    largest = in_state["free"].argmax()
    return SegmentMap(
        row_bytes=row_bytes,
        shares=np.stack(covered, axis=1).reshape(-1, _COLUMNS, len(STATES)) / cell_bytes,
        segment_starts=np.append(edges[:-1][begins_a_wide_segment], edges[-1]),
        block_starts=edges[:-1][~is_first & (sizes >= wide_bytes)],
        largest_free=(int(edges[largest]), int(edges[largest + 1])) if in_state["free"].any() else None,
        state_bytes={state: int(each.sum()) for state, each in in_state.items()},
    )
