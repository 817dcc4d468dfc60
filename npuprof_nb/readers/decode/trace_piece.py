"""One piece of a trace as columns: times in nanoseconds, whole numbers, and codes for everything else."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.readers.decode.json_members import KeyPath, NotObjectsError, as_list, require_valid
from npuprof_nb.readers.decode.json_objects import Objects
from npuprof_nb.readers.decode.numbers import MAX_QUOTED_CHARACTERS, first_refused, microseconds_to_ns

# Stands for NA among whole numbers. No time or id is that low.
NO_NUMBER = np.iinfo("int64").min
FLOW_PHASES = ("s", "f")
# An event's own members: those that are text, those that are ids of either type, and its times.
TEXT_FIELDS = ("ph", "cat", "name")
ID_FIELDS = ("pid", "tid", "id")
_TIME_FIELDS = ("ts", "dur")

_WHITE_SPACE = " \t\r\n"
_NO_TEXT = pa.scalar(None, pa.string())
_NO_TEXTS = pa.array([], pa.string())
_TEXTS = msgspec.json.Decoder(list[str | None])
# Up to 19 digits, as long as the number surely fits in an int64.
_INT64 = r"^-?(\d{1,18}|[1-8]\d{18})$"


@dataclass(frozen=True)
class Wanted:
    """What to read of a trace.

    Attributes
    ----------
    texts, integers
        For each column, the path of its value within an event. The first are kept as JSON text.
    phases, named, flows
        Which events are kept, as `read_trace` says.
    """

    texts: Mapping[str, KeyPath]
    integers: Mapping[str, KeyPath]
    phases: frozenset[str]
    named: frozenset[str]
    flows: frozenset[str]

    @cached_property
    def paths(self) -> list[KeyPath]:
        """The paths of all values that are read."""
        own = [(field,) for field in (*TEXT_FIELDS, *ID_FIELDS, *_TIME_FIELDS)]
        return [*own, *self.texts.values(), *self.integers.values()]


@dataclass(frozen=True)
class Coded:
    """A column as the distinct JSON texts in it, and for each row its position among them, or -1."""

    texts: pa.Array
    codes: npt.NDArray[np.signedinteger]


@dataclass(frozen=True)
class Piece:
    """The wanted events of a piece. A column that none of them has is absent."""

    count: int
    coded: dict[str, Coded]
    numbers: dict[str, Integers]


def read_piece(path: Path, wanted: Wanted, text: memoryview) -> Piece:
    """Return the columns of events that each have a comma after them, or raise NotObjectsError for other text."""
    objects = Objects(text, wanted.paths)
    # The wanted phases and categories have no digits, so one event tells for all of its shape.
    example_rows, shapes = objects.by_shape()
    examples = _Rows(objects, example_rows)
    phase = examples.coded(("ph",))
    is_wanted_flow = _where(phase, FLOW_PHASES.__contains__) & _where(
        examples.coded(("cat",)), wanted.flows.__contains__
    )
    is_kept = (_where(phase, wanted.phases.__contains__) | is_wanted_flow).take(shapes)
    if wanted.named:
        stems = tuple(re.split("[0-9]", name)[0] for name in wanted.named)
        names = examples.coded(("name",), ~is_kept.take(example_rows))
        may_be_named = _where(names, lambda name: name.startswith(stems))
        candidates = np.flatnonzero(may_be_named.take(shapes) & ~is_kept)
        is_kept[candidates] = _where(_Rows(objects, candidates).coded(("name",)), wanted.named.__contains__)

    rows = np.flatnonzero(is_kept)
    kept = _Rows(objects, rows)
    phase = Coded(phase.texts, phase.codes.take(shapes.take(rows)))
    is_flow = is_wanted_flow.take(shapes.take(rows))
    # Each flow may have a name of its own, and nothing but flows is joined by id.
    coded = {"ph": phase, "name": kept.coded(("name",), ~is_flow), "id": kept.coded(("id",), is_flow)}
    coded |= {field: kept.coded((field,)) for field in ("cat", "pid", "tid")}
    coded |= {column: kept.coded(key_path) for column, key_path in wanted.texts.items()}
    numbers = {field: kept.times_ns(field, path) for field in _TIME_FIELDS}
    numbers |= {column: kept.integers(key_path) for column, key_path in wanted.integers.items()}
    return Piece(len(phase.codes), {name: column for name, column in coded.items() if len(column.texts)}, numbers)


def whole_numbers(json_texts: pa.Array) -> pa.Array:
    """Return JSON texts as whole numbers, quoted or not, with null for any other value."""
    text = pc.ascii_trim(json_texts, f'"{_WHITE_SPACE}')
    return pc.cast(pc.if_else(pc.match_substring_regex(text, _INT64), text, _NO_TEXT), pa.int64())


def trimmed(json_texts: pa.Array, *, of_quotes: bool = False) -> pa.Array:
    """Return JSON texts without the white space around them, and with null for the word ``null``."""
    text = pc.ascii_trim(json_texts, _WHITE_SPACE + '"' * of_quotes)
    is_null = pc.equal(text, "null")
    if pc.any(is_null).as_py():
        return pc.if_else(is_null, _NO_TEXT, text)
    return text


class _Rows:
    """Some of a piece's events, whose values are read a column at a time."""

    def __init__(self, objects: Objects, rows: Integers) -> None:
        self._objects = objects
        self._rows = rows

    def coded(self, key_path: KeyPath, only: Flags | None = None) -> Coded:
        """Return the values at a path, for all rows or `only` some."""
        if not self._objects.have(key_path):
            return Coded(_NO_TEXTS, np.full(len(self._rows), -1, "int8"))
        present, values = self._objects.values(key_path, self._rows, only)
        texts, present_codes = values.distinct()
        codes = np.full(len(self._rows), -1, np.min_scalar_type(-len(texts) - 1))
        codes[present] = present_codes
        if key_path[0] == "args":  # A digit can spoil a value, as in 007, that is valid in its shape's example.
            require_valid(as_list(texts))
        elif key_path[0] in TEXT_FIELDS:
            _as_strings(texts)
        return Coded(_as_utf_8(texts), codes)

    def integers(self, key_path: KeyPath) -> Integers:
        """Return the values at a path as whole numbers."""
        present, values = self._objects.values(key_path, self._rows)
        return self._spread(present, whole_numbers(_as_utf_8(values.copied())))

    def times_ns(self, field: str, path: Path) -> Integers:
        """Return a field of microseconds, quoted or not, or raise a ReadError that names the first faulty event."""
        present, values = self._objects.values((field,), self._rows)
        text = trimmed(_as_utf_8(values.copied()), of_quotes=True)
        if pc.any(is_empty := pc.equal(text, "")).as_py():
            text = pc.if_else(is_empty, _NO_TEXT, text)
        try:
            return self._spread(present, microseconds_to_ns(text))
        except pa.ArrowInvalid as error:
            row = first_refused(text, microseconds_to_ns)
            _, names = self._objects.values(("name",), self._rows[present[[row]]])
            name = next(iter(json.loads(as_list(names.copied()).decode(errors="replace"))), None)
            raise ReadError(
                f"{path}: the event {name!r} has {field} {text[row].as_py()[:MAX_QUOTED_CHARACTERS]!r}, "
                "which is not a time in microseconds. Export the trace again."
            ) from error

    def _spread(self, present: Integers, numbers: pa.Array) -> Integers:
        """Return a number for each row, given those of the rows that have a value."""
        column = np.full(len(self._rows), NO_NUMBER)
        column[present] = numbers.fill_null(NO_NUMBER).to_numpy()
        return column


def _where(column: Coded, test: Callable[[str], bool]) -> Flags:
    """Return which rows hold a string that passes a test."""
    by_code = [text is not None and test(text) for text in _as_strings(column.texts)]
    return np.array([*by_code, False]).take(column.codes)  # The last is for the code -1.


def _as_strings(json_texts: pa.Array) -> list[str | None]:
    """Return what JSON texts hold, or raise NotObjectsError unless each is a sound string or null."""
    try:
        return _TEXTS.decode(as_list(json_texts))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NotObjectsError from error


def _as_utf_8(values: pa.Array) -> pa.Array:
    """Return bytes as text, in which any that are not UTF-8 are replaced."""
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([value.decode(errors="replace") for value in values.to_pylist()], pa.string())
