"""Capture options as flat settings and as command-line flags, and back.

Settings have one name for each flag, so a schedule is five numbers among them. The magics, the command and the panel
share them.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import translatable
from npuprof_nb.model.options import FLAG_FIELDS, CaptureOptions, flag_name
from npuprof_nb.model.schedule import Schedule

SCHEDULE_HELP = {
    "skip_first": translatable("steps to skip once, at the start"),
    "wait": translatable("steps to skip before each window"),
    "warmup": translatable("steps before each window in which the profiler runs but keeps nothing"),
    "active": translatable("steps to record in each window"),
    "repeat": translatable("number of windows; 0 goes on until the loop ends"),
}
SETTINGS = [*(option.name for option in FLAG_FIELDS), *SCHEDULE_HELP]
# The allowed values of each flag that has a fixed set of them.
CHOICES = {
    flag_name(option.name): option.metadata["flag"]["choices"]
    for option in FLAG_FIELDS
    if "choices" in option.metadata["flag"]
}


def options_from(*sources: Mapping[str, Any]) -> CaptureOptions:
    """Return the options that flat settings give. Later sources win, and None counts as not given."""
    given = {}
    for source in sources:
        given.update({name: source[name] for name in SETTINGS if source.get(name) is not None})
    numbers = {name: given.pop(name) for name in SCHEDULE_HELP if name in given}
    if numbers:
        given["schedule"] = Schedule(**numbers)
    return CaptureOptions(**given)


def keywords_of(options: CaptureOptions) -> dict[str, Any]:
    """Return the keywords of `record` that differ from their defaults."""
    keywords = {}
    for option in fields(options):
        value = getattr(options, option.name)
        if value != option.default:
            keywords[option.name] = value
    return keywords


def settings_of(options: CaptureOptions) -> dict[str, Any]:
    """Return the flat settings that give these options, in values that JSON can hold."""
    settings = keywords_of(options)
    if "dir" in settings:
        settings["dir"] = os.fspath(settings["dir"])
    if schedule := settings.pop("schedule", None):
        settings.update(asdict(schedule))
    return settings


def as_flags(options: CaptureOptions) -> str:
    """Return the shortest line of flags that gives these options."""
    words = []
    for name, value in _flagged_settings(options).items():
        words += _flag_words(name, value)
    return shlex.join(words)


def are_changed_by(options: CaptureOptions, defaults: Mapping[str, Any]) -> bool:
    """Return whether the line that `as_flags` gives would mean something else, or fail, under these defaults."""
    flagged = _flagged_settings(options)
    try:
        return options_from(defaults, flagged) != options_from(flagged)
    except OptionError:
        return True


def _flagged_settings(options: CaptureOptions) -> dict[str, Any]:
    return {name: value for name, value in settings_of(options).items() if not _goes_without_saying(name, value)}


def _goes_without_saying(name: str, value: object) -> bool:
    """Return whether this is a schedule's number at its default. ``--active`` stays, to say that there is one."""
    return name in SCHEDULE_HELP and name != "active" and value == getattr(Schedule, name)


def _flag_words(name: str, value: object) -> list[str]:
    if value is True:
        return [flag_name(name)]
    if value is False:
        return [flag_name(f"no_{name}")]
    if isinstance(value, tuple):
        return [flag_name(name), ",".join(map(str, value))]
    if str(value).startswith(("-", "#")):  # As a word of its own, it would be a flag or begin a comment.
        return [f"{flag_name(name)}={value}"]
    return [flag_name(name), str(value)]
