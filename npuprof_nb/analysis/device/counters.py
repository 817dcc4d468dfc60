"""What the hardware counters of Ascend's kernels tell: the busiest pipe, the cubes' work and the chip's peak."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.model.chips import FLOPS_PER_CUBE_CYCLE
from npuprof_nb.model.columns import TEXT

# The pipe that each counter measures, and the bound that it stands for.
_PIPES = {
    "mac": "cube",
    "vec": "vector",
    "scalar": "scalar",
    "mte1": "memory",
    "mte2": "memory",
    "mte3": "memory",
    "fixpipe": "memory",
}
# On 910A the counters have no prefix. Those of the kind of core that a kernel does not use are 0.
_RATIO = re.compile(rf"(?:ai[cv]_)?({'|'.join(_PIPES)})_ratio")
# Below this share of a kernel's time, even its busiest pipe does not bound it.
_BUSY = 0.5
_LEAST_CUBE_RATIO = 0.05
# Above these limits a counter is impossible. A core's time may reach a multiple of the kernel's, and some slack.
_HIGHEST_RATIO = 1.1
_HIGHEST_PERCENT = 110
_CORE_TIME_FACTOR = 2
_CORE_TIME_SLACK_US = 10
FLOPS_PER_US_IN_A_TFLOPS = 1e6
# Counters that give a peak outside these TFLOP/s are not believed.
_BELIEVABLE_TFLOPS = (5, 1000)
# A chip that tells its cube cores from its vector cores has twice as many of those, and at least this many TFLOP/s.
_VECTOR_CORES_PER_CUBE = 2
_LEAST_SPLIT_CHIP_TFLOPS = 240
# A core's time is rounded, so that a shorter one gives no exact clock.
_LEAST_CORE_TIME_US = 5
_SAME_RATE = 0.01


def _has_counters(kernels: pd.DataFrame, columns: list[str]) -> bool:
    return all(column in kernels and pd.api.types.is_numeric_dtype(kernels[column]) for column in columns)


def pipe_ratios(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that hold the share of a kernel's time for which a pipe is busy."""
    columns = [column for column in kernels if _RATIO.fullmatch(column)]
    return kernels[columns].select_dtypes("float64")


def impossible_counters(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each kernel whether one of its hardware counters is negative, or higher than it can be."""
    longest_core_time_us = _CORE_TIME_FACTOR * kernels["duration_us"].to_numpy() + _CORE_TIME_SLACK_US
    limits = {
        "aicore_time_us": longest_core_time_us,
        "aiv_time_us": longest_core_time_us,
        "cube_utilization_percent": _HIGHEST_PERCENT,
        **dict.fromkeys(pipe_ratios(kernels), _HIGHEST_RATIO),
    }
    impossible = np.zeros(len(kernels), bool)
    for name, limit in limits.items():
        if name in kernels and kernels[name].dtype == "float64":
            values = kernels[name].to_numpy()
            impossible |= (values > limit) | (values < 0)
    return pd.Series(impossible, index=kernels.index)


def mean_ratios(kernels: pd.DataFrame) -> pd.Series:
    """Return each used pipe's share of busy time, weighted by duration, over the kernels with possible counters."""
    possible = kernels[~impossible_counters(kernels)]
    ratios = pipe_ratios(possible)
    busy_us = ratios.mul(possible["duration_us"], axis=0).sum()
    measured_us = ratios.notna().mul(possible["duration_us"], axis=0).sum()
    means = busy_us / measured_us
    return means[means > 0]


def bounds(busy: pd.DataFrame) -> pd.Series:
    """Name the busiest pipe in each row of shares: ``latency`` if none is busy enough, and NA if all are 0."""
    # The scalar unit also counts as busy while it waits for another pipe.
    scalar_counters = [counter for counter in busy if "scalar" in counter]
    another_is_busy = busy.drop(columns=scalar_counters).max(axis=1) >= _BUSY
    busy = busy.copy()
    busy.loc[another_is_busy, scalar_counters] = 0

    pipes = np.array([_PIPES[counter.split("_")[-2]] for counter in busy])
    busiest = pd.Series(pipes[busy.to_numpy().argmax(axis=1)], index=busy.index, dtype=TEXT)
    highest_share = busy.max(axis=1)
    return busiest.mask(highest_share < _BUSY, "latency").mask(highest_share == 0)


def most_flops(kernels: pd.DataFrame) -> pd.Series:
    """Return the most 16-bit FLOPs that each kernel's cubes can have done while busy, or NaN without the counters."""
    for prefix in ("aic_", ""):
        columns = [f"{prefix}total_cycles", f"{prefix}mac_ratio"]
        if _has_counters(kernels, columns):
            busy_cycles = kernels[columns].astype("float64").prod(axis=1, skipna=False)
            return (busy_cycles * FLOPS_PER_CUBE_CYCLE).where((busy_cycles > 0) & ~impossible_counters(kernels))
    return pd.Series(np.nan, index=kernels.index)


def uses_cube(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each kernel whether its counters show that the cube did a fair part of its work."""
    ratios = kernels.filter(["aic_mac_ratio", "mac_ratio"]).select_dtypes("float64")
    return (ratios >= _LEAST_CUBE_RATIO).any(axis=1)


def peak_by_utilization(kernels: pd.DataFrame) -> float | None:
    """Return the chip's TFLOP/s, from the cycles of each kernel and the share of the chip's cycles that they were."""
    if not _has_counters(kernels, ["aic_total_cycles", "cube_utilization_percent"]):
        return None
    used_share = kernels["cube_utilization_percent"].astype("float64") / 100
    estimates = _as_tflops(kernels["aic_total_cycles"].astype("float64") / kernels["duration_us"] / used_share)
    believed = estimates[estimates.between(*_BELIEVABLE_TFLOPS) & ~impossible_counters(kernels)]
    if believed.empty:
        return None
    return float(believed.median())


def peak_by_widest_kernels(kernels: pd.DataFrame) -> float | None:
    """Return the chip's TFLOP/s from the kernels that keep most cores busy, for a database, which has no utilization.

    Those have filled the chip only if the cube cores and the vector cores give the same figure.
    """
    if not _has_counters(kernels, ["aic_total_cycles", "aicore_time_us", "aiv_total_cycles", "aiv_time_us"]):
        return None
    by_cubes = _as_tflops(_cycles_per_us(kernels, "aic_total_cycles", "aicore_time_us")).max()
    by_vectors = _as_tflops(_cycles_per_us(kernels, "aiv_total_cycles", "aiv_time_us")).max() / _VECTOR_CORES_PER_CUBE
    is_believable = _LEAST_SPLIT_CHIP_TFLOPS <= by_cubes <= _BELIEVABLE_TFLOPS[1]
    if is_believable and abs(by_vectors - by_cubes) <= _SAME_RATE * by_cubes:
        return float(by_cubes)
    return None


def _cycles_per_us(kernels: pd.DataFrame, cycles: str, time_us: str) -> pd.Series:
    core_time_us = kernels[time_us].astype("float64")
    return kernels[cycles].astype("float64") / core_time_us.where(core_time_us >= _LEAST_CORE_TIME_US)


def _as_tflops(cycles_per_us: pd.Series) -> pd.Series:
    return cycles_per_us * FLOPS_PER_CUBE_CYCLE / FLOPS_PER_US_IN_A_TFLOPS
