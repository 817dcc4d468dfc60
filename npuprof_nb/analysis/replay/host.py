"""The host's side of the graph: what the program is in at each instant, and what Ascend's task queue is in.

The threads that launch work are one lane, since the main thread waits while autograd's runs, and Python's take turns.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES
from npuprof_nb.analysis.steps.gaps import ACTIVITIES, HostTrace
from npuprof_nb.analysis.steps.host import NO_EVENT, events_named
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags, Integers, distinct_rows
from npuprof_nb.model.intervals import starts_a_run
from npuprof_nb.model.membership import among
from npuprof_nb.model.text_codes import text_codes
from npuprof_nb.model.timelines import spans

# The causes of gaps that are work of the host. A blocking copy is a wait.
HOST_ACTIVITIES = {cause: pattern for cause, pattern in ACTIVITIES.items() if cause != "synchronisation"}


@dataclass(frozen=True)
class Occupancy:
    """The innermost event of a lane from each of some instants on, or NO_EVENT. The last instant ends them all."""

    instants: Integers
    event: Integers

    def at(self, times: Integers) -> Integers:
        """Return the event that is under way just after each time."""
        return np.append(self.event, NO_EVENT)[np.searchsorted(self.instants, times, side="right") - 1]

    def cut_at(self, times: Integers) -> Occupancy:
        """Return the same occupancy with these instants too, which are distinct and in order."""
        place = np.searchsorted(self.instants, times)
        is_new = place == np.searchsorted(self.instants, times, side="right")
        place, times = place[is_new], times[is_new]
        event = np.append(self.event, NO_EVENT)[place - 1]
        return Occupancy(np.insert(self.instants, place, times), np.insert(self.event, place, event))

    def stretch_up_to(self, times: Integers) -> tuple[Integers, Integers]:
        """Return the bounds of the stretch without any change that each time lies in or ends."""
        after = np.searchsorted(self.instants, times)
        last = len(self.instants) - 1
        begin = np.minimum(self.instants[(after - 1).clip(min=0)], times)
        return begin, np.maximum(self.instants[after.clip(max=last)], times)


@dataclass(frozen=True)
class TaskQueue:
    """The entries of Ascend's task queue in order: the event that put each in, and the one that took it out."""

    enqueue: Integers
    dequeue: Integers


class Host:
    """A profile's host events, as the graph needs them. `beside` flags those whose threads are lanes of their own."""

    def __init__(self, trace: HostTrace, beside: Flags | None = None) -> None:
        self.events = trace.launches.events
        self.descriptions = trace.event_descriptions
        self.launcher = trace.launches.event_of_kernel
        self.start, self.end = spans(self.events)
        self._own_parent = ancestry.positions(self.events["parent"])
        self._thread, _ = distinct_rows([self.events["process"], self.events["thread"]])
        self._dequeues = self.named(r"^Dequeue(?:@|$)", kind="runtime")
        self.is_on_queue = self._is_on(self._thread[self._dequeues])
        launching = np.unique(self._thread[self.launcher[self.launcher != NO_EVENT]])
        apart = self.is_on_queue if beside is None else self.is_on_queue | beside
        self._threads = np.setdiff1d(launching, pd.unique(self._thread[apart]))
        if not len(self._threads):
            self._threads = np.unique(self._thread[~apart])
        self.is_of_the_program = self._is_on(self._threads)

    def _is_on(self, threads: Integers) -> Flags:
        """Tell which events are on one of these threads."""
        return (np.bincount(threads, minlength=self._thread.max(initial=0) + 1) > 0)[self._thread]

    @cached_property
    def _names(self) -> tuple[Integers, pd.DataFrame]:
        codes, names = text_codes(self.events["name"])
        return codes, pd.DataFrame({"name": names})

    def named(self, pattern: str, kind: str | None = None) -> Integers:
        """Return the events whose name contains a regular expression, of any kind or of one."""
        codes, names = self._names
        matches = np.zeros(len(names) + 1, bool)  # One more for the events without a name
        matches[events_named(names, pattern).index] = True
        found = np.flatnonzero(matches[codes])
        if kind is None:
            return found
        return found[self.events["kind"].take(found).isin([kind]).to_numpy(bool)]

    def is_of_kind(self, *kinds: str) -> Flags:
        """Tell which events are of one of these kinds. One more False follows, for NO_EVENT."""
        return np.append(among(self.events["kind"], kinds), False)

    @property
    def optimizer_steps(self) -> Integers:
        """The events in which an optimizer updates the weights."""
        return self.named(r"^Optimizer\.step#")

    def within(self, events: Integers) -> Flags:
        """Tell which events are among these or happen for one of them. One more False follows, for NO_EVENT."""
        is_wanted = np.zeros(len(self.events), bool)
        is_wanted[events] = True
        if not len(events):
            return np.append(is_wanted, False)
        return ancestry.nearest(self._tree, is_wanted) != NO_EVENT

    @cached_property
    def activities(self) -> dict[str, Flags]:
        """For each of the `HOST_ACTIVITIES`, which events are `within` it."""
        return {cause: self.within(self.named(pattern)) for cause, pattern in HOST_ACTIVITIES.items()}

    @cached_property
    def is_in_an_activity(self) -> Flags:
        """Which events are within any of the `activities`."""
        return np.logical_or.reduce(list(self.activities.values()))

    @cached_property
    def _tree(self) -> pd.DataFrame:
        """Each event's `parent`. The outermost of a thread that works for the main one has that for which it does."""
        parent = self._own_parent.copy()
        roots = np.flatnonzero((parent == NO_EVENT) & self.is_of_the_program & ~self.is_on_main_thread)
        parent[roots] = self.main_thread.at(self.start[roots])
        parent[self.queue.dequeue] = self.queue.enqueue
        return pd.DataFrame({"parent": parent})

    @cached_property
    def described_by(self) -> Integers:
        """For each event, the one that tells its operator, module and line: on the queue's thread, the enqueue."""
        described_by = np.arange(len(self.events) + 1)
        described_by[-1] = NO_EVENT
        if len(self.queue.enqueue):
            is_enqueue = np.isin(described_by[:-1], self.queue.enqueue)
            on_queue = np.flatnonzero(self.is_on_queue)
            described_by[on_queue] = ancestry.nearest(self._tree, is_enqueue)[on_queue]
        return described_by

    @cached_property
    def _is_call(self) -> Flags:
        return among(self.events["kind"], ["operator", "runtime"])

    @cached_property
    def _is_backward(self) -> Flags:
        return np.append(self.descriptions["phase"].isin(BACKWARD_PHASES).to_numpy(bool), False)

    @cached_property
    def is_on_main_thread(self) -> Flags:
        """Which events are on the launching thread with the most calls outside the backward pass."""
        if not len(self._threads):
            return self.is_of_the_program
        counts = self._is_call & ~self._is_backward[:-1]
        calls = np.bincount(self._thread, counts)[self._threads]
        return self._thread == self._threads[calls.argmax()]

    @cached_property
    def main_thread(self) -> Occupancy:
        """What the main thread is in."""
        return self._occupancy(np.flatnonzero(self.is_on_main_thread))

    @cached_property
    def program(self) -> Occupancy:
        """What the program is in: a call of the backward pass, else one of the main thread, else any other."""
        others = np.unique(self._thread[self.is_of_the_program & ~self.is_on_main_thread])
        if not len(others):
            return self.main_thread
        is_in_call = ancestry.nearest(self.events, self._is_call) != NO_EVENT
        helpers = [self._occupancy(np.flatnonzero((self._thread == each) & is_in_call[:-1])) for each in others]
        main_thread = self.main_thread.cut_at(sorted_distinct([helper.instants for helper in helpers]))
        instants, event = main_thread.instants, main_thread.event
        for helper in helpers:
            own = helper.at(instants)
            event = np.where(is_in_call[own] & (self._is_backward[own] | ~is_in_call[event]), own, event)
        return Occupancy(instants, event)

    @cached_property
    def queue_thread(self) -> Occupancy:
        """What the task queue's thread is in, while it works on an entry."""
        return self._occupancy(np.flatnonzero(self.within(self._dequeues)))

    def _occupancy(self, events: Integers) -> Occupancy:
        """Return what is under way among the events of one thread, which are sorted by start, the longer first."""
        parent = self._own_parent[events]
        end = np.where(parent == NO_EVENT, self.end[events], np.minimum(self.end[events], self.end[parent]))
        has_length = end > self.start[events]
        events, parent, end = events[has_length], parent[has_length], end[has_length]
        # Of what happens at one instant, the last counts. So ends come first, the inner before the outer.
        instants = np.concatenate([end[::-1], self.start[events]])
        then_in = np.concatenate([parent[::-1], events])
        order = np.argsort(instants, kind="stable")
        last = order[starts_a_run(instants[order][::-1])[::-1]]
        return Occupancy(instants[last], then_in[last])

    @cached_property
    def queue(self) -> TaskQueue:
        """The task queue's entries. They come out in the order in which they went in."""
        enqueue = self.named(r"^Enqueue(?:@|$)", kind="runtime")
        enqueued = np.searchsorted(self.start[enqueue], self.start[self._dequeues], side="right")
        from_before_the_capture = (np.arange(1, len(enqueued) + 1) - enqueued).max(initial=0)
        dequeue = self._dequeues[from_before_the_capture:][: len(enqueue)]
        return TaskQueue(enqueue[: len(dequeue)], dequeue)


def sorted_distinct(parts: list[Integers]) -> Integers:
    """Return the values of all parts in order, each once. It is quick where the parts are mostly sorted."""
    values = np.sort(np.concatenate(parts), kind="stable")
    return values[starts_a_run(values)]
