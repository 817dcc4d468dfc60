"""`Diff.check`: from what the gate measures in each phase to a pass, a message or a RegressionError."""

from __future__ import annotations

from dataclasses import replace

from npuprof_nb.analysis.diff import gate
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.errors import RegressionError
from npuprof_nb.support.progress import tell
from npuprof_nb.views.pages.diff_wording import verdict


def check(comparison: DiffAnalysis, limit: float) -> None:
    """Raise RegressionError if a step of any phase is slower by more than the share `limit`, or that cannot be told."""
    if comparison.why_only_memory:
        raise RegressionError(
            f"The check cannot pass, since {comparison.why_only_memory}, and it judges the step's time. "
            "For a limit on memory, read the first row of the table memory."
        )
    _refuse_unfit_sides(comparison)
    reasons = [_why_too_slow(each, limit) for each in (comparison, *comparison.other_phases)]
    if any(reasons):
        sentences = [*filter(None, reasons), f"The limit is {100 * limit:g}%.", *comparison.summary.warnings]
        raise RegressionError(" ".join(sentences))
    for note in comparison.phases.notes():
        tell(note)


def _refuse_unfit_sides(comparison: DiffAnalysis) -> None:
    """Raise RegressionError if a side is damaged, or the two do not seem to cover like steps, and as many."""
    for side in comparison.whole_sides:
        if damage := [problem.detail for problem in side.audit.problems if problem.is_damage]:
            raise RegressionError(f"The {side.role} is damaged, so the check cannot pass. {' '.join(damage)}")
    if obstacle := comparison.phases.obstacle:
        raise RegressionError(f"The check cannot pass, since {obstacle}. {comparison.phases.remedy}")
    if excess := gate.excess_of_baseline(comparison.sides):
        raise RegressionError(
            f"The baseline has no step marks, and runs its main kernels {excess:,.1f} times as often, so the check "
            "cannot pass. Say how many steps it ran with baseline_steps= (--baseline-steps)."
        )


def _why_too_slow(comparison: DiffAnalysis, limit: float) -> str | None:
    """Return why the steps of a comparison's own phase fail, or None if they pass."""
    slowdown = gate.slowdown(comparison.sides, comparison.overall.iloc[0], limit)
    step = " ".join(filter(None, [comparison.phase, "step"]))
    if slowdown.mean > limit and slowdown.is_proven:
        reason = verdict(replace(comparison.summary, within_noise=False, other_phases=[]))
        if comparison.summary.within_noise:
            reason += " A stall or a wide spread does not pass for noise here."
        return reason
    if slowdown.usual > limit:
        return f"Stalls aside, the slowest device's {step} takes {slowdown.usual:.1%} longer than in the baseline."
    if (per_token := gate.slowdown_per_token(comparison.sides)) > limit:
        return f"The {step} has fewer tokens than in the baseline, and takes {per_token:.1%} longer for each."
    if slowdown.mean > limit:
        own = verdict(replace(comparison.summary, other_phases=[]))
        tell(f"{own} That is over the limit, but not proven. Record more steps to tell.")
    return None
