"""One rank's kernels reduced to its calls: its collectives, sends and receives, and the work between them.

A table of calls has a row for each call, and one for the end of each step, in order of time. Its times are
microseconds from the start of the step.

step, origin_ns, is_end
    The step, its start on the rank's own clock, and whether the row is its end.
name, type, group, stream, peer_rank, size_bytes
    What is called. `group` tells groups of ranks apart, and `peer_rank` is the other end of a send or a receive.
start_us, end_us, overlaps
    When it ran, and whether the rank computed meanwhile.
computed_us, idled_us
    How long the rank had computed and idled when it began. Waiting for a call is neither.
joined_computed_us, joined_idled_us
    The same when the rank began to wait for its end. They are NaN if it never did.
pause_us, pause_end_us
    The longest stretch since the row before in which nothing ran.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import INTEGER, TEXT, Flags, Integers
from npuprof_nb.model.derived.communication import derive_collectives
from npuprof_nb.model.kinds import is_of_the_library
from npuprof_nb.model.timelines import end_ns

Spans = tuple[Integers, Integers]

LABELS = {"name": TEXT, "type": TEXT, "group": TEXT, "stream": INTEGER, "peer_rank": INTEGER, "size_bytes": INTEGER}
# Less than this share of a call is put down to the rounding of its times.
SLIGHT_SHARE = 0.25
# A wait is told from the usual gaps between kernels by being this many times as long as nine in ten of them.
_GAP_FACTOR = 2
_USUAL_GAP_QUANTILE = 0.9
# The wait for a call that ends late is looked for at these shares of its length before its end.
_LATE_END_SHARES = (0.05, 0.2)
INSTANT_US = 1e-3
_FOREVER_NS = 2**62


def calls_of(analyses: Analyses) -> pd.DataFrame | None:
    """Return the calls of a rank's whole steps, or None unless the kernels of one device tell them."""
    steps = analyses.steps
    if steps.devices > 1 or steps.averaged.empty or steps.averaged["start_ns"].hasnans:
        return None
    windows = _windows(steps)
    listed = _listed_calls(analyses)
    if windows is None or listed.empty:
        return None
    step = steps.step_of(listed) if steps.has_ids else pd.Series(UNKNOWN, index=listed.index)
    rows = with_step_ends(listed.assign(step=step), windows, ["step"])
    if rows["is_end"].all():
        return None

    work = analyses.work
    device = steps.averaged["device"].fillna(UNKNOWN).iloc[0]
    computing = work[work["is_compute"] & (work["device"] == device)]
    busy = _merged(computing["start"].to_numpy(), computing["end"].to_numpy())
    origin, start, end = (rows[column].to_numpy("int64") for column in ("origin_ns", "start", "end"))
    wait_from, wait_to, is_waited = _waits(start, end, busy, can_end_late=not analyses.backend.has_device)
    is_waited &= ~rows["is_end"].to_numpy()
    waits = _merged(wait_from[is_waited], wait_to[is_waited])

    table = with_times(rows)
    for prefix, instant in (("", start), ("joined_", wait_from)):
        computed = intervals.overlap(origin, instant, *busy)
        table[f"{prefix}computed_us"] = computed / 1000
        table[f"{prefix}idled_us"] = (worked_ns(origin, instant, waits) - computed) / 1000
    table.loc[~is_waited, ["joined_computed_us", "joined_idled_us"]] = np.nan
    table["overlaps"] = intervals.overlap(start, end, *busy) > np.where(is_waited, end - wait_to, 0)
    pause, pause_end = _pauses(origin, start, end, busy)
    return table.assign(pause_us=pause / 1000, pause_end_us=(pause_end - origin) / 1000)


def with_step_ends(listed: pd.DataFrame, windows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the calls of these steps and a row for each step's end, in order, with a `start` and an `end` in ns.

    `windows` has the `keys` of each step, its `origin_ns` and its `close_ns`.
    """
    calls = listed.assign(start=listed["start_ns"].to_numpy("int64"), end=end_ns(listed), is_end=False)
    calls = calls.dropna(subset="step").astype(dict.fromkeys(keys, "int64")).merge(windows, on=keys)
    calls["start"] = calls["start"].clip(calls["origin_ns"], calls["close_ns"])
    calls["end"] = calls["end"].clip(lower=calls["start"])
    calls = calls.reindex(columns=[*windows.columns, *LABELS, "start", "end", "is_end"]).astype(LABELS)
    labels = {name: pd.Series(index=windows.index, dtype=dtype) for name, dtype in LABELS.items()}
    ends = windows.assign(**labels, start=windows["close_ns"], end=windows["close_ns"], is_end=True)
    rows = pd.concat([calls, ends], ignore_index=True)
    order = np.lexsort([rows[column].to_numpy() for column in ("is_end", "start", *reversed(keys))])
    return rows.take(order).reset_index(drop=True)


def with_times(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `with_step_ends`, with their times in microseconds from the start of the step."""
    times = {f"{edge}_us": (rows[edge] - rows["origin_ns"]) / 1000 for edge in ("start", "end")}
    return rows.drop(columns=["start", "end", "close_ns"]).assign(**times)


def worked_ns(origin: Integers, instant: Integers, waits: Spans) -> Integers:
    """Return the time from each origin to its instant that lies outside the waits, which must be disjoint."""
    return instant - origin - intervals.overlap(origin, instant, *waits)


def _windows(steps: Steps) -> pd.DataFrame | None:
    """Return the bounds of the whole steps. Steps without ids are one, which they can be only within one window."""
    rows = steps.averaged
    bounds = {"origin_ns": rows["start_ns"].to_numpy("int64"), "close_ns": end_ns(rows, "step_us")}
    windows = pd.DataFrame({"step": rows["step"].fillna(UNKNOWN).to_numpy("int64"), **bounds})
    if not steps.has_ids and rows["window"].nunique() <= 1:
        return windows.groupby("step", as_index=False).agg({"origin_ns": "min", "close_ns": "max"})
    if windows["step"].is_unique and windows.sort_values("step")["origin_ns"].is_monotonic_increasing:
        return windows
    return None


def _listed_calls(analyses: Analyses) -> pd.DataFrame:
    """Return the collectives among the kernels. The vendor's list, which has groups, stands in for the library's."""
    kernels = analyses.kernels
    communication = kernels[kernels["kind"] == "communication"]
    calls = derive_collectives(communication).join(communication.filter(["stream", "peer_rank", "group_ranks"]))
    vendors = analyses.from_vendor("collectives")
    if vendors is not None:
        others = calls[~is_of_the_library(communication.loc[calls.index]) & ~calls["name"].isin(vendors["name"])]
        calls = pd.concat([vendors, others], ignore_index=True) if len(others) else vendors
    calls = calls.reindex(columns=["step", "start_ns", "duration_us", "group_ranks", *LABELS])
    calls = calls.astype({**LABELS, "group_ranks": TEXT}).dropna(subset=["start_ns", "duration_us"])
    # Groups that were split from one can share their name. HCCL's names hold the last digits of the group's id.
    group = (calls["group"].fillna("") + calls["group_ranks"]).fillna(calls["group"])
    if group.hasnans:
        group = group.fillna(calls["name"].str.extract(r"^hcom_[A-Za-z]+__(\d+)_", expand=False))
    return calls.assign(group=group)


def _merged(start: Integers, end: Integers) -> Spans:
    """Return the union of intervals, as intervals that do not touch."""
    if not len(start):
        return start, end
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    is_apart = start[1:] > reach[:-1]
    return start[np.append(True, is_apart)], reach[np.append(is_apart, True)]


def _waits(start: Integers, end: Integers, busy: Spans, *, can_end_late: bool) -> tuple[Integers, Integers, Flags]:
    """Return the last stretch of each call in which nothing computes, and whether the rank waits for the call there.

    A call `can_end_late` on the CPU, where its thread may get to end it only after the rank has gone on.
    """
    gap_from, gap_to = np.append(-_FOREVER_NS, busy[1]), np.append(busy[0], _FOREVER_NS)
    gap = np.searchsorted(gap_from, np.maximum(end, start + 1)) - 1
    if can_end_late:
        gap = _longer_gap_just_before(start, end, gap, (gap_from, gap_to))
    wait_from, wait_to = np.maximum(gap_from[gap], start), np.minimum(gap_to[gap], end)
    length = wait_to - wait_from

    other_gaps = np.setdiff1d(np.arange(1, len(gap_from) - 1), gap)
    usual_gap = 0.0
    if len(other_gaps):
        usual_gap = float(np.quantile(gap_to[other_gaps] - gap_from[other_gaps], _USUAL_GAP_QUANTILE))
    lasts_to_the_end = (length >= 0) & (end - wait_to <= SLIGHT_SHARE * length)
    is_no_usual_gap = (length >= SLIGHT_SHARE * (end - start)) | (length > _GAP_FACTOR * usual_gap)
    is_waited = lasts_to_the_end & is_no_usual_gap & ~_ends_within_another_wait(start, end, gap, gap_from)
    return wait_from, wait_to, is_waited


def _longer_gap_just_before(start: Integers, end: Integers, gap: Integers, gaps: Spans) -> Integers:
    """Return for each call its `gap`, or a longer one that fills a good part of it and ends shortly before it does."""
    gap_from, gap_to = gaps

    def within_the_call(gap: Integers) -> Integers:
        return np.minimum(gap_to[gap], end) - np.maximum(gap_from[gap], start)

    for share in _LATE_END_SHARES:
        earlier = np.searchsorted(gap_from, end - (share * (end - start)).astype("int64")) - 1
        length = within_the_call(earlier)
        is_long = (length > within_the_call(gap)) & (length >= SLIGHT_SHARE * (end - start))
        gap = np.where(is_long & (end - gap_to[earlier] <= SLIGHT_SHARE * length), earlier, gap)
    return gap


def _ends_within_another_wait(start: Integers, end: Integers, gap: Integers, gap_from: Integers) -> Flags:
    """Tell which calls come from the computing into their last `gap`, and end while the next call is waited for."""
    first_end = np.full(len(gap_from), _FOREVER_NS)
    np.minimum.at(first_end, gap, end)
    following = np.minimum(np.searchsorted(start, gap_from[gap]), len(start) - 1)
    is_outlasted = (start[following] < first_end[gap]) & (end[following] > end) & (gap[following] == gap)
    return (start < gap_from[gap]) & (start[following] >= gap_from[gap]) & is_outlasted


def _pauses(origin: Integers, start: Integers, end: Integers, busy: Spans) -> Spans:
    """Return the length and the end of the longest stretch before each row in which nothing runs."""
    run_from, run_to = _merged(np.concatenate([busy[0], start, origin]), np.concatenate([busy[1], end, origin]))
    pause_from, pause_to = run_to[:-1], run_from[1:]
    row = np.minimum(np.searchsorted(start, pause_to), len(start) - 1)
    is_in_the_step = (pause_from >= origin[row]) & (pause_to <= start[row])
    row, length, pause_to = row[is_in_the_step], (pause_to - pause_from)[is_in_the_step], pause_to[is_in_the_step]
    longest, longest_end = np.zeros_like(start), start.copy()
    np.maximum.at(longest, row, length)
    is_longest = length == longest[row]
    longest_end[row[is_longest]] = pause_to[is_longest]
    return longest, longest_end
