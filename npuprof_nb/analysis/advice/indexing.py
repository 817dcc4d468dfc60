"""Kernels that select by a mask or an index, which cheaper operators can often replace."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.kernel_times import as_their_work
from npuprof_nb.analysis.advice.measures import Cost, kernel_cost, kernels_of_type, time_per_step
from npuprof_nb.analysis.advice.phrases import named_kernels, they_take
from npuprof_nb.analysis.advice.remedies import Remedy, removed, replaced
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration

RULES, rule = family()


def _avoidable(analyses: Analyses, pattern: str, name: str, action: str) -> Finding | None:
    """Report the kernels whose type matches `pattern`, if any run. The finding calls them `name`."""
    kernels = kernels_of_type(analyses, pattern)
    if kernels.empty:
        return None
    cost = kernel_cost(analyses, kernels)
    finding = tr("{they_take}.", they_take=they_take(analyses, cost, named_kernels(cost, name)))
    remedy = replaced(analyses, lambda: as_their_work(analyses, kernels))
    return Finding(cost.time_us, finding, action, cost.where, remedy=remedy, longest=cost.longest)


@rule("--level L0", on_cann)
def index_put(analyses: Analyses) -> Finding | None:
    """Report assignments through a mask or an index."""
    action = fitting(
        analyses,
        pytorch=tr(
            "For x[mask] = value, use masked_fill or multiply by the mask. For whole rows, use index_copy_ or scatter."
        ),
        otherwise=tr("For x[mask] = value, multiply by the mask. For whole rows, use a scatter."),
    )
    return _avoidable(analyses, r"IndexPut\w*", "IndexPut", action)


@dataclass(frozen=True)
class _NonZero:
    cost: Cost
    idle_after_us: float
    remedy: Remedy


def _measure_nonzero(analyses: Analyses) -> _NonZero | None:
    kernels = kernels_of_type(analyses, r"NonZero\w*")
    if kernels.empty:
        return None
    gaps = analyses.gaps
    following = gaps[gaps["after_type"].isin(kernels["type"].unique())]
    return _NonZero(
        kernel_cost(analyses, kernels), time_per_step(analyses, following), removed(analyses, kernels, following)
    )


@rule("--level L0", on_cann)
def nonzero(analyses: Analyses) -> Finding | None:
    """Report kernels whose result has a size that the host must wait for."""
    measured = _measure_nonzero(analyses)
    if measured is None:
        return None
    action = fitting(
        analyses,
        pytorch=tr("Keep shapes fixed: multiply by a mask in place of nonzero(), x[mask] or masked_select."),
        otherwise=tr("Keep shapes fixed: multiply by a mask in place of selecting by it."),
    )
    return Finding(
        measured.cost.time_us + measured.idle_after_us,
        tr(
            "{they_take}. The host must read each one's size, and {idle} of idle time follow.",
            they_take=they_take(analyses, measured.cost, named_kernels(measured.cost, "NonZero")),
            idle=duration(measured.idle_after_us),
        ),
        action,
        measured.cost.where,
        remedy=measured.remedy,
        longest=measured.cost.longest,
    )


@rule("--level L0", on_cann)
def where(analyses: Analyses) -> Finding | None:
    """Report choices between two tensors by a mask."""
    name = fitting(analyses, pytorch="torch.where", otherwise="Select")
    action = fitting(
        analyses,
        pytorch=tr(
            "Where both branches are finite, torch.lerp or a product with the mask can replace torch.where. Compare."
        ),
        otherwise=tr("Where both branches are finite, a product with the mask can replace Select. Compare."),
    )
    return _avoidable(analyses, r"Select(V\d)?", name, action)
