"""The schedule panel, which keeps its widgets in agreement and turns them into capture options."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import ipywidgets as widgets

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.options import LEVELS, CaptureOptions, refuse_endless_loop
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import SCHEDULE_HELP, keywords_of, options_from
from npuprof_nb.views.pages import schedule_plan
from npuprof_nb.views.snippets import snippet_for
from npuprof_nb.views.widgets.live import configured_magics
from npuprof_nb.views.widgets.panel_controls import HOST_SWITCHES, LEVEL_SWITCHES, arrange, make_controls, set_value

PRESETS: dict[str, dict[str, Any]] = {
    "quick overview": {"level": "L0", "skip_first": 5, "active": 3},
    "operator analysis": {"level": "L1", "skip_first": 5, "active": 3},
    "locate code": {"level": "L1", "stack": True, "modules": True, "skip_first": 5, "active": 1},
    "memory": {"level": "L2", "skip_first": 5, "active": 2},
    "communication": {"level": "L1", "ranks": "all", "skip_first": 5, "active": 3},
    "NPU/GPU comparison": {"level": "L0", "host": True, "modules": True, "skip_first": 5, "active": 3},
    "inference": {"level": "L1", "loop": True, "skip_first": 2, "active": 3},
    "generation": {"level": "L1", "step": "forward", "skip_first": 2, "active": 3},
}
# What the list of presets shows once a control has been set by hand.
_CUSTOM = "custom"
# What the user typed stays when another preset is chosen.
_KEPT_TEXTS = ("dir", "name")


class Panel:
    """Widgets for every capture option, with a plan of what they will record. Get it from `panel`.

    Pass it to ``%%npu_profile --schedule``, or use ``record(**panel.options)``. While its controls conflict, it shows
    the conflict in place of the plan, and each of its properties raises `OptionError`. Its second tab has the same
    settings in the configuration of a framework, as ``npuprof config`` prints them.

    Attributes
    ----------
    controls : dict
        The widgets by the names of `record`'s options and of `Schedule`'s numbers, and ``preset``, ``scheduled``,
        ``loop`` and ``framework``. Set a widget's `value` to change it from code.

    Examples
    --------
    >>> import npuprof_nb
    >>> panel = npuprof_nb.panel()
    >>> panel.controls["level"].value = "L2"
    >>> panel.controls["active"].value = 2
    >>> panel.options
    {'level': 'L2', 'schedule': Schedule(skip_first=5, wait=0, warmup=1, active=2, repeat=1)}
    """

    def __init__(self, settings: dict[str, Any], preset: str = _CUSTOM) -> None:
        self.controls = make_controls([*PRESETS, _CUSTOM])
        self._defaults = {name: control.value for name, control in self.controls.items() if name != "framework"}
        self._plan = widgets.HTML()
        self._snippet = widgets.HTML()
        # True while the panel itself sets controls, which must not count as the user's changes.
        self._filling = False
        self._box = arrange(self.controls, self._plan, self._snippet)
        self._fill(settings, preset)
        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")
        if magics := configured_magics():
            magics.observe(lambda _: self._refresh_plan())

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for `record` or a callback. Those that have their default value are left out."""
        return keywords_of(self._checked_options())

    @property
    def schedule(self) -> Schedule | None:
        """The chosen `Schedule`, or None where the whole cell is to be recorded."""
        return self._checked_options().schedule

    @property
    def magic_line(self) -> str:
        """The ``%%npu_profile`` line that captures a cell with these settings, whatever ``%config`` holds now."""
        return schedule_plan.magic_line(self._checked_options(), self._loops(), _configured_settings())

    @property
    def script(self) -> str:
        """The outline of a program that captures with these settings, for you to put your own loop in."""
        return schedule_plan.script(self._checked_options(), self._loops())

    def _loops(self) -> bool:
        return self.controls["loop"].value

    def _checked_options(self) -> CaptureOptions:
        """Return the options that the controls stand for, or raise OptionError where they conflict."""
        values = {name: control.value for name, control in self.controls.items()}
        left_out = _implied_switches(values)
        if not (values["scheduled"] or values["loop"]):
            left_out += SCHEDULE_HELP
        settings = {name: value for name, value in values.items() if value != "" and name not in left_out}
        if "gc_detect_threshold" in settings:
            try:
                settings["gc_detect_threshold"] = float(settings["gc_detect_threshold"])
            except ValueError:
                raise OptionError("gc_detect_threshold must be a number of milliseconds, or empty.") from None
        options = options_from(settings)
        if values["loop"]:
            refuse_endless_loop(options)
        return options

    def _fill(self, settings: dict[str, Any], preset: str, kept: tuple[str, ...] = ()) -> None:
        """Set the controls from flat settings. The others go back to their defaults, but for those that are `kept`."""
        options = options_from(settings)
        values = dict(self._defaults)
        values |= {name: getattr(options.preset, name) for name in LEVEL_SWITCHES}
        values |= {name: value for name, value in keywords_of(options).items() if name in values}
        values |= {"preset": preset, "scheduled": bool(options.schedule), "loop": settings.get("loop", False)}
        values |= asdict(options.schedule or Schedule())
        self._filling = True
        for name, value in values.items():
            if name not in kept:
                set_value(self.controls[name], value)
        self._filling = False
        self._refresh_plan()

    def _changed(self, name: str) -> None:
        """React to the user's change of a control."""
        if self._filling:
            return
        if name == "framework":
            self._refresh_plan()
            return
        preset = self.controls["preset"].value
        if name == "preset" and preset != _CUSTOM:
            self._fill(PRESETS[preset], preset, kept=_KEPT_TEXTS)
            return
        self._filling = True
        self.controls["preset"].value = _CUSTOM
        self._bring_others_in_line(name)
        self._filling = False
        self._refresh_plan()

    def _bring_others_in_line(self, changed: str) -> None:
        """Set the controls that follow from the one that was changed."""
        controls = self.controls
        if changed == "level":
            level = LEVELS[controls["level"].value]
            for switch in LEVEL_SWITCHES:
                controls[switch].value = getattr(level, switch)
        elif changed == "host" and not controls["host"].value:
            for switch in HOST_SWITCHES:
                controls[switch].value = False
        elif changed in SCHEDULE_HELP:
            controls["scheduled"].value = True
        if any(controls[switch].value for switch in HOST_SWITCHES):
            controls["host"].value = True

    def _refresh_plan(self) -> None:
        try:
            self._plan.value = schedule_plan.as_html(self._checked_options(), self._loops(), _configured_settings())
        except OptionError as error:
            self._plan.value = schedule_plan.problem_as_html(str(error))
        try:
            snippet = snippet_for(self.controls["framework"].value, self._checked_options())
            self._snippet.value = schedule_plan.snippet_as_html(snippet)
        except OptionError as error:
            self._snippet.value = schedule_plan.problem_as_html(str(error))

    def __repr__(self) -> str:
        try:
            return f"{self.magic_line}\n{schedule_plan.sentence(self._checked_options(), self._loops())}"
        except OptionError as error:
            return f"Panel with a conflict: {error}"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Return the widget, and its plan for a viewer that cannot run widgets."""
        return self._box._repr_mimebundle_(**options) | {"text/plain": repr(self), "text/html": self._plan.value}


def panel(preset: str = "quick overview") -> Panel:
    """Choose a capture's level, schedule and options with widgets, and see what it will record.

    Parameters
    ----------
    preset : str, default "quick overview"
        The settings to start from, by purpose: ``quick overview``, ``operator analysis``, ``locate code``,
        ``memory``, ``communication``, ``NPU/GPU comparison``, ``inference``, which runs a cell once for each step, or
        ``generation``, in which each call of the model is a step.

    Returns
    -------
    Panel
        It displays as the widgets. Its `options`, `schedule`, `magic_line` and `script` follow what they are set to.

    Raises
    ------
    OptionError
        If there is no such preset.

    Examples
    --------
    >>> import npuprof_nb
    >>> panel = npuprof_nb.panel("operator analysis")
    >>> print(panel.magic_line)
    %%npu_profile --level L1 --skip-first 5 --active 3
    >>> panel.schedule.steps_needed
    9
    """
    preset = choose("preset", preset, PRESETS)
    return Panel(PRESETS[preset], preset)


def _configured_settings() -> dict[str, Any]:
    """Return the settings that ``%config NpuProfile`` holds."""
    if magics := configured_magics():
        return magics.defaults()
    return {}


def _implied_switches(values: dict[str, Any]) -> list[str]:
    """Return the switches that need no flag, since they agree with the level or are off along with ``host``."""
    level = LEVELS[values["level"]]
    implied = []
    for name in LEVEL_SWITCHES:
        expected = getattr(level, name)
        if name != "host" and not values["host"]:
            expected = False
        if values[name] == expected:
            implied.append(name)
    return implied
