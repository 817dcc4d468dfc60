"""Why a step is not whole. Such a step is listed, and left out of the means."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.model.columns import TEXT, Flags, Reals, Values, aggregated, factorized, totals_by_code
from npuprof_nb.model.language import translatable

# Each flaw, as the words that follow "it". Tables hold them in English, and sentences give them to `tr`.
LACKS_KERNELS = translatable("lacks kernels that the other steps have")
LOST_KERNELS = translatable("launched kernels that were not recorded")
START_UNSEEN = translatable("begins at an unknown time before its first kernel")
END_UNSEEN = translatable("ends at an unknown time after its last kernel")
WAITS_FOR_EARLIER_WORK = translatable("waits for work from before the capture")
WARMS_UP = translatable("warms up")
RECORDS_A_GRAPH = translatable("records a graph")
CUT = translatable("is only partly in the selection")
UNUSED_DEVICE = translatable("is of a device that does next to nothing")

# A run's first or last step lacks kernels below this share of the others', in both their number and their time.
_SHARE_OF_EQUAL_STEPS = 0.9
_SHARE_OF_INNER_STEPS = 0.5
_SHARE_OF_OUTER_STEPS = 0.25
# Steps are equal if there are at least so many, and their numbers of kernels lie within this share.
_SEVERAL = 2
_EQUAL_WITHIN = 0.02
# A step with kernels that takes this many times as long as the usual one is a stall, which the means must not lose.
STALL_FACTOR = 1.5
# A step has lost kernels if this share of its launches has none.
_LOST_SHARE = 0.05
# The wait before the first step matters if the mean step would be longer by this share with it.
_TELLING_SHARE = 0.02
_USUAL_WITHIN = 0.1
_UNUSED_SHARE = 0.01


def flaws(rows: pd.DataFrame, host: HostTimes) -> pd.Series:
    """Return the flaw of each row of `tiling.by_step_ids`, or NA. The rows must have been measured."""
    flaw = pd.Series(index=rows.index, dtype=TEXT)
    flaw[_lacks_kernels(rows)] = LACKS_KERNELS
    flaw[_lost_kernels(rows, host)] = LOST_KERNELS
    flaw[_start_matters(rows, flaw.isna())] = START_UNSEEN
    return flaw


def is_of_an_unused_device(device: Values, busy_us: Reals) -> Flags:
    """Tell which steps are of a device that only a stray kernel touched, and that would halve every mean."""
    codes, _ = factorized(device)
    of_its_device_us = totals_by_code(codes, busy_us)[codes]
    return of_its_device_us < _UNUSED_SHARE * of_its_device_us.max(initial=0)


def _lacks_kernels(rows: pd.DataFrame) -> pd.Series:
    """Tell which rows are the stub of a run's last step, or a first step from before the device was traced."""
    by_step = rows.groupby(["run", "step"])
    steps = aggregated(by_step, kernels=("kernels", "sum"), kernel_ns=("kernel_ns", "sum"), step_us=("step_us", "max"))
    has_kernels = steps["kernels"] > 0
    is_before_all = has_kernels.groupby("run").cumsum() == 0
    is_after_all = has_kernels[::-1].groupby("run").cumsum()[::-1] == 0
    lacking = is_before_all | is_after_all

    working = steps[has_kernels]
    run = working.index.get_level_values("run")
    is_outer = ~run.duplicated() | ~run.duplicated(keep="last")
    usual, share = _usual_step(working, working[~is_outer])
    has_little = (working[["kernels", "kernel_ns"]] < share * usual[["kernels", "kernel_ns"]]).all(axis=1)
    is_no_stall = working["step_us"] < STALL_FACTOR * usual["step_us"]
    lacking |= (has_little & is_no_stall & is_outer).reindex(steps.index, fill_value=False)
    return pd.Series(lacking.to_numpy(bool)[by_step.ngroup()], index=rows.index)


def _usual_step(steps: pd.DataFrame, inner: pd.DataFrame) -> tuple[pd.Series, float]:
    """Return the kernels, kernel_ns and step_us to expect of a step, and the share of them that a whole one reaches."""
    if inner.empty:
        return steps.quantile(0.5, interpolation="higher"), _SHARE_OF_OUTER_STEPS
    usual = inner.min()
    usual["step_us"] = inner["step_us"].median()
    are_equal = (steps["kernels"] - usual["kernels"]).abs() <= _EQUAL_WITHIN * usual["kernels"]
    if are_equal.sum() >= _SEVERAL and are_equal[inner.index].all():
        return usual, _SHARE_OF_EQUAL_STEPS
    return usual, _SHARE_OF_INNER_STEPS


def _lost_kernels(rows: pd.DataFrame, host: HostTimes) -> pd.Series:
    """Tell which rows are of a step in which many launches have no kernel."""
    if host.launches is None or host.marks is None:
        return pd.Series(False, index=rows.index)
    calls = host.launches.calls[~host.launches.calls["in_graph"]]
    lost_share = (~calls["has_kernel"]).groupby(host.step_at(calls["start_ns"])).mean()
    return rows["step"].isin(lost_share.index[lost_share > _LOST_SHARE])


def _start_matters(rows: pd.DataFrame, is_whole: pd.Series) -> pd.Series:
    """Tell which rows lack the wait before their first kernel, where the other steps show that it is long."""
    is_unseen = is_whole & ~rows["start_is_seen"]
    seen = rows[is_whole & rows["start_is_seen"]]
    wait_us = (seen["first"] - seen["start"]).dropna().clip(lower=0) / 1000
    if wait_us.empty:
        return pd.Series(False, index=rows.index)
    # One long wait among short ones is a stall, and says nothing of the first step.
    unseen_us = wait_us.quantile(0.5, interpolation="lower") * is_unseen.sum()
    matters = unseen_us > _TELLING_SHARE * rows.loc[is_whole, "step_us"].sum()
    return is_unseen & _does_the_usual_work(rows, seen) & bool(matters)


def _does_the_usual_work(rows: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Tell which steps compute for about as long as the others, so that those can stand for them."""
    usual_us = others["computing_us"].median()
    return (rows["computing_us"] - usual_us).abs() <= _USUAL_WITHIN * usual_us
