"""The events of a Chrome trace as one table, with exact times and the arguments that a reader asks for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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
from npuprof_nb.readers.decode.numbers import Column, first_refused, microseconds_to_ns
from npuprof_nb.readers.decode.trace_stream import Event, TraceStream
from npuprof_nb.support.threads import in_threads

_NULL = msgspec.Raw(b"null")
_NO_TEXT = pa.scalar(None, pa.string())
_ENCODER = msgspec.json.Encoder()
_TEXTS, _IDS, _TIMES = ("ph", "cat", "name"), ("pid", "tid", "id"), ("ts", "dur")
_OWN = Event.__struct_fields__[:-1]  # All but args
_BATCH_EVENTS = 30_000


@dataclass(frozen=True)
class Trace:
    """`events` has ph, cat, name, process, thread, id, start_ns, duration_us and a column of JSON text per argument.

    Text is categorical.
    """

    events: pd.DataFrame
    header: dict[str, Any]
    cut_off: bool

    @cached_property
    def spans(self) -> pd.DataFrame:
        return self.phase("X")

    @cached_property
    def flows(self) -> pd.DataFrame:
        return self.phase("s", "f")

    def phase(self, *phases: str) -> pd.DataFrame:
        """The events of these phases that have the times they need."""
        events = self.events
        wanted = events["ph"].isin(phases) & events["start_ns"].notna()
        return events[wanted & ((events["ph"] != "X") | (events["duration_us"] >= 0))]


def read_trace(
    paths: Sequence[Path],
    arguments: Mapping[str, str] | None,
    note: AddNote,
    phases: str = "XiIsfM",
    named: str = "",
) -> Trace:
    """The events of these phases, and any that are `named` so, in one trace, which may be sliced into files.

    `arguments` names the column of each one that is wanted. With None, `args` has the JSON text of all.

    This thread turns decoded events into lines of text, with no Python code run for any one event. Other threads make
    columns of those meanwhile, which needs no lock.
    """
    event, names = _event_type(arguments), ["args"] if arguments is None else list(arguments.values())
    streams = {path: TraceStream(path, note, event) for path in paths}
    batches = (
        (path, lines)
        for path, stream in streams.items()
        for lines in _as_lines(stream, event().args, frozenset(phases), named)
    )
    table = pa.concat_tables(in_threads(lambda batch: _as_table(*batch, names), batches))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    del table
    finished = in_threads(lambda name: (name, _finished(name, columns.pop(name))), list(columns))
    events, header = pd.DataFrame(dict(finished), copy=False), streams[paths[0]].header
    base = header.get("baseTimeNanoseconds")
    has_base = isinstance(base, int | str) and str(base).isdecimal() and int(base) < 2**62
    events["start_ns"] = events.pop("ts") + int(str(base)) if has_base else events.pop("ts")
    events["process"], events["thread"] = _identifiers(events.pop("pid")), _identifiers(events.pop("tid"))
    events["duration_us"] = events.pop("dur").to_numpy("float64", na_value=np.nan) / 1000
    return Trace(events, header, cut_off=not all(stream.ended for stream in streams.values()))


def _event_type(arguments: Iterable[str] | None) -> Any:
    if arguments is None:
        return Event
    fields = {f"a{number}": name for number, name in enumerate(arguments)}
    members = [(field, msgspec.Raw, _NULL) for field in fields]
    wanted: Any = msgspec.defstruct("Args", members, rename=fields, gc=False, frozen=True)
    anything = wanted | list[Any] | str | float | bool | None
    return msgspec.defstruct("Event", [("args", anything, wanted())], bases=(Event,), gc=False)


def _as_lines(
    stream: TraceStream, blank: Any, phases: frozenset[str], named: str
) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """Batches of the events' own fields and of their arguments: one JSON value a line, event after event."""
    own: list[bytes] = []
    arguments: list[bytes] = []
    count = 0
    for events in stream:
        wanted = map(phases.__contains__, map(attrgetter("ph"), events))
        if named and named in (names := list(map(attrgetter("name"), events))):
            wanted = map(or_, wanted, map({named}.__contains__, names))
        cells = list(chain.from_iterable(map(astuple, compress(events, wanted))))
        args = cells[len(_OWN) :: len(_OWN) + 1]
        del cells[len(_OWN) :: len(_OWN) + 1]
        count += len(args)
        if isinstance(blank, msgspec.Struct):
            if set(map(type, args)) - {type(blank)}:
                args = [each if type(each) is type(blank) else blank for each in args]
            args = list(chain.from_iterable(map(astuple, args)))
        own.append(_joined(cells))
        arguments.append(_joined(args))
        if count >= _BATCH_EVENTS:
            yield own, arguments
            own, arguments, count = [], [], 0
    yield own, arguments


def _joined(values: list[object]) -> bytes:
    text = _ENCODER.encode_lines(values)
    if np.count_nonzero(np.frombuffer(text, "uint8") == ord("\n")) == len(values):
        return text
    return b"".join(_ENCODER.encode(value).replace(b"\n", b" ") + b"\n" for value in values)  # Indented lists


def _split(pieces: list[bytes]) -> pa.Array:
    """Return each line, with its line break. The decoder passes raw values on unchecked, so bad bytes end here."""
    data = b"".join(pieces).decode(errors="replace").encode()
    ends = np.flatnonzero(np.frombuffer(data, "uint8") == ord("\n")) + 1
    offsets = pa.py_buffer(np.append(0, ends).astype("int32"))
    return pa.Array.from_buffers(pa.string(), len(ends), [None, offsets, pa.py_buffer(data)])


def _as_table(path: Path, lines: tuple[list[bytes], list[bytes]], arguments: Sequence[str]) -> pa.Table:
    texts: dict[str, pa.Array] = {}
    for cells, names in zip(map(_split, lines), (_OWN, arguments), strict=True):
        texts |= {name: cells.take(np.arange(first, len(cells), len(names))) for first, name in enumerate(names)}
    times = {field: _times(path, texts.pop(field), field, texts["name"]) for field in _TIMES}
    return pa.table({name: pc.dictionary_encode(text) for name, text in texts.items()} | times)


def _times(path: Path, lines: pa.Array, field: str, names: pa.Array) -> Column:
    text = pc.ascii_trim(lines, '" \n')
    absent = pc.or_(pc.equal(text, "null"), pc.equal(text, ""))
    text = pc.if_else(absent, _NO_TEXT, text) if pc.any(absent).as_py() else text
    try:
        return microseconds_to_ns(text)
    except pa.ArrowInvalid as error:
        at = first_refused(text, microseconds_to_ns)
        raise ReadError(
            f"{path}: the event {json.loads(names[at].as_py())!r} has {field} "
            f"{text[at].as_py()[:80]!r}, "
            "which is not a time in microseconds. Export the trace again."
        ) from error


def _finished(name: str, column: pa.ChunkedArray) -> pd.Series:
    """Whatever is done to text is done once for each distinct value."""
    if name in _TIMES:
        return to_series(column)
    whole = column.combine_chunks()
    texts = pc.ascii_trim(whole.dictionary, '" \n' if name in _IDS else "\n")
    if name in _TEXTS:
        texts = pa.array(json.loads(f"[{','.join(texts.to_pylist())}]"), pa.string())
    else:
        texts = pc.if_else(pc.equal(texts, "null"), _NO_TEXT, texts)
    return pd.Series(coded(to_series(texts).array, whole.indices.fill_null(-1).to_numpy()))


def decode(column: pd.Series, convert: Callable[[Any], str | None], dtype: object = TEXT) -> pd.Series:
    """Decode a categorical column of JSON text, once per distinct value in use."""
    codes = column.cat.codes.to_numpy()
    used = np.bincount(codes + np.int64(1), minlength=len(column.cat.categories) + 1)[1:] > 0
    values: Iterable[Any] = json.loads(f"[{','.join(column.cat.categories[used].tolist())}]")
    converted = coded([convert(value) for value in values], np.append(np.cumsum(used) - 1, -1)[codes])
    texts = pd.Series(converted, index=column.index)
    return texts if dtype == "category" else as_text(texts)


def nested_shapes(dims: Any) -> str | None:
    """``[[32, 1024], [1024], []]`` as ``32,1024;1024;``. The members of a tensor list each get a slot."""

    def slots(value: Any) -> list[str]:
        if isinstance(value, list) and any(isinstance(member, list) for member in value):
            return [slot for member in value for slot in slots(member)]
        return [",".join(map(str, value)) if isinstance(value, list) else str(value)]

    return ";".join(slots(dims)) if dims else None


def integers(column: pd.Series) -> pd.Series:
    """A categorical column as whole numbers, with NA for any other value."""
    text = pc.ascii_trim(pa.array(column.cat.categories, pa.string()), '"')
    whole = pc.cast(
        pc.if_else(pc.match_substring_regex(text, r"^-?(\d{1,18}|[1-8]\d{18})$"), text, _NO_TEXT), pa.int64()
    )
    values = to_series(whole).array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, index=column.index, dtype=INTEGER)


def _identifiers(column: pd.Series) -> pd.Series:
    """Process or thread ids as numbers. Those that are words get negative ones."""
    digits = column.cat.categories.astype(TEXT).str.extract(r"^(?:stream |thread )?(-?\d{1,18})$", expand=False)
    numbers = pd.Series(digits).astype(INTEGER).fillna(pd.Series(-2 - np.arange(len(digits))))
    return pd.Series(np.append(numbers.to_numpy("int64"), -1)[column.cat.codes.to_numpy()], column.index, INTEGER)
