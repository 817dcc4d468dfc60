"""Why the device waits for the host."""

from __future__ import annotations

from contextlib import suppress

import pandas as pd

from npuprof_nb.analysis.advice.rule import (
    Finding,
    count,
    everywhere,
    family,
    largest,
    on_cann,
    on_devices,
    per_step,
    require,
    span,
)
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.gaps import ACTIVITIES, events_named
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.timelines import spans
from npuprof_nb.model.units import duration

RULES, rule = family()

_HOST_BOUND = 0.1
_DISPATCH = ("late launch", "unknown", "back-to-back overhead")


def _caused(analyses: Analyses, cause: str) -> pd.DataFrame:
    require(analyses.launched["operator"].notna().any())
    return analyses.gaps[analyses.gaps["cause"] == cause]


def _blame(gaps: pd.DataFrame) -> str | None:
    source = largest(gaps, gaps["source"])
    there = gaps if source is None else gaps[gaps["source"].isin([source])]
    return ", ".join(filter(None, [largest(there, there["operator"]), source])) or None


def _dispatch_us(analyses: Analyses) -> float:
    """Free time that nothing more particular explains."""
    with suppress(MissingDataError):
        return per_step(analyses, analyses.gaps[analyses.gaps["cause"].isin(_DISPATCH)])
    return analyses.split.free_us


@rule("--level L0", everywhere)
def idle_device(analyses: Analyses) -> Finding | None:
    at_stake, split = _dispatch_us(analyses), analyses.split
    if at_stake < _HOST_BOUND * split.step_us:
        return None
    subject = "No operator runs" if not analyses.backend.has_device else "The device is idle"
    finding = f"{subject} for {duration(split.free_us)} {span(analyses)} ({split.share('free_us'):.0%})."
    action = f"Do more per call: use a larger batch or fused operators, or {analyses.backend.graph_remedy}."
    where = None
    with suppress(MissingDataError):
        gaps = analyses.gaps[analyses.gaps["cause"].isin(_DISPATCH)]
        late, few = gaps[gaps["cause"] == "late launch"], gaps.nlargest(3 * analyses.divisor, "duration_us")
        if len(late) and analyses.backend.has_device:
            finding += f" For {duration(per_step(analyses, late))} it waits for the host to launch the next kernel."
        if few["duration_us"].sum() > 0.5 * gaps["duration_us"].sum() and len(gaps) > 5 * len(few):
            finding += f" Most of that is a few long pauses, of up to {duration(few['duration_us'].max())}."
            action = "Find the host's work in those pauses, and move it out of the step. p.gaps() lists them."
            gaps = few
        else:
            lengths = gaps["duration_us"].sort_values()
            typical = lengths[lengths.cumsum() >= lengths.sum() / 2].min()
            finding += f" The median kernel takes {duration(analyses.stepped['duration_us'].median())}, "
            finding += f"and half of the idle time is in gaps of {duration(typical)} or more."
        where = _blame(gaps)
    if analyses.launched_if_known is None:
        action += " The host's trace, from --level L1, shows the causes."
    elif analyses.launched["source"].notna().any():
        action += " Recording stacks slows the host, so confirm the size at --level L0."
    return Finding(at_stake, finding, action, where)


@rule("--level L1", everywhere)
def data_loading(analyses: Analyses) -> Finding | None:
    gaps = _caused(analyses, "data loading")
    fetches = events_named(analyses.table("events"), r"^enumerate\(DataLoader\)")
    # A window's first batch loads before its first kernel, where there is no gap to show it.
    first = fetches[spans(fetches)[1] <= analyses.kernels["start_ns"].min()]
    if not len(gaps) + len(first):
        return None
    waited = per_step(analyses, gaps) + per_step(analyses, first)
    return Finding(
        waited,
        f"Nothing runs for {duration(waited)} {span(analyses)} while the next batch loads."
        + " That includes the first batch, which precedes every kernel and so is not in the free time."
        * bool(len(first)),
        "Give the DataLoader more num_workers, with persistent_workers=True and pin_memory=True, or lighten its work.",
        _blame(gaps) or "DataLoader",
    )


@rule("--level L1", on_devices)
def synchronisation(analyses: Analyses) -> Finding | None:
    gaps = _caused(analyses, "synchronisation")
    return Finding(
        per_step(analyses, gaps),
        f"The host waits for the device {count(analyses, gaps)} time(s) {span(analyses)}, "
        f"and the emptied queue then costs {duration(per_step(analyses, gaps))}.",
        "Keep values on the device: avoid .item(), .cpu(), printing and branching on tensors, "
        "or do so every few steps.",
        _blame(gaps),
    )


@rule("--level L2, or --gc-detect-threshold", everywhere)
def garbage_collection(analyses: Analyses) -> Finding | None:
    gaps = _caused(analyses, "garbage collection")
    require(len(gaps) or (analyses.table("events")["kind"] == "python").any())
    return Finding(
        per_step(analyses, gaps),
        f"Garbage collection stalls the step for {duration(per_step(analyses, gaps))}.",
        "Call gc.freeze() after setup, or gc.disable() and collect every few hundred steps, on all ranks at once.",
        _blame(gaps),
    )


@rule("--level L1", on_devices)
def compilation(analyses: Analyses) -> Finding | None:
    gaps = _caused(analyses, "compilation")
    on_npu = (
        "Call torch.npu.set_compile_mode(jit_compile=False) and set torch.npu.config.allow_internal_format = False."
    )
    return Finding(
        per_step(analyses, gaps),
        f"The device waits {duration(per_step(analyses, gaps))} {span(analyses)} while operators are compiled, "
        "or fetched from the compiler's cache and dispatched.",
        on_npu if analyses.backend.runs_on_cann else "Skip more steps, so that compilation ends before the capture.",
        _blame(gaps),
    )


@rule("--level L1", on_devices)
def dynamic_shapes(analyses: Analyses) -> Finding | None:
    require(analyses.stepped["input_shapes"].notna().any())
    steps = analyses.stepped.groupby(["type", "input_shapes"])["step"].nunique()
    varying = (steps < analyses.stepped["step"].nunique()).mean() if len(steps) else 0
    if varying < 0.3:
        return None
    gaps = pd.concat([_caused(analyses, "compilation"), _caused(analyses, "memory allocation")])
    return Finding(
        per_step(analyses, gaps),
        f"{varying:.0%} of the kernels' shapes change from step to step, "
        f"and compiling or allocating for them costs {duration(per_step(analyses, gaps))}.",
        "Pad or bucket the inputs to a few fixed shapes.",
        _blame(gaps),
    )


@rule("--level L1", on_devices)
def allocator_churn(analyses: Analyses) -> Finding | None:
    gaps = _caused(analyses, "memory allocation")
    calls = events_named(analyses.table("events"), ACTIVITIES["memory allocation"])
    if analyses.info.steps is None and gaps["duration_us"].max() > 0.5 * gaps["duration_us"].sum():
        finding = f"One gap of {duration(gaps['duration_us'].max())} goes largely to allocator calls, as at start-up."
        return Finding(per_step(analyses, gaps), finding, "Leave the warm-up out with --skip-first.", _blame(gaps))
    return Finding(
        per_step(analyses, gaps),
        f"{count(analyses, calls)} call(s) {span(analyses)} to get or free device memory "
        f"stall it for {duration(per_step(analyses, gaps))}.",
        f"Remove empty_cache(), and set {analyses.backend.allocator_variable}=expandable_segments:True.",
        _blame(gaps),
    )


@rule("profiler_metadata.json", on_cann)
def environment(analyses: Analyses) -> Finding | None:
    variables = analyses.info.metadata.get("ENV_VARIABLES")
    require(isinstance(variables, dict))
    harmful = {"ASCEND_LAUNCH_BLOCKING": ("1",), "ASCEND_GLOBAL_LOG_LEVEL": ("0", "1")}
    found = [
        f"{name}={variables[name]}" for name, values in harmful.items() if variables and variables.get(name) in values
    ]
    if not found:
        return None
    idle = f"{duration(analyses.split.free_us)} {span(analyses)}"
    finding = f"{' and '.join(found)} slows every launch, and the device is idle for {idle}."
    return Finding(analyses.split.free_us, finding, "Unset it, except for debugging.", "the environment")


@rule("--level L0", on_cann)
def host_settings(analyses: Analyses) -> Finding | None:
    if _dispatch_us(analyses) < 3 * _HOST_BOUND * analyses.split.step_us:
        return None
    return Finding(
        None,
        f"The host sets the pace ({analyses.split.share('free_us'):.0%} free time), so its settings matter. "
        "The profile does not show them.",
        "In a script, try TASK_QUEUE_ENABLE=2 and CPU_AFFINITY_CONF=1 (core binding), tcmalloc or jemalloc through "
        "LD_PRELOAD, transparent huge pages, and a larger ACLNN_CACHE_LIMIT and HOST_CACHE_CAPACITY. Measure each.",
        "the host",
    )
