"""The values of many JSON objects as Arrow columns, with no Python object for any one of them.

The events of a trace mostly differ in their digits alone. Objects that are alike but for digits have their values at
the same offsets, and one is valid JSON if the other is. So only one object of each *shape* is parsed, and the values of
all are then cut from the text. Where no two are alike, this is merely slower.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.readers.decode.byte_arrays import Bytes, Stretches, cut_at
from npuprof_nb.readers.decode.json_members import KeyPath, Layout, NotObjectsError, layout_of, outside_strings

# The starts of objects that are indented further are found the slower way.
_MOST_WHITE_SPACE = 32


class Objects:
    """JSON objects that follow each other, each with a comma after it, and their values at some `paths`.

    Raises NotObjectsError for any other text.
    """

    def __init__(self, text: memoryview, paths: Sequence[KeyPath]) -> None:
        self._data = np.frombuffer(text, "uint8")
        self._paths = list(paths)
        try:
            self._starts = _likely_starts(self._data)
            self._shapes, self._examples, self._layout = _by_shape(self._data, self._starts, paths)
        except NotObjectsError:  # What looks like the start of an object may lie within another, or in a string.
            self._starts = _exact_starts(bytes(text))
            self._shapes, self._examples, self._layout = _by_shape(self._data, self._starts, paths)

    def __len__(self) -> int:
        return len(self._starts)

    def have(self, path: KeyPath) -> bool:
        """Return whether any of the objects has a value at this path."""
        return bool(self._layout.lengths[self._paths.index(path)].any())

    def by_shape(self) -> tuple[Integers, Integers]:
        """Return the row of one object of each shape, in ascending order, and the number of each object's shape."""
        return self._examples, self._shapes

    def values(self, path: KeyPath, rows: Integers, only: Flags | None = None) -> tuple[Integers, Stretches]:
        """Return which of the objects at `rows` have a value at the path, as positions in `rows`, and its JSON text.

        The text has its white space. The rows ascend, and `only` flags those of them that count.
        """
        number = self._paths.index(path)
        offsets, lengths = self._layout.offsets[number], self._layout.lengths[number]
        shapes = self._shapes.take(rows)
        has_value = (lengths > 0).take(shapes)
        present = np.flatnonzero(has_value if only is None else has_value & only)
        if len(present) < len(rows):
            rows, shapes = rows.take(present), shapes.take(present)
        starts = self._starts.take(rows) + offsets.take(shapes)
        return present, Stretches(self._data, starts, starts + lengths.take(shapes))


def _by_shape(data: Bytes, starts: Integers, paths: Sequence[KeyPath]) -> tuple[Integers, Integers, Layout]:
    """Return the number of each object's shape, the first object of each shape, and the layout of those.

    Raises NotObjectsError unless the objects are valid and begin at `starts`.
    """
    bounds = np.append(starts, len(data))
    encoded = pc.dictionary_encode(cut_at(_with_digits_alike(data), bounds))
    shapes = encoded.indices.to_numpy().astype("int64")
    examples = np.maximum.accumulate(shapes).searchsorted(np.arange(len(encoded.dictionary)))

    # The examples keep their commas, so that together they are again such a text.
    joined = cut_at(data, bounds).take(examples).buffers()[2]
    lengths = np.diff(bounds)[examples]
    layout = layout_of(_bracketed(joined.slice(0, lengths.sum()).to_pybytes()), paths)
    if not np.array_equal(layout.starts - 1, np.cumsum(lengths) - lengths):
        raise NotObjectsError
    return shapes, examples, layout


def _bracketed(text: bytes) -> bytes:
    """Return objects that each have a comma after them as a list."""
    without_the_last, comma, rest = text.rpartition(b",")
    if not comma or rest.strip():
        raise NotObjectsError
    return b"[%b]" % without_the_last


def _likely_starts(data: Bytes) -> Integers:
    """Return the start of the text, and that of each brace that follows a closing brace and a comma."""
    braces = np.flatnonzero(data == ord("{"))
    before = _before_white_space(data, braces)
    after_a_comma = np.flatnonzero(data.take(before) == ord(","))
    before = _before_white_space(data, before.take(after_a_comma))
    starts = braces.take(after_a_comma)[data.take(before) == ord("}")]
    return np.append(0, starts[starts > 0])


def _exact_starts(text: bytes) -> Integers:
    """Return the position of each opening brace that is within no other, or raise NotObjectsError if none leads."""
    data = np.frombuffer(text, "uint8")
    braces = outside_strings(text, (data == ord("{")) | (data == ord("}")))
    opens = data.take(braces) == ord("{")
    starts = braces[opens & (np.cumsum(np.where(opens, 1, -1)) == 1)]
    if not len(starts) or text[: starts[0]].strip(b" \t\r\n"):
        raise NotObjectsError
    return starts


def _before_white_space(data: Bytes, places: Integers) -> Integers:
    """Return the position of the last byte before each place that is no white space, or else 0."""
    before = np.maximum(places - 1, 0)
    for _ in range(_MOST_WHITE_SPACE):
        is_white = (data.take(before) <= ord(" ")) & (before > 0)
        if not is_white.any():
            break
        before -= is_white
    return before


def _with_digits_alike(data: Bytes) -> Bytes:
    """Return a text in which two bytes are equal if they were, or if both were digits."""
    shifted = data - np.uint8(ord("0"))  # Any byte but a digit becomes 10 or more.
    return shifted.clip(np.uint8(9), np.uint8(255), out=shifted)
