"""The analyses of one profile, each made once from its tables."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.device.communication import exposed_us
from npuprof_nb.analysis.device.efficiency import Peak, efficiency
from npuprof_nb.analysis.host import attribution
from npuprof_nb.analysis.host.modules import module_times
from npuprof_nb.analysis.memory import allocations
from npuprof_nb.analysis.steps import gaps, summary
from npuprof_nb.analysis.steps.coverage import NO_KERNELS
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.access import TableHolder
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import need_times


class Analyses:
    """The analyses of one profile. Each raises MissingDataError if the profile lacks a table that it needs."""

    def __init__(self, info: Info, tables: TableHolder) -> None:
        self.info = info
        self.backend = traits_of(info.backend)
        self.table = tables.table

    @property
    def kernels(self) -> pd.DataFrame:
        return self.table("kernels")

    @cached_property
    def split(self) -> summary.Split:
        split = summary.split_per_step(self.table("step_trace"), self.info.steps)
        if split is None:
            raise MissingDataError(f"This profile has no step with any time in it. {NO_KERNELS}")
        return split

    @cached_property
    def divisor(self) -> int:
        """From a total for the capture to a figure per step and device."""
        return (self.info.steps or 1) * summary.count_devices(self.table("step_trace"))

    @cached_property
    def stepped(self) -> pd.DataFrame:
        """The compute kernels that per-step figures cover."""
        kernels = self.kernels.filter([*TABLES["kernels"].columns, "block_dim"])
        rows = kernels[(kernels["kind"] == "compute") & (kernels["step"].notna() | kernels["step"].isna().all())]
        return rows.assign(type=rows["type"].fillna(rows["name"]))

    @cached_property
    def described(self) -> pd.DataFrame:
        return attribution.describe_events(self.table("events"))

    @cached_property
    def launched(self) -> pd.DataFrame:
        """For each kernel, who launched it."""
        return attribution.of_kernels(self.described, self.table("launches"), self.kernels)

    @cached_property
    def launched_if_known(self) -> pd.DataFrame | None:
        with suppress(NpuprofError):
            return self.launched
        return None

    def module_events(self) -> pd.DataFrame:
        remedy = "Capture with --modules, or with --level L2. A replayed or compiled graph hides them."
        with suppress(MissingDataError):
            if ((events := self.table("events"))["kind"] == "module").any():
                return events
        raise MissingDataError(f"This profile has no module ranges. {remedy}")

    def modules(self, *, instances: bool = False, stepped: bool = False) -> pd.DataFrame:
        """Compute time by module. With `stepped`, only of the kernels that per-step figures cover."""
        events, kernels = self.module_events(), self.stepped if stepped else self.kernels
        return module_times(events, kernels, self.launched.loc[kernels.index], instances=instances)

    def attributed(self, by: object) -> pd.DataFrame:
        """The kernels, with the column `by` where that comes from the host."""
        by = str(by).lower()
        if by == "module":
            self.module_events()
        return self.kernels.assign(**{by: self.launched[by]}) if by in ("module", "source") else self.kernels

    @cached_property
    def gaps(self) -> pd.DataFrame:
        if (given := self.table("gaps", missing_ok=True)) is not None:
            return given
        launched = self.launched_if_known
        host = None if launched is None else (self.table("events"), self.described, launched["event"])
        found = gaps.explain(gaps.find_gaps(self.kernels), self.kernels, host, on_cpu=not self.backend.has_device)
        return found.assign(after_type=self.kernels["type"].array.take(found["before"].to_numpy())).drop(
            columns=["before", "after"]
        )

    @cached_property
    def collectives(self) -> pd.DataFrame:
        rows = self.table("collectives")
        with suppress(MissingDataError):
            return rows.assign(exposed_us=exposed_us(self.kernels, rows))
        return rows.assign(exposed_us=float("nan"))

    @cached_property
    def memory(self) -> pd.DataFrame:
        return allocations.usage(self.table("memory"))

    def efficiency(self, peak: Peak) -> pd.DataFrame:
        return efficiency(self.kernels, None if self.backend.runs_on_cann else self.launched_if_known, peak)

    def timed(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The events, kernels and launches for a timeline. Those that were not recorded are empty."""
        tables = {name: conform(name) for name in ("events", "kernels", "launches")}
        for name in tables:
            with suppress(MissingDataError):
                tables[name] = self.table(name)
        if tables["events"].empty and tables["kernels"].empty:
            raise MissingDataError(f"There is nothing to put on a timeline. {TABLES['kernels'].remedy}")
        return tables["events"], need_times(tables["kernels"]), tables["launches"]

    def step_starts(self) -> pd.Series:
        """When each step began: on the host, or else on the device."""
        with suppress(MissingDataError):
            events, steps = self.table("events"), self.table("step_trace")["step"].dropna()
            marks = events.loc[events["kind"] == "step", ["name", "start_ns"]]
            starts = marks["start_ns"].set_axis(marks["name"].str.replace(r".*#", "", regex=True).astype("int64"))
            if starts.index.isin(steps).any():
                return starts[starts.index.isin(steps)]
        return self.kernels[["step", "start_ns"]].dropna().groupby("step")["start_ns"].min()
