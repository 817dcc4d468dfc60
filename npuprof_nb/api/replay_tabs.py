"""What the explorer's tabs on the critical path and on what-ifs ask of a profile, through public calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from npuprof_nb.analysis.replay.prediction import FIGURES
from npuprof_nb.analysis.replay.suggested_keys import suggested_keys
from npuprof_nb.views.pages.page import Page
from npuprof_nb.views.widgets.explorer_tab import Answer, Choice

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# The columns that each grouping of the critical path keeps.
PATH_GROUPINGS = {"name": ["name", "side", "kind"], "kind": ["kind", "side"]}
_STEP_KEY = ["device", "step"]


class ReplayContent:
    """The tables of those two tabs. `chosen` gives the Profile of a choice's step or phase, and its source text."""

    def __init__(self, profile: Profile, chosen: Callable[[Choice], tuple[Profile, str]]) -> None:
        self._profile = profile
        self._chosen = chosen

    @cached_property
    def _path(self) -> pd.DataFrame:
        return self._profile.critical_path()

    def critical_path(self, choice: Choice) -> Answer:
        """Return the path of the chosen step or of the mean one, in the chosen grouping and the largest first."""
        path, code = self._path, "p.critical_path()"
        steps = self._profile.steps
        if condition := self._condition_on_steps(choice):
            steps = steps.query(condition, engine="python")
            path = path.merge(steps[_STEP_KEY].drop_duplicates())
            code += f".merge(p.steps.query({condition!r}, engine='python')[{_STEP_KEY}].drop_duplicates())"
        count = len(steps)
        if not self._profile._results.analyses().steps.are_counted:
            count = steps["device"].nunique(dropna=False)

        columns = PATH_GROUPINGS[choice.group]
        totals = path.groupby(columns, dropna=False)["duration_us"].sum().div(count)
        table = totals.sort_values(ascending=False, kind="stable").reset_index(name="total_us")
        code += (
            f".groupby({columns}, dropna=False)['duration_us'].sum().div({count})"
            ".sort_values(ascending=False, kind='stable').reset_index(name='total_us')"
            ".assign(share=lambda t: t['total_us'] / t['total_us'].sum())"
        )
        return Answer(table.assign(share=table["total_us"] / table["total_us"].sum()), code)

    def _condition_on_steps(self, choice: Choice) -> str:
        """Return the query that picks the chosen step, or those in the means. It is empty where that is all steps."""
        steps = self._profile._results.analyses().steps
        rows = steps.rows
        conditions = []
        if choice.step is not None:
            rows = rows[rows["step"].isin([choice.step])]
            conditions.append(f"step == {choice.step}")
        elif steps.serves and (phase := choice.phase or steps.phase) and not rows["phase"].isin([phase]).all():
            conditions.append(f"phase == {phase!r}")
        if rows["complete"].any() and not rows["complete"].all():
            conditions.append("complete")
        return " and ".join(conditions)

    def first_keys(self) -> list[str]:
        """Return the keys that matter most in this profile."""
        return suggested_keys(self._profile._results.analyses())

    def check(self, key: str) -> None:
        """Raise the error that `Profile.what_if` has for this key, if any."""
        self._profile.what_if({key: 1})

    def estimate(self, choice: Choice, faster: Mapping[str, float]) -> tuple[Answer, Page]:
        """Return the estimate for the chosen step or the mean one: as a table of one row, and as a page."""
        profile, profile_code = self._chosen(choice)
        estimate = profile.what_if(faster)
        table = pd.DataFrame({name: [getattr(estimate, name)] for name in FIGURES})
        entries = ", ".join(f"{key!r}: {_number_code(times)}" for key, times in faster.items())
        return Answer(table, f"{profile_code}.what_if({{{entries}}})"), estimate._page()


def _number_code(number: float) -> str:
    """Return the source text of a number, which needs no import."""
    if number == math.inf:
        return "float('inf')"
    return f"{number:g}"
