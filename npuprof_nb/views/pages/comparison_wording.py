"""The verdict on any number of profiles, and the labels that their pages and their plot share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.comparison.summary import ComparisonSummary
from npuprof_nb.model.language import listed, sentences, tr, translatable, with_and
from npuprof_nb.model.units import duration, size
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff_memory, diff_wording

NAME_WIDTH = 32
_MOST_LISTED = 4
_CHANGES = {
    "multiple": translatable("{name}: {time}, {amount} times as long as the baseline"),
    "longer": translatable("{name}: {time}, {amount} longer than the baseline"),
    "shorter": translatable("{name}: {time}, {amount} less time than the baseline"),
}


def short_names(summary: ComparisonSummary, width: int = NAME_WIDTH) -> dict[str, str]:
    """Return the label of each profile by its name. Labels differ even where the names are cut."""
    names = [entry.name for entry in summary.entries]
    return dict(zip(names, wording.short_names(names, width), strict=True))


def verdict(summary: ComparisonSummary) -> str:
    """Say which profile has the shortest step in each of the baseline's phases, and what doubt there is."""
    labels = short_names(summary)
    if summary.is_of_memory:
        why = tr("The baseline is a snapshot, which has no times, so only memory is compared.")
        return sentences(_peaks(summary, labels), why)
    if summary.confidence == "none":
        reason = wording.reasons(summary.baseline.side.audit, "failed") or tr("there is no timeline")
        name = labels[summary.baseline.name]
        return tr("There is no verdict, since in the baseline, {name}, {reason}.", name=name, reason=reason)
    rankings = [_ranking(summary, phase, labels) for phase in summary.baseline.phases]
    return sentences(*rankings, *_doubts(summary, labels))


def _doubts(summary: ComparisonSummary, labels: Mapping[str, str]) -> Iterator[str]:
    ranked = {name for phase in summary.baseline.phases for name in summary.ranking(phase)["name"]}
    if unranked := [name for name in labels if name not in ranked]:
        yield tr(
            "The times of {names} cannot be set against the baseline's. The notes say why.",
            names=_listed(unranked, labels),
        )
    if doubted := [entry.name for entry in summary.entries if entry.name in ranked and entry.is_doubted]:
        yield tr("The figures of {names} are doubtful.", names=_listed(doubted, labels))
    single = [entry.name for entry in summary.entries if entry.name in ranked and entry.side.steps == 1]
    if single and len(ranked) > 1:
        yield tr("Noise is unknown, with one step of {names}.", names=_listed(single, labels))
    if moved := summary.moved_alike:
        yield tr("In {names} the same work moved alike.", names=_listed(moved, labels))
        yield tr(diff_wording.CANNOT_TELL_DRIFT)


def _peaks(summary: ComparisonSummary, labels: Mapping[str, str]) -> str:
    """Return the sentence on the lowest and the highest peak of allocated memory."""
    peaks = summary.memory.set_index("name")["peak_allocated_bytes"].dropna()
    if peaks.empty:
        return tr("No peak of memory is known.")
    if peaks.min() == peaks.max():
        return tr(
            "Allocated memory peaks at {size} in {names}.",
            size=size(peaks.max()),
            names=_listed(peaks.index.tolist(), labels),
        )
    return tr(
        "Allocated memory peaks lowest in {lowest}, at {low}, and highest in {highest}, at {high}.",
        lowest=labels[peaks.idxmin()],
        low=size(peaks.min()),
        highest=labels[peaks.idxmax()],
        high=size(peaks.max()),
    )


def _ranking(summary: ComparisonSummary, phase: str | None, labels: Mapping[str, str]) -> str:
    """Return the sentences on the shortest and the longest step of a phase."""
    rows = summary.ranking(phase).to_dict("records")
    baseline = next((row for row in rows if row["name"] == summary.baseline.name), None)
    step = diff_wording.step_of(phase)
    if summary.baseline.side.info.steps is None:
        step = tr("capture")
    if baseline is None:
        return tr("The baseline's {step} has no verdict.", step=step)
    if len(rows) == 1:
        return tr(
            "The {step} of {name} takes {time}.",
            step=step,
            name=labels[baseline["name"]],
            time=duration(baseline["step_us"]),
        )
    if duration(rows[0]["step_us"]) == duration(rows[-1]["step_us"]):
        return tr(
            "The {step} takes {time} in each of the {count} profiles.",
            step=step,
            time=duration(baseline["step_us"]),
            count=len(rows),
        )
    shortest, longest = (_described(row, labels, is_baseline=row is baseline) for row in (rows[0], rows[-1]))
    return tr(
        "The shortest {step} is that of {shortest}. The longest is that of {longest}.",
        step=step,
        shortest=shortest,
        longest=longest,
    )


def _described(row: Mapping[str, Any], labels: Mapping[str, str], *, is_baseline: bool) -> str:
    name, time = labels[row["name"]], duration(row["step_us"])
    if is_baseline:
        return tr("{name}: {time}, the baseline", name=name, time=time)
    direction, amount = diff_wording.change_of(row["ratio"])
    text = tr(_CHANGES[direction], name=name, time=time, amount=amount)
    if diff_wording.is_noise(row):
        return tr("{change} but within noise", change=text)
    return text


def _listed(names: Sequence[str], labels: Mapping[str, str]) -> str:
    """Return ``a, b and c``, with the end of a long list counted."""
    shown = [labels[name] for name in names]
    if len(shown) > _MOST_LISTED:
        first = shown[: _MOST_LISTED - 1]
        return tr("{profiles} and {count} more", profiles=listed(first), count=len(shown) - len(first))
    return with_and(filter(None, [listed(shown[:-1]), shown[-1]]))


def outcomes(summary: ComparisonSummary) -> dict[str, str]:
    """Return by name what the diff of each further profile against the baseline says."""
    if summary.is_of_memory:
        return {entry.name: diff_memory.verdict(entry.memory_summary) for entry in summary.entries[1:]}
    diffs = {entry.name: entry.summary for entry in summary.entries}
    return {name: diff_wording.outcome(each) for name, each in diffs.items() if each and not each.role_without_steps}


def names_by_caveat(summary: ComparisonSummary) -> dict[str, list[str]]:
    """Return each caveat of any profile, with the names of those that have it."""
    names: dict[str, list[str]] = {}
    for entry in summary.entries:
        for caveat in wording.caveats(entry.side.info):
            names.setdefault(caveat, []).append(entry.name)
    return names


def caveats(summary: ComparisonSummary) -> list[str]:
    """Return what every view must say. A caveat of only some profiles names them."""
    labels = short_names(summary)
    return [
        caveat if len(names) == len(labels) else tr("{names}: {text}", names=_listed(names, labels), text=caveat)
        for caveat, names in names_by_caveat(summary).items()
    ]


def basis(summary: ComparisonSummary, phase: str | None) -> str:
    """Say what the times of a phase cover."""
    if phase:
        return tr("per {phase} step", phase=phase)
    if all(entry.side.info.steps is None for entry in summary.entries):
        return tr("whole capture")
    return tr("per step")


def row_label(row: Mapping[str, Any], summary: ComparisonSummary, phase: str | None, label: str) -> str:
    """Return the label of a row of `overall` among those of a phase, which says if it covers something else."""
    if row["name"] in summary.captures_among_steps:
        return tr("{name} (whole capture)", name=label)
    if pd.notna(row["phase"]) and row["phase"] != phase:
        return f"{label} ({row['phase']})"
    return label


def remark(row: Mapping[str, Any], summary: ComparisonSummary) -> str:
    """Return a few words on how to read the ratio in a row of `overall`."""
    words = []
    if row["name"] == summary.baseline.name:
        words.append(tr("baseline"))
    if diff_wording.is_noise(row):
        words.append(tr("within noise"))
    if row["moved_alike"] is True:
        words.append(tr("moved alike"))
    elif row["confidence"] == "doubtful":
        words.append(tr("doubtful"))
    elif row["confidence"] == "none":
        words.append(tr("no verdict"))
    return listed(words)
