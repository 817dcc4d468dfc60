"""A profile's report: the verdict, findings, plots, tables, and how it was captured. Every part is bounded in size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd

from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames, summary
from npuprof_nb.views.pages.page import Heading, Lines, Page, Part

_ROWS = 15
_TITLES = {
    "hotspots": "Hotspots ({basis})",
    "modules": "Modules, by self time ({basis})",
    "sources": "Lines of your code ({basis})",
    "gaps": "Why the device is idle ({basis})",
    "efficiency": "Efficiency (whole capture)",
    "communication": "Collectives ({basis})",
    "memory": "Allocations alive at the peak",
}


def page(
    made: Summary,
    findings: pd.DataFrame | None,
    pictures: list[Part],
    tables: Mapping[str, pd.DataFrame],
    notes: Sequence[str],
) -> Page:
    """`tables` has those of the keys of `_TITLES` that the profile has the data for."""
    parts = summary.split(made)
    if findings is not None:
        parts += [Heading("Findings"), *frames.findings_or_none(findings)]
    if pictures:
        parts += [Heading("Plots"), *pictures]
    for name, title in _TITLES.items():
        if len(table := tables.get(name, ())):
            table = table.drop(columns=["allocated_ns", "released_ns"], errors="ignore")
            if name == "modules":
                table = table.sort_values("self_us", ascending=False, kind="stable")
            heading = Heading(title.format(basis=wording.basis(made.info, made.devices)))
            parts += [heading, *frames.top_rows(table, _ROWS, width=70 if name == "sources" else 42)]
    parts += [
        Heading("How it was captured"),
        frames.pairs(wording.capture_details(made.info)),
        Lines(notes, bullets=True),
    ]
    return Page(wording.verdict(made), wording.facts(made), parts, wording.caveats(made.info))
