"""Profiling a program in processes of its own: ``npuprof run`` and ``%npu_run``."""

from __future__ import annotations

import argparse
import codecs
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from npuprof_nb.capture.flags import add_capture_flags
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.errors import CaptureError, NpuprofError, OptionError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.options import CaptureOptions, flag_name
from npuprof_nb.model.settings import options_from, settings_of
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

SETTINGS_VARIABLE = "NPUPROF_RUN"
PROBLEM_FILE = "problem-{}.txt"
TUNING = {"TASK_QUEUE_ENABLE": "2", "CPU_AFFINITY_CONF": "1"}
# The settings that each outside tool can follow.
TOOLS = {"torch": None, "msprof": {"dir", "modules", "metrics", "level", "l2_cache"}, "nsys": {"dir", "modules"}}
_GRACE_S = 30


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_capture_flags(parser)
    program = parser.add_argument_group("Program")
    program.add_argument(
        "--tool",
        default="torch",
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
    tool: str = "torch"
    variables: dict[str, str] = field(default_factory=dict)
    tuning: bool = True

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], command: list[str], *defaults: Mapping[str, Any]) -> Launch:
        if not command:
            raise OptionError("Give the program after --, as in: --level L1 --skip-first 20 -- python train.py")
        if malformed := [each for each in flags["env"] if each.find("=") < 1]:
            raise OptionError(f"--env takes NAME=VALUE, not {malformed[0]!r}.")
        tool = choose("tool", flags["tool"], TOOLS)
        options = options_from(*defaults, flags) if tool == "torch" else options_from(flags)
        if options.step == "manual":
            raise OptionError("An unmodified program has no prof.step(), so --step manual would never step.")
        if (allowed := TOOLS[tool]) and (others := sorted(settings_of(options).keys() - allowed)):
            raise OptionError(
                f"{tool} records the whole program in its own way, and cannot follow {flag_name(others[0])}."
            )
        return cls(command, options, tool, dict(each.split("=", 1) for each in flags["env"]), not flags["no_tuning"])


@dataclass(frozen=True)
class RunResult:
    """The program's exit status, and the Profile of its lowest rank or else why there is none."""

    status: int
    folder: Path
    profile: Profile | None = None
    problem: str = ""


def run(launch: Launch, output: IO[str], *, progress: bool = True) -> RunResult:
    for program in dict.fromkeys([launch.command[0], *([launch.tool] if launch.tool != "torch" else [])]):
        if not shutil.which(program, path=launch.variables.get("PATH")):
            remedy = "Write `python` before a script." if program.endswith(".py") else "Install it, or mend PATH."
            raise CaptureError(f"The command {program} was not found, or is not executable. {remedy}")
    folder = fresh_folder(launch.options.dir)
    try:
        status = _stream(_command(launch, folder), _environment(launch, folder), output)
    except KeyboardInterrupt:
        tell(f"Interrupted. What was recorded is kept in {folder}.")
        raise
    try:
        return RunResult(status, folder, _collect(launch, folder, progress))
    except NpuprofError as error:
        with suppress(OSError):
            folder.rmdir()
        return RunResult(status, folder, problem=str(error))


def _command(launch: Launch, folder: Path) -> list[str]:
    options = launch.options
    if launch.tool == "nsys":
        return [
            "nsys",
            "profile",
            "--trace=cuda,nvtx",
            "--export=sqlite",
            f"--output={folder / 'report'}",
            *launch.command,
        ]
    if launch.tool == "msprof":
        wanted = {
            f"--aic-metrics={options.metrics}": options.metrics,
            "--msproftx=on": options.modules,
            "--l2=on": options.l2_cache,
        }
        return ["msprof", f"--output={folder}", *(flag for flag in wanted if wanted[flag]), *launch.command]
    return launch.command


def _users_variables() -> dict[str, str]:
    """The environment without the TASK_QUEUE_ENABLE=0 that torch_npu forces on an interactive Python."""
    variables = dict(os.environ)
    if "torch_npu" in sys.modules and hasattr(sys, "ps1") and variables.get("TASK_QUEUE_ENABLE") == "0":
        del variables["TASK_QUEUE_ENABLE"]
        with suppress(OSError):
            at_start = Path("/proc/self/environ").read_text(errors="replace").split("\0")
            variables.update(entry.partition("=")[::2] for entry in at_start if entry.startswith("TASK_QUEUE_ENABLE="))
    return variables


def _environment(launch: Launch, folder: Path) -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1"} | (TUNING if launch.tuning else {}) | _users_variables() | launch.variables
    if "matplotlib_inline" in variables.get("MPLBACKEND", ""):  # The kernel's own, which fails outside it
        del variables["MPLBACKEND"]
    if launch.tool == "torch" or launch.options.modules:
        options = replace(launch.options, dir=folder, ranks=launch.options.ranks or "all")
        variables[SETTINGS_VARIABLE] = json.dumps(settings_of(options) | {"tool": launch.tool})
        startup = str(Path(__file__).with_name("startup"))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, variables.get("PYTHONPATH")]))
    return variables


def _stream(command: list[str], variables: dict[str, str], output: IO[str]) -> int:
    """Run the program, and copy what it prints to `output` as it comes."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    try:
        process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)
    except OSError as error:
        raise CaptureError(f"{command[0]} cannot be started: {error}.") from error
    with process:
        assert process.stdout
        try:
            while chunk := process.stdout.read(1 << 16):
                output.write(decoder.decode(chunk))
                output.flush()
        except BaseException:
            _end(process)
            raise
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _end(process: subprocess.Popen[bytes]) -> None:
    """Ctrl-C has usually reached the program too. It gets time to write its capture and end its ranks."""
    try:
        for number, seconds in ((0, 5), (signal.SIGINT, _GRACE_S), (signal.SIGTERM, _GRACE_S)):
            process.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=seconds)
                return
    finally:
        process.kill()


def _collect(launch: Launch, folder: Path, progress: bool) -> Profile:
    from npuprof_nb.capture.recorder import load_lowest_rank
    from npuprof_nb.readers.record import RECORD_FILE

    problems = list(dict.fromkeys(file.read_text() for file in sorted(folder.glob(PROBLEM_FILE.format("*")))))
    if launch.tool == "torch" and not any(folder.glob(f"*/*/{RECORD_FILE}")):
        raise CaptureError(
            "\n".join(problems)
            or "Nothing was recorded. The capture starts when a chosen rank first calls an nn.Module or an optimizer, "
            "on its main thread, and is written when a window closes or Python exits. "
            "For other programs, use --tool msprof or --tool nsys."
        )
    for problem in problems:
        tell(f"One process recorded nothing. {problem}")
    return load_lowest_rank(folder, parse=launch.tool == "torch", progress=progress)
