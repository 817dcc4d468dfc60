"""The device's side of the graph: each kernel's place in a lane of kernels that run one after the other."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Flags, Integers, distinct_rows
from npuprof_nb.model.intervals import starts_a_run
from npuprof_nb.model.timelines import INCLUSIVE, require_start_times, spans

NO_TASK = -1
# Rounded times, and a kernel that is started as the one before winds down, overlap by up to this.
_SLIGHT_OVERLAP_NS = 2000
# Kernels that run side by side on what seems one stream are spread over up to this many more lanes.
_MOST_EXTRA_LANES = 8
# Kernels that start long before the one before ends run beside it. Long is this share of the shorter of the two.
_BESIDE_SHARE = 0.5


@dataclass(frozen=True)
class Streams:
    """The tasks of all devices, sorted by lane and time. Those of a lane do not overlap.

    A task is a kernel, a collective or a copy. `row` is its row among the kernels, of which there are `rows`.
    """

    rows: int
    row: Integers
    lane: Integers
    device: Integers
    start: Integers
    end: Integers
    communicates: Flags

    @classmethod
    def of(cls, kernels: pd.DataFrame, is_task: Flags, first_lane: int) -> Streams:
        """Put these kernels into lanes, which are numbered from `first_lane`."""
        columns = ["device", "stream", "kind", "start_ns", "duration_us", INCLUSIVE]
        tasks = require_start_times(kernels.filter(columns)[is_task])
        start, end = spans(tasks)
        communicates = tasks["kind"].isin(["communication"])
        # CANN gives collectives no stream, and at Level0 no kernel has one.
        lane, _ = distinct_rows([tasks["device"], tasks["stream"], communicates & tasks["stream"].isna()])
        order, lane = _without_overlaps(lane, start, end)
        start, end = start[order], end[order]
        reach = _reach_before(lane, end)
        return cls(
            rows=len(kernels),
            row=np.flatnonzero(is_task)[order],
            lane=first_lane + np.cumsum(starts_a_run(lane)) - 1,
            device=tasks["device"].to_numpy("int64", na_value=UNKNOWN)[order],
            start=np.maximum(start, reach),
            end=np.maximum(end, reach),
            communicates=communicates.to_numpy(bool)[order],
        )

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def task_of_row(self) -> Integers:
        """For each row of the kernels its task, or NO_TASK. One more NO_TASK follows, for the row -1."""
        task = np.full(self.rows + 1, NO_TASK)
        task[self.row] = np.arange(len(self))
        return task

    @cached_property
    def is_first(self) -> Flags:
        """Which tasks are the first of their lane."""
        return starts_a_run(self.lane)

    @cached_property
    def free_since(self) -> Integers:
        """When the task before each one ended. For the first of a lane that is before all time."""
        return _reach_before(self.lane, self.end)

    @cached_property
    def lanes(self) -> list[Integers]:
        """The tasks of each lane."""
        if not len(self):
            return []
        return np.split(np.arange(len(self)), np.flatnonzero(self.is_first)[1:])

    def ends(self, task: Integers) -> tuple[Integers, Integers]:
        """Return the lanes and the ends of some tasks, as the source of edges."""
        return self.lane[task], self.end[task]

    def starts(self, task: Integers) -> tuple[Integers, Integers]:
        """Return the lanes and the starts of some tasks, as the target of edges."""
        return self.lane[task], self.start[task]

    def last_to_end(self, instants: Integers, among: Integers | None = None) -> Integers:
        """Return for each instant the last task to have ended by then, of all or `among` some, or NO_TASK."""
        if among is None:
            among = np.arange(len(self))
        by_end = among[np.argsort(self.end[among], kind="stable")]
        return np.append(by_end, NO_TASK)[np.searchsorted(self.end[by_end], instants, side="right") - 1]

    def idle_before(self) -> Integers:
        """Return for how long each task's device had been idle when it started. For its first that is 0."""
        idle_ns = np.zeros(len(self), "int64")
        for device in np.unique(self.device[self.is_first]):
            tasks = np.flatnonzero(self.device == device)
            tasks = tasks[np.argsort(self.start[tasks], kind="stable")]
            idle_ns[tasks[1:]], _ = intervals.gaps(self.start[tasks], self.end[tasks])
        return idle_ns


def _reach_before(lane: Integers, end: Integers) -> Integers:
    """Return the latest end of the tasks before each one in its lane."""
    reach = pd.Series(end).groupby(lane, sort=False).cummax().to_numpy()
    before_all_time = np.iinfo("int64").min // 2
    return np.where(starts_a_run(lane), before_all_time, np.roll(reach, 1))


def _without_overlaps(lane: Integers, start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """Return the order of the tasks by lane and time, and their lanes in it. Those beside another get new lanes."""
    lane = lane * (_MOST_EXTRA_LANES + 1)
    order = np.lexsort((start, lane))
    for _ in range(_MOST_EXTRA_LANES):
        length = (end - start)[order]
        overlap = _reach_before(lane[order], end[order]) - start[order]
        is_beside = overlap > np.maximum(_BESIDE_SHARE * np.minimum(length, np.roll(length, 1)), _SLIGHT_OVERLAP_NS)
        if not is_beside.any():
            break
        lane[order[is_beside]] += 1
        order = np.lexsort((start, lane))
    return order, lane[order]
