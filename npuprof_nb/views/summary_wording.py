"""The sentences of a profile's summary: its verdict, facts, remarks and notes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from npuprof_nb.analysis.device.utilization import Utilization
from npuprof_nb.analysis.layers.typical import LayerCount
from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.analysis.steps.whole import Split
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.model.needs import Need
from npuprof_nb.model.notes import Note
from npuprof_nb.model.remedies import Kind, Way, in_sentences, way_to
from npuprof_nb.model.units import duration
from npuprof_nb.views import memory_wording, utilization_wording, wording

# Times are exact to the nanosecond, so less than half of one is a rounding error.
_LEAST_OVERLAP_US = 0.0005
_ROUNDS_TO_100_PERCENT = 0.995


@dataclass(frozen=True)
class _Terms:
    """The words that depend on whether a device or the host does the work.

    Attributes
    ----------
    counted_work
        The messages that count one run of the work, and many.
    no_kernel
        The verdict on a profile that holds no work at all.
    bounds
        The verdict for each value of `Split.bound`.
    """

    counted_work: tuple[str, str]
    no_kernel: str
    bounds: dict[str, str]


_COMMUNICATION_BOUNDS = translatable(
    "Communication bounds {whole}: nothing but communication runs for {share} of its {time}."
)
_ON_DEVICE = _Terms(
    counted_work=("{count:,} kernel", translatable("{count:,} kernels")),
    no_kernel=translatable("No kernel was recorded: device data is absent from this profile."),
    bounds={
        "computing": translatable("Computing bounds {whole}: the device computes for {share} of its {time}."),
        "communication": _COMMUNICATION_BOUNDS,
        "idle": translatable("An idle device bounds {whole}: no kernel runs for {share} of its {time}."),
    },
)
_ON_HOST = _Terms(
    counted_work=("{count:,} operator call", translatable("{count:,} operator calls")),
    no_kernel=translatable("No kernel was recorded: no operator ran in the profiled thread."),
    bounds={
        "computing": translatable("Computing bounds {whole}: operators run for {share} of its {time}."),
        "communication": _COMMUNICATION_BOUNDS,
        "idle": translatable("Time between operators bounds {whole}: no operator runs for {share} of its {time}."),
    },
)


def verdict(summary: Summary) -> str:
    """Return a sentence on what bounds the step, or each phase's step, and another if that is doubtful."""
    split = summary.split
    terms = _terms(summary.info)
    if split is None:
        if summary.memory is not None and summary.hotspots is None:
            return memory_wording.verdict(summary.memory)
        if summary.hotspots is not None and len(summary.hotspots):
            return tr("What bounds the step is unknown: this profile has no usable timeline.")
        return tr(terms.no_kernel)

    whole = wording.the_whole(summary.info)
    if summary.confidence == "none":
        return tr(
            "What bounds {whole} is unknown, since {reasons}.",
            whole=whole,
            reasons=wording.reasons(summary.audit, "failed"),
        )

    splits = {wording.the_whole(summary.info, phase): each for phase, each in summary.phase_splits.items()}
    text = sentences(*(_what_bounds(name, of_name, terms) for name, of_name in (splits or {whole: split}).items()))
    if summary.confidence == "doubtful":
        text = sentences(
            text, tr("That is doubtful, since {reasons}.", reasons=wording.reasons(summary.audit, "doubt"))
        )
    return text


def phase_verdict(summary: Summary, phase: str) -> str:
    """Return the sentence of the verdict that is on one phase."""
    return _what_bounds(wording.the_whole(summary.info, phase), summary.phase_splits[phase], _terms(summary.info))


def _what_bounds(whole: str, split: Split, terms: _Terms) -> str:
    share = _whole_percent(split.share(split.largest))
    return tr(terms.bounds[split.bound], whole=whole, share=share, time=duration(split.step_us))


def basis(summary: Summary) -> str:
    """Return what the summary's times cover, as in ``per step, mean of 3``."""
    return wording.basis(replace(summary.info, steps=summary.averaged), summary.devices, summary.phase)


def facts(summary: Summary) -> list[str]:
    """Return what was captured and how many kernels ran, in a few words each."""
    found = wording.capture_facts(summary.info)
    counts = summary.kernel_counts
    if not counts:
        return found
    one, many = _terms(summary.info).counted_work
    kernels = tr_count(counts["compute"] + counts["communication"], one, many)
    if counts["communication"]:
        kernels = tr("{kernels} ({count:,} communication)", kernels=kernels, count=counts["communication"])
    found.append(kernels)
    if counts["copy"]:
        found.append(wording.counted(counts["copy"], "copy", "copies"))
    return found


def remarks(summary: Summary) -> list[str]:
    """Return sentences on the times that are no part of the split, but belong beside it."""
    split = summary.split
    if split is None:
        return []
    lines = []
    if split.overlapped_us >= _LEAST_OVERLAP_US:
        lines.append(
            tr("Another {time} of communication is hidden behind computing.", time=duration(split.overlapped_us))
        )
    lines += _on_utilization(summary.utilization)
    if summary.layers is not None:
        lines.append(_on_layers(summary.layers))
    if others := list(summary.phase_splits)[1:]:
        lines.append(tr("select(phase={phase!r}) gives the hotspots and findings of {phase} steps.", phase=others[0]))
    if summary.confidence == "none":
        lines.append(tr("These figures are of the files as they are, and may be far from the run's."))
    return lines


def _on_utilization(used: Utilization | None) -> list[str]:
    """Return the MFU and the HFU where they are known. Why they are not is said only to a user who asked for them."""
    if used is None:
        return []
    if used.is_known:
        return [utilization_wording.headline(used), *utilization_wording.caveats(used)]
    if used.flops_are_given or used.peak_is_given:
        return utilization_wording.caveats(used)
    return []


def _on_layers(count: LayerCount) -> str:
    layers = wording.counted(count.layers, "layer")
    if len(count.kinds) > 1:
        kinds = listed(f"{number} x {kind}" for kind, number in count.kinds.items())
        layers = tr("{layers} ({kinds})", layers=layers, kinds=kinds)
    return tr(
        "The kernels show {layers}, with {share} of the computing. See typical_layer().",
        layers=layers,
        share=_whole_percent(count.explained),
    )


def absences(not_recorded: dict[str, Need], info: Info) -> list[Note]:
    """Return a note for each level and each kind of remedy, on the things that the profile lacks."""
    groups: dict[tuple[str | None, Kind], dict[str, Way]] = {}
    for thing, need in not_recorded.items():
        way = way_to(info, need)
        groups.setdefault((need.level, way.kind), {})[thing] = way
    notes = []
    for (level, _), ways in groups.items():
        text = tr("Not in this profile: {things}.", things=listed(map(tr, ways)))
        usual = tr_count(
            len(ways),
            "The kit's --level {level} records that.",
            "The kit's --level {level} records these.",
            level=level,
        )
        notes.append(Note("not_recorded", sentences(text, in_sentences(info, list(ways.values()), usual))))
    return notes


def unchecked(needs: dict[str, str]) -> list[Note]:
    """Return a note for each kind of data that rules lacked. `needs` says for each rule what would record its data."""
    rules_by_need: dict[str, list[str]] = {}
    for rule, need in needs.items():
        rules_by_need.setdefault(need, []).append(rule)
    return [Note("not_checked", _lacking(rules, need)) for need, rules in rules_by_need.items()]


def _lacking(rules: list[str], need: str) -> str:
    return tr_count(
        len(rules),
        "Not checked for lack of data: {rules}. It needs {need}.",
        "Not checked for lack of data: {rules}. They need {need}.",
        rules=listed(rules),
        need=need,
    )


def _terms(info: Info) -> _Terms:
    if traits_of(info.backend).has_device:
        return _ON_DEVICE
    return _ON_HOST


def _whole_percent(share: float) -> str:
    """Return a share in whole percent, and as 100% only if it is all."""
    if share < _ROUNDS_TO_100_PERCENT or share == 1:
        return f"{share:.0%}"
    return tr("over 99%")
