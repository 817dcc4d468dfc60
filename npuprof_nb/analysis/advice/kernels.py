"""Kernels that run slower than they need to."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.frameworks import GET_NEXT
from npuprof_nb.analysis.advice.kernel_times import as_healthy_matmuls, as_their_work
from npuprof_nb.analysis.advice.measures import (
    Cost,
    cost_of,
    kernel_cost,
    kernels_of_type,
    largest,
    place,
    time_per_step,
)
from npuprof_nb.analysis.advice.phrases import number, they_take
from npuprof_nb.analysis.advice.remedies import Remedy, replaced
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.peak import Peak
from npuprof_nb.analysis.device.tensors import Tensors
from npuprof_nb.model import needs
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.families import FUSED_COMMUNICATION
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.parts import CLOCK_ONLY, CLOCKS

RULES, rule = family()

# A shorter kernel is mostly launch overhead, whatever its shape.
_LONG_US = 50
# An axis of up to this many elements is not reported as misaligned.
_SHORT_AXIS = 256
# A larger block_dim is not taken for a number of cores.
_MOST_CORES = 64
# The clock counts as throttled once that costs this share of the kernels' time.
_THROTTLED_SHARE = 0.05


@dataclass(frozen=True)
class _SlowKernels:
    """Kernels that share a fault, and the type among them that takes the most time."""

    cost: Cost
    main_type: str | None
    remedy: Remedy


def _long_kernels(cost: Cost) -> str:
    return tr_count(number(cost.count), "{count:,} long kernel", "{count:,} long kernels")


def _as_fast_as_their_work(analyses: Analyses, kernels: pd.DataFrame) -> Remedy:
    return replaced(analyses, lambda: as_their_work(analyses, kernels))


def _tunable(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels that tuning can speed up. One that also communicates idles while it waits for other ranks."""
    return kernels[~kernels["category"].isin([FUSED_COMMUNICATION])]


def _measure_ai_cpu(analyses: Analyses) -> _SlowKernels | None:
    kernels = analyses.step_kernels
    by_core = kernels["core"].isin(["AI_CPU"])
    by_name = kernels["name"].str.contains("AiCpu", regex=False).fillna(False)
    waits_for_data = kernels.index.isin(kernels_of_type(analyses, GET_NEXT).index)
    on_ai_cpu = _tunable(kernels[(by_core | by_name) & ~waits_for_data])
    if on_ai_cpu.empty:
        require(kernels["core"].notna().any())
        return None
    return _SlowKernels(
        kernel_cost(analyses, on_ai_cpu),
        largest(on_ai_cpu, on_ai_cpu["type"]),
        _as_fast_as_their_work(analyses, on_ai_cpu),
    )


@rule("--level L1", on_cann, needs.CORES)
def ai_cpu(analyses: Analyses) -> Finding | None:
    """Report kernels that run on the AI CPU in place of the AI Cores."""
    slow = _measure_ai_cpu(analyses)
    if slow is None:
        return None
    kernels = tr_count(
        number(slow.cost.count), "{count:,} kernel on the slow AI CPU", "{count:,} kernels on the slow AI CPU"
    )
    return Finding(
        slow.cost.time_us,
        tr("{they_take}, mostly {type}.", they_take=they_take(analyses, slow.cost, kernels), type=slow.main_type),
        tr("Use a dtype that the AI Core supports (int32 for int64, float32 for float64), or an equivalent operator."),
        slow.cost.where,
        remedy=slow.remedy,
        longest=slow.cost.longest,
    )


@dataclass(frozen=True)
class _Padding:
    """The length of a misaligned axis and the next aligned length, in elements."""

    length: int
    aligned_length: int


@dataclass(frozen=True)
class _MisalignedMatmuls:
    """Matmuls with a misaligned axis. `padding` is for the shapes that take the most time."""

    cost: Cost
    alignment_bytes: int
    padding: _Padding
    remedy: Remedy


def _padding_needed(inputs: Tensors, outputs: Tensors, alignment_bytes: int) -> _Padding | None:
    """Return the padding for the first long inner axis of a matmul that is misaligned, if there is one."""
    element_bytes = inputs.first_width()
    if element_bytes is None:
        return None
    inner_axes = [shape[-1] for shape in (*inputs.shapes, *outputs.shapes) if len(shape) in (2, 3)]
    for length in inner_axes:
        axis_bytes = length * element_bytes
        if length > _SHORT_AXIS and axis_bytes % alignment_bytes != 0:
            aligned_bytes = math.ceil(axis_bytes / alignment_bytes) * alignment_bytes
            return _Padding(length, aligned_bytes // element_bytes)
    return None


def _paddings_by_shapes(matmuls: pd.DataFrame, alignment_bytes: int) -> dict[str, _Padding]:
    """Return the padding for each of the matmuls' input_shapes that needs some."""
    paddings = {}
    distinct = matmuls[["input_shapes", "input_dtypes", "output_shapes"]].drop_duplicates()
    for input_shapes, input_dtypes, output_shapes in distinct.itertuples(index=False):
        inputs = Tensors.parse(input_shapes, input_dtypes, None)
        outputs = Tensors.parse(output_shapes, None, None)
        if padding := _padding_needed(inputs, outputs, alignment_bytes):
            paddings[input_shapes] = padding
    return paddings


def _measure_misaligned_matmuls(analyses: Analyses) -> _MisalignedMatmuls | None:
    kernels = analyses.step_kernels
    require(kernels["input_shapes"].notna().any())
    alignment_bytes = analyses.backend.matmul_alignment_bytes
    assert alignment_bytes is not None
    is_long_matmul = (kernels["category"] == "matmul") & (kernels["duration_us"] >= _LONG_US)
    matmuls = kernels[is_long_matmul].dropna(subset=["input_shapes", "input_dtypes"])
    paddings = _paddings_by_shapes(matmuls, alignment_bytes)
    misaligned = matmuls[matmuls["input_shapes"].isin(list(paddings))]
    if misaligned.empty:
        return None
    main_shapes = str(largest(misaligned, misaligned["input_shapes"]))
    remedy = replaced(analyses, lambda: as_healthy_matmuls(analyses, misaligned, matmuls.drop(misaligned.index)))
    return _MisalignedMatmuls(kernel_cost(analyses, misaligned), alignment_bytes, paddings[main_shapes], remedy)


def _with_known_alignment(backend: BackendTraits) -> bool:
    return backend.matmul_alignment_bytes is not None


@rule("--level L1", _with_known_alignment, needs.SHAPES)
def misaligned_matmul(analyses: Analyses) -> Finding | None:
    """Report long matmuls with an inner axis that is no multiple of the backend's alignment."""
    matmuls = _measure_misaligned_matmuls(analyses)
    if matmuls is None:
        return None
    kernels = tr_count(number(matmuls.cost.count), "{count:,} matmul", "{count:,} matmuls")
    return Finding(
        matmuls.cost.time_us,
        tr(
            "{they_take} with an inner axis that is not a multiple of {alignment} bytes.",
            they_take=they_take(analyses, matmuls.cost, kernels),
            alignment=matmuls.alignment_bytes,
        ),
        tr(
            "Pad the axis of {length:,} to {aligned:,}.",
            length=matmuls.padding.length,
            aligned=matmuls.padding.aligned_length,
        ),
        matmuls.cost.where,
        remedy=matmuls.remedy,
        longest=matmuls.cost.longest,
    )


@dataclass(frozen=True)
class _NarrowKernels:
    """Kernels that leave cores unused. `unused_us` is what they would save if they were spread over all cores."""

    cost: Cost
    main_type: str | None
    unused_us: float
    remedy: Remedy


def _measure_narrow_kernels(analyses: Analyses) -> _NarrowKernels | None:
    kernels = analyses.step_kernels
    require("block_dim" in kernels and kernels["core"].notna().any())
    has_blocks = (kernels["block_dim"] > 0).fillna(False)
    on_cores = kernels[kernels["core"].isin(["AI_CORE", "AI_VECTOR_CORE"]) & has_blocks]
    blocks = on_cores["block_dim"].astype("float64")
    # The widest kernel shows how many cores of its kind there are.
    cores = blocks.where(blocks <= _MOST_CORES).groupby(on_cores["core"]).transform("max")
    on_cores = on_cores.assign(unused_us=on_cores["duration_us"] * (1 - blocks / cores))
    narrow = _tunable(on_cores[(blocks <= cores / 2) & (on_cores["duration_us"] >= _LONG_US)])
    if narrow.empty:
        return None
    return _NarrowKernels(
        cost=kernel_cost(analyses, narrow),
        main_type=largest(narrow, narrow["type"]),
        unused_us=time_per_step(analyses, narrow, "unused_us"),
        remedy=replaced(analyses, lambda: narrow["duration_us"] - narrow["unused_us"]),
    )


@rule("--level L1", on_cann, needs.CORES)
def block_count(analyses: Analyses) -> Finding | None:
    """Report long kernels that run on at most half of the cores."""
    narrow = _measure_narrow_kernels(analyses)
    if narrow is None:
        return None
    return Finding(
        narrow.unused_us,
        tr(
            "{they_take} on at most half of the cores, mostly {type}.",
            they_take=they_take(analyses, narrow.cost, _long_kernels(narrow.cost)),
            type=narrow.main_type,
        ),
        tr("Give them more rows to share out: a larger batch, or a layout in which the long axis comes first."),
        narrow.cost.where,
        remedy=narrow.remedy,
        longest=narrow.cost.longest,
    )


def _types_and_shapes(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[["type", "input_shapes"]].fillna(""))


def _measure_stalled_kernels(analyses: Analyses) -> _SlowKernels | None:
    efficiency = analyses.efficiency(Peak())
    require(efficiency["bound"].notna().any())
    is_long = efficiency["total_us"] / efficiency["count"] >= _LONG_US
    stalled_groups = efficiency[efficiency["bound"].isin(["latency", "scalar"]) & is_long]
    if stalled_groups.empty:
        return None
    kernels = analyses.step_kernels
    stalled = _tunable(kernels[_types_and_shapes(kernels).isin(_types_and_shapes(stalled_groups))])
    stalled = stalled[stalled["category"] != "attention"]  # It alternates between pipes by design.
    if stalled.empty:
        return None
    main_type = largest(stalled, stalled["type"])
    where = place(analyses, stalled[stalled["type"] == main_type])
    return _SlowKernels(cost_of(analyses, stalled, where), main_type, _as_fast_as_their_work(analyses, stalled))


@rule("--level L1", on_cann, needs.COUNTERS)
def no_busy_pipe(analyses: Analyses) -> Finding | None:
    """Report long kernels that neither arithmetic nor memory traffic bounds."""
    stalled = _measure_stalled_kernels(analyses)
    if stalled is None:
        return None
    return Finding(
        stalled.cost.time_us,
        tr(
            "{they_take} without keeping the cube, vector or memory pipe busy, most of the time in {type}.",
            they_take=they_take(analyses, stalled.cost, _long_kernels(stalled.cost)),
            type=stalled.main_type,
        ),
        tr("Try splitting a very long axis, another layout or a newer CANN. p.efficiency() lists the shapes."),
        stalled.cost.where,
        remedy=stalled.remedy,
        longest=stalled.cost.longest,
    )


@dataclass(frozen=True)
class _Throttling:
    """The clock while kernels run, against the highest one sampled, and the time that the difference costs."""

    mean_mhz: float
    best_mhz: float
    lost_us: float
    remedy: Remedy


def _measure_throttling(analyses: Analyses) -> _Throttling | None:
    counters = analyses.table("counters", CLOCK_ONLY)
    samples = counters[counters["name"].isin(CLOCKS)].sort_values("time_ns")
    require(len(samples))
    kernels = analyses.step_kernels.dropna(subset="start_ns")
    # Each kernel runs at the clock of the last sample before it, or else of the first sample.
    last_sample = samples["time_ns"].searchsorted(kernels["start_ns"], side="right") - 1
    clock_mhz = samples["value"].to_numpy()[last_sample.clip(min=0)]
    best_mhz = samples["value"].max()
    lost_by_kernel = kernels["duration_us"] * (1 - clock_mhz / best_mhz)
    lost_us = float(lost_by_kernel.sum()) / analyses.divisor
    compute_us = time_per_step(analyses, kernels)
    if compute_us > 0 and lost_us >= _THROTTLED_SHARE * compute_us:
        remedy = replaced(analyses, lambda: kernels["duration_us"] - lost_by_kernel)
        return _Throttling(best_mhz * (1 - lost_us / compute_us), best_mhz, lost_us, remedy)
    return None


@rule(translatable("the AI Core's clock"), on_cann)
def throttling(analyses: Analyses) -> Finding | None:
    """Report a clock that drops while kernels run."""
    clock = _measure_throttling(analyses)
    if clock is None:
        return None
    return Finding(
        clock.lost_us,
        tr(
            "Kernels run at a mean clock of {mean:,.0f} MHz, against {best:,.0f} MHz at best.",
            mean=clock.mean_mhz,
            best=clock.best_mhz,
        ),
        tr("Check the card's temperature and power limit with npu-smi."),
        tr("the AI Cores"),
        remedy=clock.remedy,
    )
