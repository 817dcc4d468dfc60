"""The entry point of the ``npuprof`` command. Each subcommand is a module of `npuprof_nb.commands`."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from npuprof_nb import __version__
from npuprof_nb.errors import NpuprofError, OptionError
from npuprof_nb.model.language import LANGUAGES, set_language
from npuprof_nb.support.stages import logging_to_stderr, stage

# The module of each subcommand, in the order of the help
_COMMANDS = {
    "summary": "summary",
    "what-if": "what_if",
    "report": "report",
    "diff": "diff",
    "compare": "compare",
    "cluster": "cluster",
    "parse": "parse",
    "run": "run",
    "watch": "watch",
    "try": "try_",
    "config": "config",
    "doctor": "doctor",
}
_VERBOSE_HELP = "log to stderr which files are chosen, and how long each stage takes"
_LANGUAGE_HELP = "the language of verdicts, findings and reports (default: NPUPROF_LANG, or en)"
# Exit statuses. The last three are what argparse and a shell would give.
_FAILED = 1
_BAD_ARGUMENTS = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``npuprof`` with these words, or those of the command line, and return its exit status."""
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(gc.freeze)  # Python would search all objects for garbage, several times, as it exits.
    try:
        try:
            return _run(_parse(list(argv)))
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except BrokenPipeError:
        _silence_closed_pipes()
        return _PIPE_CLOSED


def _silence_closed_pipes() -> None:
    """Send what is still to be written to a closed pipe nowhere, since Python would try it again as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: argparse.Namespace) -> int:
    """Run the chosen command, and turn the kit's errors into one line and an exit status."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal's encoding lacks
    try:
        with ExitStack() as stack:
            if arguments.verbose:
                stack.enter_context(logging_to_stderr())
            if arguments.lang:
                stack.callback(set_language, set_language(arguments.lang))
            with stage("The whole command"):
                return arguments.run(arguments) or 0
    except NpuprofError as error:
        print(f"npuprof: {error}", file=sys.stderr)
        if isinstance(error, OptionError):
            return _BAD_ARGUMENTS
        return _FAILED
    except MemoryError:
        print("npuprof: There is not enough memory. Free some, or capture fewer steps.", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse the words. A program after ``--`` is kept from argparse, which would drop a further ``--``."""
    subcommand = next((word for word in words if not word.startswith("-") and word not in LANGUAGES), None)
    parser = _parser(words)
    if subcommand == "watch" and "--" not in words:
        from npuprof_nb.commands import watch

        arguments, others = parser.parse_known_args(words)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}. {watch.WHERE_A_PROGRAM_GOES}")
        return arguments
    if subcommand not in ("run", "try", "watch") or "--" not in words:
        return parser.parse_args(words)
    cut = words.index("--")
    arguments = parser.parse_args(words[:cut])
    arguments.command = words[cut + 1 :] or arguments.command
    return arguments


def _parser(words: list[str]) -> argparse.ArgumentParser:
    """Return the parser. If the words begin with a subcommand it knows only that, and imports no other."""
    modules = list(_COMMANDS.values())
    if words and words[0] in _COMMANDS:
        modules = [_COMMANDS[words[0]]]
    parser = argparse.ArgumentParser(
        prog="npuprof", description="Capture and read profiles of PyTorch on Ascend NPUs and GPUs."
    )
    parser.add_argument("--version", action="version", version=f"npuprof {__version__}")
    parser.add_argument("-v", "--verbose", action="store_true", help=_VERBOSE_HELP)
    parser.add_argument("--lang", choices=LANGUAGES, help=_LANGUAGE_HELP)
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in modules:
        command = import_module(f"npuprof_nb.commands.{module}")
        subparser = command.add_parser(subcommands)
        subparser.add_argument("--json", action="store_true", help="print JSON instead of text")
        # Without defaults of their own, these leave the same flags before the subcommand as they are.
        subparser.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE_HELP)
        subparser.add_argument("--lang", choices=LANGUAGES, default=argparse.SUPPRESS, help=_LANGUAGE_HELP)
        subparser.set_defaults(run=command.run)
    return parser
