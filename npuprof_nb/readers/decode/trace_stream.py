"""A Chrome trace, streamed as batches of events in bounded memory, with damaged events repaired or counted.

Both dialects go through here: Ascend's bare list, and Kineto's object with a ``traceEvents`` list.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.json_text import text_chunks

# A chunk's events fit in the processor's cache, where the passes over them are far quicker.
CHUNK_BYTES = 512 << 10
MAX_EVENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 64 << 20
MAX_DAMAGED_EVENTS = 10_000
# The key "traceEvents" and its bracket may lie across two chunks.
_LONGEST_LIST_START = 4 << 10

NULL = msgspec.Raw(b"null")
# The bracket that opens the events: at the start of the file, after any byte order mark, or after "traceEvents".
_LIST_START = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*(\[)|"traceEvents"\s*:\s*(\[)')
# What stands between two events, and also between two objects of a list within an event.
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
# How much of the buffer's end is searched for a boundary: a little, and more only if that holds none.
_SEARCHED_TAIL_BYTES = (4 << 10, 256 << 10)
_BOUNDARIES_TRIED = 3
# The brace that ends a damaged event, told by what follows: the first key of another event, or the end of the list.
_EVENT_END = re.compile(r'\}\s*(?=,\s*\{\s*"(?:ph|name|cat|pid|ts)"|\]\s*(?:\Z|[,}]\s*(?:"|\Z)))')
_SEPARATOR = re.compile(r"[\s,]*")
# An event's name, which is taken to reach as far as the next known key, since it may hold stray quotes.
_NAME = re.compile(
    r'(?P<before>"name"\s*:\s*")(?P<name>.*?)(?P<after>"\s*,\s*"(?:pid|tid|ph|cat|ts|id)"\s*:)', re.DOTALL
)
# It allows control characters in strings, keeps all digits of a float as text, and reads NaN and Infinity as null.
_LENIENT = json.JSONDecoder(strict=False, parse_float=str, parse_constant=lambda _: None)


class Event(msgspec.Struct, gc=False):
    """One event of a trace.

    Its numbers stay JSON text: times would lose digits as floats, and ids are ints or strings.
    """

    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: msgspec.Raw = NULL
    tid: msgspec.Raw = NULL
    ts: msgspec.Raw = NULL
    dur: msgspec.Raw = NULL
    id: msgspec.Raw = NULL
    args: msgspec.Raw = NULL


class TraceStream:
    """The events of one trace file, in batches.

    `event` is the type as which they are decoded. A subclass of `Event` may say which arguments to decode, and how.

    Attributes
    ----------
    header
        The trace's members other than its events, once the stream has been iterated.
    ended
        Whether the end of the list of events was reached. It stays False for a file that is cut off.
    """

    def __init__(self, path: Path, note: AddNote, event: type[Event] = Event) -> None:
        self.header: dict[str, Any] = {}
        self.ended = False
        self._decoder: Any = msgspec.json.Decoder(list[event])  # type: ignore[valid-type]
        self._path = path
        self._note = note
        self._buffer = b""
        self._offset = 0  # Of the buffer, in the uncompressed text
        self._repaired_count = 0
        self._dropped_offsets: list[int] = []

    def __iter__(self) -> Iterator[list[Event]]:
        try:
            yield from self._batches()
        except RecursionError as error:
            raise ReadError(f"{self._path} nests JSON far deeper than any trace, near byte {self._offset}.") from error

    def _batches(self) -> Iterator[list[Event]]:
        chunks = text_chunks(self._path, CHUNK_BYTES)
        before_events = self._read_to_list(chunks)
        for chunk in chunks:
            if not self.ended:
                yield self._take_whole_events()
            # After the end of the list, the buffer gathers the rest of the header.
            if len(self._buffer) < MAX_HEADER_BYTES:
                self._buffer += chunk
        if not self.ended:
            yield self._take_whole_events()
        if not self.ended:
            yield self._take_one_by_one(final=True)
        self._read_header(before_events)
        self._note_damage()

    def _read_to_list(self, chunks: Iterator[bytes]) -> bytes:
        """Consume and return the text before the first event."""
        for chunk in chunks:
            searched = max(len(self._buffer) - _LONGEST_LIST_START, 0)
            self._buffer += chunk
            if found := _LIST_START.search(self._buffer, searched):
                before = self._buffer[: found.end()]
                self._advance(found.end())
                return before
            if len(self._buffer) > MAX_HEADER_BYTES:
                break
        raise ReadError(f"{self._path} is not a trace, or is cut off before its events: it has no traceEvents list.")

    def _advance(self, size: int) -> None:
        self._buffer = self._buffer[size:]
        self._offset += size

    def _take_whole_events(self) -> list[Event]:
        """Decode the whole events at the start of the buffer, in one call where that can be done."""
        # What looks like the last boundary may lie within an event, so try a few.
        for boundary in reversed(self._last_boundaries()):
            events_text = memoryview(self._buffer)[: boundary.start() + 1]
            try:
                events = self._decoder.decode(b"".join([b"[", events_text, b"]"]))
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            self._advance(boundary.end())
            return events
        return self._take_one_by_one(final=False)

    def _last_boundaries(self) -> list[re.Match[bytes]]:
        """Return the last few places in the buffer that look like the boundary between two events."""
        for size in _SEARCHED_TAIL_BYTES:
            tail_start = max(len(self._buffer) - size, 0)
            if boundaries := list(_BOUNDARY.finditer(self._buffer, tail_start)):
                return boundaries[-_BOUNDARIES_TRIED:]
        return []

    def _take_one_by_one(self, *, final: bool) -> list[Event]:
        """Decode events the slow way, for the end of the list and around damage. `final` says that no text follows."""
        text = self._buffer.decode("latin-1")  # So that positions are byte offsets
        events: list[Event] = []
        start = _skip_separator(text, 0)
        while start < len(text):
            if text[start] == "]":
                self.ended = True
                break
            end = self._end_of_event(text, start, final=final)
            if end is None:
                break
            events += self._decode_one(self._buffer[start:end], self._offset + start)
            start = _skip_separator(text, end)
        self._advance(start)
        return events

    def _end_of_event(self, text: str, start: int, *, final: bool) -> int | None:
        """Return where the event at `start` ends, or None if the rest of it is yet to come or is cut off."""
        try:
            _, end = _LENIENT.raw_decode(text, start)
        except ValueError:
            pass
        else:
            return end
        closing_brace = _EVENT_END.search(text, start, start + MAX_EVENT_BYTES)
        should_have_ended = len(text) - start > MAX_EVENT_BYTES
        if closing_brace is None and should_have_ended:
            raise ReadError(
                f"{self._path}, byte {self._offset + start}: an event is damaged or longer than "
                f"{MAX_EVENT_BYTES >> 20} MiB. Copy or export the trace again."
            ) from None
        # While more text may still complete the event, it does not count as damaged.
        if closing_brace and (final or should_have_ended):
            return closing_brace.start() + 1
        return None

    def _decode_one(self, data: bytes, offset: int) -> list[Event]:
        """Return a list of the one event in `data`, repaired if need be, or an empty list if it is past repair."""
        try:
            data.decode()  # msgspec would not check the bytes of the raw values.
            return self._decoder.decode(b"[" + data + b"]")
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        text = data.decode(errors="replace")
        for attempt in (text, _with_name_escaped(text)):
            try:
                valid_json = json.dumps([_LENIENT.decode(attempt)], ensure_ascii=False)
                events = self._decoder.decode(valid_json.encode(errors="replace"))
            except (ValueError, msgspec.DecodeError):
                continue
            self._repaired_count += 1
            return events
        self._dropped_offsets.append(offset)
        if len(self._dropped_offsets) > MAX_DAMAGED_EVENTS:
            raise ReadError(
                f"{self._path} has over {MAX_DAMAGED_EVENTS:,} entries that are no events, the first at byte "
                f"{self._dropped_offsets[0]}. Copy or export the trace again."
            )
        return []

    def _read_header(self, before_events: bytes) -> None:
        """Set `header` from the text before the events and, where that is whole, the text after them."""
        is_bare_list = before_events.lstrip(b"\xef\xbb\xbf \t\r\n") == b"["
        if is_bare_list:
            return
        endings = [b"]}"]
        if self.ended:
            endings.insert(0, self._buffer)
        for ending in endings:
            text = (before_events + ending).decode("utf-8-sig", errors="replace")
            try:
                self.header = json.loads(text, strict=False)
                return
            except ValueError:
                continue
        self._note(
            Note(
                "trace_header_damaged",
                f"{self._path.name}: the trace's header is damaged, so its device, rank and time base are unknown.",
            )
        )

    def _note_damage(self) -> None:
        """Tell the user of the events that were repaired, left out or cut off."""
        name = self._path.name
        if self._repaired_count:
            text = f"{name}: repaired {self._repaired_count} event(s) with a stray quote, backslash or bad byte."
            self._note(Note("events_repaired", text))
        if offsets := self._dropped_offsets:
            text = f"{name}: left out {len(offsets)} damaged event(s), the first at byte {offsets[0]}."
            self._note(Note("events_left_out", text))
        if not self.ended:
            text = (
                f"{name} is cut off at byte {self._offset + len(self._buffer)}. The events before the cut are "
                "loaded, so counts and totals may be too low. Copy or export it again."
            )
            self._note(Note("trace_cut_off", text))


def _skip_separator(text: str, position: int) -> int:
    """Return the first position, from this one on, that holds neither white space nor a comma."""
    if separator := _SEPARATOR.match(text, position):
        return separator.end()
    return position


def _with_name_escaped(event_text: str) -> str:
    """Return an event's text with the quotes and backslashes in its name escaped."""
    return _NAME.sub(_escaped, event_text, count=1)


def _escaped(found: re.Match[str]) -> str:
    quoted_name = json.dumps(found["name"])
    return found["before"] + quoted_name[1:-1] + found["after"]
