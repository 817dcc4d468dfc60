"""How well each kind of kernel uses the chip: its bounding pipe, and its rates against the peak."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import work
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.chips import ANY_CHIP_GB_S, ANY_CHIP_TFLOPS, FLOPS_PER_CUBE_CYCLE, UNKNOWN_CHIP, Chip, chip_named
from npuprof_nb.model.columns import INTEGER, TEXT, as_text, distinct_rows
from npuprof_nb.model.families import Formula
from npuprof_nb.model.vocabulary import ON_THE_CUBE, OTHER, family_of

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
# The counters that give the peak and bound the arithmetic, and those that tell whether they are possible.
_RATE_COUNTERS = re.compile(r"(aic_)?(total_cycles|mac_ratio)|cube_utilization_percent|aicore_time_us")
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
# Elements of an unknown width may be as narrow as four bits.
_NARROWEST_BYTES = 0.5
# A rate may pass the chip's by this factor before it is impossible, since clocks vary and times are rounded.
_TOLERANCE = 1.05
# Tensors that are in the cache, or are broadcast, can seem to move this many times faster than the memory allows.
_CACHE_SPEEDUP = 4
# Counters that give a peak outside these TFLOP/s are not believed.
_BELIEVABLE_TFLOPS = (5, 1000)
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
    chip: Chip = UNKNOWN_CHIP  # Its own rates, whatever the user gave


def peak_of(chip: str | None, tflops: float | None, gb_s: float | None) -> Peak:
    """Return the peak rates that the user gave, completed by those that are known for the chip of this name."""
    _check_rate("peak_tflops", tflops)
    _check_rate("peak_gb_s", gb_s)
    known = chip_named(chip)
    return Peak(tflops or known.tflops, gb_s or known.gb_s, any_dtype=tflops is not None, chip=known)


def with_counters(peak: Peak, kernels: pd.DataFrame) -> Peak:
    """Return the peak with the TFLOP/s that the kernels' counters give, which count for more than a chip's name."""
    if not _has_counters(kernels, ["aic_total_cycles", "cube_utilization_percent"]):
        return peak
    used_share = kernels["cube_utilization_percent"].astype("float64") / 100
    cycles_per_us = kernels["aic_total_cycles"].astype("float64") / kernels["duration_us"] / used_share
    estimates = cycles_per_us * FLOPS_PER_CUBE_CYCLE / _FLOPS_PER_US_IN_A_TFLOPS
    believed = estimates[estimates.between(*_BELIEVABLE_TFLOPS) & ~impossible_counters(kernels)]
    if believed.empty:
        return peak
    chip = replace(peak.chip, tflops=float(believed.median()))
    if peak.any_dtype:
        return replace(peak, chip=chip)
    return replace(peak, tflops=chip.tflops, chip=chip)


def _has_counters(kernels: pd.DataFrame, columns: list[str]) -> bool:
    return all(column in kernels and pd.api.types.is_numeric_dtype(kernels[column]) for column in columns)


def _check_rate(name: str, rate: object) -> None:
    if rate is None:
        return
    if isinstance(rate, bool) or not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise OptionError(f"{name} must be a number above 0, not {shown(rate)}.")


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

    `launched` names each kernel's operator, for formats whose shapes are the operator's. A rate above the chip's is NA,
    since the shapes then count work that was spared, or the times are wrong.
    """
    compute = kernels[kernels["kind"] == "compute"]
    ratios = _ratios(compute).mask(impossible_counters(compute), axis=0)
    if len(compute) and compute["input_shapes"].isna().all() and ratios.isna().all(axis=None):
        raise MissingDataError(
            "This profile has neither shapes nor counters. Capture with --level L1, which records them."
        )
    peak = with_counters(peak, compute)
    groups = _TypesAndShapes(compute)
    rates = _implied_rates(groups, compute, launched, peak.chip)

    table = rates[["count", "total_us"]].copy()
    if ratios.empty:
        table["bound"] = pd.Series(index=table.index, dtype=TEXT)
    else:
        table["bound"] = _bounds(groups.busy_shares(ratios))
    is_possible = rates["tflops"].fillna(0) <= rates["most_tflops"]
    is_within_memory = rates["bandwidth_gb_s"] <= (peak.chip.gb_s or ANY_CHIP_GB_S)
    table["tflops"] = rates["tflops"].where(is_possible & ~(rates["bandwidth_gb_s"] > rates["most_gb_s"]))
    table["bandwidth_gb_s"] = rates["bandwidth_gb_s"].where(is_possible & is_within_memory)
    table["peak_share"] = _peak_share(table, peak, rates["on_cube"], rates["widest_bytes"])
    return _longest_first(table)


def impossible_rates(kernels: pd.DataFrame, launched: pd.DataFrame | None, chip: str | None) -> pd.DataFrame:
    """Return the types and shapes whose work cannot be done in their time on this chip, or on any if it is unknown.

    The columns are type, input_shapes, count, total_us, tflops, bandwidth_gb_s, and the limits most_tflops and
    most_gb_s. The second allows for caches, so it is well above the memory's bandwidth. `launched` is as in
    `efficiency`.
    """
    counters = [column for column in kernels if _RATE_COUNTERS.fullmatch(column)]
    needed = kernels.filter([*_DESCRIPTION_COLUMNS, "name", "duration_us", *counters])
    compute = needed[kernels["kind"].isin(["compute"]) & kernels["input_shapes"].notna()]
    known = with_counters(peak_of(chip, None, None), compute).chip
    rates = _implied_rates(_TypesAndShapes(compute), compute, launched, known)
    too_fast = (rates["tflops"] > _TOLERANCE * rates["most_tflops"]) | (rates["bandwidth_gb_s"] > rates["most_gb_s"])
    return _longest_first(rates[too_fast].drop(columns=["on_cube", "widest_bytes"]))


def _longest_first(groups: pd.DataFrame) -> pd.DataFrame:
    return groups.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def _implied_rates(
    groups: _TypesAndShapes, compute: pd.DataFrame, launched: pd.DataFrame | None, chip: Chip
) -> pd.DataFrame:
    """Return for each group the rates that its shapes imply, and the highest that the chip allows it."""
    kernel_work = _work_of_each(compute, launched)
    rates = pd.DataFrame({"count": groups.count(), "total_us": groups.total(compute["duration_us"])})
    rates["tflops"] = groups.per_us(kernel_work["flops"]) / _FLOPS_PER_US_IN_A_TFLOPS
    rates["bandwidth_gb_s"] = groups.per_us(kernel_work["bytes"]) / _BYTES_PER_US_IN_A_GB_S
    rates["on_cube"] = groups.highest(kernel_work["on_cube"]) > 0
    rates["widest_bytes"] = groups.highest(kernel_work["width"])
    # Each halving of an element below 16 bits doubles the peak.
    narrowest_bytes = -groups.highest(-kernel_work["width"].fillna(_NARROWEST_BYTES))
    speedup = (_PEAK_WIDTH_BYTES / narrowest_bytes).clip(lower=1)
    rates["most_tflops"] = (chip.tflops or ANY_CHIP_TFLOPS) * speedup
    rates["most_gb_s"] = float(max(ANY_CHIP_GB_S, _CACHE_SPEEDUP * (chip.gb_s or 0)))
    return rates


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
    """Return each kernel's flops and bytes, the width of its first input, and whether it runs `on_cube`.

    They are worked out once for each distinct description.
    """
    descriptions = compute.reindex(columns=_DESCRIPTION_COLUMNS)
    descriptions["operator"] = _operators_to_count(compute, launched)
    row_numbers, first_rows = distinct_rows(column for _, column in descriptions.items())
    distinct = {name: as_text(column.iloc[first_rows]).fillna("") for name, column in descriptions.items()}
    figures = []
    for kernel in pd.DataFrame(distinct).itertuples(index=False):
        inputs = work.Tensors.parse(kernel.input_shapes or None, kernel.input_dtypes, kernel.input_formats)
        if kernel.operator:
            done = work.of_operator(kernel.operator, inputs)
        else:
            outputs = work.Tensors.parse(kernel.output_shapes or None, kernel.output_dtypes, kernel.output_formats)
            done = work.on_ascend(kernel.type, _formula(kernel.type, kernel.category), inputs, outputs)
        on_cube = kernel.category in ON_THE_CUBE or family_of(kernel.type).category in ON_THE_CUBE
        figures.append((done.flops, done.bytes, done.is_masked, inputs.first_width(), on_cube))
    table = pd.DataFrame(figures, columns=["flops", "bytes", "is_masked", "width", "on_cube"], dtype="float64")
    table = table.take(row_numbers).set_axis(compute.index)
    is_masked = table.pop("is_masked") > 0
    if is_masked.any():
        table.loc[is_masked, "flops"] = np.minimum(table["flops"][is_masked], _most_flops(compute[is_masked]))
    return table


def _formula(kernel_type: str, category: str) -> Formula | None:
    """Return how to count a type's work. An unknown one that the user calls a matmul counts if its shapes fit one."""
    family = family_of(kernel_type)
    if family is OTHER and category == "matmul":
        return "matmul"
    return family.work


def _most_flops(kernels: pd.DataFrame) -> pd.Series:
    """Return the most that each kernel's cubes can have done while they were busy, or NaN without the counters."""
    for prefix in ("aic_", ""):
        columns = [f"{prefix}total_cycles", f"{prefix}mac_ratio"]
        if _has_counters(kernels, columns):
            busy_cycles = kernels[columns].astype("float64").prod(axis=1, skipna=False)
            return (busy_cycles * FLOPS_PER_CUBE_CYCLE).where((busy_cycles > 0) & ~impossible_counters(kernels))
    return pd.Series(np.nan, index=kernels.index)


def _operators_to_count(compute: pd.DataFrame, launched: pd.DataFrame | None) -> pd.Series:
    """Return the operator for the longest kernel of each call, so that its work counts once, and NA for the others."""
    if launched is None:
        return pd.Series(index=compute.index, dtype=TEXT)
    launches = launched.loc[compute.index]
    calls = launches["call"]
    is_longest = compute["duration_us"].groupby(calls).transform("max") == compute["duration_us"]
    is_repeat = calls.where(is_longest).duplicated()  # Two kernels of a call can be equally long.
    return launches["operator"].where(is_longest & ~is_repeat)
