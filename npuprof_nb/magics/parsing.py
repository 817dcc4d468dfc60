"""The magics' flags. One parser for each gives its checks, its help text and its completions."""

from __future__ import annotations

import argparse
import inspect
import keyword
from collections.abc import Callable, Mapping
from dataclasses import asdict
from difflib import get_close_matches
from typing import Any, NoReturn, TypeVar

from npuprof_nb.api.flags import add_diff_flags
from npuprof_nb.capture.flags import add_capture_flags, add_doctor_flags, add_history_flags
from npuprof_nb.capture.launch.program import add_run_flags
from npuprof_nb.errors import OptionError
from npuprof_nb.live.flags import add_watch_flags
from npuprof_nb.magics.words import split_words
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import settings_of

Function = TypeVar("Function")


class _Parser(argparse.ArgumentParser):
    """The parser of one magic's line. It raises where argparse would exit."""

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
        """Raise an OptionError that points to the magic's help."""
        raise OptionError(f"{message}. {self.prog}? lists the flags.")


def _add_notebook_flags(parser: _Parser, *, with_schedule: bool = True, with_loop: bool) -> None:
    """Add the flags that the magics which capture have, and the commands lack."""
    group = parser.add_argument_group("Notebook")
    if with_schedule:
        group.add_argument(
            "--schedule", metavar="NAME", help="a variable that holds a Schedule or a panel; flags win over it"
        )
    if with_loop:
        group.add_argument(
            "--loop", action=argparse.BooleanOptionalAction, help="run the cell once for each scheduled step"
        )
    group.add_argument("-o", "--output", metavar="NAME", help="store the Profile in this variable")
    group.add_argument("--quiet", action="store_true", help="show neither the summary nor progress")


def _parsers() -> dict[str, _Parser]:
    """Return the parser of each magic, by the magic's name."""
    profile = _Parser("%%npu_profile")
    add_capture_flags(profile)
    _add_notebook_flags(profile, with_loop=True)

    memory = _Parser("%%npu_memory")
    add_history_flags(memory)
    _add_notebook_flags(memory, with_schedule=False, with_loop=False)
    for each in (profile, memory):
        each.add_argument("--no-config", action="store_true", help="ignore the defaults that %%config NpuProfile holds")

    run = _Parser("%npu_run")
    add_run_flags(run)
    _add_notebook_flags(run, with_loop=False)

    panel = _Parser("%npu_panel")
    panel.add_argument("--preset", metavar="PURPOSE", help="the settings to begin with, such as memory")
    panel.add_argument("-o", "--output", metavar="NAME", help="store the panel in this variable")

    doctor = _Parser("%npu_doctor")
    add_doctor_flags(doctor)

    diff = _Parser("%npu_diff")
    add_diff_flags(diff)
    diff.add_argument("-o", "--output", metavar="NAME", help="store the Diff of the first ranks in this variable")

    trial = _Parser("%%npu_try")
    trial.add_argument("name", metavar="NAME", help="what to call the variant; the first is the baseline")
    trial.add_argument("--reset", action="store_true", help="forget the earlier variants, and make this the baseline")
    trial.add_argument("--seconds", type=float, metavar="S", help="how long to time all variants (default 10)")
    trial.add_argument(
        "--state", metavar="NAMES", help="the variables to restore and compare (default: all models and optimizers)"
    )
    trial.add_argument("--profile", metavar="LEVEL", help="capture each variant at L0, L1 or L2, for e.diff(NAME)")
    trial.add_argument("-o", "--output", metavar="NAME", help="store the Experiment in this variable")

    watch = _Parser("%%npu_watch")
    add_watch_flags(watch)
    watch.add_argument("-o", "--output", metavar="NAME", help="store the watch in this variable (default w)")

    return {parser.prog: parser for parser in (profile, memory, run, panel, doctor, diff, trial, watch)}


PARSERS = _parsers()


def documented(parser: _Parser) -> Callable[[Function], Function]:
    """Return a decorator that adds the parser's flags to a magic's docstring."""

    def add_flags(function: Function) -> Function:
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{parser.format_help()}"
        return function

    return add_flags


def parse_line(magic: str, line: str, namespace: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return a magic's flags by name, and for ``%npu_run`` the words after ``--``. Variables are expanded in both."""
    words = split_words(line)
    texts = [word.text for word in words]
    program_words = []
    if magic == "%npu_run" and "--" in texts:
        cut = texts.index("--")
        program_words = words[cut + 1 :]
        words = words[:cut]
    given, unknown = PARSERS[magic].parse_known_args([word.as_flag(namespace) for word in words])
    if unknown:
        _refuse_unknown(magic, unknown)
    flags = vars(given)
    output = flags.get("output")
    if output is not None and (not output.isidentifier() or keyword.iskeyword(output)):
        raise OptionError(f"-o takes the name of a variable, such as p, not {output!r}. For a folder, use --dir.")
    return flags, [word.as_argument(namespace) for word in program_words]


def _refuse_unknown(magic: str, unknown: list[str]) -> NoReturn:
    """Raise for words that are no flags: with the magic's help if they ask for it, and else with a hint."""
    parser = PARSERS[magic]
    if "--help" in unknown or "-h" in unknown:
        raise OptionError(f"{magic} takes these flags.\n\n{parser.format_help()}")
    word = unknown[0]
    name = word.partition("=")[0]
    message = f"{word!r} is not a flag"
    if magic == "%%npu_memory" and name in PARSERS["%%npu_profile"].flags:
        message += " (for a profiler beside the history, use %%npu_profile --snapshot)"
    elif close := get_close_matches(name, parser.flags, n=1):
        message += f" (did you mean {close[0]}?)"
    elif magic == "%npu_run":
        message += " (put -- before the program)"
    parser.error(message)


def scheduled_by(name: str | None, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that ``--schedule NAME`` stands for. Those of a panel include ``loop`` and ``panel``."""
    if name is None:
        return {}
    value = namespace.get(name)
    if isinstance(value, Schedule):
        return asdict(value)
    from npuprof_nb.views.widgets.panel import Panel  # ipywidgets is slow to import.

    if isinstance(value, Panel):
        settings = settings_of(CaptureOptions(**value.options))
        return settings | {"loop": value.controls["loop"].value, "panel": True}
    found = "there is no such variable"
    if name in namespace:
        found = f"it holds a {type(value).__name__}"
    raise OptionError(f"--schedule takes the name of a Schedule or a panel, but for {name!r} {found}.")
