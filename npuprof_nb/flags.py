"""Capture options as command-line flags, and back. The magics, the command and the panel share them."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from npuprof_nb.options import DEFAULT_DIR, FLAG_FIELDS, CaptureOptions, Schedule, flag_name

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


def add_capture_flags(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given is None, so that other sources of settings can fill it."""
    common = parser.add_argument_group("Capture")
    schedule = parser.add_argument_group("Schedule", "With none of these flags, everything is recorded.")
    npu = parser.add_argument_group("torch_npu only")
    for option in FLAG_FIELDS:
        flag = dict(option.metadata["flag"]) or {"action": argparse.BooleanOptionalAction}
        text = option.metadata["help"]
        if choices := flag.pop("choices", None):
            flag["metavar"] = "|".join(choices) if len(choices) < 5 else "GROUP"
            text += f": {', '.join(choices)}" if len(choices) >= 5 else ""
        (npu if option.metadata["npu_only"] else common).add_argument(flag_name(option.name), help=text, **flag)
    for number in fields(Schedule):
        text = f"{SCHEDULE_HELP[number.name]} (default {number.default})"
        schedule.add_argument(flag_name(number.name), type=int, metavar="N", help=text)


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


def add_doctor_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="npu:0", help="npu:N, cuda:N or cpu (default npu:0)")
    parser.add_argument("--dir", metavar="PATH", help=f"where captures will go (default {DEFAULT_DIR})")


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def add_diff_flags(parser: argparse.ArgumentParser) -> None:
    """Those with underscores are msprof-analyze's."""

    def add(name: str, **options: Any) -> None:
        parser.add_argument(*dict.fromkeys([name, name.replace("_", "-")]), **options)

    parser.add_argument("paths", nargs="*", metavar="PROFILE BASELINE", help="the profile to judge, and its baseline")
    add("--profiling_path", metavar="PATH", help="the same as PROFILE")
    add("--baseline_profiling_path", metavar="PATH", help="the same as BASELINE")
    add("--output_path", metavar="FOLDER", default=".", help="where the files go (default: the current folder)")
    add("--export_type", choices=["text", "db"], default="text", help="db also writes the tables as SQLite")
    add("--fuzzy_threshold", type=float, default=0.8, metavar="X", help="the least similarity of names (default 0.8)")
    add("--dump_intermediate_results", action="store_true", help="also write each side's own table")
    add("--html", action="store_true", help="also write each comparison as an HTML report")
    add("--redact", action="store_true", help="keep hosts, users, folders and addresses out of that report")
    add("--alias", action="append", default=[], metavar="NAME=OTHER", help="match these two modules; may be repeated")
    add("--max-slowdown", type=share, metavar="SHARE", help="fail if the step is this much longer: 0.05 or 5%%")
    for prefix, side in (("--", "profile"), ("--baseline-", "baseline")):
        add(f"{prefix}rank", type=int, metavar="N", help=f"compare only this rank of the {side}")
        add(f"{prefix}steps", type=int, metavar="N", help=f"how many steps the {side} ran, if it has no step marks")
