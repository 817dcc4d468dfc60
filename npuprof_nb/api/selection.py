"""Some steps or one device of a profile, as a source of its own. The table registry says how each table narrows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.steps import narrowing
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import WITHOUT_HOST, Part
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.source import Source

_MOST_IDS_LISTED = 20
# These come from the wider profile's analyses, since a step's own rows do not show where it begins and ends.
_WORKED_OUT = ("steps", "gaps")


class Selection(Source):
    """Some steps or one device of a wider profile. Totals for the whole of it are left to be derived anew."""

    def __init__(self, whole: Results, steps: list[int] | None, device: int | None) -> None:
        super().__init__()
        self._whole = whole
        self._steps = steps
        self._device = None
        self._narrowed: set[str] = set()  # Which of "steps" and "devices" are filtered
        self._kept_rows: dict[str, pd.Series] = {}

        listing = whole.analyses(quick=True).basis.rows
        if steps is not None:
            _check_ids(listing["step"], steps, "step", "Capture with --level L1, and call prof.step().")
            self._narrowed.add("steps")
        if device is not None:
            _check_ids(listing["device"], [device], "device", "It is of one device only.")
            # A lone device is not filtered, since ROCm numbers it differently in its kernels and its memory events.
            if listing["device"].nunique() > 1:
                self._device = device
                self._narrowed.add("devices")

    def info(self) -> Info:
        """Return the wider profile's Info, with the number of steps that were selected."""
        if self._steps is None:
            return self._whole.info
        return replace(self._whole.info, steps=len(self._steps))

    def recorded(self) -> set[str]:
        """Return what the wider profile recorded."""
        return self._whole.source.recorded()

    def host_step_us(self) -> float | None:
        """Return the wider profile's mean step on the host, which holds only where all steps are kept."""
        if self._steps is None:
            return self._whole.source.host_step_us()
        return None

    def is_slow(self, name: str) -> bool:
        """Return whether reading a table, or the host's events that narrowing it needs, means a wait."""
        needs_step_times = self._steps is not None and TABLES[name].timed_by is not None
        if needs_step_times or name in _WORKED_OUT:
            return self._whole.source.is_slow("events")
        return self._whole.source.is_slow(name)

    def notes(self) -> list[Note]:
        """Return the notes on the wider profile's files, and one if those contradict each other."""
        notes = self._whole.source.notes()
        for problem in self._whole.audit(quick=True).problems:
            if problem.is_damage and problem.detail not in notes:
                text = f"In the profile that this was selected from: {problem.detail}"
                if problem.status == "failed":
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
        table = self._whole.catalog.table(name, missing_ok=True)
        if table is None:
            return None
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
        analyses = self._whole.analyses(quick=quick)
        if name == "gaps":
            table = analyses.gaps
        elif self._device is None:
            table = analyses.steps.rows
        else:
            table = analyses.steps.on_device(self._device).rows
        return table[narrowing.rows_of(table, self._steps, self._device)].reset_index(drop=True)

    def _refuse_unless_derivable(self, name: str) -> None:
        """Raise MissingDataError if the files have totals that can be neither narrowed nor derived anew."""
        derivation = TABLES[name].derivation
        if derivation and derivation.is_general and self.table(derivation.basis, missing_ok=True) is not None:
            return
        if self._whole.catalog.table(name, missing_ok=True) is not None:
            raise MissingDataError(f"The files give {name} only for the whole capture. Ask the Profile before select.")

    def _kept(self, name: str) -> pd.Series:
        """Return which rows of a table belong to the selection."""
        if name not in self._kept_rows:
            table = self._whole.catalog.table(name)
            timed_by = TABLES[name].timed_by
            if "step" in table:  # A row without an id belongs to the step in which it ran.
                table = table.assign(step=self._whole.analyses(quick=True).basis.step_of(table))
            keep = narrowing.rows_of(table, self._steps, self._device)
            if self._steps is not None and timed_by is not None:
                keep &= self._during_the_steps(name, table, *timed_by)
            self._kept_rows[name] = keep
        return self._kept_rows[name]

    def _during_the_steps(self, name: str, table: pd.DataFrame, start_column: str, end_column: str) -> pd.Series:
        """Return which rows overlap the steps in time, such as the allocations alive in them."""
        start = table[start_column]
        end = table[end_column]
        if end_column == "duration_us":
            end = narrowing.end_ns(table)
        if len(table) and start.isna().all() and end.isna().all():
            raise MissingDataError(f"{name} cannot be narrowed to steps without its times. Load the original file.")
        return narrowing.touches(self._step_spans, start, end)

    @cached_property
    def _step_spans(self) -> pd.DataFrame:
        """When each of the selected steps began and ended."""
        assert self._steps is not None
        marks = self._whole.catalog.table("step_marks", missing_ok=True)
        kernels = self._whole.catalog.table("kernels", missing_ok=True)
        spans = narrowing.step_spans(self._steps, marks, kernels)
        if spans.empty:
            raise MissingDataError(
                "When these steps ran is unknown: that needs the trace, or kernels with exact start times."
            )
        return spans


def _check_ids(column: pd.Series, asked: list[int], what: str, remedy: str) -> None:
    """Refuse step or device ids that the profile does not have."""
    present = sorted(column.dropna().unique().tolist())
    if not present:
        raise MissingDataError(f"This profile has no {what} ids. {remedy}")
    absent = sorted(set(asked) - set(present))
    if not absent:
        return
    listed = ", ".join(map(str, present))
    if len(present) > _MOST_IDS_LISTED:
        listed = f"{present[0]} to {present[-1]}"
    raise OptionError(f"This profile has no {what} {absent[0]}. Its {what}s are {listed}.")
