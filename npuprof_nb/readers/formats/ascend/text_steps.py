"""The step ids of a text export's tables, checked against the marks in its trace. `step_ids` says why."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.formats.ascend import step_ids
from npuprof_nb.readers.source import Source


@dataclass(frozen=True)
class MarkedSteps:
    """The marks of a source that was to record `scheduled` steps. `launchers` finds each kernel's launching event."""

    source: Source
    scheduled: int | None
    trace_is_small: bool
    launchers: Callable[[pd.DataFrame], pd.Series | None]

    def unlisted(self, rows: pd.DataFrame | None) -> pd.DataFrame | None:
        """Return the marks of the steps that a table with step ids lacks, or None if none is known."""
        if rows is None or "step" not in rows:
            return None
        if not step_ids.may_lack_steps(rows["step"], self.scheduled):
            return None
        if self.scheduled is None and not self.trace_is_small:
            return None
        marks = None
        with suppress(ReadError):
            marks = self.source.table("step_marks", missing_ok=True)
        if marks is None:
            return None
        marks = step_ids.unlisted(marks, rows["step"])
        if marks.empty:
            return None
        return marks

    def has_lost_steps(self, rows: pd.DataFrame | None) -> bool:
        """Return whether a table lacks steps that began inside another range. If so, a note says it."""
        marks = self.unlisted(rows)
        if marks is None or not step_ids.any_begins_in_a_range(marks, self.source.table("events")):
            return False
        self.source.note(step_ids.RENUMBERED.rewritten(tr))
        return True

    def renumbered(self, kernels: pd.DataFrame) -> pd.DataFrame:
        """Return the kernels, with the steps that launched them where their own ids leave out such a step.

        Where steps were lost and no launches are known, the kernels get no ids, and their times must tell.
        """
        marks = self.unlisted(kernels)
        if marks is None:
            return kernels
        launchers = self.launchers(kernels)
        if launchers is None or launchers.isna().all():
            if self.has_lost_steps(kernels):
                return kernels.drop(columns="step")
            return kernels
        events = self.source.table("events")
        step = step_ids.of_launches(events, events["start_ns"].reindex(launchers).set_axis(kernels.index))
        if self.has_lost_steps(kernels):
            running_in = host_events.step_at(events, kernels["start_ns"])
            return kernels.assign(step=step.fillna(running_in.where(launchers.isna())))
        if not marks["step"].isin(step.dropna().unique()).any():
            return kernels
        self.source.note(step_ids.RENUMBERED.rewritten(tr))
        return kernels.assign(step=step.fillna(kernels["step"]))
