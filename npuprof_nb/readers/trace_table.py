"""The events of a Chrome trace as one table, with exact times and the arguments that a reader asks for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.numbers import Column, first_refused, microseconds_to_ns, to_series
from npuprof_nb.readers.trace_stream import Event, TraceStream
from npuprof_nb.tables import INTEGER, TEXT

_NULL = msgspec.Raw(b"null")
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Trace:
    """`events` has ph, cat, name, pid, tid, id, start_ns, duration_ns and a column of JSON text per argument.

    Counter and metadata events also have `args`, the JSON text of all their arguments. Text is categorical.
    """

    events: pd.DataFrame
    header: dict[str, Any]


def read_trace(path: Path, arguments: Sequence[str], note: Callable[[str], None]) -> Trace:
    fields = {f"a{number}": name for number, name in enumerate(arguments)}
    wanted = msgspec.defstruct("Args", [(field, msgspec.Raw, _NULL) for field in fields], rename=fields, gc=False)
    decoder = msgspec.json.Decoder(list[wanted])  # type: ignore[valid-type]

    def batch(events: list[Event]) -> pa.Table:
        columns = {
            name: pa.array(map(attrgetter(name), events), pa.string(), size=len(events))
            for name in ("ph", "cat", "name")
        }
        columns |= {name: _unquoted(_json_text(events, name)) for name in ("pid", "tid", "id")}
        args = _json_text(events, "args")
        columns["args"] = pc.if_else(pc.is_in(columns["ph"], pa.array(["C", "M"])), args, _NO_TEXT)
        objects = pc.if_else(pc.starts_with(args, "{"), args, "{}").fill_null("{}")
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(objects)], objects), ",")[0].as_buffer()
        decoded = decoder.decode(b"[" + joined.to_pybytes() + b"]")
        columns |= {name: _json_text(decoded, field) for field, name in fields.items()}
        times = {"start_ns": _times(path, events, "ts"), "duration_ns": _times(path, events, "dur")}
        return pa.table({name: pc.dictionary_encode(column) for name, column in columns.items()} | times)

    stream = TraceStream(path, note)
    table = pa.concat_tables([batch(events) for events in stream if events] or [batch([])])
    events = pd.DataFrame({name: to_series(table[name]) for name in table.column_names}, copy=False)
    base = stream.header.get("baseTimeNanoseconds")
    if isinstance(base, int | str) and str(base).isdecimal() and int(base) < 2**62:
        events["start_ns"] += int(base)
    return Trace(events, stream.header)


def _json_text(structs: Sequence[Any], field: str) -> Column:
    """One raw field of all structs. Joining and splitting does in C what would otherwise be a loop."""
    if not structs:
        return pa.array([], pa.string())
    joined = b"\0".join(map(attrgetter(field), structs)).decode(errors="replace")
    text = pc.split_pattern(pa.array([joined], pa.string()), "\0").values
    return pc.if_else(pc.equal(text, "null"), _NO_TEXT, text)


def _unquoted(text: Column) -> Column:
    return pc.ascii_trim(text, '" ')


def _times(path: Path, events: list[Event], field: str) -> Column:
    text = _unquoted(_json_text(events, field))
    text = pc.if_else(pc.equal(text, ""), _NO_TEXT, text)
    try:
        return microseconds_to_ns(text)
    except pa.ArrowInvalid as error:
        at = first_refused(text, microseconds_to_ns)
        raise ReadError(
            f"{path}: the event {events[at].name!r} has {field} {text[at].as_py()[:80]!r}, which is not a time in "
            "microseconds. Export the trace again."
        ) from error


def decode(column: pd.Series, convert: Callable[[Any], object], dtype: object = TEXT) -> pd.Series:
    """Decode a categorical column of JSON text, once per distinct value in use."""
    column = column.cat.remove_unused_categories()
    values: Iterable[Any] = json.loads(f"[{','.join(column.cat.categories)}]")
    converted = pd.array([convert(value) for value in values], dtype=dtype)
    return pd.Series(converted.take(column.cat.codes.to_numpy(), allow_fill=True), index=column.index)


def integers(column: pd.Series) -> pd.Series:
    """A categorical column as whole numbers, with NA for any other value."""
    text = pc.ascii_trim(pa.array(column.cat.categories, pa.string()), '"')
    whole = pc.cast(
        pc.if_else(pc.match_substring_regex(text, r"^-?(\d{1,18}|[1-8]\d{18})$"), text, _NO_TEXT), pa.int64()
    )
    values = to_series(whole).array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, index=column.index, dtype=INTEGER)


def identifiers(column: pd.Series) -> pd.Series:
    """Process or thread ids as numbers. Those that are words get negative ones."""
    digits = column.cat.categories.astype(TEXT).str.extract(r"^(?:stream |thread )?(-?\d{1,18})$", expand=False)
    numbers = pd.Series(digits).astype(INTEGER).fillna(pd.Series(-2 - np.arange(len(digits))))
    return pd.Series(numbers.array.take(column.cat.codes.to_numpy(), allow_fill=True), index=column.index).fillna(-1)
