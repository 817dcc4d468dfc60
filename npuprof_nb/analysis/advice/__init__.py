"""Findings, ranked by the time at stake. Each module holds one family of rules."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice import communication, fusion, idle, kernels, memory
from npuprof_nb.analysis.advice.rule import Rule
from npuprof_nb.analysis.evidence import Evidence
from npuprof_nb.errors import NpuprofError
from npuprof_nb.tables import TEXT

RULES: list[Rule] = [rule for family in (idle, communication, kernels, fusion, memory) for rule in family.RULES]
# Less than this share of the step is not worth anyone's time.
WORTHWHILE = 0.01


@dataclass(frozen=True)
class Advice:
    """`unchecked` gives, for each rule that lacked its data, what would record that."""

    findings: pd.DataFrame
    unchecked: dict[str, str]


def advise(evidence: Evidence) -> Advice:
    rows, unchecked = [], {}
    for rule in RULES:
        if evidence.info.backend not in rule.backends:
            continue
        try:
            step_us = evidence.split.step_us
            found = rule.check(evidence)
        except NpuprofError:
            unchecked[rule.name] = rule.needs
            continue
        if found and (found.at_stake_us is None or found.at_stake_us >= WORTHWHILE * step_us):
            at_stake = None if found.at_stake_us is None else min(found.at_stake_us, step_us)
            rows.append((rule.name, at_stake, found.finding, found.action, found.where))
    dtypes = {"rule": TEXT, "at_stake_us": "float64", "finding": TEXT, "action": TEXT, "where": TEXT}
    table = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    return Advice(table.sort_values("at_stake_us", ascending=False, kind="stable", ignore_index=True), unchecked)
