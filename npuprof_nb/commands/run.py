"""``npuprof run``: a profile of an unmodified program."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from npuprof_nb.capture.launch import program
from npuprof_nb.capture.results import summary_of
from npuprof_nb.commands.shared import print_json


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``run`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser(
        "run", help="profile an unmodified program", usage="npuprof run [flags] -- COMMAND...", allow_abbrev=False
    )
    program.add_run_flags(parser)
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="the program and its arguments, after --")
    return parser


def run(arguments: argparse.Namespace) -> int:
    """Run the program, and return its exit status, or 1 if it succeeded but gave no profile.

    After an interrupt, what was recorded is shown before the interrupt takes its course.
    """
    launch = program.Launch.from_flags(vars(arguments), arguments.command)
    if arguments.json:
        result = program.run(launch, sys.stderr)  # stdout is kept for the JSON.
        summary = None
        if result.profile:
            summary = result.profile.to_dict()
        print_json({"status": result.ending.status, "folder": str(result.folder), "summary": summary})
    else:
        result = program.run(launch, sys.stdout)
        if result.profile:
            shown = summary_of(result.profile, memory_only=launch.history_only or result.ran_out_of_memory)
            print(f"\n{shown}\n\nThe capture is in {result.folder}")
    if result.problem:
        print(f"npuprof: {result.problem}", file=sys.stderr)
    if result.ending.was_interrupted:
        raise KeyboardInterrupt
    if result.ending.status == 0 and result.profile is None:
        return 1
    return result.ending.status
