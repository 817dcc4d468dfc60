"""Raw torch_npu captures to tables.

torch_npu's ``analyse`` deletes earlier output and, in some releases, the raw data. Once interrupted, it never works
again in that process. So it runs in a process of its own, on a copy, and only a finished result is moved back.
"""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from npuprof_nb.capture.shield import deferred_interrupt, error_lines, quote
from npuprof_nb.errors import CaptureError, ReadError
from npuprof_nb.model.folders import MSPROF_FOLDER, OUTPUT_FOLDER, is_raw_capture
from npuprof_nb.readers.decode.files import MAX_DEPTH, reading, visible_entries
from npuprof_nb.support.progress import progress_bar

_ANALYSE = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
_NOT_RAW = shutil.ignore_patterns(f"{OUTPUT_FOLDER}*", ".parsing-*", MSPROF_FOLDER, "logs")
LOG_FILE = "npuprof_parse.log"


def parse(path: str | os.PathLike[str]) -> list[Path]:
    """Parse the raw torch_npu captures at or under `path` that have no kernel table yet.

    It needs CANN and torch_npu, but no NPU. The raw files stay, and so does any earlier output, which is renamed.

    Returns
    -------
    list of Path
        The capture folders that were parsed.
    """
    from npuprof_nb.readers.discovery.locate import existing_path  # A profiled program need not import pandas.

    folder = existing_path(path)
    captures = raw_captures(folder)
    if not captures:
        raise ReadError(
            f"{folder} holds no raw capture. Give a folder that holds FRAMEWORK or PROF_*, or one above it."
        )
    unparsed = [capture for capture in captures if not _has_kernels(capture / OUTPUT_FOLDER)]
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


def require_msprof() -> None:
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
    if (output / "kernel_details.csv").is_file():
        return True
    from npuprof_nb.readers.decode.database import Database

    with suppress(ReadError):
        return any(Database(file).has("COMPUTE_TASK_INFO") for file in output.glob("ascend_pytorch_profiler*.db"))
    return False


def _parse_one(capture: Path, tick: Callable[[], object]) -> None:
    with tempfile.TemporaryDirectory(prefix=".parsing-", dir=capture.resolve(), ignore_cleanup_errors=True) as scratch:
        copy = Path(shutil.copytree(capture, Path(scratch, capture.resolve().name), ignore=_NOT_RAW))
        status = _run([sys.executable, "-c", _ANALYSE, str(copy)], capture / LOG_FILE, tick)
        log = (capture / LOG_FILE).read_text(errors="replace").splitlines()
        output = copy / OUTPUT_FOLDER
        if status or not (_has_kernels(output) or ((output / "trace_view.json").is_file() and not error_lines(log))):
            for file in sorted(copy.glob("logs/*.log")):
                log += file.read_text(errors="replace").splitlines()
            raise CaptureError(
                f"Parsing {capture} gave no kernels. Either no kernel was recorded, "
                "because the model is not on the NPU or runs in a subprocess (use %npu_run), or the parser failed. "
                f"The raw data is kept, and `npuprof parse` tries again. {quote(log)}"
            )
        with deferred_interrupt():
            if (earlier := capture / OUTPUT_FOLDER).exists():
                names = (capture / f"{OUTPUT_FOLDER}.earlier{number}" for number in itertools.count(1))
                earlier.rename(next(name for name in names if not name.exists()))
            output.rename(capture / OUTPUT_FOLDER)
            for kept in copy.glob(f"PROF_*/{MSPROF_FOLDER}"):  # Without data simplification
                if not (place := capture / kept.relative_to(copy)).exists():
                    kept.rename(place)


def _run(command: list[str], log: Path, tick: Callable[[], object]) -> int:
    """Run in a session of its own, so that an interrupt can end the parser together with all of its children."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(timeout=0.5)
                tick()
        finally:
            with deferred_interrupt():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
