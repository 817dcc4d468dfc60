"""One file of the monitor's JSON lines as an Arrow table."""

from __future__ import annotations

import codecs
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.json

from npuprof_nb.readers.decode.files import HEAD_BYTES, reading
from npuprof_nb.readers.formats.msmonitor.records import GROUPS

# The kind of the line that the monitor writes last, as it is stopped.
CLOSING = "rank_device_map"
_TEXTS = ("kind", "name", "type", "sourceKind", "domain", "commName", "dataType", "algType")
_NUMBERS = ("startNs", "endNs", "deviceId", "streamId", "processId", "threadId", "correlationId", "count")
SCHEMA = pa.schema(dict.fromkeys(_TEXTS, pa.string()) | dict.fromkeys(_NUMBERS, pa.int64()))

_Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_FIELDS: list[Any] = [(name, str | None, None) for name in _TEXTS] + [(name, _Number | None, None) for name in _NUMBERS]
_LINE_DECODER = msgspec.json.Decoder(msgspec.defstruct("Line", _FIELDS))
_PARSE_OPTIONS = pyarrow.json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="ignore")
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


@dataclass(frozen=True)
class Lines:
    """The `rows` of a file's sound lines, how many others are `damaged`, and whether it ends within one.

    `groups` is the value of its line on the parallel groups, if it has one.
    """

    file: Path
    rows: pa.Table
    damaged: int
    is_torn: bool
    groups: object

    @property
    def count(self) -> int:
        """The number of whole lines."""
        return len(self.rows) + self.damaged


def read_lines(file: Path) -> Lines:
    """Read a file, which may still be growing."""
    with reading(file):
        data = file.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
        last_start = data.rfind(b"\n") + 1
        is_torn = bool(data) and not as_object(data[last_start:])
        if is_torn:
            data = data[:last_start].rstrip()
        rows, damaged = _all_at_once(data), 0
        if rows is None:
            rows, damaged = _one_by_one(data)
        return Lines(file, rows, damaged, is_torn, _groups(data))


def as_object(line: bytes) -> dict[str, Any]:
    """Return the JSON object on a line, or an empty one if the line holds anything else."""
    with suppress(*_NOT_JSON):
        return msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    return {}


def closing_line(file: Path) -> dict[str, Any]:
    """Return the line that ends a recording, if the file ends with it, and else an empty object."""
    with reading(file), file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - HEAD_BYTES, 0))
        last = as_object(stream.read().rstrip().rpartition(b"\n")[2])
    if last.get("kind") == CLOSING:
        return last
    return {}


def _all_at_once(data: bytes) -> pa.Table | None:
    """Return the rows if each line is as the monitor writes it, and else None."""
    if not data.startswith(b"{") or data.count(b"\n") != data.count(b"\n{"):
        return None
    try:
        rows = pyarrow.json.read_json(pa.BufferReader(data), parse_options=_PARSE_OPTIONS)
        rows.validate(full=True)  # The parser lets through text that is not UTF-8.
    except pa.ArrowInvalid:
        return None
    return rows.select(SCHEMA.names)


def _one_by_one(data: bytes) -> tuple[pa.Table, int]:
    """Return the rows of the sound lines, and the number of the others."""
    lines = [line for line in data.split(b"\n") if line.strip()]
    rows = []
    for line in lines:
        with suppress(*_NOT_JSON):
            rows.append(msgspec.structs.asdict(_LINE_DECODER.decode(line)))
    return pa.Table.from_pylist(rows, SCHEMA), len(lines) - len(rows)


def _groups(data: bytes) -> object:
    """Return the value of the last line that names the parallel groups, or None."""
    position = data.rfind(f'"{GROUPS}"'.encode())
    if position < 0:
        return None
    line, _, _ = data[data.rfind(b"\n", 0, position) + 1 :].partition(b"\n")
    return as_object(line).get("value")
