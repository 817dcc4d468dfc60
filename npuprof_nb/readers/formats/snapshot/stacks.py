"""A snapshot's lists of frames as texts. Each frame and each distinct stack is spelt out once."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers, coded
from npuprof_nb.readers.formats.snapshot.fields import MalformedError, integers, lengths, of_type, picked, values

# Stands for a stack of autograd's own thread, which runs no Python.
BACKWARD = "torch/autograd/engine(0): backward"
_NATIVE_FILE = re.compile(r"^\?*$|\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|inc|tcc|S|o|dll|so(?:\.\d+)*)$")
_ENGINE = re.compile(r"torch::autograd::(?:python::Python)?Engine::")
_LONGEST_NAME = 1000  # Of a file or a function. Only those of C++ templates are longer.

Frame = tuple[str, int, str]


class Stacks:
    """The stacks of some lists of frames.

    Attributes
    ----------
    texts
        For each list, its Python frames, innermost first and one a line, or NA if it has none.
    frames
        The file, line and function of each distinct frame, of C++ too.
    """

    def __init__(self, lists: list[Any], most_characters: int) -> None:
        self._room = most_characters
        list_numbers, distinct_lists = _by_identity(lists)
        of_type(distinct_lists, list, "list of frames")
        object_numbers, objects = _by_identity(list(chain.from_iterable(distinct_lists)))
        frame_numbers, self.frames = _distinct_frames(objects)
        stack_numbers, stacks = _distinct_runs(frame_numbers[object_numbers], lengths(distinct_lists))
        self._lines = [self._line(*frame) for frame in self.frames]
        self._line_lengths = lengths(self._lines)
        self._in_engine = np.array([bool(_ENGINE.search(name, 0, _LONGEST_NAME)) for _, _, name in self.frames], bool)
        self.texts = coded([self._text(stack) for stack in stacks], stack_numbers[list_numbers])

    def _line(self, file: str, line: int, function: str) -> str:
        """Return the text of a frame, which is empty for one of C++."""
        file, function = file[-_LONGEST_NAME:], function[:_LONGEST_NAME]
        self._spend(len(file) + len(function))
        if "::" in function or _NATIVE_FILE.search(file):
            return ""
        return f"{file}({line}): {function}".replace("\n", " ").encode(errors="replace").decode()

    def _text(self, stack: Integers) -> str | None:
        self._spend(int(self._line_lengths[stack].sum()))
        if text := "\n".join(filter(None, picked(self._lines, stack))):
            return text
        if self._in_engine[stack].any():
            return BACKWARD
        return None

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise MalformedError("its stacks spell out to far more text than those of any program")


def _by_identity(objects: list[Any]) -> tuple[Integers, list[Any]]:
    """Return a number for each object, and the object that each number stands for."""
    numbers, distinct = pd.factorize(np.fromiter(map(id, objects), np.uint64, len(objects)))
    places = np.zeros(len(distinct), np.int64)
    places[numbers] = np.arange(len(numbers))
    return numbers, picked(objects, places)


def _distinct_frames(objects: list[Any]) -> tuple[Integers, list[Frame]]:
    """Return a number for each frame, and the distinct frames. Old releases share no frame between stacks."""
    files = of_type(values(objects, "filename", ""), str, "filename")
    functions = of_type(values(objects, "name", ""), str, "name")
    return _by_value(list(zip(files, integers(objects, "line", 0).tolist(), functions, strict=True)))


def _distinct_runs(numbers: Integers, run_lengths: Integers) -> tuple[Integers, list[Integers]]:
    """Cut numbers into runs of these lengths, and return a number for each run, and the distinct runs."""
    narrow = numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
    ends = run_lengths.cumsum() * narrow.itemsize
    slices = map(slice, (ends - run_lengths * narrow.itemsize).tolist(), ends.tolist())
    run_numbers, runs = _by_value(list(map(narrow.tobytes().__getitem__, slices)))
    return run_numbers, [np.frombuffer(run, narrow.dtype) for run in runs]


def _by_value(found: list[Any]) -> tuple[Integers, list[Any]]:
    distinct = list(dict.fromkeys(found))
    number_of = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(number_of.__getitem__, found), np.int64, len(found)), distinct
