"""The careful way through a trace's list of events: to its end, and around damage, which is repaired or counted."""

from __future__ import annotations

import json
import re
from pathlib import Path

import msgspec

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import AddNote, Note

# So much text is checked at once. One damaged event has all of it taken apart in Python.
CHECKED_BYTES = 512 << 10
MAX_EVENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 64 << 20
MAX_DAMAGED_EVENTS = 10_000
# Each error of the json module counts the lines before it, so no more than this is kept of the text that was passed.
_MOST_PASSED_BYTES = 256 << 10

# What stands between two events, and also between two objects of a list within an event.
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
# How much of a text's end is searched for a boundary: a little, and more only if that holds none.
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


class _Event(msgspec.Struct, gc=False):
    """What an entry must be to count as an event. Its other members may be any JSON."""

    ph: str | None = None
    cat: str | None = None
    name: str | None = None


_EVENTS = msgspec.json.Decoder(list[_Event])


class CarefulReader:
    """Takes the text of a list of events bit by bit, and gives that of its sound events, each with a comma after it.

    Attributes
    ----------
    rest
        The text that was taken and is no whole event. After the end of the list, it is the rest of the file.
    offset
        Where `rest` begins in the file's uncompressed text.
    ended
        Whether the end of the list was reached.
    """

    def __init__(self, path: Path, offset: int) -> None:
        self.rest = b""
        self.offset = offset
        self.ended = False
        self._path = path
        self._repaired_count = 0
        self._dropped_offsets: list[int] = []

    def take(self, text: bytes) -> bytes:
        """Take more text, and return the events that are now whole."""
        events = []
        for start in range(0, len(text), CHECKED_BYTES):
            if len(self.rest) < MAX_HEADER_BYTES:
                self.rest += text[start : start + CHECKED_BYTES]
            if not self.ended:
                events.append(self._take_many_at_once() or self._take_one_by_one(final=False))
        return b"".join([*events, self._take_one_by_one(final=False)])

    def finish(self) -> bytes:
        """Return the events that are left, given that no text follows."""
        return self._take_one_by_one(final=True)

    def note_damage(self, note: AddNote) -> None:
        """Tell the user of the events that were repaired, left out or cut off."""
        name = self._path.name
        if self._repaired_count:
            text = tr_count(
                self._repaired_count,
                "{file}: repaired {count} event with a stray quote, backslash or bad byte.",
                "{file}: repaired {count} events with a stray quote, backslash or bad byte.",
                file=name,
            )
            note(Note("events_repaired", text))
        if offsets := self._dropped_offsets:
            text = tr_count(
                len(offsets),
                "{file}: left out {count} damaged event, at byte {byte}.",
                "{file}: left out {count} damaged events, the first at byte {byte}.",
                file=name,
                byte=offsets[0],
            )
            note(Note("events_left_out", text))
        if not self.ended:
            text = tr(
                "{file} is cut off at byte {byte}. The events before the cut are loaded, so counts and totals "
                "may be too low. Copy or export it again.",
                file=name,
                byte=self.offset + len(self.rest),
            )
            note(Note("trace_cut_off", text))

    def _advance(self, size: int) -> None:
        self.rest = self.rest[size:]
        self.offset += size

    def _take_many_at_once(self) -> bytes:
        """Return the events up to one of the last boundaries if all of them are sound, and else nothing."""
        # What looks like the last boundary may lie within an event, so try a few.
        for boundary in reversed(last_boundaries(self.rest)[-_BOUNDARIES_TRIED:]):
            events = self.rest[: boundary.start() + 1]
            if _are_events(events):
                self._advance(boundary.end())
                return events + b","
        return b""

    def _take_one_by_one(self, *, final: bool) -> bytes:
        """Return the whole events the slow way. `final` says that no text follows."""
        if self.ended:
            return b""
        text = self.rest.decode("latin-1")  # So that positions are byte offsets
        events = []
        start = _skip_separator(text, 0)
        while start < len(text):
            if text[start] == "]":
                self.ended = True
                break
            end = self._end_of_event(text, start, final=final)
            if end is None:
                break
            events.append(self._sound_event(self.rest[start:end], self.offset + start))
            start = _skip_separator(text, end)
            if start > _MOST_PASSED_BYTES:
                self._advance(start)
                text, start = text[start:], 0
        self._advance(start)
        return b"".join(events)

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
                f"{self._path}, byte {self.offset + start}: an event is damaged or longer than "
                f"{MAX_EVENT_BYTES >> 20} MiB. Copy or export the trace again."
            ) from None
        # While more text may still complete the event, it does not count as damaged.
        if closing_brace and (final or should_have_ended):
            return closing_brace.start() + 1
        return None

    def _sound_event(self, data: bytes, offset: int) -> bytes:
        """Return one event and a comma, repaired if need be, or nothing if it is past repair."""
        text = data.decode(errors="replace")
        if text.encode() == data and _are_events(data):
            return data + b","
        for attempt in (text, _with_name_escaped(text)):
            try:
                repaired = json.dumps(_LENIENT.decode(attempt), ensure_ascii=False).encode(errors="replace")
            except ValueError:
                continue
            if _are_events(repaired):
                self._repaired_count += 1
                return repaired + b","
        self._dropped_offsets.append(offset)
        if len(self._dropped_offsets) > MAX_DAMAGED_EVENTS:
            raise ReadError(
                f"{self._path} has over {MAX_DAMAGED_EVENTS:,} entries that are no events, the first at byte "
                f"{self._dropped_offsets[0]}. Copy or export the trace again."
            )
        return b""


def last_boundaries(text: bytes) -> list[re.Match[bytes]]:
    """Return the last places in a text that look like the boundary between two events."""
    for size in _SEARCHED_TAIL_BYTES:
        if boundaries := list(_BOUNDARY.finditer(text, max(len(text) - size, 0))):
            return boundaries
    return []


def _are_events(text: bytes) -> bool:
    """Return whether a text is nothing but events, with commas between them."""
    try:
        _EVENTS.decode(b"[%b]" % text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True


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
