"""The profilers that are commands which wrap the program: msprof and nsys."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from npuprof_nb.capture.launch import keeper
from npuprof_nb.capture.launch.process import Ending, run_streaming, shell_status
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.support.progress import tell

# msprof's flags for what each of torch_npu's levels records, as in the manual of CANN 9.0
_MSPROF_LEVELS = {
    "Level0": ["--task-time=l0"],
    "Level1": ["--task-time=l1"],
    "Level2": ["--task-time=l1", "--runtime-api=on", "--aicpu=on"],
}


@dataclass(frozen=True)
class OutsideTool:
    """A command that records the whole of a program.

    Attributes
    ----------
    settings
        Those that it can follow.
    arguments
        Returns the words between its name and the program, for these options and this output folder.
    marks_operators
        Whether ``--modules`` also makes an NVTX range of each operator.
    """

    name: str
    settings: frozenset[str]
    arguments: Callable[[CaptureOptions, Path], list[str]]
    marks_operators: bool = False

    def notes(self, options: CaptureOptions) -> list[Note]:
        """Return a note if the level asks for more than the tool records."""
        if not options.preset.stack:
            return []
        text = tr(
            "{tool} records neither call stacks nor torch's allocations. For those, leave --tool out.", tool=self.name
        )
        return [Note("setting_not_followed", text)]


def _msprof_arguments(options: CaptureOptions, folder: Path) -> list[str]:
    flags = [f"--output={folder}", *_MSPROF_LEVELS[options.preset.profiler_level]]
    if options.preset.memory:
        flags.append("--task-memory=on")
    if options.metrics:
        flags.append(f"--aic-metrics={options.metrics}")
    if options.modules:
        flags.append("--msproftx=on")
    if options.l2_cache:
        flags.append("--l2=on")
    return flags


def _nsys_arguments(options: CaptureOptions, folder: Path) -> list[str]:
    return ["profile", "--trace=cuda,nvtx", "--export=sqlite", f"--output={folder / 'report'}"]


_FOLLOWED_BY_ALL = frozenset({"dir", "name", "modules"})
OUTSIDE_TOOLS = {
    "msprof": OutsideTool(
        "msprof", _FOLLOWED_BY_ALL | {"level", "profiler_level", "metrics", "l2_cache"}, _msprof_arguments
    ),
    "nsys": OutsideTool("nsys", _FOLLOWED_BY_ALL, _nsys_arguments, marks_operators=True),
}


def run_wrapped(
    wrapper: list[str], command: list[str], variables: dict[str, str], output: IO[str], *, in_notebook: bool
) -> Ending:
    """Run a program under the command `wrapper`, and return how the program itself ended."""
    with tempfile.TemporaryDirectory(prefix="npuprof-run-") as name:
        folder = Path(name)
        (folder / keeper.COMMAND_FILE).write_text(json.dumps(command))
        ending = run_streaming(
            [*wrapper, sys.executable, "-I", "-S", keeper.__file__, name],
            variables,
            output,
            in_notebook=in_notebook,
            wrapped_program=lambda: _number_in(folder / keeper.PID_FILE),
        )
        return_code = _number_in(folder / keeper.RETURN_CODE_FILE)
    if return_code is None:
        tell(f"{wrapper[0]} ended with status {ending.status} before the program had run to its end.")
        return replace(ending, status=ending.status or 1)
    if ending.status and not ending.was_interrupted:
        tell(f"{wrapper[0]} itself ended with status {ending.status}, so its output may be incomplete.")
    return replace(ending, status=shell_status(return_code))


def _number_in(file: Path) -> int | None:
    if not file.exists():
        return None
    return int(file.read_text())
