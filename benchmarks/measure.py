"""The time and peak memory of one process and its children, on two cores."""

from __future__ import annotations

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
    seconds: float
    megabytes: float
    printed: str = ""


def process(command: Sequence[str | Path], cache: Path, folder: Path) -> Cost:
    """Memory is the process's own peak, or the sum over it and its children, sampled 10 times a second, if larger."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"NPUPROF_CACHE": str(cache)},
            stdout=output,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        tree, peak, turn = psutil.Process(child.pid), 0, 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            if (turn := turn + 1) % 10 == 0:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_info().rss for each in (tree, *tree.children(recursive=True))))
            time.sleep(0.01)
        seconds, child.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(ended[1])
        for stream in (output, errors):
            stream.seek(0)
        if child.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Cost(seconds, max(peak, ended[2].ru_maxrss * 1024) / 1e6, output.read())


def call(
    setup: str, work: str, check: str, cache: Path, figure: str = "seconds", python: str | Path = sys.executable
) -> Cost:
    """An expression in a new process, without the time of its imports. No time is given unless `check` holds."""
    program = _PROGRAM.format(setup=setup, work=work, check=check, figure=figure)
    cost = process([python, "-c", program], cache, cache.parent)
    return Cost(float(cost.printed), cost.megabytes)
