"""How well each kind of kernel uses the chip: its bounding pipe, and its rates and its time against the roofline."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import counters
from npuprof_nb.analysis.device.counters import FLOPS_PER_US_IN_A_TFLOPS, impossible_counters
from npuprof_nb.analysis.device.peak import (
    BYTES_PER_US_IN_A_GB_S,
    PEAK_WIDTH_BYTES,
    TOLERANCE,
    Peak,
    is_impossible,
    roofline_us,
)
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs
from npuprof_nb.model.chips import ANY_CHIP_GB_S
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy


def efficiency(kernels: pd.DataFrame, work: pd.DataFrame, peak: Peak, info: Info | None = None) -> pd.DataFrame:
    """Return count, total_us, bound, tflops, bandwidth_gb_s, peak_share and lost_us for each type and input_shapes.

    `work` is the kernels' `implied_work`. A rate above the chip's is NA, since the shapes then count work that was
    spared, or the times are wrong. The most time lost comes first, and where that is unknown, the most time.
    """
    compute = kernels.loc[work.index]
    ratios = counters.pipe_ratios(compute).mask(impossible_counters(compute), axis=0)
    if len(compute) and compute["input_shapes"].isna().all() and ratios.isna().all(axis=None):
        how = remedy(info, needs.SHAPES, tr("Capture with --level L1, which records them."))
        raise MissingDataError(sentences(tr("This profile has neither shapes nor counters."), how))
    groups = _TypesAndShapes(compute)
    rates = _implied_rates(groups, compute, work, peak)

    table = rates[["count", "total_us"]].copy()
    if ratios.empty:
        table["bound"] = pd.Series(index=table.index, dtype=TEXT)
    else:
        table["bound"] = counters.bounds(groups.busy_shares(ratios))
    is_possible = rates["tflops"].fillna(0) <= rates["most_tflops"]
    is_within_memory = rates["bandwidth_gb_s"] <= (peak.chip.gb_s or ANY_CHIP_GB_S)
    table["tflops"] = rates["tflops"].where(is_possible & ~(rates["bandwidth_gb_s"] > rates["most_gb_s"]))
    table["bandwidth_gb_s"] = rates["bandwidth_gb_s"].where(is_possible & is_within_memory)
    table["peak_share"] = _peak_share(table, peak, rates["on_cube"], rates["widest_bytes"])
    above_us = groups.total(compute["duration_us"] - roofline_us(work, peak))
    table["lost_us"] = above_us.clip(lower=0).mask(_is_too_fast(rates))
    return _longest_first(table).sort_values("lost_us", ascending=False, kind="stable", ignore_index=True)


def rates_beyond(kernels: pd.DataFrame, work: pd.DataFrame, peak: Peak) -> pd.DataFrame:
    """Return the types and shapes whose work cannot be done in their time on this chip, or on any if it is unknown.

    The columns are type, input_shapes, count, total_us, tflops, bandwidth_gb_s, and the limits most_tflops and
    most_gb_s. The second allows for caches, so it is well above the memory's bandwidth.
    """
    if not is_impossible(work, peak).any():  # A group is too fast only if one of its kernels is.
        work = work.iloc[:0]
    compute = kernels[["type", "name", "input_shapes", "duration_us"]].loc[work.index]
    rates = _implied_rates(_TypesAndShapes(compute), compute, work, peak)
    return _longest_first(rates[_is_too_fast(rates)].drop(columns=["on_cube", "widest_bytes"]))


def _is_too_fast(rates: pd.DataFrame) -> pd.Series:
    return (rates["tflops"] > TOLERANCE * rates["most_tflops"]) | (rates["bandwidth_gb_s"] > rates["most_gb_s"])


def _longest_first(groups: pd.DataFrame) -> pd.DataFrame:
    return groups.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def _implied_rates(groups: _TypesAndShapes, compute: pd.DataFrame, work: pd.DataFrame, peak: Peak) -> pd.DataFrame:
    """Return for each group the rates that its shapes imply, and the highest that the chip allows it."""
    rates = pd.DataFrame({"count": groups.count(), "total_us": groups.total(compute["duration_us"])})
    rates["tflops"] = groups.per_us(work["flops"]) / FLOPS_PER_US_IN_A_TFLOPS
    rates["bandwidth_gb_s"] = groups.per_us(work["bytes"]) / BYTES_PER_US_IN_A_GB_S
    rates["on_cube"] = groups.highest(work["on_cube"])
    rates["widest_bytes"] = groups.highest(work["width"])
    rates["most_tflops"] = groups.highest(peak.most_tflops(work["width"]))
    rates["most_gb_s"] = peak.most_gb_s
    return rates


class _TypesAndShapes:
    """Compute kernels in groups by type and input shapes. Each method turns figures by kernel into figures by group."""

    def __init__(self, compute: pd.DataFrame) -> None:
        self._durations = compute["duration_us"]
        keys = [compute["type"].fillna(compute["name"]), compute["input_shapes"]]
        groups = self._durations.groupby(keys, dropna=False)
        self._sizes = groups.size()
        self._numbers = groups.ngroup()  # To group by these is much quicker than by the texts.

    def count(self) -> pd.Series:
        """Return the number of kernels."""
        return self._sizes.astype(INTEGER)

    def total(self, values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        """Return the sum of the known values, or NaN where none is known."""
        return values.groupby(self._numbers).sum(min_count=1).set_axis(self._sizes.index)

    def highest(self, values: pd.Series) -> pd.Series:
        """Return the highest of the known values."""
        return values.groupby(self._numbers).max().set_axis(self._sizes.index)

    def per_us(self, amounts: pd.Series) -> pd.Series:
        """Return the amount per microsecond, over the kernels whose amount is known."""
        measured_us = self.total(self._durations.where(amounts.notna()))
        return self.total(amounts) / measured_us.replace(0, np.nan)

    def busy_shares(self, ratios: pd.DataFrame) -> pd.DataFrame:
        """Return the mean of each ratio, weighted by duration, over the kernels that have counters. Unknown is 0."""
        busy_us = self.total(ratios.mul(self._durations, axis=0))
        measured_us = self.total(self._durations.where(ratios.notna().any(axis=1)))
        return busy_us.div(measured_us, axis=0).fillna(0)


def _peak_share(rates: pd.DataFrame, peak: Peak, on_cube: pd.Series, widest_bytes: pd.Series) -> pd.Series:
    """Return the share of the peak: of its TFLOP/s for the kernels on the cube, and of its bandwidth for the rest."""
    peak_applies = widest_bytes.eq(PEAK_WIDTH_BYTES) | peak.any_dtype
    of_arithmetic = rates["tflops"].where(peak_applies) / (peak.tflops or np.nan)
    of_bandwidth = rates["bandwidth_gb_s"] / (peak.gb_s or np.nan)
    share = of_arithmetic.where(on_cube, of_bandwidth)
    return share.where(share <= 1)  # Above 1, caches or masks have spared work that the shapes count.
