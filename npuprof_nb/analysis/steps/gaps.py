"""Each stretch in which the device was idle, and what the host was doing meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry, intervals
from npuprof_nb.model.columns import INTEGER, TEXT, Integers
from npuprof_nb.model.timelines import spans, timelines

_BLOCKING_COPY = r"^(?:cuda|hip|aclrt)Memcpy(?:WithStream)?$"
# Up to this long, a gap between two queued kernels is the device's own overhead.
BACK_TO_BACK_US = 10
# Host work that explains a gap if it fills a good part of it.
ACTIVITIES = {
    "synchronisation": _BLOCKING_COPY,
    "data loading": r"^enumerate\(DataLoader\)|dataloader\.py\(\d+\): __next__",
    "garbage collection": r"^GC$|built-in function collect>",
    "compilation": r"^(?:acl)?opCompile|^cuModuleLoad|^hipModuleLoad|compile_inner|^_compile\.|^entire_frame_compile",
    "memory allocation": r"^(?:aclrt|cuda|hip)(?:Malloc|Free|MapMem|UnmapMem)|^cuMem(?:Create|Map|Unmap)|empty_cache",
}
_GOOD_PART = 0.4
_SYNCHRONISING = rf"Synchronize|^aten::(?:item|_local_scalar_dense|nonzero)$|{_BLOCKING_COPY}"
_DISPATCHING = r"^launch$|^Dequeue"
_GAP_COLUMNS = {
    "step": INTEGER,
    "device": INTEGER,
    "start_ns": INTEGER,
    "duration_us": "float64",
    "before": "int64",
    "after": "int64",
}
_NO_EVENT = -1


@dataclass(frozen=True)
class HostTrace:
    """What the host did: its events, their descriptions, and for each kernel the id of the event that launched it."""

    events: pd.DataFrame
    event_descriptions: pd.DataFrame
    launchers: pd.Series


def events_named(events: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """Return the events whose name contains a regular expression. Each distinct name is searched only once."""
    codes, names = pd.factorize(events["name"])
    matches = np.asarray(pd.Series(names).str.contains(pattern), bool)
    return events[matches[codes]]


def find_gaps(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the gaps between kernels, which sum to the free time.

    The columns are step, device, start_ns and duration_us, and the rows of the kernels `before` and `after`.
    """
    parts = [_gaps_in(timeline) for timeline in timelines(kernels)]
    if not parts:
        parts = [pd.DataFrame(columns=list(_GAP_COLUMNS))]
    gaps = pd.concat(parts).astype(_GAP_COLUMNS)
    if kernels["step"].notna().any():
        gaps = gaps.dropna(subset="step")
    return gaps.reset_index(drop=True)


def _gaps_in(timeline: pd.DataFrame) -> pd.DataFrame:
    """Return the gaps of one device and window. Each belongs to the step of the kernel before it."""
    start, end = spans(timeline)
    length_ns, follows = intervals.gaps(start, end)
    is_gap = length_ns > 0
    before = timeline.iloc[follows[is_gap]]
    return before[["step", "device"]].assign(
        before=before.index,
        start_ns=end[follows[is_gap]],
        duration_us=length_ns[is_gap] / 1000,
        after=timeline.index[1:][is_gap],
    )


def explain(gaps: pd.DataFrame, kernels: pd.DataFrame, host: HostTrace | None, *, on_cpu: bool) -> pd.DataFrame:
    """Return the gaps with their cause, and with the operator and the source line to blame where the host is known."""
    causes = _Causes(gaps)
    if host is not None and len(gaps):
        launcher = ancestry.positions(host.launchers)[gaps["after"]]
        causes.blame_launches(host.events, launcher)
        if not on_cpu:
            causes.blame_synchronisation(host.events)
        causes.blame_activities(host.events)
        causes.replace_culprits_without_operator(host.event_descriptions, launcher)
    causes.blame_copies(kernels)

    if host is None:
        culprits = pd.DataFrame(index=gaps.index, columns=["operator", "source"])
    else:
        culprits = host.event_descriptions.reindex(causes.culprit)
    return gaps.assign(
        cause=pd.array(causes.cause, dtype=TEXT),
        operator=culprits["operator"].astype(TEXT).array,
        source=culprits["source"].astype(TEXT).array,
    )


class _Causes:
    """The `cause` of each gap and its `culprit`, the id of a host event. Each method may overrule those before it."""

    def __init__(self, gaps: pd.DataFrame) -> None:
        self._start, self._end = spans(gaps)
        is_short = (gaps["duration_us"] <= BACK_TO_BACK_US).to_numpy()
        self._is_long = ~is_short
        self.cause = np.where(is_short, "back-to-back overhead", "unknown").astype(object)
        self.culprit = np.full(len(gaps), _NO_EVENT)

    def blame_launches(self, events: pd.DataFrame, launcher: Integers) -> None:
        """Blame the launch of the kernel after each gap. Either it came late, or that kernel waited on the device."""
        self.culprit = launcher.copy()
        _, event_ends = spans(events)
        is_dispatching = self._covered_by(events_named(events, _DISPATCHING)) > 0
        is_late = (event_ends[launcher] > self._start) | is_dispatching
        is_explained = self._is_long & (launcher != _NO_EVENT)
        self.cause[is_explained] = np.where(is_late, "late launch", "device wait")[is_explained]

    def blame_synchronisation(self, events: pd.DataFrame) -> None:
        """Blame a call that waited for the device and returned within the gap, unless the next kernel was queued."""
        waiting_call = self._returning(events_named(events, _SYNCHRONISING))
        is_drained = self._is_long & (waiting_call != _NO_EVENT) & (self.cause != "device wait")
        self.cause[is_drained] = "synchronisation"
        self.culprit[is_drained] = waiting_call[is_drained]

    def blame_activities(self, events: pd.DataFrame) -> None:
        """Blame the activity that fills most of each gap, if that is a good part of it."""
        most_covered_ns = _GOOD_PART * (self._end - self._start)
        for activity, pattern in ACTIVITIES.items():
            calls = events_named(events, pattern)
            covered_ns = self._covered_by(calls)
            wins = self._is_long & (covered_ns > most_covered_ns)
            if activity == "synchronisation":
                wins &= self.cause != "device wait"
            if not wins.any():
                continue
            call_starts, _ = spans(calls)
            last_call = np.searchsorted(call_starts, self._end[wins]) - 1
            self.cause[wins] = activity
            self.culprit[wins] = calls.index.to_numpy()[last_call]
            most_covered_ns[wins] = covered_ns[wins]

    def replace_culprits_without_operator(self, described: pd.DataFrame, launcher: Integers) -> None:
        """Blame the waiting kernel's launch where the culprit has no operator, as on the task queue's own thread."""
        lacks_operator = described["operator"].isna().to_numpy()[self.culprit]
        self.culprit = np.where(lacks_operator & (launcher != _NO_EVENT), launcher, self.culprit)

    def blame_copies(self, kernels: pd.DataFrame) -> None:
        """Blame the device's copies where they fill over half of a gap."""
        copies = kernels[(kernels["kind"] == "copy") & kernels["start_ns"].notna()]
        is_copying = self._covered_by(copies) > (self._end - self._start) / 2
        self.cause[is_copying] = "copy"

    def _covered_by(self, rows: pd.DataFrame) -> Integers:
        """Return how many nanoseconds of each gap these events or kernels cover."""
        cover_start, cover_end = intervals.disjoint(*spans(rows.sort_values("start_ns")))
        return intervals.overlap(self._start, self._end, cover_start, cover_end)

    def _returning(self, events: pd.DataFrame) -> Integers:
        """Return for each gap the first event to return within it, if that began before the gap, or else -1."""
        if events.empty:
            return np.full(len(self._start), _NO_EVENT)
        began, ended = spans(events)
        by_end = np.argsort(ended, kind="stable")
        next_to_end = np.searchsorted(ended[by_end], self._start)
        exists = next_to_end < len(by_end)
        candidate = by_end[next_to_end.clip(max=len(by_end) - 1)]
        fits = exists & (ended[candidate] <= self._end) & (began[candidate] <= self._start)
        return np.where(fits, events.index.to_numpy()[candidate], _NO_EVENT)


def by_cause(gaps: pd.DataFrame) -> pd.DataFrame:
    """Return the gaps' count and total_us for each cause, operator and line, largest first."""
    groups = gaps.groupby(["cause", "operator", "source"], dropna=False, observed=True)["duration_us"]
    table = groups.agg(count="size", total_us="sum").reset_index()
    return table.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)
