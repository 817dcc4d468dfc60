"""Memory that grows, or is held without being used. These findings put no time at stake."""

from __future__ import annotations

from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_devices, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory import allocations
from npuprof_nb.model.units import size

RULES, rule = family()


@rule("--level L2 and --active 3", everywhere)
def memory_growth(analyses: Analyses) -> Finding | None:
    steps = allocations.per_step(analyses.memory, analyses.step_starts())
    require(len(steps) >= 3)
    growth = steps.diff().dropna()
    if not (growth >= 1 << 20).all(axis=None):
        return None
    return Finding(
        None,
        f"Allocated memory grows in each of {len(steps)} steps, by {size(growth['max'].mean())} a step.",
        "Look for tensors that are kept, such as losses or outputs in a list. Keep only .item(), or a host copy. "
        "p.operator_memory lists the blocks that are never released.",
    )


@rule("--level L2", on_devices)
def reserved_memory(analyses: Analyses) -> Finding | None:
    require(analyses.memory["reserved_bytes"].notna().any())
    allocated, reserved = int(analyses.memory["allocated_bytes"].max()), int(analyses.memory["reserved_bytes"].max())
    if reserved - allocated < max(0.4 * reserved, 2 << 30):
        return None
    variable = analyses.backend.allocator_variable
    expandable = "expandable_segments:True" in str(analyses.info.metadata.get("ENV_VARIABLES"))
    return Finding(
        None,
        f"{size(reserved)} are reserved, but at most {size(allocated)} are allocated.",
        "Look for a higher peak before the capture."
        if expandable
        else f"If memory is short, set {variable}=expandable_segments:True.",
    )
