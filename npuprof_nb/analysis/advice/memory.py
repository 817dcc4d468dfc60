"""Memory that grows, or is held without being used. These findings put no time at stake."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_devices, require
from npuprof_nb.analysis.advice.serving_gaps import decodes
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory import allocations
from npuprof_nb.model.units import size

RULES, rule = family()

# Memory grows if its lowest and its highest level both rise by this much in every step, over at least so many steps.
_LEAST_GROWTH_BYTES = 2**20
_FEWEST_STEPS = 3
# Reserved memory that is never allocated must reach both this share and this size to be reported.
_LEAST_UNUSED_SHARE = 0.4
_LEAST_UNUSED_BYTES = 2 * 2**30
_LOOK_EARLIER = "Look for a higher peak before the capture."


@dataclass(frozen=True)
class _Growth:
    steps: int
    bytes_per_step: float


def _measure_growth(analyses: Analyses) -> _Growth | None:
    levels = allocations.range_in_each_step(analyses.memory, analyses.step_starts())
    require(len(levels) >= _FEWEST_STEPS)
    rises = levels.diff().dropna()
    if not (rises >= _LEAST_GROWTH_BYTES).all(axis=None):
        return None
    return _Growth(steps=len(levels), bytes_per_step=rises["max"].mean())


@rule("--level L2 and --active 3", everywhere)
def memory_growth(analyses: Analyses) -> Finding | None:
    """Report allocated memory that rises in every step."""
    growth = _measure_growth(analyses)
    if growth is None:
        return None
    action = "Look for tensors that are kept, such as losses or outputs in a list. Keep only .item(), or a host copy."
    if decodes(analyses):
        action = (
            "A cache of keys and values grows so until its request ends. Beyond that, look for outputs that are kept."
        )
    return Finding(
        None,
        f"Allocated memory grows in each of {growth.steps} steps, by {size(growth.bytes_per_step)} a step.",
        f"{action} p.operator_memory lists the blocks that are never released.",
    )


@dataclass(frozen=True)
class _UnusedReserve:
    """The peaks of allocated and of reserved memory, and whether the allocator's segments were expandable."""

    allocated_bytes: int
    reserved_bytes: int
    is_expandable: bool


def _measure_unused_reserve(analyses: Analyses) -> _UnusedReserve | None:
    usage = analyses.memory
    require(usage["reserved_bytes"].notna().any())
    allocated = int(usage["allocated_bytes"].max())
    reserved = int(usage["reserved_bytes"].max())
    if reserved - allocated < max(_LEAST_UNUSED_SHARE * reserved, _LEAST_UNUSED_BYTES):
        return None
    variables = str(analyses.info.metadata.get("ENV_VARIABLES"))
    return _UnusedReserve(allocated, reserved, is_expandable="expandable_segments:True" in variables)


@rule("--level L2", on_devices)
def reserved_memory(analyses: Analyses) -> Finding | None:
    """Report memory that the allocator reserves and never hands out."""
    reserve = _measure_unused_reserve(analyses)
    if reserve is None:
        return None
    finding = f"{size(reserve.reserved_bytes)} are reserved, but at most {size(reserve.allocated_bytes)} are allocated."
    if reserve.is_expandable:
        action = _LOOK_EARLIER
    else:
        in_pytorch = f"If memory is short, set {analyses.backend.allocator_variable}=expandable_segments:True."
        action = fitting(analyses, pytorch=in_pytorch, otherwise=_LOOK_EARLIER)
    return Finding(None, finding, action)
