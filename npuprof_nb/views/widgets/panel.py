"""The schedule panel."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import ipywidgets as widgets

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.options import FLAG_FIELDS, LEVELS, CaptureOptions, refuse_endless_loop
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import SCHEDULE_HELP, keywords_of, options_from
from npuprof_nb.views.pages import schedule_plan

_STEADY = {"skip_first": 5, "active": 3}
PRESETS: dict[str, dict[str, Any]] = {
    "quick overview": {"level": "L0", **_STEADY},
    "operator analysis": {"level": "L1", **_STEADY},
    "locate code": {"level": "L1", "stack": True, "modules": True, **_STEADY, "active": 1},
    "memory": {"level": "L2", **_STEADY, "active": 2},
    "communication": {"level": "L1", "ranks": "all", **_STEADY},
    "NPU/GPU comparison": {"level": "L0", "host": True, "modules": True, **_STEADY},
    "inference": {"level": "L1", "loop": True, "skip_first": 2, "active": 3},
}
_CUSTOM = "custom"
_BY_LEVEL = ("host", "shapes", "stack", "memory")
_UP_FRONT = ("level", *_BY_LEVEL, "modules")


class Panel:
    """Widgets for every capture option. Pass it to ``%%npu_profile --schedule``, or use ``record(**panel.options)``.

    `controls` holds the widgets by the options' names, and ``preset``, ``scheduled`` and ``loop``.
    """

    def __init__(self, settings: dict[str, Any], preset: str = _CUSTOM) -> None:
        self.controls = _controls()
        self._defaults = {name: control.value for name, control in self.controls.items() if name != "preset"}
        self._plan = widgets.HTML()
        self._filling = False
        self._box = _layout(self.controls, self._plan)
        self._fill(settings, preset)
        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for `record` or a callback."""
        return keywords_of(self._checked())

    @property
    def schedule(self) -> Schedule | None:
        return self._checked().schedule

    @property
    def magic_line(self) -> str:
        return schedule_plan.magic_line(self._checked(), self.controls["loop"].value)

    @property
    def script(self) -> str:
        return schedule_plan.script(self._checked(), self.controls["loop"].value)

    def _checked(self) -> CaptureOptions:
        values = {name: control.value for name, control in self.controls.items()}
        settings = {name: None if value == "" else value for name, value in values.items()}
        if not (values["scheduled"] or values["loop"]):
            settings |= dict.fromkeys(SCHEDULE_HELP)
        if values["gc_detect_threshold"]:
            try:
                settings["gc_detect_threshold"] = float(values["gc_detect_threshold"])
            except ValueError:
                raise OptionError("gc_detect_threshold must be a number of milliseconds, or empty.") from None
        # A box that agrees with the level needs no flag, and host follows from whatever needs it.
        level = LEVELS[values["level"]]
        settings |= {
            name: None
            for name in _BY_LEVEL
            if values[name] == (getattr(level, name) and (name == "host" or values["host"]))
        }
        options = options_from(settings)
        if values["loop"]:
            refuse_endless_loop(options)
        return options

    def _fill(self, settings: dict[str, Any], preset: str) -> None:
        options = options_from(settings)
        values = self._defaults | {name: getattr(options.preset, name) for name in _BY_LEVEL}
        values |= {name: value for name, value in keywords_of(options).items() if name in values}
        values |= {"preset": preset, "scheduled": bool(options.schedule), "loop": settings.get("loop", False)}
        self._filling = True
        for name, value in (values | asdict(options.schedule or Schedule())).items():
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            self.controls[name].value = text if isinstance(self.controls[name], widgets.Text) else value
        self._filling = False
        self._refresh()

    def _changed(self, name: str) -> None:
        if self._filling:
            return
        controls = self.controls
        if name == "preset" and controls[name].value != _CUSTOM:
            self._fill(PRESETS[controls[name].value] | {"dir": controls["dir"].value or None}, controls[name].value)
            return
        self._filling = True
        controls["preset"].value = _CUSTOM
        if name == "level":
            for switch in _BY_LEVEL:
                controls[switch].value = getattr(LEVELS[controls[name].value], switch)
        elif name == "host" and not controls[name].value:
            for switch in (*_BY_LEVEL, "modules"):
                controls[switch].value = False
        elif name in SCHEDULE_HELP:
            controls["scheduled"].value = True
        controls["host"].value |= any(controls[switch].value for switch in (*_BY_LEVEL, "modules"))
        self._filling = False
        self._refresh()

    def _refresh(self) -> None:
        try:
            self._plan.value = schedule_plan.as_html(self._checked(), self.controls["loop"].value)
        except OptionError as error:
            self._plan.value = schedule_plan.problem_as_html(str(error))

    def __repr__(self) -> str:
        try:
            return f"{self.magic_line}\n{schedule_plan.sentence(self.schedule, self.controls['loop'].value)}"
        except OptionError as error:
            return f"Panel with a conflict: {error}"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The widget, and its plan for a viewer that cannot run widgets."""
        return self._box._repr_mimebundle_(**options) | {"text/plain": repr(self), "text/html": self._plan.value}


def _controls() -> dict[str, Any]:
    def looks(name: str, help: str, width: str) -> dict[str, Any]:
        label = name.replace("_", " ")
        return {
            "description": label,
            "tooltip": help,
            "style": {"description_width": "initial"},
            "layout": {"width": width, "margin": "2px 14px 2px 0"},
        }

    controls = {
        "preset": widgets.Dropdown(options=[*PRESETS, _CUSTOM], **looks("purpose", "settings by purpose", "240px"))
    }
    switches = {
        "scheduled": "without a schedule, the whole cell is recorded",
        "loop": "run the cell once for each step",
    }
    for name, help in switches.items():
        controls[name] = widgets.Checkbox(indent=False, **looks(name, help, "auto"))
    for name, help in SCHEDULE_HELP.items():
        controls[name] = widgets.BoundedIntText(min=int(name == "active"), max=10**9, **looks(name, help, "125px"))
    for option in FLAG_FIELDS:
        flag, help = option.metadata["flag"], option.metadata["help"]
        if "choices" in flag:
            listed = [("by level", "")] * (option.default is None) + [(each, each) for each in flag["choices"]]
            width = "120px" if option.name == "level" else "235px"
            controls[option.name] = widgets.Dropdown(
                options=listed, value=option.default or "", **looks(option.name, help, width)
            )
        elif flag:
            controls[option.name] = widgets.Text(option.default or "", **looks(option.name, help, "235px"))
        else:
            controls[option.name] = widgets.Checkbox(
                bool(option.default), indent=False, **looks(option.name, help, "auto")
            )
    return controls


def _layout(controls: dict[str, Any], plan: Any) -> Any:
    def row(*names: str) -> Any:
        return widgets.HBox([controls[name] for name in names], layout={"flex_flow": "row wrap"})

    rest = [option.name for option in FLAG_FIELDS if option.name not in _UP_FRONT]
    boxes = [name for name in rest if isinstance(controls[name], widgets.Checkbox)]
    more = widgets.Accordion(
        [widgets.VBox([row(*(name for name in rest if name not in boxes)), row(*boxes)])], titles=["More options"]
    )
    rows = [row("preset", "level"), row(*_UP_FRONT[1:], "loop"), row("scheduled", *SCHEDULE_HELP)]
    return widgets.VBox([*rows, more, plan], layout={"max_width": "840px"})


def panel(preset: str = "quick overview") -> Panel:
    """Choose a capture's level, schedule and options with widgets, and see what it will record.

    Parameters
    ----------
    preset
        ``quick overview``, ``operator analysis``, ``locate code``, ``memory``, ``communication``,
        ``NPU/GPU comparison`` or ``inference``.
    """
    preset = choose("preset", preset, PRESETS)
    return Panel(PRESETS[preset], preset)
