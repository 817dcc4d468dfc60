"""A timeline as lanes in which nothing overlaps, and what any stretch of them looks like at a given width.

A frame costs a few binary searches for each pixel and lane, however many events there are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.timelines import spans

MAX_LANES = 120
# Up to this many items of a lane are given one by one. Beyond it, only those that are some pixels wide.
_FEW = 300
_WIDE_PIXELS = 3
_MAX_LINKS = 200
_HOST_ROWS = {"modules": ["module"], "Python": ["python"], "operators": ["range", "operator"], "runtime": ["runtime"]}


@dataclass(frozen=True)
class Lane:
    """`items` are numbered as in `Lanes`, in order of time. `busy` sums their lengths before each, and then in all."""

    section: str
    label: str
    kind: str
    items: Integers
    start: Integers
    end: Integers
    busy: Integers


@dataclass(frozen=True)
class Strip:
    """One lane in a frame: items to draw singly, and for a crowded lane each pixel's busy share and its matches."""

    count: int
    items: Integers
    shares: npt.NDArray[np.float64] | None = None
    matched: npt.NDArray[np.bool_] | None = None


class Lanes:
    """Items are the host's events and then the kernels. Times are nanoseconds since the first but Python's calls."""

    def __init__(self, analyses: Analyses, *, python: bool) -> None:
        self._analyses = analyses
        events, kernels, launches = analyses.timed()
        self._events, self._kernels = events, kernels.iloc[: 0 if not analyses.backend.has_device else None]
        self._launcher = np.full(len(self._kernels), -1)
        if len(self._kernels):
            self._launcher[launches["kernel"].to_numpy("int64")] = launches["event"].to_numpy("int64")
        start, end = map(np.concatenate, zip(spans(events), spans(self._kernels), strict=True))
        self.name_codes, names = pd.factorize(pd.concat([events["name"], self._kernels["name"]]).fillna(""))
        self.kind_codes, kinds = pd.factorize(pd.concat([events["kind"], self._kernels["kind"]]))
        self.names, self.kinds = names.tolist(), kinds.tolist()

        groups = [*self._host_groups(python=python), *self._device_groups()]
        beside_python = ~np.isin(self.kind_codes, self._codes(["python"]))  # So that showing those moves nothing
        origin = (start[beside_python] if beside_python.any() else start).min()
        self.start, self.end = start - origin, end - origin
        lanes = [lane for group in groups for lane in self._layered(*group)]
        # The device's lanes come last, and are the last to be given up.
        on_host = sum(lane.items[0] < len(events) for lane in lanes)
        self.lanes = [*lanes[:on_host][: max(MAX_LANES - len(lanes) + on_host, MAX_LANES // 2)], *lanes[on_host:]]
        del self.lanes[MAX_LANES:]
        self.hidden_lanes = len(lanes) - len(self.lanes)
        self.length_ns = max([1, *(int(lane.end[-1]) for lane in self.lanes)])
        self.lane_of = np.full(len(start), -1, "int16")
        for number, lane in enumerate(self.lanes):
            self.lane_of[lane.items] = number
        starts = analyses.step_starts().sort_values() if len(kernels) else pd.Series(dtype="int64")
        self.step_ids, self.step_starts = starts.index.to_numpy("int64"), starts.to_numpy("int64") - origin
        self._found: tuple[str, npt.NDArray[np.bool_], list[Integers]] | None = None

    def _host_groups(self, *, python: bool) -> Iterator[tuple[str, str, Integers]]:
        events = self._events
        kinds = self.kind_codes[: len(events)]
        threads = events.groupby(["process", "thread"], sort=False).indices
        stepping = np.isin(kinds, self._codes(["step"]))
        for (_, thread), rows in sorted(threads.items(), key=lambda each: (not stepping[each[1]].any(), each[1][0])):
            for label, wanted in {"steps": ["step"], **_HOST_ROWS}.items():
                if (python or label != "Python") and len(chosen := rows[np.isin(kinds[rows], self._codes(wanted))]):
                    yield f"Thread {thread}", label, chosen

    def _codes(self, kinds: list[str]) -> list[int]:
        return [code for code, kind in enumerate(self.kinds) if kind in kinds]

    def _device_groups(self) -> Iterator[tuple[str, str, Integers]]:
        kernels = self._kernels
        keys = [kernels["device"].fillna(-1), kernels["kind"] == "communication", kernels["stream"].fillna(-1)]
        for (device, talks, stream), rows in sorted(kernels.groupby(keys).indices.items()):
            label = "communication" if talks else f"stream {stream}" if stream >= 0 else "kernels"
            yield "Device" + f" {device}" * bool(device >= 0), label, rows + len(self._events)

    def _layered(self, section: str, label: str, rows: Integers) -> Iterator[Lane]:
        rows = rows[np.lexsort((-self.end[rows], self.start[rows]))]
        layer = intervals.layers(self.start[rows], self.end[rows])
        order = np.argsort(layer, kind="stable")
        for items in np.split(rows[order], np.flatnonzero(np.diff(layer[order])) + 1):
            start, end = self.start[items], self.end[items]
            kind = self.kinds[np.bincount(self.kind_codes[items]).argmax()]
            yield Lane(section, label, kind, items, start, end, np.append(0, np.cumsum(end - start)))

    def frame(self, start: float, end: float, width: int, query: str = "") -> list[Strip]:
        edges = np.rint(np.linspace(start, end, width + 1)).astype("int64")
        matches = self._search(query)[2] if query else [None] * len(self.lanes)
        return [_strip(lane, edges, before) for lane, before in zip(self.lanes, matches, strict=True)]

    def _search(self, query: str) -> tuple[str, npt.NDArray[np.bool_], list[Integers]]:
        """Which shown items match, and for each lane the number of matches before each of its items."""
        if self._found is None or self._found[0] != query:
            named = np.array([query.casefold() in name for name in self._folded_names], bool)
            hits = named[self.name_codes] & (self.lane_of >= 0)
            self._found = query, hits, [np.append(0, np.cumsum(hits[lane.items])) for lane in self.lanes]
        return self._found

    @cached_property
    def _folded_names(self) -> list[str]:
        return [name.casefold() for name in self.names]

    def matching(self, query: str) -> npt.NDArray[np.bool_]:
        return self._search(query)[1]

    def next_match(self, query: str, after: int | None) -> int | None:
        """The first match in time, or the one that follows the item `after`."""
        hits = np.flatnonzero(self.matching(query))
        if after is not None:
            since = self.start[hits] - self.start[after]
            hits = later if len(later := hits[(since > 0) | ((since == 0) & (hits > after))]) else hits
        return int(hits[self.start[hits].argmin()]) if len(hits) else None

    def at(self, lane: int, time: float, reach: float) -> int | None:
        """The item of a lane at a time, or else the nearest within `reach`."""
        row = self.lanes[lane]
        near = np.clip(np.searchsorted(row.start, time, side="right") + np.array([-1, 0]), 0, len(row.items) - 1)
        distance = np.maximum(np.maximum(row.start[near] - time, time - row.end[near]), 0)
        return int(row.items[near[distance.argmin()]]) if distance.min() <= reach else None

    def links(self, item: int) -> tuple[list[tuple[int, int]], int]:
        """Pairs of a launch and its kernel, and their full number: a kernel's own, or all those within an event."""
        offset = len(self._events)
        if item >= offset:
            kernels = np.array([item - offset])[self._launcher[[item - offset]] >= 0]
        else:
            kernels = np.flatnonzero(self._launcher >= 0)
            callers = self._launcher[kernels]
            kernels = kernels[(self.start[callers] >= self.start[item]) & (self.end[callers] <= self.end[item])]
            thread = self._events["thread"].array
            kernels = kernels[np.asarray(thread.take(self._launcher[kernels]) == thread[item], bool)]
        pairs = [(int(self._launcher[kernel]), int(kernel) + offset) for kernel in kernels[:_MAX_LINKS]]
        return [pair for pair in pairs if self.lane_of[list(pair)].min() >= 0], len(kernels)

    def describe(self, item: int) -> dict[str, object]:
        """What is known of an item besides its name and times."""
        offset = len(self._events)
        if item < offset:
            event, facts = item, {"input shapes": self._events["input_shapes"].iloc[item]}
            facts["kernels launched"] = self.links(item)[1] or None
        else:
            row, event = self._kernels.iloc[item - offset], self._launcher[item - offset]
            facts = {name.replace("_", " "): row[name] for name in ("type", "step", "core", "input_shapes")}
        if event >= 0:
            cause = self._analyses.described.iloc[event]
            facts |= {"launched by": cause["operator"]} if item >= offset else {}
            facts |= {"module": cause["module"], "phase": cause["phase"], "source": cause["source"]}
        return {name: value for name, value in facts.items() if pd.notna(value) and value != "other"}


def _strip(lane: Lane, edges: Integers, matches_before: Integers | None) -> Strip:
    first, last = np.searchsorted(lane.end, edges[0]), np.searchsorted(lane.start, edges[-1], side="right")
    if last - first <= _FEW:
        return Strip(int(max(last - first, 0)), lane.items[first:last])
    begun = np.searchsorted(lane.start, edges, side="right")
    running = np.where(begun > 0, np.maximum(lane.end[begun - 1] - edges, 0), 0)
    shares = np.diff(lane.busy[begun] - running) / np.maximum(np.diff(edges), 1)
    seen = np.unique(begun[running > 0]) - 1
    wide = seen[lane.end[seen] - lane.start[seen] >= _WIDE_PIXELS * (edges[-1] - edges[0]) / (len(edges) - 1)]
    matched = (
        None if matches_before is None else matches_before[begun[1:]] > matches_before[(begun - (running > 0))[:-1]]
    )
    return Strip(int(last - first), lane.items[wide], shares, matched)
