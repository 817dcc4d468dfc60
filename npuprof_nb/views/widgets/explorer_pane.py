"""One tab of the explorer: the widgets that show its answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets
import pandas as pd

from npuprof_nb.errors import NpuprofError, OptionError
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Code, Lines, Page, Part
from npuprof_nb.views.widgets.explorer_moment import chosen_moment, moment_controls, offer
from npuprof_nb.views.widgets.explorer_tab import ALL, ROW_LIMITS, UNSORTED, Answer, Choice, Tab

_NO_ROW = -1
BUSY = translatable("Computing...")
# The most characters of a name in the table, and in the lists of rows.
_NAME_WIDTH = 52
_LISTED_WIDTH = 60


@dataclass(frozen=True)
class Frame:
    """What a tab needs of the explorer around it.

    Attributes
    ----------
    choice
        Gives what is chosen for all tabs: the step, the device and the range.
    changed
        Is told when the user has changed what the tab shows.
    locate
        Shows a row on the timeline, or raises an error that says why it has no place there.
    """

    choice: Callable[[], Choice]
    changed: Callable[[], None]
    locate: Callable[[Choice, pd.DataFrame], None]


def labelled(label: str, width_px: int) -> dict[str, Any]:
    """Return the keywords that give a control its label and width."""
    layout = {"width": f"{width_px}px", "max_width": "calc(100% - 12px)", "margin": "2px 12px 2px 0"}
    return {"description": label, "style": {"description_width": "initial"}, "layout": layout}


def entries(values: Sequence[Any]) -> list[Any]:
    """Return the entries of a list. The values stay as code knows them, and only the kit's own two are translated."""
    if tr(ALL) == ALL:
        return list(values)
    return [(tr(value) if value in (ALL, UNSORTED) else str(value), value) for value in values]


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

    def __init__(self, tab: Tab, frame: Frame) -> None:
        self._tab = tab
        self._frame = frame
        self._has_moments = False
        self._above_is_for: Choice | None = None
        self._updating = False
        self.answer: Answer | NpuprofError | None = None
        self.controls = _controls(tab)

        self._bar = widgets.HBox([self.controls[name] for name in _in_the_bar(tab)], layout={"flex_flow": "row wrap"})
        self._above = widgets.HTML()
        self._table = widgets.HTML()
        self._detail = widgets.HTML()
        self._refusal = widgets.HTML()
        children = [self._above, self._bar, self._table]
        if not tab.listed:  # What takes the table's place stands below the controls.
            children = [self._bar, self._above, self._table]
        if tab.detail:
            children += [self.controls["inspect"], self._detail]
        if tab.located_by:
            children += [self.controls["locate"], self._refusal]
        self.box = widgets.VBox(children)

        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")

    @property
    def html(self) -> str:
        """What is on screen, without the controls."""
        return self._above.value + self._table.value + self._detail.value

    def refresh(self) -> None:
        """Compute and show the table for what is chosen, or else say why there is none."""
        self._updating = True
        self._table.value = tr(BUSY)
        self._detail.value = self._refusal.value = ""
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
        # An OptionError is about what was chosen.
        # On the tab whose rows open and on that of memory, another grouping may have the data that this one lacks.
        if isinstance(self.answer, Answer | OptionError) or self._tab.detail or self._has_moments:
            self._bar.layout.display = None
        else:
            self._bar.layout.display = "none"

    def _changed(self, name: str) -> None:
        if self._updating:
            return
        if name == "inspect":
            self._inspect()
        elif name == "locate":
            self._locate()
        elif name == "moment" and self.controls["peak"].value:
            self.controls["peak"].value = False  # That refreshes.
        else:
            self.refresh()
        self._frame.changed()

    def _choice(self) -> Choice:
        shared = self._frame.choice()
        return replace(
            shared,
            phase=none_for_all(self.controls["phase"].value),
            group=self.controls["group"].value,
            category=none_for_all(self.controls["category"].value),
            name=self.controls["name"].value.strip(),
            times_us=shared.times_us if self._tab.follows_range else None,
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
            self._offer_rows("inspect", wording.short_names(answer.table.iloc[:, 0], _LISTED_WIDTH))
        if self._tab.located_by:
            labels = _row_labels(answer.table, self._tab.located_by)
            self._offer_rows("locate", [f"{number}. {label}" for number, label in enumerate(labels, 1)])
        self._show_above(choice, answer.table)

        parts: list[Part] = []
        if self._tab.listed or answer.table.empty:
            parts += _table_parts(answer.table[columns])
        footer = []
        if self._tab.listed and len(whole.table):
            footer.append(_row_count(len(answer.table), len(whole.table), choice, self._tab))
        if self._frame.choice().times_us and not self._tab.follows_range:
            footer.append(tr("The range does not narrow this tab."))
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
        for name in ("inspect", "locate"):
            self._offer_rows(name, [])

    def _offer_to_sort(self, columns: list[str]) -> None:
        """List the columns to sort by, and keep the chosen one if it is among them."""
        control = self.controls["sort"]
        chosen = control.value
        if chosen not in columns:
            chosen = UNSORTED
        control.options = entries([UNSORTED, *columns])
        control.value = chosen

    def _offer_rows(self, name: str, labels: list[str]) -> None:
        control = self.controls[name]
        control.options = [(tr("nothing"), _NO_ROW), *((label, row) for row, label in enumerate(labels))]
        control.value = _NO_ROW
        control.disabled = not labels

    def _inspect(self) -> None:
        """Show the detail of the chosen row."""
        row = self.controls["inspect"].value
        if row == _NO_ROW:
            self._detail.value = ""
            return
        self._detail.value = tr(BUSY)
        if self._tab.detail and isinstance(self.answer, Answer):
            label = self.answer.table.iloc[row, 0]
            try:
                self._detail.value = as_html(self._tab.detail(self._choice(), label))
            except NpuprofError as error:
                self._detail.value = as_html([Lines([str(error)])])

    def _locate(self) -> None:
        """Show the chosen row on the timeline, or else say why it has no place there."""
        row = self.controls["locate"].value
        self._refusal.value = ""
        if row != _NO_ROW and isinstance(self.answer, Answer):
            try:
                self._frame.locate(self._choice(), self.answer.table.iloc[[row]])
            except NpuprofError as error:
                self._refusal.value = as_html([Lines([str(error)])])


def _controls(tab: Tab) -> dict[str, Any]:
    """Return every control by name, also those that this tab does not show."""
    no_row = [(tr("nothing"), _NO_ROW)]
    hint = tr("contains; press Enter")
    return {
        "phase": widgets.Dropdown(options=tab.phases or [ALL], **labelled(tr("phase"), 150)),
        "group": widgets.Dropdown(options=tab.groups or [""], **labelled(tr(tab.group_label), 170)),
        "category": widgets.Dropdown(options=entries([ALL, *tab.categories]), **labelled(tr("category"), 190)),
        "name": widgets.Text(placeholder=hint, continuous_update=False, **labelled(tr("name"), 195)),
        "sort": widgets.Dropdown(options=[tab.sort], **labelled(tr("sort"), 150)),
        "rows": widgets.Dropdown(options=ROW_LIMITS, value=tab.rows, **labelled(tr("rows"), 100)),
        "inspect": widgets.Dropdown(options=no_row, disabled=True, **labelled(tr("inspect"), 420)),
        "locate": widgets.Dropdown(options=no_row, disabled=True, **labelled(tr("show on the timeline"), 420)),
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
    if column == UNSORTED:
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
    if "device" in columns and table["device"].nunique() <= 1:
        columns.remove("device")
    return frames.top_rows(table[columns], len(table), width=_NAME_WIDTH)


def _row_labels(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return a name for each row, from those of these columns that the table has, or else from its first."""
    named_by = [column for column in columns if column in table] or list(table)[:1]
    labels = []
    for row in table[named_by].to_dict("records"):
        cells = [_named_cell(column, value) for column, value in row.items() if pd.notna(value)]
        labels.append(", ".join(cells) or frames.ABSENT)
    return [wording.shorten(label, _LISTED_WIDTH) for label in labels]


def _named_cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return frames.cell(column, value)
    if column.endswith("_us"):
        return duration(value)
    return f"{column} {value}"


def _row_count(shown: int, total: int, choice: Choice, tab: Tab) -> str:
    span = tr("the whole capture")
    if choice.times_us is not None:
        span = tr("the range")
    elif choice.step is not None:
        span = tr("step {step}", step=choice.step)
    elif tab.per_step and choice.phase is not None:
        span = tr("the mean {phase} step", phase=choice.phase)
    elif tab.per_step:
        span = tr("the mean whole step")
    elif choice.phase is not None:
        span = tr("the {phase} steps", phase=choice.phase)
    if tab.moments and choice.moment is None:
        span = tr("the peak of {span}", span=span)
    elif tab.moments:
        span = tr("the chosen moment of {span}", span=span)
    return tr_count(
        total,
        "{shown:,} of {count:,} row, for {span}.",
        "{shown:,} of {count:,} rows, for {span}.",
        shown=shown,
        span=span,
    )


def as_html(parts: list[Part]) -> str:
    """Return parts as HTML, without a verdict over them."""
    return Page(verdict="", facts=[], parts=parts).as_html()
