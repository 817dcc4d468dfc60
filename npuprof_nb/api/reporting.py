"""Gathers the figures of a profile's summary and of its report."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from npuprof_nb.analysis.audit.files import unreadable_tables
from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.memory.allocations import at_peak
from npuprof_nb.analysis.steps import coverage
from npuprof_nb.analysis.steps.gaps import by_cause
from npuprof_nb.analysis.steps.summary import Summary, count_kernels, divide_totals
from npuprof_nb.analysis.steps.whole import Steps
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
    analyses = results.analyses(quick=True)
    info = analyses.info
    kernels = analyses.usable("kernels")
    steps, notes = _steps_and_notes(results, kernels)
    hotspots = None
    if kernels is not None or analyses.from_vendor("op_statistic") is not None:
        hotspots = results.hotspots_per_step("type", _SUMMARY_HOTSPOTS)
    audit = results.audit(quick=True)
    damage = unreadable_tables(analyses)
    if damage and steps is None and hotspots is None:
        raise ReadError(str(next(iter(damage.values()))))

    split = each_step = findings = host_step_us = kernel_counts = None
    if steps is not None:
        split, each_step = steps.split, steps.each()
        findings = results.advice(quick=True).findings(_SUMMARY_FINDINGS)
    if not info.cut_off:
        host_step_us = analyses.host_step_us
    if kernels is not None:
        kernel_counts = count_kernels(kernels)
        notes = [*coverage.kernel_notes(info, kernels, analyses.basis), *notes]
    elif "kernels" not in damage:
        notes.append(coverage.no_kernels(info) if info.level else coverage.NO_KERNEL_TABLE)
    absences = summary_wording.absences(coverage.not_recorded(info, kernels, results.source.recorded()), info)

    # The source's notes are asked for last, since each table that was read above can add to them.
    notes = [*results.source.notes(), *damage.values(), *audit.notes, *coverage.backend_notes(info), *notes, *absences]
    return Summary(
        info=info,
        averaged=analyses.basis.count,
        devices=analyses.basis.devices,
        kernel_counts=kernel_counts,
        split=split,
        steps=each_step,
        host_step_us=host_step_us,
        hotspots=hotspots,
        findings=findings,
        audit=audit,
        notes=distinct(notes),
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


def _steps_and_notes(results: Results, kernels: pd.DataFrame | None) -> tuple[Steps | None, list[Note]]:
    """Return the whole steps where they can be had, and the notes on them or on their absence."""
    try:
        steps = results.analyses(quick=True).steps
    except MissingDataError as error:
        if kernels is None:
            return None, []
        return None, [Note("no_timeline", str(error))]
    except ReadError:  # The audit names the file.
        return None, []
    return steps, list(coverage.step_notes(results.catalog.info, steps))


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
        "gaps": lambda: for_one_step(by_cause(analyses.step_gaps)),
        "efficiency": lambda: analyses.efficiency(peak_of(analyses.info.device, None, None)),
        "communication": lambda: for_one_step(communication(analyses.in_steps(analyses.collectives), "type")),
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
