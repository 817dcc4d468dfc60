"""What a rule is, and the helpers that rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.columns import TEXT, as_text

# Whether a rule suits a backend, judged by the traits that the backend declares.
Suits = Callable[[BackendTraits], bool]


def everywhere(backend: BackendTraits) -> bool:
    return True


def on_devices(backend: BackendTraits) -> bool:
    return backend.has_device


def on_cann(backend: BackendTraits) -> bool:
    return backend.runs_on_cann


@dataclass(frozen=True)
class Finding:
    """`at_stake_us` is an upper bound per step, or None where the matter is not one of time or cannot be measured."""

    at_stake_us: float | None
    finding: str
    action: str
    where: str | None = None


def findings_table(rows: Sequence[tuple[object, ...]]) -> pd.DataFrame:
    """From rows of a rule's name and a Finding's fields. The largest comes first."""
    dtypes = {"rule": TEXT, "at_stake_us": "float64", "finding": TEXT, "action": TEXT, "where": TEXT}
    table = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    return table.sort_values("at_stake_us", ascending=False, kind="stable", ignore_index=True)


Check = Callable[[Analyses], Finding | None]


@dataclass(frozen=True)
class Rule:
    """`check` raises MissingDataError where it lacks its data, which a capture with `needs` would have."""

    name: str
    check: Check
    needs: str
    suits: Suits


def family() -> tuple[list[Rule], Callable[[str, Suits], Callable[[Check], Check]]]:
    """A list of rules, and the decorator that adds a function to it under the function's name."""
    rules: list[Rule] = []

    def rule(needs: str, suits: Suits) -> Callable[[Check], Check]:
        def add(check: Check) -> Check:
            rules.append(Rule(check.__name__, check, needs, suits))
            return check

        return add

    return rules, rule


def require(present: object) -> None:
    if not present:
        raise MissingDataError("The profile lacks what this rule needs.")


def per_step(analyses: Analyses, rows: pd.DataFrame, column: str = "duration_us") -> float:
    return float(rows[column].sum()) / analyses.divisor


def count(analyses: Analyses, rows: pd.DataFrame | list[object]) -> str:
    return f"{len(rows) / analyses.divisor:,.1f}".removesuffix(".0")


def span(analyses: Analyses) -> str:
    return "in the capture" if analyses.info.steps is None else "a step"


def largest(rows: pd.DataFrame, labels: pd.Series) -> str | None:
    """The label with the most time."""
    totals = rows["duration_us"].groupby(labels.reindex(rows.index), observed=True).sum()
    return str(totals.idxmax()) if len(totals) else None


def place(analyses: Analyses, kernels: pd.DataFrame) -> str | None:
    """Where most of these kernels' time comes from: a module and a line, else an operator, else their type."""
    if (launched := analyses.launched_if_known) is None:
        return largest(kernels, kernels["type"])
    modules = as_text(launched["module"].reindex(kernels.index)).fillna("")
    inside = kernels[modules == (module := largest(kernels, modules))]
    found = [module or largest(inside, launched["operator"]), largest(inside, launched["source"])]
    return ", ".join(filter(None, found)) or largest(kernels, kernels["type"])
