"""Where the wanted members of a JSON list of objects lie, found with array operations that free Python's lock.

The text's *marks* are the brackets, commas and colons outside its strings. A member is then a colon: its key lies
between the mark before and the colon, and its value between the colon and a later mark.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.intervals import last_marked
from npuprof_nb.readers.decode.byte_arrays import Stretches, as_bits, within_quotes

# The key of an object's member, perhaps followed by the key of a member of that member.
KeyPath: TypeAlias = tuple[str, ...]

# With this bit set, square brackets become curly ones.
_CURLY_BIT = 32
# How many brackets are open within the list, within one of its objects, and within a member of that.
_IN_THE_LIST, _IN_AN_OBJECT, _IN_A_MEMBER = 1, 2, 3
_UNWANTED = -1
_COMMA = pa.scalar(b",")
# It checks the syntax, and builds nothing.
_CHECKER = msgspec.json.Decoder(msgspec.Raw)


class NotObjectsError(ValueError):
    """A text is not valid JSON, or holds other things than objects."""


@dataclass(frozen=True)
class Layout:
    """Where the objects of a list start, and where their values lie.

    `offsets` and `lengths` have a row for each path and a column for each object. An offset counts from the start of
    its object. A value includes the white space around it, and one that is absent has no length.
    """

    starts: Integers
    offsets: npt.NDArray[np.int32]
    lengths: npt.NDArray[np.int32]


def layout_of(text: bytes, paths: Sequence[KeyPath]) -> Layout:
    """Return the layout of a JSON list of objects, or raise NotObjectsError."""
    require_valid(text)
    marks = _Marks(text)
    objects = marks.objects()
    colons, path_of_colon = marks.members(paths)
    owner = np.searchsorted(objects, colons) - 1
    starts = marks.places[objects]
    value_starts = marks.places[colons] + 1
    offsets, lengths = np.zeros((2, len(paths), len(objects)), "int32")
    offsets[path_of_colon, owner] = value_starts - starts[owner]
    lengths[path_of_colon, owner] = marks.places[marks.after_values(colons)] - value_starts
    return Layout(starts, offsets, lengths)


def require_valid(text: bytes) -> None:
    """Raise NotObjectsError unless the text is valid JSON. The bytes within its strings need not be UTF-8."""
    try:
        _CHECKER.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise NotObjectsError from error


def as_list(values: pa.Array) -> bytes:
    """Return the text of a JSON list, given that of each of its values."""
    one_list = pa.ListArray.from_arrays(pa.array([0, len(values)], pa.int32()), values.view(pa.binary()))
    return b"[%b]" % pc.binary_join(one_list, _COMMA)[0].as_py()


class _Marks:
    """The marks of a valid JSON list. `places` has their positions in the text, and the methods go by their numbers."""

    def __init__(self, text: bytes) -> None:
        self._data = np.frombuffer(text, "uint8")
        self.places = _places_of_marks(text)
        self._signs = self._data[self.places]
        curly = self._signs | _CURLY_BIT
        self._opens = curly == ord("{")
        closes = curly == ord("}")
        self._depth = np.cumsum(self._opens.view("int8") - closes.view("int8"), dtype="int32")  # After each mark

    def objects(self) -> Integers:
        """Return the brace that opens each entry of the list, or raise NotObjectsError if one has none."""
        entries = np.flatnonzero(self._opens & (self._depth == _IN_AN_OBJECT))
        # An entry that is in brackets adds two marks at the list's own depth, and any other adds one.
        are_in_brackets = np.count_nonzero(self._depth == _IN_THE_LIST) == 2 * len(entries)
        if not are_in_brackets or (self._signs[entries] != ord("{")).any():
            raise NotObjectsError
        return entries

    def members(self, paths: Sequence[KeyPath]) -> tuple[Integers, Integers]:
        """Return the colons of the members at these paths, and for each the position of its path."""
        colons = np.flatnonzero((self._signs == ord(":")) & (self._depth <= _IN_A_MEMBER))
        keys, key_of_colon = Stretches(self._data, self.places[colons - 1] + 1, self.places[colons]).distinct()
        names = json.loads(as_list(keys).decode(errors="replace"))
        is_outer = self._depth[colons] == _IN_AN_OBJECT
        # The member around a colon is that of the last outer colon before it.
        outer_key = key_of_colon[last_marked(is_outer)]

        found = np.full(len(colons), _UNWANTED)
        for outer in {path[:-1] for path in paths}:
            is_within = is_outer
            if outer:
                is_within = ~is_outer & np.array([(name,) == outer for name in names], bool)[outer_key]
            number_of = {path[-1]: number for number, path in enumerate(paths) if path[:-1] == outer}
            numbers = np.array([number_of.get(name, _UNWANTED) for name in names], "int64")
            np.copyto(found, numbers[key_of_colon], where=is_within)
        wanted = np.flatnonzero(found != _UNWANTED)
        return colons[wanted], found[wanted]

    def after_values(self, colons: Integers) -> Integers:
        """Return the mark that follows the value of each colon. For a list or an object, it follows the closing one."""
        following = colons + 1
        for depth in (_IN_AN_OBJECT, _IN_A_MEMBER):
            nested = np.flatnonzero(self._opens[colons + 1] & (self._depth[colons] == depth))
            if len(nested):
                closings = np.flatnonzero((self._depth[:-1] > depth) & (self._depth[1:] == depth)) + 1
                following[nested] = closings[np.searchsorted(closings, colons[nested])] + 1
        return following


def _places_of_marks(text: bytes) -> Integers:
    """Return the positions of the brackets, commas and colons that are outside strings."""
    data = np.frombuffer(text, "uint8")
    curly = data | _CURLY_BIT
    is_mark = (curly == ord("{")) | (curly == ord("}")) | (data == ord(",")) | (data == ord(":"))
    return outside_strings(text, is_mark)


def outside_strings(text: bytes, flags: Flags) -> Integers:
    """Return the positions of the flagged bytes of a JSON text that are outside its strings."""
    data = np.frombuffer(text, "uint8")
    is_quote = data == ord('"')
    if (is_quote[1:] & (data[:-1] == ord("\\"))).any():
        without_escapes = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_quote = np.frombuffer(without_escapes, "uint8") == ord('"')
    outside = as_bits(flags) & ~within_quotes(is_quote)
    return np.flatnonzero(np.unpackbits(outside.view("uint8"), bitorder="little").view(bool))
