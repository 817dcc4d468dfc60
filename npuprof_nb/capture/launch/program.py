"""Profiling a program in processes of its own: ``npuprof run`` and ``%npu_run``."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from npuprof_nb.capture.flags import add_capture_flags
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.launch.process import run_streaming
from npuprof_nb.errors import CaptureError, NpuprofError, OptionError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.options import CaptureOptions, flag_name
from npuprof_nb.model.settings import options_from, settings_of
from npuprof_nb.support.progress import tell
from npuprof_nb.support.stages import stage

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# The environment variable that passes the settings to the program's processes, as JSON.
SETTINGS_VARIABLE = "NPUPROF_RUN"
# Where a process, named by its id, leaves the reason why it recorded nothing.
PROBLEM_FILE = "problem-{}.txt"
TUNING = {"TASK_QUEUE_ENABLE": "2", "CPU_AFFINITY_CONF": "1"}
# torch's own profiler runs inside the program. The other tools are commands that wrap it.
TORCH_TOOL = "torch"
# The settings that each outside tool can follow.
_FOLLOWED_SETTINGS = {"msprof": {"dir", "modules", "metrics", "level", "l2_cache"}, "nsys": {"dir", "modules"}}
TOOLS = (TORCH_TOOL, *_FOLLOWED_SETTINGS)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of ``npuprof run`` and ``%npu_run``."""
    add_capture_flags(parser)
    program = parser.add_argument_group("Program")
    program.add_argument(
        "--tool",
        default=TORCH_TOOL,
        metavar="|".join(TOOLS),
        help="the profiler: torch's own (the default), or a command that wraps the program",
    )
    program.add_argument(
        "--env", action="append", default=[], metavar="NAME=VALUE", help="set a variable for the program"
    )
    tuning = " and ".join(f"{name}={value}" for name, value in TUNING.items())
    program.add_argument("--no-tuning", action="store_true", help=f"do not set {tuning} where they are unset")


@dataclass(frozen=True)
class Launch:
    """A checked request to run a program."""

    command: list[str]
    options: CaptureOptions
    tool: str = TORCH_TOOL
    variables: dict[str, str] = field(default_factory=dict)
    tuning: bool = True

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], command: list[str], *defaults: Mapping[str, Any]) -> Launch:
        """Check the parsed flags. `defaults` are settings that flags win over, and that outside tools ignore."""
        if not command:
            raise OptionError("Give the program after --, as in: --level L1 --skip-first 20 -- python train.py")
        variables = _parse_assignments(flags["env"])
        tool = choose("tool", flags["tool"], TOOLS)
        if tool != TORCH_TOOL:
            defaults = ()
        options = options_from(*defaults, flags)
        _refuse_what_cannot_be_followed(tool, options)
        return cls(command, options, tool, variables, tuning=not flags["no_tuning"])


def _parse_assignments(assignments: list[str]) -> dict[str, str]:
    """Return the variables that the values of ``--env`` set."""
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise OptionError(f"--env takes NAME=VALUE, not {assignment!r}.")
        variables[name] = value
    return variables


def _refuse_what_cannot_be_followed(tool: str, options: CaptureOptions) -> None:
    if options.step == "manual":
        raise OptionError("An unmodified program has no prof.step(), so --step manual would never step.")
    if tool == TORCH_TOOL:
        return
    if others := sorted(settings_of(options).keys() - _FOLLOWED_SETTINGS[tool]):
        raise OptionError(f"{tool} records the whole program in its own way, and cannot follow {flag_name(others[0])}.")


@dataclass(frozen=True)
class RunResult:
    """The program's exit status, and the Profile of its lowest rank or else why there is none."""

    status: int
    folder: Path
    profile: Profile | None = None
    problem: str = ""


def run(launch: Launch, output: IO[str], *, progress: bool = True) -> RunResult:
    """Run the program under its profiler, copy what it prints to `output`, and load what was recorded."""
    search_path = launch.variables.get("PATH")
    _require_command(launch.command[0], search_path)
    if launch.tool != TORCH_TOOL:
        _require_command(launch.tool, search_path)
    folder = fresh_folder(launch.options.dir, launch.options.name)
    try:
        with stage("Running the program"):
            status = run_streaming(_command(launch, folder), _environment(launch, folder), output)
    except KeyboardInterrupt:
        tell(f"Interrupted. What was recorded is kept in {folder}.")
        raise
    try:
        return RunResult(status, folder, _load_result(launch, folder, progress))
    except NpuprofError as error:
        with suppress(OSError):  # The folder stays if anything is in it.
            folder.rmdir()
        return RunResult(status, folder, problem=str(error))


def _require_command(name: str, search_path: str | None) -> None:
    if shutil.which(name, path=search_path):
        return
    remedy = "Install it, or mend PATH."
    if name.endswith(".py"):
        remedy = "Write `python` before a script."
    raise CaptureError(f"The command {name} was not found, or is not executable. {remedy}")


def _command(launch: Launch, folder: Path) -> list[str]:
    """Return the program's command, wrapped in that of the outside tool if there is one."""
    if launch.tool == "nsys":
        flags = ["--trace=cuda,nvtx", "--export=sqlite", f"--output={folder / 'report'}"]
        return ["nsys", "profile", *flags, *launch.command]
    if launch.tool == "msprof":
        return ["msprof", *_msprof_flags(launch.options, folder), *launch.command]
    return launch.command


def _msprof_flags(options: CaptureOptions, folder: Path) -> list[str]:
    flags = [f"--output={folder}"]
    if options.metrics:
        flags.append(f"--aic-metrics={options.metrics}")
    if options.modules:
        flags.append("--msproftx=on")
    if options.l2_cache:
        flags.append("--l2=on")
    return flags


def _environment(launch: Launch, folder: Path) -> dict[str, str]:
    """Return the program's environment. The user's variables win over the kit's, and ``--env`` over both."""
    variables = {"PYTHONUNBUFFERED": "1"}
    if launch.tuning:
        variables |= TUNING
    variables |= _users_variables()
    variables |= launch.variables
    if "matplotlib_inline" in variables.get("MPLBACKEND", ""):  # The kernel's own, which fails outside it
        del variables["MPLBACKEND"]
    kit_runs_in_program = launch.tool == TORCH_TOOL or launch.options.modules
    if kit_runs_in_program:
        options = replace(launch.options, dir=folder, ranks=launch.options.ranks or "all")
        variables[SETTINGS_VARIABLE] = json.dumps(settings_of(options) | {"tool": launch.tool})
        variables["PYTHONPATH"] = _with_startup_folder(variables.get("PYTHONPATH"))
    return variables


def _with_startup_folder(python_path: str | None) -> str:
    """Return a PYTHONPATH that begins with the folder of the kit's ``sitecustomize``."""
    startup = str(Path(__file__).with_name("startup"))
    if python_path:
        return startup + os.pathsep + python_path
    return startup


def _users_variables() -> dict[str, str]:
    """Return the environment without the TASK_QUEUE_ENABLE=0 that torch_npu forces on an interactive Python."""
    name = "TASK_QUEUE_ENABLE"
    variables = dict(os.environ)
    is_interactive = hasattr(sys, "ps1")
    if "torch_npu" in sys.modules and is_interactive and variables.get(name) == "0":
        del variables[name]
        at_start = _variables_at_start()
        if name in at_start:
            variables[name] = at_start[name]
    return variables


def _variables_at_start() -> dict[str, str]:
    """Return the environment with which this process was started, or nothing where the system does not tell."""
    try:
        entries = Path("/proc/self/environ").read_text(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _load_result(launch: Launch, folder: Path, progress: bool) -> Profile:
    """Return the Profile of the lowest rank, and report the processes that recorded nothing."""
    from npuprof_nb.capture.results import load_lowest_rank
    from npuprof_nb.readers.record import RECORD_FILE

    problem_files = sorted(folder.glob(PROBLEM_FILE.format("*")))
    problems = list(dict.fromkeys(file.read_text() for file in problem_files))  # Ranks often fail alike.
    if launch.tool == TORCH_TOOL and not any(folder.glob(f"*/*/{RECORD_FILE}")):
        raise CaptureError(
            "\n".join(problems)
            or "Nothing was recorded. The capture starts when a chosen rank first calls an nn.Module or an optimizer, "
            "on its main thread, and is written when a window closes or Python exits. "
            "For other programs, use --tool msprof or --tool nsys."
        )
    for problem in problems:
        tell(f"One process recorded nothing. {problem}")
    return load_lowest_rank(folder, parse=launch.tool == TORCH_TOOL, progress=progress)
