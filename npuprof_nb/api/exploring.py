"""What the explorer's tabs ask of a profile.

Each tab's table comes from public calls, and is given with their source text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.fusion_candidates import fusion_candidates
from npuprof_nb.analysis.device.hotspot_detail import hotspot_detail
from npuprof_nb.analysis.device.hotspots import GROUPINGS, KernelFilter, categories_of
from npuprof_nb.analysis.host.ranges import ranges
from npuprof_nb.analysis.layers.typical import kinds_of_layer
from npuprof_nb.analysis.memory.books import is_only_memory
from npuprof_nb.analysis.serving.experts import experts
from npuprof_nb.analysis.serving.table import serving_table
from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.api.locating import Stretch, place_of
from npuprof_nb.api.memory_tabs import MEMORY_GROUPINGS, MemoryContent, leaks_in_words
from npuprof_nb.api.replay_tabs import PATH_GROUPINGS, ReplayContent
from npuprof_nb.api.results import Results
from npuprof_nb.api.summarizing import has_several_steps, summarize
from npuprof_nb.api.timelines import timeline_view
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.vocabulary import CATEGORIES
from npuprof_nb.views import summary_wording, wording
from npuprof_nb.views.pages import critical_path as path_view
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages import summary as summary_view
from npuprof_nb.views.pages.page import Findings, Lines, Page, Part
from npuprof_nb.views.plots import canvas
from npuprof_nb.views.widgets.explorer import Explorer, TimelineAccess
from npuprof_nb.views.widgets.explorer_tab import Answer, Choice, Tab
from npuprof_nb.views.widgets.what_if_pane import WhatIfTab

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

_SELECTIONS_KEPT = 4
_COLLECTIVE_GROUPINGS = ["type", "group", "name"]
# The size of each table that opens under a hotspot.
_DETAIL_ROWS = 5
_COUNTER_ROWS = 16
_DETAIL_NAME_WIDTH = 56


def explorer(profile: Profile) -> Explorer:
    """Return the explorer of a profile, open at its overview."""
    content = _TabContent(profile)
    memory = MemoryContent(content.chosen_with_code)
    if is_only_memory(profile._results.analyses(quick=True)):
        return _snapshot_explorer(content, memory)
    kernels = profile._results.analyses(quick=True).usable("kernels")
    categories = CATEGORIES if kernels is None else categories_of(kernels)
    tabs: list[Tab | WhatIfTab] = [
        Tab(tr("Overview"), content.steps, above=content.overview, searchable=False, located_by=["step", "step_us"]),
        Tab(
            tr("Hotspots"),
            content.hotspots,
            groups=list(GROUPINGS),
            categories=categories,
            detail=content.hotspot_detail,
            located_by=list(GROUPINGS),
        ),
        Tab(tr("Modules"), content.modules, groups=["class", "instance"], sort="self_us", located_by=["path", "phase"]),
        _memory_tab(memory),
        Tab(tr("Communication"), content.communication, groups=_COLLECTIVE_GROUPINGS, located_by=_COLLECTIVE_GROUPINGS),
        Tab(tr("Findings"), content.advice, above=content.findings_in_words, listed=False, located_by=["rule"]),
        Tab(tr("Audit"), content.audit, above=content.checks_and_notes, listed=False),
        Tab(tr("Gaps"), content.gaps, sort="duration_us", unshown=["start_ns"], located_by=["cause", "duration_us"]),
        *_structure_tabs(profile._results, content),
        *_further_memory_tabs(profile._results, memory),
        *_replay_tabs(profile, content),
    ]
    timeline = TimelineAccess(
        open=lambda listener: timeline_view(profile, Stretch(), listener=listener),
        place_of=lambda choice, row: place_of(content.chosen_with_code(choice)[0]._results, row),
    )
    return Explorer(tabs, _step_ids(profile._results), _heading(content.summary(Choice())), timeline=timeline)


def _heading(summary: Summary) -> Page:
    """Return the facts and the caveats of the summary, but for the facts that hold for only one of several devices."""
    page = summary_view.page(summary)
    facts = page.facts
    if summary.split is None and summary.memory is not None and len(summary.memory.devices) > 1:
        facts = wording.capture_facts(summary.info)[:-1]
    return Page(verdict="", facts=facts, parts=[], caveats=page.caveats)


def _snapshot_explorer(content: _TabContent, memory: MemoryContent) -> Explorer:
    """Return the explorer of a snapshot alone. Of several devices, that of its summary comes first."""
    summary = content.summary(Choice())
    devices = []
    if summary.memory is not None and len(summary.memory.devices) > 1:
        first = summary.memory.device
        devices = sorted(summary.memory.devices, key=lambda device: device != first)
    tabs = [
        Tab(tr("Overview"), memory.levels, above=memory.overview, searchable=False, listed=False),
        _memory_tab(memory),
        _leaks_tab(memory),
        _segments_tab(memory),
        Tab(tr("Findings"), content.advice, above=content.findings_in_words, listed=False),
    ]
    return Explorer(tabs, None, _heading(summary), devices)


def _memory_tab(memory: MemoryContent) -> Tab:
    def alive(choice: Choice) -> Answer:
        return _containing(memory.alive(choice), MEMORY_GROUPINGS[choice.group] or "name", choice.name)

    unshown = ["allocated_ns", "released_ns"]
    groups = list(MEMORY_GROUPINGS)
    return Tab(tr("Memory"), alive, groups=groups, above=memory.over_time, unshown=unshown, moments=memory.moments)


def _leaks_tab(memory: MemoryContent) -> Tab:
    return Tab(tr("Leaks"), memory.leaks, above=leaks_in_words, searchable=False)


def _segments_tab(memory: MemoryContent) -> Tab:
    return Tab(tr("Segments"), memory.segments, above=memory.segments_plot, searchable=False)


def _further_memory_tabs(results: Results, memory: MemoryContent) -> Iterator[Tab]:
    """Yield the tabs on leaks and on segments, as far as the profile has their data."""
    has_snapshot = results.analyses(quick=True).usable("segment_blocks") is not None
    if has_snapshot or "memory" in results.source.recorded():
        yield _leaks_tab(memory)
    if has_snapshot:
        yield _segments_tab(memory)


def _structure_tabs(results: Results, content: _TabContent) -> Iterator[Tab]:
    """Yield the tabs on phases, layers, experts, ranges and runs of kernels, as far as the profile has those."""
    analyses = results.analyses(quick=True)
    phases = _phases_to_choose(results)
    if _has_rows(lambda analyses: serving_table(analyses.serving_steps), analyses):
        yield Tab(tr("Serving"), content.serving, searchable=False)
    if _has_rows(lambda analyses: analyses.layers.rows, analyses):
        yield Tab(
            tr("Layers"),
            content.layers,
            phases=phases,
            above=content.layers_plot,
            searchable=False,
            unshown=["start_ns", "direction"],
            located_by=["step", "layer", "kind"],
        )
        kinds = kinds_of_layer(analyses)
        yield Tab(
            tr("Typical layer"),
            content.typical_layer,
            groups=kinds,
            group_label=translatable("kind"),
            phases=phases,
            above=content.typical_layer_plot,
            rows=25,
            located_by=["position", "name"],
        )
    if _has_rows(experts, analyses):
        yield Tab(tr("Experts"), content.experts, phases=phases, searchable=False)
    # A large trace is read only once the tab is opened, so it may turn out to have no ranges.
    if results.source.is_slow("events") or _has_rows(ranges, analyses):
        yield Tab(tr("Ranges"), content.ranges, located_by=["name"])
    if _has_rows(fusion_candidates, analyses):
        yield Tab(tr("Fusion"), content.fusion_candidates)


def _replay_tabs(profile: Profile, content: _TabContent) -> list[Tab | WhatIfTab]:
    """Return the tabs on the critical path and on what-ifs. Neither reads anything until it is opened."""
    replay = ReplayContent(profile, content.chosen_with_code)
    phases = _phases_to_choose(profile._results)

    def path(choice: Choice) -> Answer:
        return _containing(replay.critical_path(choice), choice.group, choice.name)

    return [
        Tab(
            tr("Critical path"),
            path,
            follows_range=False,
            groups=list(PATH_GROUPINGS),
            phases=phases,
            above=_path_in_words,
            per_step=True,
        ),
        WhatIfTab(tr("What if"), replay.first_keys, replay.check, replay.estimate, phases),
    ]


def _phases_to_choose(results: Results) -> list[str]:
    """Return a server's phases, if it has several."""
    steps = results.analyses(quick=True).basis
    if steps.serves and len(steps.phases) > 1:
        return steps.phases
    return []


def _has_rows(table: Callable[[Analyses], pd.DataFrame], analyses: Analyses) -> bool:
    try:
        return not table(analyses).empty
    except NpuprofError:
        return False


class _TabContent:
    """The tables, plots and details that the tabs show, each for the user's choice."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._narrowed = lru_cache(maxsize=_SELECTIONS_KEPT)(self._select)

    def summary(self, choice: Choice) -> Summary:
        """Return the summary of what is chosen."""
        return summarize(self._chosen(choice)._results)

    def steps(self, choice: Choice) -> Answer:
        """Return the table of the overview."""
        return Answer(self._chosen(choice).steps, f"{_profile_code(choice)}.steps")

    def overview(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the verdict and the split, with a plot where there are several steps."""
        summary = self.summary(choice)
        parts: list[Part] = [Lines([summary_wording.verdict(summary)], strong=True)]
        parts += [*summary_view.audit_parts(summary), *summary_view.split_parts(summary)]
        if has_several_steps(summary):
            parts += canvas.pictures(self._chosen(choice).plot.steps)
        on_the_audit = summary.audit.notes
        return [*parts, Lines([note for note in summary.notes if note not in on_the_audit], bullets=True)]

    def hotspots(self, choice: Choice) -> Answer:
        """Return the hotspots in the chosen grouping, of the chosen category and name."""
        return self._call(choice, "hotspots", by=choice.group, category=choice.category, name=choice.name)

    def hotspot_detail(self, choice: Choice, label: object) -> list[Part]:
        """Return the shapes, counters, modules and lines of one hotspot, or for each the reason why there are none."""
        analyses = self._chosen(choice)._results.analyses()
        details = hotspot_detail(analyses, choice.group, label, KernelFilter(choice.category, choice.name))
        parts: list[Part] = []
        for name, detail in details.items():
            if isinstance(detail, str):
                parts.append(Lines([detail]))
            else:
                rows = _COUNTER_ROWS if name == "counters" else _DETAIL_ROWS
                parts += frames.top_rows(detail, rows, width=_DETAIL_NAME_WIDTH)
        return parts

    def modules(self, choice: Choice) -> Answer:
        """Return the modules whose path holds the typed name."""
        modules = self._call(choice, "modules", instances=choice.group == "instance")
        return _containing(modules, "path", choice.name)

    def communication(self, choice: Choice) -> Answer:
        """Return the collectives in the chosen grouping, whose label holds the typed name."""
        return _containing(self._call(choice, "communication", by=choice.group), choice.group, choice.name)

    def advice(self, choice: Choice) -> Answer:
        """Return the findings whose text holds the typed name."""
        return _containing(self._call(choice, "advise"), "finding", choice.name)

    def findings_in_words(self, choice: Choice, findings: pd.DataFrame) -> list[Part]:
        """Return any doubts on the figures, the findings, and the rules that were not checked."""
        doubts = summary_view.audit_parts(self.summary(choice))
        unchecked = summary_wording.unchecked(findings.attrs.get("not_checked", {}))
        return [*doubts, Findings(wording.findings(findings), title=""), Lines(unchecked, bullets=True)]

    def audit(self, choice: Choice) -> Answer:
        """Return the checks whose name holds the typed text."""
        return _containing(self._call(choice, "audit"), "check", choice.name)

    def checks_and_notes(self, choice: Choice, checks: pd.DataFrame) -> list[Part]:
        """Return the outcome of each check, and below them all notes."""
        notes = list(map(str, self._chosen(choice).notes)) or [tr("There are none.")]
        return [*summary_view.check_parts(checks), Lines([tr("Notes")], strong=True), Lines(notes, bullets=True)]

    def gaps(self, choice: Choice) -> Answer:
        """Return the gaps whose cause holds the typed name."""
        return _containing(self._call(choice, "gaps"), "cause", choice.name)

    def serving(self, choice: Choice) -> Answer:
        """Return the latency and the throughput of each phase."""
        return self._call(choice, "serving")

    def layers(self, choice: Choice) -> Answer:
        """Return each layer of each step."""
        return self._call(choice, "layers")

    def layers_plot(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the picture of the time by layer."""
        return canvas.pictures(self._chosen(choice).plot.layers)

    def typical_layer(self, choice: Choice) -> Answer:
        """Return the kernels of a typical layer of the chosen kind, whose name holds the typed one."""
        return _containing(self._call(choice, "typical_layer", kind=choice.group), "name", choice.name)

    def typical_layer_plot(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the picture of a typical layer of the chosen kind."""
        return canvas.pictures(partial(self._chosen(choice).plot.typical_layer, choice.group))

    def experts(self, choice: Choice) -> Answer:
        """Return the time of each layer's experts and of their exchanges."""
        return self._call(choice, "experts")

    def ranges(self, choice: Choice) -> Answer:
        """Return the user's ranges whose name holds the typed one."""
        return _containing(self._call(choice, "ranges"), "name", choice.name)

    def fusion_candidates(self, choice: Choice) -> Answer:
        """Return the runs of small kernels that hold the typed name."""
        return _containing(self._call(choice, "fusion_candidates"), "kernels", choice.name)

    def chosen_with_code(self, choice: Choice) -> tuple[Profile, str]:
        """Return the Profile of the chosen step, phase or device, and its source text."""
        return self._chosen(choice), _profile_code(choice)

    def _chosen(self, choice: Choice) -> Profile:
        return self._narrowed(**_selection(choice))

    def _select(self, **selection: Any) -> Profile:
        if not selection:
            return self._profile
        return self._profile.select(**selection)

    def _call(self, choice: Choice, method: str, **arguments: object) -> Answer:
        """Call a method of the chosen step's Profile. Arguments that are empty or False are left to their defaults."""
        given = {name: value for name, value in arguments.items() if value}
        table = getattr(self._chosen(choice), method)(**given)
        keywords = ", ".join(f"{name}={value!r}" for name, value in given.items())
        return Answer(table, f"{_profile_code(choice)}.{method}({keywords})")


def _selection(choice: Choice) -> dict[str, Any]:
    """Return the keywords of `select` for a snapshot's device, a step or else a phase, and a range."""
    selection: dict[str, Any] = {}
    if choice.device is not None:
        selection["device"] = choice.device
    elif choice.step is not None:
        selection["steps"] = choice.step
    elif choice.phase is not None:
        selection["phase"] = choice.phase
    if choice.times_us is not None:
        selection["start_us"], selection["end_us"] = choice.times_us
    return selection


def _profile_code(choice: Choice) -> str:
    """Return the source text for the Profile of a choice."""
    keywords = ", ".join(f"{name}={value!r}" for name, value in _selection(choice).items())
    if not keywords:
        return "p"
    return f"p.select({keywords})"


def _containing(answer: Answer, column: str, text: str) -> Answer:
    """Keep the rows whose column contains a text, in any case."""
    if not text:
        return answer
    matches = answer.table[column].str.contains(text, case=False, regex=False, na=False)
    code = f".loc[lambda t: t[{column!r}].str.contains({text!r}, case=False, regex=False, na=False)]"
    return Answer(answer.table[matches], answer.code + code)


def _path_in_words(_choice: Choice, _table: pd.DataFrame) -> list[Part]:
    return [Lines([tr(path_view.MEANING)])]


def _step_ids(results: Results) -> list[int]:
    """Return the steps to choose from, without waiting for a large trace."""
    return sorted(results.analyses(quick=True).basis.rows["step"].dropna().unique().tolist())
