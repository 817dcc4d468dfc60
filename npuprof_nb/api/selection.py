"""A part of a profile, as a source of its own. The table registry says how each table narrows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.range_calls import with_queued_ranges_whole
from npuprof_nb.analysis.steps import cutting, flaws, narrowing
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.api.choice import Choice
from npuprof_nb.api.results import Results
from npuprof_nb.api.snapshot_selection import SnapshotSelection
from npuprof_nb.api.wider import SelectedEvents, Wider
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import received
from npuprof_nb.model.columns import Flags
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.language import ENGLISH, sentences, speaking, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import WITHOUT_HOST, Part
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.tables import MEMORY_TABLES, TABLES, conform
from npuprof_nb.readers.source import Source

# These come from the wider profile's analyses, since a step's own rows do not show where it begins and ends.
_WORKED_OUT = ("steps", "gaps")


def selected(whole: Results, choice: Choice) -> Source:
    """Return the chosen part of a profile."""
    if whole.source.info().format == SNAPSHOT_FORMAT:
        return SnapshotSelection(whole.source, choice)
    return Selection(whole, choice)


class Selection(Source):
    """A part of a wider profile. Totals for the whole of it are left to be derived anew."""

    def __init__(self, whole: Results, choice: Choice) -> None:
        super().__init__()
        self._whole = whole
        self._wider = Wider(whole)
        self._choice = choice
        self._kept_rows: dict[str, Flags] = {}

        # Inferred steps can get other ids once a large trace is read, so those that were chosen from are kept.
        basis = self._basis = self._wider.basis(quick=not choice.cuts_steps)
        self._chosen = choice.rows_of(basis.rows, whole.catalog.info)
        # A lone device is not filtered, since ROCm numbers it differently in its kernels and its memory events.
        self._device = choice.device if basis.rows["device"].nunique() > 1 else None
        self._cut = self._cut_steps() if choice.cuts_steps else None

        self._narrowed: set[str] = set()  # Which of "steps" and "devices" are filtered
        if choice.names_steps or choice.cuts_steps:
            self._narrowed.add("steps")
        if self._device is not None:
            self._narrowed.add("devices")

    def _cut_steps(self) -> cutting.Cut:
        analyses, choice = self._whole.analyses(), self._choice
        part = cutting.everything(analyses) if choice.range is None else cutting.in_range(analyses, choice.range)
        if choice.has_times:
            part = cutting.in_time(analyses, part, choice.start_us, choice.end_us)
        only = self._chosen if choice.names_steps else None
        cut = cutting.cut(analyses, self._rows_on_the_device(self._basis), part, only=only)
        if cut is None:
            among = " in the chosen steps" if choice.names_steps else ""
            with speaking(ENGLISH):
                raise OptionError(f"Nothing is left: {choice.part} has neither a kernel nor free time{among}.")
        return cut

    def _rows_on_the_device(self, steps: Steps) -> pd.DataFrame:
        if self._device is None:
            return steps.rows
        return steps.on_device(self._device).rows

    @property
    def _steps(self) -> pd.DataFrame:
        """The rows of the steps that are kept, whole or in part."""
        if self._cut is None:
            return self._chosen
        return self._cut.steps

    def info(self) -> Info:
        """Return the wider profile's Info, with the number of steps that were selected."""
        if "steps" not in self._narrowed:
            return self._whole.info
        return replace(self._whole.catalog.info, steps=self._steps["step"].nunique() or None)

    def recorded(self) -> set[str]:
        """Return what the wider profile recorded."""
        return self._whole.source.recorded()

    def host_step_us(self) -> float | None:
        """Return the wider profile's mean step on the host, which holds only where all steps are kept."""
        if "steps" in self._narrowed:
            return None
        return self._whole.source.host_step_us()

    def is_slow(self, name: str) -> bool:
        """Return whether reading a table, or the host's events that narrowing it needs, means a wait."""
        needs_step_times = "steps" in self._narrowed and TABLES[name].timed_by is not None
        if needs_step_times or name in _WORKED_OUT:
            return self._whole.source.is_slow("events")
        return self._whole.source.is_slow(name)

    def notes(self) -> list[Note]:
        """Return the notes on the wider profile's files, one if those contradict each other, and one on a cut."""
        notes = self._whole.source.notes()
        damage = self._wider.damage()
        if self._cut is not None and self._cut.is_cut.any():
            text = tr(
                "This is only {part} of a wider profile. "
                "Where a step is not complete, its figures cover only the part that was selected.",
                part=self._choice.part,
            )
            notes = [Note("part_of_steps", text), *notes]
        for words, spoils_the_split in damage:
            if words not in notes:
                text = tr("In the profile that this was selected from: {problem}", problem=words)
                if spoils_the_split:
                    return [*notes, Note("wider_profile_spoilt", text)]
                return [*notes, Note("wider_profile_damaged", text)]
        return notes

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read a part of a table. Steps and gaps have a cheaper form, which does not wait for the host's events."""
        if name in _WORKED_OUT and part == WITHOUT_HOST:
            return self._worked_out(name, quick=True)
        return super().read_part(name, part)

    def read(self, name: str) -> pd.DataFrame | None:
        """Return the selected rows of a table, or None where it is absent or must be derived anew."""
        if name in _WORKED_OUT:
            return self._worked_out(name, quick=False)
        entry = TABLES[name]
        if self._narrowed.intersection(entry.totals_over):
            if not entry.is_public:
                return None
            self._refuse_unless_derivable(name)
            return None
        if name == "events" and self._events_read_alone is not None:
            return self._events_read_alone.table
        if name in MEMORY_TABLES:  # What only a snapshot gives covers all steps, and is derived anew for a device.
            table = self._whole.source.table(name, missing_ok=True)
        else:
            table = self._wider.table(name)
        if table is None:
            return None
        if "steps" in self._narrowed and "step" in table and name not in ("kernels", "collectives"):
            return self._of_whole_steps(name, table)
        if name == "events":
            table = table.assign(parent=narrowing.kept_parents(table, self._kept(name)))
        if "step" in table and (self._basis.are_inferred or self._cut is not None):
            table = self._with_step_ids(table)
        rows = table[self._kept(name)]
        renumbered = {
            column: narrowing.renumbered(rows[column], self._kept(other)) for column, other in entry.references.items()
        }
        rows = rows.assign(**renumbered)
        if entry.is_link:
            return rows.dropna(subset=list(renumbered))
        return rows

    def _worked_out(self, name: str, *, quick: bool) -> pd.DataFrame:
        """Return the selected rows of the wider profile's steps or gaps."""
        if self._cut is not None:
            return self._cut.steps if name == "steps" else self._cut.gaps
        rows = self._rows_on_the_device(self._basis if self._basis.are_inferred else self._wider.steps(quick=quick))
        if self._choice.names_steps:
            rows = rows[narrowing.in_steps(rows, self._chosen)]
        if name == "steps":
            return rows.reset_index(drop=True)
        gaps = self._wider.gaps(quick=quick)
        if self._basis.are_inferred:
            return cutting.gaps_of_steps(gaps, rows)
        keep = narrowing.on_device(gaps, self._device)
        if self._choice.names_steps:
            keep = keep & narrowing.in_steps(gaps, self._chosen)
        return gaps[keep].reset_index(drop=True)

    def _refuse_unless_derivable(self, name: str) -> None:
        """Raise MissingDataError if the files have totals that can be neither narrowed nor derived anew."""
        derivation = TABLES[name].derivation
        if derivation and derivation.is_general and self.table(derivation.basis, missing_ok=True) is not None:
            return
        if self._whole.catalog.table(name, missing_ok=True) is not None:
            raise MissingDataError(
                tr("The files give {table} only for the whole capture. Ask the Profile before select.", table=name)
            )

    def _of_whole_steps(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Return the selected rows of a table in which a row stands for all of a step."""
        if name == "step_trace" and self._steps["step"].isna().all():
            return self._steps.filter(TABLES[name].columns)
        whole_steps = self._chosen if self._cut is None else self._cut.steps[~self._cut.is_cut]
        whole_steps = whole_steps[~whole_steps["flaw"].isin([flaws.CUT])]  # The wider profile can be cut too.
        if self._basis.are_inferred and name == "step_trace":
            table = conform(name, derive_step_trace(self._with_step_ids(self._whole.catalog.table("kernels"))))
        elif self._basis.are_inferred:  # The files' ids, if they have any, are not those of the steps.
            whole_steps = whole_steps.iloc[:0]
        if whole_steps.empty and len(table) and TABLES[name].is_public:
            raise MissingDataError(
                tr("{table} cannot be cut to this selection. Ask the Profile before select.", table=name)
            )
        return table[narrowing.in_steps(table, whole_steps) & narrowing.on_device(table, self._device)]

    def _with_step_ids(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table in which a row without an id has that of the step in which it ran."""
        return table.assign(step=self._basis.step_of(table))

    def _kept(self, name: str) -> Flags:
        """Return which rows of a table belong to the selection."""
        if name == "events" and self._events_read_alone is not None:
            return self._events_read_alone.is_kept
        if name not in self._kept_rows:
            table = self._wider.table(name)
            if table is None:
                return np.zeros(0, bool)
            keep = narrowing.on_device(table, self._device_in(name))
            if "steps" in self._narrowed:
                keep = keep & self._in_the_steps(name, table)
            self._kept_rows[name] = keep
        return self._kept_rows[name]

    def _device_in(self, name: str) -> int | None:
        """Return the device to which a table is narrowed. A snapshot can have more devices than the kernels."""
        if self._device is None and self._choice.device is not None and name in MEMORY_TABLES:
            reserves = self._whole.analyses(quick=True).usable("reserves")
            if reserves is not None and reserves["device"].isin([self._choice.device]).any():
                return self._choice.device
        return self._device

    def _in_the_steps(self, name: str, table: pd.DataFrame) -> Flags:
        """Return which rows of a table belong to the kept steps, or to the kept parts of them."""
        if name == "kernels":
            return self._tasks
        if name == "events":
            return self._events(table)
        if name == "syncs":
            return self._syncs(table)
        if (timed_by := TABLES[name].timed_by) is not None:
            return self._during_the_selection(name, table, *timed_by)
        if "step" not in table:
            return np.ones(len(table), bool)
        if self._cut is None:
            return narrowing.in_steps(self._with_step_ids(table), self._chosen)
        if table["start_ns"].hasnans:
            raise MissingDataError(
                tr("{table} cannot be cut without its times. Ask the Profile before select.", table=name)
            )
        return narrowing.with_their_kernels(table, self._whole.catalog.table("kernels"), self._tasks)

    @cached_property
    def _tasks(self) -> Flags:
        """Which of the wider profile's kernels are kept, before those of other devices go."""
        if self._cut is not None:
            return self._cut.tasks
        return narrowing.in_steps(self._with_step_ids(self._whole.catalog.table("kernels")), self._chosen)

    @cached_property
    def _events_read_alone(self) -> SelectedEvents | None:
        """The events of a few marked steps, where those can be read from the cache without the others."""
        are_few = len(self._chosen) <= len(self._basis.rows) / 2
        if not (self._choice.names_steps and self._cut is None and are_few and len(self._marks)):
            return None
        return self._wider.events_of_steps(self._step_spans, lambda: self._kept("kernels"))

    def _events(self, events: pd.DataFrame) -> Flags:
        """Return which events are kept: those of the selection's time on the host, and all that its kernels need."""
        launches = self._whole.analyses().launches
        if launches is None:
            return self._during_the_selection("events", events, "start_ns", "duration_us")
        began, ended = events["start_ns"], narrowing.end_ns(events)
        is_own, is_foreign = narrowing.by_their_launches(launches, self._tasks)
        keep = np.ones(len(events), bool)
        if self._choice.names_steps and len(self._marks):
            keep &= narrowing.touches(self._step_spans, began, ended)
        elif self._choice.names_steps:
            keep &= is_own | (narrowing.touches(self._step_spans, began, began) & ~is_foreign)
        if self._cut is not None and (window := self._cut.part.window) is not None:
            keep &= narrowing.touches(window, began, ended)
        if self._cut is not None and (calls := self._cut.part.calls) is not None:
            keep &= (narrowing.touches(calls, began, began) & ~is_foreign) | events.index.isin(calls.index)
        keep = narrowing.with_their_causes(events, keep, launches.event_of_kernel[self._kept("kernels")])
        return with_queued_ranges_whole(self._whole.analyses(), keep)

    def _syncs(self, syncs: pd.DataFrame) -> Flags:
        """Return which waits are kept. Each goes with the kernel that it holds, else with its call or its time."""
        holds_a_kernel, has_a_call = (syncs[column].notna().to_numpy(bool) for column in ("held_kernel", "event"))
        keep = narrowing.refers_to_kept(syncs["event"], self._kept("events"))
        if not (holds_a_kernel | has_a_call).all():
            keep = np.where(has_a_call, keep, self._during_the_selection("syncs", syncs, "start_ns", "duration_us"))
        return np.where(holds_a_kernel, narrowing.refers_to_kept(syncs["held_kernel"], self._kept("kernels")), keep)

    def _during_the_selection(self, name: str, table: pd.DataFrame, start_column: str, end_column: str) -> Flags:
        """Return which rows overlap the selection's time on the host, such as the allocations alive in it."""
        start = table[start_column]
        end = table[end_column]
        if end_column == "duration_us":
            end = narrowing.end_ns(table)
        if len(table) and start.isna().all() and end.isna().all():
            text = tr("{table} cannot be narrowed to steps without its times.", table=name)
            how = own_or_asked(self._whole.catalog.info, tr("Load the original file."), received.ORIGINALS)
            raise MissingDataError(sentences(text, how))
        all_spans = [self._step_spans] if self._choice.names_steps else []
        if self._cut is not None:
            all_spans += [spans for spans in (self._cut.part.window, self._cut.part.calls) if spans is not None]
        return np.logical_and.reduce([narrowing.touches(spans, start, end) for spans in all_spans])

    @cached_property
    def _marks(self) -> pd.DataFrame:
        """The host's marks of the chosen steps."""
        marks = self._wider.table("step_marks")
        if marks is None or self._basis.are_inferred:
            return conform("step_marks")
        return marks[marks["step"].isin(self._chosen["step"])]

    @cached_property
    def _step_spans(self) -> pd.DataFrame:
        """When the host began and ended each of the chosen steps."""
        if len(self._marks):
            return narrowing.marked_spans(self._marks)
        kernels = self._whole.catalog.table("kernels", missing_ok=True)
        kernels = conform("kernels") if kernels is None else self._with_step_ids(kernels)
        spans = narrowing.unmarked_spans(self._basis.rows, kernels, self._whole.analyses().launches)
        spans = spans[spans.index.isin(self._chosen["step"])]
        if spans.empty:
            raise MissingDataError(
                tr("When these steps ran is unknown: that needs the trace, or kernels with exact start times.")
            )
        return spans
