"""Whole steps from the vendor's table of step times, for a profile whose kernels give no timeline."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps.flaws import END_UNSEEN, LACKS_KERNELS, STALL_FACTOR
from npuprof_nb.model.columns import INTEGER, TEXT

_TIMES = ["computing_us", "exposed_communication_us", "overlapped_us", "free_us"]
# A run's first or last step lacks kernels if it computes for less than this share of the others.
_LACKING_SHARE = 0.25
# The gap that a run's last step lacks matters if the mean step would be longer by this share with it.
_TELLING_SHARE = 0.02


def from_step_trace(step_trace: pd.DataFrame, steps: int | None, host_step_us: float | None) -> pd.DataFrame:
    """Return a row for each step, without its start. `steps` and `host_step_us` are what else is known of them."""
    rows = step_trace[["device", "step", *_TIMES, "preparing_us"]].dropna(subset="computing_us")
    if rows["step"].notna().any():
        rows = _with_the_waits_moved(rows.dropna(subset="step").sort_values(["device", "step"], ignore_index=True))
    else:
        rows = _cut_evenly(rows, steps or 1)
    rows = rows.assign(source="kernels", step_us=_step_us(rows))
    if host_step_us is not None and len(rows):
        extra_us = max(host_step_us - rows["step_us"].mean(), 0)
        rows = rows.assign(source="record", free_us=rows["free_us"] + extra_us, start_is_seen=True)
        rows["step_us"] = _step_us(rows)
    return rows.assign(flaw=_flaws(rows), start_ns=pd.Series(dtype=INTEGER))


def _step_us(rows: pd.DataFrame) -> pd.Series:
    return (rows["computing_us"] + rows["exposed_communication_us"] + rows["free_us"]).round(3)


def _with_the_waits_moved(rows: pd.DataFrame) -> pd.DataFrame:
    """Move the wait before each step's first kernel from the step before, where the vendor counts it, to its own.

    The vendor's Preparing time tells that wait, unless the device was still busy meanwhile.
    """
    is_first = rows.groupby("device", dropna=False)["step"].diff().ne(1).fillna(True).astype(bool)
    run = is_first.cumsum()
    wait_us = rows["preparing_us"].clip(lower=0, upper=rows["free_us"].groupby(run).shift().fillna(np.inf)).fillna(0)
    free_us = rows["free_us"] + wait_us - wait_us.groupby(run).shift(-1, fill_value=0)
    return rows.assign(run=run, free_us=free_us.round(3), start_is_seen=rows["preparing_us"].notna() | ~is_first)


def _cut_evenly(rows: pd.DataFrame, steps: int) -> pd.DataFrame:
    """Return `steps` equal rows for each device, from rows that each total several steps."""
    totals = rows.groupby("device", dropna=False)[_TIMES].sum(min_count=1)
    means = (totals / steps).reset_index()
    means = means.loc[means.index.repeat(steps)].reset_index(drop=True)
    return means.assign(step=pd.Series(dtype=INTEGER), run=0, start_is_seen=False)


def _flaws(rows: pd.DataFrame) -> pd.Series:
    flaw = pd.Series(index=rows.index, dtype=TEXT)
    if rows["step"].isna().all():
        return flaw
    is_last = ~rows["run"].duplicated(keep="last")
    is_outer = ~rows["run"].duplicated() | is_last
    usual = {name: rows[name].quantile(0.5, interpolation="higher") for name in ("computing_us", "step_us")}
    has_little = rows["computing_us"] < _LACKING_SHARE * usual["computing_us"]
    flaw[is_outer & has_little & (rows["step_us"] < STALL_FACTOR * usual["step_us"])] = LACKS_KERNELS

    # Without Preparing times, each step runs to the next one's first kernel, which the last one has not.
    lacks_a_gap = flaw.isna() & is_last & ~rows["start_is_seen"].groupby(rows["run"]).transform("all")
    usual_free_us = rows.loc[flaw.isna() & ~is_last, "free_us"].quantile(0.5, interpolation="lower")
    unseen_us = (usual_free_us - rows.loc[lacks_a_gap, "free_us"]).clip(lower=0).sum()
    if unseen_us > _TELLING_SHARE * rows["step_us"].sum():
        flaw[lacks_a_gap] = END_UNSEEN
    return flaw
