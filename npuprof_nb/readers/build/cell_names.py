"""Frames of a notebook's code, named by their cells in place of the kernel's temporary files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd

from npuprof_nb.model.columns import map_distinct, recode
from npuprof_nb.model.frames import TOP_LEVEL, cell_frame

# The columns of each table that can hold frames, one to a line
_FRAME_COLUMNS: dict[str, tuple[str, ...]] = {"events": ("name", "call_stack")} | dict.fromkeys(
    ("operators", "history", "failures", "lines"), ("call_stack",)
)
_FRAME = re.compile(r"(?m)^(?P<file>.+)\((?P<line>\d+)\): (?P<function>.*)$")


def with_cell_names(name: str, table: pd.DataFrame, cells: Mapping[str, int]) -> pd.DataFrame:
    """Return a table whose frames read ``cell 7, line 3: forward`` where `cells` has a number for their file."""
    if not cells:
        return table
    changed = {}
    for column in _FRAME_COLUMNS.get(name, ()):
        if column not in table:
            continue
        rename_frames = partial(_FRAME.sub, partial(_renamed, _by_every_ending(cells), is_call=column == "name"))
        if isinstance(table[column].dtype, pd.CategoricalDtype):
            changed[column] = recode(table[column], rename_frames)
        else:
            changed[column] = map_distinct(table[column], rename_frames)
    if not changed:
        return table
    return table.assign(**changed)


def _by_every_ending(cells: Mapping[str, int]) -> dict[str, int]:
    """Return the cells also by each ending of their paths, since profilers cut off a folder that is on sys.path."""
    numbers = dict(cells)
    for file, number in cells.items():
        for separator in re.finditer(r"[\\/]", file):
            numbers[file[separator.end() :]] = number
    return numbers


def _renamed(cells: Mapping[str, int], frame: re.Match[str], *, is_call: bool) -> str:
    """Return a frame's text, with its cell in place of its file.

    A call, unlike a frame of a stack, is named by the line on which its code begins. For a cell's top level the
    profiler gives the line at which it happened to start, which would blame that line for all of the cell's work.
    """
    number = cells.get(frame["file"])
    if number is None:
        return frame[0]
    if is_call and frame["function"] == TOP_LEVEL:
        return f"cell {number}, line 1: {TOP_LEVEL}"
    return cell_frame(number, frame["line"], frame["function"])
