"""One tab of the explorer: what it asks of a profile, and the widgets that show the answer."""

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
from npuprof_nb.views.widgets.explorer_moment import Moments, chosen_moment, moment_controls, offer

# The entry of a list of steps or categories that filters nothing.
ALL = "all"
_UNSORTED = "default"
_NO_ROW = -1
_ROW_LIMITS = (10, 25, 100)
BUSY = "Computing..."
# The most characters of a name in the table, and in the list of rows to inspect.
_NAME_WIDTH = 52
_INSPECT_WIDTH = 60


@dataclass(frozen=True)
class Choice:
    """What the user has chosen.

    A `step`, `phase`, `category` or `device` of None and an empty `name` filter nothing.
    A `moment` of None is the peak.
    """

    step: int | None
    phase: str | None
    group: str = ""
    category: str | None = None
    name: str = ""
    device: int | None = None
    moment: int | None = None


@dataclass(frozen=True)
class Answer:
    """A table, and the source text that gives it from a Profile named ``p``."""

    table: pd.DataFrame
    code: str


@dataclass(frozen=True)
class Tab:
    """What one tab offers.

    Attributes
    ----------
    answer
        Gives the table for a choice.
    groups, categories, phases
        The groupings, the categories and the phases to choose from, if any. A chosen step overrules the phase.
    group_label
        What the groups are called.
    above
        Gives what precedes the table, or takes its place unless `listed`.
    detail
        Opens a row by its label.
    searchable
        Whether there is a box to type a name in.
    listed
        Whether the table is shown, with the widgets to sort and limit it.
    sort
        The column by which it is sorted at first.
    unshown
        The columns that stay in the DataFrame, but would only widen the table.
    rows
        How many rows are shown at first.
    per_step
        Whether the table is of the mean step, where no step is chosen, and not of the whole capture.
    moments
        Gives the moments to choose from, where the table is of one.
    """

    title: str
    answer: Callable[[Choice], Answer]
    groups: Sequence[str] = ()
    categories: Sequence[str] = ()
    phases: Sequence[str] = ()
    group_label: str = "group"
    above: Callable[[Choice, pd.DataFrame], list[Part]] | None = None
    detail: Callable[[Choice, object], list[Part]] | None = None
    searchable: bool = True
    listed: bool = True
    sort: str = _UNSORTED
    unshown: Sequence[str] = ()
    rows: int = _ROW_LIMITS[0]
    per_step: bool = False
    moments: Callable[[Choice], Moments] | None = None


def labelled(label: str, width_px: int) -> dict[str, Any]:
    """Return the keywords that give a control its label and width."""
    layout = {"width": f"{width_px}px", "margin": "2px 12px 2px 0"}
    return {"description": label, "style": {"description_width": "initial"}, "layout": layout}


class Pane:
    """One tab's widgets. It computes only when it is asked to.

    Attributes
    ----------
    answer
        What is on screen, or the error that stands in its place. None until it is computed, and once it is out of date.
    controls
        The widgets that the user sets, by name.
    box
        The widget that holds all the others.
    """

    def __init__(self, tab: Tab, step_control: Any, device_control: Any) -> None:
        self._tab = tab
        self._step_control = step_control
        self._device_control = device_control
        self._has_moments = False
        self._above_is_for: Choice | None = None
        self._updating = False
        self.answer: Answer | NpuprofError | None = None
        self.controls = _controls(tab)

        self._bar = widgets.HBox([self.controls[name] for name in _in_the_bar(tab)], layout={"flex_flow": "row wrap"})
        self._above = widgets.HTML()
        self._table = widgets.HTML()
        self._detail = widgets.HTML()
        children = [self._above, self._bar, self._table]
        if not tab.listed:  # What takes the table's place stands below the controls.
            children = [self._bar, self._above, self._table]
        if tab.detail:
            children += [self.controls["inspect"], self._detail]
        self.box = widgets.VBox(children)

        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")

    def refresh(self) -> None:
        """Compute and show the table for what is chosen, or else say why there is none."""
        self._updating = True
        self._table.value = BUSY
        self._detail.value = ""
        self._has_moments = False
        try:
            if self._tab.moments:
                offer(self.controls, self._tab.moments(self._choice()))
                self._has_moments = True
            self._show(self._choice())
        except NpuprofError as error:
            self._show_error(error)
        finally:
            self._updating = False
        # On the tab whose rows open and on that of memory, another grouping may have the data that this one lacks.
        if isinstance(self.answer, Answer) or self._tab.detail or self._has_moments:
            self._bar.layout.display = None
        else:
            self._bar.layout.display = "none"

    def _changed(self, name: str) -> None:
        if self._updating:
            return
        if name == "inspect":
            self._inspect()
        elif name == "moment" and self.controls["peak"].value:
            self.controls["peak"].value = False  # That refreshes.
        else:
            self.refresh()

    def _choice(self) -> Choice:
        return Choice(
            step=none_for_all(self._step_control.value),
            phase=none_for_all(self.controls["phase"].value),
            group=self.controls["group"].value,
            category=none_for_all(self.controls["category"].value),
            name=self.controls["name"].value.strip(),
            device=self._device_control.value,
            moment=chosen_moment(self.controls),
        )

    def _show(self, choice: Choice) -> None:
        whole = self._tab.answer(choice)
        columns = [name for name in whole.table if name not in self._tab.unshown]
        self._offer_to_sort(columns)
        answer = _sorted(whole, self.controls["sort"].value)
        if self._tab.listed:
            answer = _limited(answer, self.controls["rows"].value)
        self.answer = answer
        if self._tab.detail:
            self._offer_to_inspect(wording.short_names(answer.table.iloc[:, 0], _INSPECT_WIDTH))
        else:
            self._offer_to_inspect([])
        self._show_above(choice, answer.table)

        parts: list[Part] = []
        if self._tab.listed or answer.table.empty:
            parts += _table_parts(answer.table[columns])
        footer = []
        if self._tab.listed and len(whole.table):
            footer.append(_row_count(len(answer.table), len(whole.table), choice, self._tab))
        self._table.value = as_html([*parts, Lines(footer), Code(answer.code)])

    def _show_above(self, choice: Choice, table: pd.DataFrame) -> None:
        """Draw what precedes the table, unless it is already there for this choice."""
        depends_on = choice
        if self._tab.listed:
            depends_on = replace(choice, name="")  # Typing does not redraw a plot.
        if self._tab.above and depends_on != self._above_is_for:
            self._above.value = as_html(self._tab.above(choice, table))
            self._above_is_for = depends_on

    def _show_error(self, error: NpuprofError) -> None:
        self.answer = error
        self._table.value = as_html([Lines([str(error)])])
        self._above.value = ""
        self._above_is_for = None
        self._offer_to_inspect([])

    def _offer_to_sort(self, columns: list[str]) -> None:
        """List the columns to sort by, and keep the chosen one if it is among them."""
        control = self.controls["sort"]
        chosen = control.value
        if chosen not in columns:
            chosen = _UNSORTED
        control.options = [_UNSORTED, *columns]
        control.value = chosen

    def _offer_to_inspect(self, labels: list[str]) -> None:
        control = self.controls["inspect"]
        control.options = [("nothing", _NO_ROW), *((label, row) for row, label in enumerate(labels))]
        control.value = _NO_ROW
        control.disabled = not labels

    def _inspect(self) -> None:
        """Show the detail of the chosen row."""
        row = self.controls["inspect"].value
        if row == _NO_ROW:
            self._detail.value = ""
            return
        self._detail.value = BUSY
        if self._tab.detail and isinstance(self.answer, Answer):
            label = self.answer.table.iloc[row, 0]
            try:
                self._detail.value = as_html(self._tab.detail(self._choice(), label))
            except NpuprofError as error:
                self._detail.value = as_html([Lines([str(error)])])


def _controls(tab: Tab) -> dict[str, Any]:
    """Return every control by name, also those that this tab does not show."""
    return {
        "phase": widgets.Dropdown(options=tab.phases or [ALL], **labelled("phase", 150)),
        "group": widgets.Dropdown(options=tab.groups or [""], **labelled(tab.group_label, 170)),
        "category": widgets.Dropdown(options=[ALL, *tab.categories], **labelled("category", 190)),
        "name": widgets.Text(placeholder="contains; press Enter", continuous_update=False, **labelled("name", 195)),
        "sort": widgets.Dropdown(options=[tab.sort], **labelled("sort", 150)),
        "rows": widgets.Dropdown(options=_ROW_LIMITS, value=tab.rows, **labelled("rows", 100)),
        "inspect": widgets.Dropdown(options=[("nothing", _NO_ROW)], **labelled("inspect", 420)),
        **moment_controls(),
    }


def _in_the_bar(tab: Tab) -> list[str]:
    """Return the names of the controls that stand over this tab's table."""
    names = []
    if tab.moments:
        names += ["moment", "peak"]
    if tab.phases:
        names.append("phase")
    if tab.groups:
        names.append("group")
    if tab.categories:
        names.append("category")
    if tab.searchable:
        names.append("name")
    if tab.listed:
        names += ["sort", "rows"]
    return names


def none_for_all(value: Any) -> Any:
    """Return the value of a list of steps, phases or categories, which is None where it filters nothing."""
    if value == ALL:
        return None
    return value


def _sorted(answer: Answer, column: str) -> Answer:
    """Sort by a column: text, steps and places in rising order, and other numbers largest first."""
    if column == _UNSORTED:
        return answer
    rising = column in ("step", "layer", "position") or not pd.api.types.is_numeric_dtype(answer.table[column])
    return Answer(
        answer.table.sort_values(column, ascending=rising, kind="stable"),
        f"{answer.code}.sort_values({column!r}, ascending={rising}, kind='stable')",
    )


def _limited(answer: Answer, rows: int) -> Answer:
    if len(answer.table) <= rows:
        return answer
    return Answer(answer.table.head(rows), f"{answer.code}.head({rows})")


def _table_parts(table: pd.DataFrame) -> list[Part]:
    columns = list(table)
    if "device" in columns and table["device"].isna().all():
        columns.remove("device")
    return frames.top_rows(table[columns], len(table), width=_NAME_WIDTH)


def _row_count(shown: int, total: int, choice: Choice, tab: Tab) -> str:
    span = "the whole capture"
    if choice.step is not None:
        span = f"step {choice.step}"
    elif tab.per_step:
        span = f"the mean {choice.phase or 'whole'} step"
    elif choice.phase is not None:
        span = f"the {choice.phase} steps"
    if tab.moments:
        span = f"the {'peak' if choice.moment is None else 'chosen moment'} of {span}"
    return f"{shown:,} of {wording.counted(total, 'row')}, for {span}."


def as_html(parts: list[Part]) -> str:
    """Return parts as HTML, without a verdict over them."""
    return Page(verdict="", facts=[], parts=parts).as_html()
