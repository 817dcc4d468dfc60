"""The lines of a watcher's log. A step is whole numbers between commas, and an event is ``#`` and a JSON object."""

from __future__ import annotations

import re
from collections.abc import Iterable

import msgspec

from npuprof_nb.model.watching import Event, StepRow

EVENT_PREFIX = b"#"
# The events that say something of the whole run, of which there are only a few
LASTING_LINE = re.compile(rb'#\{"event":"(?:noted|ranked|restarted|captured)".*\n')
_ROW = b",".join([b"%d"] * len(StepRow._fields)) + b"\n"


def encode_lines(entries: Iterable[StepRow | Event]) -> bytes:
    """Return a line for each step or event."""
    return b"".join([_ROW % entry if isinstance(entry, tuple) else _event_line(entry) for entry in entries])


def _event_line(event: Event) -> bytes:
    return EVENT_PREFIX + msgspec.json.encode(event) + b"\n"
