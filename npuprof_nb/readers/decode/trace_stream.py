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

_NULL = msgspec.Raw(b"null")
_LIST_START = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*(\[)|"traceEvents"\s*:\s*(\[)')
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
_WINDOWS = (4 << 10, 256 << 10)
_NEXT_EVENT = re.compile(r'\}\s*(?=,\s*\{\s*"(?:ph|name|cat|pid|ts)"|\]\s*(?:\Z|[,}]\s*(?:"|\Z)))')
_SEPARATOR = re.compile(r"[\s,]*")
_NAME = re.compile(r'("name"\s*:\s*")(.*?)("\s*,\s*"(?:pid|tid|ph|cat|ts|id)"\s*:)', re.DOTALL)


class Event(msgspec.Struct, gc=False):
    """Numbers stay JSON text: times would lose digits as floats, and ids are ints or strings."""

    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: msgspec.Raw = _NULL
    tid: msgspec.Raw = _NULL
    ts: msgspec.Raw = _NULL
    dur: msgspec.Raw = _NULL
    id: msgspec.Raw = _NULL
    args: msgspec.Raw = _NULL


_LENIENT = json.JSONDecoder(strict=False, parse_float=str, parse_constant=lambda _: None)


class TraceStream:
    """Iterate it for the events. Then `header` holds the other members, and `ended` whether the list was whole."""

    def __init__(self, path: Path, note: AddNote, event: type[Event] = Event) -> None:
        """`event` may say which arguments to decode, and how."""
        self._decoder: Any = msgspec.json.Decoder(list[event])  # type: ignore[valid-type]
        self.header: dict[str, Any] = {}
        self._path = path
        self._note = note
        self._buffer = b""
        self._offset = 0  # Of the buffer, in the uncompressed text
        self.ended = False
        self._repaired = 0
        self._dropped: list[int] = []

    def __iter__(self) -> Iterator[list[Event]]:
        try:
            yield from self._batches()
        except RecursionError as error:
            raise ReadError(f"{self._path} nests JSON far deeper than any trace, near byte {self._offset}.") from error

    def _batches(self) -> Iterator[list[Event]]:
        chunks = text_chunks(self._path, CHUNK_BYTES)
        before = self._read_to_list(chunks)
        for chunk in chunks:
            if not self.ended:
                yield self._take(final=False)
            if len(self._buffer) < MAX_HEADER_BYTES:
                self._buffer += chunk
        if not self.ended:
            yield self._take(final=False)
        if not self.ended:
            yield self._take(final=True)
        self._read_header(before)
        self._report()

    def _read_to_list(self, chunks: Iterator[bytes]) -> bytes:
        """Consume and return the text before the first event."""
        for chunk in chunks:
            self._buffer += chunk
            if found := _LIST_START.search(self._buffer):
                before = self._buffer[: found.end()]
                self._advance(found.end())
                return before
            if len(self._buffer) > MAX_HEADER_BYTES:
                break
        raise ReadError(f"{self._path} is not a trace, or is cut off before its events: it has no traceEvents list.")

    def _advance(self, size: int) -> None:
        self._buffer = self._buffer[size:]
        self._offset += size

    def _take(self, *, final: bool) -> list[Event]:
        """Decode the whole events at the start of the buffer."""
        if not final:
            # What looks like the last boundary may lie within an event, so try a few.
            ends = (list(_BOUNDARY.finditer(self._buffer, max(len(self._buffer) - size, 0))) for size in _WINDOWS)
            for cut in reversed(next(filter(None, ends), [])[-3:]):
                try:
                    events = self._decoder.decode(b"".join([b"[", memoryview(self._buffer)[: cut.start() + 1], b"]"]))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
                self._advance(cut.end())
                return events
        return self._take_one_by_one(final=final)

    def _take_one_by_one(self, *, final: bool) -> list[Event]:
        """The slow way, for the end of the list and around damage."""
        text = self._buffer.decode("latin-1")  # So that positions are byte offsets
        events: list[Event] = []
        at = 0
        while (at := _skip_separator(text, at)) < len(text):
            if text[at] == "]":
                self.ended = True
                break
            try:
                end = _LENIENT.raw_decode(text, at)[1]
            except ValueError:
                following = _NEXT_EVENT.search(text, at, at + MAX_EVENT_BYTES)
                if following is None and len(text) - at > MAX_EVENT_BYTES:
                    raise ReadError(
                        f"{self._path}, byte {self._offset + at}: an event is damaged or longer than "
                        f"{MAX_EVENT_BYTES >> 20} MB. Copy or export the trace again."
                    ) from None
                if following is None or (not final and len(text) - at <= MAX_EVENT_BYTES):
                    break  # The rest of the event is yet to come, or is cut off.
                end = following.start() + 1
            events += self._decode_one(self._buffer[at:end], self._offset + at)
            at = end
        self._advance(at)
        return events

    def _decode_one(self, data: bytes, offset: int) -> list[Event]:
        try:
            return self._decoder.decode(b"[" + data.decode().encode() + b"]")
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        text = data.decode(errors="replace")
        for attempt in (text, _NAME.sub(lambda name: name[1] + json.dumps(name[2])[1:-1] + name[3], text, count=1)):
            try:
                events = self._decoder.decode(
                    json.dumps([_LENIENT.decode(attempt)], ensure_ascii=False).encode(errors="replace")
                )
            except (ValueError, msgspec.DecodeError):
                continue
            self._repaired += 1
            return events
        self._dropped.append(offset)
        return []

    def _read_header(self, before: bytes) -> None:
        if before.lstrip(b"\xef\xbb\xbf \t\r\n") == b"[":
            return
        for after in (self._buffer if self.ended else b"]}", b"]}"):
            try:
                self.header = json.loads((before + after).decode("utf-8-sig", errors="replace"), strict=False)
                return
            except ValueError:
                continue
        self._note(
            Note(
                "trace_header_damaged",
                f"{self._path.name}: the trace's header is damaged, so its device, rank and time base are unknown.",
            )
        )

    def _report(self) -> None:
        name = self._path.name
        if self._repaired:
            self._note(
                Note(
                    "events_repaired",
                    f"{name}: repaired {self._repaired} event(s) with a stray quote, backslash or bad byte.",
                )
            )
        if self._dropped:
            self._note(
                Note(
                    "events_left_out",
                    f"{name}: left out {len(self._dropped)} damaged event(s), the first at byte {self._dropped[0]}.",
                )
            )
        if not self.ended:
            self._note(
                Note(
                    "trace_cut_off",
                    f"{name} is cut off at byte {self._offset + len(self._buffer)}. The events before the cut are "
                    "loaded, so counts and totals may be too low. Copy or export it again.",
                )
            )


def _skip_separator(text: str, at: int) -> int:
    found = _SEPARATOR.match(text, at)
    return found.end() if found else at
