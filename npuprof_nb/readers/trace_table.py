"""The events of a Chrome trace as one table, with exact times and the arguments that a reader asks for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from npuprof_nb.readers.numbers import Column, first_refused, microseconds_to_ns
from npuprof_nb.readers.trace_stream import Event, TraceStream
from npuprof_nb.tables import INTEGER, TEXT, to_frame, to_series

_NULL = msgspec.Raw(b"null")
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Trace:
    """`events` has ph, cat, name, process, thread, id, start_ns, duration_us and a column of JSON text per argument.

    Counter and metadata events also have `args`, the JSON text of all their arguments. Text is categorical.
    """

    events: pd.DataFrame
    header: dict[str, Any]
    cut_off: bool

    def phase(self, *phases: str) -> pd.DataFrame:
        """The events of these phases that have the times they need."""
        rows = self.events[self.events["ph"].isin(phases) & self.events["start_ns"].notna()]
        return rows[(rows["ph"] != "X") | (rows["duration_us"] >= 0)]


def read_trace(
    paths: Sequence[Path], arguments: Sequence[str] | Mapping[str, str], note: Callable[[str], None]
) -> Trace:
    """The events of one trace, which may be sliced into several files. A mapping renames the arguments' columns."""
    renamed = arguments if isinstance(arguments, Mapping) else {}
    fields = {f"a{number}": name for number, name in enumerate(arguments)}
    wanted = msgspec.defstruct("Args", [(field, msgspec.Raw, _NULL) for field in fields], rename=fields, gc=False)
    decoder = msgspec.json.Decoder(list[wanted])  # type: ignore[valid-type]

    def batch(path: Path, events: list[Event]) -> pa.Table:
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
        columns |= {renamed.get(name, name): _json_text(decoded, field) for field, name in fields.items()}
        times = {"start_ns": _times(path, events, "ts"), "duration_ns": _times(path, events, "dur")}
        return pa.table({name: pc.dictionary_encode(column) for name, column in columns.items()} | times)

    streams = {path: TraceStream(path, note) for path in paths}
    batches = [batch(path, events) for path, stream in streams.items() for events in stream if events]
    table = pa.concat_tables(batches or [batch(paths[0], [])])
    header = streams[paths[0]].header
    events = to_frame(table)
    base = header.get("baseTimeNanoseconds")
    if isinstance(base, int | str) and str(base).isdecimal() and int(base) < 2**62:
        events["start_ns"] += int(base)
    events["process"], events["thread"] = _identifiers(events.pop("pid")), _identifiers(events.pop("tid"))
    events["duration_us"] = events.pop("duration_ns").astype("float64") / 1000
    return Trace(events, header, cut_off=not all(stream.ended for stream in streams.values()))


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
    return pd.Series(numbers.array.take(column.cat.codes.to_numpy(), allow_fill=True), index=column.index).fillna(-1)
