"""The lanes of several ranks on one axis of time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.lane_set import MAX_LANES, Lane, LaneSet
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.model.columns import Integers


class JointLanes(LaneSet):
    """Each rank's lanes below those of the rank before, and its items after that one's. `clock` is a `shared_clock`.

    Ranks that no collective joins with the first stay on their own clock, if by that they ran at the same time. If
    not, they are moved to begin with it.

    Attributes
    ----------
    on_own_clock, moved_to_the_start
        The ranks of those two sorts.
    error_ns, moved_ns, is_assumed
        Among the ranks that are aligned: the greatest error of the `clock`, which is NaN if no two are, how far apart
        their own clocks were, and whether that rests on order alone.
    """

    def __init__(self, of_ranks: Mapping[int, Lanes], clock: pd.DataFrame) -> None:
        self._parts = list(of_ranks.values())
        self._ranks = list(of_ranks)
        self.on_own_clock: list[int] = []
        self.moved_to_the_start: list[int] = []
        origins = self._origins(clock.loc[self._ranks])
        self.origin_ns = int(origins.min())
        offsets = (origins - self.origin_ns).tolist()
        self._first_items = np.cumsum([0, *(len(part.start) for part in self._parts)])

        self.start = np.concatenate([part.start + offset for part, offset in zip(self._parts, offsets, strict=True)])
        self.end = np.concatenate([part.end + offset for part, offset in zip(self._parts, offsets, strict=True)])
        self.name_codes, self.names = _joined([(part.name_codes, part.names) for part in self._parts])
        self.kind_codes, self.kinds = _joined([(part.kind_codes, part.kinds) for part in self._parts])
        self.step_ids = self._parts[0].step_ids
        self.step_starts = self._parts[0].step_starts + offsets[0]

        lanes = [lane for position, offset in enumerate(offsets) for lane in self._lanes_of(position, offset)]
        self._show(lanes, sum(len(part.lanes) + part.hidden_lanes for part in self._parts) - len(lanes))

    def _origins(self, clock: pd.DataFrame) -> pd.Series:
        """Return the instant on the shared axis at which each rank's own lanes begin."""
        origins = clock["shift_ns"] + [part.origin_ns for part in self._parts]
        ends = origins + [part.length_ns for part in self._parts]
        is_aligned = clock["leader"] == clock["leader"].iloc[0]
        self.error_ns = float(clock["error_ns"][is_aligned].max()) if is_aligned.sum() > 1 else np.nan
        self.moved_ns = int(np.ptp(clock["shift_ns"][is_aligned].to_numpy()))
        self.is_assumed = bool(clock["is_assumed"][is_aligned].any())
        begin, end = origins[is_aligned].min(), ends[is_aligned].max()
        for _, joined in clock[~is_aligned].groupby("leader"):
            ranks = joined.index.tolist()
            if origins[ranks].min() < end and ends[ranks].max() > begin:
                self.on_own_clock += ranks
            else:
                self.moved_to_the_start += ranks
                origins[ranks] += begin - origins[ranks].min()
        return origins

    def _lanes_of(self, position: int, offset: int) -> list[Lane]:
        """Return a rank's share of the lanes. Where it has more, those with the least work are left out."""
        lanes = self._parts[position].lanes
        by_worth = sorted(range(len(lanes)), key=lambda number: _worth(lanes[number]), reverse=True)
        kept = [lanes[number] for number in sorted(by_worth[: MAX_LANES // len(self._parts)])]
        return [
            replace(
                lane,
                section=f"Rank {self._ranks[position]}, {lane.section}",
                items=lane.items + self._first_items[position],
                start=lane.start + offset,
                end=lane.end + offset,
            )
            for lane in kept
        ]

    def links(self, item: int) -> tuple[list[tuple[int, int]], int]:
        """Return the pairs of a launch and its kernel on the item's own rank, and how many there are in all."""
        position = self._position_of(item)
        first = int(self._first_items[position])
        pairs, count = self._parts[position].links(item - first)
        moved = [(launch + first, kernel + first) for launch, kernel in pairs]
        return [pair for pair in moved if self.lane_of[list(pair)].min() >= 0], count

    def describe(self, item: int) -> dict[str, object]:
        """Return an item's rank, and what that knows of it."""
        position = self._position_of(item)
        facts = self._parts[position].describe(item - int(self._first_items[position]))
        return {"rank": self._ranks[position], **facts}

    def _position_of(self, item: int) -> int:
        return int(self._first_items.searchsorted(item, side="right")) - 1


def _worth(lane: Lane) -> tuple[bool, int]:
    return lane.kind == "communication", int(lane.busy[-1])


def _joined(coded: list[tuple[Integers, list[str]]]) -> tuple[Integers, list[str]]:
    """Return several arrays of codes, each into its own list of texts, as one array into one list."""
    texts = pd.Index(list(dict.fromkeys(text for _, own in coded for text in own)), dtype=object)
    return np.concatenate([texts.get_indexer(own)[codes] for codes, own in coded]), texts.tolist()
