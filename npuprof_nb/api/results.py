"""What has been read and worked out of one profile, so that all of its views share the work."""

from __future__ import annotations

from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.advice import Advice
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.hotspots import KernelFilter, hotspots, hotspots_from_statistic, kernel_columns
from npuprof_nb.analysis.steps.summary import hotspots_per_step, kernel_steps
from npuprof_nb.model.info import Info
from npuprof_nb.model.parts import SOME_COLUMNS
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.source import Source


class Results:
    """The tables, analyses and advice of one profile. Each is made once, when it is first needed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.catalog = Catalog(source)
        self._analyses: dict[bool, Analyses] = {}  # By whether they skip the trace
        self._advice: dict[Analyses, Advice] = {}

    @cached_property
    def info(self) -> Info:
        """What was captured, with the number of steps counted where the files do not state it."""
        return self.catalog.info

    def analyses(self, *, quick: bool = False) -> Analyses:
        """Return the analyses. With `quick` they do without a large trace that has not been read."""
        skips_trace = quick and self.source.is_slow("events")
        if skips_trace not in self._analyses:
            tables = self.catalog.without_waiting if skips_trace else self.catalog
            self._analyses[skips_trace] = Analyses(self.info, tables)
        return self._analyses[skips_trace]

    def advice(self, *, quick: bool) -> Advice:
        """Return the rules' findings over the analyses. `quick` is as in `analyses`."""
        analyses = self.analyses(quick=quick)
        if analyses not in self._advice:
            self._advice[analyses] = Advice(analyses)
        return self._advice[analyses]

    def hotspots(self, by: str, top: int | None, only: KernelFilter) -> pd.DataFrame:
        """Return the hotspots of the whole capture: from the kernels, or else from the vendor's statistics."""
        at_hand = self.catalog.without_waiting
        if columns := kernel_columns(by, only):
            kernels = at_hand.table("kernels", SOME_COLUMNS.of(columns), missing_ok=True)
            if kernels is not None:
                return hotspots(kernels, by, top, only)
        is_unfiltered = only == KernelFilter()
        if is_unfiltered and at_hand.table("kernels", missing_ok=True) is None:
            statistic = self.source.table("op_statistic", missing_ok=True)
            if statistic is not None:
                return hotspots_from_statistic(statistic, by, top)
        return hotspots(self.analyses().attributed(by), by, top, only)

    def hotspots_per_step(self, by: str, top: int | None = None) -> pd.DataFrame:
        """Return the hotspots of the mean step: from the kernels, or else from the vendor's statistics."""
        kernels = statistic = None
        if self.catalog.without_waiting.table("kernels", missing_ok=True) is None:
            statistic = self.catalog.table("op_statistic")
        else:
            kernels = self.analyses().attributed(by)
        return hotspots_per_step(kernels, statistic, kernel_steps(self.info, kernels), by, top)
