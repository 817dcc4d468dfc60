"""The bounds of the steps as points of the graph, so that a replayed step is measured as a recorded one is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.replay.edges import FIRST_STEP_LANE, HOST_LANE, Edges, Reason
from npuprof_nb.analysis.replay.host import Host
from npuprof_nb.analysis.replay.launching import Handovers
from npuprof_nb.analysis.replay.streams import NO_TASK, Streams
from npuprof_nb.analysis.steps.tiling import PROGRAM_KINDS
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.timelines import end_ns

_UNKNOWN_TIME = np.iinfo("int64").max


@dataclass(frozen=True)
class StepBounds:
    """For each row of the steps: its device, that device's lane of steps, and when it starts and ends.

    `marked_start` and `marked_end` are those of the host's mark of it, and after all time where it has none.
    """

    device: Integers
    lane: Integers
    start: Integers
    end: Integers
    marked_start: Integers
    marked_end: Integers

    @classmethod
    def of(cls, steps: Steps, marks: pd.DataFrame | None) -> StepBounds:
        """Take the bounds of timed steps, and of the marks that gave them."""
        rows = steps.rows
        device = rows["device"].to_numpy("int64", na_value=UNKNOWN)
        start, end = rows["start_ns"].to_numpy("int64"), end_ns(rows, "step_us")
        marked_start, marked_end = np.full((2, len(rows)), _UNKNOWN_TIME)
        if marks is not None and len(marks) and not steps.are_inferred:
            # Each window can number its steps anew, so a step's mark is the last with its id to start by its end.
            timed = marks[["step", "start_ns"]].assign(marked_end=end_ns(marks)).astype("int64").sort_values("start_ns")
            own = pd.DataFrame({"step": rows["step"].to_numpy("int64", na_value=UNKNOWN), "end": end}).sort_values(
                "end"
            )
            timed["mark"] = np.arange(len(timed))
            mark = pd.merge_asof(own, timed, left_on="end", right_on="start_ns", by="step")["mark"].fillna(-1)
            for marked, column in ((marked_start, "start_ns"), (marked_end, "marked_end")):
                marked[own.index] = np.append(timed[column], _UNKNOWN_TIME)[mark.to_numpy("int64")]
        return cls(device, FIRST_STEP_LANE + pd.factorize(device)[0], start, end, marked_start, marked_end)

    @property
    def next_free_lane(self) -> int:
        """The number of the first lane after those of the steps."""
        return int(self.lane.max()) + 1

    @property
    def begins_a_run(self) -> Flags:
        """Which steps do not start where another of their device ends."""
        return ~_pairs(self.lane, self.start).isin(_pairs(self.lane, self.end))

    @property
    def ends_a_run(self) -> Flags:
        """Which steps do not end where another of their device starts."""
        return ~_pairs(self.lane, self.end).isin(_pairs(self.lane, self.start))

    def on_the_host(self, host: Host | None, streams: Streams, handovers: Handovers) -> tuple[Integers, Integers]:
        """Return when the host began and ended each step: by its mark, or else by the next launch."""
        began, ended = np.minimum(self.start, self.marked_start), np.minimum(self.end, self.marked_end)
        is_unmarked = self.marked_start == _UNKNOWN_TIME
        if host is None:
            return began, np.where(is_unmarked, np.minimum(ended, streams.start.max(initial=0)), ended)
        is_program = host.is_of_kind(*PROGRAM_KINDS)[:-1]
        known = np.flatnonzero(handovers.is_known)
        known = known[np.argsort(streams.start[known], kind="stable")]
        over_ns = max(host.end[is_program].max(initial=0), host.end[handovers.call[known]].max(initial=0))
        earliest_from = np.minimum.accumulate(np.append(handovers.asked_ns[known], over_ns)[::-1])[::-1]
        for instants in (began, ended):
            next_launch = earliest_from[np.searchsorted(streams.start[known], instants[is_unmarked])]
            instants[is_unmarked] = np.minimum(instants[is_unmarked], next_launch)
        return began, ended

    def edges(self, streams: Streams, on_the_host: tuple[Integers, Integers] | None) -> list[Edges]:
        """Return the edges that lead to each bound, and from the start of each run of steps to its first tasks."""
        is_last, is_first = self.ends_a_run, np.flatnonzero(self.begins_a_run)
        device, lane = (np.concatenate([each, each[is_last]]) for each in (self.device, self.lane))
        instants = np.concatenate([self.start, self.end[is_last]])
        edges = []
        if on_the_host is not None:
            host_ns = np.concatenate([on_the_host[0], on_the_host[1][is_last]])
            edges.append(Edges.of(Reason.STEP_BOUND, (HOST_LANE, host_ns), (lane, instants)))
        for tasks in streams.lanes:
            task_or_none = np.append(tasks, NO_TASK)
            last = task_or_none[np.searchsorted(streams.end[tasks], instants, side="right") - 1]
            is_on_device = (last != NO_TASK) & (device == streams.device[tasks[0]])
            edges.append(
                Edges.of(
                    Reason.STEP_BOUND, streams.ends(last[is_on_device]), (lane[is_on_device], instants[is_on_device])
                )
            )
            first = task_or_none[np.searchsorted(streams.start[tasks], self.start[is_first])]
            is_own = (first != NO_TASK) & (self.device[is_first] == streams.device[tasks[0]])
            run_start = (self.lane[is_first[is_own]], self.start[is_first[is_own]])
            edges.append(Edges.of(Reason.STEP_BOUND, run_start, streams.starts(first[is_own])))
        return edges


def _pairs(lane: Integers, instants: Integers) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([lane, instants])
