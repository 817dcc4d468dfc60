"""Each stretch in which the device was idle, and what the host was doing meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.steps.host import NO_EVENT, Launches, events_named
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, Values, aggregated
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import covered_ns, end_ns, spans

_BLOCKING_COPY = r"^(?:cuda|hip|aclrt)Memcpy(?:WithStream)?$"
# Up to this long, a gap between two queued kernels is the device's own overhead.
BACK_TO_BACK_US = 10
# Host work that explains a gap if it fills a good part of it.
ACTIVITIES = {
    "synchronisation": _BLOCKING_COPY,
    "data loading": r"^enumerate\(DataLoader\)|dataloader\.py\(\d+\): __next__",
    "garbage collection": r"^(?:Python )?GC$|built-in function collect>",
    "compilation": r"^(?:acl)?opCompile|^cuModuleLoad|^hipModuleLoad|compile_inner|^_compile\.|^entire_frame_compile",
    "memory allocation": r"^(?:aclrt|cuda|hip)(?:Malloc|Free|MapMem|UnmapMem)|^cuMem(?:Create|Map|Unmap)|empty_cache",
}
_GOOD_PART = 0.4
SYNCHRONISING = rf"Synchronize|^aten::(?:item|_local_scalar_dense|nonzero)$|{_BLOCKING_COPY}"
# While the next kernel is queued the device does not wait for the host, unless the host's call holds up the device too.
_HOLDING_UP_THE_DEVICE = ("compilation", "memory allocation")
NO_KERNEL = -1


@dataclass(frozen=True)
class HostTrace:
    """What the host did: its events and launches, and the description of each event."""

    launches: Launches
    event_descriptions: pd.DataFrame


def idle_gaps(
    kernels: pd.DataFrame, work: pd.DataFrame, steps: pd.DataFrame, host: HostTrace | None, *, on_cpu: bool
) -> pd.DataFrame:
    """Return the gaps within these steps, which sum to their free time, as the table ``gaps``.

    `work` is `work_of` the kernels. A gap that runs from one step into the next is explained as a whole, and
    then cut in two.
    """
    bounds = steps[["device", "window", "step"]].fillna({"device": UNKNOWN, "window": 0})
    if steps["start_ns"].hasnans:  # The vendor's table does not say when its steps ran.
        bounds = _spanned_by_kernels(work)
    else:
        bounds = bounds.assign(start=steps["start_ns"].to_numpy("int64"), end=end_ns(steps, "step_us"))
    if bounds.empty:
        return conform("gaps")
    bounds = bounds.sort_values("start", kind="stable")
    steps_of_timeline = dict(sorted(bounds.groupby(TIMELINE).indices.items()))
    kernels_of_timeline = work.groupby(TIMELINE).indices
    step_start, step_end = bounds["start"].to_numpy(), bounds["end"].to_numpy()
    start, end, label = work["start"].to_numpy(), work["end"].to_numpy(), work.index.to_numpy()
    found = []
    for timeline, own_steps in steps_of_timeline.items():
        own = kernels_of_timeline.get(timeline, [])
        first_ns, last_ns = step_start[own_steps].min(), step_end[own_steps].max()
        found.append(_gaps_around(start[own], end[own], label[own], first_ns, last_ns))
    whole = pd.DataFrame({name: np.concatenate([each[name] for each in found]) for name in found[0]})
    counts = [len(each["start_ns"]) for each in found]
    explained = _explained(whole, kernels, host, on_cpu=on_cpu)
    gaps = conform("gaps", _cut_by_steps(explained, counts, bounds, list(steps_of_timeline.values())))
    return gaps.assign(device=gaps["device"].mask(gaps["device"] == UNKNOWN))[list(TABLES["gaps"].columns)]


def _spanned_by_kernels(work: pd.DataFrame) -> pd.DataFrame:
    """Return each step's device, window, step, start and end, where it lasts until its own last kernel ends."""
    if (work["step"] != UNKNOWN).any():
        work = work[work["step"] != UNKNOWN]
    steps = aggregated(work.groupby([*TIMELINE, "step"]), start=("start", "min"), end=("end", "max")).reset_index()
    steps["end"] = steps.groupby(TIMELINE)["end"].cummax()
    previous_end = steps["end"].astype(INTEGER).groupby([steps[column] for column in TIMELINE]).shift()
    step = steps["step"].astype(INTEGER)
    return steps.assign(start=previous_end.fillna(steps["start"]).astype("int64"), step=step.mask(step == UNKNOWN))


def _gaps_around(start: Integers, end: Integers, label: Integers, first_ns: int, last_ns: int) -> dict[str, Values]:
    """Return the start_ns and duration_us of the gaps between two instants, and the kernels `before` and `after`."""
    is_within = (end > first_ns) & (start < last_ns)
    # The two instants act as kernels without length.
    start = np.concatenate([[first_ns], start[is_within].clip(min=first_ns), [last_ns]])
    end = np.concatenate([[first_ns], end[is_within], [last_ns]])
    kernel = np.concatenate([[NO_KERNEL], label[is_within], [NO_KERNEL]])
    length_ns, follows = intervals.gaps(start, end)
    is_gap = length_ns > 0
    return {
        "start_ns": end[follows[is_gap]],
        "duration_us": length_ns[is_gap] / 1000,
        "before": kernel[follows[is_gap]],
        "after": kernel[1:][is_gap],
    }


def _cut_by_steps(
    gaps: pd.DataFrame, counts: list[int], steps: pd.DataFrame, own_steps: list[Integers]
) -> pd.DataFrame:
    """Return the part of each gap that lies in each step, with that step and its device.

    The gaps are in order of timeline. For each, `counts` has their number and `own_steps` its steps' positions.
    """
    start, end = spans(gaps)
    step_start, step_end = steps["start"].to_numpy(), steps["end"].to_numpy()
    pairs = []
    for own_gaps, own in zip(np.split(np.arange(len(gaps)), np.cumsum(counts)[:-1]), own_steps, strict=True):
        first_step = np.searchsorted(step_end[own], start[own_gaps], side="right")
        step, gap = intervals.spread(first_step, np.searchsorted(step_start[own], end[own_gaps]))
        pairs.append((own[step], own_gaps[gap]))
    step, gap = (np.concatenate(positions) for positions in zip(*pairs, strict=True))
    piece_start = np.maximum(start[gap], step_start[step])
    length_ns = np.minimum(end[gap], step_end[step]) - piece_start
    pieces = gaps.iloc[gap].assign(
        start_ns=piece_start,
        duration_us=length_ns / 1000,
        step=steps["step"].array.take(step),
        device=steps["device"].array.take(step),
    )
    return pieces[length_ns > 0]


def _explained(gaps: pd.DataFrame, kernels: pd.DataFrame, host: HostTrace | None, *, on_cpu: bool) -> pd.DataFrame:
    """Return the gaps with their cause, and with the operator and the source line to blame where the host is known."""
    causes = _Causes(gaps)
    if host is not None and len(gaps):
        events = host.launches.events
        is_last = (gaps["after"] == NO_KERNEL).to_numpy()
        launcher = np.where(is_last, NO_EVENT, host.launches.event_of_kernel[gaps["after"]])
        causes.blame_launches(host.launches, launcher, is_last)
        if not on_cpu:
            causes.blame_synchronisation(events)
        causes.blame_activities(events)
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
        after_type=kernels["type"].array.take(gaps["before"].to_numpy(), allow_fill=True),
    )


class _Causes:
    """The `cause` of each gap and its `culprit`, the id of a host event. Each method may overrule those before it."""

    def __init__(self, gaps: pd.DataFrame) -> None:
        self._start, self._end = spans(gaps)
        is_short = (gaps["duration_us"] <= BACK_TO_BACK_US).to_numpy()
        self._is_long = ~is_short
        self.cause = np.where(is_short, "back-to-back overhead", "unknown").astype(object)
        self.culprit = np.full(len(gaps), NO_EVENT)

    def blame_launches(self, launches: Launches, launcher: Integers, is_last: npt.NDArray[np.bool_]) -> None:
        """Blame the launch of the kernel after each gap. Either it came late, or that kernel waited on the device.

        After the last kernel, the host has launched nothing more.
        """
        self.culprit = launcher.copy()
        was_queued = launches.was_queued(launcher, self._start, self._end)
        is_explained = self._is_long & ((launcher != NO_EVENT) | is_last)
        self.cause[is_explained] = np.where(was_queued, "device wait", "late launch")[is_explained]

    def blame_synchronisation(self, events: pd.DataFrame) -> None:
        """Blame a call that waited for the device and returned within the gap, unless the next kernel was queued."""
        waiting_call = self._returning(events_named(events, SYNCHRONISING))
        is_drained = self._is_long & (waiting_call != NO_EVENT) & (self.cause != "device wait")
        self.cause[is_drained] = "synchronisation"
        self.culprit[is_drained] = waiting_call[is_drained]

    def blame_activities(self, events: pd.DataFrame) -> None:
        """Blame the activity that fills most of each gap, if that is a good part of it."""
        most_covered_ns = _GOOD_PART * (self._end - self._start)
        for activity, pattern in ACTIVITIES.items():
            calls = events_named(events, pattern)
            if calls.empty:
                continue
            filled_ns = self._covered_by(calls)
            wins = self._is_long & (filled_ns > most_covered_ns)
            if activity not in _HOLDING_UP_THE_DEVICE:
                wins &= self.cause != "device wait"
            if not wins.any():
                continue
            call_starts, _ = spans(calls)
            last_call = np.searchsorted(call_starts, self._end[wins]) - 1
            self.cause[wins] = activity
            self.culprit[wins] = calls.index.to_numpy()[last_call]
            most_covered_ns[wins] = filled_ns[wins]

    def replace_culprits_without_operator(self, described: pd.DataFrame, launcher: Integers) -> None:
        """Blame the waiting kernel's launch where the culprit has no operator, as on the task queue's own thread."""
        lacks_operator = described["operator"].isna().to_numpy()[self.culprit]
        self.culprit = np.where(lacks_operator & (launcher != NO_EVENT), launcher, self.culprit)

    def blame_copies(self, kernels: pd.DataFrame) -> None:
        """Blame the device's copies where they fill over half of a gap."""
        copies = kernels[(kernels["kind"] == "copy") & kernels["start_ns"].notna()]
        is_copying = self._covered_by(copies) > (self._end - self._start) / 2
        self.cause[is_copying] = "copy"

    def _covered_by(self, rows: pd.DataFrame) -> Integers:
        """Return how many nanoseconds of each gap these events or kernels cover."""
        return covered_ns(rows, self._start, self._end)

    def _returning(self, events: pd.DataFrame) -> Integers:
        """Return for each gap the first event to return within it, if that began before the gap, or else -1."""
        if events.empty:
            return np.full(len(self._start), NO_EVENT)
        began, ended = spans(events)
        by_end = np.argsort(ended, kind="stable")
        next_to_end = np.searchsorted(ended[by_end], self._start)
        exists = next_to_end < len(by_end)
        candidate = by_end[next_to_end.clip(max=len(by_end) - 1)]
        fits = exists & (ended[candidate] <= self._end) & (began[candidate] <= self._start)
        return np.where(fits, events.index.to_numpy()[candidate], NO_EVENT)


def by_cause(gaps: pd.DataFrame) -> pd.DataFrame:
    """Return the gaps' count and total_us for each cause, operator and line, largest first."""
    groups = gaps.groupby(["cause", "operator", "source"], dropna=False, observed=True)["duration_us"]
    table = groups.agg(count="size", total_us="sum").reset_index()
    return table.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)
