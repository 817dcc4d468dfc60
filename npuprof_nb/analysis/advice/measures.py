"""The measurements that rules share: how many, how long and where. Counts and times are per step and device."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import Place, longest_of
from npuprof_nb.model.columns import as_text


@dataclass(frozen=True)
class Cost:
    """The number and the time of some kernels, gaps or collectives in a step, and where most of that time is from."""

    count: float
    time_us: float
    where: str | None
    longest: Place | None = None


def cost_of(analyses: Analyses, rows: pd.DataFrame, where: str | None) -> Cost:
    """Measure rows that have a duration_us, and whose place the caller knows."""
    rows = analyses.in_steps(rows)
    time_us = float(rows["duration_us"].sum()) / analyses.divisor
    return Cost(len(rows) / analyses.divisor, time_us, where, longest_of(rows))


def kernel_cost(analyses: Analyses, kernels: pd.DataFrame) -> Cost:
    """Measure some kernels, and find their `place`."""
    return cost_of(analyses, kernels, place(analyses, kernels))


def gap_cost(analyses: Analyses, gaps: pd.DataFrame) -> Cost:
    """Measure some gaps, and find what to `blame` for them."""
    return cost_of(analyses, gaps, blame(gaps))


def time_per_step(analyses: Analyses, rows: pd.DataFrame, column: str = "duration_us") -> float:
    """Return the total of a column per step and device. Rows outside the whole steps do not count."""
    return float(analyses.in_steps(rows)[column].sum()) / analyses.divisor


def count_per_step(analyses: Analyses, rows: pd.DataFrame) -> float:
    """Return the number of rows per step and device. Rows outside the whole steps do not count."""
    return len(analyses.in_steps(rows)) / analyses.divisor


def kernels_of_type(analyses: Analyses, pattern: str) -> pd.DataFrame:
    """Return the steps' compute kernels whose whole type matches a regular expression."""
    kernels = analyses.step_kernels
    types = kernels["type"].drop_duplicates()
    matching = types[types.str.fullmatch(pattern)]
    if matching.empty:
        return kernels.iloc[:0]  # Much quicker than a mask
    return kernels[kernels["type"].isin(matching)]


def largest(rows: pd.DataFrame, labels: pd.Series) -> str | None:
    """Return the label whose rows take the most time, or None if no row has a label."""
    if rows.empty:
        return None
    totals = rows["duration_us"].groupby(labels.reindex(rows.index), observed=True).sum()
    if totals.empty:
        return None
    return str(totals.idxmax())


def place(analyses: Analyses, kernels: pd.DataFrame) -> str | None:
    """Return where most of these kernels' time comes from: a module and a line, else an operator, else their type."""
    launched = analyses.launched_if_known
    if launched is not None:
        modules = as_text(launched["module"].reindex(kernels.index)).fillna("")
        module = largest(kernels, modules)
        in_module = kernels[modules == module]
        caller = module or largest(in_module, launched["operator"])
        source = largest(in_module, launched["source"])
        if caller or source:
            return _listed(caller, source)
    return largest(kernels, kernels["type"])


def blame(gaps: pd.DataFrame) -> str | None:
    """Return the line that causes most of these gaps' time and its main operator, as far as they are known."""
    source = largest(gaps, gaps["source"])
    if source is not None:
        gaps = gaps[gaps["source"].isin([source])]
    operator = largest(gaps, gaps["operator"])
    return _listed(operator, source)


def _listed(*names: str | None) -> str | None:
    """Join the names that are known with commas, or return None if none is."""
    known = [name for name in names if name]
    if not known:
        return None
    return ", ".join(known)
