"""The events of a Chrome trace as tables, with exact times and the arguments that a reader asks for.

No Python code runs for any one event. All cores turn pieces of the text into columns, which are joined here. What is
then done to text is done once for each distinct value.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, as_text, coded, to_series
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.files import enough_memory
from npuprof_nb.readers.decode.json_members import as_list
from npuprof_nb.readers.decode.trace_piece import (
    FLOW_PHASES,
    ID_FIELDS,
    NO_NUMBER,
    TEXT_FIELDS,
    Piece,
    Wanted,
    read_piece,
    trimmed,
    whole_numbers,
)
from npuprof_nb.readers.decode.trace_stream import TraceStream
from npuprof_nb.support.threads import together

# A time base from here on could overflow an int64 when the events' times are added to it.
_BASE_TIME_LIMIT_NS = 2**62
_NUMERIC_ID = r"^(?:stream |thread )?(?P<number>-?\d{1,18})$"
# The number for a process or thread id that is absent. Ids that are words get the numbers below it.
_ABSENT_ID = -1
_SPAN_PHASES = ("X", "B")
_FLOW_COLUMNS = ("ph", "cat", "process", "thread", "start_ns", "id")
_NO_CATEGORIES = pd.CategoricalDtype(pd.Index([], dtype=TEXT))


@dataclass(frozen=True)
class Trace:
    """A trace that has been read. Text is categorical.

    Attributes
    ----------
    spans
        The events that should have a start and a duration, whether or not they do. They have ph, cat, name, process,
        thread, start_ns, duration_us, and a column for each argument.
    flows
        The starts and finishes of the arrows between events, where they have a time. They have ph, cat, process,
        thread, start_ns and id, which is a number that the ends of one arrow share.
    others
        The other events that were kept, with the columns of the spans.
    header
        The trace's members other than its events.
    cut_off
        Whether a file of the trace ends before its list of events does.
    zero_ns
        The instant from which the file's stamps count.
    """

    spans: pd.DataFrame
    flows: pd.DataFrame
    others: pd.DataFrame
    header: dict[str, Any]
    cut_off: bool
    zero_ns: int

    def phase(self, *phases: str) -> pd.DataFrame:
        """Return those of the other events that are of these phases and have a start."""
        others = self.others
        return others[among(others["ph"], phases) & others["start_ns"].notna()]

    def metadata(self, name: str) -> pd.DataFrame:
        """Return the events that give processes or threads the property of this name."""
        others = self.others
        return others[(others["ph"] == "M") & (others["name"] == name)]


def read_trace(
    paths: Sequence[Path],
    arguments: Mapping[str, str] | None,
    note: AddNote,
    phases: str = "XBiIM",
    named: frozenset[str] = frozenset(),
    flows: Collection[str] = (),
    integers: Collection[str] = (),
) -> Trace:
    """Read one trace, which may be sliced into several files.

    Parameters
    ----------
    arguments
        For each argument that is wanted, the name of its column, which has JSON text. With None, the column `args` has
        the text of all.
    phases
        The letter of each phase whose events are kept.
    named
        Events of these names are kept too, whatever their phase.
    flows
        The ends of the flows of these categories are kept too.
    integers
        These columns of arguments are read as `integer_column` would, which is quicker where few values repeat.
    """
    key_paths: dict[str, tuple[str, ...]] = {"args": ("args",)}
    if arguments is not None:
        key_paths = {column: ("args", argument) for argument, column in arguments.items()}
    integer_paths = {column: key_paths.pop(column) for column in integers}
    wanted = Wanted(key_paths, integer_paths, frozenset(phases), named, frozenset(flows))
    streams = {path: TraceStream(path, note) for path in paths}
    with enough_memory(paths[0]):
        pieces = [piece for path, stream in streams.items() for piece in stream.read(partial(read_piece, path, wanted))]
        header = streams[paths[0]].header
        zero_ns = _base_time_ns(header)
        spans, flows, others = _Joiner(pieces, zero_ns).tables([*key_paths, *integer_paths], integers)
    return Trace(spans, flows, others, header, not all(stream.ended for stream in streams.values()), zero_ns)


class _Joiner:
    """Joins the pieces of a trace, a column at a time. Each piece lets go of a column once that is joined."""

    def __init__(self, pieces: list[Piece], zero_ns: int) -> None:
        self._pieces = pieces
        self._zero_ns = zero_ns
        self._count = sum(piece.count for piece in pieces)

    def tables(self, arguments: Sequence[str], integers: Collection[str]) -> list[pd.DataFrame]:
        """Return the spans, the flows and the other events. Some of the columns of `arguments` are `integers`."""
        phase, start_ns = self._text("ph"), self._integers("ts", self._zero_ns)
        is_span, is_flow = (among(pd.Series(phase), phases) for phases in (_SPAN_PHASES, FLOW_PHASES))
        span_rows, other_rows = np.flatnonzero(is_span), np.flatnonzero(~is_span & ~is_flow)
        flow_rows = np.flatnonzero(is_flow & ~start_ns.isna())
        makers: dict[str, Callable[[], Any]] = {
            "name": partial(self._text, "name"),
            "id": self._flow_ids,
            "ph": lambda: phase,
            "cat": partial(self._text, "cat"),
            "process": partial(self._numbered, "pid"),
            "thread": partial(self._numbered, "tid"),
            "start_ns": lambda: start_ns,
            "duration_us": lambda: self._integers("dur").to_numpy("float64", na_value=np.nan) / 1000,
        }
        makers |= {name: partial(self._integers if name in integers else self._text, name) for name in arguments}
        tables: list[dict[str, Any]] = [{}, {}, {}]

        def dealt_out(name: str) -> list[Any]:
            column = makers[name]()
            has_it = (name != "id", name in _FLOW_COLUMNS, name != "id")
            rows = (span_rows, flow_rows, other_rows)
            return [column.take(each) if has else None for each, has in zip(rows, has_it, strict=True)]

        dealt = together([partial(dealt_out, name) for name in makers], self._count)
        for name, parts in zip(makers, dealt, strict=True):
            for table, part in zip(tables, parts, strict=True):
                if part is not None:
                    table[name] = part
        return [pd.DataFrame(table, copy=False) for table in tables]

    def _coded(self, name: str) -> tuple[pa.Array, Integers]:
        """Return the distinct JSON texts of a column, without white space, and the code of each row or -1."""
        parts = [piece.coded.pop(name, None) for piece in self._pieces]
        texts = pa.concat_arrays([pa.array([], pa.string()), *(part.texts for part in parts if part)])
        distinct = pc.dictionary_encode(trimmed(texts, of_quotes=name in ID_FIELDS))
        narrowest = np.min_scalar_type(-len(distinct.dictionary) - 1)
        new_codes = distinct.indices.fill_null(-1).to_numpy().astype(narrowest)
        codes = np.full(self._count, -1, narrowest)
        first_row = first_text = 0
        for piece, part in zip(self._pieces, parts, strict=True):
            if part:
                own_codes = np.append(new_codes[first_text : first_text + len(part.texts)], narrowest.type(-1))
                codes[first_row : first_row + piece.count] = own_codes.take(part.codes)
                first_text += len(part.texts)
            first_row += piece.count
        return distinct.dictionary, codes

    def _text(self, name: str) -> pd.Categorical:
        """Return a column as text: what the strings of an event's own members hold, or else JSON text."""
        if not any(name in piece.coded for piece in self._pieces):
            return pd.Categorical.from_codes(np.full(self._count, -1, "int8"), dtype=_NO_CATEGORIES, validate=False)
        texts, codes = self._coded(name)
        if name in TEXT_FIELDS:
            return coded(json.loads(as_list(texts)), codes)
        return coded(to_series(texts).array, codes)

    def _integers(self, name: str, added: int = 0) -> pd.arrays.IntegerArray:
        values = np.concatenate([np.zeros(0, "int64"), *(piece.numbers.pop(name) for piece in self._pieces)])
        is_absent = values == NO_NUMBER
        values += added
        values[is_absent] = 0
        return pd.arrays.IntegerArray(values, is_absent)

    def _flow_ids(self) -> pd.arrays.IntegerArray:
        _, codes = self._coded("id")
        return pd.arrays.IntegerArray(codes.astype("int64"), codes < 0)

    def _numbered(self, name: str) -> pd.arrays.IntegerArray:
        """Return process or thread ids as numbers. Those that are words get negative ones."""
        texts, codes = self._coded(name)
        digits = pc.struct_field(pc.extract_regex(texts, _NUMERIC_ID), [0])
        for_words = _ABSENT_ID - 1 - np.arange(len(texts))
        numbers = pc.coalesce(digits.cast(pa.int64()), pa.array(for_words)).to_numpy()
        by_code = np.append(numbers, _ABSENT_ID)  # The code of NA is -1, which picks the last entry.
        return pd.arrays.IntegerArray(by_code.take(codes), np.zeros(len(codes), bool))


def _base_time_ns(header: dict[str, Any]) -> int:
    """Return the time from which the header says that the events count, or 0 if it gives none that can be used."""
    base = header.get("baseTimeNanoseconds")
    if isinstance(base, int | str) and str(base).isdecimal() and int(base) < _BASE_TIME_LIMIT_NS:
        return int(base)
    return 0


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
    """Return an argument's column as whole numbers, with NA for any other value."""
    if column.dtype == INTEGER:
        return column
    by_code = to_series(whole_numbers(pa.array(column.cat.categories, pa.string())))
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
