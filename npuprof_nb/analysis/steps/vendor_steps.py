"""Whole steps from the vendor's table of step times, for a profile whose kernels give no timeline.

A large job has this done for each rank, so it works on plain arrays.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.flaws import END_UNSEEN, LACKS_KERNELS, STALL_FACTOR
from npuprof_nb.model.columns import INTEGER, Flags, Reals, Values, reals_of, spelt, unknown

_TIMES = ["computing_us", "exposed_communication_us", "overlapped_us", "free_us"]
# A run's first or last step lacks kernels if it computes for less than this share of the others.
_LACKING_SHARE = 0.25
# The gap that a run's last step lacks matters if the mean step would be longer by this share with it.
_TELLING_SHARE = 0.02
_LAST_DEVICE = np.iinfo("int64").max  # The steps of an unknown device follow all others.


@dataclass(frozen=True)
class _Rows:
    """Steps in order of device and id. `is_first` tells which begin a run of steps whose ids follow each other."""

    device: Values
    step: Values
    computing_us: Reals
    exposed_communication_us: Reals
    overlapped_us: Reals
    free_us: Reals
    start_is_seen: Flags
    is_first: Flags

    @property
    def step_us(self) -> Reals:
        return (self.computing_us + self.exposed_communication_us + self.free_us).round(3)

    @property
    def is_last(self) -> Flags:
        return np.roll(self.is_first, -1)


def from_step_trace(step_trace: pd.DataFrame, steps: int | None, host_step_us: float | None) -> dict[str, Values]:
    """Return the columns of the steps, without their starts. `steps` and `host_step_us` are what else is known."""
    is_timed = ~np.isnan(reals_of(step_trace["computing_us"]))
    has_id = is_timed & ~step_trace["step"].array.isna()
    if has_id.any():
        rows = _with_the_waits_moved(step_trace, has_id)
    else:
        rows = _cut_evenly(step_trace[is_timed], steps or 1)
    count = len(rows.step)
    source = "kernels"
    if host_step_us is not None and count:
        source = "record"
        extra_us = max(host_step_us - pd.Series(rows.step_us).mean(), 0)
        rows = replace(rows, free_us=rows.free_us + extra_us, start_is_seen=np.ones(count, bool))
    columns = {name: getattr(rows, name) for name in ("device", "step", "step_us", *_TIMES, "start_is_seen")}
    columns["source"] = spelt([source], np.zeros(count, "int64"))
    if has_id.any():
        columns["flaw"] = _flaws(rows)
    return columns


def _with_the_waits_moved(step_trace: pd.DataFrame, is_kept: Flags) -> _Rows:
    """Move the wait before each step's first kernel from the step before, where the vendor counts it, to its own.

    The vendor's Preparing time tells that wait, unless the device was still busy meanwhile.
    """
    kept = np.flatnonzero(is_kept)
    devices, steps = step_trace["device"].array, step_trace["step"].array
    device, step = devices.to_numpy("int64", na_value=_LAST_DEVICE), steps.to_numpy("int64", na_value=0)
    order = kept[np.lexsort((step[kept], device[kept]))]
    is_first = np.append(True, (np.diff(device[order]) != 0) | (np.diff(step[order]) != 1))
    times = {name: reals_of(step_trace[name])[order] for name in _TIMES}
    preparing_us = reals_of(step_trace["preparing_us"])[order]

    free_before_us = np.where(is_first, np.inf, np.roll(times["free_us"], 1))
    is_prepared = ~np.isnan(preparing_us)
    wait_us = np.where(is_prepared, np.fmin(np.maximum(preparing_us, 0), free_before_us), 0)
    next_wait_us = np.roll(np.where(is_first, 0, wait_us), -1)
    times["free_us"] = (times["free_us"] + wait_us - next_wait_us).round(3)
    return _Rows(devices[order], steps[order], **times, start_is_seen=is_prepared | ~is_first, is_first=is_first)


def _cut_evenly(step_trace: pd.DataFrame, steps: int) -> _Rows:
    """Return `steps` equal rows for each device, from rows that each total several steps."""
    means = step_trace.groupby("device", dropna=False)[_TIMES].sum(min_count=1) / steps
    times = {name: reals_of(means[name]).repeat(steps) for name in _TIMES}
    count = len(means) * steps
    return _Rows(
        means.index.array.repeat(steps),
        unknown(INTEGER, count),
        **times,
        start_is_seen=np.zeros(count, bool),
        is_first=np.arange(count) == 0,
    )


def _flaws(rows: _Rows) -> Values:
    """Return the flaw of each step, or NA."""
    step_us, is_last = rows.step_us, rows.is_last
    has_little = rows.computing_us < _LACKING_SHARE * _middle(rows.computing_us, higher=True)
    is_no_stall = step_us < STALL_FACTOR * _middle(step_us, higher=True)
    lacks_kernels = (rows.is_first | is_last) & has_little & is_no_stall

    # Without Preparing times, each step runs to the next one's first kernel, which the last one has not.
    run = rows.is_first.cumsum()
    lacks_a_gap = ~lacks_kernels & is_last & (np.bincount(run, ~rows.start_is_seen)[run] > 0)
    usual_free_us = _middle(rows.free_us[~lacks_kernels & ~is_last], higher=False)
    unseen_us = np.fmax(usual_free_us - rows.free_us[lacks_a_gap], 0).sum()
    is_end_unseen = lacks_a_gap & (unseen_us > _TELLING_SHARE * np.nansum(step_us))
    return spelt([LACKS_KERNELS, END_UNSEEN], np.where(lacks_kernels, 0, np.where(is_end_unseen, 1, -1)))


def _middle(values: Reals, *, higher: bool) -> float:
    """Return the middle one of the known values, or NaN. Of two in the middle, it is the `higher` or the lower."""
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.nan
    return known[len(known) // 2 if higher else (len(known) - 1) // 2]
