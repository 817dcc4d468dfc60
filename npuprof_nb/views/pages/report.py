"""A profile's report: the verdict, findings, plots, tables, and how it was captured. Every part is bounded in size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from npuprof_nb.analysis.memory.summary import MemorySummary
from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.views import memory_wording, summary_wording, wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages import memory as memory_view
from npuprof_nb.views.pages.page import Heading, Lines, Page, Part
from npuprof_nb.views.pages.summary import audit_parts, check_parts, split_parts

_HIDDEN_COLUMNS = ["allocated_ns", "released_ns", "direction", "dispatch_transfer_us", "combine_transfer_us"]
_MEMORY_ROWS = 15


@dataclass(frozen=True)
class _Section:
    """How one table is shown. `largest_first` is the column to sort by, where the table comes in another order.

    The title can hold the ``{basis}`` of the means, the table's ``{phase}``, and the ``{layer}`` that is typical.
    """

    title: str
    name_width: int = 42
    largest_first: str | None = None
    rows: int = 15


_SECTIONS = {
    "serving": _Section(translatable("Serving (per step of each phase)")),
    "hotspots": _Section(translatable("Hotspots ({basis})")),
    "layers": _Section(
        translatable("Layers{phase}, slowest first (mean of a pass)"), largest_first="duration_us", rows=8
    ),
    "typical layer": _Section("{layer}", rows=40),
    "experts": _Section(translatable("Experts, most waiting first ({basis})"), largest_first="wait_us"),
    "modules": _Section(translatable("Modules, by self time ({basis})"), largest_first="self_us"),
    "sources": _Section(translatable("Lines of your code ({basis})"), name_width=70),
    "ranges": _Section(translatable("Your ranges (whole capture)")),
    "fusion": _Section(translatable("Fusion candidates (whole capture)"), name_width=90),
    "gaps": _Section(translatable("Why the device is idle ({basis})")),
    "critical path": _Section(translatable("Critical path: what sets the step's length ({basis})"), rows=10),
    "efficiency": _Section(translatable("Efficiency (whole capture)")),
    "communication": _Section(translatable("Collectives ({basis})")),
}


@dataclass(frozen=True)
class MemorySection:
    """What a report shows of memory. `allocations` are those at the peak, where their lines are unknown."""

    summary: MemorySummary
    pictures: list[Part]
    allocations: pd.DataFrame | None


def page(
    summary: Summary,
    findings: pd.DataFrame | None,
    pictures: list[Part],
    tables: Mapping[str, pd.DataFrame],
    memory: MemorySection | None,
    notes: Sequence[str],
) -> Page:
    """Lay out the report. `tables` has those of the keys of `_SECTIONS` that the profile has the data for."""
    parts = [*audit_parts(summary), *split_parts(summary)]
    if findings is not None:
        parts += [Heading(tr("Findings")), *frames.findings_or_none(findings)]
    if pictures:
        parts += [Heading(tr("Plots")), *pictures]
    basis = summary_wording.basis(summary)
    for name, section in _SECTIONS.items():
        if name in tables and len(tables[name]):
            parts += _section_parts(section, tables[name], basis)
    if memory is not None:
        verdict = Lines([memory_wording.verdict(memory.summary)], strong=True)
        parts += [Heading(tr("Memory")), verdict, *_memory_parts(memory)]
    parts += [
        Heading(tr("What was checked")),
        *check_parts(summary.audit.table()),
        Heading(tr("How it was captured")),
        frames.pairs(wording.capture_details(summary.info)),
        Lines(notes, bullets=True),
    ]
    return Page(summary_wording.verdict(summary), summary_wording.facts(summary), parts, wording.caveats(summary.info))


def snapshot_page(summary: Summary, memory: MemorySection, notes: Sequence[str]) -> Page:
    """Lay out the report of a profile that has only memory."""
    parts: list[Part] = []
    if summary.findings is not None:
        parts += [Heading(tr("Findings")), *frames.findings_or_none(summary.findings)]
    parts += [
        Heading(tr("Memory")),
        *_memory_parts(memory),
        Heading(tr("How it was captured")),
        frames.pairs(wording.capture_details(summary.info)),
        Lines(notes, bullets=True),
    ]
    return replace(memory_view.page(memory.summary, summary.info, None, []), parts=parts)


def _memory_parts(memory: MemorySection) -> list[Part]:
    parts = memory_view.parts(memory.summary, _MEMORY_ROWS)
    if memory.allocations is not None and len(memory.allocations):
        allocations = memory.allocations.drop(columns=_HIDDEN_COLUMNS, errors="ignore")
        parts += frames.top_rows(allocations, _MEMORY_ROWS, tr("Allocations alive at the peak"))
    return [*parts, *memory.pictures]


def _section_parts(section: _Section, table: pd.DataFrame, basis: str) -> list[Part]:
    about = table.attrs
    layer = wording.typical_layer_title(table) if "kind" in about else ""
    title = tr(section.title, basis=basis, phase=wording.in_phase(about.get("phase")), layer=layer)
    table = table.drop(columns=_HIDDEN_COLUMNS, errors="ignore")
    if section.largest_first:
        table = table.sort_values(section.largest_first, ascending=False, kind="stable")
    return [Heading(title), *frames.top_rows(table, section.rows, width=section.name_width)]
