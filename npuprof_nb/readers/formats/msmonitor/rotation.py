"""Which of the monitor's files make one recording, and whether one of them has been lost.

Rotated files are not numbered. Each has the time at which it was opened, and the pid and the rank of the others.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.readers.formats.msmonitor.json_lines import closing_line

_NAME = re.compile(r"msmonitor_([0-9]+)_([0-9]+)_(-?[0-9]{1,9})\.(?:jsonl|db)")
# A jump between two files tells of a lost one if it is this many times the largest within any file.
_JUMP_FACTOR = 5
_FEWEST_JUMPS_TO_JUDGE = 50


@dataclass(frozen=True)
class FileName:
    """The parts of ``msmonitor_{pid}_{time}_{rank}``. Outside a distributed job the rank is -1."""

    pid: int
    time: int
    rank: int


def parsed_name(file: Path) -> FileName | None:
    """Return what a file's name says, or None if the monitor did not give it."""
    if match := _NAME.fullmatch(file.name):
        return FileName(*map(int, match.groups()))
    return None


def files_by_process(entries: Iterable[Path]) -> dict[tuple[int, int], list[Path]]:
    """Return the files of JSON lines among a folder's entries, in order of time, by their pid and rank."""
    found = defaultdict(list)
    for file in entries:
        if file.suffix == ".jsonl" and (name := parsed_name(file)) and file.is_file():
            found[name.pid, name.rank].append((name.time, file))
    return {process: [file for _, file in sorted(files)] for process, files in found.items()}


def recordings(files: Sequence[Path]) -> list[list[Path]]:
    """Split the files of one process wherever the monitor was stopped."""
    found: list[list[Path]] = [[]]
    for file in files:
        found[-1].append(file)
        if closing_line(file):
            found.append([])
    return [recording for recording in found if recording]


def files_before_a_jump(values: pd.Series, files: pd.Series) -> set[int]:
    """Return the files after which ids or times jump far more than they do within any file.

    `files` has the number of each value's file. A stall seldom falls just where a file is full, and a loss always does.
    """
    is_known = (values > 0).fillna(False)
    known = values[is_known].to_numpy("int64")
    order = np.argsort(known, kind="stable")
    file = files[is_known].to_numpy("int64")[order]
    jumps = np.diff(known[order])
    within = jumps[(file[1:] == file[:-1]) & (jumps > 0)]
    if len(within) < _FEWEST_JUMPS_TO_JUDGE:
        return set()
    is_telling = (file[1:] > file[:-1]) & (jumps / _JUMP_FACTOR > within.max())
    return set(file[:-1][is_telling].tolist())
