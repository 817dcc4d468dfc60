"""What kernels would take after a remedy. Each function returns microseconds by row, with NaN for unknown."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.peak import BYTES_PER_US_IN_A_GB_S
from npuprof_nb.analysis.device.roofline import kernel_work
from npuprof_nb.analysis.device.tensors import Tensors
from npuprof_nb.model.columns import distinct_rows

# Where the profile has no healthy kernel to go by, one reaches this share of the chip's peak.
_USUAL_SHARE_OF_PEAK = 0.7


def as_healthy_matmuls(analyses: Analyses, slow: pd.DataFrame, healthy: pd.DataFrame) -> pd.Series:
    """Return the time of slow matmuls, if they came as near to the roofline as the healthy ones do."""
    least_us = kernel_work(analyses)["roofline_us"]
    measure = least_us if least_us[slow.index].notna().any() else kernel_work(analyses)["flops"]
    known = measure[healthy.index].dropna()
    if known.sum() > 0:
        return measure[slow.index] * healthy["duration_us"][known.index].sum() / known.sum()
    return least_us[slow.index] / _USUAL_SHARE_OF_PEAK


def as_their_work(analyses: Analyses, kernels: pd.DataFrame) -> pd.Series:
    """Return the time of kernels if they took what their arithmetic and their memory traffic usually take."""
    least_us = kernel_work(analyses)["roofline_us"][kernels.index] / _USUAL_SHARE_OF_PEAK
    traffic_us = _traffic_bytes(analyses.kernels.loc[kernels.index]) / _usual_bytes_per_us(analyses, kernels.index)
    on_cube = kernel_work(analyses)["on_cube"][kernels.index].astype(bool)
    quickest_us = analyses.step_kernels["duration_us"].min()
    return least_us.where(on_cube, traffic_us).clip(lower=quickest_us)


def _traffic_bytes(kernels: pd.DataFrame) -> pd.Series:
    """Return the size of all inputs and outputs of each kernel."""
    columns = kernels.reindex(columns=["input_shapes", "input_dtypes", "output_shapes", "output_dtypes"])
    number, first_rows = distinct_rows(column for _, column in columns.items())
    sizes = []
    for input_shapes, input_dtypes, output_shapes, output_dtypes in columns.take(first_rows).itertuples(index=False):
        read_bytes = Tensors.parse(input_shapes, input_dtypes, None).size() or np.nan
        sizes.append(read_bytes + (Tensors.parse(output_shapes, output_dtypes, None).size() or 0))
    return pd.Series(np.array(sizes, "float64")[number], index=kernels.index)


def _usual_bytes_per_us(analyses: Analyses, apart: pd.Index) -> float:
    """Return a usual share of the chip's bandwidth, or else the rate of the other kernels that memory bounds."""
    if gb_s := analyses.peak().gb_s:
        return _USUAL_SHARE_OF_PEAK * gb_s * BYTES_PER_US_IN_A_GB_S
    work = kernel_work(analyses).drop(apart)
    return _bytes_per_us(analyses, work[~work["on_cube"].astype(bool)])


def _bytes_per_us(analyses: Analyses, work: pd.DataFrame) -> float:
    moved = (work["read_bytes"] + work["written_bytes"]).dropna()
    time_us = analyses.kernels["duration_us"][moved.index].sum()
    return float(moved.sum() / time_us) if time_us > 0 else np.nan


def as_one_kernel(analyses: Analyses, kernels: pd.DataFrame, run: pd.Series, tensors: int) -> pd.Series:
    """Return the time of runs of kernels, if one did the work of each run.

    It then moves this many tensors as large as its result, at the rate that the separate kernels have. Where the sizes
    are unknown, it takes as long as the longest of them. The time is shared out over the run's rows.
    """
    work = kernel_work(analyses).loc[kernels.index]
    durations = kernels["duration_us"].groupby(run)
    traffic_us = tensors * work["written_bytes"].groupby(run).transform("last") / _bytes_per_us(analyses, work)
    fused_us = traffic_us.fillna(durations.transform("max")).clip(lower=durations.transform("min"))
    return kernels["duration_us"] * fused_us / durations.transform("sum")
