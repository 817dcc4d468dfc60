"""What the values of the panel's controls mean: capture options, or what is wrong with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import tr
from npuprof_nb.model.options import FLAG_FIELDS, LEVELS, CaptureOptions, refuse_endless_loop
from npuprof_nb.model.schedule import least_allowed
from npuprof_nb.model.settings import SCHEDULE_HELP, options_from

# The switches that a level sets.
LEVEL_SWITCHES = ("host", "shapes", "stack", "memory")
# The controls into which a user types.
TYPED = (*SCHEDULE_HELP, *(option.name for option in FLAG_FIELDS if "type" in option.metadata["flag"]))
THRESHOLD = "gc_detect_threshold"
# Digits of any script, so also the full-width ones of a Chinese keyboard.
_WHOLE_NUMBER = re.compile(r"\s*[+-]?\d{1,100}\s*")
_DECIMAL = re.compile(r"\s*(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?\s*")


@dataclass(frozen=True)
class Reading:
    """The options that the controls stand for, or None and the reason.

    Attributes
    ----------
    faults
        What is wrong with each typed field.
    conflict
        What is wrong with the controls together, where no typed field is the cause.
    """

    options: CaptureOptions | None = None
    faults: dict[str, str] = field(default_factory=dict)
    conflict: str = ""


def read(values: Mapping[str, Any]) -> Reading:
    """Return what these values of the controls mean."""
    settings = _settings(values)
    faults = {name: _fault(name, settings[name]) for name in TYPED if name in settings}
    if any(faults.values()):
        return Reading(faults={name: fault for name, fault in faults.items() if fault})
    conflict = _problem(settings)
    if not conflict:
        return Reading(options_from(settings))
    for name in TYPED:
        if not _problem(settings | {name: None}):
            return Reading(faults={name: conflict})
    return Reading(conflict=conflict)


def whole_number_or_text(text: str) -> int | str:
    """Return the whole number that a text plainly spells, or else the text."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.strip())
    return text


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat settings of the controls that count. A text that should be a number, and is none, stays."""
    left_out = [*_implied_switches(values), *SCHEDULE_HELP]
    settings = {name: value for name, value in values.items() if value != "" and name not in left_out}
    if values["scheduled"]:
        settings |= {name: whole_number_or_text(str(values[name])) for name in SCHEDULE_HELP}
    if _DECIMAL.fullmatch(values[THRESHOLD]):
        settings[THRESHOLD] = float(values[THRESHOLD].strip())
    if THRESHOLD in settings and not values["host"]:
        settings["host"] = False  # Left to the level, it would be turned on while its box says off.
    return settings


def _fault(name: str, value: object) -> str:
    """Return what is wrong with one typed value by itself, or nothing."""
    if value == "":
        return tr("{what} is empty. Give a whole number of at least {least}.", what=name, least=least_allowed(name))
    return _problem({name: value})


def _problem(settings: Mapping[str, Any]) -> str:
    """Return why these settings give no options, or nothing."""
    try:
        options = options_from(settings)
        if settings.get("loop"):
            refuse_endless_loop(options)
    except OptionError as error:
        return str(error)
    return ""


def _implied_switches(values: Mapping[str, Any]) -> list[str]:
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
