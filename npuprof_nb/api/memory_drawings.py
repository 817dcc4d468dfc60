"""Gathers the figures for each plot of a profile's memory. `MemoryPlots` tells the arguments."""

from __future__ import annotations

from functools import partial

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import last_failure, ledger_of
from npuprof_nb.analysis.memory.failure import failure_of
from npuprof_nb.analysis.memory.fragmentation import fragmentation, segment_blocks
from npuprof_nb.analysis.memory.holders import GROUPINGS
from npuprof_nb.analysis.memory.over_time import Course, course_of_ledger, course_of_records
from npuprof_nb.analysis.memory.segment_map import segment_map
from npuprof_nb.api.drawings import available
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.views.plots import memory_plots, segment_plot
from npuprof_nb.views.plots.canvas import Drawing

_NOTHING_ALLOCATED = translatable("Memory was recorded, but nothing was allocated during the capture.")


def memory(results: Results, by: str | None = None) -> Drawing:
    """Return the drawing of memory over time."""
    if by is not None:
        by = choose("by", by, GROUPINGS)
    analyses = results.analyses()
    if by is None and analyses.usable("history") is None:
        return partial(memory_plots.lines, _whole_capture(analyses), analyses.info, None)
    return of_ledger(analyses, by, None)


def segments(results: Results) -> Drawing:
    """Return the drawing of the allocator's segments."""
    analyses = results.analyses()
    analyses.table("segment_blocks")  # Without a snapshot, that is what is missing.
    ledger = ledger_of(analyses)
    blocks = segment_blocks(analyses, ledger)
    if not blocks["size_bytes"].sum():
        raise MissingDataError(tr("The allocator held no segment when the snapshot was taken."))
    return partial(segment_plot.segments, segment_map(blocks), fragmentation(blocks), ledger.device, analyses.info)


def of_ledger(analyses: Analyses, by: str | None, chosen: int | None) -> Drawing:
    """Return the drawing of what `Profile.memory_at` lists, on its axis. `chosen` is a ledger's moment to mark."""
    ledger = ledger_of(analyses)
    if ledger.levels.empty:
        raise MissingDataError(tr(_NOTHING_ALLOCATED))
    if ledger.counts_events and not ledger.has_history:
        how = own_or_asked(analyses.stated, tr("%%npu_memory and --snapshot record one."), received.SNAPSHOT)
        raise MissingDataError(sentences(tr("This snapshot has no history to plot."), how))
    failure = failure_of(analyses)
    course = course_of_ledger(ledger, by, None if failure is None else failure.moment)
    if by is None:
        return partial(memory_plots.lines, course, analyses.info, chosen)
    return partial(memory_plots.stacked, course, by, analyses.info, chosen)


def over_time(results: Results, most: int) -> list[Drawing]:
    """Return up to `most` drawings of memory over time: by line and by role where those are known, or else as lines."""
    found: list[Drawing] = []
    for by in ("source", "role"):
        if len(found) < most:
            found += available(partial(memory, results, by))
    return found or available(partial(memory, results))


def _whole_capture(analyses: Analyses) -> Course:
    """Return the course of a profiler's records. It needs neither the allocations nor the host's operators."""
    if analyses.memory.empty:
        raise MissingDataError(tr(_NOTHING_ALLOCATED))
    step_starts = pd.Series(dtype="int64")
    if analyses.table("kernels", missing_ok=True) is not None:
        step_starts = analyses.step_starts()
    failure = last_failure(analyses)
    failure_ns = None if failure is None or pd.isna(failure["time_ns"]) else int(failure["time_ns"])
    return course_of_records(analyses.memory, step_starts, failure_ns)
