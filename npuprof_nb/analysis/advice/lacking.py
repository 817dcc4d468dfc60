"""What a rule that could not be checked would need, in this profile."""

from __future__ import annotations

from npuprof_nb.analysis.advice.rule import Rule
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model import needs
from npuprof_nb.model.language import tr
from npuprof_nb.model.membership import among
from npuprof_nb.model.needs import Need
from npuprof_nb.model.recordable import bare_profiler
from npuprof_nb.model.remedies import Kind, Way, in_a_phrase, way_to

ENVIRONMENT_FILE = "profiler_metadata.json"
# What a rule needs if it names only its level
_OF_LEVELS = {"--level L0": needs.KERNELS, "--level L1": needs.HOST, "--level L2": needs.MEMORY}
_KINDS_OF_EVENTS = {needs.HOST: "operator", needs.STACKS: "python", needs.MODULES: "module"}
_COLUMNS_OF_KERNELS = {needs.SHAPES: "input_shapes", needs.CORES: "core"}


def what_it_lacks(analyses: Analyses, rule: Rule) -> str:
    """Return what would have a rule's data, to follow "It needs"."""
    info = analyses.stated
    if rule.needs == ENVIRONMENT_FILE and info.origin.is_redacted:
        return tr("the environment's values, which redaction removes")
    wanted = rule.data or ((_OF_LEVELS[rule.needs],) if rule.needs in _OF_LEVELS else ())
    if not wanted:
        return tr(rule.needs)
    if wanted[0] is needs.KERNELS:
        return _for_exact_kernels(analyses)
    absent = [need for need in wanted if not _has(analyses, need)]
    if (profiler := bare_profiler(info)) and not {needs.MEMORY, needs.THREE_STEPS}.intersection(absent):
        return tr("another profiler, since {profiler} cannot record it", profiler=profiler)
    if absent and absent[0] in _KINDS_OF_EVENTS and (unread := _unread_trace(analyses)):
        return unread
    ways = [way_to(info, need) for need in absent]
    helpful = [way for way in ways if way.kind not in (Kind.NEVER, Kind.ALREADY_ON)]
    return in_a_phrase(info, [*helpful, *ways, Way(Kind.ALREADY_ON)][0], tr(rule.needs))


def _for_exact_kernels(analyses: Analyses) -> str:
    """Return what a rule lacks that any level serves."""
    usual = tr("the kernels with their exact times")
    return in_a_phrase(analyses.stated, way_to(analyses.stated, needs.KERNELS), usual)


def _unread_trace(analyses: Analyses) -> str | None:
    """Return the trace in words, if it is among the files and was not read."""
    if analyses.usable("events") is not None:
        return None
    codes = {note.code for note in analyses.files.notes()}
    if "trace_skipped" in codes:
        return tr("the trace, which the summary skips")
    if "trace_unreadable" in codes:
        return tr("a file that is damaged")
    return None


def _has(analyses: Analyses, need: Need) -> bool:
    """Return whether the tables show this data. For what they cannot show, the answer is no."""
    if need in _KINDS_OF_EVENTS:
        events = analyses.usable("events")
        return events is not None and bool(among(events["kind"], [_KINDS_OF_EVENTS[need]]).any())
    if need in _COLUMNS_OF_KERNELS:
        kernels = analyses.usable("kernels")
        if kernels is None:
            return False
        return bool((kernels[_COLUMNS_OF_KERNELS[need]].notna() & kernels["kind"].isin(["compute"])).any())
    if need is needs.MEMORY:
        return analyses.usable("memory") is not None
    if need is needs.ALLOCATIONS:
        return analyses.usable("operator_memory") is not None
    return False
