"""A profile checked against itself. A check is one function from the analyses to an Outcome."""

from __future__ import annotations

from collections.abc import Callable

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.audit import files, steps, timeline, totals, vocabulary
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.audit import Audit, Outcome, skipped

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


def audit(analyses: Analyses) -> Audit:
    """Run every check. Those on the files are listed first, since damage explains what the others find."""
    outcomes = {name: _outcome(check, analyses) for name, check in _CHECKS.items()}
    return Audit({name: outcomes[name] for name in ("files", "tasks", *outcomes)})


def _outcome(check: Callable[[Analyses], Outcome], analyses: Analyses) -> Outcome:
    try:
        return check(analyses)
    except MissingDataError:
        return skipped("The profile lacks the kernels, or their exact times.")
    except ReadError:
        return skipped("A file that it needs is damaged.")
