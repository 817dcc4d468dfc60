"""Checks of the kernels against the other files of the capture, in both directions."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.audit import Outcome, damage, ok, skipped
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.kinds import COMMUNICATION_CORES, is_collective, vendor_counts_as_computing
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration, size

# Two totals agree within this share of the larger, and this much for rounding.
_AGREEING_SHARE = 0.01
_ROUNDING_US = 1
# Beyond this share, one of them is so wrong that the split cannot be trusted.
_SPOILING_SHARE = 0.05
_REMEDY = translatable("A file may be cut off, filtered, or of another run.")
# The records of memory end early if allocations go on for longer than this share of their time.
_LATE_SHARE = 0.05
_OTHER_COMPUTING = translatable(
    "The kernels give {our_us:,.1f} us of computing, and the step times {their_us:,.1f} us."
)
_OTHER_WORK = translatable("The kernels give {our_us:,.1f} us of work, and the step times {their_us:,.1f} us.")


def _differ(ours: float, theirs: float, share: float) -> bool:
    return bool(abs(ours - theirs) > share * max(ours, theirs) + _ROUNDING_US)


def _as_the_vendor_counts(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels with the `kind` that the vendor's totals give them."""
    columns = kernels[["device", "window", "step", "name", "kind", "start_ns", "duration_us"]]
    return columns.assign(kind=kernels["kind"].mask(vendor_counts_as_computing(kernels), "compute"))


def step_totals(analyses: Analyses) -> Outcome:
    """Check that the kernels give the vendor's computing and communication time in each step."""
    theirs = analyses.from_vendor("step_trace")
    if theirs is None or not analyses.backend.runs_on_cann:
        return skipped(tr("The files have no step times of the vendor's."))
    kernels = _as_the_vendor_counts(analyses.kernels)
    by_step = theirs["step"].notna().any() and kernels["step"].notna().any() and not analyses.steps.are_inferred
    step = analyses.steps.step_of(kernels) if by_step else pd.NA
    ours = derive_step_trace(kernels.assign(step=step))
    if ours.empty:
        return skipped(tr("The profile has no kernels."))
    if by_step:
        theirs = theirs.dropna(subset="step")
        trusted = analyses.steps.averaged["step"][lambda step: step.isin(theirs["step"])]
        problem = _other_times(ours[ours["step"].isin(trusted)], theirs[theirs["step"].isin(trusted)], _SPOILING_SHARE)
    else:
        problem = _other_times(ours, theirs, _SPOILING_SHARE)
    spoils_the_split = problem is not None
    if problem is None and by_step:
        problem = _other_steps(ours, theirs)
    problem = problem or _other_times(ours, theirs, _AGREEING_SHARE)
    if problem is None:
        return ok(tr("The kernels give the vendor's {time} of computing.", time=duration(theirs["computing_us"].sum())))
    note = Note("tables_disagree", sentences(problem, tr(_REMEDY)))
    return damage(tr("the kernels disagree with the vendor's step times"), note, spoils_the_split=spoils_the_split)


def _other_steps(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """Word the problem if the two tables are not of the same steps. One without work is in the vendor's alone."""
    has_work = theirs["computing_us"] + theirs["exposed_communication_us"] > 0
    our_steps = set(ours["step"].tolist())
    their_steps = set(theirs.loc[has_work | theirs["step"].isin(our_steps), "step"].tolist())
    if our_steps == their_steps:
        return None
    return tr_count(
        len(our_steps),
        "The kernels are of {count} step, and the step times of {theirs}, not all the same.",
        "The kernels are of {count} steps, and the step times of {theirs}, not all the same.",
        theirs=len(their_steps),
    )


def _other_times(ours: pd.DataFrame, theirs: pd.DataFrame, share: float) -> str | None:
    """Word the problem if computing, or all work, differs by more than this share."""
    compared = {_OTHER_COMPUTING: ["computing_us"], _OTHER_WORK: ["computing_us", "exposed_communication_us"]}
    for message, columns in compared.items():
        our_us, their_us = (sum(table[column].sum() for column in columns) for table in (ours, theirs))
        if _differ(our_us, their_us, share):
            return tr(message, our_us=our_us, their_us=their_us)
    return None


def kernel_totals(analyses: Analyses) -> Outcome:
    """Check that the compute kernels add up to the vendor's statistics, in their number and their time."""
    statistic = analyses.from_vendor("op_statistic")
    if statistic is None:
        return skipped(tr("The files have no kernel statistics of the vendor's."))
    kernels = _as_the_vendor_counts(analyses.kernels)
    durations = kernels.loc[kernels["kind"] == "compute", "duration_us"]
    statistic = statistic[
        ~statistic["core"].isin(COMMUNICATION_CORES) & ~statistic["type"].isin(_library_types(analyses))
    ]
    our_us, their_us, their_count = durations.sum(), statistic["total_us"].sum(), statistic["count"].sum()
    counts_differ = abs(len(durations) - their_count) > _AGREEING_SHARE * their_count
    if not counts_differ and not _differ(our_us, their_us, _AGREEING_SHARE):
        return ok(
            tr(
                "The kernels add up to the vendor's {count:,}, and its {time}.",
                count=their_count,
                time=duration(their_us),
            )
        )
    text = tr(
        "There are {count:,} compute kernels of {our_us:,.1f} us in all, and the vendor's statistics count "
        "{their_count:,} of {their_us:,.1f} us.",
        count=len(durations),
        our_us=our_us,
        their_count=their_count,
        their_us=their_us,
    )
    # Where the step times are there too, they say whether it is the kernels that are wrong.
    spoils_the_split = _differ(our_us, their_us, _SPOILING_SHARE) and analyses.from_vendor("step_trace") is None
    reason = tr("the kernels disagree with the vendor's statistics")
    return damage(reason, Note("tables_disagree", sentences(text, tr(_REMEDY))), spoils_the_split=spoils_the_split)


def _library_types(analyses: Analyses) -> list[str]:
    """Return the types of the collectives and of their carriers, which the statistics may or may not list."""
    kernels = analyses.kernels
    return kernels.loc[~vendor_counts_as_computing(kernels), "type"].dropna().unique().tolist()


def collectives(analyses: Analyses) -> Outcome:
    """Check that the collectives in the communication files are those among the kernels."""
    listed = analyses.from_vendor("collectives")
    if listed is None:
        return skipped(tr("The files list no collectives apart from the kernels."))
    kernels = analyses.kernels
    ran = kernels.loc[is_collective(kernels), ["name", "step"]]
    # The vendor's files list only HCCL's own collectives, and none outside the steps.
    is_expected = ran["name"].str.lower().str.startswith("hcom_") & (ran["step"].notna() | ran["step"].isna().all())
    unlisted = int((is_expected & ~ran["name"].isin(listed["name"])).sum())
    without_kernel = int((~listed["name"].isin(kernels.loc[kernels["kind"] == "communication", "name"])).sum())
    if not unlisted and not without_kernel:
        return ok(
            tr_count(
                len(listed),
                "The {count:,} collective in the communication files is the one among the kernels.",
                "The {count:,} collectives in the communication files are those among the kernels.",
            )
        )
    text = tr_count(
        unlisted,
        "{count:,} collective among the kernels is not in the communication files, and {without_kernel:,} in "
        "those files are not among the kernels.",
        "{count:,} collectives among the kernels are not in the communication files, and {without_kernel:,} in "
        "those files are not among the kernels.",
        without_kernel=without_kernel,
    )
    return damage(
        tr("the kernels disagree with the communication files"), Note("tables_disagree", sentences(text, tr(_REMEDY)))
    )


def memory(analyses: Analyses) -> Outcome:
    """Check that the records of memory cover the allocations, in time and in size."""
    records = analyses.usable("memory")
    blocks = analyses.usable("operator_memory")
    if records is None or blocks is None:
        return skipped(tr("The profile does not have both the records of memory and the allocations."))
    recorded = records.loc[records["allocated_bytes"].notna(), "time_ns"].dropna()
    allocated = blocks["allocated_ns"].dropna()
    if recorded.empty or allocated.empty:
        return skipped(tr("The records of memory or the allocations have no times."))
    whole_ns = max(recorded.max(), allocated.max()) - min(recorded.min(), allocated.min())
    uncovered_ns = max(allocated.max() - recorded.max(), recorded.min() - allocated.min())
    peak_bytes, largest_bytes = records["allocated_bytes"].max(), blocks["size_bytes"].max()
    if uncovered_ns > _LATE_SHARE * whole_ns:
        problem = tr(
            "The records of memory miss {time} in which memory was allocated, so the peak may be too low.",
            time=duration(uncovered_ns / 1000),
        )
    elif largest_bytes > (1 + _AGREEING_SHARE) * peak_bytes and _is_made_in_the_capture(blocks, largest_bytes):
        problem = tr(
            "One allocation of {largest} exceeds the recorded peak of {peak}, so the peak may be too low.",
            largest=size(largest_bytes),
            peak=size(peak_bytes),
        )
    else:
        return ok(
            tr_count(
                len(allocated),
                "The records of memory cover the {count:,} allocation.",
                "The records of memory cover the {count:,} allocations.",
            )
        )
    note = Note("tables_disagree", sentences(problem, tr(_REMEDY)))
    return damage(tr("the records of memory disagree with the allocations"), note)


def _is_made_in_the_capture(blocks: pd.DataFrame, size_bytes: int) -> bool:
    return bool(blocks.loc[blocks["size_bytes"] == size_bytes, "allocated_ns"].notna().any())
