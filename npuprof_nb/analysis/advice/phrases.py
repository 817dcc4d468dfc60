"""The parts of sentences that rules share."""

from __future__ import annotations

from npuprof_nb.analysis.advice.measures import Cost
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.units import duration


def number(count: float) -> str:
    """Word a count per step, which need not be whole: ``1,200`` or ``2.5``."""
    return f"{count:,.1f}".removesuffix(".0")


def span(analyses: Analyses) -> str:
    """Word the time that figures cover: a step, which may be of one phase, or the capture if its steps are unknown."""
    if analyses.info.steps is None:
        return "in the capture"
    if analyses.basis.serves:
        return f"a {analyses.basis.phase} step"
    return "a step"


def they_take(analyses: Analyses, cost: Cost, what: str) -> str:
    """Word a cost as the start of a sentence: ``12 Cast kernels take 1.50 ms a step``."""
    return f"{number(cost.count)} {what} take {duration(cost.time_us)} {span(analyses)}"
