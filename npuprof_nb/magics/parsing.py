"""The magics' flags. One parser for each gives its checks, its help text and its completions."""

from __future__ import annotations

import argparse
import inspect
import keyword
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn, TypeVar

from IPython.utils.text import DollarFormatter

from npuprof_nb.api.flags import add_diff_flags
from npuprof_nb.capture.flags import add_capture_flags, add_doctor_flags
from npuprof_nb.capture.launch.program import add_run_flags
from npuprof_nb.errors import OptionError
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import settings_of

Function = TypeVar("Function")


class _Parser(argparse.ArgumentParser):
    def __init__(self, magic: str) -> None:
        super().__init__(
            magic,
            usage=argparse.SUPPRESS,
            add_help=False,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100, max_help_position=32),
        )

    @property
    def flags(self) -> dict[str, bool]:
        """Each flag, and whether it takes a value."""
        return {flag: action.nargs != 0 for action in self._actions for flag in action.option_strings}

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. {self.prog}? lists the flags.")


def _parsers() -> dict[str, _Parser]:
    parsers = profile, run, panel, doctor, diff = [
        _Parser(name) for name in ("%%npu_profile", "%npu_run", "%npu_panel", "%npu_doctor", "%npu_diff")
    ]
    add_capture_flags(profile)
    add_run_flags(run)
    add_doctor_flags(doctor)
    add_diff_flags(diff)
    diff.add_argument("-o", "--output", metavar="NAME", help="store the Diff of the first ranks in this variable")
    for parser in (profile, run):
        group = parser.add_argument_group("Notebook")
        group.add_argument(
            "--schedule", metavar="NAME", help="a variable that holds a Schedule or a panel; flags win over it"
        )
        if parser is profile:
            group.add_argument(
                "--loop", action=argparse.BooleanOptionalAction, help="run the cell once for each scheduled step"
            )
        group.add_argument("-o", "--output", metavar="NAME", help="store the Profile in this variable")
        group.add_argument("--quiet", action="store_true", help="show neither the summary nor progress")
    panel.add_argument("--preset", metavar="PURPOSE", help="the settings to begin with, such as memory")
    panel.add_argument("-o", "--output", metavar="NAME", help="store the panel in this variable")
    return {parser.prog: parser for parser in parsers}


PARSERS = _parsers()


def documented(parser: _Parser) -> Callable[[Function], Function]:
    def add_flags(function: Function) -> Function:
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{parser.format_help()}"
        return function

    return add_flags


def parse_line(magic: str, line: str, namespace: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The flags by name, and the words after ``--``."""
    parser = PARSERS[magic]
    try:
        words = list(takewhile(lambda word: not word.startswith("#"), _split(line)))
    except ValueError as error:
        raise OptionError(f"The flags cannot be split: {error}.") from error
    cut = words.index("--") if "--" in words and magic == "%npu_run" else len(words)
    given, unknown = parser.parse_known_args([_expand(word, namespace) for word in words[:cut]])
    if {"--help", "-h"} & set(unknown):
        raise OptionError(f"{magic} takes these flags.\n\n{parser.format_help()}")
    if unknown:
        close = get_close_matches(unknown[0].partition("=")[0], parser.flags, n=1)
        hint = f" (did you mean {close[0]}?)" if close else " (put -- before the program)" * (magic == "%npu_run")
        parser.error(f"{unknown[0]!r} is not a flag{hint}")
    output = getattr(given, "output", None)
    if output is not None and (not output.isidentifier() or keyword.iskeyword(output)):
        raise OptionError(f"-o takes the name of a variable, such as p, not {output!r}. For a folder, use --dir.")
    return vars(given), [_expand_if_possible(word, namespace) for word in words[cut + 1 :]]


def scheduled_by(name: str | None, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that ``--schedule NAME`` stands for."""
    if name is None:
        return {}
    value = namespace.get(name)
    if isinstance(value, Schedule):
        return asdict(value)
    from npuprof_nb.views.widgets.panel import Panel  # ipywidgets is slow to import.

    if isinstance(value, Panel):
        return settings_of(CaptureOptions(**value.options)) | {"loop": value.controls["loop"].value, "panel": True}
    found = f"it holds a {type(value).__name__}" if name in namespace else "there is no such variable"
    raise OptionError(f"--schedule takes the name of a Schedule or a panel, but for {name!r} {found}.")


def _expand_if_possible(word: str, namespace: Mapping[str, Any]) -> str:
    """As after ``!``, a program's argument keeps braces that are no expression, such as those of JSON."""
    try:
        return _expand(word, namespace) if re.fullmatch(r"[^{}]*(\{[\w.\[\]]+\}[^{}]*)*", word) else word
    except OptionError:
        return word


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
