"""Watching a program in processes of its own: ``npuprof watch -- COMMAND``."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.launch.environment import users_variables, with_the_kit
from npuprof_nb.capture.launch.preflight import require_runnable
from npuprof_nb.capture.launch.process import Ending, run_streaming
from npuprof_nb.capture.launch.reports import Report, take_reports
from npuprof_nb.errors import CaptureError, NpuprofError, OptionError
from npuprof_nb.model.options import DEFAULT_DIR
from npuprof_nb.model.watch_options import WatchOptions
from npuprof_nb.model.watching import LOG_SUFFIX
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.watched_run import WatchedRun

_MODULE_TO_ARM = "npuprof_nb.live.in_program"
_NEVER_BEGAN = (
    "No step was seen. The watch starts when a process's main thread first calls an nn.Module, compiled code or "
    "backward. The program's Python must keep PYTHONPATH, and not be run with -E, -I or -S. "
    "For MindSpore, or a loop without torch, use npuprof_nb.watch in the script."
)
_NO_STEP_ENDED = (
    "No step was seen, though the program began to work. A step ends with an optimizer's step, or in a loop without "
    "backward with each call of the model. --step forward counts those calls in any loop. For other steps, use "
    "npuprof_nb.watch in the script, and call its step()."
)
_LOG_CUT_SHORT = "The program ended well, but a log has no end, and so reads as killed. Check whether the disk is full."
_ENDED_TOO_SOON = "No step was seen, since the program ended before its first step did."


@dataclass(frozen=True)
class WatchResult:
    """How the program ended, and its run if that has any steps. `problem` says why not, or what else went wrong."""

    ending: Ending
    folder: Path
    run: WatchedRun | None = None
    problem: str = ""


def watch_program(
    command: list[str], options: WatchOptions, given_variables: Mapping[str, str], output: IO[str]
) -> WatchResult:
    """Run a program with a watcher in each process that works, copy what it prints to `output`, and open the logs.

    An interrupt ends the program, and is then told by the result.
    """
    if options.step == "manual":
        raise OptionError("An unmodified program has no w.step(), so --step manual would never step.")
    variables = users_variables(given_variables, tuning=False)
    require_runnable(command, variables)
    folder = _writable_folder(options.dir) if options.dir else fresh_folder(DEFAULT_DIR, "watch")
    earlier_logs = _logs_in(folder)
    try:
        tell(f"The logs go to {folder}. To follow them: npuprof watch {shlex.quote(str(folder))}")
        ending, reports = _run(command, replace(options, dir=folder), variables, output)
    finally:
        if not options.dir:
            with suppress(OSError):  # The folder stays if anything is in it.
                folder.rmdir()
    if own_folders := [Path(report.folder) for report in reports if report.folder]:
        folder = own_folders[-1]
        tell("The program has a watch of its own, which took over with its own options.")
    return _result(ending, folder, reports, has_logged=bool(_logs_in(folder) - earlier_logs))


def _writable_folder(name: str | os.PathLike[str]) -> Path:
    """Make the folder if it is missing, and raise CaptureError unless a file can be written in it."""
    folder = Path(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder, prefix=".").close()
    except OSError as error:
        raise CaptureError(
            f"The logs cannot be written to {folder}: {error.strerror}. Nothing was started. "
            "Name a writable folder with --dir."
        ) from error
    return folder


def _logs_in(folder: Path) -> set[Path]:
    return set(folder.glob(f"*{LOG_SUFFIX}"))


def _run(
    command: list[str], options: WatchOptions, variables: dict[str, str], output: IO[str]
) -> tuple[Ending, list[Report]]:
    """Run the program. Its processes report into a private folder, since other nodes may share that of the logs."""
    with tempfile.TemporaryDirectory(prefix="npuprof-watch-", ignore_cleanup_errors=True) as private:
        settings = {"module_to_arm": _MODULE_TO_ARM, "dir": private, "watch": asdict(options)}
        ending = run_streaming(command, with_the_kit(variables, settings), output, in_notebook=False)
        return ending, take_reports(Path(private))


def _result(ending: Ending, folder: Path, reports: list[Report], *, has_logged: bool) -> WatchResult:
    """Open the run, unless the folder has only what was there before."""
    problems = "\n".join(dict.fromkeys(report.problem for report in reports if report.problem))  # Ranks fail alike.
    if has_logged:
        from npuprof_nb.api.watched_run import load_watch  # It takes a second, which the program need not wait for.

        try:
            run = load_watch(folder)
        except NpuprofError as error:
            return WatchResult(ending, folder, problem=str(error))
        if run.state == "killed" and not ending.status and not ending.was_interrupted:
            problems = f"{problems}\n{_LOG_CUT_SHORT}".strip()
        if run.to_dict()["steps"]:
            return WatchResult(ending, folder, run, problems)
    return WatchResult(ending, folder, problem=problems or _why_no_step(ending, has_begun=bool(reports)))


def _why_no_step(ending: Ending, *, has_begun: bool) -> str:
    if ending.status or ending.was_interrupted:
        return _ENDED_TOO_SOON
    if has_begun:
        return _NO_STEP_ENDED
    return _NEVER_BEGAN
