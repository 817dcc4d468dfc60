"""The methods of `Profile.plot` on memory."""

from __future__ import annotations

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import last_failure, ledger_of
from npuprof_nb.analysis.memory.failure import failure_of
from npuprof_nb.analysis.memory.fragmentation import fragmentation, segment_blocks
from npuprof_nb.analysis.memory.holders import GROUPINGS
from npuprof_nb.analysis.memory.over_time import Course, course_of_ledger, course_of_records
from npuprof_nb.analysis.memory.segment_map import segment_map
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose
from npuprof_nb.views.pages.page import Part
from npuprof_nb.views.plots import canvas, memory_plots, segment_plot

_NOTHING_ALLOCATED = "Memory was recorded, but nothing was allocated during the capture."


class MemoryPlots:
    """Memory over time, and the allocator's segments."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def memory(self, by: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plot the framework's allocated and reserved memory over time, and mark the peak and a failed request.

        With a snapshot, the axis counts the events of its history, as `Profile.memory_at` does.

        Parameters
        ----------
        by : {"source", "module", "role"}, optional
            Stack what is allocated by the seven lines or modules that hold most, or by role, as in
            `Profile.peak_memory`. What is untracked lies at the bottom. Of a capture with several windows, that of
            the peak is drawn. By default there is one line for all that is allocated.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If nothing was allocated, or memory was not recorded, or a snapshot's history, or the stacks that `by`
            needs. Capture with ``%%npu_memory`` or at L2.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> [label.get_text() for label in p.plot.memory().get_legend().get_texts()]
        ['reserved (peak 6.00 GiB)', 'allocated (peak 5.10 GiB)']
        >>> [label.get_text() for label in p.plot.memory(by="source").get_legend().get_texts()]
        [..., 'model.py(14): forward, 640.2 MiB', ..., '(untracked), 3.46 GiB', 'reserved (peak 6.00 GiB)']
        """
        if by is not None:
            by = choose("by", by, GROUPINGS)
        analyses = self._results.analyses()
        if by is None and analyses.usable("history") is None:
            return memory_plots.lines(_whole_capture(analyses), analyses.info, None, ax)
        return ledger_plot(analyses, by, None, ax=ax)

    def segments(self, *, ax: Axes | None = None) -> Axes:
        """Plot the allocator's segments to scale, with their allocated, pending and free blocks.

        They are those of the device of `Profile.peak_memory`, when the snapshot was taken. A pending block was freed,
        and still waits for another stream. The largest free block has a frame.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the profile has no snapshot, or nothing was reserved. Capture with ``%%npu_memory`` or ``--snapshot``.

        Examples
        --------
        A profiler's files have no segments:

        >>> import npuprof_nb
        >>> npuprof_nb.sample().plot.segments()
        Traceback (most recent call last):
        npuprof_nb.errors.MissingDataError: ... holds no segments of the allocator. ...
        """
        analyses = self._results.analyses()
        analyses.table("segment_blocks")  # Without a snapshot, that is what is missing.
        ledger = ledger_of(analyses)
        blocks = segment_blocks(analyses, ledger)
        if not blocks["size_bytes"].sum():
            raise MissingDataError("The allocator held no segment when the snapshot was taken.")
        return segment_plot.segments(segment_map(blocks), fragmentation(blocks), ledger.device, analyses.info, ax)


def ledger_plot(analyses: Analyses, by: str | None, chosen: int | None, *, ax: Axes | None) -> Axes:
    """Plot the memory that `Profile.memory_at` lists, on its axis. `chosen` is a moment of the ledger to mark."""
    ledger = ledger_of(analyses)
    if ledger.levels.empty:
        raise MissingDataError(_NOTHING_ALLOCATED)
    if ledger.counts_events and not ledger.has_history:
        raise MissingDataError("This snapshot has no history to plot. %%npu_memory and --snapshot record one.")
    failure = failure_of(analyses)
    course = course_of_ledger(ledger, by, None if failure is None else failure.moment)
    if by is None:
        return memory_plots.lines(course, analyses.info, chosen, ax)
    return memory_plots.stacked(course, by, analyses.info, chosen, ax)


def memory_pictures(results: Results, most: int) -> list[Part]:
    """Return up to `most` pictures of memory over time: by line and by role where those are known, or else as lines."""
    plot = MemoryPlots(results)
    drawn: list[Part] = []
    for by in ("source", "role"):
        if len(drawn) < most:
            drawn += canvas.pictures(partial(plot.memory, by))
    return drawn or canvas.pictures(plot.memory)


def _whole_capture(analyses: Analyses) -> Course:
    """Return the course of a profiler's records. It needs neither the allocations nor the host's operators."""
    if analyses.memory.empty:
        raise MissingDataError(_NOTHING_ALLOCATED)
    step_starts = pd.Series(dtype="int64")
    if analyses.table("kernels", missing_ok=True) is not None:
        step_starts = analyses.step_starts()
    failure = last_failure(analyses)
    failure_ns = None if failure is None or pd.isna(failure["time_ns"]) else int(failure["time_ns"])
    return course_of_records(analyses.memory, step_starts, failure_ns)
