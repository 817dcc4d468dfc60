"""A device that idles because the host dispatches too slowly, with no more particular cause."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.decoding import decode_is_replayed, explained_gaps, server_pauses
from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.measures import blame, time_per_step
from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.remedies import without_gaps
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family
from npuprof_nb.analysis.advice.serving_gaps import DISPATCH_CAUSES
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.remedies import Kind, in_sentences, way_to
from npuprof_nb.model.units import duration

RULES, rule = family()

# From this share of the step in dispatch, the host bounds it.
HOST_BOUND = 0.1
# The longest gaps are "a few pauses": this many a step, where all gaps are over so many times as many.
_FEW_PAUSES = 3
_GAPS_PER_PAUSE = 5
# No launch of one operator takes the interpreter so long.
_LONGEST_DISPATCH_US = 2000
_RECORD_THE_HOST = translatable("The host's trace, from --level L1, shows the causes.")


def dispatch_us(analyses: Analyses) -> float:
    """Return the free time that no particular work explains. Where the gaps are unknown, that is all of it."""
    return _time_in(analyses, _dispatch_gaps)


def _time_in(analyses: Analyses, gaps: Callable[[Analyses], pd.DataFrame]) -> float:
    try:
        return time_per_step(analyses, gaps(analyses))
    except MissingDataError:
        return analyses.split.free_us


def short_gaps_us(analyses: Analyses) -> float:
    """Return the part of `dispatch_us` that is in many short gaps, and not in pauses such as a sleep."""
    gaps = _dispatch_gaps(analyses)
    if (pauses := _few_pauses(analyses, gaps)) is not None:
        gaps = gaps.drop(pauses.index)
    return time_per_step(analyses, gaps[gaps["duration_us"] <= _LONGEST_DISPATCH_US])


def _few_pauses(analyses: Analyses, gaps: pd.DataFrame) -> pd.DataFrame | None:
    """Return the few gaps that hold most of the time, or None if it is spread over many."""
    longest = gaps.nlargest(_FEW_PAUSES * analyses.divisor, "duration_us")
    hold_most_time = longest["duration_us"].sum() > gaps["duration_us"].sum() / 2
    if hold_most_time and len(gaps) > _GAPS_PER_PAUSE * len(longest):
        return longest
    return None


def _dispatch_gaps(analyses: Analyses) -> pd.DataFrame:
    """Return the gaps without a particular cause, but for those in which a server has no work."""
    gaps = analyses.step_gaps
    return gaps[gaps["cause"].isin(DISPATCH_CAUSES)].drop(server_pauses(analyses), errors="ignore")


def _unexplained_gaps(analyses: Analyses) -> pd.DataFrame:
    """Return the gaps without a particular cause, but for those that the findings on serving cover."""
    return _dispatch_gaps(analyses).drop(explained_gaps(analyses), errors="ignore")


@dataclass(frozen=True)
class _FewPauses:
    """A few long gaps hold most of the time."""

    longest_us: float


@dataclass(frozen=True)
class _ManyGaps:
    """The time is spread over many gaps. Half of it is in those of `typical_gap_us` or more."""

    typical_gap_us: float
    median_kernel_us: float


@dataclass(frozen=True)
class _DispatchGaps:
    """What the gaps tell of the time in dispatch. `late_launch_us` is None if no device waits for a launch.

    The remedy does away with the `removable` ones.
    """

    late_launch_us: float | None
    spread: _FewPauses | _ManyGaps
    where: str | None
    removable: pd.DataFrame


@dataclass(frozen=True)
class _IdleTime:
    """The free time, the part of it that goes to dispatch, and what was recorded that could explain it."""

    free_us: float
    free_share: float
    dispatch_us: float
    gaps: _DispatchGaps | None
    has_host_trace: bool
    has_stacks: bool


def _measure_idle_time(analyses: Analyses) -> _IdleTime | None:
    split = analyses.split
    in_dispatch_us = _time_in(analyses, _unexplained_gaps)
    if in_dispatch_us < HOST_BOUND * split.step_us:
        return None
    try:
        gaps = _measure_dispatch_gaps(analyses)
    except MissingDataError:
        gaps = None
    launched = analyses.launched_if_known
    return _IdleTime(
        free_us=split.free_us,
        free_share=split.share("free_us"),
        dispatch_us=in_dispatch_us,
        gaps=gaps,
        has_host_trace=launched is not None,
        has_stacks=launched is not None and launched["source"].notna().any(),
    )


def _measure_dispatch_gaps(analyses: Analyses) -> _DispatchGaps:
    gaps = _unexplained_gaps(analyses)
    late = gaps[gaps["cause"] == "late launch"]
    late_launch_us = None
    if len(late) and analyses.backend.has_device:
        late_launch_us = time_per_step(analyses, late)

    if (longest := _few_pauses(analyses, gaps)) is not None:
        return _DispatchGaps(late_launch_us, _FewPauses(longest["duration_us"].max()), blame(longest), longest)

    lengths = gaps["duration_us"].sort_values()
    upper_half = lengths[lengths.cumsum() >= lengths.sum() / 2]
    spread = _ManyGaps(typical_gap_us=upper_half.min(), median_kernel_us=analyses.step_kernels["duration_us"].median())
    return _DispatchGaps(late_launch_us, spread, blame(gaps), gaps)


def _word_gaps(gaps: _DispatchGaps) -> str:
    """Return the sentences that say how the time in dispatch is made up."""
    waits = None
    if gaps.late_launch_us is not None:
        waits = tr("For {time} it waits for the host to launch the next kernel.", time=duration(gaps.late_launch_us))
    if isinstance(gaps.spread, _FewPauses):
        spread = tr("Most of that is a few long pauses, of up to {time}.", time=duration(gaps.spread.longest_us))
    else:
        spread = tr(
            "The median kernel takes {kernel}, and half of the idle time is in gaps of {gap} or more.",
            kernel=duration(gaps.spread.median_kernel_us),
            gap=duration(gaps.spread.typical_gap_us),
        )
    return sentences(waits, spread)


def _graph_remedy(analyses: Analyses) -> str:
    """Return how to launch a whole step at once, as the end of a sentence."""
    in_mindspore = tr("compile the step with mindspore.jit")
    if analyses.backend.has_device:
        in_mindspore = tr("compile the step with mindspore.jit (in Model.train, set dataset_sink_mode=True too)")
    return fitting(
        analyses,
        pytorch=tr(analyses.backend.graph_remedy),
        mindspore=in_mindspore,
        tensorflow=tr(
            "keep several steps on the device (iterations_per_loop with enable_data_pre_proc, "
            "or npu_device.set_npu_loop_size in TensorFlow 2), with fixed shapes"
        ),
        otherwise=tr("run the step as one graph"),
    )


def _on_unknown_causes(analyses: Analyses) -> str:
    """Say that the causes of the gaps need the host's trace, and how to get that where the framework has one."""
    info = analyses.stated
    unlinked = tr("The profile does not link kernels to the host's work, so it cannot show the causes.")
    way = way_to(info, needs.HOST)
    text = sentences(unlinked, None if way.kind is Kind.ALREADY_ON else in_sentences(info, [way]))
    if way.kind is Kind.USUAL and not info.origin.is_received:
        text = tr(_RECORD_THE_HOST)
    return fitting(analyses, pytorch=text, mindspore=text, otherwise=unlinked)


def _on_the_cost_of_stacks(info: Info) -> str:
    if info.origin.is_received:
        return sentences(tr("Recording stacks slows the host."), received.ask_for(tr("a profile without them")))
    if info.level in ("L1", "L2"):
        return tr("Recording stacks slows the host, so confirm the size at --level L0.")
    option = "--stack" if info.level else "with_stack=True"
    return tr("Recording stacks slows the host, so confirm the size without {option}.", option=option)


@rule("--level L0", everywhere)
def idle_device(analyses: Analyses) -> Finding | None:
    """Report free time that no more particular cause explains."""
    idle = _measure_idle_time(analyses)
    if idle is None:
        return None
    finding = tr(
        "The device is idle for {time} {span} ({share:.0%})."
        if analyses.backend.has_device
        else "No operator runs for {time} {span} ({share:.0%}).",
        time=duration(idle.free_us),
        span=span(analyses),
        share=idle.free_share,
    )
    action = tr(
        "Do more per call: use a larger batch or fused operators, or {graph_remedy}.",
        graph_remedy=_graph_remedy(analyses),
    )
    where = remedy = longest = None
    if idle.gaps is not None:
        if decode_is_replayed(analyses):
            action = tr("Decode already replays graphs, so do more per kernel: use a larger batch or fused operators.")
        finding = sentences(finding, _word_gaps(idle.gaps))
        where, remedy = idle.gaps.where, without_gaps(idle.gaps.removable)
        longest = longest_of(idle.gaps.removable)
        if isinstance(idle.gaps.spread, _FewPauses):
            action = tr("Find the host's work in those pauses, and move it out of the step. p.gaps() lists them.")
    if not idle.has_host_trace:
        action = sentences(action, _on_unknown_causes(analyses))
    elif idle.has_stacks:
        action = sentences(action, _on_the_cost_of_stacks(analyses.stated))
    return Finding(idle.dispatch_us, finding, action, where, remedy=remedy, longest=longest)
