"""A summary of memory as a page and as plain data. Both show the same figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from npuprof_nb.analysis.memory.summary import MemorySummary
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.views import memory_wording, wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Findings, Lines, Page, Part

_ROWS = 6
_DATA_ROWS = 20


def page(memory: MemorySummary, info: Info, findings: pd.DataFrame | None, notes: Sequence[str]) -> Page:
    """Lay out the verdict on memory, who holds it, the leaks, the findings and the notes."""
    all_parts = [*parts(memory), Findings(wording.findings(findings)), Lines(notes, bullets=True)]
    return Page(memory_wording.verdict(memory), facts(memory, info), all_parts, memory_wording.caveats(info))


def facts(memory: MemorySummary, info: Info) -> list[str]:
    """Return what was captured, in a few words each."""
    found = wording.capture_facts(info)[:-1]  # The steps here are those of the memory's records.
    if memory.device is not None:
        found.append(tr("device {number}", number=memory.device))
    if memory.steps:
        found.append(wording.counted(memory.steps, "step"))
    return found


def parts(memory: MemorySummary, rows: int = _ROWS) -> list[Part]:
    """Return what follows the verdict: the failed request, the tables of holders and leaks, and the segments."""
    found: list[Part] = []
    when = tr("At the peak") if memory.has_history else tr("Allocated")
    if memory.failure is not None:
        found.append(Lines(memory_wording.on_the_failure(memory, memory.failure), bullets=True))
        when = tr("Held then")
    tables = {
        tr("{when}, by role", when=when): memory.by_role,
        tr("{when}, by line", when=when): memory.by_source,
        tr("Leaks"): memory.leaks,
    }
    for title, table in tables.items():
        if table is not None and len(table):
            found += frames.top_rows(table, rows, title, memory_wording.SOURCE_WIDTH)
    if memory.fragmentation is not None:
        found.append(Lines([memory_wording.on_segments(memory.fragmentation)], bullets=True))
    return found


def as_data(memory: MemorySummary) -> dict[str, Any]:
    """Return the summary as values that JSON can hold, with None for whatever is unknown."""
    failure = memory.failure and {name: value for name, value in asdict(memory.failure).items() if name != "moment"}
    return {
        "verdict": memory_wording.verdict(memory),
        "device": memory.device,
        "peak_bytes": memory.peak_bytes,
        "peak_reserved_bytes": memory.peak_reserved_bytes,
        "usable_bytes": memory.usable_bytes,
        "by_role": frames.records(memory.by_role),
        "by_source": None if memory.by_source is None else frames.records(memory.by_source.head(_DATA_ROWS)),
        "steps": memory.steps,
        "leaks": frames.records(memory.leaks),
        "steps_left": memory.steps_left,
        "fragmentation": memory.fragmentation and asdict(memory.fragmentation),
        "failure": failure,
    }
