"""The verdict on a comparison, and the labels and colours that its pages and its plots share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff import roles
from npuprof_nb.analysis.diff.drift import Drift
from npuprof_nb.analysis.diff.overall import CONCURRENT
from npuprof_nb.analysis.diff.summary import EQUAL_US, DiffSummary, cancelling_parts, is_unchanged, largest_cause
from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES, RECOMPUTE
from npuprof_nb.model.language import listed, sentences, tr, translatable, with_and
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording

_PART_LABELS = {
    "rest": translatable("Other computing"),
    "computing": translatable("Computing"),
    "exposed_communication": translatable("Exposed communication"),
    "free": translatable("Free (device idle)"),
    CONCURRENT: translatable("Kernels that run at once"),
    RECOMPUTE: translatable("Recomputation"),
}
CANNOT_TELL_DRIFT = translatable(
    "Two separate captures cannot tell a drift of the machine (its clock, a busy neighbour) from a real "
    "change. To tell, use npuprof_nb.experiment, which times variants interleaved."
)
_CHANGES = {
    "multiple": translatable("{subject} takes {amount} times as long as in the baseline: {time} against {baseline}."),
    "longer": translatable("{subject} takes {amount} longer than in the baseline: {time} against {baseline}."),
    "shorter": translatable("{subject} takes {amount} less time than in the baseline: {time} against {baseline}."),
}
# Below this share, a percentage needs more than one decimal.
_TINY_CHANGE = 0.001
_CAUSE_WIDTH = 60


def verdict(summary: DiffSummary) -> str:
    """Say how the profile's time compares with the baseline's in each phase, why, and what doubt there is."""
    if summary.moved_alike and summary.confidence != "none":
        return sentences(outcome(summary), tr(CANNOT_TELL_DRIFT))
    return outcome(summary)


def outcome(summary: DiffSummary) -> str:
    """Return the verdict, without what it means that the same work moved alike."""
    if summary.phases.obstacle:
        return tr("There is no verdict, since {reason}.", reason=summary.phases.obstacle)
    if summary.confidence == "none":
        return tr("There is no verdict, since {reason}.", reason=_reasons(summary, "failed"))
    comparison = sentences(*map(_comparison, summary.each_phase))
    if doubts := _doubts(summary):
        return sentences(comparison, tr("That is doubtful, since {reasons}.", reasons=_clauses(doubts)))
    return comparison


def _doubts(summary: DiffSummary) -> list[str]:
    """Return a clause for each reason to doubt the figures."""
    doubts = [_reasons(summary, "doubt")]
    if summary.role_without_steps:
        doubts.append(
            tr("{side} has no step marks and counts as one step", side=roles.named(summary.role_without_steps))
        )
    if summary.phases.role_without_phase:
        doubts.append(tr("the phase of {side}'s steps is unknown", side=roles.named(summary.phases.role_without_phase)))
    if unequal := summary.phases_of_unequal_load:
        doubts.append(tr("the sides' batch or tokens differ in {phases}", phases=with_and(unequal)))
    if summary.may_have_drifted:
        doubts.append(tr("the same operators ran and others moved too, as in a drift of the machine"))
    return list(filter(None, doubts))


def _reasons(summary: DiffSummary, status: str) -> str:
    """Return each side's reasons for its outcomes of this status, such as ``in the baseline the steps differ``."""
    reasons = {role: wording.reasons(summary.audit_of_each_phase(role), status) for role in summary.audits}
    ours, theirs = reasons.values()
    if ours and ours == theirs:
        return tr("on both sides {reasons}", reasons=ours)
    return _clauses(
        [tr("in {side} {reasons}", side=roles.named(role), reasons=text) for role, text in reasons.items() if text]
    )


def _clauses(clauses: list[str]) -> str:
    """Join clauses into one, which is empty if there are none."""
    if len(clauses) < 2:
        return "".join(clauses)
    return tr("{clause}, and {others}", clause=clauses[0], others=_clauses(clauses[1:]))


def _to_be_sure(summary: DiffSummary) -> str:
    if any(info.origin.is_received for info in summary.infos):
        return tr("Only profiles of more steps can tell for sure.")
    return tr("Record more steps to be sure.")


def _comparison(summary: DiffSummary) -> str:
    whole = summary.whole
    subject = _subject(summary)
    time, baseline = duration(whole["time_us"]), duration(whole["baseline_time_us"])
    if abs(whole["delta_us"]) < EQUAL_US:
        text = tr("{subject} takes as long as in the baseline: {time}.", subject=subject, time=time)
        return sentences(text, _cancelling(summary))
    if summary.within_noise and is_unchanged(whole):
        message = translatable("{subject} is within noise of the baseline: {time} against {baseline}.")
        return sentences(tr(message, subject=subject, time=time, baseline=baseline), _cancelling(summary))
    direction, amount = change_of(whole["ratio"])
    text = tr(_CHANGES[direction], subject=subject, amount=amount, time=time, baseline=baseline)
    if summary.within_noise:
        text = sentences(text, tr("Even so that is within noise."))
    if summary.drift:
        return sentences(text, _moved_alike(summary.drift))
    if summary.within_noise:
        return sentences(text, _to_be_sure(summary))
    return sentences(text, _cancelling(summary) or _cause(summary))


def _subject(summary: DiffSummary) -> str:
    if summary.whole["metric"] != "step":
        return tr("Computing")
    if summary.phase or summary.has_steps:
        return tr("The {step}", step=step_of(summary.phase))
    return tr("The capture")


def step_of(phase: str | None) -> str:
    """Return ``step`` or ``decode step``, which are the same in every language."""
    return " ".join(filter(None, [phase, "step"]))


def change_of(ratio: float) -> tuple[str, str]:
    """Return ``multiple`` with a factor such as ``2.10``, or ``longer`` or ``shorter`` with one such as ``5.0%``."""
    change = ratio - 1
    if change >= 1:
        return "multiple", f"{ratio:,.2f}"
    percentage = f"{abs(change):.1%}"
    if abs(change) < _TINY_CHANGE:
        percentage = f"{abs(change):.3%}"
    if change > 0:
        return "longer", percentage
    return "shorter", percentage


def _cancelling(summary: DiffSummary) -> str:
    """Return a sentence on the parts whose changes cancel, or nothing."""
    parts = cancelling_parts(summary)
    if parts is None:
        return ""
    changes = [f"{tr(_PART_LABELS[part.metric]).lower()} {signed(part.delta_us)}" for part in parts.itertuples()]
    return tr("But its parts differ, and cancel: {changes}.", changes=listed(changes))


def _moved_alike(drift: Drift) -> str:
    """Return the sentence that stands in place of a cause."""
    return tr(
        "The same work moved alike: nearly all {what} take about {factor:.2f} times as long.",
        what=tr(drift.what),
        factor=drift.factor,
    )


def _cause(summary: DiffSummary) -> str:
    """Return a sentence on the largest cause, or nothing."""
    cause = largest_cause(summary)
    if cause is None:
        return ""
    if cause.row is None:
        return tr("The largest cause is computing, {change} in all.", change=signed(cause.delta_us))
    name = waterfall_label(cause.row, _CAUSE_WIDTH)
    if cause.row["kind"] != "module":
        name = name.lower()
    return tr("The largest cause is {name}, {change}.", name=name, change=signed(cause.delta_us))


def basis(summary: DiffSummary) -> str:
    """Say what the times cover."""
    if summary.phase:
        return tr("per {phase} step", phase=summary.phase)
    if summary.has_steps:
        return tr("per step")
    return tr("whole capture")


def caveats(summary: DiffSummary) -> list[str]:
    """Return what every view of the two profiles must say. A caveat of only one side names that side."""
    return caveats_of(*map(wording.caveats, summary.infos))


def caveats_of(ours: list[str], theirs: list[str]) -> list[str]:
    """Return the caveats of a profile and those of its baseline as one list."""
    lines = []
    for text in dict.fromkeys(ours + theirs):
        if text not in theirs:
            lines.append(labelled("profile", text))
        elif text not in ours:
            lines.append(labelled("baseline", text))
        else:
            lines.append(text)
    return lines


def labelled(role: str, text: str) -> str:
    """Return a line that is about one side."""
    if role == "profile":
        return tr("Profile: {text}", text=text)
    return tr("Baseline: {text}", text=text)


def signed(delta_us: float) -> str:
    """Return a difference in time with its sign and its unit."""
    if delta_us < 0:
        return f"-{duration(abs(delta_us))}"
    return f"+{duration(abs(delta_us))}"


def waterfall_label(row: Mapping[str, Any], width: int) -> str:
    """Return the label of a row of the waterfall. Only a module's is cut to `width`."""
    if row["kind"] == "module":
        return module_label(row["name"], row["phase"], width)
    if row["kind"] == "part":
        return tr(_PART_LABELS[row["name"]])
    return tr("{category} kernels", category=row["name"].capitalize())


def module_label(path: str, phase: str, width: int) -> str:
    """Return as much of a module's path as fits, marked with a phase of the backward pass."""
    if phase not in BACKWARD_PHASES:
        return wording.short_path(path, width)
    suffix = f" ({phase})"
    return wording.short_path(path, width - len(suffix)) + suffix


def kind_label(row: Mapping[str, Any]) -> str:
    """Return the name of a pair of typical layers, such as ``moe layer in decode``."""
    kinds = dict.fromkeys(kind for kind in (row["kind"], row["baseline_kind"]) if pd.notna(kind))
    kind = " vs ".join(kinds)
    if pd.notna(row["phase"]):
        return tr("{kind} layer in {phase}", kind=kind, phase=row["phase"])
    return tr("{kind} layer", kind=kind)


def kernels_label(row: Mapping[str, Any], prefix: str, width: int) -> str:
    """Return one side's kernels in a row of aligned layers, with their number where they do not all fit."""
    names = row[f"{prefix}kernels"]
    if pd.isna(names):
        return tr("(none)")
    count = row[f"{prefix}count"]
    if len(names) > width and count > 1:
        names = tr("{count} kernels: {names}", count=count, names=names)
    return wording.shorten(names, width)


def is_noise(row: Mapping[str, Any]) -> bool:
    """Return whether a row's difference is within noise. Where the noise is unknown, it is not."""
    return row.get("within_noise") is True


def colour_of(row: Mapping[str, Any]) -> str:
    """Return the colour of a row's difference: slower, faster or noise."""
    if is_noise(row):
        return wording.CHANGE_COLOURS["noise"]
    if row["delta_us"] > 0:
        return wording.CHANGE_COLOURS["slower"]
    return wording.CHANGE_COLOURS["faster"]
