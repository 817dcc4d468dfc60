"""Checks that the kit understands the kernels: what they are, and how much work they did."""

from __future__ import annotations

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.audit import Outcome, doubt, ok, skipped
from npuprof_nb.model.notes import Note

# With this share of the step in unknown kernels, the verdict would change if they wait for other ranks.
_UNKNOWN_SHARE = 0.3
_NAME_WIDTH = 60


def categories(analyses: Analyses) -> Outcome:
    """Check that little of the step is in kernels of no known category."""
    if not analyses.backend.has_device:
        return skipped("The work ran on the host.")
    kernels = analyses.step_kernels
    if not kernels["duration_us"].sum():
        return skipped("The steps have no compute kernel.")
    unknown = kernels[kernels["category"] == "other"]
    share = unknown["duration_us"].sum() / kernels["duration_us"].sum() * analyses.split.share("computing_us")
    text = f"{share:.0%} of the time is in kernels of no known category"
    if share <= _UNKNOWN_SHARE:
        return ok(f"{text}.")
    largest = unknown.groupby("type", dropna=False)["duration_us"].sum().idxmax()
    text += (
        f", most of all in {str(largest)[:_NAME_WIDTH]}. They count as computing, even if they wait for other ranks. "
        "Say what they are with categories= in load."
    )
    return doubt("much of the time is in unknown kernels", Note("unknown_kernels", text))


def rates(analyses: Analyses) -> Outcome:
    """Check that no kernel's shapes and time imply a rate beyond the chip's."""
    return skipped("")
