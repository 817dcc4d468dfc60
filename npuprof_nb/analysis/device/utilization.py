"""How much of the chip's peak a whole step reaches: with the model's work alone, and with what is recomputed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.counters import FLOPS_PER_US_IN_A_TFLOPS
from npuprof_nb.analysis.device.peak import check_positive, peak_of
from npuprof_nb.analysis.device.step_work import StepWork, step_work
from npuprof_nb.analysis.steps import flaws
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import received
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.vocabulary import OTHER

# Below this coverage, the known work says too little of the whole.
LEAST_COVERAGE = 0.9
# A greater peak is in another unit than TFLOP/s.
_MOST_TFLOPS = 1e6
_CORES_WITHOUT_CUBE = ["AI_VECTOR_CORE", "AI_CPU"]
_FIGURES = ["flops_per_step", "tflops", "peak_tflops", "mfu", "hfu", "coverage"]


@dataclass(frozen=True)
class Utilization:
    """The figures of `Profile.utilization`, with NaN for what is unknown, and the kernels' `work` behind them.

    `other_share` is the share of the compute time in kernels of no known category that may multiply matrices, and
    `largest_other` the type of those with the most time.
    """

    flops_per_step: float
    tflops: float
    peak_tflops: float
    mfu: float
    hfu: float
    work: StepWork
    flops_are_given: bool
    peak_is_given: bool
    other_share: float
    largest_other: str

    @property
    def coverage(self) -> float:
        """The share of the time in matmuls, convolutions and attention whose work the kernels tell."""
        return self.work.coverage

    @property
    def is_known(self) -> bool:
        """Whether there is an MFU or an HFU."""
        return not (math.isnan(self.mfu) and math.isnan(self.hfu))

    def as_series(self) -> pd.Series:
        """Return the public figures."""
        return pd.Series({name: getattr(self, name) for name in _FIGURES}, dtype="float64", name="utilization")


def has_shapes(analyses: Analyses) -> bool:
    """Tell whether any kernel's shapes were recorded."""
    kernels = analyses.usable("kernels")
    return kernels is not None and bool(kernels["input_shapes"].notna().any())


def utilization(
    analyses: Analyses, peak_tflops: float | None = None, flops_per_step: float | None = None
) -> Utilization:
    """Return the utilization of the mean whole step and device. The arguments replace what the profile tells."""
    check_positive("flops_per_step", flops_per_step)
    named_peak = peak_of(analyses.stated.device, peak_tflops, None)
    if peak_tflops is not None and peak_tflops > _MOST_TFLOPS:
        raise OptionError(f"peak_tflops is in TFLOP/s of one device, such as 989 for an H100, not {peak_tflops:g}.")
    step_us = analyses.split.step_us
    if flops_per_step is not None and not analyses.steps.are_counted:
        own = tr("Capture with a schedule, or call the profiler's step() after each.")
        raise MissingDataError(
            sentences(
                tr("flops_per_step needs steps, and this profile does not say how many it ran."),
                own_or_asked(analyses.stated, own, received.MARKED_STEPS),
            )
        )
    if flops_per_step is not None and analyses.steps.averaged["flaw"].isin([flaws.CUT]).any():
        raise OptionError("flops_per_step is the work of a whole step, and this selection holds only parts of steps.")
    work = step_work(analyses) if has_shapes(analyses) else StepWork()
    is_covered = work.coverage >= LEAST_COVERAGE
    peak = float(analyses.peak(named_peak).tflops or math.nan)
    if peak_tflops is None and is_covered:
        peak *= work.speedup

    model_flops, hardware_flops = _flops(work if is_covered else StepWork(), flops_per_step)
    peak_flops = peak * FLOPS_PER_US_IN_A_TFLOPS * step_us
    other_share, largest_other = _in_other_kernels(analyses) if is_covered else (0.0, "")
    return Utilization(
        flops_per_step=model_flops,
        tflops=model_flops / step_us / FLOPS_PER_US_IN_A_TFLOPS,
        peak_tflops=peak,
        mfu=_possible_share(model_flops / peak_flops),
        hfu=_possible_share(hardware_flops / peak_flops),
        work=work,
        flops_are_given=flops_per_step is not None,
        peak_is_given=peak_tflops is not None,
        other_share=other_share,
        largest_other=largest_other,
    )


def _in_other_kernels(analyses: Analyses) -> tuple[float, str]:
    """Return the share of the compute time in kernels of no known category, and the type with the most of it.

    Left out are those that ran on a core without a cube, and those whose counters tell whether they used it.
    """
    kernels = analyses.step_kernels
    others = kernels[kernels["category"].isin([OTHER.category]) & ~kernels["core"].isin(_CORES_WITHOUT_CUBE)]
    ratios = analyses.kernels.filter(["aic_mac_ratio", "mac_ratio"]).loc[others.index]
    others = others[ratios.isna().all(axis=1)]
    times_us = others.groupby("type", dropna=False, observed=True)["duration_us"].sum()
    if not times_us.sum():
        return 0.0, ""
    return float(times_us.sum() / kernels["duration_us"].sum()), str(times_us.idxmax())


def _flops(work: StepWork, given: float | None) -> tuple[float, float]:
    """Return the FLOPs of a step that are the model's, and those with what is recomputed."""
    if given is None:
        return work.flops - work.recomputed_flops, work.flops
    if not math.isnan(work.recomputed_flops):
        return float(given), float(given) + work.recomputed_flops
    if work.flops >= given:
        return float(given), work.flops
    return float(given), math.nan


def _possible_share(share: float) -> float:
    """Return a share of the peak, or NaN above 1, where the work or the peak is not this device's."""
    if share <= 1:
        return share
    return math.nan
