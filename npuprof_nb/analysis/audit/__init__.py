"""A profile checked against itself. A check is one function from the analyses to an Outcome."""

from __future__ import annotations

from collections.abc import Callable

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.audit import files, steps, timeline, totals, vocabulary
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.audit import Audit, Outcome, skipped
from npuprof_nb.model.language import tr

# The files come last, since each table that another check reads can add to their notes.
_CHECKS: dict[str, Callable[[Analyses], Outcome]] = {
    "step_totals": totals.step_totals,
    "kernel_totals": totals.kernel_totals,
    "collectives": totals.collectives,
    "memory": totals.memory,
    "streams": timeline.streams,
    "launch_order": timeline.launch_order,
    "launches": timeline.launches,
    "within_capture": timeline.within_capture,
    "queued_kernels": timeline.queued_kernels,
    "rates": vocabulary.rates,
    "whole_steps": steps.whole_steps,
    "steps_alike": steps.steps_alike,
    "categories": vocabulary.categories,
    "tasks": files.tasks,
    "files": files.files,
}
# These set one table against another, and a selection cuts each in its own way.
_OF_THE_WHOLE = ("step_totals", "kernel_totals", "collectives", "memory", "launches", "tasks")


def audit(analyses: Analyses) -> Audit:
    """Run every check. Those on the files are listed first, since damage explains what the others find."""
    outcomes = {name: _outcome(name, analyses) for name in _CHECKS}
    return Audit({name: outcomes[name] for name in ("files", "tasks", *outcomes)})


def _outcome(name: str, analyses: Analyses) -> Outcome:
    try:
        if name in _OF_THE_WHOLE and analyses.is_selection:
            return skipped(tr("The profile that this was selected from was checked, and its damage shows under files."))
        return _CHECKS[name](analyses)
    except MissingDataError:
        return skipped(tr("The profile lacks the kernels, or their exact times."))
    except ReadError:
        return skipped(tr("A file that it needs is damaged."))
