"""The widgets of the schedule panel, one for each capture option, and where each stands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import Field
from typing import Any

import ipywidgets as widgets
import traitlets

from npuprof_nb.model.options import FLAG_FIELDS
from npuprof_nb.model.settings import SCHEDULE_HELP
from npuprof_nb.views.snippets import FRAMEWORKS

# The switches that a level sets.
LEVEL_SWITCHES = ("host", "shapes", "stack", "memory")
# The switches that record the host, and so cannot be on without ``host``.
HOST_SWITCHES = (*LEVEL_SWITCHES, "modules")
# The panel's own switches, which are no capture options.
_OWN_SWITCHES = {
    "scheduled": "without a schedule, the whole cell is recorded",
    "loop": "run the cell once for each step",
}
_WIDE = "235px"


class _WholeNumber(widgets.IntText):
    """A box that keeps the number that it is given. The library's own would clamp it, or cut off a fraction."""

    value = traitlets.Int(0).tag(sync=True)


def make_controls(presets: Iterable[str]) -> dict[str, Any]:
    """Return the widgets by name: the panel's own, the schedule's numbers and each option."""
    controls = {
        "preset": widgets.Dropdown(options=list(presets), **_labelled("purpose", "settings by purpose", "240px")),
        "framework": widgets.Dropdown(options=list(FRAMEWORKS), **_labelled("framework", "whose keys to use", "280px")),
    }
    for name, tooltip in _OWN_SWITCHES.items():
        controls[name] = widgets.Checkbox(indent=False, **_labelled(name, tooltip, "auto"))
    for name, tooltip in SCHEDULE_HELP.items():
        controls[name] = _WholeNumber(**_labelled(name, tooltip, "125px"))
    for option in FLAG_FIELDS:
        controls[option.name] = _control_for(option)
    return controls


def arrange(controls: dict[str, Any], plan: Any, snippet: Any) -> Any:
    """Return one widget with the common controls in rows, the others folded away, and tabs for the two results."""

    def row(*names: str) -> Any:
        return widgets.HBox([controls[name] for name in names], layout={"flex_flow": "row wrap"})

    rare = [option.name for option in FLAG_FIELDS if option.name not in ("level", *HOST_SWITCHES)]
    rare_switches = [name for name in rare if isinstance(controls[name], widgets.Checkbox)]
    rare_fields = [name for name in rare if name not in rare_switches]
    more = widgets.Accordion([widgets.VBox([row(*rare_fields), row(*rare_switches)])], titles=["More options"])
    rows = [row("preset", "level"), row(*HOST_SWITCHES, "loop"), row("scheduled", *SCHEDULE_HELP)]
    tabs = widgets.Tab([plan, widgets.VBox([row("framework"), snippet])], titles=["Notebook or script", "Framework"])
    return widgets.VBox([*rows, more, tabs], layout={"max_width": "840px"})


def set_value(control: Any, value: object) -> None:
    """Show an option's value in its widget. A text box takes it as the flag would, such as ``0,1`` for ranks."""
    if not isinstance(control, widgets.Text):
        control.value = value
    elif isinstance(value, tuple):
        control.value = ",".join(map(str, value))
    else:
        control.value = str(value)


def _control_for(option: Field[Any]) -> Any:
    """Return a list for an option with choices, a text box for one with another value, and else a checkbox."""
    flag = option.metadata["flag"]
    tooltip = option.metadata["help"]
    if not flag:
        return widgets.Checkbox(bool(option.default), indent=False, **_labelled(option.name, tooltip, "auto"))
    if "choices" not in flag:
        return widgets.Text(option.default or "", **_labelled(option.name, tooltip, _WIDE))
    entries = [(choice, choice) for choice in flag["choices"]]
    if option.default is None:
        entries.insert(0, ("by level", ""))
    width = "120px" if option.name == "level" else _WIDE
    return widgets.Dropdown(options=entries, value=option.default or "", **_labelled(option.name, tooltip, width))


def _labelled(name: str, tooltip: str, width: str) -> dict[str, Any]:
    """Return the keywords that give a control its label, tooltip and width."""
    return {
        "description": name.replace("_", " "),
        "tooltip": tooltip,
        "style": {"description_width": "initial"},
        "layout": {"width": width, "margin": "2px 14px 2px 0"},
    }
