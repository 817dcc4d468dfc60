"""The explorer: tabs of tables, with widgets to filter, group and sort them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets
import pandas as pd

from npuprof_nb.errors import NpuprofError
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Code, Lines, Page, Part
from npuprof_nb.views.templating import render
from npuprof_nb.views.widgets.live import HIDE_STILL, Live

_ROWS = (10, 25, 100)
# They stay in the DataFrame, but would only widen the table.
_UNSHOWN = ["allocated_ns", "released_ns", "stage_us", "bubble_us", "preparing_us", "communication_us"]


@dataclass(frozen=True)
class Choice:
    step: int | None
    group: str
    category: str | None
    name: str


@dataclass(frozen=True)
class Answer:
    table: pd.DataFrame
    code: str


@dataclass(frozen=True)
class Tab:
    """`above` gives what precedes the table, or takes its place unless `listed`. `detail` opens a row by its label."""

    title: str
    answer: Callable[[Choice], Answer]
    groups: Sequence[str] = ()
    categories: Sequence[str] = ()
    above: Callable[[Choice, pd.DataFrame], list[Part]] | None = None
    detail: Callable[[Choice, object], list[Part]] | None = None
    searchable: bool = True
    listed: bool = True
    sort: str = "default"


def _looks(name: str, width: int) -> dict[str, Any]:
    layout = {"width": f"{width}px", "margin": "2px 12px 2px 0"}
    return {"description": name, "style": {"description_width": "initial"}, "layout": layout}


def _html(parts: list[Part]) -> str:
    return Page("", [], parts).as_html()


class _Pane:
    """One tab's widgets. It computes only when it is asked to."""

    def __init__(self, tab: Tab, step: Any) -> None:
        self._tab, self._step = tab, step
        self.answer: Answer | NpuprofError | None = None
        self._above: tuple[Choice, list[Part]] | None = None
        self._updating = False
        self.controls = controls = {
            "group": widgets.Dropdown(options=tab.groups or [""], **_looks("group", 150)),
            "category": widgets.Dropdown(options=["all", *tab.categories], **_looks("category", 190)),
            "name": widgets.Text(placeholder="contains; press Enter", continuous_update=False, **_looks("name", 195)),
            "sort": widgets.Dropdown(options=[tab.sort], **_looks("sort", 150)),
            "rows": widgets.Dropdown(options=_ROWS, **_looks("rows", 100)),
            "inspect": widgets.Dropdown(options=[("nothing", -1)], **_looks("inspect", 420)),
        }
        wanted = {"group": tab.groups, "category": tab.categories, "name": tab.searchable, "sort": tab.listed}
        shown = [controls[name] for name in wanted if wanted[name]] + [controls["rows"]] * tab.listed
        self._top, self._table, self._detail = widgets.HTML(), widgets.HTML(), widgets.HTML()
        below = [controls["inspect"], self._detail] if tab.detail else []
        self._bar = widgets.HBox(shown, layout={"flex_flow": "row wrap"})
        order = [self._top, self._bar] if tab.listed else [self._bar, self._top]
        self.box = widgets.VBox([*order, self._table, *below])
        for name, control in controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")

    def _changed(self, name: str) -> None:
        if not self._updating:
            self._inspect() if name == "inspect" else self.refresh()

    @property
    def _choice(self) -> Choice:
        group, category, name = (self.controls[name].value for name in ("group", "category", "name"))
        step = None if self._step.value == "all" else self._step.value
        return Choice(step, group, None if category == "all" else category, name.strip())

    def refresh(self) -> None:
        self._updating, self._table.value, self._detail.value = True, "Computing...", ""
        try:
            self._table.value = _html(self._parts(self._choice))
        except NpuprofError as error:
            self.answer, self._table.value = error, _html([Lines([str(error)])])
            self._top.value, self._above = "", None
            self._offer([])
        finally:
            self._updating = False
        usable = isinstance(self.answer, Answer) or self._tab.detail  # Another grouping may have its data.
        self._bar.layout.display = None if usable else "none"

    def _parts(self, choice: Choice) -> list[Part]:
        tab, sort = self._tab, self.controls["sort"]
        found = tab.answer(choice)
        table, code, count = found.table, found.code, len(found.table)
        columns = [name for name in table if name not in _UNSHOWN and not name.startswith("communication_not")]
        chosen, sort.options = sort.value, ["default", *columns]
        sort.value = chosen if chosen in columns else "default"
        if sort.value != "default":
            rising = not pd.api.types.is_numeric_dtype(table[sort.value]) or sort.value == "step"
            table = table.sort_values(sort.value, ascending=rising, kind="stable")
            code += f".sort_values({sort.value!r}, ascending={rising}, kind='stable')"
        if tab.listed and count > (limit := self.controls["rows"].value):
            table, code = table.head(limit), f"{code}.head({limit})"
        self.answer = Answer(table, code)
        self._offer(wording.short_names(table.iloc[:, 0], 60) if tab.detail else [])

        key = replace(choice, name="") if tab.listed else choice  # Typing does not redraw a plot.
        if tab.above and (self._above is None or self._above[0] != key):
            self._above = key, tab.above(choice, table)
            self._top.value = _html(self._above[1])
        if "device" in columns and table["device"].isna().all():
            columns.remove("device")
        parts = frames.top_rows(table[columns], len(table), width=52) if tab.listed or table.empty else []
        span = "the whole capture" if choice.step is None else f"step {choice.step}"
        counted = [f"{len(table):,} of {wording.counted(count, 'row')}, for {span}."] * (tab.listed and count > 0)
        return [*parts, Lines(counted), Code(code)]

    def _offer(self, labels: list[str]) -> None:
        pick = self.controls["inspect"]
        pick.options = [("nothing", -1), *((label, row) for row, label in enumerate(labels))]
        pick.value, pick.disabled = -1, not labels

    def _inspect(self) -> None:
        row = self.controls["inspect"].value
        self._detail.value = "Computing..." * (row >= 0)
        if row >= 0 and self._tab.detail and isinstance(self.answer, Answer):
            try:
                self._detail.value = _html(self._tab.detail(self._choice, self.answer.table.iloc[row, 0]))
            except NpuprofError as error:
                self._detail.value = _html([Lines([str(error)])])


class Explorer(Live):
    """Get it from `Profile.explore`. `controls` holds the open tab's widgets by name, and ``tab`` and ``step``."""

    def __init__(self, tabs: Sequence[Tab], steps: list[int], summary: Page) -> None:
        self._summary = summary
        self._step = widgets.Dropdown(options=["all", *steps], disabled=not steps, **_looks("step", 130))
        self._panes = [_Pane(tab, self._step) for tab in tabs]
        self._tabs = widgets.Tab([pane.box for pane in self._panes], titles=[tab.title for tab in tabs])
        heading = widgets.HTML(Page("", summary.facts, [], summary.caveats).as_html())
        style = widgets.HTML(f"<style>{render('explorer.css')}{HIDE_STILL}</style>", layout={"display": "none"})
        top = widgets.HBox([self._step, heading], layout={"align_items": "center"})
        self.widget = widgets.VBox([style, top, self._tabs], layout={"max_width": "940px"}).add_class("npuprof-live")
        self._tabs.observe(lambda _: self._open(), "selected_index")
        self._step.observe(lambda _: self._open(anew=True), "value")
        self._open()

    @property
    def table(self) -> pd.DataFrame:
        """The table on screen."""
        return self._answer.table.copy()

    @property
    def code(self) -> str:
        """The call that gives `table` again, from a Profile named ``p``."""
        return self._answer.code

    @property
    def controls(self) -> dict[str, Any]:
        return {"tab": self._tabs, "step": self._step, **self._pane.controls}

    @property
    def _pane(self) -> _Pane:
        return self._panes[self._tabs.selected_index or 0]

    @property
    def _answer(self) -> Answer:
        if not isinstance(answer := self._pane.answer, Answer):
            raise answer or NpuprofError("This tab was interrupted. Change one of its settings.")
        return answer

    def _open(self, *, anew: bool = False) -> None:
        for pane in self._panes if anew else []:
            pane.answer = None
        if self._pane.answer is None:
            self._pane.refresh()

    def _still(self) -> Page:
        return self._summary

    def __repr__(self) -> str:
        return f"Explorer of {', '.join(self._summary.facts)}"
