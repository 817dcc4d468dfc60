"""Findings, ranked by their expected gain.

`rule` says what a rule is, and `lacking` why one was not checked. `measures`, `kernel_runs`, `serving_gaps`,
`remedies`, `kernel_times`, `frameworks`, `engines` and `phrases` hold what rules share. Each other module holds one
family of rules.
"""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from npuprof_nb.analysis.advice import (
    checkpointing,
    communication,
    conversions,
    decoding,
    experts,
    exposure,
    fusion,
    idle,
    indexing,
    inputs,
    kernels,
    memory,
    memory_savings,
    outliers,
    precision,
    scheduling,
    settings,
    stalls,
)
from npuprof_nb.analysis.advice.lacking import what_it_lacks
from npuprof_nb.analysis.advice.rule import WORTHWHILE, Finding, Rule, findings_table
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import is_only_memory
from npuprof_nb.analysis.places import Place
from npuprof_nb.analysis.replay.replaying import replay_of
from npuprof_nb.errors import NpuprofError, ReadError
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.notes import Note, distinct

_OF_MEMORY: list[Rule] = [*memory.RULES, *memory_savings.RULES]
# Findings that rank alike are listed in this order.
RULES: list[Rule] = [
    *decoding.RULES,
    *scheduling.RULES,
    *idle.RULES,
    *stalls.RULES,
    *inputs.RULES,
    *settings.RULES,
    *exposure.RULES,
    *communication.RULES,
    *experts.RULES,
    *conversions.RULES,
    *checkpointing.RULES,
    *precision.RULES,
    *kernels.RULES,
    *outliers.RULES,
    *indexing.RULES,
    *fusion.RULES,
    *_OF_MEMORY,
]


class Advice:
    """The rules over one profile. Each runs at most once, when its result is first needed."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self._rules = [rule for rule in RULES if rule.suits(analyses.backend)]
        if is_only_memory(analyses):
            self._rules = [rule for rule in self._rules if rule in _OF_MEMORY]
        self._results: dict[str, Finding | None] = {}
        self._unchecked: dict[str, bool] = {}  # Whether a damaged file is the cause
        self._scopes: dict[str, Analyses] = {}
        self._gains_us: dict[str, float | None] = {}
        self._damage: list[Note] = []

    def findings(self, top: int | None = None, *, with_gains: bool = True) -> pd.DataFrame:
        """Return the findings with the highest gain first: all of them, or the first `top`."""
        rows: list[tuple[str, Finding]] = []
        for rule in self._rules:
            has_enough = top is not None and len(rows) >= top
            # Memory findings rank last, and their tables are the largest to read.
            if has_enough and rule in _OF_MEMORY:
                break
            if finding := self._result_of(rule):
                rows.append((rule.name, self._with_gain(rule, finding) if with_gains else finding))
        return findings_table(rows).iloc[:top]

    def place_of(self, name: str) -> Place | None:
        """Return where on the timeline the finding of the rule of this name shows best, or None."""
        findings = (self._result_of(rule) for rule in self._rules if rule.name == name)
        return next((finding.longest for finding in findings if finding), None)

    def on_memory(self) -> pd.DataFrame:
        """Return only the findings on memory."""
        return findings_table(self._memory_findings().items())

    def bytes_at_stake(self) -> dict[str, int | None]:
        """Return the most that the remedy of each finding on memory frees, by the name of its rule."""
        return {name: finding.at_stake_bytes for name, finding in self._memory_findings().items()}

    def _memory_findings(self) -> dict[str, Finding]:
        return {rule.name: found for rule in self._rules if rule in _OF_MEMORY and (found := self._result_of(rule))}

    def unchecked(self) -> dict[str, str]:
        """Return the name of each rule that lacks its data, with what would record that."""
        self.findings(with_gains=False)
        rules = {rule.name: rule for rule in self._rules}
        return {
            name: tr("a file that is damaged") if is_damaged else what_it_lacks(self._analyses, rules[name])
            for name, is_damaged in self._unchecked.items()
        }

    def damage(self) -> list[Note]:
        """Return a note for each damaged file that kept a rule from being checked."""
        self.findings(with_gains=False)
        return distinct(self._damage)

    def _result_of(self, rule: Rule) -> Finding | None:
        if rule.name not in self._results:
            self._results[rule.name] = self._run(rule)
        return self._results[rule.name]

    def _run(self, rule: Rule) -> Finding | None:
        """Check a rule, or note that it lacks its data."""
        try:
            if rule in _OF_MEMORY:  # These need no step times.
                return rule.check(self._analyses)
            for analyses in rule.scope(self._analyses):
                step_us = analyses.split.step_us
                if finding := rule.check(analyses):
                    self._scopes[rule.name] = analyses
                    return _weighed(finding, step_us)
        except NpuprofError as error:
            self._unchecked[rule.name] = isinstance(error, ReadError)
            if isinstance(error, ReadError):
                self._damage.append(Note("file_damaged", str(error)))
        return None

    def _with_gain(self, rule: Rule, finding: Finding) -> Finding:
        if rule.name not in self._gains_us:
            self._gains_us[rule.name] = self._gain_us(rule, finding)
        return replace(finding, gain_us=self._gains_us[rule.name])

    def _gain_us(self, rule: Rule, finding: Finding) -> float | None:
        """Return what a replay of a finding's remedy gains, but no more than its bound. None is for no estimate."""
        if finding.remedy is None or finding.at_stake_us is None:
            return None
        try:
            gain_us = finding.remedy(replay_of(self._scopes[rule.name]))
        except NpuprofError:
            return None
        if gain_us is None:
            return None
        return min(max(gain_us, 0), finding.at_stake_us)


def _weighed(finding: Finding, step_us: float) -> Finding | None:
    """Return the finding with at most the whole step at stake, or None if it is not worthwhile."""
    if finding.at_stake_us is None:
        return finding
    if finding.at_stake_us > step_us:
        text = sentences(finding.finding, tr("That is more than the whole step, so the gain may be larger."))
        return replace(finding, at_stake_us=step_us, finding=text)
    if finding.at_stake_us < WORTHWHILE * step_us:
        return None
    return finding
