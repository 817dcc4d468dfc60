"""The schedule panel, which keeps its widgets in agreement and turns them into capture options."""

from __future__ import annotations

from dataclasses import asdict
from html import escape
from typing import Any

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, shown
from npuprof_nb.model.language import listed, sentences, tr, translatable
from npuprof_nb.model.options import LEVELS, SWITCHES_NEEDING_HOST, CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import SCHEDULE_HELP, keywords_of, options_from
from npuprof_nb.views.pages import schedule_plan
from npuprof_nb.views.snippets import snippet_for
from npuprof_nb.views.widgets.lifeline import Sentinel
from npuprof_nb.views.widgets.live import Live, Still, configured_magics
from npuprof_nb.views.widgets.panel_controls import FOLDED, MORE_OPTIONS, Form, label, set_value
from npuprof_nb.views.widgets.panel_input import LEVEL_SWITCHES, THRESHOLD, TYPED, Reading, read

PRESETS: dict[str, dict[str, Any]] = {
    translatable("quick overview"): {"level": "L0", "skip_first": 5, "active": 3},
    translatable("operator analysis"): {"level": "L1", "skip_first": 5, "active": 3},
    translatable("locate code"): {"level": "L1", "stack": True, "modules": True, "skip_first": 5, "active": 1},
    translatable("memory"): {"level": "L2", "skip_first": 5, "active": 2},
    translatable("communication"): {"level": "L1", "ranks": "all", "skip_first": 5, "active": 3},
    translatable("NPU/GPU comparison"): {"level": "L0", "host": True, "modules": True, "skip_first": 5, "active": 3},
    translatable("inference"): {"level": "L1", "loop": True, "skip_first": 2, "active": 3},
    translatable("generation"): {"level": "L1", "step": "forward", "skip_first": 2, "active": 3},
}
# What the list of presets shows once a control has been set by hand.
_CUSTOM = translatable("custom")
# What the user typed stays when another preset is chosen.
_KEPT_TEXTS = ("dir", "name")
_NEEDING_HOST = (*SWITCHES_NEEDING_HOST, THRESHOLD)
_FRAMEWORK_TAB = 1


class Panel(Live):
    """Widgets for every capture option, with a plan of what they will record. Get it from `panel`.

    Pass it to ``%%npu_profile --schedule``, or use ``record(**panel.options)``. While a field is wrong or its
    controls conflict, it says so in place of the plan, and each of its properties raises `OptionError`. Its second tab
    has the same settings in the configuration of a framework, as ``npuprof config`` prints them. A saved notebook keeps
    a still copy of the plan.

    Attributes
    ----------
    controls : dict
        The widgets by the names of `record`'s options and of `Schedule`'s numbers, and ``preset``, ``scheduled``,
        ``loop`` and ``framework``. Set a widget's `value` to change it from code. A number's value is an int, or the
        text as it was typed where that is no whole number.
    widget : ipywidgets.VBox
        All of the panel, to place among your own widgets.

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
        super().__init__(Sentinel())
        self._form = Form([*PRESETS, _CUSTOM])
        self.controls = self._form.controls
        self.widget = self._form.widget
        self.widget.children = (self._lifeline, *self.widget.children)
        self._defaults = {name: value for name, value in self._values().items() if name != "framework"}
        # True while the panel itself sets controls, which must not count as the user's changes.
        self._filling = False
        # The controls whose values the user chose, and the values of those that a preset has since replaced
        self._set_by_hand = set(settings) if preset == _CUSTOM else set()
        self._replaced: dict[str, Any] = {}
        # The control that the user changed last, and the switches that followed it
        self._last_changed = ""
        self._followed: list[str] = []
        self._fill(settings, preset)
        self._refresh()
        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._changed(name), "value")
        self._form.tabs.observe(lambda _: self._redraw_stills(), "selected_index")
        if magics := configured_magics():
            magics.observe(lambda _: self._refresh())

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

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _checked_options(self) -> CaptureOptions:
        """Return the options that the controls stand for, or raise OptionError where they are wrong or conflict."""
        reading = read(self._values())
        if reading.options is None:
            raise OptionError(sentences(*reading.faults.values(), reading.conflict))
        return reading.options

    def _fill(self, settings: dict[str, Any], preset: str, kept: tuple[str, ...] = ()) -> None:
        """Set the controls from flat settings. The others go back to their defaults, but for those that are `kept`."""
        options = options_from(settings)
        loop = settings.get("loop", False)
        values = dict(self._defaults)
        values |= {name: getattr(options.preset, name) for name in LEVEL_SWITCHES}
        values |= {name: value for name, value in keywords_of(options).items() if name in values}
        values |= {"preset": preset, "scheduled": bool(options.schedule) or loop, "loop": loop}
        values |= asdict(options.schedule or Schedule())
        self._filling = True
        for name, value in values.items():
            if name not in kept:
                set_value(self.controls[name], value)
        self._filling = False

    def _changed(self, name: str) -> None:
        """React to the user's change of a control."""
        if self._filling:
            return
        if name == "preset":
            self._follow_preset(self.controls["preset"].value)
        elif name != "framework":
            self._follow_setting(name)
        self._last_changed = name
        self._refresh()

    def _follow_preset(self, preset: str) -> None:
        """Set the controls for a purpose, and remember which of the user's own values that replaces."""
        if preset == _CUSTOM:
            return
        before = self._values()
        self._fill(PRESETS[preset], preset, kept=_KEPT_TEXTS)
        replaced = [name for name in self._differing_from(before) if name in self._set_by_hand]
        self._replaced |= {name: before[name] for name in replaced}
        self._set_by_hand -= set(replaced)
        self._followed = []

    def _follow_setting(self, changed: str) -> None:
        """Set the switches that follow from the control that was changed, and remember which they are."""
        self._filling = True
        self.controls["preset"].value = _CUSTOM
        before = self._values()
        for name, is_on in _switches_following(changed, before).items():
            self.controls[name].value = is_on
        self._filling = False
        followed = self._differing_from(before)
        self._set_by_hand = (self._set_by_hand | {changed}) - set(followed)
        is_still_typing = changed == self._last_changed and changed in TYPED
        if not is_still_typing:
            self._followed = followed
        # The former values stay in view while the user puts them back.
        if changed not in self._replaced:
            self._replaced = {}

    def _differing_from(self, before: dict[str, Any]) -> list[str]:
        return [name for name, value in self._values().items() if value != before[name]]

    def _refresh(self) -> None:
        """Bring all that the panel says up to date."""
        self._filling = True
        self._form.follow_language()
        self._filling = False
        reading = read(self._values())
        self._form.mark(reading.faults)
        self._form.remarks.value = "<br>".join(map(escape, self._remarks()))
        self._form.plan.value = self._plan(reading)
        self._form.snippet.value = self._snippet(reading).html
        self._redraw_stills()

    def _remarks(self) -> list[str]:
        """Return the lines that say what the panel has changed by itself, and what it leaves unused."""
        values = self._values()
        lines = []
        if turned_on := [label(name) for name in self._followed if values[name]]:
            lines.append(tr("Also turned on: {switches}.", switches=listed(turned_on)))
        if turned_off := [label(name) for name in self._followed if not values[name]]:
            lines.append(tr("Also turned off: {switches}.", switches=listed(turned_off)))
        if replaced := [_former(name, value) for name, value in self._replaced.items() if value != values[name]]:
            lines.append(tr("The purpose replaced what you had set: {settings}.", settings=listed(replaced)))
        if not values["scheduled"]:
            lines.append(tr('The five numbers are not used while "{switch}" is off.', switch=label("scheduled")))
        return lines

    def _plan(self, reading: Reading) -> str:
        if reading.options is None:
            return schedule_plan.problems_as_html(_problems(reading))
        return schedule_plan.as_html(reading.options, self._loops(), _configured_settings())

    def _snippet(self, reading: Reading) -> Still:
        """Return what the framework's tab shows."""
        if reading.options is None:
            return _refusal(_problems(reading))
        try:
            snippet = snippet_for(self.controls["framework"].value, reading.options)
        except OptionError as error:
            return _refusal([str(error)])
        return Still(schedule_plan.snippet_as_html(snippet), "\n".join([snippet.text, *snippet.remarks]))

    def _still(self) -> Still:
        reading = read(self._values())
        plan = Still(self._form.plan.value, repr(self))
        if reading.options is None or self._form.tabs.selected_index != _FRAMEWORK_TAB:
            return plan
        snippet = self._snippet(reading)
        heading = tr("For {framework}:", framework=self.controls["framework"].value)
        html = f'{plan.html}<div style="margin-top: 6px; font-size: 13px">{escape(heading)}</div>{snippet.html}'
        return Still(html, f"{plan.text}\n{heading}\n{snippet.text}")

    def _title(self) -> str:
        return tr("Panel of capture settings")

    def __repr__(self) -> str:
        try:
            return f"{self.magic_line}\n{schedule_plan.sentence(self._checked_options(), self._loops())}"
        except OptionError as error:
            return tr("Panel with a conflict: {problem}", problem=error)

    def _ipython_display_(self) -> None:
        self._refresh()  # The language may have changed.
        super()._ipython_display_()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Return the widget, and its plan for a viewer that cannot run widgets."""
        return self.widget._repr_mimebundle_(**options) | {"text/plain": repr(self), "text/html": self._form.plan.value}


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


def _switches_following(changed: str, values: dict[str, Any]) -> dict[str, bool]:
    """Return the switches that a change of one control sets. No typed field is ever among them."""
    if changed == "level":
        switches = {name: getattr(LEVELS[values["level"]], name) for name in LEVEL_SWITCHES}
        if any((values | switches)[name] for name in _NEEDING_HOST):
            switches["host"] = True
        return switches
    if changed == "host" and not values["host"]:
        return dict.fromkeys(SWITCHES_NEEDING_HOST, False)
    if changed in _NEEDING_HOST and values[changed]:
        return {"host": True}
    if changed in SCHEDULE_HELP or (changed == "loop" and values["loop"]):
        return {"scheduled": True}
    if changed == "scheduled" and not values["scheduled"]:
        return {"loop": False}
    return {}


def _former(name: str, value: object) -> str:
    """Return a control's label with the value that it had."""
    if value is True:
        return tr("{label} (was on)", label=label(name))
    if value is False:
        return tr("{label} (was off)", label=label(name))
    return tr("{label} (was {value})", label=label(name), value=shown(value))


def _problems(reading: Reading) -> list[str]:
    """Return the lines that stand in place of the plan: which fields to correct and why, or the conflict."""
    if not reading.faults:
        return [reading.conflict]
    fields = listed(map(_whereabouts, reading.faults))
    return [tr("There is no plan until you correct: {fields}.", fields=fields), *reading.faults.values()]


def _whereabouts(name: str) -> str:
    if name in FOLDED:
        return tr('{label} (under "{section}")', label=label(name), section=tr(MORE_OPTIONS))
    return label(name)


def _refusal(problems: list[str]) -> Still:
    return Still(schedule_plan.problems_as_html(problems), "\n".join(problems))
