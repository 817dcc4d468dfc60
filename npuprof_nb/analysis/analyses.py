"""The analyses of one profile, each made once from its tables."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Literal, Protocol

import pandas as pd

from npuprof_nb.analysis.device.communication import exposed_us
from npuprof_nb.analysis.device.efficiency import efficiency
from npuprof_nb.analysis.device.implied_work import implied_work
from npuprof_nb.analysis.device.peak import Peak, peak_of, with_chip, with_counters, with_measured
from npuprof_nb.analysis.host import attribution
from npuprof_nb.analysis.host.modules import module_times
from npuprof_nb.analysis.layers.replays import NO_REPLAY
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.layers.table import Layers
from npuprof_nb.analysis.memory import levels
from npuprof_nb.analysis.serving.annotations import annotated_steps
from npuprof_nb.analysis.serving.steps import described_steps, inferred_steps
from npuprof_nb.analysis.steps import flaws
from npuprof_nb.analysis.steps.coverage import no_kernels
from npuprof_nb.analysis.steps.gaps import HostTrace, idle_gaps
from npuprof_nb.analysis.steps.host import CLOCK_TOLERANCE_US, HostTimes, Launches
from npuprof_nb.analysis.steps.whole import Split, Steps
from npuprof_nb.analysis.steps.work import work_of
from npuprof_nb.errors import MissingDataError, NpuprofError, OptionError
from npuprof_nb.model import needs
from npuprof_nb.model.access import TableHolder
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.chips import stated_tflops
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import Note
from npuprof_nb.model.recordable import require_recordable
from npuprof_nb.model.remedies import remedy, table_remedy
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import require_start_times

# What is remembered of the steps in the means, and not of the whole capture.
_OF_ONE_PHASE = ("basis", "step_kernels", "step_gaps", "step_modules")


class Files(Protocol):
    """What analyses need of a profile's files themselves."""

    def table(self, name: str, *, missing_ok: Literal[True]) -> pd.DataFrame | None:
        """Return a table as the files have it, and never a derived one."""

    def host_step_us(self) -> float | None:
        """Return the mean length of a step on the host, or that of the whole where there are no steps."""

    def notes(self) -> list[Note]:
        """Return what was skipped or repaired in the tables read so far."""


class Analyses:
    """The analyses of one profile. Each raises MissingDataError if the profile lacks a table that it needs.

    `stated` is what the files say of the capture. The tables that its properties hold are shared, and must not be
    changed.
    """

    def __init__(self, stated: Info, tables: TableHolder, files: Files) -> None:
        self.stated = stated
        self.backend = traits_of(stated.backend)
        self.table = tables.table
        self.files = files
        self._tables = tables
        self._steps_in_host_time = 1
        self._efficiency: dict[Peak, pd.DataFrame] = {}
        self._peaks: dict[Peak, Peak] = {}
        self._of_phase: dict[str, Analyses] = {}

    def with_step_count(self, steps: int) -> Analyses:
        """Return the analyses of the same profile, whose files do not say that it ran this many steps."""
        if self.is_selection and self.steps.rows["flaw"].isin([flaws.CUT]).any():
            raise OptionError("A number of steps cannot be given for a selection by range or by time.")
        counted = Analyses(replace(self.stated, steps=steps), self._tables, self.files)
        counted._steps_in_host_time = steps
        return counted

    @cached_property
    def info(self) -> Info:
        """What was captured, with the number of steps that were recorded whole."""
        with suppress(NpuprofError):
            return replace(self.stated, steps=self.steps.recorded or self.stated.steps)
        return self.stated

    def usable(self, name: str) -> pd.DataFrame | None:
        """Return a table, or None if it was not recorded or cannot be read."""
        try:
            return self.table(name, missing_ok=True)
        except NpuprofError:
            return None

    def from_vendor(self, name: str) -> pd.DataFrame | None:
        """Return a table that the files themselves have rows for, or None if they have none or cannot be read."""
        with suppress(NpuprofError):
            table = self.files.table(name, missing_ok=True)
            if table is not None and len(table):
                return table
        return None

    @property
    def kernels(self) -> pd.DataFrame:
        """All kernels, collectives and copies that ran on the device."""
        return self.table("kernels")

    @cached_property
    def work(self) -> pd.DataFrame:
        """The kernels but for copies, in order of time. `work_of` lists the columns."""
        return work_of(self.kernels)

    @cached_property
    def is_selection(self) -> bool:
        """Whether this is a part of a wider profile, which then gave its steps and its gaps."""
        return self.table("steps", missing_ok=True) is not None

    @cached_property
    def steps(self) -> Steps:
        """The whole steps: from the kernels where those have exact times, and else from the vendor's table."""
        if self.is_selection and self._steps_in_host_time == 1:
            return Steps(self.table("steps"), are_counted=self.stated.steps is not None)
        if not self._kernels_are_exact():
            step_trace = self.from_vendor("step_trace")
            if step_trace is not None:
                return Steps.of_step_trace(step_trace, self.stated.steps, self._stated_step_us())
        if self.table("kernels", missing_ok=True) is None:
            self.table("step_trace")  # It raises the error that fits: the table is damaged, or was not recorded.
        return described_steps(self.structure, self.host_times, self.stated)

    @cached_property
    def serving_steps(self) -> Steps:
        """The `steps`, or where each of those is a whole request, the engine's own steps within them."""
        if self.steps.phase is not None or self.steps.are_inferred or not self._kernels_are_exact():
            return self.steps
        inferred = inferred_steps(self.structure, self.host_times, annotated_steps(self.host_times.events))
        if inferred is not None and inferred.serves:
            return inferred
        return self.steps

    @cached_property
    def structure(self) -> Structure:
        """What the order of the kernels shows."""
        return Structure(self.kernels, self.work, self.launches, self.backend)

    @cached_property
    def replayed(self) -> pd.Series:
        """For each kernel, whether it ran in the replay of a graph."""
        return pd.Series(self.structure.replay != NO_REPLAY, index=self.kernels.index)

    @property
    def layers(self) -> Layers:
        """The model's layers in each step. It raises MissingDataError, with the reason, where none repeat."""
        if isinstance(self._layers_or_refusal, str):
            raise MissingDataError(self._layers_or_refusal)
        return self._layers_or_refusal

    @cached_property
    def _layers_or_refusal(self) -> Layers | str:
        try:
            return Layers(self.structure, self.steps)
        except MissingDataError as refusal:
            return str(refusal)

    def in_phase(self, phase: str) -> Analyses:
        """Return the analyses whose figures per step are of one of `Steps.phases`. They share what has been made."""
        if phase == self.steps.phase:
            return self
        if phase not in self._of_phase:
            other = copy(self)
            for name in _OF_ONE_PHASE:
                vars(other).pop(name, None)
            other.steps = replace(self.steps, chosen_phase=phase)
            self._of_phase[phase] = other
        return self._of_phase[phase]

    def _kernels_are_exact(self) -> bool:
        """Return whether there are kernels, and all have the start times with which they were recorded."""
        kernels = self.usable("kernels")
        if kernels is None or kernels.empty or kernels["start_ns"].hasnans:
            return False
        return not any(note.code == "times_imprecise" for note in self.files.notes())

    @cached_property
    def host_times(self) -> HostTimes:
        """What is known of when the host ran the steps."""
        marks = self.usable("step_marks")
        if marks is not None:
            marks = marks.dropna(subset="step").reset_index(drop=True)
        # A capture of the kit's own that counted no step can still have the mark of one that never ended.
        if marks is not None and (marks.empty or (self.stated.level and not self.stated.steps)):
            marks = None
        times = HostTimes(marks, self.usable("events"), self.launches, step_us=self._stated_step_us())
        if marks is not None:
            return times
        if (step_trace := self.from_vendor("step_trace")) is not None:
            preparing_us = step_trace.query("preparing_us >= 0").groupby("step")["preparing_us"].min()
            return replace(times, preparing_us=preparing_us)
        if (blocks := self.from_vendor("operator_memory")) is not None and blocks["allocated_ns"].count():
            return replace(times, first_allocation_ns=int(blocks["allocated_ns"].min()))
        return times

    @property
    def host_step_us(self) -> float | None:
        """The mean time that the host takes over a step, or over the whole capture where it has no steps."""
        if self.basis.are_inferred:
            return None
        if self.stated.level and not self.basis.serves and (recorded_us := self._stated_step_us()):
            return recorded_us
        marks = self.host_times.marks
        if marks is not None and self.basis.has_ids:
            lengths = marks.loc[marks["step"].isin(self.basis.averaged["step"]), "duration_us"]
            if len(lengths):
                return float(lengths.mean())
        return self._stated_step_us()

    def _stated_step_us(self) -> float | None:
        with suppress(NpuprofError):
            if host_us := self.files.host_step_us():
                return host_us / self._steps_in_host_time
        return None

    @cached_property
    def launches(self) -> Launches | None:
        """The host's events with their links to the kernels, or None where either is missing or cannot be read."""
        events, links, kernels = (self.usable(name) for name in ("events", "launches", "kernels"))
        if events is None or links is None or kernels is None:
            return None
        return Launches(events, links, kernels)

    @property
    def split(self) -> Split:
        """The mean step's computing, exposed communication and free time."""
        if self.steps.split is None:
            raise MissingDataError(
                sentences(tr("This profile has no step with any time in it."), no_kernels(self.stated))
            )
        return self.steps.split

    @cached_property
    def basis(self) -> Steps:
        """The steps by which totals are divided. Without a timeline, they are only the kernels' step ids."""
        try:
            return self.steps
        except NpuprofError:
            return Steps.untimed(self.usable("kernels"), self.stated.steps)

    @property
    def divisor(self) -> int:
        """The number that turns a total of what is `in_steps` into a figure per step and device."""
        return self.basis.divisor

    def in_steps(self, rows: pd.DataFrame, time_column: str = "start_ns") -> pd.DataFrame:
        """Return the rows of any table that the figures per step cover."""
        return self.basis.covered(rows, time_column)

    @cached_property
    def step_kernels(self) -> pd.DataFrame:
        """The compute kernels that per-step figures cover. The name stands in where the type is unknown."""
        kernels = self.kernels.filter([*TABLES["kernels"].columns, "block_dim"])
        compute = kernels[(kernels["kind"] == "compute") & self.basis.covers(kernels)]
        return compute.assign(type=compute["type"].fillna(compute["name"]), step=self.basis.step_of(compute))

    @cached_property
    def event_attribution(self) -> attribution.Attribution:
        """To which call of a module and which phase each host event belongs."""
        return attribution.Attribution(self.table("events"))

    @cached_property
    def event_descriptions(self) -> pd.DataFrame:
        """For each host event, its operator, module and line. `attribution.describe_events` lists the columns."""
        return attribution.describe_events(self.event_attribution)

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
        require_recordable(self.stated, translatable("modules"))
        with suppress(MissingDataError):
            events = self.table("events")
            if among(events["kind"], ["module"]).any():
                return events
        how = remedy(self.stated, needs.MODULES, tr("Capture with --modules, or with --level L2."))
        raise MissingDataError(
            sentences(tr("This profile has no module ranges."), how, tr("A replayed or compiled graph hides them."))
        )

    def modules(self, *, instances: bool = False, only_steps: bool = False) -> pd.DataFrame:
        """Return the compute time by module. With `only_steps`, only of the kernels that per-step figures cover."""
        self.module_events()
        kernels = self.step_kernels if only_steps else self.kernels
        return module_times(self.event_attribution, kernels, self.table("launches"), instances=instances)

    @cached_property
    def step_modules(self) -> pd.DataFrame:
        """The `modules` of the kernels that per-step figures cover."""
        return self.modules(only_steps=True)

    def attributed(self, by: object) -> pd.DataFrame:
        """Return the kernels, with the column `by` added where that comes from the host."""
        column = by.lower() if isinstance(by, str) else None
        if column not in ("module", "source", "phase"):
            return self.kernels
        if column == "module":
            self.module_events()  # It raises an error that says how to record modules.
        elif column == "source":
            require_recordable(self.stated, translatable("call stacks"))
        return self.kernels.assign(**{column: self.launched[column]})

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """Each idle gap with its cause, operator and source, and `after_type`, the type of the kernel it follows."""
        if self.is_selection and self._steps_in_host_time == 1:
            return self.table("gaps")
        on_cpu = not self.backend.has_device
        return idle_gaps(self.kernels, self.work, self.steps.rows, self.host_trace(), on_cpu=on_cpu)

    @cached_property
    def step_gaps(self) -> pd.DataFrame:
        """The gaps that per-step figures cover."""
        return self.in_steps(self.gaps)

    def host_trace(self) -> HostTrace | None:
        """Return what the host did, unless its clock is too far from the device's to tell the cause of a gap."""
        if self.launches is None or self.launches.clock_lead_us > CLOCK_TOLERANCE_US:
            return None
        return HostTrace(self.launches, self.event_descriptions)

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
        return levels.usage(self.table("memory"))

    def efficiency(self, peak: Peak) -> pd.DataFrame:
        """Return the bound and the rates of each kernel type and shape, as a copy that the caller may change.

        The table is worked out once for each peak.
        """
        require_recordable(self.stated, translatable("shapes or counters"))
        if peak not in self._efficiency:
            self._efficiency[peak] = efficiency(self.kernels, self.implied_work, self.peak(peak), self.stated)
        return self._efficiency[peak].copy()

    def peak(self, named: Peak | None = None) -> Peak:
        """Return the peak rates of `peak_of`, with all that the profile tells of its chip besides the name."""
        named = named or peak_of(self.stated.device, None, None)
        if named not in self._peaks:
            peak = with_measured(named, stated_tflops(self.stated.metadata))
            if (kernels := self.usable("kernels")) is not None:
                peak = with_counters(peak, kernels)
            if peak.chip.gb_s_by_memory:
                with suppress(NpuprofError):
                    reserved_bytes = self.memory["reserved_bytes"].astype("float64").max()
                    peak = with_chip(peak, peak.chip.with_memory(reserved_bytes))
            self._peaks[named] = peak
        return self._peaks[named]

    @cached_property
    def implied_work(self) -> pd.DataFrame:
        """For each compute kernel, the work that its shapes imply. `implied_work` lists the columns."""
        has_shapes = self.kernels["input_shapes"].notna().any()
        return implied_work(self.kernels, self.shapes_launched if has_shapes else None)

    @property
    def shapes_launched(self) -> pd.DataFrame | None:
        """`launched`, where a kernel's shapes are those of its operator. CANN records each kernel's own."""
        if self.backend.runs_on_cann:
            return None
        return self.launched_if_known

    def timeline_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the events, kernels and launches for a timeline. Those that were not recorded are empty."""
        events = self._table_or_empty("events")
        kernels = self._table_or_empty("kernels")
        launches = self._table_or_empty("launches")
        if events.empty and kernels.empty:
            is_snapshot = self.stated.format == SNAPSHOT_FORMAT
            how = no_kernels(self.stated) if is_snapshot else table_remedy(self.stated, "kernels")
            raise MissingDataError(sentences(tr("There is nothing to put on a timeline."), how))
        return events, require_start_times(kernels), launches

    def _table_or_empty(self, name: str) -> pd.DataFrame:
        try:
            return self.table(name)
        except MissingDataError:
            return conform(name)

    def step_starts(self) -> pd.Series:
        """Return when each step began, by its id: on the host, or else on the device."""
        if self.basis.are_inferred:
            return self.basis.rows.groupby("step")["start_ns"].min()
        marks = self.usable("step_marks")
        if marks is not None:
            starts = marks[marks["step"].isin(self.basis.rows["step"].dropna())].groupby("step")["start_ns"].min()
            if len(starts):
                return starts
        timed = self.kernels[["step", "start_ns"]].dropna()
        return timed.groupby("step")["start_ns"].min()
