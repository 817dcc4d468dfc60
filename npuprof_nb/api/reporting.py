"""Gathers the figures of a profile's summary and of its report."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.memory.allocations import at_peak
from npuprof_nb.analysis.steps import coverage
from npuprof_nb.analysis.steps.gaps import by_cause
from npuprof_nb.analysis.steps.summary import (
    Summary,
    count_devices,
    count_kernels,
    divide_totals,
    each_step,
    hotspots_per_step,
    in_steps,
    kernel_steps,
    outside_steps,
    split_per_step,
)
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.support.output import write_html
from npuprof_nb.support.stages import stage
from npuprof_nb.views import summary_wording
from npuprof_nb.views.pages import report
from npuprof_nb.views.pages.page import Part

_SUMMARY_HOTSPOTS = 8
_SUMMARY_FINDINGS = 3


@stage("Summing up")
def summarize(results: Results) -> Summary:
    """Gather the figures of a profile's summary, without waiting for a large trace."""
    source = results.source
    info = results.info
    kernels = results.catalog.without_waiting.table("kernels", missing_ok=True)
    step_trace, notes = _step_trace_and_notes(results, kernels)

    statistic = None
    kernel_counts = None
    outside_us = 0.0
    if kernels is None:
        statistic = source.table("op_statistic", missing_ok=True)
    else:
        kernel_counts = count_kernels(kernels)
        outside_us = outside_steps(kernels).sum() / (info.steps or 1)

    host_step_us = None
    if not info.cut_off:
        host_step_us = source.host_step_us()
    absences = summary_wording.absences(coverage.not_recorded(info, kernels, source.recorded()), info)

    findings = split = steps = None
    if step_trace is not None:
        findings = results.advice(quick=True).findings(_SUMMARY_FINDINGS)
        split = split_per_step(step_trace, info.steps)
        steps = each_step(step_trace)

    return Summary(
        findings=findings,
        info=info,
        devices=count_devices(step_trace),
        kernel_counts=kernel_counts,
        split=split,
        steps=steps,
        host_step_us=host_step_us,
        hotspots=hotspots_per_step(kernels, statistic, kernel_steps(info, kernels), top=_SUMMARY_HOTSPOTS),
        outside_us=outside_us,
        # The source's notes are asked for last, since each table that was read above can add to them.
        notes=[*source.notes(), *coverage.backend_notes(info), *notes, *absences],
    )


def has_several_steps(summary: Summary) -> bool:
    """Return whether there are steps to compare, so that a plot of them is worth showing."""
    return summary.steps is not None and len(summary.steps) > 1


def all_notes(results: Results, summary: Summary) -> list[Note]:
    """Return the summary's notes, and then those on the rules that lacked their data."""
    notes = list(summary.notes)
    if summary.split is not None:
        advice = results.advice(quick=True)
        notes += advice.damage()
        notes += summary_wording.unchecked(advice.unchecked())
    return distinct(notes)


def write_report(results: Results, target: Path) -> Path:
    """Write a profile's report as one HTML file, and return its path. It reads the trace, however large."""
    with suppress(ReadError):  # The summary then says what is wrong with the trace.
        results.catalog.table("events", missing_ok=True)
    summary = summarize(results)
    findings = None
    if summary.split is not None:
        findings = results.advice(quick=False).findings()
    tables, damage = _report_tables(results)
    pictures = _report_pictures(results, summary)
    notes = distinct([*all_notes(results, summary), *damage])
    page = report.page(summary, findings, pictures, tables, notes)
    return write_html(target, page.as_document("Profile"))


def _step_trace_and_notes(results: Results, kernels: pd.DataFrame | None) -> tuple[pd.DataFrame | None, list[Note]]:
    """Return the step times where they can be had, and the notes on them and on the kernels."""
    notes = []
    step_trace = None
    if kernels is not None:
        notes += coverage.kernel_notes(results.info, kernels)
    try:
        if kernels is None:  # Only the files' own table will do: deriving one would wait for the kernels.
            step_trace = results.source.table("step_trace", missing_ok=True)
        else:
            step_trace = results.catalog.table("step_trace", missing_ok=True)
    except MissingDataError as error:
        notes.append(Note("no_timeline", str(error)))

    if kernels is None and results.info.level:
        notes.append(coverage.NO_KERNELS)
    elif kernels is None:
        notes.append(coverage.NO_KERNEL_TABLE)
    elif step_trace is not None:
        notes += coverage.disagreements(kernels, step_trace)
    return step_trace, notes


@stage("Making the report's tables")
def _report_tables(results: Results) -> tuple[dict[str, pd.DataFrame], list[Note]]:
    """Return the tables that the profile has the data for, and a note for each that a damaged file prevents."""
    analyses = results.analyses()

    def for_one_step(totals: pd.DataFrame) -> pd.DataFrame:
        return divide_totals(totals, analyses.divisor)

    makers: dict[str, Callable[[], pd.DataFrame]] = {
        "hotspots": lambda: results.hotspots_per_step("type"),
        "sources": lambda: results.hotspots_per_step("source"),
        "modules": lambda: for_one_step(analyses.modules(only_steps=True)),
        "gaps": lambda: for_one_step(by_cause(in_steps(analyses.gaps))),
        "efficiency": lambda: analyses.efficiency(peak_of(analyses.info.device, None, None)),
        "communication": lambda: for_one_step(communication(in_steps(analyses.collectives), "type")),
        "memory": lambda: at_peak(analyses.memory, results.catalog.table("operator_memory")),
    }
    tables = {}
    damage = []
    for name, make_table in makers.items():
        try:
            tables[name] = make_table()
        except MissingDataError:
            continue
        except ReadError as error:
            damage.append(Note("file_damaged", str(error)))
    return tables, damage


def _report_pictures(results: Results, summary: Summary) -> list[Part]:
    from npuprof_nb.api.plotting import Plots  # matplotlib is slow to import.
    from npuprof_nb.views.plots.canvas import pictures

    plot = Plots(results)
    drawn = []
    if has_several_steps(summary):
        drawn += pictures(plot.steps)
    return drawn + pictures(plot.timeline, plot.hotspots, plot.modules, plot.roofline, plot.memory)
