"""One profile of a comparison, with the diffs from which its figures come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.analysis.diff.memory import MemoryDiffSummary
from npuprof_nb.analysis.diff.side import Side
from npuprof_nb.analysis.diff.summary import DiffSummary
from npuprof_nb.analysis.diff.tree import descendants
from npuprof_nb.analysis.memory.books import is_only_memory
from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import shown


@dataclass(frozen=True)
class Matching:
    """How modules are paired, as in a diff. An alias holds for each two profiles that have its modules."""

    threshold: float
    aliases: Mapping[str, str | None] = field(default_factory=dict)

    def aliases_for(self, ours: Entry, theirs: Entry) -> dict[str, str | None]:
        """Return the aliases whose modules these two have."""
        found: dict[str, str | None] = {}
        for name, other in self.aliases.items():
            if other is None:
                applies = ours.has_module(name) or theirs.has_module(name)
            else:
                applies = any(one.has_module(name) and two.has_module(other) for one, two in _orders(ours, theirs))
            if applies:
                found[name] = other
        return found

    def require_used(self, entries: Sequence[Entry]) -> None:
        """Raise OptionError for an alias that holds for no profile against the first that has modules."""
        with_modules = [entry for entry in entries if not entry.why_no_modules]
        used = {name for entry in with_modules for name in self.aliases_for(entry, with_modules[0])}
        if unused := [name for name in self.aliases if name not in used]:
            raise OptionError(
                f"The alias of {shown(unused[0])} fits no profile. It must name a module of the baseline and one of "
                "another profile, by class name or by the end of the path."
            )


def _orders(ours: Entry, theirs: Entry) -> list[tuple[Entry, Entry]]:
    """Return the two either way round, or nothing if they are one profile, whose modules need no alias."""
    if ours is theirs:
        return []
    return [(ours, theirs), (theirs, ours)]


class Entry:
    """A named profile. The first of a comparison is its own `baseline`."""

    def __init__(self, name: str, side: Side, baseline: Entry | None, matching: Matching) -> None:
        self.name = name
        self.side = side
        self.baseline = baseline or self
        self._matching = matching
        self._diffs: dict[Entry, DiffAnalysis] = {}

    @property
    def is_baseline(self) -> bool:
        """Whether the others are set against this one."""
        return self.baseline is self

    @property
    def phases(self) -> list[str | None]:
        """Its phases of serving, that with the most time first, or only None if it does not serve."""
        basis = self.side.analyses.basis
        if basis.serves:
            return [*basis.phases]
        return [None]

    def against(self, other: Entry) -> DiffAnalysis:
        """Return the diff against another entry. That against itself gives its own figures."""
        if other not in self._diffs:
            sides = (self.side, other.side.as_role("baseline"))
            self._diffs[other] = DiffAnalysis(sides, self._matching.threshold, self._matching.aliases_for(self, other))
        return self._diffs[other]

    def in_phase_against(self, other: Entry, phase: str | None) -> DiffAnalysis | None:
        """Return the diff against another in a phase of either, or None where they have no such steps to compare."""
        main = self.against(other)
        if main.phases.obstacle:
            return None
        if main.phase is None:  # At most one of the two serves, and in one phase.
            return main if phase in (*self.phases, *other.phases) else None
        return next((each for each in (main, *main.other_phases) if each.phase == phase), None)

    def overall_against(self, other: Entry, phase: str | None) -> pd.DataFrame | None:
        """Return the overall table of `in_phase_against`, indexed by metric, or None where there is none."""
        compared = self.in_phase_against(other, phase)
        with suppress(MissingDataError, ReadError):
            if compared is not None:
                return compared.overall.set_index("metric")
        return None

    @cached_property
    def summary(self) -> DiffSummary | None:
        """What the diff against the baseline comes to. It is None for the baseline, or where there is no diff."""
        with suppress(MissingDataError, ReadError):
            if not self.is_baseline:
                return self.against(self.baseline).summary
        return None

    @property
    def is_snapshot(self) -> bool:
        """Whether it is a snapshot of the allocator alone, which has no times."""
        return is_only_memory(self.side.analyses)

    @property
    def memory_summary(self) -> MemoryDiffSummary:
        """What the diff of its memory against the baseline's comes to."""
        return self.against(self.baseline).memory_summary

    @property
    def is_compared(self) -> bool:
        """Whether it may be set against the baseline: the diff has a verdict, and sets no capture against a step."""
        if self.summary is None:
            return self.is_baseline
        return self.summary.confidence != "none" and not self.summary.role_without_steps

    def summary_in(self, phase: str | None) -> DiffSummary | None:
        """Return the `summary` of one of its phases, or None where that is not compared."""
        if self.summary is None or not self.is_compared:
            return None
        return next((each for each in self.summary.each_phase if each.phase in (phase, None)), None)

    def side_in(self, phase: str | None) -> Side:
        """Return its side, with figures per step that are of one of its `phases`."""
        if phase is None:
            return self.side
        return self.side.in_phase(phase)

    @property
    def is_doubted(self) -> bool:
        """Whether its own checks doubt it, its steps may be unlike the baseline's, or the machine may have drifted."""
        has_problems = any(self.side_in(phase).audit.problems for phase in self.phases)
        return has_problems or bool(self.summary and (self.summary.may_be_unlike or self.summary.may_have_drifted))

    @cached_property
    def why_no_modules(self) -> str | None:
        """Why its modules are unknown, with the remedy, or None if they are known."""
        try:
            self.side.tree  # noqa: B018  It raises the error that says why.
        except (MissingDataError, ReadError) as error:
            return str(error)
        return None

    def has_module(self, name: str) -> bool:
        """Tell whether a module has this class name, or a path that ends so."""
        return not self.why_no_modules and any(node.is_named(name) for node in descendants(self.side.tree.roots))
