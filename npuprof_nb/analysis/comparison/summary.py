"""The tables of one comparison, each made once, and what they come to."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.comparison import memory, modules, notes, overall
from npuprof_nb.analysis.comparison.entry import Entry
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.audit import CONFIDENCES
from npuprof_nb.model.notes import Note


class ComparisonSummary:
    """Profiles against the first of them. In serving, `categories` and `modules` are of the baseline's main `phase`."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = list(entries)

    @property
    def baseline(self) -> Entry:
        """The first profile."""
        return self.entries[0]

    @property
    def phase(self) -> str | None:
        """The phase of serving on which the baseline spends most time, or None if it does not serve."""
        return self.baseline.phases[0]

    @property
    def phases(self) -> list[str | None]:
        """The phases of all profiles, the baseline's first, or only None if the baseline does not serve."""
        if self.phase is None:
            return [None]
        return [*self.overall["phase"].dropna().unique()]

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Each profile's step in each of its phases."""
        return overall.overall(self.entries)

    @cached_property
    def categories(self) -> pd.DataFrame:
        """Each profile's computing by category."""
        return overall.categories(self.entries, self.phase)

    @cached_property
    def modules(self) -> pd.DataFrame:
        """Each profile's computing by module."""
        return modules.modules(self.entries, self.phase)

    @property
    def is_of_memory(self) -> bool:
        """Whether only memory is compared, since the baseline is a snapshot."""
        return self.baseline.is_snapshot

    @cached_property
    def memory(self) -> pd.DataFrame:
        """Each profile's peaks."""
        return memory.peaks(self.entries)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name, the tables that any profile has the data for."""
        if self.is_of_memory:
            return {"memory": self.memory}
        tables = {}
        for name in ("overall", "categories", "modules"):
            with suppress(MissingDataError):
                tables[name] = getattr(self, name)
        return tables

    @cached_property
    def notes(self) -> list[Note]:
        """What qualifies the figures."""
        if self.is_of_memory:
            return notes.on_memory(self.entries)
        return notes.notes(self.entries)

    def rows_in(self, phase: str | None) -> pd.DataFrame:
        """Return the rows of `overall` in one of the `phases`. Those of an unknown phase go with the first."""
        table = self.overall
        if phase is None:
            return table
        return table[table["phase"].isin([phase]) | (table["phase"].isna() & (phase == self.phase))]

    def ranking(self, phase: str | None) -> pd.DataFrame:
        """Return those `rows_in` a phase that are compared with the baseline, the shortest step first."""
        return self.rows_in(phase).dropna(subset="ratio").sort_values("step_us", kind="stable")

    @property
    def captures_among_steps(self) -> list[str]:
        """The names of the profiles whose times are of the whole capture, where those of others are per step."""
        names = [entry.name for entry in self.entries if entry.side.info.steps is None]
        if len(names) == len(self.entries):
            return []
        return names

    @property
    def moved_alike(self) -> list[str]:
        """The names of the profiles in which the same work as the baseline's moved alike."""
        return self.overall.loc[self.overall["moved_alike"].isin([True]), "name"].unique().tolist()

    @property
    def confidence(self) -> str:
        """``none`` where the baseline has no verdict, else ``sure`` if every figure is compared and sure."""
        if self.is_of_memory:
            own = self.baseline.memory_summary.confidence
            are_sure = all(entry.memory_summary.confidence == "sure" for entry in self.entries)
            return min(own, "sure" if are_sure else "doubtful", key=CONFIDENCES.index)
        table = self.overall
        if table["confidence"].iloc[0] == "none":
            return "none"
        if table["ratio"].notna().all() and (table["confidence"] == "sure").all():
            return "sure"
        return "doubtful"


def side_by_side(
    table: pd.DataFrame, labels: list[str], column: str, names: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table that has a row for each name under each label as two: its labels, and `column` by name.

    They stay apart, since a profile can have the name of a label's column.
    """
    values = table[column].to_numpy("float64", na_value=float("nan")).reshape(-1, len(names))
    return table[labels].iloc[:: len(names)].reset_index(drop=True), pd.DataFrame(values, columns=names)
