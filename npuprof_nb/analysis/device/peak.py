"""The peak rates of the chip that a profile ran on, and the least time in which they get work done."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import counters
from npuprof_nb.analysis.device.counters import FLOPS_PER_US_IN_A_TFLOPS
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.chips import ANY_CHIP_GB_S, ANY_CHIP_TFLOPS, UNKNOWN_CHIP, Chip, chip_named, chip_with_peak

BYTES_PER_US_IN_A_GB_S = 1e3
# A chip's peak rate is for 16-bit elements.
PEAK_WIDTH_BYTES = 2
# Elements of an unknown width may be as narrow as four bits.
_NARROWEST_BYTES = 0.5
# A rate may pass the chip's by this factor before it is impossible, since clocks vary and times are rounded.
TOLERANCE = 1.05
# Tensors that are in the cache, or are broadcast, can seem to move this many times faster than the memory allows.
_CACHE_SPEEDUP = 4


@dataclass(frozen=True)
class Peak:
    """A chip's dense 16-bit TFLOP/s and its memory bandwidth. A rate that the user gave holds for any dtype."""

    tflops: float | None = None
    gb_s: float | None = None
    any_dtype: bool = False
    chip: Chip = UNKNOWN_CHIP  # Its own rates, whatever the user gave

    def most_tflops(self, width_bytes: pd.Series) -> pd.Series:
        """Return the highest rate that the chip allows elements of these widths, or any chip if it is unknown."""
        return (self.chip.tflops or ANY_CHIP_TFLOPS) * speedup(width_bytes.fillna(_NARROWEST_BYTES))

    @property
    def most_gb_s(self) -> float:
        """The highest bandwidth that shapes can imply. It allows for caches, so it is well above the memory's."""
        return float(max(ANY_CHIP_GB_S, _CACHE_SPEEDUP * (self.chip.gb_s or 0)))


def speedup(width_bytes: pd.Series) -> pd.Series:
    """Return how many times the 16-bit peak these elements can reach. Each halving below 16 bits doubles it."""
    return (PEAK_WIDTH_BYTES / width_bytes).clip(lower=1).fillna(1)


def peak_of(chip: str | None, tflops: float | None, gb_s: float | None) -> Peak:
    """Return the peak rates that the user gave, completed by those that are known for the chip of this name."""
    check_positive("peak_tflops", tflops)
    check_positive("peak_gb_s", gb_s)
    known = chip_named(chip)
    return Peak(tflops or known.tflops, gb_s or known.gb_s, any_dtype=tflops is not None, chip=known)


def check_positive(name: str, number: object) -> None:
    """Raise OptionError unless an argument is None or a finite number above 0."""
    if number is None:
        return
    if isinstance(number, bool) or not (isinstance(number, numbers.Real) and _is_finite_and_positive(number)):
        raise OptionError(f"{name} must be a number above 0, not {shown(number)}.")


def _is_finite_and_positive(number: numbers.Real) -> bool:
    try:
        return 0 < float(number) < math.inf
    except OverflowError:
        return False


def with_chip(peak: Peak, chip: Chip) -> Peak:
    """Return the peak with a chip's own rates, wherever the user gave none."""
    return replace(peak, tflops=peak.tflops if peak.any_dtype else chip.tflops, gb_s=peak.gb_s or chip.gb_s, chip=chip)


def with_measured(peak: Peak, tflops: float | None) -> Peak:
    """Return the peak of a chip that has these TFLOP/s. If it has no name, they may tell which chip it is."""
    if tflops is None:
        return peak
    measured = with_chip(peak, replace(peak.chip, tflops=tflops))
    if peak.chip.names:
        return measured
    return replace(measured, gb_s=peak.gb_s or chip_with_peak(tflops).gb_s)


def with_counters(peak: Peak, kernels: pd.DataFrame) -> Peak:
    """Return the peak with the TFLOP/s that the kernels' counters give, which count for more than a chip's name."""
    tflops = counters.peak_by_utilization(kernels)
    if tflops is None and peak.chip.tflops is None:
        tflops = counters.peak_by_widest_kernels(kernels)
    return with_measured(peak, tflops)


def roofline_us(work: pd.DataFrame, peak: Peak) -> pd.Series:
    """Return the least time for each row of `implied_work`, or NaN where its work or the rate for that is unknown.

    On the cube, that is the time for the arithmetic, or for the traffic if that is known to take longer. Elsewhere it
    is the time for the traffic.
    """
    tflops = pd.Series(peak.tflops or np.nan, index=work.index, dtype="float64")
    if not peak.any_dtype:
        tflops = (tflops * speedup(work["width"])).where(work["width"] <= PEAK_WIDTH_BYTES)
    arithmetic_us = work["flops"] / tflops / FLOPS_PER_US_IN_A_TFLOPS
    traffic_us = work["bytes"] / (peak.gb_s or np.nan) / BYTES_PER_US_IN_A_GB_S
    return np.maximum(arithmetic_us, traffic_us.fillna(0)).where(work["on_cube"], traffic_us)


def is_impossible(work: pd.DataFrame, peak: Peak) -> pd.Series:
    """Tell for each row of `implied_work` whether the chip cannot have done it in its time."""
    most_flops = TOLERANCE * peak.most_tflops(work["width"]) * FLOPS_PER_US_IN_A_TFLOPS * work["duration_us"]
    most_bytes = peak.most_gb_s * BYTES_PER_US_IN_A_GB_S * work["duration_us"]
    return (work["flops"] > most_flops) | (work["bytes"] > most_bytes)
