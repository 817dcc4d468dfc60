"""Measure the time and peak memory of one process and its children, on two cores."""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_CORES = 2
_POLL_S = 0.01
_POLLS_PER_MEMORY_SAMPLE = 10
_QUOTED_ERROR_CHARACTERS = 3000

_PROGRAM = """
import json, math, sys, time
{setup}
began = time.perf_counter()
found = {work}
seconds = time.perf_counter() - began
assert {check}, found
print({figure})
"""


@dataclass(frozen=True)
class Cost:
    """What one run took, and what it printed."""

    seconds: float
    megabytes: float
    printed: str = ""


def measure_command(command: Sequence[str | Path], folder: Path) -> Cost:
    """Run a command in `folder`, with the kit's cache inside it, and return its cost. Exit if the command fails."""
    cores = sorted(os.sched_getaffinity(0))[:_CORES]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        child = subprocess.Popen(
            command,
            cwd=folder,
            # An installed package has its bytecode.
            env=os.environ | {"NPUPROF_CACHE": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""},
            stdout=output,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        peak_bytes = _wait_for(child)
        seconds = time.perf_counter() - began
        if child.returncode:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()[-_QUOTED_ERROR_CHARACTERS:]}")
        output.seek(0)
        return Cost(seconds, peak_bytes / 1e6, output.read())


def measure_expression(
    folder: Path, *, setup: str, work: str, check: str, figure: str = "seconds", python: str | Path = sys.executable
) -> Cost:
    """Evaluate the expression `work` in a new process, and return its cost without the time of `setup`.

    No time is given unless the expression `check` holds, in which ``found`` is the value of `work`. `figure` names
    the variable that holds the seconds, for work that times itself.
    """
    program = _PROGRAM.format(setup=setup, work=work, check=check, figure=figure)
    cost = measure_command([python, "-c", program], folder)
    return Cost(float(cost.printed), cost.megabytes)


def _wait_for(child: subprocess.Popen[bytes]) -> int:
    """Wait for a process to end, set its return code, and return its peak memory in bytes.

    That is its own peak, or the sum over it and its children, sampled 10 times a second, if that is larger.
    """
    root = psutil.Process(child.pid)
    sampled_peak = 0
    for poll in itertools.count(1):
        ended_pid, status, usage = os.wait4(child.pid, os.WNOHANG)
        if ended_pid:
            break
        if poll % _POLLS_PER_MEMORY_SAMPLE == 0:
            with suppress(psutil.Error):
                sampled_peak = max(sampled_peak, _resident_bytes(root))
        time.sleep(_POLL_S)
    child.returncode = os.waitstatus_to_exitcode(status)
    own_peak = usage.ru_maxrss * 1024  # Linux counts it in KiB.
    return max(sampled_peak, own_peak)


def _resident_bytes(root: psutil.Process) -> int:
    """Return the memory that a process and all its descendants hold."""
    processes = [root, *root.children(recursive=True)]
    return sum(process.memory_info().rss for process in processes)
