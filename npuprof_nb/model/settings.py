"""Capture options as command-line flags, and back. The magics, the command and the panel share them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from npuprof_nb.model.options import FLAG_FIELDS, CaptureOptions, flag_name
from npuprof_nb.model.schedule import Schedule

SCHEDULE_HELP = {
    "skip_first": "steps to skip once, at the start",
    "wait": "steps to skip before each window",
    "warmup": "steps before each window in which the profiler runs but keeps nothing",
    "active": "steps to record in each window",
    "repeat": "number of windows; 0 goes on until the loop ends",
}
# Settings are flat: these names, of which the schedule's numbers are five.
SETTINGS = [*(option.name for option in FLAG_FIELDS), *SCHEDULE_HELP]
CHOICES = {
    flag_name(each.name): each.metadata["flag"]["choices"] for each in FLAG_FIELDS if "choices" in each.metadata["flag"]
}


def options_from(*sources: Mapping[str, Any]) -> CaptureOptions:
    """Options from flat settings, of which later sources win."""
    given = {name: source[name] for source in sources for name in SETTINGS if source.get(name) is not None}
    numbers = {name: given.pop(name) for name in SCHEDULE_HELP if name in given}
    return CaptureOptions(schedule=Schedule(**numbers) if numbers else None, **given)


def keywords_of(options: CaptureOptions) -> dict[str, Any]:
    """The keywords of `record` that differ from their defaults."""
    return {each.name: value for each in fields(options) if (value := getattr(options, each.name)) != each.default}


def settings_of(options: CaptureOptions) -> dict[str, Any]:
    """The flat settings that give these options, in values that JSON can hold."""
    settings = keywords_of(options)
    if "dir" in settings:
        settings["dir"] = os.fspath(settings["dir"])
    schedule = settings.pop("schedule", None)
    return settings | (asdict(schedule) if schedule else {})


def as_flags(options: CaptureOptions) -> str:
    """The shortest line of flags that gives these options."""
    words = []
    for name, value in settings_of(options).items():
        if isinstance(value, bool):
            words.append(flag_name(name if value else f"no_{name}"))
        elif name == "active" or name not in SCHEDULE_HELP or value != getattr(Schedule, name):
            words += [flag_name(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)
