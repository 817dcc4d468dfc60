"""Checks that the kit understands the kernels: what they are, and how much work they did."""

from __future__ import annotations

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.efficiency import rates_beyond
from npuprof_nb.model.audit import Outcome, doubt, ok, skipped
from npuprof_nb.model.families import FUSED_COMMUNICATION
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import Note

# With this share of the step in unknown kernels, the verdict would change if they wait for other ranks.
_UNKNOWN_SHARE = 0.3
_NAME_WIDTH = 60


def categories(analyses: Analyses) -> Outcome:
    """Check that little of the step is in kernels of no known category."""
    if not analyses.backend.has_device:
        return skipped(tr("The work ran on the host."))
    kernels = analyses.step_kernels
    if not kernels["duration_us"].sum():
        return skipped(tr("The steps have no compute kernel."))
    by_category = kernels.groupby("category")["duration_us"].sum()
    shares = by_category / by_category.sum() * analyses.split.share("computing_us")
    fused_share = shares.get(FUSED_COMMUNICATION, 0)
    if fused_share > _UNKNOWN_SHARE:
        text = tr(
            "{fused_share:.0%} of the time is in kernels that both compute and communicate. It counts as "
            "computing, since no profile tells how much of it is waiting for other ranks.",
            fused_share=fused_share,
        )
        return doubt(tr("much of the computing also communicates"), Note("mostly_fused", text))
    share = shares.get("other", 0)
    if share <= _UNKNOWN_SHARE:
        return ok(tr("{share:.0%} of the time is in kernels of no known category.", share=share))
    largest = kernels[kernels["category"] == "other"].groupby("type", dropna=False)["duration_us"].sum().idxmax()
    text = tr(
        "{share:.0%} of the time is in kernels of no known category, most of all in {kernel}. They count as "
        "computing, even if they wait for other ranks. Say what they are with categories= in load.",
        share=share,
        kernel=str(largest)[:_NAME_WIDTH],
    )
    return doubt(tr("much of the time is in unknown kernels"), Note("unknown_kernels", text))


def rates(analyses: Analyses) -> Outcome:
    """Check that no kernel's shapes and time imply a rate beyond the chip's."""
    if not analyses.backend.has_device:
        return skipped(tr("The work ran on the host."))
    if analyses.kernels["input_shapes"].isna().all():
        return skipped(tr("The kernels' shapes were not recorded."))
    too_fast = rates_beyond(analyses.kernels, analyses.implied_work, analyses.peak())
    if too_fast.empty:
        return ok(tr("No kernel's shapes imply a rate beyond the chip's."))
    worst = too_fast.iloc[0]
    rate = f"{worst['bandwidth_gb_s']:,.0f} GB/s"
    if worst["tflops"] > worst["most_tflops"]:
        rate = f"{worst['tflops']:,.0f} TFLOP/s"
    text = tr_count(
        too_fast["count"].sum(),
        "{count:,} kernel would be faster than the chip can be: {kernel} at {rate}. Its time or its shapes are "
        "wrong, so it gets no rate.",
        "{count:,} kernels would be faster than the chip can be, such as {kernel} at {rate}. Their times or "
        "their shapes are wrong, so they get no rate.",
        kernel=str(worst["type"])[:_NAME_WIDTH],
        rate=rate,
    )
    return doubt(tr("some kernels are impossibly fast"), Note("impossible_rates", text))
