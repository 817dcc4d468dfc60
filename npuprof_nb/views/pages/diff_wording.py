"""The verdict on a comparison, and the labels and colours that its pages and its plots share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff.drift import Drift
from npuprof_nb.analysis.diff.overall import CONCURRENT
from npuprof_nb.analysis.diff.summary import EQUAL_US, DiffSummary, cancelling_parts, is_unchanged, largest_cause
from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES, RECOMPUTE
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording

_PART_LABELS = {
    "rest": "Other computing",
    "computing": "Computing",
    "exposed_communication": "Exposed communication",
    "free": "Free (device idle)",
    CONCURRENT: "Kernels that run at once",
    RECOMPUTE: "Recomputation",
}
CANNOT_TELL_DRIFT = (
    "Two separate captures cannot tell a drift of the machine (its clock, a busy neighbour) from a real change. "
    "To tell, use npuprof_nb.experiment, which times variants interleaved."
)
# Below this share, a percentage needs more than one decimal.
_TINY_CHANGE = 0.001
_CAUSE_WIDTH = 60


def verdict(summary: DiffSummary) -> str:
    """Say how the profile's time compares with the baseline's in each phase, why, and what doubt there is."""
    if summary.moved_alike and summary.confidence != "none":
        return f"{outcome(summary)} {CANNOT_TELL_DRIFT}"
    return outcome(summary)


def outcome(summary: DiffSummary) -> str:
    """Return the verdict, without what it means that the same work moved alike."""
    if summary.phases.obstacle:
        return f"There is no verdict, since {summary.phases.obstacle}."
    if summary.confidence == "none":
        return f"There is no verdict, since {_reasons(summary, 'failed')}."
    comparison = " ".join(map(_comparison, summary.each_phase))
    if doubts := _doubts(summary):
        return f"{comparison} That is doubtful, since {', and '.join(doubts)}."
    return comparison


def _doubts(summary: DiffSummary) -> list[str]:
    """Return a clause for each reason to doubt the figures."""
    doubts = [_reasons(summary, "doubt")]
    if summary.role_without_steps:
        doubts.append(f"the {summary.role_without_steps} has no step marks and counts as one step")
    if summary.phases.role_without_phase:
        doubts.append(f"the phase of the {summary.phases.role_without_phase}'s steps is unknown")
    if unequal := summary.phases_of_unequal_load:
        doubts.append(f"the sides' batch or tokens differ in {' and '.join(unequal)}")
    if summary.may_have_drifted:
        doubts.append("the same operators ran and others moved too, as in a drift of the machine")
    return list(filter(None, doubts))


def _reasons(summary: DiffSummary, status: str) -> str:
    """Return each side's reasons for its outcomes of this status, such as ``in the baseline the steps differ``."""
    reasons = {role: wording.reasons(summary.audit_of_each_phase(role), status) for role in summary.audits}
    ours, theirs = reasons.values()
    if ours and ours == theirs:
        return f"on both sides {ours}"
    return ", and ".join(f"in the {role} {text}" for role, text in reasons.items() if text)


def _comparison(summary: DiffSummary) -> str:
    whole = summary.whole
    subject = _subject(summary)
    if abs(whole["delta_us"]) < EQUAL_US:
        return f"{subject} takes as long as in the baseline: {duration(whole['time_us'])}.{_cancelling(summary)}"
    times = f"{duration(whole['time_us'])} against {duration(whole['baseline_time_us'])}"
    if summary.within_noise and is_unchanged(whole):
        return f"{subject} is within noise of the baseline: {times}.{_cancelling(summary)}"
    text = f"{subject} takes {how_much(whole['ratio'])} in the baseline: {times}."
    if summary.drift:
        return f"{text}{_moved_alike(summary.drift, within_noise=summary.within_noise)}"
    if summary.within_noise:
        return f"{text} Even so that is within noise. Record more steps to be sure."
    return text + (_cancelling(summary) or _cause(summary))


def _subject(summary: DiffSummary) -> str:
    if summary.whole["metric"] != "step":
        return "Computing"
    if summary.phase:
        return f"The {summary.phase} step"
    if summary.has_steps:
        return "The step"
    return "The capture"


def how_much(ratio: float) -> str:
    """Return ``2.10 times as long as``, ``5.0% longer than`` or ``5.0% less time than``."""
    change = ratio - 1
    if change >= 1:
        return f"{ratio:,.2f} times as long as"
    percentage = f"{abs(change):.1%}"
    if abs(change) < _TINY_CHANGE:
        percentage = f"{abs(change):.3%}"
    if change > 0:
        return f"{percentage} longer than"
    return f"{percentage} less time than"


def _cancelling(summary: DiffSummary) -> str:
    """Return a sentence to append on the parts whose changes cancel, or nothing."""
    parts = cancelling_parts(summary)
    if parts is None:
        return ""
    changes = [f"{_PART_LABELS[part.metric].lower()} {signed(part.delta_us)}" for part in parts.itertuples()]
    return f" But its parts differ, and cancel: {', '.join(changes)}."


def _moved_alike(drift: Drift, *, within_noise: bool) -> str:
    """Return the sentences to append in place of a cause."""
    text = f" The same work moved alike: nearly all {drift.what} take about {drift.factor:.2f} times as long."
    if within_noise:
        return f" Even so that is within noise.{text}"
    return text


def _cause(summary: DiffSummary) -> str:
    """Return a sentence to append on the largest cause, or nothing."""
    cause = largest_cause(summary)
    if cause is None:
        return ""
    if cause.row is None:
        return f" The largest cause is computing, {signed(cause.delta_us)} in all."
    name = waterfall_label(cause.row, _CAUSE_WIDTH)
    if cause.row["kind"] != "module":
        name = name.lower()
    return f" The largest cause is {name}, {signed(cause.delta_us)}."


def basis(summary: DiffSummary) -> str:
    """Say what the times cover."""
    if summary.phase:
        return f"per {summary.phase} step"
    if summary.has_steps:
        return "per step"
    return "whole capture"


def caveats(summary: DiffSummary) -> list[str]:
    """Return what every view of the two profiles must say. A caveat of only one side names that side."""
    return caveats_of(summary.infos)


def caveats_of(infos: tuple[Info, Info]) -> list[str]:
    """Return the `caveats` of two profiles, from what was captured."""
    ours, theirs = map(wording.caveats, infos)
    lines = []
    for text in dict.fromkeys(ours + theirs):
        if text not in theirs:
            lines.append(f"Profile: {text}")
        elif text not in ours:
            lines.append(f"Baseline: {text}")
        else:
            lines.append(text)
    return lines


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
        return _PART_LABELS[row["name"]]
    return f"{row['name'].capitalize()} kernels"


def module_label(path: str, phase: str, width: int) -> str:
    """Return as much of a module's path as fits, marked with a phase of the backward pass."""
    if phase not in BACKWARD_PHASES:
        return wording.short_path(path, width)
    suffix = f" ({phase})"
    return wording.short_path(path, width - len(suffix)) + suffix


def kind_label(row: Mapping[str, Any]) -> str:
    """Return the name of a pair of typical layers, such as ``moe layer in decode``."""
    kinds = dict.fromkeys(kind for kind in (row["kind"], row["baseline_kind"]) if pd.notna(kind))
    label = f"{' vs '.join(kinds)} layer"
    if pd.notna(row["phase"]):
        return f"{label} in {row['phase']}"
    return label


def kernels_label(row: Mapping[str, Any], prefix: str, width: int) -> str:
    """Return one side's kernels in a row of aligned layers, with their number where they do not all fit."""
    names = row[f"{prefix}kernels"]
    if pd.isna(names):
        return "(none)"
    count = row[f"{prefix}count"]
    if len(names) > width and count > 1:
        names = f"{count} kernels: {names}"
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
