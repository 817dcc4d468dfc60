"""What is known of the host's side of a profile, as steps and gaps need it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, Integers
from npuprof_nb.model.text_codes import text_codes
from npuprof_nb.model.timelines import covered_ns, spans

NO_EVENT = -1
# The calls of CUDA and ROCm that put work on the device, and that are themselves what a kernel is linked to.
_LAUNCH_CALLS = r"^(?:cu|cuda|hip)\w*Launch(?:Cooperative)?Kernel|^(?:cu|cuda|hip)GraphLaunch"
_BEGINS_A_GRAPH = r"^(?:cu|cuda|hip)StreamBeginCapture"
_ENDS_A_GRAPH = r"^(?:cu|cuda|hip)StreamEndCapture"
# On Ascend an operator only queues its kernel, and another thread hands that to the device.
_DISPATCHING = r"^launch$|^Dequeue"
# A kernel can start this long after its launch on a device that has nothing else to do.
_LAUNCH_LATENCY_NS = 100_000
# Profilers line the device's clock up with the host's to within this.
CLOCK_TOLERANCE_US = 100
_STRAY_SHARE = 0.01


def events_named(events: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """Return the events whose name contains a regular expression. Each distinct name is searched only once."""
    codes, names = text_codes(events["name"])
    matches = np.asarray(pd.Series(names).str.contains(pattern), bool)
    if not matches.any():
        return events.iloc[:0]  # Much quicker than a mask
    return events[matches[codes]]


@dataclass(frozen=True)
class Launches:
    """The host's events, and the `links` from kernels to those that launched them."""

    events: pd.DataFrame
    links: pd.DataFrame
    kernels: pd.DataFrame

    @cached_property
    def event_of_kernel(self) -> Integers:
        """For each kernel, the id of the event that launched it, or NO_EVENT."""
        event = np.full(len(self.kernels), NO_EVENT)
        event[ancestry.positions(self.links["kernel"])] = ancestry.positions(self.links["event"])
        return event

    @cached_property
    def began_ns(self) -> pd.Series:
        """For each kernel, when its launch began, or NA."""
        return pd.Series(self.events["start_ns"].array.take(self.event_of_kernel, allow_fill=True), dtype=INTEGER)

    @cached_property
    def clock_lead_us(self) -> float:
        """By how much the host's clock is at least ahead of the device's, or 0 if nothing shows that.

        It shows in kernels that seem to start before they are launched. A few stray ones do not count.
        """
        early_us = (self.began_ns - self.kernels["start_ns"]).dropna().to_numpy("float64") / 1000
        if not len(early_us):
            return 0.0
        return max(float(np.quantile(early_us, 1 - _STRAY_SHARE, method="lower")), 0.0)

    @cached_property
    def _event_ends(self) -> Integers:
        return spans(self.events)[1]

    def was_queued(self, launcher: Integers, start: Integers, end: Integers) -> npt.NDArray[np.bool_]:
        """Tell for each gap whether the kernel that ends it, which `launcher` launched, waited on the device.

        That is so if the host was done with it before the gap, or for over half of the gap and longer than a launch
        takes.
        """
        waited_ns = np.maximum((end - start) // 2, _LAUNCH_LATENCY_NS)
        due = np.maximum(end - waited_ns, start)
        is_dispatching = covered_ns(self._dispatch_calls, due, end) > 0
        return (launcher != NO_EVENT) & (self._event_ends[launcher] <= due) & ~is_dispatching

    @cached_property
    def _dispatch_calls(self) -> pd.DataFrame:
        return events_named(self.events[["name", "start_ns", "duration_us"]], _DISPATCHING)

    @cached_property
    def optimizer_steps(self) -> pd.DataFrame:
        """The ranges in which an optimizer updates the weights."""
        ranges = self.events.loc[self.events["kind"] == "range", ["name", "start_ns", "duration_us"]]
        return events_named(ranges, r"^Optimizer\.step#")

    @cached_property
    def calls(self) -> pd.DataFrame:
        """The start_ns of each call that launches a kernel, whether it `has_kernel`, and whether it is `in_graph`.

        A launch while a graph is being recorded runs nothing.
        """
        runtime = self.events.loc[self.events["kind"] == "runtime", ["id", "parent", "name", "start_ns", "duration_us"]]
        calls = events_named(runtime, _LAUNCH_CALLS)
        # A call of the runtime can make one of the driver, and the kernel is linked to only one of the two.
        linked = runtime[runtime["id"].isin(self.links["event"])]
        has_kernel = calls["id"].isin(linked["id"]) | calls["id"].isin(linked["parent"])
        is_outermost = ~calls["parent"].isin(calls["id"])
        began = calls["start_ns"].to_numpy("int64")
        graphs_begun = np.searchsorted(spans(events_named(runtime, _BEGINS_A_GRAPH))[0], began)
        graphs_ended = np.searchsorted(spans(events_named(runtime, _ENDS_A_GRAPH))[0], began)
        table = pd.DataFrame({"start_ns": began, "has_kernel": has_kernel.to_numpy(bool)})
        return table.assign(in_graph=graphs_begun > graphs_ended)[is_outermost.to_numpy(bool)]


@dataclass(frozen=True)
class HostTimes:
    """The host's times. Each is None where it was not recorded.

    Attributes
    ----------
    marks
        The table ``step_marks``.
    events, launches
        All that the host did, and its links to the kernels.
    preparing_us
        By step, the vendor's time from the host's start of it to its first kernel.
    first_allocation_ns
        For want of both, when the host first allocated memory. Its first step had begun by then.
    step_us
        The mean length of a step on the host, or that of the whole capture where it has no steps.
    """

    marks: pd.DataFrame | None = None
    events: pd.DataFrame | None = None
    launches: Launches | None = None
    preparing_us: pd.Series | None = None
    first_allocation_ns: int | None = None
    step_us: float | None = None

    def step_at(self, instants: pd.Series) -> pd.Series:
        """Return the step that the host was in at each instant, or NA. A step lasts until the next begins."""
        assert self.marks is not None
        in_order = self.marks.sort_values("start_ns")
        times = instants.to_numpy("int64", na_value=np.iinfo("int64").min)
        position = np.searchsorted(in_order["start_ns"].to_numpy("int64"), times, side="right") - 1
        position[times > spans(in_order)[1].max()] = -1
        return pd.Series(in_order["step"].array.take(position, allow_fill=True), index=instants.index)
