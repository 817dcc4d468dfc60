"""Findings, ranked by the time at stake. Each module holds one family of rules."""

from __future__ import annotations

from dataclasses import astuple, replace

import pandas as pd

from npuprof_nb.analysis.advice import communication, fusion, idle, kernels, memory
from npuprof_nb.analysis.advice.rule import Finding, Rule, findings_table
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import NpuprofError

RULES: list[Rule] = [rule for family in (idle, communication, kernels, fusion, memory) for rule in family.RULES]
# Less than this share of the step is not worth anyone's time.
WORTHWHILE = 0.01


class Advice:
    """The rules over one profile. Each runs at most once, when its result is first needed."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self._rules = [rule for rule in RULES if rule.suits(analyses.backend)]
        self._found: dict[str, Finding | None] = {}
        self._unchecked: dict[str, str] = {}

    def findings(self, top: int | None = None) -> pd.DataFrame:
        rows: list[tuple[object, ...]] = []
        for rule in self._rules:
            # Memory findings rank last, and their tables are the largest to read.
            if top is not None and len(rows) >= top and rule in memory.RULES:
                break
            if found := self._run(rule):
                rows.append((rule.name, *astuple(found)))
        return findings_table(rows).iloc[:top]

    def unchecked(self) -> dict[str, str]:
        """For each rule that lacks its data, what would record that."""
        self.findings()
        return dict(self._unchecked)

    def _run(self, rule: Rule) -> Finding | None:
        if rule.name not in self._found:
            try:
                step_us, found = self._analyses.split.step_us, rule.check(self._analyses)
            except NpuprofError:
                self._unchecked[rule.name], found = rule.needs, None
            if found and (at_stake := found.at_stake_us) is not None:
                if at_stake > step_us:
                    text = f"{found.finding} That is more than the whole split, so the gain may be larger."
                    found = replace(found, at_stake_us=step_us, finding=text)
                elif at_stake < WORTHWHILE * step_us:
                    found = None
            self._found[rule.name] = found
        return self._found[rule.name]
