"""The lanes of one profile: which of its events and kernels go where, and what is known of each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.lane_set import MAX_LANES, Lane, LaneSet, totals_before
from npuprof_nb.analysis.model_lanes import FACTS, LABELS, steps_and_layers
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.text_codes import text_codes
from npuprof_nb.model.timelines import StreamGroup, spans, stream_groups

_MAX_LINKS = 200
# The label of each group of a thread's lanes, and the kinds of event in it
_HOST_LABELS = {
    "steps": ["step"],
    "modules": ["module"],
    "Python": ["python"],
    "operators": ["range", "operator"],
    "runtime": ["runtime"],
}


@dataclass(frozen=True)
class _Group:
    """Items that are shown under one label, in as many lanes as their overlaps need."""

    section: str
    label: str
    items: Integers


class Lanes(LaneSet):
    """The timeline of a profile. The host has lanes only if `host` is true, and its Python calls if `python` is.

    An item is a number: the host's events come first, then the kernels, and then the steps and layers. Times are
    nanoseconds since the start of the first event or kernel that is not a Python call, so that showing those moves
    nothing. A step that reaches beyond them all is cut to fit.
    """

    def __init__(self, analyses: Analyses, *, python: bool, host: bool = True) -> None:
        events, kernels, launches = analyses.timeline_tables()
        has_kernels = len(kernels) > 0
        if not analyses.backend.has_device:
            kernels = kernels.iloc[:0]  # They are the operators, which the events already show.
        self._analyses = analyses
        self._events = events
        self._kernels = kernels
        self._first_kernel = len(events)
        self._stretches = steps_and_layers(analyses)
        self._first_stretch = len(events) + len(kernels)
        self._launcher = np.full(len(kernels), -1)
        if len(kernels):
            self._launcher[launches["kernel"].to_numpy("int64")] = launches["event"].to_numpy("int64")

        tables = [table for table in (events, kernels, self._stretches) if len(table)]
        self.name_codes, self.names = _joined_codes([table["name"] for table in tables])
        self.kind_codes, self.kinds = _joined_codes([table["kind"] for table in tables])

        start, end = _spans_of_items(events, kernels)
        origin = self._origin(start)
        self.origin_ns = int(origin)
        stretch_start, stretch_end = (times.clip(origin, end.max()) for times in spans(self._stretches))
        self.start = np.concatenate([start, stretch_start]) - origin
        self.end = np.concatenate([end, stretch_end]) - origin

        on_host = []
        if host:
            on_host = [lane for group in self._host_groups(python=python) for lane in self._lanes_of(group)]
        on_device = [lane for group in self._device_groups() for lane in self._lanes_of(group)]
        shown = _within_limit(on_host, on_device)
        self._show(shown, hidden_lanes=len(on_host) + len(on_device) - len(shown))

        step_starts = pd.Series(dtype="int64")
        if has_kernels:
            step_starts = analyses.step_starts().sort_values()
        self.step_ids = step_starts.index.to_numpy("int64")
        self.step_starts = step_starts.to_numpy("int64") - origin

    @property
    def lane_of_kernels(self) -> Integers:
        """The part of `lane_of` that is the kernels'. On the CPU it is empty."""
        return self.lane_of[self._first_kernel : self._first_stretch].astype("int64")

    def _is_among(self, kinds: list[str]) -> npt.NDArray[np.bool_]:
        """Tell for each code of a kind whether it is one of these."""
        return np.array([kind in kinds for kind in self.kinds], bool)

    def _origin(self, start: Integers) -> int:
        """Return the first start of an event or a kernel. Python's calls count only if there is nothing else."""
        is_python = self._is_among(["python"])[self.kind_codes[: len(start)]]
        if is_python.all():
            return start.min()
        return start[~is_python].min()

    def _host_groups(self, *, python: bool) -> Iterator[_Group]:
        """Yield the events of each thread by label. Threads that mark steps come first, and then the earliest."""
        is_step = self._is_among(["step"])[self.kind_codes]
        threads = self._events.groupby(["process", "thread"], sort=False).indices
        position = {key: (not is_step[rows].any(), rows[0]) for key, rows in threads.items()}
        for process, thread in sorted(threads, key=lambda key: position[key]):
            rows = threads[process, thread]
            kind_codes = self.kind_codes[rows]
            for label, kinds in _HOST_LABELS.items():
                if label == "Python" and not python:
                    continue
                items = rows[self._is_among(kinds)[kind_codes]]
                if len(items):
                    yield _Group(f"Thread {thread}", label, items)

    def _device_groups(self) -> Iterator[_Group]:
        """Yield each device's steps and layers, and then its streams. On the CPU there are no streams."""
        if not self._analyses.backend.has_device:
            yield from self._stretch_groups("Model", np.ones(len(self._stretches), bool))
        devices = self._stretches["device"].to_numpy("int64", na_value=-1)
        for device, streams in groupby(stream_groups(self._kernels), lambda kernels: kernels.device):
            for number, kernels in enumerate(streams):
                if number == 0:
                    yield from self._stretch_groups(kernels.device_title, devices == (-1 if device is None else device))
                yield _Group(kernels.device_title, _stream_label(kernels), kernels.rows + self._first_kernel)

    def _stretch_groups(self, section: str, is_chosen: npt.NDArray[np.bool_]) -> Iterator[_Group]:
        """Yield the steps and the layers among the chosen stretches, as far as they last at all."""
        lasts = (self.end > self.start)[self._first_stretch :]
        for label in LABELS:
            rows = np.flatnonzero(is_chosen & lasts & (self._stretches["label"] == label).to_numpy(bool))
            if len(rows):
                yield _Group(section, label, rows + self._first_stretch)

    def _lanes_of(self, group: _Group) -> Iterator[Lane]:
        """Yield a group's items as lanes in which nothing overlaps, outermost first."""
        in_order = intervals.outermost_first(group.items, self.start, self.end)
        layer = intervals.layers(self.start[in_order], self.end[in_order])
        for items in intervals.split_by_layer(in_order, layer):
            start, end = self.start[items], self.end[items]
            most_common_kind = self.kinds[np.bincount(self.kind_codes[items]).argmax()]
            is_numbered = bool(items[0] >= self._first_stretch)
            busy = totals_before(end - start)
            yield Lane(group.section, group.label, most_common_kind, is_numbered, items, start, end, busy)

    def links(self, item: int) -> tuple[list[tuple[int, int]], int]:
        """Return the pairs of a launch and its kernel to draw for an item, and how many there are in all.

        A kernel has its own launch, and an event has all those within it.
        """
        kernels = self._kernels_linked_to(item)
        pairs = [(int(self._launcher[kernel]), int(kernel) + self._first_kernel) for kernel in kernels[:_MAX_LINKS]]
        shown = [(launch, kernel) for launch, kernel in pairs if min(self.lane_of[launch], self.lane_of[kernel]) >= 0]
        return shown, len(kernels)

    def _kernels_linked_to(self, item: int) -> Integers:
        """Return rows of the kernels: the item's own if its launch is known, or those that an event launched."""
        if item >= self._first_stretch:
            return np.zeros(0, "int64")
        if item >= self._first_kernel:
            own = np.array([item - self._first_kernel])
            return own[self._launcher[own] >= 0]
        kernels = np.flatnonzero(self._launcher >= 0)
        launchers = self._launcher[kernels]
        is_within = (self.start[launchers] >= self.start[item]) & (self.end[launchers] <= self.end[item])
        threads = self._events[["process", "thread"]]
        is_on_its_thread = (threads.take(launchers[is_within]) == threads.iloc[item]).all(axis=1).to_numpy(bool)
        return kernels[is_within][is_on_its_thread]

    def describe(self, item: int) -> dict[str, object]:
        """Return what is known of an item besides its name and times, by the words to show it under."""
        if item < self._first_kernel:
            facts = self._facts_of_event(item)
        elif item < self._first_stretch:
            facts = self._facts_of_kernel(item - self._first_kernel)
        else:
            facts = {name: self._stretches[name].iloc[item - self._first_stretch] for name in FACTS}
        return {name: value for name, value in facts.items() if pd.notna(value) and value != "other"}

    def _facts_of_event(self, event: int) -> dict[str, object]:
        _, launched = self.links(event)
        return {
            "input shapes": self._events["input_shapes"].iloc[event],
            "kernels launched": launched or None,
            **_place_in_the_program(self._analyses.event_descriptions.iloc[event]),
        }

    def _facts_of_kernel(self, kernel: int) -> dict[str, object]:
        row = self._kernels.iloc[kernel]
        step = self._analyses.basis.step_of(self._kernels.iloc[[kernel]]).iloc[0]
        facts = {"type": row["type"], "step": step, "core": row["core"], "input shapes": row["input_shapes"]}
        if self._launcher[kernel] >= 0:
            launcher = self._analyses.event_descriptions.iloc[self._launcher[kernel]]
            facts["launched by"] = launcher["operator"]
            facts |= _place_in_the_program(launcher)
        return facts


def _joined_codes(columns: list[pd.Series]) -> tuple[Integers, list[str]]:
    """Return each row's position in a list of the distinct texts of all these columns, and that list. NA is empty."""
    position_of: dict[str, int] = {}
    parts = []
    for column in columns:
        codes, distinct = text_codes(column)
        texts = [*distinct.tolist(), ""] if column.hasnans else distinct.tolist()
        positions = [position_of.setdefault(text, len(position_of)) for text in texts]
        parts.append(np.array(positions, "int64")[codes])
    return np.concatenate(parts), list(position_of)


def _spans_of_items(events: pd.DataFrame, kernels: pd.DataFrame) -> tuple[Integers, Integers]:
    event_start, event_end = spans(events)
    kernel_start, kernel_end = spans(kernels)
    return np.concatenate([event_start, kernel_start]), np.concatenate([event_end, kernel_end])


def _stream_label(kernels: StreamGroup) -> str:
    if kernels.is_communication:
        return "communication"
    if kernels.stream is None:
        return "kernels"
    return f"stream {kernels.stream}"


def _within_limit(on_host: list[Lane], on_device: list[Lane]) -> list[Lane]:
    """Return at most `MAX_LANES`, the device's last. The host's are given up first, but may keep half the room."""
    room_for_host = max(MAX_LANES - len(on_device), MAX_LANES // 2)
    return (on_host[:room_for_host] + on_device)[:MAX_LANES]


def _place_in_the_program(described_event: pd.Series) -> dict[str, object]:
    return {name: described_event[name] for name in ("module", "phase", "source")}
