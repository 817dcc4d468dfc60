"""The widgets of the schedule panel, one for each capture option, with their words and where each stands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import Field
from typing import Any

import ipywidgets as widgets
import traitlets

from npuprof_nb.model.language import ENGLISH, language, tr, translatable
from npuprof_nb.model.options import FLAG_FIELDS, flag_name
from npuprof_nb.model.settings import SCHEDULE_HELP
from npuprof_nb.views.pages.schedule_plan import problems_as_html
from npuprof_nb.views.snippets import FRAMEWORKS
from npuprof_nb.views.templating import render
from npuprof_nb.views.widgets.panel_input import LEVEL_SWITCHES, TYPED, whole_number_or_text

_COMMON_SWITCHES = (*LEVEL_SWITCHES, "modules")
FOLDED = tuple(option.name for option in FLAG_FIELDS if option.name not in ("level", *_COMMON_SWITCHES))
MORE_OPTIONS = translatable("More options")

# The panel's own controls, which have no flag.
_OWN_HELP = {
    "preset": translatable("settings by purpose"),
    "framework": translatable("whose keys to use"),
    "scheduled": translatable("without a schedule, the whole cell is recorded"),
}
_FLAG_HELP = {
    "loop": translatable("run the cell once for each step"),
    **SCHEDULE_HELP,
    **{option.name: option.metadata["help"] for option in FLAG_FIELDS},
}
# In English a control is named as its flag is. Other languages translate these.
_LABELS = {
    "preset": translatable("purpose of the capture"),
    "framework": translatable("training framework"),
    "scheduled": translatable("follow a schedule"),
    "loop": translatable("loop the cell"),
    "skip_first": translatable("steps skipped first"),
    "wait": translatable("steps between windows"),
    "warmup": translatable("steps to warm up"),
    "active": translatable("steps to record"),
    "repeat": translatable("number of windows"),
    "level": translatable("level of the capture"),
    "dir": translatable("output folder"),
    "name": translatable("name of the capture"),
    "backend": translatable("backend to use"),
    "step": translatable("what ends a step"),
    "ranks": translatable("ranks to record"),
    "host": translatable("record the host"),
    "shapes": translatable("record shapes"),
    "stack": translatable("record call stacks"),
    "memory": translatable("record memory"),
    "modules": translatable("mark modules"),
    "with_modules": translatable("record the module hierarchy"),
    "with_flops": translatable("estimate FLOPs"),
    "profiler_level": translatable("torch_npu's level"),
    "metrics": translatable("group of counters"),
    "export": translatable("kind of export"),
    "l2_cache": translatable("record the L2 cache"),
    "op_attr": translatable("record operators' attributes"),
    "record_op_args": translatable("record operators' arguments"),
    "gc_detect_threshold": translatable("GC threshold (ms)"),
    "data_simplification": translatable("simplify the data"),
    "snapshot": translatable("keep a memory snapshot"),
}
_WIDTHS = {"preset": "240px", "framework": "280px", "level": "120px", **dict.fromkeys(SCHEDULE_HELP, "112px")}
_WIDE = "235px"


def _number_from_browser(text: str, box: _WholeNumber) -> int | str:
    box.typed = text
    return whole_number_or_text(text)


def _number_to_browser(value: int | str, box: _WholeNumber) -> str:
    if whole_number_or_text(box.typed) != value:
        box.typed = str(value)
    return box.typed


class _WholeNumber(widgets.Text):
    """A box whose text stays as it was typed. Its value is an int, or that text where it is no whole number.

    The library's own box for numbers rewrites what is typed, so that 2.7 becomes 27.
    """

    typed = ""
    value = traitlets.Union([traitlets.Int(), traitlets.Unicode()], default_value=0).tag(
        sync=True, from_json=_number_from_browser, to_json=_number_to_browser
    )


class Form:
    """The controls in rows, the rare ones folded away, and tabs for the plan and for a framework's snippet.

    Attributes
    ----------
    controls
        The widgets by name: the panel's own, the schedule's numbers and each option.
    remarks
        The lines under the common controls.
    """

    def __init__(self, presets: Iterable[str]) -> None:
        self._presets = list(presets)
        self.controls = _make_controls(self._presets)
        self.plan = widgets.HTML()
        self.snippet = widgets.HTML()
        self.remarks = widgets.HTML().add_class("npuprof-remarks")
        self._faults = {name: widgets.HTML() for name in TYPED}
        self._language = ""

        switches = [name for name in FOLDED if isinstance(self.controls[name], widgets.Checkbox)]
        fields = [name for name in FOLDED if name not in switches]
        self._more = widgets.Accordion([widgets.VBox([self._row(*fields), self._row(*switches)])])
        self.tabs = widgets.Tab([self.plan, widgets.VBox([self._row("framework"), self.snippet])])
        style = widgets.HTML(f"<style>{render('panel.css')}</style>", layout={"display": "none"})
        rows = [
            self._row("preset", "level"),
            self._row(*_COMMON_SWITCHES, "loop", "scheduled"),
            self._row(*SCHEDULE_HELP),
        ]
        self.widget = widgets.VBox([style, *rows, self.remarks, self._more, self.tabs], layout={"max_width": "840px"})
        self.widget.add_class("npuprof-live").add_class("npuprof-panel")

    def follow_language(self) -> None:
        """Word the labels, tooltips, lists and titles, unless they are in the present language already."""
        if self._language == language():
            return
        self._language = language()
        for name, control in self.controls.items():
            control.description = label(name)
            control.tooltip = _tooltip(name)
        _set_entries(self.controls["preset"], [(tr(preset), preset) for preset in self._presets])
        for option in FLAG_FIELDS:
            if "choices" in option.metadata["flag"]:
                _set_entries(self.controls[option.name], _entries(option))
        self._more.titles = [tr(MORE_OPTIONS)]
        self.tabs.titles = [tr("Notebook or script"), tr("Framework")]

    def mark(self, faults: Mapping[str, str]) -> None:
        """Say under each of these fields what is wrong with it, and clear the others."""
        for name, line in self._faults.items():
            if name in faults:
                line.value = problems_as_html([faults[name]])
                self.controls[name].add_class("npuprof-faulty")
            else:
                line.value = ""
                self.controls[name].remove_class("npuprof-faulty")

    def _row(self, *names: str) -> Any:
        return widgets.HBox([self._field(name) for name in names], layout={"flex_flow": "row wrap"})

    def _field(self, name: str) -> Any:
        """Return a control in a box of its width, with room under a typed one for its fault."""
        control = self.controls[name]
        width = "auto" if isinstance(control, widgets.Checkbox) else _WIDTHS.get(name, _WIDE)
        children = [control, self._faults[name]] if name in TYPED else [control]
        return widgets.VBox(children, layout={"width": width}).add_class("npuprof-field")


def label(name: str) -> str:
    """Return what stands before or after a control."""
    if language() != ENGLISH:
        return tr(_LABELS[name])
    if name == "preset":
        return "purpose"
    return name.replace("_", " ")


def set_value(control: Any, value: object) -> None:
    """Show an option's value in its widget. A text box takes it as the flag would, such as ``0,1`` for ranks."""
    if isinstance(control, _WholeNumber) or not isinstance(control, widgets.Text):
        control.value = value
    elif isinstance(value, tuple):
        control.value = ",".join(map(str, value))
    else:
        control.value = str(value)


def _make_controls(presets: list[str]) -> dict[str, Any]:
    controls = {
        "preset": widgets.Dropdown(options=presets),
        "framework": widgets.Dropdown(options=list(FRAMEWORKS)),
        "scheduled": widgets.Checkbox(indent=False),
        "loop": widgets.Checkbox(indent=False),
        **{name: _WholeNumber() for name in SCHEDULE_HELP},
        **{option.name: _control_for(option) for option in FLAG_FIELDS},
    }
    for control in controls.values():
        control.style.description_width = "initial"
    # What an empty box means
    controls["dir"].placeholder = controls["dir"].value
    controls["ranks"].placeholder = "0"
    return controls


def _control_for(option: Field[Any]) -> Any:
    """Return a list for an option with choices, a text box for one with another value, and else a checkbox."""
    flag = option.metadata["flag"]
    if not flag:
        return widgets.Checkbox(bool(option.default), indent=False)
    if "choices" not in flag:
        return widgets.Text(option.default or "")
    return widgets.Dropdown(options=_entries(option), value=option.default or "")


def _entries(option: Field[Any]) -> list[tuple[str, str]]:
    """Return the label and the value of each entry in an option's list."""
    entries = [(choice, choice) for choice in option.metadata["flag"]["choices"]]
    if option.default is None:
        entries.insert(0, (tr("by level"), ""))
    return entries


def _set_entries(dropdown: Any, entries: list[tuple[str, str]]) -> None:
    """Give a list new labels, and keep its choice, which the library would reset."""
    chosen = dropdown.value
    with dropdown.hold_sync():
        dropdown.options = entries
        dropdown.value = chosen


def _tooltip(name: str) -> str:
    if name in _OWN_HELP:
        return tr(_OWN_HELP[name])
    if language() == ENGLISH:
        return _FLAG_HELP[name]
    return tr("{flag}: {help}", flag=flag_name(name), help=tr(_FLAG_HELP[name]))
