"""``npuprof watch``: watch an unmodified program, or follow the logs of a run."""

from __future__ import annotations

import argparse
import shutil
import sys
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

import npuprof_nb
from npuprof_nb.capture.launch.environment import parse_assignments
from npuprof_nb.commands.shared import print_json
from npuprof_nb.errors import OptionError
from npuprof_nb.live.flags import add_watch_flags, options_from_flags
from npuprof_nb.live.launch import watch_program
from npuprof_nb.model.options import flag_name
from npuprof_nb.model.watch_options import WatchOptions
from npuprof_nb.model.watching import LOG_SUFFIX
from npuprof_nb.support.output import REPORT_SUFFIXES, target_path
from npuprof_nb.support.progress import tell

WHERE_A_PROGRAM_GOES = "A program goes after --, as in: npuprof watch -- python train.py"
_USAGE = "npuprof watch [flags] -- COMMAND...\n       npuprof watch DIR [--once] [--run N] [-o FILE]"
# The flags of each form, by their names in the parsed arguments. One that is not given is None.
_PROGRAM_FLAGS = {name: flag_name(name) for name in (*(field.name for field in fields(WatchOptions)), "env")}
_FOLDER_FLAGS = {"once": "--once", "run_number": "--run", "output": "-o"}
_WAITING_S = 0.2


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``watch`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser(
        "watch", help="time every step of an unmodified program, or follow a run", usage=_USAGE, allow_abbrev=False
    )
    add_watch_flags(parser)
    program = parser.add_argument_group("Program")
    program.add_argument("--env", action="append", metavar="NAME=VALUE", help="set a variable for the program")
    logs = parser.add_argument_group("Following a run")
    logs.add_argument("path", nargs="?", metavar="DIR", help="the folder of a run's logs, or a folder above it")
    logs.add_argument("--once", action="store_true", default=None, help="print the present state, as --json and -o do")
    logs.add_argument("--run", type=int, dest="run_number", metavar="N", help="which of its runs (default: the newest)")
    logs.add_argument("-o", "--output", metavar="FILE", help="also write the report to this .html or .md file")
    parser.set_defaults(command=[])
    return parser


def run(arguments: argparse.Namespace) -> int:
    """Watch the program and return its exit status, or show the run in a folder."""
    if arguments.command and arguments.path is not None:
        raise OptionError(f"Give a folder or a program, not both. To log there, write --dir {arguments.path}.")
    if arguments.command:
        _refuse(arguments, _FOLDER_FLAGS, "applies to `npuprof watch DIR`, and not to a program. Drop it.")
        return _watch_program(arguments)
    if arguments.path is None:
        raise OptionError(f"Give the folder of a run's logs, or a program. {WHERE_A_PROGRAM_GOES}")
    if _is_a_program(arguments.path):
        raise OptionError(f"{arguments.path} is no folder of logs. {WHERE_A_PROGRAM_GOES}")
    _refuse(arguments, _PROGRAM_FLAGS, "applies to `npuprof watch -- COMMAND`, and not to a folder of logs. Drop it.")
    _show_folder(arguments)
    return 0


def _refuse(arguments: argparse.Namespace, flags: dict[str, str], why: str) -> None:
    for name, flag in flags.items():
        if getattr(arguments, name) is not None:
            raise OptionError(f"{flag} {why}")


def _is_a_program(word: str) -> bool:
    if Path(word).is_dir() or word.endswith(LOG_SUFFIX):
        return False
    return word.endswith((".py", ".sh")) or shutil.which(word) is not None


def _watch_program(arguments: argparse.Namespace) -> int:
    """Run the program, and print its run. After an interrupt, that is shown before the interrupt takes its course."""
    variables = parse_assignments(arguments.env or [])
    output = sys.stderr if arguments.json else sys.stdout  # stdout is kept for the JSON.
    result = watch_program(arguments.command, options_from_flags(arguments), variables, output)
    if arguments.json:
        summary = result.run.to_dict() if result.run else None
        print_json({"status": result.ending.status, "folder": str(result.folder), "summary": summary})
    elif result.run:
        print(f"\n{result.run}")
    if result.problem:
        print(f"npuprof: {result.problem}", file=sys.stderr)
    if result.ending.was_interrupted:
        raise KeyboardInterrupt
    return result.ending.status


def _show_folder(arguments: argparse.Namespace) -> None:
    """Follow a run until it ends, or print its present state and write the report if one is asked for."""
    if arguments.output is not None:
        target_path(arguments.output, *REPORT_SUFFIXES)  # A bad name is refused before the logs are read.
    follows = not (arguments.once or arguments.json or arguments.output)
    if follows:
        _await_first_log(Path(arguments.path))
    watched = npuprof_nb.load_watch(arguments.path, run=-1 if arguments.run_number is None else arguments.run_number)
    if follows:
        watched.follow()
    elif arguments.json:
        print_json(watched.to_dict())
    else:
        print(watched)
    if arguments.output:
        file = watched.report(arguments.output)
        print(f"\nWrote {file}", file=sys.stderr if arguments.json else sys.stdout)


def _await_first_log(folder: Path) -> None:
    """Wait while a folder has nothing in it, as it has from a program's launch until its first work."""
    if _is_empty_folder(folder):
        tell(f"{folder} has no log yet. Waiting for the program's first work. Ctrl-C ends the wait.")
    while _is_empty_folder(folder):
        time.sleep(_WAITING_S)


def _is_empty_folder(folder: Path) -> bool:
    """Return whether a folder holds nothing, or only logs that have just been made and have no line yet."""
    try:
        return all(entry.suffix == LOG_SUFFIX and not entry.stat().st_size for entry in folder.iterdir())
    except OSError:
        return False
