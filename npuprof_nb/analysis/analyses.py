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
from npuprof_nb.analysis.steps import summary
from npuprof_nb.analysis.steps.coverage import NO_KERNELS
from npuprof_nb.analysis.steps.gaps import HostTrace, explain, find_gaps
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.access import TableHolder
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import require_start_times


class Analyses:
    """The analyses of one profile. Each raises MissingDataError if the profile lacks a table that it needs.

    The tables that its properties hold are shared, and must not be changed.
    """

    def __init__(self, info: Info, tables: TableHolder) -> None:
        self.info = info
        self.backend = traits_of(info.backend)
        self.table = tables.table
        self._efficiency: dict[Peak, pd.DataFrame] = {}

    @property
    def kernels(self) -> pd.DataFrame:
        """All kernels, collectives and copies that ran on the device."""
        return self.table("kernels")

    @cached_property
    def split(self) -> summary.Split:
        """The mean step's computing, exposed communication and free time."""
        split = summary.split_per_step(self.table("step_trace"), self.info.steps)
        if split is None:
            raise MissingDataError(f"This profile has no step with any time in it. {NO_KERNELS}")
        return split

    @cached_property
    def divisor(self) -> int:
        """The number that turns a total for the capture into a figure per step and device."""
        return (self.info.steps or 1) * summary.count_devices(self.table("step_trace"))

    @cached_property
    def step_kernels(self) -> pd.DataFrame:
        """The compute kernels that per-step figures cover. The name stands in where the type is unknown."""
        kernels = self.kernels.filter([*TABLES["kernels"].columns, "block_dim"])
        compute = kernels[(kernels["kind"] == "compute") & summary.is_in_steps(kernels)]
        return compute.assign(type=compute["type"].fillna(compute["name"]))

    @cached_property
    def event_descriptions(self) -> pd.DataFrame:
        """For each host event, its operator, module and line. `attribution.describe_events` lists the columns."""
        return attribution.describe_events(self.table("events"))

    @cached_property
    def launched(self) -> pd.DataFrame:
        """For each kernel, who launched it: the columns of `event_descriptions`, and the launching `event`."""
        return attribution.of_kernels(self.event_descriptions, self.table("launches"), self.kernels)

    @cached_property
    def launched_if_known(self) -> pd.DataFrame | None:
        """The same as `launched`, or None where the host's trace is missing or cannot be read."""
        try:
            return self.launched
        except NpuprofError:
            return None

    def module_events(self) -> pd.DataFrame:
        """Return all host events, or raise MissingDataError if none of them is a module's range."""
        with suppress(MissingDataError):
            events = self.table("events")
            if (events["kind"] == "module").any():
                return events
        raise MissingDataError(
            "This profile has no module ranges. Capture with --modules, or with --level L2. "
            "A replayed or compiled graph hides them."
        )

    def modules(self, *, instances: bool = False, only_steps: bool = False) -> pd.DataFrame:
        """Return the compute time by module. With `only_steps`, only of the kernels that per-step figures cover."""
        events = self.module_events()
        kernels = self.step_kernels if only_steps else self.kernels
        return module_times(events, kernels, self.launched.loc[kernels.index], instances=instances)

    def attributed(self, by: object) -> pd.DataFrame:
        """Return the kernels, with the column `by` added where that comes from the host."""
        column = str(by).lower()
        if column not in ("module", "source"):
            return self.kernels
        if column == "module":
            self.module_events()  # It raises an error that says how to record modules.
        return self.kernels.assign(**{column: self.launched[column]})

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """Each idle gap with its cause, operator and source, and `after_type`, the type of the kernel it follows."""
        given = self.table("gaps", missing_ok=True)
        if given is not None:
            return given
        host = self._host_trace()
        kernels = self.kernels
        explained = explain(find_gaps(kernels), kernels, host, on_cpu=not self.backend.has_device)
        after_type = kernels["type"].array.take(explained["before"].to_numpy())
        return explained.assign(after_type=after_type).drop(columns=["before", "after"])

    def _host_trace(self) -> HostTrace | None:
        launched = self.launched_if_known
        if launched is None:
            return None
        return HostTrace(self.table("events"), self.event_descriptions, launched["event"])

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """The collectives, with the `exposed_us` that no compute kernel covers. That is NaN without the kernels."""
        collectives = self.table("collectives")
        try:
            return collectives.assign(exposed_us=exposed_us(self.kernels, collectives))
        except MissingDataError:
            return collectives.assign(exposed_us=float("nan"))

    @cached_property
    def memory(self) -> pd.DataFrame:
        """The framework's allocated and reserved memory over time, on the device where it peaks highest."""
        return allocations.usage(self.table("memory"))

    def efficiency(self, peak: Peak) -> pd.DataFrame:
        """Return the bound and the rates of each kernel type and shape, as a copy that the caller may change.

        The table is worked out once for each peak.
        """
        if peak not in self._efficiency:
            kernels = self.kernels
            # CANN records each kernel's own shapes. Elsewhere they are those of the operator that launched it.
            launched = None if self.backend.runs_on_cann else self.launched_if_known
            self._efficiency[peak] = efficiency(kernels, launched, peak)
        return self._efficiency[peak].copy()

    def timeline_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the events, kernels and launches for a timeline. Those that were not recorded are empty."""
        events = self._table_or_empty("events")
        kernels = self._table_or_empty("kernels")
        launches = self._table_or_empty("launches")
        if events.empty and kernels.empty:
            raise MissingDataError(f"There is nothing to put on a timeline. {TABLES['kernels'].remedy}")
        return events, require_start_times(kernels), launches

    def _table_or_empty(self, name: str) -> pd.DataFrame:
        try:
            return self.table(name)
        except MissingDataError:
            return conform(name)

    def step_starts(self) -> pd.Series:
        """Return when each step began, by its id: on the host, or else on the device."""
        with suppress(MissingDataError):
            on_host = self._step_starts_on_host()
            if len(on_host):
                return on_host
        timed = self.kernels[["step", "start_ns"]].dropna()
        return timed.groupby("step")["start_ns"].min()

    def _step_starts_on_host(self) -> pd.Series:
        """Return the starts of the host's marks, such as ``ProfilerStep#3``, for the steps in the step trace."""
        events = self.table("events")
        steps = self.table("step_trace")["step"].dropna()
        marks = events.loc[events["kind"] == "step", ["name", "start_ns"]]
        ids = marks["name"].str.replace(r".*#", "", regex=True).astype("int64")
        starts = marks["start_ns"].set_axis(ids)
        return starts[starts.index.isin(steps)]
