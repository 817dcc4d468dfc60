"""Particular work on the host for which the device waits."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.measures import Cost, blame, count_per_step, gap_cost, time_per_step
from npuprof_nb.analysis.advice.phrases import number, span
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_devices, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.gaps import ACTIVITIES, events_named
from npuprof_nb.model.timelines import spans
from npuprof_nb.model.units import duration

RULES, rule = family()

# Shapes count as dynamic once this share of them is absent from some step.
_DYNAMIC_SHARE = 0.3


def _gaps_with_cause(analyses: Analyses, cause: str) -> pd.DataFrame:
    """Return the gaps of one cause, or raise MissingDataError if no operator is known that could show it."""
    require(analyses.launched["operator"].notna().any())
    gaps = analyses.gaps
    return gaps[gaps["cause"] == cause]


@dataclass(frozen=True)
class _LoadingWaits:
    time_us: float
    includes_first_batch: bool
    where: str | None


def _measure_loading_waits(analyses: Analyses) -> _LoadingWaits | None:
    gaps = _gaps_with_cause(analyses, "data loading")
    fetches = events_named(analyses.table("events"), r"^enumerate\(DataLoader\)")
    _, fetch_ends = spans(fetches)
    # A window's first batch loads before its first kernel, where there is no gap to show it.
    first_fetches = fetches[fetch_ends <= analyses.kernels["start_ns"].min()]
    if gaps.empty and first_fetches.empty:
        return None
    return _LoadingWaits(
        time_us=time_per_step(analyses, gaps) + time_per_step(analyses, first_fetches),
        includes_first_batch=not first_fetches.empty,
        where=blame(gaps),
    )


@rule("--level L1", everywhere)
def data_loading(analyses: Analyses) -> Finding | None:
    """Report the time in which nothing runs because the next batch is loading."""
    waits = _measure_loading_waits(analyses)
    if waits is None:
        return None
    finding = f"Nothing runs for {duration(waits.time_us)} {span(analyses)} while the next batch loads."
    if waits.includes_first_batch:
        finding += " That includes the first batch, which precedes every kernel and so is not in the free time."
    return Finding(
        waits.time_us,
        finding,
        "Give the DataLoader more num_workers, with persistent_workers=True and pin_memory=True, or lighten its work.",
        waits.where or "DataLoader",
    )


@rule("--level L1", on_devices)
def synchronisation(analyses: Analyses) -> Finding | None:
    """Report the gaps that follow when the host waits for the device to empty its queue."""
    cost = gap_cost(analyses, _gaps_with_cause(analyses, "synchronisation"))
    return Finding(
        cost.time_us,
        f"The host waits for the device {number(cost.count)} time(s) {span(analyses)}, "
        f"and the emptied queue then costs {duration(cost.time_us)}.",
        "Keep values on the device: avoid .item(), .cpu(), printing and branching on tensors, "
        "or do so every few steps.",
        cost.where,
    )


@rule("--level L2, or --gc-detect-threshold", everywhere)
def garbage_collection(analyses: Analyses) -> Finding | None:
    """Report the gaps in which Python collects garbage."""
    gaps = _gaps_with_cause(analyses, "garbage collection")
    if gaps.empty:
        # Without Python's calls, a collection may have gone unseen.
        require((analyses.table("events")["kind"] == "python").any())
    cost = gap_cost(analyses, gaps)
    return Finding(
        cost.time_us,
        f"Garbage collection stalls the step for {duration(cost.time_us)}.",
        "Call gc.freeze() after setup, or gc.disable() and collect every few hundred steps, on all ranks at once.",
        cost.where,
    )


@rule("--level L1", on_devices)
def compilation(analyses: Analyses) -> Finding | None:
    """Report the gaps in which operators are compiled."""
    cost = gap_cost(analyses, _gaps_with_cause(analyses, "compilation"))
    if analyses.backend.runs_on_cann:
        action = (
            "Call torch.npu.set_compile_mode(jit_compile=False) and set torch.npu.config.allow_internal_format = False."
        )
    else:
        action = "Skip more steps, so that compilation ends before the capture."
    return Finding(
        cost.time_us,
        f"The device waits {duration(cost.time_us)} {span(analyses)} while operators are compiled, "
        "or fetched from the compiler's cache and dispatched.",
        action,
        cost.where,
    )


@dataclass(frozen=True)
class _DynamicShapes:
    """The share of the kernels' shapes that some step lacks, and the gaps that go to compiling and allocating."""

    varying_share: float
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
    return _DynamicShapes(varying_share, gap_cost(analyses, gaps))


@rule("--level L1", on_devices)
def dynamic_shapes(analyses: Analyses) -> Finding | None:
    """Report the time of compiling and allocating, where many shapes change from step to step."""
    shapes = _measure_dynamic_shapes(analyses)
    if shapes is None:
        return None
    return Finding(
        shapes.cost.time_us,
        f"{shapes.varying_share:.0%} of the kernels' shapes change from step to step, "
        f"and compiling or allocating for them costs {duration(shapes.cost.time_us)}.",
        "Pad or bucket the inputs to a few fixed shapes.",
        shapes.cost.where,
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
        finding = f"One gap of {duration(stalls.longest_gap_us)} goes largely to allocator calls, as at start-up."
        action = "Leave the warm-up out with --skip-first."
    else:
        finding = (
            f"{number(stalls.calls)} call(s) {span(analyses)} to get or free device memory "
            f"stall it for {duration(stalls.cost.time_us)}."
        )
        action = f"Remove empty_cache(), and set {analyses.backend.allocator_variable}=expandable_segments:True."
    return Finding(stalls.cost.time_us, finding, action, stalls.cost.where)
