"""What has been read and worked out of one profile, so that all of its views share the work."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.audit import audit
from npuprof_nb.analysis.device.hotspots import (
    GROUPINGS,
    KernelFilter,
    hotspots,
    hotspots_from_statistic,
    kernel_columns,
)
from npuprof_nb.analysis.steps.summary import Summary, divide_totals
from npuprof_nb.api.kept import KeptResults
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.audit import Audit
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import language, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import SOME_COLUMNS
from npuprof_nb.model.recordable import require_recordable
from npuprof_nb.readers.cache import storing_meanwhile
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.source import Source
from npuprof_nb.support.stages import stage

if TYPE_CHECKING:
    from npuprof_nb.analysis.advice import Advice


class Results:
    """The tables, analyses and advice of one profile. Each is made once, when it is first needed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.catalog = Catalog(source)
        self.kept = KeptResults(source)
        self._analyses: dict[tuple[bool, str], Analyses] = {}  # By whether they skip the trace, and by language
        self._advice: dict[Analyses, Advice] = {}
        self._audits: dict[Analyses, Audit] = {}
        # Each with the source's notes of that time, since a table that is read later can add to them.
        self.summaries: dict[Analyses, tuple[Summary, list[Note]]] = {}
        self.notes_on_own_rules: list[Note] = []  # Those of the last `advise` that was given any

    @property
    def info(self) -> Info:
        """What was captured, with the number of steps that were recorded whole."""
        return self.analyses(quick=True).info

    def __reduce__(self) -> tuple[type[Results], tuple[Source]]:
        """Let a copy take only the source, and work the rest out again."""
        return Results, (self.source,)

    def analyses(self, *, quick: bool = False) -> Analyses:
        """Return the analyses. With `quick` they do without a large trace that has not been read."""
        skips_trace = quick and self.source.is_slow("events")
        key = skips_trace, language()  # They keep their notes and findings as words.
        if key not in self._analyses:
            tables = self.catalog.without_waiting if skips_trace else self.catalog
            self._analyses[key] = Analyses(self.catalog.info, tables, self.source)
        return self._analyses[key]

    def table(self, name: str) -> pd.DataFrame:
        """Return a public table. That of the steps is worked out, and the others are read or derived."""
        if name == "steps":
            return self.analyses(quick=True).steps.table
        return self.catalog.table(name)

    def audit(self, *, quick: bool) -> Audit:
        """Return the outcome of checking the profile against itself. `quick` is as in `analyses`."""
        analyses = self.analyses(quick=quick)
        if analyses not in self._audits:
            with stage("Auditing"):
                self._audits[analyses] = audit(analyses)
        return self._audits[analyses]

    def advice(self, *, quick: bool) -> Advice:
        """Return the rules' findings over the analyses. `quick` is as in `analyses`."""
        from npuprof_nb.analysis.advice import Advice  # The rules are slow to import, and a comparison needs none.

        analyses = self.analyses(quick=quick)
        if analyses not in self._advice:
            self._advice[analyses] = Advice(analyses)
        return self._advice[analyses]

    def modules(self, *, instances: bool) -> pd.DataFrame:
        """Return the compute time of the whole capture by module, as a copy that the caller may change."""

        def build() -> pd.DataFrame:
            with storing_meanwhile():
                self.source.expect_attribution()
                return self.analyses().modules(instances=instances)

        return self.kept.table(f"modules {instances}", build).copy()

    def hotspots(self, by: str, top: int | None, only: KernelFilter) -> pd.DataFrame:
        """Return the hotspots of the whole capture: from the kernels, or else from the vendor's statistics."""
        self._require_grouping(by)
        at_hand = self.catalog.without_waiting
        if columns := kernel_columns(by, only):
            kernels = at_hand.table("kernels", SOME_COLUMNS.of(columns), missing_ok=True)
            if kernels is not None:
                return hotspots(kernels, by, top, only, self.source.info())
        is_unfiltered = only == KernelFilter()
        if is_unfiltered and at_hand.table("kernels", missing_ok=True) is None:
            statistic = self.source.table("op_statistic", missing_ok=True)
            if statistic is not None:
                return hotspots_from_statistic(statistic, by, top, self.source.info())
        return hotspots(self.analyses().attributed(by), by, top, only, self.source.info())

    def _require_grouping(self, by: str) -> None:
        by = choose("by", by, GROUPINGS)
        if by in ("shape", "core"):
            require_recordable(self.source.info(), translatable("shapes") if by == "shape" else translatable("cores"))

    def hotspots_per_step(self, by: str, top: int | None = None) -> pd.DataFrame:
        """Return the hotspots of the mean step: from the kernels, or else from the vendor's statistics."""
        self._require_grouping(by)
        analyses = self.analyses(quick=True)
        if analyses.usable("kernels") is None:
            ranked = hotspots_from_statistic(self.catalog.table("op_statistic"), by, top, analyses.stated)
            return divide_totals(ranked, analyses.basis.divisor_of_all)
        if kernel_columns(by, KernelFilter()) is None:  # The grouping needs the host's events.
            analyses = self.analyses()
        ranked = hotspots(analyses.in_steps(analyses.attributed(by)), by, top, info=analyses.stated)
        return divide_totals(ranked, analyses.divisor)
