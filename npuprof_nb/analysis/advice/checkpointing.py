"""The forward work that activation checkpointing repeats in the backward pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.advice.frameworks import fitting, may_be_mindspeed
from npuprof_nb.analysis.advice.measures import place, time_per_step
from npuprof_nb.analysis.advice.phrases import all_of, span
from npuprof_nb.analysis.advice.remedies import without
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES, RECOMPUTE
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model import ancestry, needs, remedies
from npuprof_nb.model.language import listed, sentences, tr
from npuprof_nb.model.remedies import Kind, way_to
from npuprof_nb.model.timelines import spans
from npuprof_nb.model.units import duration, size
from npuprof_nb.model.vocabulary import ON_THE_CUBE

RULES, rule = family()

# At most so many modules are named, each with at least this share of the recomputed time.
_MOST_MODULES = 3
_NAMED_SHARE = 0.05
# Keeping the matmuls' results is advised where they are this share of the recomputed time.
_MOSTLY = 0.5


@dataclass(frozen=True)
class _PeakMemory:
    """The most that was allocated, and the most that was reserved, if that is known."""

    allocated_bytes: int
    reserved_bytes: int | None


@dataclass(frozen=True)
class _Recomputation:
    """What checkpointing repeats. Times are per step.

    Attributes
    ----------
    compute_us, cube_us
        The time of its compute kernels, and the part of that in matmuls, convolutions and attention.
    communication_us, idle_us
        The time of its collectives, and that of the gaps before its kernels.
    by_module_us
        The compute time under each of the checkpointed modules that have most of it, by path.
    """

    compute_us: float
    share_of_compute: float
    cube_us: float
    communication_us: float
    idle_us: float
    by_module_us: dict[str, float]
    where: str | None
    memory: _PeakMemory | None


def _by_checkpointed_module(analyses: Analyses, kernels: pd.DataFrame) -> dict[str, float]:
    """Return the kernels' time per step by the outermost module that was called again."""
    events, described = analyses.table("events"), analyses.event_descriptions
    is_called_again = events["kind"].isin(["module"]) & described["phase"].isin([RECOMPUTE])
    is_outermost = is_called_again & (
        ancestry.nearest(events, is_called_again)[ancestry.positions(events["parent"])] < 0
    )
    launcher = ancestry.positions(analyses.launched["event"].loc[kernels.index])
    outermost = ancestry.nearest(events, is_outermost)[launcher]
    paths = described["module"].array.take(np.where(outermost >= 0, outermost, launcher))
    totals = kernels["duration_us"].groupby(paths, observed=True).sum().nlargest(_MOST_MODULES)
    named = totals[totals >= _NAMED_SHARE * kernels["duration_us"].sum()]
    return {str(path): total_us / analyses.divisor for path, total_us in named.items()}


def _idle_before_us(analyses: Analyses, kernels: pd.DataFrame) -> float:
    gaps = analyses.step_gaps
    _, ends_ns = spans(gaps)
    return time_per_step(analyses, gaps[np.isin(ends_ns, kernels["start_ns"].dropna().to_numpy("int64"))])


def _peak_memory(analyses: Analyses) -> _PeakMemory | None:
    try:
        allocated, reserved = analyses.memory[["allocated_bytes", "reserved_bytes"]].max()
    except NpuprofError:
        return None
    if pd.isna(allocated):
        return None
    return _PeakMemory(int(allocated), None if pd.isna(reserved) else int(reserved))


def _measure_recomputation(analyses: Analyses) -> _Recomputation | None:
    phases = analyses.launched["phase"]
    if not phases.isin([RECOMPUTE]).any():
        # A trace that does not say when autograd was on hides most forms of checkpointing.
        require(not phases.isin(BACKWARD_PHASES).any() or analyses.table("events")["with_grad"].notna().any())
        return None
    repeated = analyses.kernels[phases.isin([RECOMPUTE])]
    compute = analyses.step_kernels[analyses.step_kernels.index.isin(repeated.index)]
    compute_us = time_per_step(analyses, compute)
    if not compute_us:
        return None
    by_module_us = _by_checkpointed_module(analyses, compute)
    return _Recomputation(
        compute_us=compute_us,
        share_of_compute=compute_us / time_per_step(analyses, analyses.step_kernels),
        cube_us=time_per_step(analyses, compute[compute["category"].isin(ON_THE_CUBE)]),
        communication_us=time_per_step(analyses, repeated[repeated["kind"].isin(["communication"])]),
        idle_us=_idle_before_us(analyses, repeated),
        by_module_us=by_module_us,
        where=next(iter(by_module_us), None) or place(analyses, compute),
        memory=_peak_memory(analyses),
    )


def _with_modules(repeats: str, repeated: _Recomputation) -> str:
    """End the clause `repeats` with the modules, each by its class unless two have the same."""
    paths = list(repeated.by_module_us)
    if not paths:
        return tr("{repeats}.", repeats=repeats)
    names = [path.rpartition("/")[2] for path in paths]
    if len(set(names)) < len(names):
        names = paths
    times = [duration(time_us) for time_us in repeated.by_module_us.values()]
    if times == [duration(repeated.compute_us)]:
        return tr("{repeats}, all of it in {module}.", repeats=repeats, module=names[0])
    shares = [tr("{time} in {module}", time=time, module=name) for time, name in zip(times, names, strict=True)]
    return tr("{repeats}: {modules}.", repeats=repeats, modules=listed(shares))


def _finding(analyses: Analyses, repeated: _Recomputation) -> str:
    repeats = tr(
        "Checkpointing repeats {time} of the forward pass {span}, {share:.0%} of compute",
        time=duration(repeated.compute_us),
        span=span(analyses),
        share=repeated.share_of_compute,
    )
    text = _with_modules(repeats, repeated)
    further = []
    if repeated.communication_us >= _NAMED_SHARE * repeated.compute_us:
        further.append(tr("{time} of collectives", time=duration(repeated.communication_us)))
    if repeated.idle_us >= _NAMED_SHARE * repeated.compute_us:
        further.append(tr("{time} of gaps", time=duration(repeated.idle_us)))
    if further:
        return sentences(text, tr("With it come {costs}.", costs=all_of(further)))
    return text


def _room(analyses: Analyses, memory: _PeakMemory | None) -> str:
    """Say what is known of the memory. A profile does not have the size of the dropped activations."""
    if memory is None:
        info = analyses.stated
        if way_to(info, needs.MEMORY).kind in (Kind.USUAL, Kind.SWITCH) and not info.origin.is_received:
            return tr("That needs more memory, and this profile does not show how much is in use: --memory records it.")
        unknown = tr("That needs more memory, and this profile does not show how much is in use.")
        return sentences(unknown, remedies.remedy(info, needs.MEMORY))
    if not analyses.backend.has_device:
        peak = tr("the capture's own allocations peak at {peak}", peak=size(memory.allocated_bytes))
    elif memory.reserved_bytes is None or memory.reserved_bytes <= memory.allocated_bytes:
        peak = tr("the peak is {peak}", peak=size(memory.allocated_bytes))
    else:
        room = size(memory.reserved_bytes - memory.allocated_bytes)
        peak = tr(
            "the peak is {peak}, which leaves {room} of what is reserved", peak=size(memory.allocated_bytes), room=room
        )
    return tr("That needs more memory, and may not fit: {usage}.", usage=peak)


def _action(analyses: Analyses, repeated: _Recomputation) -> str:
    general = in_pytorch = tr("Where memory allows, turn it off or checkpoint fewer layers.")
    if may_be_mindspeed(analyses):
        in_pytorch = sentences(
            in_pytorch, tr("Under MindSpeed, lower --recompute-num-layers with --recompute-method block.")
        )
    elif repeated.cube_us >= _MOSTLY * repeated.compute_us:
        in_pytorch = sentences(
            in_pytorch, tr("Or keep the matmuls' results, with create_selective_checkpoint_contexts.")
        )
    room = _room(analyses, repeated.memory)
    in_pytorch = sentences(in_pytorch, room, tr("npuprof_nb.experiment compares time and memory."))
    return fitting(analyses, pytorch=in_pytorch, otherwise=sentences(general, room))


@rule("--level L1", everywhere)
def recomputation(analyses: Analyses) -> Finding | None:
    """Report the forward work that runs again during the backward pass."""
    if analyses.basis.serves:
        return None
    repeated = _measure_recomputation(analyses)
    if repeated is None:
        return None
    return Finding(
        repeated.compute_us + repeated.communication_us + repeated.idle_us,
        _finding(analyses, repeated),
        _action(analyses, repeated),
        repeated.where,
        remedy=without(analyses, RECOMPUTE),
        longest=longest_of(analyses.kernels[analyses.launched["phase"].isin([RECOMPUTE])]),
    )
