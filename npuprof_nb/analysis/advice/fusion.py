"""Runs of small kernels that one fused operator replaces. `kernel_runs` says what the patterns' letters stand for."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.frameworks import fitting, is_verl, may_be_mindspeed
from npuprof_nb.analysis.advice.kernel_runs import Runs, find_runs
from npuprof_nb.analysis.advice.kernel_times import as_one_kernel
from npuprof_nb.analysis.advice.measures import Cost, cost_of, kernel_cost, place, time_per_step
from npuprof_nb.analysis.advice.phrases import number, span
from npuprof_nb.analysis.advice.remedies import Remedy, less_exposed, replaced
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_cann, require
from npuprof_nb.analysis.advice.serving_gaps import decodes
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.model.units import duration

RULES, rule = family()

# An optimizer is reported from this many unfused kernels a step.
_MANY_OPTIMIZER_KERNELS = 50
# All-reduces that are exposed for over this share of their time are reported from this many a step.
_NEARLY_ALL = 0.9
_MANY_ALL_REDUCES = 4
# How many tensors of a weight's size a fused update reads and writes, against its separate operators.
_TRAFFIC_OF_FUSED_ADAM = 7 / 20
_TRAFFIC_OF_FUSED_SGD = 5 / 8
_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


@dataclass(frozen=True)
class _WrittenOut:
    """How many times a step an operator is written out, and the cost of the separate kernels."""

    times: float
    cost: Cost
    runs: Runs


def _measure_written_out(analyses: Analyses, pattern: str, spared: str) -> _WrittenOut | None:
    runs = find_runs(analyses, pattern, spared)
    if runs.count == 0:
        return None
    return _WrittenOut(runs.count / analyses.divisor, kernel_cost(analyses, runs.kernels), runs)


@dataclass(frozen=True, kw_only=True)
class _Fused:
    """The fused operator in each place that has one.

    Attributes
    ----------
    on_npu
        Its name in torch_npu.
    on_gpu, on_cpu
        What PyTorch offers on other backends.
    mindspore
        Its name in mindspore.ops, which has it only for the NPU.
    mindspeed
        The flag with which MindSpeed uses it.
    is_patched_by_verl
        Whether verl puts it into the models that it knows.
    tensors
        How many tensors as large as its result it reads and writes.
    """

    on_npu: str
    on_gpu: str = "torch.compile"
    on_cpu: str = "torch.compile"
    mindspore: str | None = None
    mindspeed: str | None = None
    is_patched_by_verl: bool = False
    tensors: int = 2


def _action(analyses: Analyses, fused: _Fused) -> str:
    """Return how to get the fused operator, in the framework and on the backend that ran."""
    in_mindspore = None
    if fused.mindspore:
        in_mindspore = tr(
            "Use {operator}." if analyses.backend.runs_on_cann else "On an NPU, use {operator}.",
            operator=f"mindspore.ops.{fused.mindspore}",
        )
    otherwise = tr("Use one fused operator in their place, where the framework has one.")
    return fitting(analyses, pytorch=_action_in_pytorch(analyses, fused), mindspore=in_mindspore, otherwise=otherwise)


def _action_in_pytorch(analyses: Analyses, fused: _Fused) -> str:
    on_npu = f"torch_npu.{fused.on_npu}"
    if not analyses.backend.has_device:
        return tr("Use {operator}, or on an NPU {on_npu}.", operator=fused.on_cpu, on_npu=on_npu)
    if not analyses.backend.runs_on_cann:
        return tr("Use {operator}, or on an NPU {on_npu}.", operator=fused.on_gpu, on_npu=on_npu)
    if fused.mindspeed and may_be_mindspeed(analyses):
        return tr("Under MindSpeed, pass {flag}. Otherwise use {operator}.", flag=fused.mindspeed, operator=on_npu)
    if fused.is_patched_by_verl and is_verl(analyses):
        return tr(
            "Use {operator}. verl's FSDP engine does so only for the models in its npu_patch.py, without use_liger.",
            operator=on_npu,
        )
    return tr("Use {operator}.", operator=on_npu)


def _fusing(analyses: Analyses, runs: Runs, fused: _Fused) -> Remedy:
    """Return the remedy that launches one kernel for each run. It costs its memory traffic, or else its matmuls."""

    def new_us() -> pd.Series:
        is_matmul = runs.kernels["category"].isin(["matmul"])
        if is_matmul.any():
            return runs.kernels["duration_us"].where(is_matmul, 0)
        return as_one_kernel(analyses, runs.kernels, runs.run, fused.tensors)

    return replaced(analyses, new_us, unlaunched=runs.run.index[runs.run.duplicated(keep="last")])


def _unfused(analyses: Analyses, what: str, *, pattern: str, fused: _Fused, spared: str = "") -> Finding | None:
    """Report an operator that is written out as separate kernels.

    Parameters
    ----------
    what
        The operator, as the start of a sentence.
    pattern, spared
        The letters of its kernels, and those among them that fusing does not replace.
    """
    written_out = _measure_written_out(analyses, pattern, spared)
    if written_out is None:
        return None
    cost = written_out.cost
    finding = tr_count(
        number(written_out.times),
        "{operator} runs unfused once {span}, as {kernels:,} kernels that take {time}.",
        "{operator} runs unfused {count:,} times {span}, as {kernels:,} kernels that take {time}.",
        operator=what,
        span=span(analyses),
        kernels=number(cost.count),
        time=duration(cost.time_us),
    )
    remedy = _fusing(analyses, written_out.runs, fused)
    return Finding(cost.time_us, finding, _action(analyses, fused), cost.where, remedy=remedy, longest=cost.longest)


@rule("--level L1", everywhere)
def rms_norm(analyses: Analyses) -> Finding | None:
    """Report runs of a square, a mean, an addition, a root and a product.

    The square can be a product, and the mean a sum and a division. After a subtraction the run is part of a LayerNorm.
    """
    return _unfused(
        analyses,
        "RMSNorm",
        pattern="(?<!d)(?<!dc)c?[pm]c*(em?|um)c*ac*r(c*i)?c*mc?m?",
        # On the CPU, PyTorch's own rms_norm runs the same separate operators.
        fused=_Fused(
            on_npu="npu_rms_norm",
            on_gpu="torch.nn.functional.rms_norm",
            mindspore="rms_norm",
            mindspeed="--use-fused-rmsnorm",
            is_patched_by_verl=True,
        ),
    )


@rule("--level L1", everywhere)
def rotary_embedding(analyses: Analyses) -> Finding | None:
    """Report two products of which one has its halves swapped and negated, and their sum.

    The swap can come before both products, or each half can be worked out apart and the two joined at the end.
    """
    return _unfused(
        analyses,
        tr("Rotary embedding"),
        pattern="mc*nc*kc*mc*a|nc*kc*mc*mc*a|mc*mc*dc*mc*mc*ac*k",
        fused=_Fused(
            on_npu="npu_rotary_mul",
            on_gpu=tr("a fused rotary kernel or torch.compile"),
            mindspore="rotary_position_embedding",
            mindspeed="--use-fused-rotary-pos-emb",
            is_patched_by_verl=True,
        ),
    )


@rule("--level L1", everywhere)
def swiglu(analyses: Analyses) -> Finding | None:
    """Report a SiLU and the product that follows it. Matmuls between the two stay as they are.

    The SiLU can be one kernel, x * sigmoid(x), or x / (1 + exp(-x)).
    """
    return _unfused(
        analyses,
        "SwiGLU",
        pattern="(S|gc*m|nEa(im?)?m)c*([MB]c*){0,2}m",
        spared="MB",
        fused=_Fused(
            on_npu="npu_swiglu",
            on_gpu=tr("a fused SwiGLU kernel or torch.compile"),
            mindspore="swiglu",
            mindspeed="--use-fused-swiglu",
            tensors=3,
            is_patched_by_verl=True,
        ),
    )


@rule("--level L1", everywhere)
def flash_attention(analyses: Analyses) -> Finding | None:
    """Report a softmax between two batched matmuls."""
    return _unfused(
        analyses,
        "Attention",
        pattern="B[madwc]*s+[wc]*B",
        fused=_Fused(
            on_npu="npu_fused_infer_attention_score" if decodes(analyses) else "npu_fusion_attention",
            on_gpu=_ATTENTION,
            on_cpu=_ATTENTION,
            mindspore="flash_attention_score",
            mindspeed="--use-flash-attn",
        ),
    )


@rule("--level L1", everywhere)
def scaled_masked_softmax(analyses: Analyses) -> Finding | None:
    """Report a product, a mask and a softmax. Between two batched matmuls, flash attention is the better advice."""
    return _unfused(
        analyses,
        tr("A scaled, masked softmax"),
        pattern="mc*[aw]c*s(?!s*[wc]*B)",
        fused=_Fused(on_npu="npu_scaled_masked_softmax"),
    )


def _unfused_optimizer_kernels(analyses: Analyses) -> pd.DataFrame | None:
    """Return the optimizer's unfused kernels, if they are many and take at least half of its time."""
    launched = analyses.launched
    require(launched["operator"].notna().any())
    kernels = analyses.step_kernels
    in_optimizer = launched["in_optimizer"].reindex(kernels.index).fillna(False).astype(bool)
    optimizer_kernels = kernels[in_optimizer]
    operators = launched["operator"].reindex(optimizer_kernels.index)
    has_fused_operator = operators.str.contains("foreach|fused").fillna(False)
    unfused = optimizer_kernels[(optimizer_kernels["category"] != "optimizer") & ~has_fused_operator]
    if len(unfused) < _MANY_OPTIMIZER_KERNELS * analyses.divisor:
        return None
    if time_per_step(analyses, unfused) < time_per_step(analyses, optimizer_kernels) / 2:
        return None
    return unfused


def _fusing_the_optimizer(analyses: Analyses, kernels: pd.DataFrame) -> Remedy:
    """Return the remedy that goes over the weights and their state once, with next to no launches."""
    takes_a_root = analyses.launched["operator"][kernels.index].str.contains("sqrt").any()
    share = _TRAFFIC_OF_FUSED_ADAM if takes_a_root else _TRAFFIC_OF_FUSED_SGD
    unlaunched = kernels.index[kernels["step"].duplicated()]
    return replaced(analyses, lambda: share * kernels["duration_us"], unlaunched=unlaunched)


@rule("--level L1", everywhere)
def fused_optimizer(analyses: Analyses) -> Finding | None:
    """Report an optimizer that runs many separate kernels."""
    if analyses.basis.serves:
        return None
    kernels = _unfused_optimizer_kernels(analyses)
    if kernels is None:
        return None
    cost = cost_of(analyses, kernels, where="optimizer.step")
    finding = tr(
        "The optimizer runs {count:,} separate kernels, which take {time} {span}.",
        count=number(cost.count),
        time=duration(cost.time_us),
        span=span(analyses),
    )
    if analyses.backend.runs_on_cann:
        in_pytorch = tr("Use torch_npu.optim.NpuFusedAdamW, or a similar fused optimizer.")
    else:
        in_pytorch = tr("Create the optimizer with fused=True if it takes that, else foreach=True.")
    action = fitting(
        analyses, pytorch=in_pytorch, otherwise=tr("Use a fused optimizer, or compile its step as a graph.")
    )
    return Finding(
        cost.time_us, finding, action, cost.where, remedy=_fusing_the_optimizer(analyses, kernels), longest=cost.longest
    )


@dataclass(frozen=True)
class _AllReducesAfterMatmuls:
    """The cost of the all-reduces, placed at their matmuls, and how much of it those matmuls could hide."""

    cost: Cost
    hideable_us: float


def _measure_all_reduces_after_matmuls(analyses: Analyses) -> _AllReducesAfterMatmuls | None:
    collectives = analyses.collectives
    is_exposed = collectives["exposed_us"] > _NEARLY_ALL * collectives["duration_us"]
    all_reduces = collectives[(collectives["type"] == "allreduce") & is_exposed]
    compute = analyses.step_kernels.dropna(subset="start_ns").sort_values("start_ns")
    if all_reduces.empty or compute.empty:
        return None
    last_started = compute["start_ns"].searchsorted(all_reduces["start_ns"]) - 1
    preceding = compute.iloc[last_started.clip(min=0)]
    follows_matmul = (preceding["category"] == "matmul").to_numpy(bool)
    all_reduces = all_reduces[follows_matmul]
    matmuls = preceding[follows_matmul]
    if len(all_reduces) < _MANY_ALL_REDUCES * analyses.divisor:
        return None
    where = place(analyses, matmuls[~matmuls.index.duplicated()])
    return _AllReducesAfterMatmuls(
        cost=cost_of(analyses, all_reduces, where),
        hideable_us=min(time_per_step(analyses, all_reduces, "exposed_us"), time_per_step(analyses, matmuls)),
    )


@rule("--level L0", on_cann)
def matmul_all_reduce(analyses: Analyses) -> Finding | None:
    """Report all-reduces directly after a matmul, with nothing to hide behind, as in tensor parallelism."""
    all_reduces = _measure_all_reduces_after_matmuls(analyses)
    if all_reduces is None:
        return None
    cost = all_reduces.cost
    in_pytorch = tr("torch_npu.npu_mm_all_reduce_base overlaps each with its matmul.")
    if may_be_mindspeed(analyses):
        in_pytorch = sentences(in_pytorch, tr("Under MindSpeed, try --sequence-parallel with --use-ascend-mc2."))
    return Finding(
        all_reduces.hideable_us,
        tr(
            "{count:,} all-reduces {span} directly follow a matmul, and nothing overlaps their {time}.",
            count=number(cost.count),
            span=span(analyses),
            time=duration(cost.time_us),
        ),
        fitting(analyses, pytorch=in_pytorch, otherwise=tr("CANN's MatmulAllReduce overlaps each with its matmul.")),
        cost.where,
        remedy=less_exposed(analyses, all_reduces.hideable_us),
        longest=cost.longest,
    )
