"""The events of a Chrome trace as one table, with exact times and the arguments that a reader asks for.

As a rule, no Python code runs for any one event. The reading thread has msgspec write the decoded events out again as
lines of JSON text, one value a line. Meanwhile other threads cut those lines into Arrow columns, which does not need
Python's lock. What is then done to text is done once for each distinct value.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress
from operator import attrgetter, or_
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, TEXT, as_text, coded, to_series
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.files import enough_memory
from npuprof_nb.readers.decode.numbers import MAX_QUOTED_CHARACTERS, Column, first_refused, microseconds_to_ns
from npuprof_nb.readers.decode.trace_stream import NULL, Event, TraceStream
from npuprof_nb.support.threads import in_threads

_NO_TEXT = pa.scalar(None, pa.string())
_ENCODER = msgspec.json.Encoder()
_TEXT_FIELDS = ("ph", "cat", "name")
_ID_FIELDS = ("pid", "tid", "id")
_TIME_FIELDS = ("ts", "dur")
_OWN_FIELDS = Event.__struct_fields__[:-1]  # All but args, which is the last
_BATCH_EVENTS = 30_000
# A time base from here on could overflow an int64 when the events' times are added to it.
_BASE_TIME_LIMIT_NS = 2**62
# Up to 19 digits, as long as the number surely fits in an int64.
_INT64 = r"^-?(\d{1,18}|[1-8]\d{18})$"
_NUMERIC_ID = r"^(?:stream |thread )?(-?\d{1,18})$"
# The number for a process or thread id that is absent. Ids that are words get the numbers below it.
_ABSENT_ID = -1


@dataclass(frozen=True)
class Trace:
    """A trace that has been read.

    Attributes
    ----------
    events
        Has ph, cat, name, process, thread, id, start_ns, duration_us, and a column of JSON text for each argument.
        Text is categorical.
    header
        The trace's members other than its events.
    cut_off
        Whether a file of the trace ends before its list of events does.
    zero_ns
        The instant from which the file's stamps count.
    """

    events: pd.DataFrame
    header: dict[str, Any]
    cut_off: bool
    zero_ns: int

    @cached_property
    def spans(self) -> pd.DataFrame:
        """The events that should have a start and a duration, whether or not they do."""
        return self.events[self.events["ph"].isin(["X", "B"])]

    @cached_property
    def flows(self) -> pd.DataFrame:
        """The starts and finishes of the arrows between events."""
        return self.phase("s", "f")

    def phase(self, *phases: str) -> pd.DataFrame:
        """Return the events of these phases that have a start."""
        events = self.events
        return events[events["ph"].isin(phases) & events["start_ns"].notna()]


@dataclass(frozen=True)
class _Batch:
    """Events of one file as pieces of text, with one JSON value a line, event after event."""

    path: Path
    own_fields: list[bytes]
    arguments: list[bytes]


def read_trace(
    paths: Sequence[Path],
    arguments: Mapping[str, str] | None,
    note: AddNote,
    phases: str = "XBiIsfM",
    named: frozenset[str] = frozenset(),
) -> Trace:
    """Read one trace, which may be sliced into several files.

    Parameters
    ----------
    arguments
        For each argument that is wanted, the name of its column. With None, the column `args` has the JSON text of all.
    phases
        The letter of each phase whose events are kept.
    named
        Events of these names are kept too, whatever their phase.
    """
    event_type = _event_type(arguments)
    argument_columns = ["args"] if arguments is None else list(arguments.values())
    no_arguments = event_type().args
    streams = {path: TraceStream(path, note, event_type) for path in paths}
    batches = chain.from_iterable(
        _batches(path, stream, no_arguments, frozenset(phases), named) for path, stream in streams.items()
    )
    with enough_memory(paths[0]):
        events = _as_frame(batches, argument_columns)

    header = streams[paths[0]].header
    zero_ns = _base_time_ns(header)
    events["start_ns"] = events.pop("ts") + zero_ns
    events["process"] = _ids_as_numbers(events.pop("pid"))
    events["thread"] = _ids_as_numbers(events.pop("tid"))
    events["duration_us"] = events.pop("dur").to_numpy("float64", na_value=np.nan) / 1000
    return Trace(events, header, cut_off=not all(stream.ended for stream in streams.values()), zero_ns=zero_ns)


def _event_type(arguments: Iterable[str] | None) -> Any:
    """Return a type of event whose `args` is a struct of only these arguments, each of which stays JSON text."""
    if arguments is None:
        return Event
    # An argument's name need not be a Python name, so the fields are numbered.
    json_names = {f"a{number}": name for number, name in enumerate(arguments)}
    fields = [(field, msgspec.Raw, NULL) for field in json_names]
    args_type: Any = msgspec.defstruct("Args", fields, rename=json_names, gc=False, frozen=True)
    # An event whose args are no object must decode too.
    any_args = args_type | list[Any] | str | float | bool | None
    return msgspec.defstruct("Event", [("args", any_args, args_type())], bases=(Event,), gc=False)


def _batches(
    path: Path, stream: TraceStream, no_arguments: Any, phases: frozenset[str], named: frozenset[str]
) -> Iterator[_Batch]:
    """Yield the wanted events as lines of text. `no_arguments` is the `args` of an event that has none."""
    # In a flat list of every event's fields, each event's args follow its own fields.
    where_args_are = slice(len(_OWN_FIELDS), None, len(_OWN_FIELDS) + 1)
    batch = _Batch(path, [], [])
    event_count = 0
    for events in stream:
        values = _flatten(_wanted_events(events, phases, named))
        args = values[where_args_are]
        del values[where_args_are]
        event_count += len(args)
        batch.own_fields.append(_as_lines(values))
        batch.arguments.append(_as_lines(_argument_values(args, no_arguments)))
        if event_count >= _BATCH_EVENTS:
            yield batch
            batch = _Batch(path, [], [])
            event_count = 0
    yield batch


def _wanted_events(events: list[Event], phases: frozenset[str], named: frozenset[str]) -> Iterator[Event]:
    """Return the events that have one of the phases or of the names.

    `map` over built-in functions loops in C, where a comprehension would run Python code for each event.
    """
    is_wanted = map(phases.__contains__, map(attrgetter("ph"), events))
    if named:
        names = list(map(attrgetter("name"), events))
        if not named.isdisjoint(names):
            has_the_name = map(named.__contains__, names)
            is_wanted = map(or_, is_wanted, has_the_name)
    return compress(events, is_wanted)


def _flatten(structs: Iterable[msgspec.Struct]) -> list[Any]:
    """Return the values of all fields in one list, struct after struct."""
    return list(chain.from_iterable(map(astuple, structs)))


def _argument_values(args: list[Any], no_arguments: Any) -> list[Any]:
    """Return the values of the wanted arguments, event after event, given each event's `args`."""
    if not isinstance(no_arguments, msgspec.Struct):
        return args  # Each is the JSON text of all arguments.
    args_type = type(no_arguments)
    if set(map(type, args)) - {args_type}:  # Rare: some event's args are no object, and so count as none.
        args = list(args)
        for position, event_args in enumerate(args):
            if type(event_args) is not args_type:
                args[position] = no_arguments
    return _flatten(args)


def _as_lines(values: list[object]) -> bytes:
    """Return the JSON text of each value, on a line of its own."""
    text = _ENCODER.encode_lines(values)
    line_count = np.count_nonzero(np.frombuffer(text, "uint8") == ord("\n"))
    if line_count == len(values):
        return text
    # In an indented file, a raw value such as a list has line breaks of its own.
    return b"".join(_ENCODER.encode(value).replace(b"\n", b" ") + b"\n" for value in values)


def _as_frame(batches: Iterator[_Batch], argument_columns: Sequence[str]) -> pd.DataFrame:
    """Return the events of all batches, with a column for each of their own fields and for each argument."""
    table = pa.concat_tables(in_threads(partial(_as_table, argument_columns), batches))
    names = table.column_names
    # With the table gone, popping lets go of each Arrow column as soon as it is converted.
    columns = dict(zip(names, table.columns, strict=True))
    del table
    converted = in_threads(lambda name: _as_series(name, columns.pop(name)), names)
    return pd.DataFrame(dict(zip(names, converted, strict=True)), copy=False)


def _as_table(argument_columns: Sequence[str], batch: _Batch) -> pa.Table:
    """Return one batch with its times in nanoseconds, and every other column as dictionary-encoded lines."""
    lines = _deal_out(batch.own_fields, _OWN_FIELDS) | _deal_out(batch.arguments, argument_columns)
    times = {field: _times_ns(batch.path, lines.pop(field), field, lines["name"]) for field in _TIME_FIELDS}
    texts = {name: pc.dictionary_encode(column) for name, column in lines.items()}
    return pa.table(texts | times)


def _deal_out(pieces: list[bytes], names: Sequence[str]) -> dict[str, pa.Array]:
    """Return columns with these names, to which the lines of the text are dealt in turn."""
    lines = _split_lines(pieces)
    return {name: lines.take(np.arange(first, len(lines), len(names))) for first, name in enumerate(names)}


def _split_lines(pieces: list[bytes]) -> pa.Array:
    """Return each line, with its line break, so that the text itself can be the array's buffer."""
    # The decoder passes raw values on unchecked, so bad bytes are replaced here.
    data = b"".join(pieces).decode(errors="replace").encode()
    ends = np.flatnonzero(np.frombuffer(data, "uint8") == ord("\n")) + 1
    offsets = pa.py_buffer(np.append(0, ends).astype("int32"))
    return pa.Array.from_buffers(pa.string(), len(ends), [None, offsets, pa.py_buffer(data)])


def _times_ns(path: Path, lines: pa.Array, field: str, event_names: pa.Array) -> Column:
    """Convert lines of microseconds, quoted or not, or raise a ReadError that names the first faulty event."""
    text = pc.ascii_trim(lines, '" \n')
    is_absent = pc.or_(pc.equal(text, "null"), pc.equal(text, ""))
    if pc.any(is_absent).as_py():
        text = pc.if_else(is_absent, _NO_TEXT, text)
    try:
        return microseconds_to_ns(text)
    except pa.ArrowInvalid as error:
        row = first_refused(text, microseconds_to_ns)
        name = json.loads(event_names[row].as_py())
        value = text[row].as_py()[:MAX_QUOTED_CHARACTERS]
        raise ReadError(
            f"{path}: the event {name!r} has {field} {value!r}, "
            "which is not a time in microseconds. Export the trace again."
        ) from error


def _as_series(name: str, column: pa.ChunkedArray) -> pd.Series:
    """Return a column of times as integers, and any other as categorical text."""
    if name in _TIME_FIELDS:
        return to_series(column)
    whole = column.combine_chunks()
    texts = to_series(_texts_of_lines(name, whole.dictionary))
    return pd.Series(coded(texts.array, whole.indices.fill_null(-1).to_numpy()))


def _texts_of_lines(name: str, lines: pa.Array) -> pa.Array:
    """Return what a column's distinct lines hold. Ids lose their quotes, and arguments stay JSON text."""
    trimmed_characters = "\n"
    if name in _ID_FIELDS:
        trimmed_characters += '" '
    texts = pc.ascii_trim(lines, trimmed_characters)
    if name in _TEXT_FIELDS:
        return pa.array(parse_all(texts.to_pylist()), pa.string())
    return pc.if_else(pc.equal(texts, "null"), _NO_TEXT, texts)


def _base_time_ns(header: dict[str, Any]) -> int:
    """Return the time from which the header says that the events count, or 0 if it gives none that can be used."""
    base = header.get("baseTimeNanoseconds")
    if isinstance(base, int | str) and str(base).isdecimal() and int(base) < _BASE_TIME_LIMIT_NS:
        return int(base)
    return 0


def _ids_as_numbers(column: pd.Series) -> pd.Series:
    """Return process or thread ids as numbers. Those that are words get negative ones."""
    digits = column.cat.categories.astype(TEXT).str.extract(_NUMERIC_ID, expand=False)
    for_words = pd.Series(_ABSENT_ID - 1 - np.arange(len(digits)))
    numbers = pd.Series(digits).astype(INTEGER).fillna(for_words)
    # The code of NA is -1, which picks the last entry.
    by_code = np.append(numbers.to_numpy("int64"), _ABSENT_ID)
    return pd.Series(by_code[column.cat.codes.to_numpy()], column.index, INTEGER)


def parse_all(json_texts: Iterable[str]) -> list[Any]:
    """Parse many JSON texts as one list, which is far quicker than parsing each."""
    with _refusing_odd_arguments():
        return json.loads(f"[{','.join(json_texts)}]")


@contextmanager
def _refusing_odd_arguments() -> Iterator[None]:
    """Turn the errors of a value that is valid JSON, but beyond Python's limits, into ReadError."""
    try:
        yield
    except (RecursionError, ValueError) as error:
        raise ReadError(
            "An event's arguments nest far deeper, or hold a far longer number, than those of any trace. "
            "Export the trace again."
        ) from error


def decode_column(column: pd.Series, convert: Callable[[Any], str | None], dtype: object = TEXT) -> pd.Series:
    """Decode a categorical column of JSON text, and `convert` each distinct value in use to text or None.

    The result is categorical if `dtype` is ``"category"``, and otherwise text.
    """
    categories = column.cat.categories
    codes = column.cat.codes.to_numpy()
    # The codes are shifted by one for counting, since that of NA is -1.
    is_used = np.bincount(codes + np.int64(1), minlength=len(categories) + 1)[1:] > 0
    with _refusing_odd_arguments():
        converted = [convert(value) for value in parse_all(categories[is_used].tolist())]
    # For each code, its place among those in use. The last entry keeps -1 as it is.
    new_codes = np.append(np.cumsum(is_used) - 1, -1)
    texts = pd.Series(coded(converted, new_codes[codes]), index=column.index)
    if dtype == "category":
        return texts
    return as_text(texts)


def integer_column(column: pd.Series) -> pd.Series:
    """Return a categorical column of JSON text as whole numbers, with NA for any other value."""
    text = pc.ascii_trim(pa.array(column.cat.categories, pa.string()), '"')
    is_whole = pc.match_substring_regex(text, _INT64)
    by_code = to_series(pc.cast(pc.if_else(is_whole, text, _NO_TEXT), pa.int64()))
    values = by_code.array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, index=column.index, dtype=INTEGER)


def nested_shapes(dims: Any) -> str | None:
    """Return shapes such as ``[[32, 1024], [1024], []]`` as ``32,1024;1024;``.

    The members of a tensor list each get a slot.
    """
    if not dims:
        return None
    return ";".join(_shape_slots(dims))


def _shape_slots(value: Any) -> list[str]:
    if not isinstance(value, list):
        return [str(value)]
    if any(isinstance(member, list) for member in value):
        return [slot for member in value for slot in _shape_slots(member)]
    return [",".join(map(str, value))]
