"""The flags of the commands and magics that capture."""

from __future__ import annotations

import argparse
from dataclasses import fields

from npuprof_nb.model.options import DEFAULT_DIR, FLAG_FIELDS, flag_name
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import SCHEDULE_HELP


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


def add_doctor_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="npu:0", help="npu:N, cuda:N or cpu (default npu:0)")
    parser.add_argument("--dir", metavar="PATH", help=f"where captures will go (default {DEFAULT_DIR})")
