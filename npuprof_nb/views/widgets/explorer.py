"""The explorer: tabs of tables, with widgets to filter, group and sort them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import ipywidgets as widgets
import pandas as pd

from npuprof_nb.errors import NpuprofError
from npuprof_nb.views.pages.page import Page
from npuprof_nb.views.templating import render
from npuprof_nb.views.widgets.explorer_pane import ALL, Answer, Pane, Tab, labelled
from npuprof_nb.views.widgets.live import HIDE_STILL, Live
from npuprof_nb.views.widgets.what_if_pane import WhatIfPane, WhatIfTab


class Explorer(Live):
    """A profile's tables in tabs, with widgets to filter, group and sort them. Get it from `Profile.explore`.

    The tabs are overview, hotspots, modules, memory, communication, findings and audit. Each computes when it is
    opened, and one without data names the level that records it. Tabs for serving, layers, the typical layer, experts,
    ranges, fusion candidates, leaks and segments follow where the profile has those. The last two are the critical
    path, and "What if", whose sliders make work faster and show the step that is then predicted. Where widgets cannot
    run, the profile's summary shows instead.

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
        self, tabs: Sequence[Tab | WhatIfTab], steps: list[int] | None, summary: Page, devices: Sequence[int] = ()
    ) -> None:
        self._summary = summary
        self._step = widgets.Dropdown(options=[ALL, *(steps or [])], disabled=not steps, **labelled("step", 130))
        self._device = widgets.Dropdown(options=devices, **labelled("device", 130))
        self._panes = [_pane(tab, self._step, self._device) for tab in tabs]
        self._tabs = widgets.Tab([pane.box for pane in self._panes], titles=[tab.title for tab in tabs])

        facts = summary.facts
        if devices:  # From the device on, the facts would hold only until another is chosen.
            facts = list(takewhile(lambda fact: fact != f"device {devices[0]}", facts))
        heading = widgets.HTML(Page(verdict="", facts=facts, parts=[], caveats=summary.caveats).as_html())
        style = widgets.HTML(f"<style>{render('explorer.css')}{HIDE_STILL}</style>", layout={"display": "none"})
        choosers = [] if steps is None else [self._step]
        if devices:
            choosers.append(self._device)
        top = widgets.HBox([*choosers, heading], layout={"align_items": "center"})
        self.widget = widgets.VBox([style, top, self._tabs], layout={"max_width": "940px"})
        self.widget.add_class("npuprof-live")

        self._tabs.observe(lambda _: self._fill_open_tab(), "selected_index")
        for chooser in choosers:
            chooser.observe(lambda _: self._selection_changed(), "value")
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
        the `value` of all but ``tab``.

        On the tab "Memory", ``moment`` is a snapshot's event or else whole microseconds, as in `Profile.memory_at`.
        Setting ``peak`` to True returns to the peak.

        The tab "What if" has ``phase``, a slider under the name of each key, and ``add``, which takes another key. A
        slider's value is 1, 1.25, 1.5, 2, 3, 5, 10 or ``math.inf``. A key such as ``step`` is under ``key:step``.
        """
        device = {"device": self._device} if self._device.options else {}
        return {"tab": self._tabs, "step": self._step, **device, **self._open_pane().controls}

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

    def _selection_changed(self) -> None:
        for pane in self._panes:
            pane.answer = None
        self._fill_open_tab()

    def _still(self) -> Page:
        return self._summary

    def __repr__(self) -> str:
        return f"Explorer of {', '.join(self._summary.facts)}"


def _pane(tab: Tab | WhatIfTab, step_control: Any, device_control: Any) -> Pane | WhatIfPane:
    if isinstance(tab, WhatIfTab):
        return WhatIfPane(tab, step_control)
    return Pane(tab, step_control, device_control)
