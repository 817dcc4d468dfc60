"""The modules in which a stack was taken, from its frames of ``forward``."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import pandas as pd

from npuprof_nb.model.allocator import FORWARD, module_frames
from npuprof_nb.model.columns import recode
from npuprof_nb.readers.memory_record import Forward

_FOLDER = re.compile(r".*[\\/]")


def module_paths(call_stacks: pd.Series, forwards: Iterable[Forward] = ()) -> pd.Series:
    """Return each stack's modules, outermost first and joined by ``/``. An unknown class goes by its file."""
    in_file = defaultdict(list)
    for forward in forwards:
        in_file[forward.file].append(forward)

    @cache
    def module_of(frame: str) -> str:
        file, _, line = frame.removesuffix(FORWARD).rpartition("(")
        around = [each for each in in_file[file] if line.isdecimal() and each.first_line <= int(line) <= each.last_line]
        if around:
            return max(around, key=lambda each: each.first_line).name
        return _FOLDER.sub("", file, count=1)

    def path_of(call_stack: str) -> str | None:
        frames = call_stack.split("\n")[::-1]
        return "/".join(module_of(frames[position]) for position in module_frames(frames)) or None

    return recode(call_stacks, path_of)
