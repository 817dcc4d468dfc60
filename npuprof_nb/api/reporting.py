"""Gathers the figures of a profile's report, and writes it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.fusion_candidates import fusion_candidates
from npuprof_nb.analysis.device.peak import peak_of
from npuprof_nb.analysis.host.ranges import ranges
from npuprof_nb.analysis.layers.means import mean_layers
from npuprof_nb.analysis.layers.typical import typical_layer
from npuprof_nb.analysis.memory.books import is_only_memory, ledger_of
from npuprof_nb.analysis.memory.holders import holders
from npuprof_nb.analysis.memory.summary import summarize_memory
from npuprof_nb.analysis.replay.critical_path import by_kind, critical_path
from npuprof_nb.analysis.replay.graph import is_quick_to_replay
from npuprof_nb.analysis.serving.experts import experts
from npuprof_nb.analysis.serving.table import serving_table
from npuprof_nb.analysis.steps.gaps import by_cause
from npuprof_nb.analysis.steps.summary import Summary, divide_totals
from npuprof_nb.api import drawings, memory_drawings
from npuprof_nb.api.results import Results
from npuprof_nb.api.summarizing import all_notes, summarize
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.readers.cache import storing_meanwhile
from npuprof_nb.support.output import write_page
from npuprof_nb.support.stages import stage
from npuprof_nb.views import memory_wording
from npuprof_nb.views.pages import report
from npuprof_nb.views.pages import summary as summary_view
from npuprof_nb.views.pages.markdown import as_markdown
from npuprof_nb.views.plots.canvas import Drawing
from npuprof_nb.views.plots.painter import Painter, Painting

_MARKDOWN_FINDINGS = 6


def write_report(results: Results, target: Path, painter: Painter) -> Path:
    """Write a profile's report as one HTML file, and return its path. It reads the trace, however large."""
    _read_the_trace(results)
    if is_only_memory(results.analyses()):
        summary = summarize(results)
        section = _memory_section(results, summary, _begin_memory(results, painter, most=2))
        return write_page(target, report.snapshot_page(summary, section, summary.notes).as_document(tr("Memory")))

    # The plots come first, so that a worker can draw them while the rest is worked out.
    results.audit(quick=True)
    paintings = [painter.begin(drawings.available(partial(gather, results))) for gather in _plots(results)]
    memory_painting = _begin_memory(results, painter, most=1)
    summary = summarize(results)
    findings = None
    if summary.split is not None:
        findings = results.advice(quick=False).findings(with_gains=is_quick_to_replay(results.analyses()))
    tables, damage = _report_tables(results)
    memory, on_memory = _memory_if_recorded(results, summary, memory_painting)
    if memory is None:  # The profile may still have the levels of its memory.
        paintings.append(painter.begin(drawings.available(partial(memory_drawings.memory, results))))
    pictures = [picture for painting in paintings for picture in painting.pictures()]
    notes = distinct([*all_notes(results, summary), *damage, *on_memory])
    page = report.page(summary, findings, pictures, tables, memory, notes)
    return write_page(target, page.as_document(tr("Profile")))


def markdown_report(results: Results) -> str:
    """Return a profile's summary as Markdown, with more of its findings. It reads the trace, however large."""
    _read_the_trace(results)
    summary = summarize(results)
    is_about_a_failure = summary.memory is not None and summary.memory.ran_out
    if summary.split is not None and not is_about_a_failure:
        with_gains = is_quick_to_replay(results.analyses())
        findings = results.advice(quick=False).findings(_MARKDOWN_FINDINGS, with_gains=with_gains)
        summary = replace(summary, findings=findings)
    return as_markdown(summary_view.page(replace(summary, notes=all_notes(results, summary))))


def _read_the_trace(results: Results) -> None:
    with storing_meanwhile():
        with suppress(ReadError):  # The summary then says what is wrong with the trace.
            results.catalog.table("events", missing_ok=True)
        results.analyses().usable("launches")


@stage("Making the report's tables")
def _report_tables(results: Results) -> tuple[dict[str, pd.DataFrame], list[Note]]:
    """Return the tables that the profile has the data for, and a note for each that a damaged file prevents."""
    analyses = results.analyses()

    def for_one_step(totals: pd.DataFrame) -> pd.DataFrame:
        return divide_totals(totals, analyses.divisor)

    makers: dict[str, Callable[[], pd.DataFrame]] = {
        "serving": lambda: serving_table(analyses.serving_steps),
        "layers": lambda: mean_layers(analyses),
        "typical layer": lambda: typical_layer(analyses),
        "experts": lambda: experts(analyses),
        "ranges": lambda: ranges(analyses),
        "fusion": lambda: fusion_candidates(analyses),
        "hotspots": lambda: results.hotspots_per_step("type"),
        "sources": lambda: results.hotspots_per_step("source"),
        "modules": lambda: for_one_step(analyses.step_modules),
        "gaps": lambda: for_one_step(by_cause(analyses.step_gaps)),
        "critical path": lambda: by_kind(analyses, critical_path(analyses)),
        "efficiency": lambda: analyses.efficiency(peak_of(analyses.info.device, None, None)),
        "communication": lambda: for_one_step(communication(analyses.in_steps(analyses.collectives), "type")),
    }
    if not is_quick_to_replay(analyses):
        del makers["critical path"]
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


def _plots(results: Results) -> list[Callable[[Results], Drawing]]:
    """Return what gathers each plot of time, in the report's order."""
    plots: list[Callable[[Results], Drawing]] = []
    with suppress(MissingDataError, ReadError):
        if len(results.analyses(quick=True).steps.each()) > 1:
            plots.append(drawings.steps)
    plots += [drawings.timeline, drawings.layers, drawings.typical_layer]
    return [*plots, drawings.hotspots, drawings.modules, drawings.roofline]


def _begin_memory(results: Results, painter: Painter, most: int) -> Painting:
    """Begin up to `most` pictures of memory over time, and one of the segments."""
    segments = drawings.available(partial(memory_drawings.segments, results))
    return painter.begin([*memory_drawings.over_time(results, most), *segments])


def _memory_if_recorded(
    results: Results, summary: Summary, painting: Painting
) -> tuple[report.MemorySection | None, list[Note]]:
    """Return the section on memory with its notes, or else no section, and a note if a damaged file prevents it."""
    try:
        section = _memory_section(results, summary, painting)
    except MissingDataError:
        return None, []
    except ReadError as error:
        return None, [Note("file_damaged", str(error))]
    return section, memory_wording.notes(section.summary, summary.info)


@stage("Summing up the memory")
def _memory_section(results: Results, summary: Summary, painting: Painting) -> report.MemorySection:
    """Gather the section on memory."""
    memory = summary.memory or summarize_memory(results.analyses())
    allocations = None
    if memory.by_source is None:
        ledger = ledger_of(results.analyses())
        allocations = holders(ledger, ledger.peak_moment)
    return report.MemorySection(memory, painting.pictures(), allocations)
