"""The parts of sentences that rules share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from npuprof_nb.analysis.advice.measures import Cost
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.units import duration


def number(count: float) -> float:
    """Round a count per step, which need not be whole, so that ``{count:,}`` shows ``1,200`` or ``2.5``."""
    rounded = round(float(count), 1)
    return int(rounded) if rounded.is_integer() else rounded


def all_of(items: Iterable[object]) -> str:
    """Join one or more items with "and"."""
    return reduce(lambda one, another: tr("{one} and {another}", one=one, another=another), map(str, items))


def span(analyses: Analyses) -> str:
    """Word the time that figures cover: a step, which may be of one phase, or the capture if its steps are unknown."""
    if analyses.info.steps is None:
        return tr("in the capture")
    if analyses.basis.serves:
        return tr("a {phase} step", phase=analyses.basis.phase)
    return tr("a step")


def they_take(analyses: Analyses, cost: Cost, kernels: str) -> str:
    """Word a cost as a clause: ``12 Cast kernels take 1.50 ms a step``. `kernels` names them with their number."""
    return tr_count(
        number(cost.count),
        "{kernels} takes {time} {span}",
        "{kernels} take {time} {span}",
        kernels=kernels,
        time=duration(cost.time_us),
        span=span(analyses),
    )


def named_kernels(cost: Cost, name: str) -> str:
    """Word the number of some kernels with their name: ``12 Cast kernels``."""
    return tr_count(number(cost.count), "{count:,} {name} kernel", "{count:,} {name} kernels", name=name)
