"""The flags of ``%%npu_profile``. One parser gives the checks, the help text and the completions."""

from __future__ import annotations

import argparse
import keyword
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn

from IPython.utils.text import DollarFormatter

from npuprof_nb.errors import OptionError
from npuprof_nb.options import BACKENDS, DEFAULT_DIR, DEFAULT_LEVEL, LEVELS, CaptureOptions, Schedule

CHOICES = {"--level": list(LEVELS), "--backend": list(BACKENDS)}
_SCHEDULE_HELP = {
    "skip_first": "steps to skip once, at the start",
    "wait": "steps to skip before each window",
    "warmup": "steps before each window in which the profiler runs but keeps nothing",
    "active": "steps to record in each window",
    "repeat": "number of windows; 0 goes on until the loop ends",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. %%npu_profile? lists the flags.")


def _build_parser() -> _Parser:
    parser = _Parser(
        usage=argparse.SUPPRESS,
        add_help=False,
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100, max_help_position=32),
    )
    capture = parser.add_argument_group("Capture")
    capture.add_argument(
        "--level",
        default=DEFAULT_LEVEL,
        metavar="|".join(LEVELS),
        help="L0 (the default) records the device only; L1 adds host operators, shapes and counters; "
        "L2 adds call stacks and memory",
    )
    capture.add_argument(
        "--backend",
        default="auto",
        metavar="|".join(BACKENDS),
        help="auto (the default) takes the first that is present",
    )
    capture.add_argument(
        "--dir",
        default=DEFAULT_DIR,
        metavar="PATH",
        help=f"where each capture gets a fresh folder (default {DEFAULT_DIR})",
    )
    schedule = parser.add_argument_group("Schedule", "With none of these flags, the whole cell is recorded.")
    for field in fields(Schedule):
        flag = "--" + field.name.replace("_", "-")
        schedule.add_argument(
            flag, type=int, metavar="N", help=f"{_SCHEDULE_HELP[field.name]} (default {field.default})"
        )
    result = parser.add_argument_group("Result")
    result.add_argument("-o", "--output", metavar="NAME", help="store the Profile in this variable")
    result.add_argument("--quiet", action="store_true", help="show neither the summary nor progress")
    return parser


PARSER = _build_parser()
FLAGS = [flag for action in PARSER._actions for flag in action.option_strings]


@dataclass(frozen=True)
class Request:
    options: CaptureOptions
    output: str | None
    quiet: bool


def parse_flags(line: str, namespace: Mapping[str, Any]) -> Request:
    try:
        words = list(takewhile(lambda word: not word.startswith("#"), _split(line)))
    except ValueError as error:
        raise OptionError(f"The flags cannot be split: {error}.") from error
    given, unknown = PARSER.parse_known_args([_expand(word, namespace) for word in words])
    if {"--help", "-h"} & set(unknown):
        raise OptionError(f"%%npu_profile takes these flags.\n\n{PARSER.format_help()}")
    if unknown:
        close = get_close_matches(unknown[0].partition("=")[0], FLAGS, n=1)
        PARSER.error(f"{unknown[0]!r} is not a flag" + (f" (did you mean {close[0]}?)" if close else ""))
    if given.output is not None and (not given.output.isidentifier() or keyword.iskeyword(given.output)):
        raise OptionError(f"-o takes the name of a variable, such as p, not {given.output!r}. For a folder, use --dir.")
    numbers = {name: value for name in _SCHEDULE_HELP if (value := getattr(given, name)) is not None}
    options = CaptureOptions(given.level, Schedule(**numbers) if numbers else None, given.dir, given.backend)
    return Request(options, given.output, given.quiet)


def _split(line: str) -> shlex.shlex:
    """Words as a shell splits them, one at a time, so that a quote in a trailing comment does no harm."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""
    return lexer


def _expand(word: str, namespace: Mapping[str, Any]) -> str:
    """Expand ``{expression}`` and ``$name`` within one word, so that a value may hold spaces."""
    try:
        return DollarFormatter().vformat(word, (), {**os.environ, **namespace})
    except Exception as error:
        raise OptionError(f"{word!r} cannot be expanded: {error}. For a literal brace or $, write it twice.") from error
