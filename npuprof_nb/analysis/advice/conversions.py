"""Kernels that only convert a tensor to another dtype or layout."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.measures import Cost, kernel_cost, kernels_of_type, time_per_step
from npuprof_nb.analysis.advice.phrases import named_kernels, they_take
from npuprof_nb.analysis.advice.remedies import Remedy, removed
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import sentences, tr

RULES, rule = family()

_NOTABLE_SHARE_OF_COMPUTE = 0.05


@dataclass(frozen=True)
class _Conversions:
    cost: Cost
    share_of_compute: float
    remedy: Remedy


def _measure_conversions(analyses: Analyses, kernel_type: str) -> _Conversions | None:
    kernels = kernels_of_type(analyses, kernel_type)
    compute_us = time_per_step(analyses, analyses.step_kernels)
    share = time_per_step(analyses, kernels) / (compute_us or 1)
    if share >= _NOTABLE_SHARE_OF_COMPUTE:
        return _Conversions(kernel_cost(analyses, kernels), share, removed(analyses, kernels))
    return None


def _conversion_finding(analyses: Analyses, kernel_type: str, action: str) -> Finding | None:
    """Report the kernels of one type, if they are a notable share of the compute time."""
    conversions = _measure_conversions(analyses, kernel_type)
    if conversions is None:
        return None
    cost = conversions.cost
    opening = they_take(analyses, cost, named_kernels(cost, kernel_type))
    finding = tr("{they_take}, {share:.0%} of compute.", they_take=opening, share=conversions.share_of_compute)
    return Finding(cost.time_us, finding, action, cost.where, remedy=conversions.remedy, longest=cost.longest)


@rule("--level L0", on_cann)
def cast(analyses: Analyses) -> Finding | None:
    """Report the time that goes to converting dtypes."""
    trips = fitting(analyses, pytorch=tr(".float() round trips"), otherwise=tr("round trips through float32"))
    action = tr(
        "Keep tensors in one dtype: convert weights once, and drop {trips} where precision allows.", trips=trips
    )
    return _conversion_finding(analyses, "Cast", action)


@rule("--level L0", on_cann)
def trans_data(analyses: Analyses) -> Finding | None:
    """Report the time that goes to converting layouts."""
    remedy = fitting(
        analyses,
        pytorch=tr("Try torch.npu.config.allow_internal_format = False, and compare."),
        otherwise=tr("Look for reshapes and transposes between convolutions or matmuls, and move or drop them."),
    )
    action = sentences(tr("They convert to and from the NPU's private layouts."), remedy)
    return _conversion_finding(analyses, "TransData", action)
