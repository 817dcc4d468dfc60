"""Where each table of a profile comes from: the files, or other tables."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import pandas as pd

from npuprof_nb.analysis.advice import Advice
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.hotspots import (
    KernelFilter,
    derive_op_statistic,
    hotspots,
    hotspots_from_statistic,
    kernel_columns,
)
from npuprof_nb.analysis.steps.summary import count_steps, hotspots_per_step, kernel_steps
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.derived.operators import derive_operators
from npuprof_nb.model.derived.statistics import derive_api_statistic
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.vocabulary import collective_type
from npuprof_nb.readers.source import Source


class Catalog:
    """The tables of a source, completed by those that can be derived. They are shared, and must not be changed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._analyses: dict[bool, Analyses] = {}
        self._advice: dict[Analyses, Advice] = {}
        self._derived: dict[str, pd.DataFrame | None] = {}

    @cached_property
    def info(self) -> Info:
        info = self.source.info()
        if info.steps is not None:
            return info
        return replace(info, steps=count_steps(self.source.table("step_trace")) or count_steps(self.quick("kernels")))

    def find(self, name: str) -> pd.DataFrame | None:
        table = self.source.table(name)
        if table is not None and (len(table) or name not in ("step_trace", "op_statistic")):
            return table
        if name not in self._derived:
            self._derived[name] = self._derive(name)
        return table if self._derived[name] is None else self._derived[name]

    def quick(self, name: str) -> pd.DataFrame | None:
        """The table, unless it would mean waiting for a large trace."""
        return None if self.source.is_slow(name) else self.find(name)

    def need(self, name: str) -> pd.DataFrame:
        """``clock`` stands for the counters, of which only the clock frequency need be there."""
        table, name = (self.source.sketch("counters"), "counters") if name == "clock" else (self.find(name), name)
        if table is None:
            raise MissingDataError(f"{self.source.info().path} holds no {TABLES[name].holds}. {TABLES[name].remedy}")
        return table

    def need_quickly(self, name: str) -> pd.DataFrame:
        if self.source.is_slow("counters" if name == "clock" else name):
            raise MissingDataError(f"{name} needs the trace, which is large and has not been read.")
        return self.need(name)

    def analyses(self, *, quick: bool = False) -> Analyses:
        """The analyses. With `quick` they do without a large trace that has not been read."""
        quick = quick and self.source.is_slow("events")
        if quick not in self._analyses:
            table = self.need_quickly if quick else self.need
            self._analyses[quick] = Analyses(self.info, table, partial(self.source.gaps, quick=quick))
        return self._analyses[quick]

    def advice(self, *, quick: bool) -> Advice:
        analyses = self.analyses(quick=quick)
        if analyses not in self._advice:
            self._advice[analyses] = Advice(analyses)
        return self._advice[analyses]

    def hotspots_per_step(self, by: str, top: int | None = None) -> pd.DataFrame:
        kernels = None if self.quick("kernels") is None else self.analyses().attributed(by)
        statistic = self.need("op_statistic") if kernels is None else None
        return hotspots_per_step(kernels, statistic, kernel_steps(self.info, kernels), by, top)

    def hotspots(self, by: str, top: int | None, only: KernelFilter) -> pd.DataFrame:
        """From the kernels, or else from the vendor's statistics."""
        wanted = kernel_columns(by, only)
        kernels = self.source.columns("kernels", wanted) if wanted and not self.source.is_slow("kernels") else None
        if kernels is not None:
            return hotspots(kernels, by, top, only)
        statistic = (
            self.source.table("op_statistic") if self.quick("kernels") is None and only == KernelFilter() else None
        )
        if statistic is not None:
            return hotspots_from_statistic(statistic, by, top)
        return hotspots(self.analyses().attributed(by), by, top, only)

    def _derive(self, name: str) -> pd.DataFrame | None:
        if name in ("operators", "api_statistic"):
            if (events := self.find("events")) is None:
                return None
            if name == "api_statistic":
                return derive_api_statistic(events)
            launches = None
            with suppress(MissingDataError):  # Device times are then unknown.
                launches = None if self.info.backend == "cpu" else self.find("launches")
            return derive_operators(events, self.find("kernels"), launches)
        derive = _FROM_KERNELS.get(name)
        return None if derive is None or (kernels := self.find("kernels")) is None else derive(kernels)


def _collectives(kernels: pd.DataFrame) -> pd.DataFrame:
    rows = kernels[kernels["kind"] == "communication"]
    names = rows["collective"].fillna(rows["name"]) if "collective" in rows else rows["name"]
    table = rows.filter(["step", "name", "group", "start_ns", "duration_us"])
    return conform("collectives", table.assign(type=map_distinct(names, collective_type)))


def _no_links(kernels: pd.DataFrame) -> pd.DataFrame | None:
    """Without communication there is known to be no traffic."""
    return None if (kernels["kind"] == "communication").any() else conform("links")


_FROM_KERNELS = {
    "op_statistic": derive_op_statistic,
    "step_trace": derive_step_trace,
    "collectives": _collectives,
    "links": _no_links,
}
