"""The explorer's tab on what a change would gain: a slider for each kind of work, and the estimate."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets

from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.language import tr
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Code, Lines, Page
from npuprof_nb.views.widgets.explorer_pane import BUSY, Frame, as_html, labelled, none_for_all
from npuprof_nb.views.widgets.explorer_tab import ALL, Answer, Choice

_UNCHANGED = 1
_STOPS = [(f"{times:g}x", times) for times in (_UNCHANGED, 1.25, 1.5, 2, 3, 5, 10)]
# Where the slider of a key that the user has added starts.
_ADDED_AT = 2
_KEY_WIDTH = 26
# A key that is the name of another control has its slider under this prefix.
_OTHER_CONTROLS = ("tab", "step", "timeline", "phase", "add")
_KEY_PREFIX = "key:"


@dataclass(frozen=True)
class WhatIfTab:
    """What the tab offers.

    Attributes
    ----------
    first_keys
        Gives the keys that have a slider from the start.
    check
        Raises an error for a key that the profile does not know.
    estimate
        Gives the figures and the page of the estimate, for a choice and how many times as fast each key becomes.
    phases
        The phases to choose from, if any. A chosen step overrules the phase.
    """

    title: str
    first_keys: Callable[[], list[str]]
    check: Callable[[str], object]
    estimate: Callable[[Choice, Mapping[str, float]], tuple[Answer, Page]]
    phases: Sequence[str] = ()


class WhatIfPane:
    """The tab's widgets, with the attributes of a `Pane`. It has no sliders until it is first refreshed."""

    def __init__(self, tab: WhatIfTab, frame: Frame) -> None:
        self._tab = tab
        self._frame = frame
        self._sliders: dict[str, Any] = {}
        self.answer: Answer | NpuprofError | None = None
        phase = widgets.Dropdown(options=tab.phases or [ALL], **labelled(tr("phase"), 150))
        placeholder = tr("a module, range or kernel type; press Enter")
        add = widgets.Text(placeholder=placeholder, continuous_update=False, **labelled(tr("add"), 340))
        self.controls = {"phase": phase, "add": add}

        self._rows = widgets.HBox(layout={"flex_flow": "row wrap"})
        self._refusal = widgets.HTML()
        self._estimate = widgets.HTML()
        bar = widgets.HBox([phase, add] if tab.phases else [add], layout={"flex_flow": "row wrap"})
        hint = widgets.HTML(as_html([Lines([tr("How many times as fast would each kind of work be?")])]))
        self._settings = widgets.VBox([hint, self._rows, bar], layout={"display": "none"})
        self.box = widgets.VBox([self._settings, self._refusal, self._estimate])

        phase.observe(lambda _: self._changed(), "value")
        add.observe(lambda _: self._add_typed_key(), "value")

    @property
    def html(self) -> str:
        """What is on screen, without the controls."""
        return self._estimate.value

    def _changed(self) -> None:
        self.refresh()
        self._frame.changed()

    def refresh(self) -> None:
        """Compute and show the estimate for where the sliders stand, or else say why there is none."""
        self.answer = None
        self._refusal.value = ""
        try:
            if not self._sliders:
                self._estimate.value = tr(BUSY)
                for key in self._tab.first_keys():
                    self._add_slider(key)
                self._settings.layout.display = None
            self._show_estimate()
        except NpuprofError as error:
            self.answer = error
            self._estimate.value = as_html([Lines([str(error)])])

    def _show_estimate(self) -> None:
        choice = replace(self._frame.choice(), phase=none_for_all(self.controls["phase"].value))
        faster = {key: slider.value for key, slider in self._sliders.items() if slider.value != _UNCHANGED}
        self._estimate.value = tr(BUSY)
        answer, page = self._tab.estimate(choice, faster)
        # The explorer's heading already has the caveats.
        self._estimate.value = replace(page, parts=[*page.parts, Code(answer.code)], caveats=[]).as_html()
        self.answer = answer

    def _add_slider(self, key: str) -> None:
        stops = [*_STOPS, (tr("gone"), math.inf)]
        slider = widgets.SelectionSlider(options=stops, continuous_update=False, layout={"width": "250px"})
        slider.observe(lambda _: self._changed(), "value")
        self._sliders[key] = slider
        name = key
        while name in _OTHER_CONTROLS or name in self.controls:
            name = _KEY_PREFIX + name
        self.controls[name] = slider
        # A slider's own description would be typeset as mathematics.
        text, tooltip = (html.escape(wording.shorten(key, width)) for width in (_KEY_WIDTH, wording.TOOLTIP_WIDTH))
        label = f'<span class="tex2jax_ignore mathjax_ignore" title="{tooltip}">{text}</span>'
        row = widgets.HBox([widgets.HTML(label, layout={"width": "180px"}), slider], layout={"max_width": "100%"})
        row.add_class("npuprof-slider")
        self._rows.children += (row,)

    def _add_typed_key(self) -> None:
        """Give the typed key a slider and move that, or else say why the profile has no such key."""
        key = self.controls["add"].value.strip()
        if not key:
            return
        try:
            self._tab.check(key)
        except NpuprofError as error:
            self._refusal.value = as_html([Lines([str(error)])])
            return
        self._refusal.value = ""
        self.controls["add"].value = ""
        if key not in self._sliders:
            self._add_slider(key)
        if self._sliders[key].value == _UNCHANGED:
            self._sliders[key].value = _ADDED_AT
