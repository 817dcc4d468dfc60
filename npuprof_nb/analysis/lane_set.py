"""A timeline as lanes in which nothing overlaps, and what any stretch of them looks like at a given width.

A frame costs a few binary searches for each pixel and lane, however many events there are.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

from npuprof_nb.model.columns import Integers

MAX_LANES = 120
# Up to this many items of a lane are given one by one. Beyond it, only those that are some pixels wide.
_FEW = 300
_WIDE_PIXELS = 3


@dataclass(frozen=True)
class Lane:
    """One row of a timeline.

    Attributes
    ----------
    section, label
        The thread or device, and what of it the lane shows.
    kind
        The most common kind among its items.
    is_numbered
        Whether its items are steps or layers, whose names end in their numbers.
    items, start, end
        Its items in order of time, numbered as in `LaneSet`, and their times.
    busy
        The sum of the items' lengths before each item, and then that of all.
    """

    section: str
    label: str
    kind: str
    is_numbered: bool
    items: Integers
    start: Integers
    end: Integers
    busy: Integers


@dataclass(frozen=True)
class Strip:
    """One lane in a frame.

    Attributes
    ----------
    count
        The number of the lane's items in the frame.
    items
        Those to draw singly.
    shares, matched
        For a crowded lane: the share of each pixel that is busy, and in a search whether each pixel holds a match.
    """

    count: int
    items: Integers
    shares: npt.NDArray[np.float64] | None = None
    matched: npt.NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class _Search:
    """Which shown items match a query, and for each lane the number of matches before each of its items."""

    query: str
    is_match: npt.NDArray[np.bool_]
    matches_before: list[Integers]


class LaneSet(ABC):
    """The lanes of a timeline, to draw and to search. An item is a number, and times are nanoseconds from its start.

    Attributes
    ----------
    lanes, hidden_lanes
        The lanes to draw, at most `MAX_LANES`, and how many more there would be.
    origin_ns, length_ns
        The instant from which times are counted, and when the last of the lanes' items ends.
    start, end, lane_of
        Each item's times, and its position in `lanes`, which is -1 if it is not shown.
    names, name_codes, kinds, kind_codes
        The distinct names and kinds, and each item's position in those lists.
    step_ids, step_starts
        The steps in order of time, and when each began.
    """

    lanes: list[Lane]
    hidden_lanes: int
    origin_ns: int
    length_ns: int
    start: Integers
    end: Integers
    lane_of: npt.NDArray[np.int16]
    names: list[str]
    name_codes: Integers
    kinds: list[str]
    kind_codes: Integers
    step_ids: Integers
    step_starts: Integers
    _last_search: _Search | None = None

    @abstractmethod
    def links(self, item: int) -> tuple[list[tuple[int, int]], int]:
        """Return the pairs of a launch and its kernel to draw for an item, and how many there are in all."""

    @abstractmethod
    def describe(self, item: int) -> dict[str, object]:
        """Return what is known of an item besides its name and times, by the words to show it under."""

    def _show(self, lanes: list[Lane], hidden_lanes: int) -> None:
        """Take these as the lanes to draw."""
        self.lanes = lanes
        self.hidden_lanes = hidden_lanes
        self.length_ns = max([1, *(int(lane.end[-1]) for lane in lanes)])
        self.lane_of = np.full(len(self.start), -1, "int16")
        for number, lane in enumerate(lanes):
            self.lane_of[lane.items] = number

    def frame(self, start: float, end: float, width: int, query: str = "") -> list[Strip]:
        """Return a strip of each lane, for the time from `start` to `end` drawn `width` pixels wide."""
        edges = np.rint(np.linspace(start, end, width + 1)).astype("int64")
        if not query:
            return [_strip(lane, edges, None) for lane in self.lanes]
        matches_before = self._search(query).matches_before
        return [_strip(lane, edges, counts) for lane, counts in zip(self.lanes, matches_before, strict=True)]

    def _search(self, query: str) -> _Search:
        """Return the matches of a query. Those of the last query are kept, since every frame asks again."""
        if self._last_search is None or self._last_search.query != query:
            name_matches = np.array([query.casefold() in name for name in self._folded_names], bool)
            is_match = name_matches[self.name_codes] & (self.lane_of >= 0)
            self._last_search = _Search(query, is_match, [totals_before(is_match[lane.items]) for lane in self.lanes])
        return self._last_search

    @cached_property
    def _folded_names(self) -> list[str]:
        return [name.casefold() for name in self.names]

    def matching(self, query: str) -> npt.NDArray[np.bool_]:
        """Return for each item whether it is shown and has `query` in its name, in any case."""
        return self._search(query).is_match

    def next_match(self, query: str, after: int | None, *, backwards: bool = False) -> int | None:
        """Return the match that follows the item `after` in time, or precedes it. Past the last, it begins again."""
        matches = np.flatnonzero(self.matching(query))
        direction = -1 if backwards else 1
        if after is not None:
            delay = direction * (self.start[matches] - self.start[after])
            follows = (delay > 0) | ((delay == 0) & (direction * (matches - after) > 0))
            if follows.any():
                matches = matches[follows]
        if not len(matches):
            return None
        matches = matches[::direction]
        return int(matches[(direction * self.start[matches]).argmin()])

    def spanning(self, start: int, end: int) -> int | None:
        """Return the last of the shown items that have just these times, to the nanosecond, or None."""
        found = np.flatnonzero((self.start == start) & (np.abs(self.end - end) <= 1) & (self.lane_of >= 0))
        if not len(found):
            return None
        return int(found[-1])

    def at(self, lane: int, time: float, reach: float) -> int | None:
        """Return the item of a lane at a time, or else the nearest within `reach`, or None."""
        row = self.lanes[lane]
        next_to_start = np.searchsorted(row.start, time, side="right")
        neighbours = np.clip([next_to_start - 1, next_to_start], 0, len(row.items) - 1)
        distance = np.maximum(row.start[neighbours] - time, time - row.end[neighbours]).clip(min=0)
        if distance.min() <= reach:
            return int(row.items[neighbours[distance.argmin()]])
        return None


def totals_before(amounts: Integers | npt.NDArray[np.bool_]) -> Integers:
    """Return the sum of the amounts before each one, and then that of all."""
    return np.append(0, np.cumsum(amounts))


def _strip(lane: Lane, edges: Integers, matches_before: Integers | None) -> Strip:
    """Return what a lane looks like in the pixels between these edges."""
    first = np.searchsorted(lane.end, edges[0])
    stop = np.searchsorted(lane.start, edges[-1], side="right")
    count = int(max(stop - first, 0))
    if count <= _FEW:
        return Strip(count, lane.items[first:stop])

    # For each edge: how many items have begun, and how long the last of them still runs.
    begun = np.searchsorted(lane.start, edges, side="right")
    remaining = np.where(begun > 0, np.maximum(lane.end[begun - 1] - edges, 0), 0)
    is_running = remaining > 0
    busy_before = lane.busy[begun] - remaining
    shares = np.diff(busy_before) / np.maximum(np.diff(edges), 1)

    on_an_edge = np.unique(begun[is_running]) - 1
    wide_ns = _WIDE_PIXELS * (edges[-1] - edges[0]) / (len(edges) - 1)
    wide = on_an_edge[lane.end[on_an_edge] - lane.start[on_an_edge] >= wide_ns]

    matched = None
    if matches_before is not None:
        ended = begun - is_running
        matched = matches_before[begun[1:]] > matches_before[ended[:-1]]
    return Strip(count, lane.items[wide], shares, matched)
