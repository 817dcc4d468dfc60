"""Where each step begins and ends in wall time.

Each function returns a row for each device and step, in order of time: device, window, step, start and end in
nanoseconds, and the `source` of those two. The steps of a `run` follow each other without a break.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN
from npuprof_nb.model.columns import INTEGER, aggregated, retyped
from npuprof_nb.model.timelines import end_ns

_STEP = ["window", "step"]
# A host that runs ahead leaves the device busy with an earlier step. Such work shows within this share of the step.
_EARLY_SHARE = 0.1
# Marks alone tell the steps apart if the device ends within this share of the last one after the host.
_DRAINED_SHARE = 0.1
# A last mark this much shorter than the median is the profiler's stop, and no step.
_STUB_SHARE = 0.1
# Marks whose ids jump still follow each other if they are apart by less than this share of their length.
_ADJOINING_SHARE = 0.01
_NEAR_NS = 1_000_000_000
# The events that show the program at work. Python calls and runtime calls can be the profiler's own.
PROGRAM_KINDS = ["operator", "module", "range"]


def with_marked_steps(work: pd.DataFrame, host: HostTimes) -> pd.DataFrame:
    """Return kernels that have no step ids with those that the host's marks give, where that is safe."""
    if host.marks is None or (work["step"] != UNKNOWN).any():
        return work
    if host.launches is not None:
        began = host.launches.began_ns.reindex(work.index)
    elif _ends_with_the_host(work, host.marks):
        began = work["start"].clip(upper=end_ns(host.marks).max())
    else:
        return work
    return work.assign(step=host.step_at(began).fillna(UNKNOWN).astype("int64"))


def with_unlinked_streams(work: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels, in which those of a stream without any step id have that of the kernel before them.

    A library's own stream can lack its launches, and its last collective would else fall outside the last step.
    """
    has_step = work["step"] != UNKNOWN
    if has_step.all() or not has_step.any():
        return work
    streams = [work[column] for column in (*TIMELINE, "stream", "is_compute")]
    on_linked_stream = has_step.groupby(streams).transform("any")
    step = work["step"].astype(INTEGER).where(on_linked_stream).groupby(streams[:2]).ffill()
    return work.assign(step=step.fillna(UNKNOWN).astype("int64"))


def _ends_with_the_host(work: pd.DataFrame, marks: pd.DataFrame) -> bool:
    """Return whether the last kernel ends during the marks or just after, so that the host did not run ahead."""
    latest_ns = end_ns(marks).max() + _DRAINED_SHARE * 1000 * marks["duration_us"].median()
    return bool(marks["start_ns"].min() < work["end"].max() <= latest_ns)


def count_marked_steps(marks: pd.DataFrame) -> int:
    """Return how many marks are long enough to be those of steps."""
    return int((marks["duration_us"] >= _STUB_SHARE * marks["duration_us"].median()).sum())


def by_step_ids(work: pd.DataFrame, host: HostTimes) -> pd.DataFrame:
    """Tile the time of kernels that have step ids. Rows also have the number and the time of their own `kernels`.

    A step starts at the later of the host's start of it and the end of the last kernel of the step before. The last
    one ends at the later of the host's end and its own last kernel.
    """
    own = work[work["step"] != UNKNOWN]
    by_step = own.assign(length=own["end"] - own["start"]).groupby(["device", *_STEP])
    own = aggregated(
        by_step, first=("start", "min"), last=("end", "max"), kernels=("start", "size"), kernel_ns=("length", "sum")
    )
    own = retyped(own, first=INTEGER, last=INTEGER).reset_index()

    steps = _steps_on_the_host(own, host)
    rows = own[["device"]].drop_duplicates().merge(steps, how="cross").merge(own, how="left", on=["device", *_STEP])
    rows = rows.fillna({"kernels": 0, "kernel_ns": 0})
    runs = [rows["device"], rows["run"]]

    last_so_far = rows["last"].groupby(runs).cummax().groupby(runs).ffill()
    previous_end = last_so_far.groupby(runs).shift().fillna(_end_of_earlier_work(rows, work))
    follows_recorded_work = previous_end.notna() & rows["marked_start"].notna() & ~rows["start_is_seen"]
    rows["host_start"] = rows["host_start"].mask(follows_recorded_work, rows["marked_start"])
    rows["start_is_seen"] |= follows_recorded_work
    start = _later(rows["host_start"], previous_end).groupby(runs).cummax().groupby(runs).ffill()
    end_of_run = _later(_later(rows["host_end"], last_so_far), start)
    end = start.groupby(runs).shift(-1).fillna(end_of_run)
    return rows.assign(start=start.astype("int64"), end=end.astype("int64"))


def _later(instants: pd.Series, others: pd.Series) -> pd.Series:
    """Return the later of each two instants, or the one that is known."""
    return instants.mask((others > instants).fillna(False), others).fillna(others)


def _steps_on_the_host(own: pd.DataFrame, host: HostTimes) -> pd.DataFrame:
    """Return each step's window, step, run and source, and its host_start and host_end.

    Without the host's times, a run begins with its first kernel on any device and ends with its last. `marked_start`
    is the start as it was recorded, and `start_is_seen` tells whether the time before the first kernel is known.
    """
    steps = aggregated(own.groupby(_STEP), first=("first", "min"), last=("last", "max")).reset_index()
    if host.marks is not None:
        steps = _joined_with_marks(steps, host.marks)
    else:
        steps = steps.assign(host_start=_prepared_from(steps, host), host_end=pd.Series(dtype=INTEGER))
    is_marked = steps["host_end"].notna()
    steps["source"] = np.where(is_marked, "marks", "kernels")

    pause_ns = steps["host_start"] - steps["host_end"].shift()
    adjoins = (pause_ns < _ADJOINING_SHARE * (steps["host_end"] - steps["host_start"])).fillna(False)
    follows = (steps["window"].diff() == 0) & ((steps["step"].diff() == 1) | adjoins)
    steps["run"] = (~follows).cumsum().astype("int64")

    is_first = ~steps["run"].duplicated()
    is_last = ~steps["run"].duplicated(keep="last")
    # If the host was done with a run's first step before any of it ran, the device was busy with unrecorded work.
    was_queued = is_first & (steps["first"] > steps["host_end"]).fillna(False)
    steps["marked_start"] = steps["host_start"]
    steps["host_start"] = steps["host_start"].mask(was_queued)
    steps["start_is_seen"] = steps["host_start"].notna() | ~is_first
    steps["host_start"] = steps["host_start"].fillna(steps["first"].where(is_first))
    steps["host_end"] = steps["host_end"].fillna(steps["last"].where(is_last))
    if host.first_allocation_ns is not None and 0 < steps["first"][0] - host.first_allocation_ns < _NEAR_NS:
        steps.loc[0, "host_start"] = host.first_allocation_ns
    if not is_marked.any() and host.step_us is not None:
        steps = _stretched_to_the_record(steps, host.step_us * len(steps))
    return steps.drop(columns=["first", "last"])


def _joined_with_marks(steps: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """Add the host_start and host_end of each step, and the marked steps that have no kernel."""
    window_of_step = steps.drop_duplicates("step").set_index("step")["window"]
    window = marks["window"].fillna(marks["step"].map(window_of_step).astype(INTEGER)).ffill().bfill().fillna(0)
    on_host = pd.DataFrame({"window": window, "step": marks["step"]}).astype("int64")
    on_host = on_host.assign(host_start=marks["start_ns"], host_end=pd.array(end_ns(marks), INTEGER))
    steps = steps.merge(on_host.drop_duplicates(_STEP), how="outer", on=_STEP).sort_values(_STEP, ignore_index=True)

    # Kernels that seem to run before their steps begin are on another clock, so the marks are moved to theirs.
    early_ns = (steps["host_start"] - steps["first"]).dropna().sort_values()
    if len(early_ns) and early_ns.iloc[len(early_ns) // 2] > 0:
        steps[["host_start", "host_end"]] -= early_ns.iloc[len(early_ns) // 2]
    starts_too_late = (steps["first"] < steps["host_start"]).fillna(False)
    return steps.assign(host_start=steps["host_start"].mask(starts_too_late, steps["first"]))


def _prepared_from(steps: pd.DataFrame, host: HostTimes) -> pd.Series:
    """Return when the host began each step by the vendor's Preparing time, or NA."""
    if host.preparing_us is None:
        return pd.Series(index=steps.index, dtype=INTEGER)
    preparing_us = steps["step"].map(host.preparing_us).astype("float64")
    return steps["first"] - (1000 * preparing_us).round().astype(INTEGER)


def _stretched_to_the_record(steps: pd.DataFrame, host_us: float) -> pd.DataFrame:
    """Lengthen each run by its share of the host's time that the kernels do not span.

    That time goes before the run's first kernel, unless its start is known.
    """
    runs = steps.groupby("run")
    spanned_ns = int((runs["host_end"].max() - runs["host_start"].min()).sum())
    extra_ns = max(round(1000 * host_us) - spanned_ns, 0) // runs.ngroups
    start_is_seen = runs["start_is_seen"].transform("all")
    return steps.assign(
        host_start=steps["host_start"] - extra_ns * (~steps["start_is_seen"]).astype("int64"),
        host_end=steps["host_end"] + extra_ns * start_is_seen.astype("int64"),
        start_is_seen=True,
        source="record",
    )


def _end_of_earlier_work(rows: pd.DataFrame, work: pd.DataFrame) -> pd.Series:
    """Return for the first row of each run when the device was done with the unrecorded step before it, or NA.

    That step's kernels have no id. They precede the row's own on their streams, and show from the row's very start.
    """
    step = work["step"].astype(INTEGER).where(work["step"] != UNKNOWN)
    if not step.hasnans:
        return pd.Series(index=rows.index, dtype=INTEGER)
    firsts = rows.loc[~rows.duplicated(["device", "run"]), ["device", *_STEP, "host_start", "last"]]
    firsts["host_start"] = rows["marked_start"].fillna(rows["host_start"])
    streams = step.groupby([work[column] for column in (*TIMELINE, "stream")])
    next_step = streams.bfill().fillna(UNKNOWN)
    precedes_a_step = step.isna() & (streams.ffill().fillna(UNKNOWN) != next_step)
    earlier = work.assign(step=next_step.astype("int64"))[precedes_a_step.to_numpy(bool)]
    earlier = aggregated(earlier.groupby(["device", *_STEP]), begins=("start", "min"), ends=("end", "max"))
    firsts = firsts.join(earlier.astype(INTEGER), on=["device", *_STEP])
    is_early = firsts["begins"] - firsts["host_start"] <= _EARLY_SHARE * (firsts["last"] - firsts["host_start"])
    return firsts["ends"].where((is_early & (firsts["ends"] < firsts["last"])).fillna(False)).reindex(rows.index)


def evenly(work: pd.DataFrame, host: HostTimes, steps: int | None) -> pd.DataFrame:
    """Tile the time of kernels that have no step ids. It is cut into `steps` equal rows, or else one for a window."""
    windows = aggregated(work.groupby("window"), start=("start", "min"), end=("end", "max"), kernels=("start", "size"))
    source = "kernels"
    if host.marks is not None and len(windows) == 1 and _are_near(host.marks, windows):
        source = "marks"
        windows["start"] = min(windows["start"].min(), host.marks["start_ns"].min())
        windows["end"] = max(windows["end"].max(), end_ns(host.marks).max())
    elif host.events is not None and len(windows) == 1:
        windows[["start", "end"]] = [_with_the_program(work, host)]
    if source == "kernels" and host.step_us is not None:
        source = "record"
        spanned_ns = (windows["end"] - windows["start"]).sum()
        windows["start"] -= max(round(1000 * host.step_us * (steps or 1)) - spanned_ns, 0) // len(windows)

    counts = np.ones(len(windows), "int64")
    if steps is not None:  # A window that was cut short has fewer steps, and so fewer kernels.
        steps_so_far = np.rint(steps * windows["kernels"].cumsum() / windows["kernels"].sum()).astype("int64")
        counts = np.diff(steps_so_far, prepend=0)
    rows = windows.assign(count=counts).loc[windows.index.repeat(counts)].reset_index()
    position = rows.groupby("window").cumcount()
    length = (rows["end"] - rows["start"]) // rows["count"]
    start = rows["start"] + position * length
    end = (start + length).mask(position == rows["count"] - 1, rows["end"])
    start_is_seen = source != "kernels" or host.events is not None
    rows = rows[["window"]].assign(step=UNKNOWN, start=start, end=end, source=source, start_is_seen=start_is_seen)
    return work[["device"]].drop_duplicates().sort_values("device").merge(rows, how="cross")


def _are_near(events: pd.DataFrame, kernels: pd.DataFrame) -> bool:
    """Return whether these events ran at about the time of the kernels, and so seem to be on their clock."""
    begin_in_time = events["start_ns"].min() < kernels["end"].max()
    return bool(begin_in_time and end_ns(events).max() > kernels["start"].min() - _NEAR_NS)


def _with_the_program(work: pd.DataFrame, host: HostTimes) -> tuple[int, int]:
    """Return the start and end of a capture without steps: those of its kernels, or of the host's work around them.

    If the first kernel had long been queued, the device was busy before it with work that was not recorded.
    """
    assert host.events is not None
    start, end = int(work["start"].min()), int(work["end"].max())
    program = host.events.loc[host.events["kind"].isin(PROGRAM_KINDS), ["start_ns", "duration_us"]]
    if program.empty or not _are_near(program, work):
        return start, end
    began = min(int(program["start_ns"].min()), start)
    end = max(int(end_ns(program).max()), end)
    if host.launches is not None:
        launcher = host.launches.event_of_kernel[work.index[:1]]
        if host.launches.was_queued(launcher, np.array([began]), np.array([start]))[0]:
            return start, end
    return began, end
