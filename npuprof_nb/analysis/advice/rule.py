"""What a rule is, and what it finds.

A rule is one function under its family's decorator. It measures into a small frozen record, such as `measures.Cost`,
and then words that record as a Finding. A rule that measures a single figure needs no record.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.remedies import Remedy
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import Place
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.needs import Need

# Whether a rule suits a backend, judged by the traits that the backend declares.
Suits = Callable[[BackendTraits], bool]
# The analyses on which a rule is checked until it finds something, such as those of one phase. There may be none.
Scope = Callable[[Analyses], list[Analyses]]
# Less than this share of the step is not worth anyone's time.
WORTHWHILE = 0.01


def everywhere(backend: BackendTraits) -> bool:
    """Accept every backend."""
    return True


def on_devices(backend: BackendTraits) -> bool:
    """Accept the backends whose work runs on a device, and not on the host."""
    return backend.has_device


def on_cann(backend: BackendTraits) -> bool:
    """Accept the backends whose kernels are CANN's."""
    return backend.runs_on_cann


def _as_summarised(analyses: Analyses) -> list[Analyses]:
    return [analyses]


@dataclass(frozen=True)
class Finding:
    """What a rule found, in words.

    Attributes
    ----------
    at_stake_us
        An upper bound on the gain per step, or None where the matter is not one of time or cannot be measured.
    finding, action
        What is wrong, and what to do about it.
    where
        The module, line, operator or link to look at, if one is known.
    gain_us
        The gain per step that a replay of the remedy predicts, or None where there can be no estimate.
    remedy
        What gives that gain, once the finding is known to be worthwhile.
    at_stake_bytes
        For a finding on memory, the most that its remedy frees.
    longest
        Where on the timeline its longest kernel, gap or step is, if it has any.
    """

    at_stake_us: float | None
    finding: str
    action: str
    where: str | None = None
    gain_us: float | None = None
    remedy: Remedy | None = None
    at_stake_bytes: int | None = None
    longest: Place | None = None


def findings_table(found: Iterable[tuple[str, Finding]]) -> pd.DataFrame:
    """Return a table of findings, each given after its rule's name. It is ranked by gain."""
    dtypes = {"at_stake_us": "float64", "finding": TEXT, "action": TEXT, "where": TEXT, "gain_us": "float64"}
    rows = [(rule, *(getattr(finding, column) for column in dtypes)) for rule, finding in found]
    return ranked(pd.DataFrame(rows, columns=["rule", *dtypes]).astype({"rule": TEXT, **dtypes}))


def ranked(findings: pd.DataFrame) -> pd.DataFrame:
    """Return findings with the highest gain first. One without an estimate is placed as if it gained half its bound."""
    table = findings.assign(expected_us=findings["gain_us"].fillna(findings["at_stake_us"] / 2))
    table = table.sort_values(["expected_us", "at_stake_us"], ascending=False, kind="stable", ignore_index=True)
    return table.drop(columns="expected_us")


Check = Callable[[Analyses], Finding | None]


@dataclass(frozen=True)
class Rule:
    """One check of a profile.

    Attributes
    ----------
    check
        Returns a Finding, or None if all is well. It raises MissingDataError where the profile lacks its data.
    needs
        What a capture needs in order to have that data, such as ``--level L1``. Mark it `translatable` if it has
        words beside the flags.
    data
        The kinds of that data, by which `needs` gives way to what fits the profile. Without them, a rule of L1 is
        taken to need the host's operators, and one of L2 memory.
    suits
        Tells whether the rule applies to a backend.
    scope
        Gives the analyses to check. A finding's time is per step of those.
    """

    name: str
    check: Check
    needs: str
    suits: Suits
    scope: Scope
    data: tuple[Need, ...] = ()


def family(scope: Scope = _as_summarised) -> tuple[list[Rule], Callable[..., Callable[[Check], Check]]]:
    """Return an empty list of rules, and the decorator that adds a function to it under the function's name."""
    rules: list[Rule] = []

    def rule(needs: str, suits: Suits, *data: Need) -> Callable[[Check], Check]:
        """Return the decorator for a rule with these `needs`, `suits` and `data`."""

        def add(check: Check) -> Check:
            """Add the function to the family, and leave it as it is."""
            rules.append(Rule(check.__name__, check, needs, suits, scope, data))
            return check

        return add

    return rules, rule


def require(present: object) -> None:
    """Raise MissingDataError unless `present` is true, so that the rule is listed as not checked."""
    if not present:
        raise MissingDataError("The profile lacks what this rule needs.")
