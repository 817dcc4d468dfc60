"""Gathers the figures of a profile's summary."""

from __future__ import annotations

from contextlib import suppress

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.audit.files import unreadable_tables
from npuprof_nb.analysis.device.utilization import has_shapes, utilization
from npuprof_nb.analysis.layers.typical import LayerCount, count_layers
from npuprof_nb.analysis.memory.books import is_only_memory, last_failure
from npuprof_nb.analysis.memory.summary import summarize_memory
from npuprof_nb.analysis.replay.graph import is_quick_to_replay
from npuprof_nb.analysis.serving.table import serving_table
from npuprof_nb.analysis.steps import coverage
from npuprof_nb.analysis.steps.summary import Summary, count_kernels
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, NpuprofError, ReadError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.remedies import fitted
from npuprof_nb.support.stages import stage
from npuprof_nb.views import memory_wording, summary_wording
from npuprof_nb.views.pages import memory as memory_view
from npuprof_nb.views.pages.page import Page

_SUMMARY_HOTSPOTS = 8
_SUMMARY_FINDINGS = 3
_GAINS_SKIPPED = translatable(
    "The profile is large, so its findings show only their bounds here. p.advise() predicts their gains."
)


def summarize(
    results: Results,
    peak_tflops: float | None = None,
    flops_per_step: float | None = None,
    *,
    with_memory: bool = False,
) -> Summary:
    """Gather the figures of a profile's summary, without waiting for a large trace.

    `peak_tflops` and `flops_per_step` are as in `Profile.utilization`. Memory is summed up where there is a snapshot
    or a request for it failed, and with `with_memory` wherever it was recorded.
    """
    if peak_tflops is not None or flops_per_step is not None or with_memory:
        return _gathered(results, peak_tflops, flops_per_step, with_memory=with_memory)
    # A notebook asks for the plain one twice, for its text and its HTML.
    analyses = results.analyses(quick=True)
    summary, notes_then = results.summaries.get(analyses, (None, None))
    if summary is None or notes_then != results.source.notes():
        summary = _gathered(results, None, None, with_memory=False)
        results.summaries[analyses] = summary, results.source.notes()
    return summary


@stage("Summing up")
def _gathered(
    results: Results, peak_tflops: float | None, flops_per_step: float | None, *, with_memory: bool
) -> Summary:
    analyses = results.analyses(quick=True)
    if is_only_memory(analyses):
        return _of_a_snapshot(results)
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
        with_gains = is_quick_to_replay(analyses)
        findings = results.advice(quick=True).findings(_SUMMARY_FINDINGS, with_gains=with_gains)
        if len(findings) and not with_gains:
            notes.append(Note("gains_skipped", tr(_GAINS_SKIPPED)))
    used = None
    if peak_tflops is not None or flops_per_step is not None or (split is not None and has_shapes(analyses)):
        used = utilization(analyses, peak_tflops, flops_per_step)
    serving, phase_splits = None, {}
    if steps is not None and split is not None and steps.serves:
        serving = serving_table(steps) if steps.rows["complete"].any() else None
        phase_splits = {phase: analyses.in_phase(phase).split for phase in steps.phases}
    if not info.cut_off:
        host_step_us = analyses.host_step_us
    if kernels is not None:
        kernel_counts = count_kernels(kernels)
        notes = [*coverage.kernel_notes(info, kernels, analyses.basis), *notes]
    elif "kernels" not in damage:
        notes.append(coverage.no_kernels(info) if info.level else coverage.no_kernel_table())
    absences = summary_wording.absences(
        coverage.not_recorded(analyses.stated, kernels, results.source.recorded()), info
    )

    memory = None
    is_about_memory = _is_about_memory(results)
    if is_about_memory or (with_memory and not results.source.is_slow("events")):
        with suppress(NpuprofError):
            memory = summarize_memory(analyses)
    if is_about_memory and memory is not None:
        absences = [*absences, *memory_wording.notes(memory, analyses.info)]
        if memory.ran_out:
            findings = results.advice(quick=True).on_memory()

    # The source's notes are asked for last, since each table that was read above can add to them.
    notes = [*results.source.notes(), *damage.values(), *audit.notes, *coverage.backend_notes(info), *notes, *absences]
    if analyses.basis.are_inferred:  # The capture could not know that.
        notes = [note for note in notes if note.code != "no_step_marked"]
    return Summary(
        info=info,
        averaged=analyses.basis.count,
        devices=analyses.basis.devices,
        kernel_counts=kernel_counts,
        split=split,
        phase_splits=phase_splits,
        serving=serving,
        layers=_layer_count(analyses),
        steps=each_step,
        host_step_us=host_step_us,
        hotspots=hotspots,
        findings=findings,
        audit=audit,
        notes=distinct(fitted(note, info) for note in notes),
        utilization=None if audit.confidence == "none" else used,
        memory=memory,
    )


def _is_about_memory(results: Results) -> bool:
    """Return whether a request for memory failed, or a snapshot was asked for, even where there can be none."""
    analyses = results.analyses(quick=True)
    if analyses.usable("history") is not None or last_failure(analyses) is not None:
        return True
    return any(note.code == "no_allocator_history" for note in results.source.notes())


def _of_a_snapshot(results: Results) -> Summary:
    analyses = results.analyses()
    memory = summarize_memory(analyses)
    return Summary(
        info=analyses.info,
        averaged=None,
        devices=len(memory.devices),
        kernel_counts=None,
        split=None,
        phase_splits={},
        serving=None,
        layers=None,
        steps=None,
        host_step_us=None,
        hotspots=None,
        findings=results.advice(quick=False).on_memory(),
        audit=results.audit(quick=True),
        notes=distinct([*results.source.notes(), *memory_wording.notes(memory, analyses.info)]),
        memory=memory,
    )


@stage("Summing up the memory")
def memory_summary_page(results: Results) -> Page:
    """Return the page on a profile's memory alone, whatever else it holds."""
    analyses = results.analyses()
    memory = summarize_memory(analyses)
    findings = results.advice(quick=False).on_memory()
    notes = [note for note in results.source.notes() if note.code != "no_schedule"]  # That one is about time.
    notes = distinct([*notes, *memory_wording.notes(memory, analyses.info)])
    return memory_view.page(memory, analyses.info, findings, notes)


def _layer_count(analyses: Analyses) -> LayerCount | None:
    try:
        return count_layers(analyses)
    except NpuprofError:
        return None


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
