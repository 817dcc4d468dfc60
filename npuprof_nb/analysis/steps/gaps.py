"""Each stretch in which the device was idle, and what the host was doing meanwhile."""

from __future__ import annotations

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


def named(events: pd.DataFrame, pattern: str) -> pd.DataFrame:
    codes, names = pd.factorize(events["name"])
    return events[np.asarray(pd.Series(names).str.contains(pattern), bool)[codes]]


def find_gaps(kernels: pd.DataFrame) -> pd.DataFrame:
    """step, device, start_ns, duration_us, and the rows of the kernels before and after. They sum to the free time."""
    parts = []
    for timeline in timelines(kernels):
        start, end = spans(timeline)
        length, follows = intervals.gaps(start, end)
        before = timeline.iloc[follows[length > 0]]
        found = {
            "start_ns": end[follows][length > 0],
            "duration_us": length[length > 0] / 1000,
            "after": timeline.index[1:][length > 0],
        }
        parts.append(before[["step", "device"]].assign(before=before.index, **found))
    columns = {
        "step": INTEGER,
        "device": INTEGER,
        "start_ns": INTEGER,
        "duration_us": "float64",
        "before": "int64",
        "after": "int64",
    }
    gaps = (pd.concat(parts) if parts else pd.DataFrame(columns=list(columns))).astype(columns)
    return (gaps.dropna(subset="step") if kernels["step"].notna().any() else gaps).reset_index(drop=True)


def explain(
    gaps: pd.DataFrame,
    kernels: pd.DataFrame,
    host: tuple[pd.DataFrame, pd.DataFrame, pd.Series] | None,
    *,
    on_cpu: bool,
) -> pd.DataFrame:
    """Add cause, operator and source. `host` is the events, their descriptions, and each kernel's launching event."""
    start, end = spans(gaps)
    short = (gaps["duration_us"] <= BACK_TO_BACK_US).to_numpy()
    cause = np.where(short, "back-to-back overhead", "unknown").astype(object)
    culprit = np.full(len(gaps), -1)
    if host is not None and len(gaps):
        events, described, launchers = host
        launcher = ancestry.positions(launchers)[gaps["after"]]
        culprit = launcher.copy()
        launch_end = spans(events)[1][culprit]
        late = (launch_end > start) | (_covered(named(events, _DISPATCHING), start, end) > 0)
        cause[~short & (culprit >= 0)] = np.where(late, "late launch", "device wait")[~short & (culprit >= 0)]
        waits = _returning(named(events, _SYNCHRONISING), start, end)
        drained = ~short & (waits >= 0) & (cause != "device wait") & (not on_cpu)
        cause[drained], culprit[drained] = "synchronisation", waits[drained]
        best = _GOOD_PART * (end - start)
        for name, pattern in ACTIVITIES.items():
            busy = named(events, pattern)
            wins = ~short & ((covered := _covered(busy, start, end)) > best)
            wins &= (cause != "device wait") | (name != "synchronisation")
            if wins.any():
                cause[wins], best[wins] = name, covered[wins]
                culprit[wins] = busy.index.to_numpy()[np.searchsorted(spans(busy)[0], end[wins]) - 1]
        # The task queue's own thread has no operators, so there the waiting kernel's launch takes the blame.
        culprit = np.where(described["operator"].isna().to_numpy()[culprit] & (launcher >= 0), launcher, culprit)
    copying = (
        _covered(kernels[(kernels["kind"] == "copy") & kernels["start_ns"].notna()], start, end) > (end - start) / 2
    )
    cause[copying] = "copy"
    blamed = (
        host[1].reindex(culprit) if host is not None else pd.DataFrame(index=gaps.index, columns=["operator", "source"])
    )
    return gaps.assign(
        cause=pd.array(cause, dtype=TEXT), **{name: blamed[name].astype(TEXT).array for name in ("operator", "source")}
    )


def _covered(rows: pd.DataFrame, start: Integers, end: Integers) -> Integers:
    return intervals.overlap(start, end, *intervals.disjoint(*spans(rows.sort_values("start_ns"))))


def _returning(events: pd.DataFrame, start: Integers, end: Integers) -> Integers:
    """For each gap, the event that began before it and returned within it, or -1."""
    if events.empty:
        return np.full(len(start), -1)
    began, ended = spans(events)
    order = np.argsort(ended, kind="stable")
    first = np.searchsorted(ended[order], start)
    candidate = order[first.clip(max=len(order) - 1)]
    return np.where(
        (first < len(order)) & (ended[candidate] <= end) & (began[candidate] <= start),
        events.index.to_numpy()[candidate],
        -1,
    )


def by_cause(gaps: pd.DataFrame) -> pd.DataFrame:
    """The gaps' count and total_us for each cause, operator and line, largest first."""
    groups = gaps.groupby(["cause", "operator", "source"], dropna=False, observed=True)["duration_us"]
    table = groups.agg(count="size", total_us="sum").reset_index()
    return table.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)
