"""The user's own rules, which `Profile.advise` checks beside the kit's."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import number_within, shown, text_or_none
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.support.progress import error_in_words, tell
from npuprof_nb.views import wording

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# A rule that never stops yielding must not fill the memory.
_MOST_FINDINGS = 10_000
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Finding:
    """What a rule of your own has found. Yield it from a function that you give to `Profile.advise`.

    Parameters
    ----------
    rule : str
        A name for this kind of finding.
    at_stake_us : float or None
        The most that mending it can gain, in microseconds per step. It is ranked as if it gained half of that. None is
        for a finding that is not about time, which comes last.
    finding, action : str
        What was found, and what to do about it.
    where : str, optional
        The kernel's name or type, the module or the line. The timeline can then open at it.

    Raises
    ------
    OptionError
        If `at_stake_us` is negative or no number, or one of the others is no text.

    Examples
    --------
    >>> import npuprof_nb
    >>> def slow_optimizer(p):
    ...     per_step_us = p.hotspots(category="optimizer")["total_us"].sum() / p.info.steps
    ...     if per_step_us > 1000:
    ...         yield npuprof_nb.Finding("slow_optimizer", per_step_us, "Adam is slow.", "Shard it.", "ApplyAdamWV2")
    >>> findings = npuprof_nb.sample().advise(rules=[slow_optimizer])
    >>> findings.query("rule == 'slow_optimizer'")["at_stake_us"].round().tolist()
    [3661.0]
    """

    rule: str
    at_stake_us: float | None
    finding: str
    action: str
    where: str | None = None

    def __post_init__(self) -> None:
        for name in ("rule", "finding", "action"):
            if not isinstance(getattr(self, name), str):
                raise OptionError(f"A Finding's {name} must be a text, not {shown(getattr(self, name))}.")
        for name in ("at_stake_us", "where"):  # What a table does not know comes as NA or NaN.
            value = getattr(self, name)
            if value is pd.NA or (isinstance(value, float) and math.isnan(value)):
                object.__setattr__(self, name, None)
        text_or_none("A Finding's where", self.where)
        if self.at_stake_us is not None:
            number_within("A Finding's at_stake_us", self.at_stake_us, 0, math.inf)


OwnRule = Callable[["Profile"], Iterable[Finding] | Finding | None]


def checked_rules(rules: object) -> list[OwnRule]:
    """Return the rules as a list, or raise OptionError if they are no functions."""
    if rules is None:
        return []
    listed: list[Any] = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    for rule in listed:
        if not callable(rule):
            raise OptionError(f"rules must list functions that take a Profile and yield Findings, not {shown(rule)}.")
    return listed


def with_own_findings(profile: Profile, findings: pd.DataFrame, rules: list[OwnRule]) -> pd.DataFrame:
    """Return the kit's findings ranked together with those of the rules. ``attrs["notes"]`` names those that failed."""
    from npuprof_nb.analysis.advice.rule import ranked  # The kit's rules are slow to import.

    found: list[Finding] = []
    notes = []
    for rule in rules:
        try:
            found += _findings_of(rule, profile)
        except Exception as error:
            notes.append(_failure(rule, error))
            tell(notes[-1])
    own = pd.DataFrame([vars(finding) for finding in found], columns=findings.columns).astype(findings.dtypes)
    table = ranked(pd.concat([findings, own], ignore_index=True)) if found else findings
    table.attrs = findings.attrs | {"notes": notes}
    return table


def _findings_of(rule: OwnRule, profile: Profile) -> list[Finding]:
    """Return all that a rule finds. Nothing counts of one that fails half way."""
    result = rule(profile)
    if result is None:
        return []
    found: list[Finding] = []
    for finding in result if isinstance(result, Iterable) and not isinstance(result, str) else [result]:
        if not isinstance(finding, Finding):
            raise OptionError(f"It gave {shown(finding)}, and must yield npuprof_nb.Finding objects.")
        if len(found) == _MOST_FINDINGS:
            raise OptionError(f"It gave over {_MOST_FINDINGS:,} findings. Let it add them up into a few.")
        found.append(finding)
    return found


def _failure(rule: OwnRule, error: Exception) -> Note:
    """Return the note on a rule that raised an error, with the rule's own line where that is known."""
    name = getattr(rule, "__name__", type(rule).__name__)
    reason = wording.shorten(error_in_words(error), _LONGEST_REASON)
    if own_lines := [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == name]:
        name = tr("{name} (at line {line})", name=name, line=own_lines[-1])
    return Note("rule_failed", tr("Your rule {name} failed, and was left out. {reason}", name=name, reason=reason))
