"""Checks of the kernels against the other files of the capture, in both directions."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.audit import Outcome, damage, ok, skipped
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.kinds import COMMUNICATION_CORES, is_collective, vendor_counts_as_computing
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration, size

# Two totals agree within this share of the larger, and this much for rounding.
_AGREEING_SHARE = 0.01
_ROUNDING_US = 1
# Beyond this share, one of them is so wrong that the split cannot be trusted.
_SPOILING_SHARE = 0.05
_REMEDY = "A file may be cut off, filtered, or of another run."
# The records of memory end early if allocations go on for longer than this share of their time.
_LATE_SHARE = 0.05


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
        return skipped("The files have no step times of the vendor's.")
    kernels = _as_the_vendor_counts(analyses.kernels)
    by_step = theirs["step"].notna().any() and kernels["step"].notna().any() and not analyses.steps.are_inferred
    step = analyses.steps.step_of(kernels) if by_step else pd.NA
    ours = derive_step_trace(kernels.assign(step=step))
    if ours.empty:
        return skipped("The profile has no kernels.")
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
        return ok(f"The kernels give the vendor's {duration(theirs['computing_us'].sum())} of computing.")
    note = Note("tables_disagree", f"{problem}. {_REMEDY}")
    return damage("the kernels disagree with the vendor's step times", note, spoils_the_split=spoils_the_split)


def _other_steps(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """Word the problem if the two tables are not of the same steps. One without work is in the vendor's alone."""
    has_work = theirs["computing_us"] + theirs["exposed_communication_us"] > 0
    our_steps = set(ours["step"].tolist())
    their_steps = set(theirs.loc[has_work | theirs["step"].isin(our_steps), "step"].tolist())
    if our_steps == their_steps:
        return None
    return f"The kernels are of {len(our_steps)} step(s), and the step times of {len(their_steps)}, not all the same"


def _other_times(ours: pd.DataFrame, theirs: pd.DataFrame, share: float) -> str | None:
    """Word the problem if computing, or all work, differs by more than this share."""
    for words, columns in (("computing", ["computing_us"]), ("work", ["computing_us", "exposed_communication_us"])):
        our_us, their_us = (sum(table[column].sum() for column in columns) for table in (ours, theirs))
        if _differ(our_us, their_us, share):
            return f"The kernels give {our_us:,.1f} us of {words}, and the step times {their_us:,.1f} us"
    return None


def kernel_totals(analyses: Analyses) -> Outcome:
    """Check that the compute kernels add up to the vendor's statistics, in their number and their time."""
    statistic = analyses.from_vendor("op_statistic")
    if statistic is None:
        return skipped("The files have no kernel statistics of the vendor's.")
    kernels = _as_the_vendor_counts(analyses.kernels)
    durations = kernels.loc[kernels["kind"] == "compute", "duration_us"]
    statistic = statistic[
        ~statistic["core"].isin(COMMUNICATION_CORES) & ~statistic["type"].isin(_library_types(analyses))
    ]
    our_us, their_us, their_count = durations.sum(), statistic["total_us"].sum(), statistic["count"].sum()
    counts_differ = abs(len(durations) - their_count) > _AGREEING_SHARE * their_count
    if not counts_differ and not _differ(our_us, their_us, _AGREEING_SHARE):
        return ok(f"The kernels add up to the vendor's {their_count:,}, and its {duration(their_us)}.")
    text = (
        f"There are {len(durations):,} compute kernels of {our_us:,.1f} us in all, and the vendor's statistics count "
        f"{their_count:,} of {their_us:,.1f} us. {_REMEDY}"
    )
    # Where the step times are there too, they say whether it is the kernels that are wrong.
    spoils_the_split = _differ(our_us, their_us, _SPOILING_SHARE) and analyses.from_vendor("step_trace") is None
    reason = "the kernels disagree with the vendor's statistics"
    return damage(reason, Note("tables_disagree", text), spoils_the_split=spoils_the_split)


def _library_types(analyses: Analyses) -> list[str]:
    """Return the types of the collectives and of their carriers, which the statistics may or may not list."""
    kernels = analyses.kernels
    return kernels.loc[~vendor_counts_as_computing(kernels), "type"].dropna().unique().tolist()


def collectives(analyses: Analyses) -> Outcome:
    """Check that the collectives in the communication files are those among the kernels."""
    listed = analyses.from_vendor("collectives")
    if listed is None:
        return skipped("The files list no collectives apart from the kernels.")
    kernels = analyses.kernels
    ran = kernels.loc[is_collective(kernels), ["name", "step"]]
    # The vendor's files list only HCCL's own collectives, and none outside the steps.
    is_expected = ran["name"].str.lower().str.startswith("hcom_") & (ran["step"].notna() | ran["step"].isna().all())
    unlisted = int((is_expected & ~ran["name"].isin(listed["name"])).sum())
    without_kernel = int((~listed["name"].isin(kernels.loc[kernels["kind"] == "communication", "name"])).sum())
    if not unlisted and not without_kernel:
        return ok(f"The {len(listed):,} collective(s) in the communication files are those among the kernels.")
    text = (
        f"{unlisted:,} collective(s) among the kernels are not in the communication files, "
        f"and {without_kernel:,} in those files are not among the kernels. {_REMEDY}"
    )
    return damage("the kernels disagree with the communication files", Note("tables_disagree", text))


def memory(analyses: Analyses) -> Outcome:
    """Check that the records of memory cover the allocations, in time and in size."""
    records = analyses.usable("memory")
    blocks = analyses.usable("operator_memory")
    if records is None or blocks is None:
        return skipped("The profile does not have both the records of memory and the allocations.")
    recorded = records.loc[records["allocated_bytes"].notna(), "time_ns"].dropna()
    allocated = blocks["allocated_ns"].dropna()
    if recorded.empty or allocated.empty:
        return skipped("The records of memory or the allocations have no times.")
    whole_ns = max(recorded.max(), allocated.max()) - min(recorded.min(), allocated.min())
    uncovered_ns = max(allocated.max() - recorded.max(), recorded.min() - allocated.min())
    peak_bytes, largest_bytes = records["allocated_bytes"].max(), blocks["size_bytes"].max()
    if uncovered_ns > _LATE_SHARE * whole_ns:
        problem = f"The records of memory miss {duration(uncovered_ns / 1000)} in which memory was allocated"
    elif largest_bytes > (1 + _AGREEING_SHARE) * peak_bytes and _is_made_in_the_capture(blocks, largest_bytes):
        problem = f"One allocation of {size(largest_bytes)} exceeds the recorded peak of {size(peak_bytes)}"
    else:
        return ok(f"The records of memory cover the {len(allocated):,} allocation(s).")
    note = Note("tables_disagree", f"{problem}, so the peak may be too low. {_REMEDY}")
    return damage("the records of memory disagree with the allocations", note)


def _is_made_in_the_capture(blocks: pd.DataFrame, size_bytes: int) -> bool:
    return bool(blocks.loc[blocks["size_bytes"] == size_bytes, "allocated_ns"].notna().any())
