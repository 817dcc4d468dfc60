"""The explorer: tabs of tables, with widgets to filter, group and sort them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets
import pandas as pd

from npuprof_nb.analysis.places import Place
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration
from npuprof_nb.views.pages.page import Lines, Page
from npuprof_nb.views.templating import render
from npuprof_nb.views.widgets.explorer_pane import Frame, Pane, as_html, entries, labelled, none_for_all
from npuprof_nb.views.widgets.explorer_tab import ALL, Answer, Choice, Tab
from npuprof_nb.views.widgets.lifeline import Sentinel
from npuprof_nb.views.widgets.live import Live, Still
from npuprof_nb.views.widgets.timeline import TimelineView
from npuprof_nb.views.widgets.what_if_pane import WhatIfPane, WhatIfTab


@dataclass(frozen=True)
class TimelineAccess:
    """How an explorer gets its timeline.

    Attributes
    ----------
    open
        Gives the timeline, which calls the function that it is given whenever its view or its range changes.
    place_of
        Gives the place of a table's one row, which is of the profile as a choice narrows it.
    """

    open: Callable[[Callable[[], None]], TimelineView]
    place_of: Callable[[Choice, pd.DataFrame], Place]


class Explorer(Live):
    """A profile's tables in tabs, with widgets to filter, group and sort them. Get it from `Profile.explore`.

    The tabs are overview, hotspots, modules, memory, communication, findings, audit (with the notes) and gaps. Each
    computes when it is opened, and one without data says what records it. Tabs for serving, layers, the typical layer,
    experts, ranges, fusion candidates, leaks and segments follow where the profile has those. The last two are the
    critical path, and "What if", whose sliders make work faster and show the step that is then predicted. Where widgets
    cannot run, a copy of the last view shows instead.

    The timeline opens below the tabs, at a row that is chosen under "show on the timeline". A range that is selected on
    it narrows the tables.

    The tab on memory lists what is alive at the peak, or at the moment to which its slider is moved. A snapshot alone
    has the tabs overview, memory, leaks, segments and findings, and a choice of its devices in place of the step.

    Attributes
    ----------
    widget : ipywidgets.VBox
        The whole explorer, to place in a layout of your own.

    Examples
    --------
    Do from code what clicks would do, and take the result:

    >>> import npuprof_nb
    >>> explorer = npuprof_nb.sample().explore()
    >>> explorer.controls["tab"].selected_index = 1
    >>> explorer.controls["category"].value = "attention"
    >>> explorer.table["type"].tolist()
    ['FlashAttentionScoreGrad', 'FlashAttentionScore']
    >>> print(explorer.code)
    p.hotspots(by='type', category='attention')
    >>> explorer.controls["tab"].selected_index = explorer.controls["tab"].titles.index("What if")
    >>> explorer.controls["matmul"].value = 2
    >>> print(explorer.code)
    p.what_if({'matmul': 2})
    """

    def __init__(
        self,
        tabs: Sequence[Tab | WhatIfTab],
        steps: list[int] | None,
        heading: Page,
        devices: Sequence[int] = (),
        timeline: TimelineAccess | None = None,
    ) -> None:
        """`heading` has the facts and the caveats that stand over all tabs."""
        super().__init__(Sentinel())
        self._heading = heading
        self._access = timeline
        self._timeline: TimelineView | None = None
        self._times_us: tuple[float, float] | None = None
        self._step = widgets.Dropdown(
            options=entries([ALL, *(steps or [])]), disabled=not steps, **labelled("step", 130)
        )
        self._device = widgets.Dropdown(options=devices, **labelled(tr("device"), 130))
        self._shows_timeline = widgets.Checkbox(indent=False, **labelled(tr("timeline"), 90))
        self._range = widgets.Button(icon="times", tooltip=tr("Return to the whole capture"), button_style="warning")
        self._range.layout = {"display": "none", "width": "auto", "max_width": "100%"}
        self._below = widgets.VBox()

        frame = Frame(self._shared_choice, self._redraw_stills, self._locate)
        self._panes = [WhatIfPane(tab, frame) if isinstance(tab, WhatIfTab) else Pane(tab, frame) for tab in tabs]
        self._tabs = widgets.Tab([pane.box for pane in self._panes], titles=[tab.title for tab in tabs])

        choosers = [] if steps is None else [self._step]
        if devices:
            choosers.append(self._device)
        if timeline:
            choosers += [self._shows_timeline, self._range]
        style = widgets.HTML(f"<style>{render('explorer.css')}</style>", layout={"display": "none"})
        top = widgets.HBox(choosers, layout={"flex_flow": "row wrap"})
        children = [style, self._lifeline, widgets.HTML(heading.as_html()), top, self._tabs, self._below]
        self.widget = widgets.VBox(children, layout={"max_width": "940px"})
        self.widget.add_class("npuprof-live").add_class("npuprof-explorer")

        self._tabs.observe(lambda _: self._fill_open_tab(), "selected_index")
        for chooser in (self._step, self._device):
            chooser.observe(lambda _: self._selection_changed(), "value")
        self._shows_timeline.observe(lambda _: self._show_or_hide_timeline(), "value")
        self._range.on_click(lambda _: self._drop_range())
        self._fill_open_tab()

    @property
    def table(self) -> pd.DataFrame:
        """A copy of the table on screen, filtered, sorted and cut to its rows as it is there.

        The columns are those of the call that `code` gives. On the tab "What if" it has one row, with the estimate's
        figures. On a tab without data this raises `MissingDataError`.
        """
        return self._answer().table.copy()

    @property
    def code(self) -> str:
        """The call that gives `table` again, from a Profile named ``p``.

        On the tab "What if" it gives the `Estimate`. On a tab without data this raises `MissingDataError`.
        """
        return self._answer().code

    @property
    def controls(self) -> dict[str, Any]:
        """The widgets by name, to set from code.

        ``tab`` (set its `selected_index`) and ``step`` serve all tabs, as does ``device`` for a snapshot of several.
        ``phase``, ``group``, ``category``, ``name``, ``sort``, ``rows`` and ``inspect`` are those of the open tab. Set
        the `value` of all but ``tab``. ``timeline`` shows the timeline, and the open tab's ``locate`` takes the
        position of the row to show on it, from 0.

        On the tab "Memory", ``moment`` is a snapshot's event or else whole microseconds, as in `Profile.memory_at`.
        Setting ``peak`` to True returns to the peak.

        The tab "What if" has ``phase``, a slider under the name of each key, and ``add``, which takes another key. A
        slider's value is 1, 1.25, 1.5, 2, 3, 5, 10 or ``math.inf``. A key such as ``step`` is under ``key:step``.
        """
        device = {"device": self._device} if self._device.options else {}
        timeline = {"timeline": self._shows_timeline} if self._access else {}
        return {"tab": self._tabs, "step": self._step, **device, **timeline, **self._open_pane().controls}

    def _open_pane(self) -> Pane | WhatIfPane:
        return self._panes[self._tabs.selected_index or 0]

    def _answer(self) -> Answer:
        """Return what the open tab shows, or raise the error that it shows instead."""
        answer = self._open_pane().answer
        if answer is None:
            raise NpuprofError("This tab was interrupted. Change one of its settings.")
        if isinstance(answer, NpuprofError):
            raise answer
        return answer

    def _fill_open_tab(self) -> None:
        pane = self._open_pane()
        if pane.answer is None:
            pane.refresh()
        self._redraw_stills()

    def _shared_choice(self) -> Choice:
        return Choice(step=none_for_all(self._step.value), device=self._device.value, times_us=self._times_us)

    def _selection_changed(self) -> None:
        for pane in self._panes:
            pane.answer = None
        self._fill_open_tab()

    def _opened_timeline(self) -> TimelineView:
        """Return the timeline, which is made when it is first needed."""
        assert self._access is not None
        if self._timeline is None:
            self._timeline = self._access.open(self._timeline_changed)
        return self._timeline

    def _show_or_hide_timeline(self) -> None:
        self._below.children = []
        if self._shows_timeline.value:
            try:
                self._below.children = [self._opened_timeline().widget]
            except NpuprofError as error:
                self._below.children = [widgets.HTML(as_html([Lines([str(error)])]))]
        self._redraw_stills()

    def _locate(self, choice: Choice, row: pd.DataFrame) -> None:
        assert self._access is not None
        place = self._access.place_of(choice, row)
        self._opened_timeline()._go_to(place)
        self._shows_timeline.value = True

    def _timeline_changed(self) -> None:
        selected_us = self._opened_timeline()._selected_us
        if selected_us == self._times_us:
            self._redraw_stills()
            return
        self._times_us = selected_us
        self._range.description = self._range_in_words()
        self._range.layout.display = None if selected_us else "none"
        self._selection_changed()

    def _drop_range(self) -> None:
        self._opened_timeline()._drop_selection()
        self._timeline_changed()

    def _range_in_words(self) -> str:
        if self._times_us is None:
            return ""
        start_us, end_us = self._times_us
        return tr("Only {length}, from {start}", length=duration(end_us - start_us), start=duration(start_us))

    def _still(self) -> Still:
        pane = self._open_pane()
        facts = [tr("tab: {title}", title=self._tabs.titles[self._tabs.selected_index or 0])]
        if self._step.value != ALL:
            facts.append(tr("step {step}", step=self._step.value))
        if self._times_us:
            facts.append(self._range_in_words())
        heading = replace(self._heading, facts=[*self._heading.facts, *facts])
        html = heading.as_html() + pane.html
        if self._timeline is not None and self._shows_timeline.value:
            html += self._timeline._still().html
        code = [pane.answer.code] if isinstance(pane.answer, Answer) else []
        return Still(html, replace(heading, parts=[Lines(code)]).as_text())

    def __repr__(self) -> str:
        return tr("Explorer of {what}", what=", ".join(self._heading.facts))
