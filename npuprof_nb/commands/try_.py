"""``npuprof try``: which of several settings makes an unmodified program's steps faster."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.launch.environment import users_variables
from npuprof_nb.capture.launch.preflight import require_runnable
from npuprof_nb.capture.launch.process import shell_status
from npuprof_nb.commands.shared import print_json
from npuprof_nb.errors import CaptureError
from npuprof_nb.experiments.programs.launch import launch
from npuprof_nb.experiments.programs.plan import FEWEST_ROUNDS, STEP_KINDS, Plan
from npuprof_nb.experiments.programs.settings import MOST_SETTINGS, UNSET, Grid, Setting, parse_grid
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.support.output import REPORT_SUFFIXES, require_writable, target_path
from npuprof_nb.support.progress import tell
from npuprof_nb.support.stages import stage

if TYPE_CHECKING:
    from npuprof_nb.experiments.programs.handover import Request, Timing
    from npuprof_nb.experiments.programs.rounds import Rounds

_DESCRIPTION = (
    f"Launch a program with each combination of the values (at most {MOST_SETTINGS}), time its steps, and stop it. The "
    f"first values are the baseline. The value `{UNSET}` removes the variable, or the word that holds the placeholder. "
    "A comma within a value is written \\, in quotes."
)
# Fewer rounds give no interval.
_ROUNDS_TO_SHOW = 2


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``try`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser(
        "try",
        help="time an unmodified program's steps under several settings",
        usage="npuprof try [--env NAME=A,B] [--arg NAME=A,B] [flags] -- COMMAND...",
        description=_DESCRIPTION,
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="the program and its arguments, after --")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the report to this .html or .md file")

    def add_setting(flag: str, metavar: str, text: str) -> None:
        settings.add_argument(flag, action="append", default=[], metavar=metavar, help=text)

    settings = parser.add_argument_group("Settings, each of which may be repeated")
    add_setting("--env", "NAME=A,B", "the values of an environment variable")
    add_setting("--arg", "NAME=A,B", "the values that take the place of {NAME} in the command")
    add_setting("--per", "NAME", "compare throughput, since NAME's value is the work of a step, as a batch size is")

    def add_budget(flag: str, kind: type, metavar: str, text: str) -> None:
        budget.add_argument(flag, type=kind, default=getattr(Plan, flag.lstrip("-")), metavar=metavar, help=text)

    budget = parser.add_argument_group("Budget")
    add_budget(
        "--rounds", int, "N", f"launch each setting at least N times, from {FEWEST_ROUNDS} (default %(default)s)"
    )
    add_budget("--seconds", float, "S", "add rounds to tighten the intervals, until this time (default %(default)s)")
    add_budget("--warmup", int, "N", "the steps that each launch skips (default %(default)s)")
    add_budget("--steps", int, "N", "the steps that each launch times (default: about 2 seconds' worth, and 5 or more)")
    add_budget("--step", str, "|".join(STEP_KINDS), "what ends a step, as for `npuprof run` (default %(default)s)")
    add_budget("--timeout", float, "S", "give a launch up after this long without a step (default %(default)s)")
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Time the settings, print the result, and write the report if one is asked for.

    After an interrupt, the rounds that were completed are shown before the interrupt takes its course.
    """
    grid = parse_grid(arguments.env, arguments.arg, arguments.per, arguments.command)
    plan = Plan(**{field.name: getattr(arguments, field.name) for field in fields(Plan)})
    if arguments.output:
        require_writable(target_path(arguments.output, *REPORT_SUFFIXES))
    rounds = _run_rounds(grid, plan)
    if not rounds.was_interrupted or len(rounds.series[0].launches) >= _ROUNDS_TO_SHOW:
        _show(rounds, grid, plan, arguments)
    else:
        tell(f"Interrupted before {_ROUNDS_TO_SHOW} whole rounds, so there is no result. The program was stopped.")
    if rounds.was_interrupted:
        raise KeyboardInterrupt


def _run_rounds(grid: Grid, plan: Plan) -> Rounds:
    if os.name != "posix":
        raise CaptureError("npuprof try cannot stop a program on this system. Run it on Linux.")
    inherited = users_variables({}, tuning=False)
    for setting in grid.settings:
        require_runnable(setting.command, setting.environment(inherited))

    from npuprof_nb.experiments.programs.rounds import Rounds  # It imports pandas, which --help does without.

    def launch_setting(setting: Setting, request: Request) -> list[Timing]:
        with stage("Launching %s", setting.name):
            return launch(setting.command, setting.environment(inherited), request, plan.timeout)

    rounds = Rounds(grid.settings, plan, launch_setting)
    with _exiting_on(signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        rounds.run()
    return rounds


@contextmanager
def _exiting_on(*signals: signal.Signals) -> Iterator[None]:
    """Have signals that would end this process at once raise SystemExit, so that the program is stopped first."""
    with ExitStack() as handlers:
        for number in signals:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(shell_status(-received)))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _show(rounds: Rounds, grid: Grid, plan: Plan, arguments: argparse.Namespace) -> None:
    from npuprof_nb.api.experiment import Experiment
    from npuprof_nb.experiments.programs.results import measurements

    measured = measurements(rounds.series, grid, plan)
    if rounds.was_interrupted:
        text = tr(
            "It was interrupted after {rounds} rounds, so the intervals may be wide.",
            rounds=len(rounds.series[0].launches),
        )
        measured = replace(measured, notes=[Note("rounds_interrupted", text), *measured.notes])
    experiment = Experiment(measured)
    if arguments.json:
        print_json(experiment.to_dict())
    else:
        print(experiment)
    if arguments.output:
        stream = sys.stderr if arguments.json else sys.stdout  # stdout is kept for the JSON.
        print(f"\nWrote {experiment.report(arguments.output)}", file=stream)
