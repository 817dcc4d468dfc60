"""Matmuls, convolutions and attention that run in 32-bit floats."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.measures import Cost, kernel_cost, time_per_step
from npuprof_nb.analysis.advice.phrases import all_of, span
from npuprof_nb.analysis.advice.remedies import Remedy, replaced
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device import float32
from npuprof_nb.analysis.device.float32 import EITHER, FULL, OTHER_TYPE, SHORT
from npuprof_nb.analysis.device.roofline import kernel_work
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.units import duration

RULES, rule = family()

# They are reported from this share of the step. HF32 and TF32 count half, since 16 bits are only twice as fast.
_LEAST_SHARE_ON_A_DEVICE = 0.1
_LEAST_SHARE_ON_THE_CPU = 0.5
# Where the chip's rates are known, they must promise this share of the step.
_LEAST_SAVED_SHARE = 0.02
# Under this share of the model's arithmetic, 32 bits are deliberate, as in a router or in rotary frequencies.
_DELIBERATE_SHARE = 0.02
# A category is named if it has this share of their time.
_NAMED_SHARE = 0.1
_PLURALS = {"matmul": translatable("matmuls"), "convolution": translatable("convolutions"), "attention": "attention"}
_HF32_IN_MINDSPORE = "mindspore.device_context.ascend.op_precision.matmul_allow_hf32(True)"


@dataclass(frozen=True)
class _Float32Work:
    """The kernels that multiply in 32 bits. Times are per step.

    Attributes
    ----------
    categories
        Those that take a fair part of the time, the largest first.
    short_us
        The time that is in HF32 or TF32 already.
    switchable_us
        The time of the matmuls that are not known to be so.
    is_mixed
        Whether kernels of other types take longer, so that the model is in mixed precision already.
    """

    cost: Cost
    share_of_step: float
    categories: list[str]
    short_us: float
    switchable_us: float
    is_mixed: bool
    remedy: Remedy


def _is_deliberate(analyses: Analyses, wide: pd.Index, others: pd.Index) -> bool:
    flops = kernel_work(analyses)["flops"]
    return bool(0 < flops[wide].sum() < _DELIBERATE_SHARE * flops[others].sum())


def _saves_little(analyses: Analyses, kernels: pd.DataFrame, saved_us: pd.Series) -> bool:
    """Tell whether 16 bits gain next to nothing, even if the kernels whose saving is unknown took no time at all."""
    most_us = time_per_step(analyses, kernels.assign(saved_us=saved_us.fillna(kernels["duration_us"])), "saved_us")
    return most_us < _LEAST_SAVED_SHARE * analyses.split.step_us


def _measure_float32_work(analyses: Analyses) -> _Float32Work | None:
    modes = float32.modes(analyses)
    require(modes.empty or modes.notna().any())
    mode = modes[modes.isin([FULL, SHORT, EITHER])]
    kernels = analyses.step_kernels.loc[mode.index]
    others = analyses.step_kernels.loc[modes.index[modes.isin([OTHER_TYPE])]]
    is_short = mode.isin([SHORT])
    time_us, short_us = time_per_step(analyses, kernels), time_per_step(analyses, kernels[is_short])
    least_share = _LEAST_SHARE_ON_A_DEVICE if analyses.backend.has_device else _LEAST_SHARE_ON_THE_CPU
    if not time_us or time_us - short_us / 2 < least_share * analyses.split.step_us:
        return None
    saved_us = float32.saved_in_16_bits_us(analyses, mode)
    if _is_deliberate(analyses, kernels.index, others.index) or _saves_little(analyses, kernels, saved_us):
        return None

    by_category = kernels["duration_us"].groupby(kernels["category"], observed=True).sum().sort_values(ascending=False)
    return _Float32Work(
        cost=kernel_cost(analyses, kernels),
        share_of_step=min(time_us / analyses.split.step_us, 1),
        categories=by_category.index[by_category >= _NAMED_SHARE * by_category.sum()].tolist(),
        short_us=short_us,
        switchable_us=time_per_step(analyses, kernels[kernels["category"].isin(["matmul"]) & ~is_short]),
        is_mixed=time_per_step(analyses, others) > time_us,
        remedy=replaced(analyses, lambda: kernels["duration_us"] - saved_us),
    )


def _finding(analyses: Analyses, work: _Float32Work) -> str:
    text = tr(
        "Float32 {work} takes {time} {span}, {share:.0%} of its time."
        if work.categories == ["attention"]
        else "Float32 {work} take {time} {span}, {share:.0%} of its time.",
        work=all_of(tr(_PLURALS[category]) for category in work.categories),
        time=duration(work.cost.time_us),
        span=span(analyses),
        share=work.share_of_step,
    )
    if work.short_us and (name := analyses.backend.short_float32):
        if work.short_us >= work.cost.time_us:
            text = sentences(text, tr("All of that is in {mode} already.", mode=name))
        else:
            text = sentences(text, tr("{time} of that is in {mode} already.", time=duration(work.short_us), mode=name))
    if work.is_mixed:
        text = sentences(text, tr("Most others run in fewer bits, so this may be deliberate."))
    return text


def _or_allow(mode: str, code: str | None) -> str:
    return tr("Or keep float32, and allow {mode} if the chip has it: {code}.", mode=mode, code=code)


def _action_on_a_device(analyses: Analyses, work: _Float32Work) -> str:
    backend = analyses.backend
    if work.is_mixed:
        general = in_pytorch = tr("Where precision allows, run these in 16 bits too.")
    else:
        general = tr("Where precision allows, use mixed precision in bfloat16 or float16.")
        in_pytorch = tr(
            "Where precision allows, run the model under torch.autocast('{device}', dtype=torch.bfloat16), "
            "or float16 on a chip without bfloat16.",
            device=backend.name,
        )
    in_mindspore = general
    if backend.short_float32 and work.switchable_us >= _NAMED_SHARE * work.cost.time_us:
        in_pytorch = sentences(in_pytorch, _or_allow(backend.short_float32, backend.short_float32_code))
        if backend.runs_on_cann:
            in_mindspore = sentences(in_mindspore, _or_allow(backend.short_float32, _HF32_IN_MINDSPORE))
    in_pytorch = sentences(in_pytorch, tr("npuprof_nb.tune measures the gain and the error."))
    return fitting(analyses, pytorch=in_pytorch, mindspore=in_mindspore, otherwise=general)


def _action_on_the_cpu(analyses: Analyses) -> str:
    return fitting(
        analyses,
        pytorch=tr(
            "torch.autocast('cpu', dtype=torch.bfloat16) pays only on a processor with bfloat16 instructions, "
            "and is slower on others. npuprof_nb.tune measures it."
        ),
        otherwise=tr("Mixed precision pays only on a processor with bfloat16 instructions, and is slower on others."),
    )


@rule("--level L1", everywhere, needs.SHAPES)
def fp32_matmul(analyses: Analyses) -> Finding | None:
    """Report matmuls, convolutions and attention in float32.

    On the CPU nothing is put at stake, since a profile does not say whether 16 bits would be any faster there.
    """
    work = _measure_float32_work(analyses)
    if work is None:
        return None
    finding, cost = _finding(analyses, work), work.cost
    if not analyses.backend.has_device:
        return Finding(None, finding, _action_on_the_cpu(analyses), cost.where, longest=cost.longest)
    return Finding(
        cost.time_us, finding, _action_on_a_device(analyses, work), cost.where, remedy=work.remedy, longest=cost.longest
    )
