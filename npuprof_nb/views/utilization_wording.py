"""The sentences on MFU and HFU: the figures, what they assume, and why one is unknown."""

from __future__ import annotations

import math

from npuprof_nb.analysis.device.utilization import LEAST_COVERAGE, Utilization
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.views import wording

_NAME_WIDTH = 40
# From this coverage on, the rest changes no figure as it is shown.
_WHOLE_COVERAGE = 0.995
# From this share of the compute time, kernels of no known category may hold much of the work.
_MUCH_OTHER_SHARE = 0.1
_MOST_OF_THE_WORK = 0.5
_LEAST_SHOWN_SHARE = 0.0005


def headline(used: Utilization) -> str:
    """Return a sentence with the MFU and the HFU, of which at least one is known."""
    is_a_floor = not used.flops_are_given and (used.coverage < _WHOLE_COVERAGE or used.other_share >= _MUCH_OTHER_SHARE)
    mfu, hfu, peak = _share(used.mfu), _share(used.hfu), _rate(used.peak_tflops)
    if is_a_floor:
        mfu, hfu = (tr("at least {share}", share=share) for share in (mfu, hfu))
    if math.isnan(used.mfu):
        return tr("HFU is {hfu} of {peak} TFLOP/s.", hfu=hfu, peak=peak)
    text = tr("MFU is {mfu}: {rate} of {peak} TFLOP/s.", mfu=mfu, rate=_rate(used.tflops), peak=peak)
    if not math.isnan(used.hfu) and hfu != mfu:
        return sentences(text, tr("With what is recomputed, HFU is {hfu}.", hfu=hfu))
    return text


def caveats(used: Utilization) -> list[str]:
    """Return why a figure is unknown, or is less than it seems."""
    work = used.work
    lines = []
    if not used.flops_are_given:
        lines += _on_the_work(used)
    if math.isnan(used.peak_tflops):
        lines.append(tr("The chip's peak is unknown. Give peak_tflops."))
    elif used.tflops > used.peak_tflops:
        lines.append(
            tr(
                "{rate} TFLOP/s is above the peak, so there is no MFU. flops_per_step and peak_tflops are those of "
                "one device.",
                rate=_rate(used.tflops),
            )
        )
    elif used.is_known and not used.peak_is_given and work.wide_share > _MOST_OF_THE_WORK:
        lines.append(tr("The peak is for 16 bits, and most of the work has wider elements."))
    return lines


def assumptions(used: Utilization) -> list[str]:
    """Return what the figures take for granted."""
    lines = []
    if used.is_known and not used.work.is_traced and not math.isnan(used.work.recomputed_flops):
        lines.append(tr("No backward pass is traced, and no forward kernel repeats, so no checkpointing is assumed."))
    if used.flops_are_given and not math.isnan(used.mfu) and math.isnan(used.hfu):
        lines.append(tr("HFU needs the work of the kernels, and this profile does not tell enough of it."))
    return lines


def _on_the_work(used: Utilization) -> list[str]:
    work = used.work
    if math.isnan(work.coverage):
        return [tr("No matmul, convolution or attention with shapes ran in the steps. Give flops_per_step.")]
    lines = []
    if work.coverage < _WHOLE_COVERAGE:
        unknown = wording.shorten(work.largest_unknown, _NAME_WIDTH)
        lines.append(
            tr(
                "The work of {share:.0%} of the time in matmuls, convolutions and attention is unknown, most of all "
                "in {kernel}.",
                share=1 - work.coverage,
                kernel=unknown,
            )
        )
    if used.other_share >= _MUCH_OTHER_SHARE:
        lines.append(
            tr(
                "{share:.0%} of the compute time is in kernels of no known category, most of all in {kernel}. Any "
                "matmuls in them are not counted. Give flops_per_step.",
                share=used.other_share,
                kernel=wording.shorten(used.largest_other, _NAME_WIDTH),
            )
        )
    if work.coverage < LEAST_COVERAGE:
        lines.append(tr("That is too much for an MFU. Give flops_per_step."))
    elif math.isnan(work.recomputed_flops) and not math.isnan(work.flops):
        lines.append(
            tr(
                "Forward kernels outnumber their gradients, as with checkpointing, so MFU needs flops_per_step, or "
                "the host's trace, which utilization() reads if there is one."
            )
        )
    return lines


def _share(share: float) -> str:
    if share < _LEAST_SHOWN_SHARE:
        return f"{share:.3%}"
    return wording.percent(share)


def _rate(tflops: float) -> str:
    if tflops < 1:
        return f"{tflops:.2g}"
    return f"{tflops:,.1f}".removesuffix(".0")
