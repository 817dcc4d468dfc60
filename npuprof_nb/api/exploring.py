"""What the explorer's tabs and the timeline ask of a profile.

Each tab's table comes from public calls, and is given with their source text.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pandas as pd

from npuprof_nb.analysis.device.hotspot_detail import hotspot_detail
from npuprof_nb.analysis.device.hotspots import GROUPINGS, KernelFilter
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.api.plotting import Plots
from npuprof_nb.api.reporting import summarize
from npuprof_nb.api.results import Results
from npuprof_nb.model.vocabulary import CATEGORIES
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames, summary
from npuprof_nb.views.pages.page import Findings, Lines, Page, Part
from npuprof_nb.views.plots import canvas
from npuprof_nb.views.widgets.explorer import Answer, Choice, Explorer, Tab
from npuprof_nb.views.widgets.timeline import TimelineView

_DETAIL_ROWS = {"counters": 16}


def timeline_view(results: Results, *, python: bool) -> TimelineView:
    return TimelineView(Lanes(results.analyses(), python=python), results.info)


def explorer(profile: Any) -> Explorer:
    results: Results = profile._results
    narrowed = lru_cache(maxsize=4)(lambda step: profile if step is None else profile.select(steps=step))

    def ask(choice: Choice, member: str, search: str | None = None, **arguments: object) -> Answer:
        """`search` is the column that the typed name filters, where the call itself takes no name."""
        arguments = {name: value for name, value in arguments.items() if value}
        table, code = getattr(narrowed(choice.step), member), member
        if callable(table):
            table = table(**arguments)
            code += f"({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
        if search and choice.name:
            table = table[table[search].str.contains(choice.name, case=False, regex=False, na=False)]
            code += f".loc[lambda t: t[{search!r}].str.contains({choice.name!r}, case=False, regex=False, na=False)]"
        return Answer(table, f"p{'' if choice.step is None else f'.select(steps={choice.step})'}.{code}")

    def plots(name: str) -> Callable[[Choice, pd.DataFrame], list[Part]]:
        return lambda choice, _: canvas.pictures(getattr(Plots(narrowed(choice.step)._results), name))

    def overview(choice: Choice, _: pd.DataFrame) -> list[Part]:
        made = summarize(narrowed(choice.step)._results)
        drawn = plots("steps")(choice, _) if made.steps is not None and len(made.steps) > 1 else []
        return [Lines([wording.verdict(made)], strong=True), *summary.split(made), *drawn]

    def detail(choice: Choice, key: object) -> list[Part]:
        analyses = narrowed(choice.step)._results.analyses()
        found = hotspot_detail(analyses, choice.group, key, KernelFilter(choice.category, choice.name))
        return [
            part
            for name, each in found.items()
            for part in (
                [Lines([each])] if isinstance(each, str) else frames.top_rows(each, _DETAIL_ROWS.get(name, 5), width=56)
            )
        ]

    def findings(_: Choice, table: pd.DataFrame) -> list[Part]:
        unchecked = wording.unchecked(table.attrs.get("not_checked", {}))
        return [Findings(wording.findings(table), ""), Lines(unchecked, bullets=True)]

    def hotspots(c: Choice) -> Answer:
        return ask(c, "hotspots", by=c.group, category=c.category, name=c.name)

    def modules(c: Choice) -> Answer:
        return ask(c, "modules", "path", instances=c.group == "instance")

    tabs = [
        Tab("Overview", lambda c: ask(c, "step_trace"), above=overview, searchable=False),
        Tab("Hotspots", hotspots, list(GROUPINGS), categories=CATEGORIES, detail=detail),
        Tab("Modules", modules, ["class", "instance"], sort="self_us"),
        Tab("Memory", lambda c: ask(c, "peak_memory", "name"), above=plots("memory")),
        Tab("Communication", lambda c: ask(c, "communication", c.group, by=c.group), ["type", "group", "name"]),
        Tab("Findings", lambda c: ask(c, "advise", "finding"), above=findings, listed=False),
    ]
    kernels = results.catalog.without_waiting.table("kernels", missing_ok=True)
    stepped = results.source.table("step_trace", missing_ok=True) if kernels is None else kernels
    steps = [] if stepped is None else sorted(stepped["step"].dropna().unique().tolist())
    still: Page = summary.page(summarize(results))
    return Explorer(tabs, steps, still)
