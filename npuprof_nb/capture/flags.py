"""The flags of the commands and magics that capture."""

from __future__ import annotations

import argparse
from dataclasses import Field, fields
from typing import Any

from npuprof_nb.capture.backends import device_examples
from npuprof_nb.model.options import DEFAULT_DIR, FLAG_FIELDS, HISTORY_OPTIONS, flag_name
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import SCHEDULE_HELP

_DEFAULT_DEVICE = "npu:0"


def add_capture_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each capture option, and for each number of a schedule.

    A flag that is not given is None, so that other sources of settings can fill it.
    """
    common_group = parser.add_argument_group("Capture")
    schedule_group = parser.add_argument_group("Schedule", "With none of these flags, everything is recorded.")
    npu_group = parser.add_argument_group("NPU only")
    for option in FLAG_FIELDS:
        group = npu_group if option.metadata["npu_only"] else common_group
        group.add_argument(flag_name(option.name), **_argparse_keywords(option))
    for number in fields(Schedule):
        text = f"{SCHEDULE_HELP[number.name]} (default {number.default})"
        schedule_group.add_argument(flag_name(number.name), type=int, metavar="N", help=text)


def add_history_flags(parser: argparse.ArgumentParser) -> None:
    """Add the capture flags that apply where only the allocator's history is recorded."""
    group = parser.add_argument_group("Capture")
    for option in FLAG_FIELDS:
        if option.name in HISTORY_OPTIONS:
            group.add_argument(flag_name(option.name), **_argparse_keywords(option))


def add_doctor_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of ``npuprof doctor`` and ``%npu_doctor``."""
    parser.add_argument("--device", default=_DEFAULT_DEVICE, help=f"{device_examples('N')} (default {_DEFAULT_DEVICE})")
    parser.add_argument("--dir", metavar="PATH", help=f"where captures will go (default {DEFAULT_DIR})")


def _argparse_keywords(option: Field[Any]) -> dict[str, Any]:
    """Return the keywords of ``add_argument`` for an option.

    Its choices are only shown, in the help text if it has a metavar and else as one. `CaptureOptions` checks them, in
    any case and with a hint.
    """
    flag = option.metadata["flag"]
    keywords = {"help": option.metadata["help"], **flag}
    if not flag:
        keywords["action"] = argparse.BooleanOptionalAction
    if choices := keywords.pop("choices", None):
        if "metavar" in keywords:
            keywords["help"] += f": {', '.join(choices)}"
        else:
            keywords["metavar"] = "|".join(choices)
    return keywords
