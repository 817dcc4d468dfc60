"""``npuprof doctor``: whether a capture would work on this machine."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from npuprof_nb.capture.flags import add_doctor_flags
from npuprof_nb.commands.shared import print_json


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``doctor`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("doctor", help="check that a capture would work here")
    add_doctor_flags(parser)
    return parser


def run(arguments: argparse.Namespace) -> int:
    """Print the checks, and return 1 if any failed."""
    from npuprof_nb.capture.doctor import examine

    checkup = examine(arguments.device, arguments.dir)
    if arguments.json:
        print_json(asdict(checkup) | {"ok": checkup.ok})
    else:
        print(checkup)
    if checkup.ok:
        return 0
    return 1
