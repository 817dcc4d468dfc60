"""Particular work on the host for which the device waits."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.decoding import explained_gaps
from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.inputs import faster_loading
from npuprof_nb.analysis.advice.measures import Cost, count_per_step, gap_cost
from npuprof_nb.analysis.advice.phrases import number, span
from npuprof_nb.analysis.advice.remedies import without, without_gaps
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_devices, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.gaps import ACTIVITIES
from npuprof_nb.analysis.steps.host import events_named
from npuprof_nb.model import needs, received
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.timelines import covered_ns, end_ns
from npuprof_nb.model.units import duration

RULES, rule = family()

# Shapes count as dynamic once this share of them is absent from some step.
_DYNAMIC_SHARE = 0.3
# Every run has some waits on the device and some copies. They are worth a finding from this share of the step.
_NOTABLE_SHARE = 0.05


def _gaps_with_cause(analyses: Analyses, cause: str) -> pd.DataFrame:
    """Return the gaps of one cause, or raise MissingDataError if there are none and no operator is known."""
    has_operators = analyses.launched["operator"].notna().any()
    gaps = analyses.step_gaps[analyses.step_gaps["cause"] == cause]
    require(has_operators or len(gaps))
    return gaps


def _time_in_us(analyses: Analyses, activity: str) -> float:
    """Return the time per step in the events of one of the `ACTIVITIES`, whether or not anything runs meanwhile."""
    steps = analyses.steps.averaged.dropna(subset="start_ns")
    events = events_named(analyses.table("events"), ACTIVITIES[activity])
    total_ns = covered_ns(events, steps["start_ns"].to_numpy("int64"), end_ns(steps, "step_us")).sum()
    return float(total_ns) / 1000 / analyses.divisor


@rule("--level L1", everywhere)
def data_loading(analyses: Analyses) -> Finding | None:
    """Report the time in which nothing runs because the next batch is loading."""
    cost = gap_cost(analyses, _gaps_with_cause(analyses, "data loading"))
    time_us = cost.time_us
    finding = tr(
        "Nothing runs for {time} {span} while the next batch loads.", time=duration(time_us), span=span(analyses)
    )
    # On the host, the loader's own operators leave no gap.
    if not analyses.backend.has_device and (loading_us := _time_in_us(analyses, "data loading")) > time_us:
        time_us = loading_us
        finding = tr("The next batch loads for {time} {span}.", time=duration(loading_us), span=span(analyses))
    return Finding(
        time_us,
        finding,
        faster_loading(analyses),
        cost.where or fitting(analyses, pytorch="DataLoader", otherwise=tr("the dataset")),
        remedy=without(analyses, "data loading"),
        longest=cost.longest,
    )


@rule("--level L1", on_devices)
def device_wait(analyses: Analyses) -> Finding | None:
    """Report the gaps in which the next kernel is queued, so that the host is not to blame."""
    require(analyses.launches is not None)
    gaps = analyses.step_gaps
    cost = gap_cost(analyses, gaps[gaps["cause"] == "device wait"])
    if cost.time_us < _NOTABLE_SHARE * analyses.split.step_us:
        return None
    return Finding(
        cost.time_us,
        tr(
            "For {time} {span} nothing runs although the next kernel is queued. A faster host would not help.",
            time=duration(cost.time_us),
            span=span(analyses),
        ),
        tr(
            "See in p.timeline() what that kernel waits for: an event of another stream, "
            "another process on the device, or work that was not recorded."
        ),
        cost.where,
        longest=cost.longest,
    )


@rule("--level L0", on_devices)
def copies(analyses: Analyses) -> Finding | None:
    """Report the gaps in which the device only copies."""
    gaps = analyses.step_gaps
    cost = gap_cost(analyses, gaps[gaps["cause"] == "copy"])
    if cost.time_us < _NOTABLE_SHARE * analyses.split.step_us:
        return None
    return Finding(
        cost.time_us,
        tr(
            "For {time} {span} the device copies, and no kernel runs.", time=duration(cost.time_us), span=span(analyses)
        ),
        fitting(
            analyses,
            pytorch=tr(
                "Copy from pinned memory with non_blocking=True on a stream of its own, a step ahead, or copy less."
            ),
            mindspore=tr("Send batches ahead with dataset_sink_mode=True in Model.train, or copy less."),
            tensorflow=tr(
                "Feed batches from a Dataset with enable_data_pre_proc, in place of feed_dict, or copy less."
            ),
            otherwise=tr("Copy a step ahead on a stream of its own, or copy less."),
        ),
        cost.where,
        remedy=without(analyses, "copy"),
        longest=cost.longest,
    )


@rule("--level L1", on_devices)
def synchronisation(analyses: Analyses) -> Finding | None:
    """Report the gaps that follow when the host waits for the device to empty its queue."""
    gaps = _gaps_with_cause(analyses, "synchronisation")
    gaps = gaps.drop(explained_gaps(analyses), errors="ignore")
    cost = gap_cost(analyses, gaps)
    # A single step has no next one that the host could get on with, so its replay would not show the gain.
    remedy = without(analyses, "synchronisation") if (analyses.basis.count or 1) > 1 else without_gaps(gaps)
    reading = fitting(
        analyses,
        pytorch=listed([".item()", ".cpu()"]),
        mindspore=listed([".asnumpy()", ".item()"]),
        otherwise=tr("fetching"),
    )
    return Finding(
        cost.time_us,
        tr_count(
            number(cost.count),
            "The host waits for the device once {span}, and the emptied queue then costs {time}.",
            "The host waits for the device {count:,} times {span}, and the emptied queue then costs {time}.",
            span=span(analyses),
            time=duration(cost.time_us),
        ),
        tr(
            "Keep values on the device: avoid {reading}, printing and branching on tensors, or do so every few steps.",
            reading=reading,
        ),
        cost.where,
        remedy=remedy,
        longest=cost.longest,
    )


@rule(translatable("--level L2, or --gc-detect-threshold"), everywhere, needs.STACKS)
def garbage_collection(analyses: Analyses) -> Finding | None:
    """Report the gaps in which Python collects garbage."""
    gaps = _gaps_with_cause(analyses, "garbage collection")
    if gaps.empty:
        # Without Python's calls, a collection may have gone unseen.
        require((analyses.table("events")["kind"] == "python").any())
    cost = gap_cost(analyses, gaps)
    return Finding(
        cost.time_us,
        tr("Garbage collection stalls the step for {time}.", time=duration(cost.time_us)),
        tr("Call gc.freeze() after setup, or gc.disable() and collect every few hundred steps, on all ranks at once."),
        cost.where,
        remedy=without(analyses, "garbage collection"),
        longest=cost.longest,
    )


def _against_compiling(analyses: Analyses) -> str:
    """Return what to do about compilation within the steps."""
    own = tr("Skip more steps, so that compilation ends before the capture.")
    earlier = own_or_asked(analyses.stated, own, received.LATER_STEPS)
    in_pytorch = sentences(earlier, tr("If it recurs, TORCH_LOGS=recompiles says why."))
    if analyses.backend.runs_on_cann:
        in_pytorch = tr(
            "Call torch.npu.set_compile_mode(jit_compile=False) and set torch.npu.config.allow_internal_format = False."
        )
    otherwise = sentences(earlier, tr("If it recurs, keep the inputs' shapes fixed."))
    return fitting(analyses, pytorch=in_pytorch, otherwise=otherwise)


def _compiling_on_the_host(analyses: Analyses) -> Finding:
    """Word the time in the compiler's own events. On the host those count as work, and leave no gap."""
    time_us = _time_in_us(analyses, "compilation")
    finding = tr("Compiling takes {time} {span}.", time=duration(time_us), span=span(analyses))
    return Finding(time_us, finding, _against_compiling(analyses), remedy=without(analyses, "compilation"))


@rule("--level L1", everywhere)
def compilation(analyses: Analyses) -> Finding | None:
    """Report the time in which operators or graphs are compiled, and nothing else runs."""
    if not analyses.backend.has_device:
        return _compiling_on_the_host(analyses)
    cost = gap_cost(analyses, _gaps_with_cause(analyses, "compilation"))
    return Finding(
        cost.time_us,
        tr(
            "The device waits {time} {span} while operators are compiled, "
            "or fetched from the compiler's cache and dispatched.",
            time=duration(cost.time_us),
            span=span(analyses),
        ),
        _against_compiling(analyses),
        cost.where,
        remedy=without(analyses, "compilation"),
        longest=cost.longest,
    )


@dataclass(frozen=True)
class _DynamicShapes:
    """The share of the kernels' shapes that some step lacks, and the gaps that go to compiling and allocating."""

    varying_share: float
    gaps: pd.DataFrame
    cost: Cost


def _measure_dynamic_shapes(analyses: Analyses) -> _DynamicShapes | None:
    kernels = analyses.step_kernels
    require(kernels["input_shapes"].notna().any())
    steps_by_shape = kernels.groupby(["type", "input_shapes"])["step"].nunique()
    if steps_by_shape.empty:
        return None
    varying_share = (steps_by_shape < kernels["step"].nunique()).mean()
    if varying_share < _DYNAMIC_SHARE:
        return None
    gaps = pd.concat([_gaps_with_cause(analyses, "compilation"), _gaps_with_cause(analyses, "memory allocation")])
    return _DynamicShapes(varying_share, gaps, gap_cost(analyses, gaps))


@rule("--level L1", on_devices, needs.SHAPES)
def dynamic_shapes(analyses: Analyses) -> Finding | None:
    """Report the time of compiling and allocating, where many shapes change from step to step."""
    shapes = _measure_dynamic_shapes(analyses)
    if shapes is None:
        return None
    return Finding(
        shapes.cost.time_us,
        tr(
            "{share:.0%} of the kernels' shapes change from step to step, "
            "and compiling or allocating for them costs {time}.",
            share=shapes.varying_share,
            time=duration(shapes.cost.time_us),
        ),
        tr("Pad or bucket the inputs to a few fixed shapes."),
        shapes.cost.where,
        remedy=without_gaps(shapes.gaps),
        longest=shapes.cost.longest,
    )


@dataclass(frozen=True)
class _AllocatorStalls:
    """The allocator's calls and their gaps. One gap with most of the time, where steps are unknown, is a start-up."""

    calls: float
    cost: Cost
    longest_gap_us: float
    is_start_up: bool


def _measure_allocator_stalls(analyses: Analyses) -> _AllocatorStalls:
    gaps = _gaps_with_cause(analyses, "memory allocation")
    calls = events_named(analyses.table("events"), ACTIVITIES["memory allocation"])
    longest_gap_us = gaps["duration_us"].max()
    return _AllocatorStalls(
        calls=count_per_step(analyses, calls),
        cost=gap_cost(analyses, gaps),
        longest_gap_us=longest_gap_us,
        is_start_up=analyses.info.steps is None and longest_gap_us > gaps["duration_us"].sum() / 2,
    )


@rule("--level L1", on_devices)
def allocator_churn(analyses: Analyses) -> Finding | None:
    """Report the gaps in which the host gets or frees device memory."""
    stalls = _measure_allocator_stalls(analyses)
    if stalls.is_start_up:
        finding = tr(
            "One gap of {time} goes largely to allocator calls, as at start-up.", time=duration(stalls.longest_gap_us)
        )
        own = tr("Leave the warm-up out with --skip-first.")
        action = own_or_asked(analyses.stated, own, received.LATER_STEPS)
    else:
        finding = tr_count(
            number(stalls.calls),
            "{count:,} call {span} to get or free device memory stalls the device for {time}.",
            "{count:,} calls {span} to get or free device memory stall the device for {time}.",
            span=span(analyses),
            time=duration(stalls.cost.time_us),
        )
        action = fitting(
            analyses,
            pytorch=tr(
                "Remove empty_cache(), and set {variable}=expandable_segments:True.",
                variable=analyses.backend.allocator_variable,
            ),
            mindspore=tr("Remove empty_cache(), and give mindspore.runtime.set_memory a larger init_size."),
            otherwise=tr("Keep shapes fixed, and reuse buffers from step to step."),
        )
    return Finding(
        stalls.cost.time_us,
        finding,
        action,
        stalls.cost.where,
        remedy=without(analyses, "memory allocation"),
        longest=stalls.cost.longest,
    )
