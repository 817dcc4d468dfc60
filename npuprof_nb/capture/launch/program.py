"""Profiling a program in processes of its own: ``npuprof run`` and ``%npu_run``."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.flags import add_capture_flags
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.launch.environment import TUNING, parse_assignments, users_variables, with_the_kit
from npuprof_nb.capture.launch.gathering import load_workers
from npuprof_nb.capture.launch.outside_tools import OUTSIDE_TOOLS, OutsideTool, run_wrapped
from npuprof_nb.capture.launch.preflight import require_command, require_runnable
from npuprof_nb.capture.launch.process import Ending, run_streaming
from npuprof_nb.capture.launch.reports import Report, take_reports
from npuprof_nb.capture.results import load_lowest_rank
from npuprof_nb.errors import NpuprofError, OptionError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import HISTORY_OPTIONS, CaptureOptions, flag_name
from npuprof_nb.model.settings import SCHEDULE_HELP, SETTINGS, options_from, settings_of
from npuprof_nb.readers.record import RunRecord, write_run_record
from npuprof_nb.support.progress import tell
from npuprof_nb.support.stages import stage

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# torch's own profiler runs inside the program. The other tools are commands that wrap it.
_TORCH_TOOL = "torch"
TOOLS = (_TORCH_TOOL, *OUTSIDE_TOOLS)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of ``npuprof run`` and ``%npu_run``."""
    add_capture_flags(parser)
    program = parser.add_argument_group("Program")
    program.add_argument(
        "--tool",
        default=_TORCH_TOOL,
        metavar="|".join(TOOLS),
        help="the profiler: torch's own (the default), or a command that wraps the program",
    )
    program.add_argument(
        "--env", action="append", default=[], metavar="NAME=VALUE", help="set a variable for the program"
    )
    tuning = " and ".join(f"{name}={value}" for name, value in TUNING.items())
    program.add_argument("--tuning", action="store_true", help=f"set {tuning} where they are unset")
    program.add_argument("--no-tuning", action="store_true", help="set neither (the default)")


@dataclass(frozen=True)
class Launch:
    """A checked request to run a program.

    Attributes
    ----------
    tool
        The command that wraps the program, or None for torch's own profiler.
    notes
        What the profile must say of settings that the tool cannot follow.
    history_only
        Whether a snapshot is asked for, and nothing of a profiler.
    """

    command: list[str]
    options: CaptureOptions
    tool: OutsideTool | None = None
    variables: dict[str, str] = field(default_factory=dict)
    tuning: bool = False
    notes: list[Note] = field(default_factory=list)
    history_only: bool = False

    @classmethod
    def from_flags(
        cls,
        flags: Mapping[str, Any],
        command: list[str],
        *,
        planned: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> Launch:
        """Check the parsed flags. They win over the `planned` settings of ``--schedule``, and those over `defaults`.

        What an outside tool cannot follow is refused. Only a default, which was not set for this run, is noted instead.
        """
        if not command:
            raise OptionError("Give the program after --, as in: --level L1 --skip-first 20 -- python train.py")
        if flags["tuning"] and flags["no_tuning"]:
            raise OptionError("--tuning and --no-tuning contradict each other. Drop one of them.")
        variables = parse_assignments(flags["env"])
        tool = OUTSIDE_TOOLS.get(choose("tool", flags["tool"], TOOLS))
        defaults = defaults or {}
        notes = []
        if tool:
            notes = _notes_on_defaults(tool, defaults)
            defaults = {name: value for name, value in defaults.items() if name in tool.settings}
        options = options_from(defaults, planned or {}, flags)
        if options.step == "manual":
            raise OptionError("An unmodified program has no prof.step(), so --step manual would never step.")
        if options.backend != "auto" and BACKENDS[options.backend].framework != "torch":
            raise OptionError("This captures only torch. In a MindSpore script, use npuprof_nb.record or its callback.")
        if tool:
            _refuse_what_cannot_be_followed(tool, options)
            notes += tool.notes(options)
        history_only = options.snapshot and not any(map(_asks_for_a_profiler, (defaults, planned or {}, flags)))
        return cls(command, options, tool, variables, flags["tuning"], notes, history_only)


def _asks_for_a_profiler(settings: Mapping[str, Any]) -> bool:
    return any(settings.get(name) is not None for name in SETTINGS if name not in ("snapshot", *HISTORY_OPTIONS))


def _refuse_what_cannot_be_followed(tool: OutsideTool, options: CaptureOptions) -> None:
    if others := sorted(settings_of(options).keys() - tool.settings):
        what = flag_name(others[0])
        if others[0] in SCHEDULE_HELP:
            what += ", or any other part of a schedule"
        raise OptionError(
            f"{tool.name} records the whole program in its own way, and cannot follow {what}. Drop that, or --tool."
        )


def _notes_on_defaults(tool: OutsideTool, defaults: Mapping[str, Any]) -> list[Note]:
    """Return a note on the settings of ``%config`` that the tool cannot follow, if there are any."""
    others = sorted(defaults.keys() - tool.settings)
    if not others:
        return []
    text = tr(
        "{tool} recorded the whole program in its own way, with no schedule. "
        "It cannot follow what %config sets for {settings}.",
        tool=tool.name,
        settings=listed(others),
    )
    return [Note("setting_not_followed", text)]


@dataclass(frozen=True)
class RunResult:
    """How the program ended, and the Profile of its lowest rank or else why there is none."""

    ending: Ending
    folder: Path
    profile: Profile | None = None
    problem: str = ""
    ran_out_of_memory: bool = False


def run(launch: Launch, output: IO[str], *, in_notebook: bool = False, progress: bool = True) -> RunResult:
    """Run the program under its profiler, copy what it prints to `output`, and load what was recorded.

    An interrupt ends the program, and is then told by the result. One that comes while loading is raised.
    """
    variables = users_variables(launch.variables, tuning=launch.tuning)
    require_runnable(launch.command, variables)
    if launch.tool:
        require_command(launch.tool.name, variables)
    folder = fresh_folder(launch.options.dir, launch.options.name)
    try:
        with stage("Running the program"):
            ending = _run_program(launch, folder, variables, output, in_notebook=in_notebook)
        reports = take_reports(folder)
        ran_out_of_memory = any(report.ran_out_of_memory for report in reports)
        try:
            profile = _load(launch, folder, reports, progress=progress)
            return RunResult(ending, folder, profile, ran_out_of_memory=ran_out_of_memory)
        except NpuprofError as error:
            return RunResult(ending, folder, problem=str(error))
    except KeyboardInterrupt:
        if any(folder.iterdir()):
            tell(f"Interrupted before the capture was read. Its files are in {folder}, and may need `npuprof parse`.")
        raise
    finally:
        with suppress(OSError):  # The folder stays if anything is in it.
            folder.rmdir()


def _run_program(
    launch: Launch, folder: Path, variables: dict[str, str], output: IO[str], *, in_notebook: bool
) -> Ending:
    tool = launch.tool
    options = replace(launch.options, dir=folder, ranks=launch.options.ranks or "all")
    marks = {"marks_only": tool is not None, "marks_operators": tool is not None and tool.marks_operators}
    if tool is None or options.modules:
        variables = with_the_kit(variables, settings_of(options) | marks | {"history_only": launch.history_only})
    if tool is None:
        return run_streaming(launch.command, variables, output, in_notebook=in_notebook)
    wrapper = [tool.name, *tool.arguments(options, folder)]
    return run_wrapped(wrapper, launch.command, variables, output, in_notebook=in_notebook)


def _load(launch: Launch, folder: Path, reports: list[Report], *, progress: bool) -> Profile:
    """Return the Profile to show. Beside an outside tool's files, first store what those do not say."""
    if launch.tool is None:
        return load_workers(folder, reports, progress=progress)
    problems = dict.fromkeys(report.problem for report in reports)
    unmarked = [
        Note("setting_not_followed", tr("Modules were not marked. {problem}", problem=problem)) for problem in problems
    ]
    if any(folder.iterdir()):
        level = None
        if "level" in launch.tool.settings:
            level = launch.options.level
        write_run_record(folder, RunRecord.of(launch.options.name, level, launch.notes + unmarked))
    return load_lowest_rank(folder, parse=False, progress=progress)
