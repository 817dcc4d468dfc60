"""What a selection needs to know of the whole profile, without reading all of a large trace for it each time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.range_calls import queues_ranges
from npuprof_nb.analysis.steps import narrowing
from npuprof_nb.analysis.steps.host import NO_EVENT, Launches
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.api.results import Results
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags
from npuprof_nb.model.tables import TABLES, conform

# These tables are small, and are derived from all of the host's events.
_DERIVED_FROM_EVENTS = ("syncs", "step_marks")


@dataclass(frozen=True)
class SelectedEvents:
    """The events of a selection as a `table` of their own, and for each event of the whole, whether it `is_kept`."""

    table: pd.DataFrame
    is_kept: Flags


class Wider:
    """The profile that is selected from. `quick` is as in `Results.analyses`."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def basis(self, *, quick: bool) -> Steps:
        """Return the steps by which totals are divided."""
        return self._steps("basis", quick, lambda analyses: analyses.basis)

    def steps(self, *, quick: bool) -> Steps:
        """Return the whole steps."""
        return self._steps("steps", quick, lambda analyses: analyses.steps)

    def gaps(self, *, quick: bool) -> pd.DataFrame:
        """Return the idle gaps."""
        gaps, _ = self._kept("gaps", quick, lambda analyses: (analyses.gaps, {}))
        return gaps

    def damage(self) -> list[tuple[str, bool]]:
        """Return the words for each damage that the quick audit finds, and whether that spoils the split."""

        def audited(_: Analyses) -> tuple[None, dict[str, Any]]:
            found = [problem for problem in self._results.audit(quick=True).problems if problem.is_damage]
            return None, {"damage": [(problem.detail, problem.status == "failed") for problem in found]}

        _, facts = self._kept("damage", True, audited)
        return [(words, spoils) for words, spoils in facts["damage"]]

    def table(self, name: str) -> pd.DataFrame | None:
        """Return a table of the catalog, or None."""
        catalog = self._results.catalog
        if name not in _DERIVED_FROM_EVENTS:
            return catalog.table(name, missing_ok=True)
        table = self._results.kept.table(name, lambda: catalog.table(name, missing_ok=True))
        if table is None:
            return None
        return conform(name, table)

    def events_of_steps(self, spans: pd.DataFrame, kept_kernels: Callable[[], Flags]) -> SelectedEvents | None:
        """Return the events of some marked steps, reading no others, or None where all of them must be read.

        The `spans` are those of the marks. The result is that of the narrowing of the whole table.
        """
        trace = self._results.source.large_trace()
        if trace is None or not trace.is_only_in_the_cache:
            return None
        analyses = self._results.analyses()
        facts = self._results.kept.facts("events", lambda: _facts_of_the_events(analyses))
        links, kernels = analyses.usable("launches"), analyses.usable("kernels")
        if not facts["count"] or facts["queues_ranges"] or links is None or kernels is None:
            return None
        launchers = Launches(conform("events"), links, kernels).event_of_kernel[kept_kernels()]
        launchers = launchers[launchers != NO_EVENT]
        found = trace.events_around(spans, launchers)
        if found is None:
            return None

        events = conform("events", found)
        was_read = np.zeros(facts["count"], bool)
        ids = ancestry.positions(events["id"])
        was_read[ids] = True
        events = _renumbered(events, was_read)
        keep = narrowing.touches(spans, events["start_ns"], narrowing.end_ns(events))
        keep = narrowing.with_their_causes(events, keep, np.searchsorted(ids, launchers))
        events = events.assign(parent=narrowing.kept_parents(events, keep))
        was_read[ids[~keep]] = False
        return SelectedEvents(_renumbered(events[keep], keep), was_read)

    def _steps(self, name: str, quick: bool, steps_of: Callable[[Analyses], Steps]) -> Steps:
        def taken_apart(analyses: Analyses) -> tuple[pd.DataFrame, dict[str, Any]]:
            steps = steps_of(analyses)
            return steps.rows, {"are_counted": bool(steps.are_counted)}

        rows, facts = self._kept(name, quick, taken_apart)
        return Steps(conform("steps", rows), facts["are_counted"])

    def _kept(
        self, name: str, quick: bool, build: Callable[[Analyses], tuple[Any, dict[str, Any]]]
    ) -> tuple[Any, dict[str, Any]]:
        """Return a table and facts, which are kept unless they do without the trace."""
        analyses = self._results.analyses(quick=quick)
        if quick and self._results.source.is_slow("events"):
            return build(analyses)
        return self._results.kept.table_and_facts(name, lambda: build(analyses))


def _facts_of_the_events(analyses: Analyses) -> dict[str, Any]:
    events = analyses.usable("events")
    if events is None:
        return {"count": 0}
    return {"count": len(events), "queues_ranges": queues_ranges(events)}


def _renumbered(events: pd.DataFrame, keep: Flags) -> pd.DataFrame:
    """Return events with their ids and references as they are once only those in `keep` remain."""
    return events.assign(**{name: narrowing.renumbered(events[name], keep) for name in TABLES["events"].references})
