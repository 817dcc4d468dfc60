"""Parsing raw captures of torch_npu's or MindSpore's into tables.

torch_npu's ``analyse`` deletes earlier output and, in some releases, the raw data. Once interrupted, it never works
again in that process. So it runs in a process of its own, on a copy, and only a finished result is moved back.
"""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from npuprof_nb.capture.profiler_log import error_lines, quote_log
from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.errors import CaptureError, ReadError
from npuprof_nb.model.folders import (
    MINDSPORE_SUFFIX,
    MSPROF_FOLDER,
    OUTPUT_FOLDER,
    is_framework_capture,
    is_raw_capture,
)
from npuprof_nb.readers.decode.files import MAX_DEPTH, reading, visible_entries
from npuprof_nb.support.progress import progress_bar
from npuprof_nb.support.stages import stage

LOG_FILE = "npuprof_parse.log"
# Without garbage collections among torch's modules, the parser's process takes a second less.
_ANALYSE_SCRIPT = """
import gc, sys
gc.disable()
from torch_npu.profiler.profiler import analyse
gc.freeze()
gc.enable()
analyse(sys.argv[1])
"""
# MindSpore's parser takes data simplification from its caller, and not from the capture's settings.
_MINDSPORE_SCRIPT = """
import json, pathlib, sys
from mindspore.profiler.profiler import analyse
info = json.loads(min(pathlib.Path(sys.argv[1]).glob("profiler_info*.json")).read_text())
analyse(sys.argv[1], 1, data_simplification=info["profiler_parameters"]["data_simplification"])
"""
_SCRATCH_PREFIX = ".parsing-"
_NOT_RAW = shutil.ignore_patterns(f"{OUTPUT_FOLDER}*", f"{_SCRATCH_PREFIX}*", MSPROF_FOLDER, "logs")
# How often the progress bar's clock is redrawn while the parser runs.
_TICK_S = 0.5


def parse(path: str | os.PathLike[str]) -> list[Path]:
    """Parse the raw captures at or under `path` that have no kernel table yet.

    It needs CANN and torch_npu, or MindSpore for its ``*_ascend_ms`` folders, but no NPU.
    The raw files stay, and so does any earlier output, which is renamed.
    Each capture is parsed on a temporary copy, so it needs as much free disk again. The parser's log is
    ``npuprof_parse.log`` in the capture's folder.

    Parameters
    ----------
    path : str or path
        A capture's folder, which holds ``FRAMEWORK`` or ``PROF_*``, or a folder above any number of them.

    Returns
    -------
    list of Path
        The capture folders that were parsed. It is empty if all had been parsed before.

    Raises
    ------
    ReadError
        If `path` does not exist, or holds no raw capture of torch_npu or MindSpore.
    CaptureError
        If CANN's msprof is not on PATH, or a capture cannot be parsed or gives no kernels. The others are still parsed.

    Examples
    --------
    On a host with CANN, parse what a job left in ``runs``, and open it:

    >>> import npuprof_nb
    >>> [folder.name for folder in npuprof_nb.parse("runs")]  # doctest: +SKIP
    ['host_4242_20250101120000000_ascend_pt']
    >>> p = npuprof_nb.load("runs")  # doctest: +SKIP
    """
    from npuprof_nb.readers.discovery.locate import existing_path  # A profiled program need not import pandas.

    folder = existing_path(path)
    found = raw_captures(folder)
    captures = [capture for capture in found if is_framework_capture(capture)]
    if not captures and (found or folder.name.startswith("PROF_")):
        output = shlex.quote(str(found[0] if found else folder))
        raise ReadError(f"{folder} holds msprof's own data. Export it with `msprof --export=on --output={output}`.")
    if not captures:
        raise ReadError(
            f"{folder} holds no raw capture. Give a folder that holds FRAMEWORK or PROF_*, or one above it. "
            "What MindSpore recorded on the CPU loads without parsing."
        )
    unparsed = [capture for capture in captures if not is_parsed(capture)]
    if unparsed:
        require_msprof()
        parse_captures(unparsed, progress=True)
    return unparsed


def raw_captures(folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """Return the folders at or under `folder` that hold raw data of torch_npu, parsed or not."""
    with reading(folder):
        if not folder.is_dir():
            return []
        if is_raw_capture(folder):
            return [folder]
        if depth == 0:
            return []
        return [capture for entry in visible_entries(folder) for capture in raw_captures(entry, depth - 1)]


def is_parsed(capture: Path) -> bool:
    """Return whether a capture's folder has a kernel table."""
    return _has_kernels(capture / OUTPUT_FOLDER)


def require_msprof() -> None:
    """Raise a CaptureError unless CANN's msprof, which the parser runs, is on PATH."""
    if not shutil.which("msprof"):
        raise CaptureError(
            "CANN's msprof is not on PATH, and without it an NPU capture gives no kernels. "
            "Source CANN's set_env.sh, then start Python or Jupyter again."
        )


def parse_captures(captures: list[Path], *, progress: bool) -> None:
    """Parse each capture that can be, and then raise for those that could not."""
    failures = []
    layout = "{desc}: {n} of {total} done [{elapsed}]"
    with progress_bar("Parsing captures", show=progress, total=len(captures), bar_format=layout, miniters=0) as bar:
        for capture in captures:
            try:
                with stage("Parsing the capture %r", str(capture)):
                    _parse_one(capture, tick=lambda: bar.update(0))
            except CaptureError as error:
                failures.append(str(error))
            except OSError as error:
                failures.append(
                    f"{capture} cannot be parsed: {error}. It must be writable, with room for a copy of itself."
                )
            bar.update()
    if failures:
        raise CaptureError("\n".join(failures))


def _has_kernels(output: Path) -> bool:
    """Return whether a folder of parsed output has a kernel table, as text or in a database."""
    if (output / "kernel_details.csv").is_file():
        return True
    from npuprof_nb.readers.decode.database import Database

    with suppress(ReadError):
        return any(Database(file).has("COMPUTE_TASK_INFO") for file in output.glob("ascend_*_profiler*.db"))
    return False


def _parse_one(capture: Path, tick: Callable[[], object]) -> None:
    """Parse a copy of the capture, and move the result into the capture if it is usable."""
    resolved = capture.resolve()
    # The copy lies inside the capture, so that the result comes back by a rename on one file system.
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=resolved, ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch, resolved.name)
        shutil.copytree(capture, copy, ignore=_NOT_RAW)
        status = _run_parser(copy, capture / LOG_FILE, tick)
        log = _lines_of(capture / LOG_FILE)
        if status != 0 or not _is_usable(copy / OUTPUT_FOLDER, log):
            for file in sorted(copy.glob("logs/*.log")):
                log += _lines_of(file)
            raise CaptureError(
                f"Parsing {capture} gave no kernels. Either no kernel was recorded, "
                "because the model is not on the NPU or runs in a subprocess (for torch, use %npu_run), "
                "or the parser failed. "
                f"The raw data is kept, and `npuprof parse` tries again. {quote_log(log)}"
            )
        with deferred_interrupt():  # An interrupt between the renames would leave the capture without output.
            _set_earlier_output_aside(capture)
            _move_output(copy, capture)


def _lines_of(file: Path) -> list[str]:
    return file.read_text(errors="replace").splitlines()


def _is_usable(output: Path, log: list[str]) -> bool:
    """Return whether the parser gave kernels, or else a trace and no error."""
    if _has_kernels(output):
        return True
    return (output / "trace_view.json").is_file() and not error_lines(log)


def _set_earlier_output_aside(capture: Path) -> None:
    """Rename the capture's output folder, if it has one, to the first free name that ends in ``.earlierN``."""
    earlier = capture / OUTPUT_FOLDER
    if not earlier.exists():
        return
    candidates = (capture / f"{OUTPUT_FOLDER}.earlier{number}" for number in itertools.count(1))
    free_name = next(candidate for candidate in candidates if not candidate.exists())
    earlier.rename(free_name)


def _move_output(copy: Path, capture: Path) -> None:
    """Move the parser's output into the capture, with msprof's own exports where data simplification was off."""
    (copy / OUTPUT_FOLDER).rename(capture / OUTPUT_FOLDER)
    for exports in copy.glob(f"PROF_*/{MSPROF_FOLDER}"):
        target = capture / exports.relative_to(copy)
        if not target.exists():
            exports.rename(target)


def _run_parser(folder: Path, log_file: Path, tick: Callable[[], object]) -> int:
    """Run the framework's parser on a folder, call `tick` while it runs, and return its exit status.

    It gets a session of its own, so that it can be ended together with all of its children. That happens however the
    wait ends, and a second interrupt is held back meanwhile, so no child is left writing into the copy.
    """
    script = _ANALYSE_SCRIPT
    if folder.name.endswith(MINDSPORE_SUFFIX) or (folder / "FRAMEWORK" / "mindspore.op_range").exists():
        script = _MINDSPORE_SCRIPT
    command = [sys.executable, "-c", script, str(folder)]
    with log_file.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(timeout=_TICK_S)
                tick()
        finally:
            with deferred_interrupt():
                with suppress(ProcessLookupError):  # All of them have ended by themselves.
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
