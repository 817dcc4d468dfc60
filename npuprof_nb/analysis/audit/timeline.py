"""Checks that the kernels' times are possible: on their streams, after their launches, and within the capture."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.host import CLOCK_TOLERANCE_US
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN
from npuprof_nb.model import received
from npuprof_nb.model.audit import Outcome, damage, doubt, ok, skipped
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.timelines import spans
from npuprof_nb.model.units import duration

_ON_THE_HOST = translatable("The work ran on the host.")
_WITHOUT_LAUNCHES = translatable("The kernels are not linked to their launches.")
# What is impossible gives a doubt from this share, and from the next the split cannot be trusted.
_TELLING_SHARE = 0.01
_SPOILING_SHARE = 0.1
# A kernel is outside the capture if it is this far from all else, and this many times the rest's length.
_FAR_NS = 60_000_000_000
_FAR_FACTOR = 1000
# One wait of a queued kernel is worth a doubt from this share of all the steps' time, and this length.
_LONG_WAIT_SHARE = 0.25
_LONG_WAIT_US = 1000


def streams(analyses: Analyses) -> Outcome:
    """Check that no kernel outlasts the next one of its stream. A GPU may start the next early, but not end it."""
    if not analyses.backend.has_device:
        return skipped(tr(_ON_THE_HOST))
    work = analyses.work
    work = work[(work["stream"] != UNKNOWN) & work["is_compute"]]
    if work.empty:
        return skipped(tr("The kernels' streams were not recorded."))
    following = work.groupby([*TIMELINE, "stream"])[["start", "end"]].shift(-1, fill_value=np.iinfo("int64").max)
    overruns = following["end"] <= work["end"]
    overrun_us = (work["end"] - following["start"])[overruns].sum() / 1000
    share = overrun_us / max(analyses.steps.rows["step_us"].sum(), 1)
    if share <= _TELLING_SHARE:
        return ok(tr("The kernels of each stream run one after the other."))
    text = tr_count(
        overruns.sum(),
        "{count:,} kernel outlasts the next one of its stream, by {time}. A stream runs one at a time, so their "
        "times are wrong.",
        "{count:,} kernels outlast the next one of their stream, by {time} in all. A stream runs one at a time, "
        "so their times are wrong.",
        time=duration(overrun_us),
    )
    note = Note("kernels_overlap", text)
    return damage(tr("kernels overlap on one stream"), note, spoils_the_split=share > _SPOILING_SHARE)


def launch_order(analyses: Analyses) -> Outcome:
    """Check that kernels start after they are launched."""
    if not analyses.backend.has_device:
        return skipped(tr(_ON_THE_HOST))
    if analyses.launches is None:
        return skipped(tr(_WITHOUT_LAUNCHES))
    lead_us = analyses.launches.clock_lead_us
    if lead_us <= CLOCK_TOLERANCE_US:
        return ok(tr("The kernels start after their launches."))
    text = tr(
        "Kernels seem to start up to {time} before they are launched, so the device's clock is not the host's. "
        "The gaps get no cause, and where each step begins is uncertain.",
        time=duration(lead_us),
    )
    return doubt(tr("the device's clock is not the host's"), Note("clocks_disagree", text))


def launches(analyses: Analyses) -> Outcome:
    """Check that each launch in the steps has its kernel."""
    if not analyses.backend.has_device:
        return skipped(tr(_ON_THE_HOST))
    if analyses.launches is None:
        return skipped(tr(_WITHOUT_LAUNCHES))
    calls = _calls_in_steps(analyses, analyses.launches.calls)
    if calls.empty:
        return skipped(tr("The runtime's calls do not tell which of them launch a kernel."))
    in_graph = int((calls["in_graph"] & ~calls["has_kernel"]).sum())
    is_lost = ~calls["in_graph"] & ~calls["has_kernel"]
    lost = int(is_lost.sum())
    if lost > _TELLING_SHARE * len(calls):
        text = tr(
            "{lost:,} of {total:,} launches have no kernel, so the device's time is undercounted. The profiler "
            "dropped records, or stopped before the device was done.",
            lost=lost,
            total=len(calls),
        )
        remedy = own_or_asked(analyses.stated, tr("Synchronise before it stops, or record less."), received.ANOTHER)
        spoils_the_split = is_lost[calls["is_averaged"]].mean() > _SPOILING_SHARE
        note = Note("launches_without_kernels", sentences(text, remedy))
        return damage(tr("launched kernels are missing"), note, spoils_the_split=spoils_the_split)
    if in_graph > len(calls) / 2:
        text = tr(
            "{in_graph:,} of {total:,} launches only record a graph, and run nothing.",
            in_graph=in_graph,
            total=len(calls),
        )
        remedy = own_or_asked(analyses.stated, tr("Profile later steps, which replay it."), received.LATER_STEPS)
        return doubt(tr("a graph was being recorded, not run"), Note("graph_capture", sentences(text, remedy)))
    return ok(
        tr("{found:,} of {total:,} launches have their kernels.", found=len(calls) - lost - in_graph, total=len(calls))
    )


def _calls_in_steps(analyses: Analyses, calls: pd.DataFrame) -> pd.DataFrame:
    """Return the launches that should have their kernels, and whether each one's step `is_averaged`.

    A profiler often misses kernels as it starts and stops. So a window's first and last step are excused where they
    are left out of the means, if no fewer steps are in those.
    """
    steps = analyses.steps
    if analyses.host_times.marks is None or not steps.has_ids or steps.are_inferred:
        return calls.assign(is_averaged=True)
    step = analyses.host_times.step_at(calls["start_ns"])
    ids, averaged = steps.rows["step"].drop_duplicates(), steps.averaged["step"].unique()
    is_outer = ~(ids - 1).isin(ids) | ~(ids + 1).isin(ids)
    excused = ids[is_outer & ~ids.isin(averaged)]
    if len(excused) > len(averaged):
        excused = []
    return calls.assign(is_averaged=step.isin(averaged).astype(bool))[step.notna() & ~step.isin(excused)]


def within_capture(analyses: Analyses) -> Outcome:
    """Check that no kernel lies far from the host's events, or where there are none, from the other kernels."""
    work = analyses.work
    if work.empty:
        return skipped(tr("The profile has no kernels."))
    events = analyses.host_times.events
    if events is not None and len(events):
        began, ended = spans(events)
        margin_ns = max(_FAR_NS, int((work["end"] - work["start"]).sum()), int(ended.max() - began.min()))
        is_stray = (work["start"] < began.min() - margin_ns) | (work["start"] > ended.max() + margin_ns)
    else:
        starts = work.groupby("window")["start"]
        early, late = starts.transform("quantile", 0.25), starts.transform("quantile", 0.75)
        margin = (_FAR_FACTOR * (late - early + (work["end"] - work["start"]).max())).clip(lower=_FAR_NS)
        is_stray = (work["start"] < early - margin) | (work["start"] > late + margin)
    if not is_stray.any():
        return ok(tr("The kernels lie within the capture."))
    if is_stray.all():
        text = tr("All kernels lie far from the host's events, so they are on another clock or of another run.")
        return doubt(tr("the device's clock is not the host's"), Note("clocks_disagree", text))
    text = tr_count(
        is_stray.sum(),
        "{count:,} kernel lies far outside the capture. Its time is wrong, or of another run.",
        "{count:,} kernels lie far outside the capture. Their times are wrong, or of another run.",
    )
    return damage(tr("kernels lie outside the capture"), Note("kernels_outside_capture", text), spoils_the_split=True)


def queued_kernels(analyses: Analyses) -> Outcome:
    """Check that much of the free time is not one wait of a queued kernel, which work that is unrecorded can cause."""
    if not analyses.backend.has_device:
        return skipped(tr(_ON_THE_HOST))
    if analyses.launches is None:
        return skipped(tr(_WITHOUT_LAUNCHES))
    of_each_phase = [analyses.in_phase(phase) for phase in analyses.steps.phases if analyses.steps.serves]
    share, longest_us = max(map(_longest_queued_wait, of_each_phase or [analyses]))
    if not (share > _LONG_WAIT_SHARE and longest_us > _LONG_WAIT_US):
        return ok(tr("No single wait of a queued kernel takes much of the time."))
    text = tr(
        "For {time} at once, {share:.0%} of the time, nothing is recorded although the next kernel was queued. "
        "The device may have been busy with work from before the capture, or of another process.",
        time=duration(longest_us),
        share=share,
    )
    remedy = own_or_asked(analyses.stated, tr("Synchronise before the profiler starts."), received.ANOTHER)
    return doubt(
        tr("the device may have run work that was not recorded"), Note("unrecorded_work", sentences(text, remedy))
    )


def _longest_queued_wait(analyses: Analyses) -> tuple[float, float]:
    """Return the longest wait of a queued kernel as a share of all the averaged steps' time, and its length."""
    gaps = analyses.step_gaps
    longest_us = gaps["duration_us"].where(gaps["cause"] == "device wait", 0).to_numpy().max(initial=0)
    return longest_us / max(analyses.steps.averaged["step_us"].sum(), 1), longest_us
