"""Whole lines of a watcher's log in, steps and events out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.watching import UNKNOWN, VERSION, AnyEvent, Began, Captured, Restarted, StepRow, Stuck
from npuprof_nb.readers.watch.lines import EVENT_PREFIX

_decode_event = msgspec.json.Decoder(AnyEvent).decode


class _Versioned(msgspec.Struct):
    format_version: int


@dataclass
class Lines:
    """What some lines hold. `rows` has a line for each field of `StepRow`, and a column for each step.

    With `restarts`, the steps of all earlier lines are void. `damaged` counts the lines that could not be read.
    """

    rows: Integers
    events: list[AnyEvent] = field(default_factory=list)
    restarts: bool = False
    damaged: int = 0


def parse_first_line(path: Path, line: bytes) -> Began:
    """Return the event with which a log begins, or raise ReadError."""
    text = line.decode("utf-8-sig", errors="replace").removeprefix(EVENT_PREFIX.decode())
    with suppress(msgspec.DecodeError):
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > VERSION:
            raise _too_new(path, version)
        began = msgspec.json.decode(text, type=Began)
        if set(StepRow._fields[:3]) <= set(began.columns) and len(set(began.columns)) == len(began.columns):
            return began
    raise DamagedLogError(f"{path} does not begin as a watcher's log does. Copy it again, or move it away.")


class DamagedLogError(ReadError):
    """A file is no log, or has lost its first line."""


def _too_new(path: Path, version: int) -> ReadError:
    return ReadError(f"{path} has format version {version}, and this release reads {VERSION}. Upgrade npuprof_nb.")


def parse_lines(text: bytes, columns: Sequence[str]) -> Lines:
    """Return what the lines after the first hold. `text` ends with a line's end, or is empty."""
    found = Lines(rows=np.empty((len(StepRow._fields), 0), np.int64))
    between_events: list[bytes] = []
    position = 0
    while (start := text.find(EVENT_PREFIX, position)) >= 0:
        between_events.append(text[position:start] + b"\n")
        position = text.index(b"\n", start) + 1
        try:
            event = _decode_event(text[start + 1 : position])
        except (msgspec.DecodeError, UnicodeDecodeError):
            found.damaged += 1
            continue
        if isinstance(event, Restarted):
            between_events.clear()
            found.events = lasting(found.events)
            found.restarts = True
        else:
            found.events.append(event)
    rows_text = b"".join([*between_events, text[position:]])
    if rows_text and not rows_text.isspace():
        try:
            found.rows = _rows(rows_text, columns)
        except pa.ArrowInvalid:
            _keep_sound_rows(found, rows_text, columns)
    return found


def lasting(events: list[AnyEvent]) -> list[AnyEvent]:
    """Return the events that still hold once the steps before them are void."""
    return [event for event in events if not isinstance(event, Stuck | Captured)]


def _keep_sound_rows(found: Lines, text: bytes, columns: Sequence[str]) -> None:
    sound = re.findall(rb"(?m)^(?:-?\d{1,18},|[1-8]\d{18},){%d}-?\d{1,18}(?=\r?$)" % (len(columns) - 1), text)
    found.damaged += len(re.findall(rb"\S[^\n]*", text)) - len(sound)
    if sound:
        found.rows = _rows(b"\n".join([*sound, b""]), columns)


def _rows(text: bytes, columns: Sequence[str]) -> Integers:
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=list(columns), use_threads=False, block_size=len(text) + 1),
        csv.ParseOptions(quote_char=False),
        csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.int64()), null_values=[]),
    )
    rows = np.empty((len(StepRow._fields), len(table)), np.int64)
    for values, name in zip(rows, StepRow._fields, strict=True):
        if name in columns:
            values[:] = table[name].to_numpy()
        else:
            values[:] = StepRow._field_defaults.get(name, UNKNOWN)
    return rows
