"""Gathers the figures of a profile's summary and of its report."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.memory.allocations import at_peak
from npuprof_nb.analysis.steps import coverage, summary
from npuprof_nb.analysis.steps.gaps import by_cause
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.notes import Note
from npuprof_nb.support.output import write_html
from npuprof_nb.views import wording
from npuprof_nb.views.pages import report

_SUMMARY_HOTSPOTS = 8
_SUMMARY_FINDINGS = 3


def summarize(results: Results) -> summary.Summary:
    source = results.source
    info, kernels = results.info, results.catalog.without_waiting.table("kernels", missing_ok=True)
    notes = [] if kernels is None else coverage.kernel_notes(info, kernels)
    try:
        step_trace = (
            source.table("step_trace", missing_ok=True)
            if kernels is None
            else results.catalog.table("step_trace", missing_ok=True)
        )
    except MissingDataError as error:
        step_trace = None
        notes.append(Note("no_timeline", str(error)))
    statistic = source.table("op_statistic", missing_ok=True) if kernels is None else None
    if kernels is None:
        notes.append(coverage.NO_KERNELS if info.level else coverage.NO_KERNEL_TABLE)
    elif step_trace is not None:
        notes += coverage.disagreements(kernels, step_trace)
    host_step_us = None if info.cut_off else source.host_step_us()
    absences = wording.absences(coverage.not_recorded(info, kernels, source.recorded()), info)
    findings = None if step_trace is None else results.advice(quick=True).findings(_SUMMARY_FINDINGS)
    return summary.Summary(
        findings=findings,
        info=info,
        devices=summary.count_devices(step_trace),
        kernel_counts=None if kernels is None else summary.count_kernels(kernels),
        split=None if step_trace is None else summary.split_per_step(step_trace, info.steps),
        steps=None if step_trace is None else summary.each_step(step_trace),
        host_step_us=host_step_us,
        hotspots=summary.hotspots_per_step(
            kernels, statistic, summary.kernel_steps(info, kernels), top=_SUMMARY_HOTSPOTS
        ),
        outside_us=0 if kernels is None else summary.outside_steps(kernels).sum() / (info.steps or 1),
        notes=[*source.notes(), *coverage.backend_notes(info), *notes, *absences],
    )


def all_notes(results: Results, made: summary.Summary) -> list[Note]:
    return [*made.notes, *(wording.unchecked(results.advice(quick=True).unchecked()) if made.split else [])]


def write_report(results: Results, target: Path) -> Path:
    from npuprof_nb.api.plotting import Plots  # matplotlib is slow to import.
    from npuprof_nb.views.plots.canvas import pictures

    with suppress(ReadError):  # The summary then says what is wrong with the trace.
        results.catalog.table("events", missing_ok=True)
    made, analyses, plot = summarize(results), results.analyses(), Plots(results)
    findings = results.advice(quick=False).findings() if made.split else None
    sources: dict[str, Callable[[], pd.DataFrame]] = {
        "hotspots": lambda: results.hotspots_per_step("type"),
        "sources": lambda: results.hotspots_per_step("source"),
        "modules": lambda: summary.per_step(analyses.modules(stepped=True), analyses.divisor),
        "gaps": lambda: summary.per_step(by_cause(summary.in_steps(analyses.gaps)), analyses.divisor),
        "efficiency": lambda: analyses.efficiency(peak_of(analyses.info.device, None, None)),
        "communication": lambda: summary.per_step(
            communication(summary.in_steps(analyses.collectives), "type"), analyses.divisor
        ),
        "memory": lambda: at_peak(analyses.memory, results.catalog.table("operator_memory")),
    }
    tables, damage = {}, []
    for name, source in sources.items():
        try:
            tables[name] = source()
        except MissingDataError:
            continue
        except ReadError as error:
            damage.append(Note("file_damaged", str(error)))
    several = made.steps is not None and len(made.steps) > 1
    drawn = pictures(*[plot.steps] * several, plot.timeline, plot.hotspots, plot.modules, plot.roofline, plot.memory)
    notes = list(dict.fromkeys([*all_notes(results, made), *damage]))
    return write_html(target, report.page(made, findings, drawn, tables, notes).as_document("Profile"))
