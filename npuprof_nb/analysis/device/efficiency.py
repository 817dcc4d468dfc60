"""How well each kind of kernel uses the chip: its bounding pipe, and its rates against the peak."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import work
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.chips import chip_named
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.vocabulary import ON_THE_CUBE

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
# Above these limits a counter is impossible. A core's time may reach a multiple of the kernel's, and some slack.
_HIGHEST_RATIO = 1.1
_HIGHEST_PERCENT = 110
_CORE_TIME_FACTOR = 2
_CORE_TIME_SLACK_US = 10
_FLOPS_PER_US_IN_A_TFLOPS = 1e6
_BYTES_PER_US_IN_A_GB_S = 1e3
# A chip's peak rate is for 16-bit elements.
_PEAK_WIDTH_BYTES = 2
# All that a kernel's work depends on, besides its operator.
_DESCRIPTION_COLUMNS = [
    "type",
    "category",
    "input_shapes",
    "input_dtypes",
    "input_formats",
    "output_shapes",
    "output_dtypes",
    "output_formats",
]


@dataclass(frozen=True)
class Peak:
    """A chip's dense 16-bit TFLOP/s and its memory bandwidth. A rate that the user gave holds for any dtype."""

    tflops: float | None = None
    gb_s: float | None = None
    any_dtype: bool = False


def peak_of(chip: str | None, tflops: float | None, gb_s: float | None) -> Peak:
    """Return the peak rates that the user gave, completed by those that are known for the chip of this name."""
    _check_rate("peak_tflops", tflops)
    _check_rate("peak_gb_s", gb_s)
    known = chip_named(chip)
    return Peak(tflops or known.tflops, gb_s or known.gb_s, any_dtype=tflops is not None)


def _check_rate(name: str, rate: object) -> None:
    if rate is None:
        return
    if not (isinstance(rate, int | float) and rate > 0):
        raise OptionError(f"{name} must be a number above 0, not {rate!r}.")


def _ratios(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that hold the share of a kernel's time for which a pipe is busy."""
    columns = [column for column in kernels if _RATIO.fullmatch(column)]
    return kernels[columns].select_dtypes("float64")


def impossible_counters(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each kernel whether one of its hardware counters is negative, or higher than it can be."""
    longest_core_time_us = _CORE_TIME_FACTOR * kernels["duration_us"] + _CORE_TIME_SLACK_US
    limits = {
        "aicore_time_us": longest_core_time_us,
        "aiv_time_us": longest_core_time_us,
        "cube_utilization_percent": _HIGHEST_PERCENT,
        **dict.fromkeys(_ratios(kernels), _HIGHEST_RATIO),
    }
    impossible = pd.Series(False, index=kernels.index)
    for name, limit in limits.items():
        if name in kernels and kernels[name].dtype == "float64":
            impossible |= (kernels[name] > limit) | (kernels[name] < 0)
    return impossible


def mean_ratios(kernels: pd.DataFrame) -> pd.Series:
    """Return each used pipe's share of busy time, weighted by duration, over the kernels with possible counters."""
    possible = kernels[~impossible_counters(kernels)]
    ratios = _ratios(possible)
    busy_us = ratios.mul(possible["duration_us"], axis=0).sum()
    measured_us = ratios.notna().mul(possible["duration_us"], axis=0).sum()
    means = busy_us / measured_us
    return means[means > 0]


def efficiency(kernels: pd.DataFrame, launched: pd.DataFrame | None, peak: Peak) -> pd.DataFrame:
    """Return count, total_us, bound, tflops, bandwidth_gb_s and peak_share for each kernel type and input_shapes.

    `launched` names each kernel's operator, for formats whose shapes are the operator's.
    """
    compute = kernels[kernels["kind"] == "compute"]
    ratios = _ratios(compute).mask(impossible_counters(compute), axis=0)
    if len(compute) and compute["input_shapes"].isna().all() and ratios.isna().all(axis=None):
        raise MissingDataError(
            "This profile has neither shapes nor counters. Capture with --level L1, which records them."
        )
    groups = _TypesAndShapes(compute)
    kernel_work = _work_of_each(compute, launched)

    table = pd.DataFrame({"count": groups.count(), "total_us": groups.total(compute["duration_us"])})
    if ratios.empty:
        table["bound"] = pd.Series(index=table.index, dtype=TEXT)
    else:
        table["bound"] = _bounds(groups.busy_shares(ratios))
    table["tflops"] = groups.per_us(kernel_work["flops"]) / _FLOPS_PER_US_IN_A_TFLOPS
    table["bandwidth_gb_s"] = groups.per_us(kernel_work["bytes"]) / _BYTES_PER_US_IN_A_GB_S

    on_cube = groups.total(compute["category"].isin(ON_THE_CUBE).astype("float64")) > 0
    table["peak_share"] = _peak_share(table, peak, on_cube, widest_bytes=groups.highest(kernel_work["width"]))
    return table.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


class _TypesAndShapes:
    """Compute kernels in groups by type and input shapes. Each method turns figures by kernel into figures by group."""

    def __init__(self, compute: pd.DataFrame) -> None:
        self._keys = [compute["type"].fillna(compute["name"]), compute["input_shapes"]]
        self._durations = compute["duration_us"]

    def count(self) -> pd.Series:
        """Return the number of kernels."""
        return self._durations.groupby(self._keys, dropna=False).size().astype(INTEGER)

    def total(self, values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        """Return the sum of the known values, or NaN where none is known."""
        return values.groupby(self._keys, dropna=False).sum(min_count=1)

    def highest(self, values: pd.Series) -> pd.Series:
        """Return the highest of the known values."""
        return values.groupby(self._keys, dropna=False).max()

    def per_us(self, amounts: pd.Series) -> pd.Series:
        """Return the amount per microsecond, over the kernels whose amount is known."""
        measured_us = self.total(self._durations.where(amounts.notna()))
        return self.total(amounts) / measured_us.replace(0, np.nan)

    def busy_shares(self, ratios: pd.DataFrame) -> pd.DataFrame:
        """Return the mean of each ratio, weighted by duration, over the kernels that have counters. Unknown is 0."""
        busy_us = self.total(ratios.mul(self._durations, axis=0))
        measured_us = self.total(self._durations.where(ratios.notna().any(axis=1)))
        return busy_us.div(measured_us, axis=0).fillna(0)


def _bounds(busy: pd.DataFrame) -> pd.Series:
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


def _peak_share(rates: pd.DataFrame, peak: Peak, on_cube: pd.Series, widest_bytes: pd.Series) -> pd.Series:
    """Return the share of the peak: of its TFLOP/s for the kernels on the cube, and of its bandwidth for the rest."""
    peak_applies = widest_bytes.eq(_PEAK_WIDTH_BYTES) | peak.any_dtype
    of_arithmetic = rates["tflops"].where(peak_applies) / (peak.tflops or np.nan)
    of_bandwidth = rates["bandwidth_gb_s"] / (peak.gb_s or np.nan)
    share = of_arithmetic.where(on_cube, of_bandwidth)
    return share.where(share <= 1)  # Above 1, caches or masks have spared work that the shapes count.


def _work_of_each(compute: pd.DataFrame, launched: pd.DataFrame | None) -> pd.DataFrame:
    """Return each kernel's flops, bytes and the width of its first input, worked out once per distinct description."""
    descriptions = compute.reindex(columns=_DESCRIPTION_COLUMNS).astype(TEXT)
    descriptions["operator"] = _operators_to_count(compute, launched)
    numbers = descriptions.groupby(list(descriptions), dropna=False, sort=False).ngroup()
    figures = []
    for kernel in descriptions[~numbers.duplicated()].itertuples(index=False):
        inputs = work.Tensors.parse(kernel.input_shapes, kernel.input_dtypes, kernel.input_formats)
        if isinstance(kernel.operator, str):
            done = work.of_operator(kernel.operator, inputs)
        else:
            outputs = work.Tensors.parse(kernel.output_shapes, kernel.output_dtypes, kernel.output_formats)
            done = work.on_ascend(str(kernel.type), str(kernel.category), inputs, outputs)
        figures.append((done.flops, done.bytes, inputs.first_width()))
    table = pd.DataFrame(figures, columns=["flops", "bytes", "width"], index=numbers.drop_duplicates(), dtype="float64")
    return table.reindex(numbers).set_axis(compute.index)


def _operators_to_count(compute: pd.DataFrame, launched: pd.DataFrame | None) -> pd.Series:
    """Return the operator for the longest kernel of each call, so that its work counts once, and NA for the others."""
    if launched is None:
        return pd.Series(dtype=TEXT)
    launches = launched.loc[compute.index]
    longest_of_call_us = compute["duration_us"].groupby(launches["call"]).transform("max")
    return launches["operator"].where(longest_of_call_us == compute["duration_us"])
