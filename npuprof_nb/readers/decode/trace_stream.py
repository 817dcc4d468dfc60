"""A Chrome trace, cut into pieces of whole events that all cores convert, in bounded memory.

Both dialects go through here: Ascend's bare list, and Kineto's object with a ``traceEvents`` list. A piece that cannot
be converted as it stands goes through `CarefulReader` first. That is so for the end of the list, for damage, and for
a cut that fell within an event.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.json_members import NotObjectsError
from npuprof_nb.readers.decode.json_text import text_chunks
from npuprof_nb.readers.decode.trace_repair import MAX_HEADER_BYTES, CarefulReader, last_boundaries
from npuprof_nb.support.threads import in_threads

# The larger a piece, the more of its events share a shape. Beyond this, it outgrows the processor's cache.
CHUNK_BYTES = 8 << 20
# The key "traceEvents" and its bracket may lie across two chunks.
_LONGEST_LIST_START = 4 << 10
# The bracket that opens the events: at the start of the file, after any byte order mark, or after "traceEvents".
_LIST_START = re.compile(rb'(?:\A(?:\xef\xbb\xbf)?|"traceEvents"\s*:)\s*\[\s*')

_Converted = TypeVar("_Converted")


class TraceStream:
    """The events of one trace file.

    Attributes
    ----------
    header
        The trace's members other than its events, once all are read.
    ended
        Whether the end of the list of events was reached. It stays False for a file that is cut off.
    """

    def __init__(self, path: Path, note: AddNote) -> None:
        self.header: dict[str, Any] = {}
        self.ended = False
        self._path = path
        self._note = note

    def read(self, convert: Callable[[memoryview], _Converted]) -> Iterator[_Converted]:
        """Yield what `convert` makes of each piece, in order.

        It is given events that each have a comma after them, and must raise NotObjectsError for any other text.
        """
        chunks = text_chunks(self._path, CHUNK_BYTES)
        before_events, first_chunk = self._read_to_list(chunks)
        careful = CarefulReader(self._path, len(before_events))
        try:
            for piece, converted in in_threads(partial(_tried, convert), _pieces(chain([first_chunk], chunks))):
                # Text that the careful reader still holds shows that this piece does not begin with an event.
                if converted is not None and not careful.rest:
                    careful.offset += len(piece)
                    yield converted
                elif events := careful.take(bytes(piece)):
                    yield convert(memoryview(events))
            if events := careful.finish():
                yield convert(memoryview(events))
        except (RecursionError, NotObjectsError) as error:  # Only their depth can make sound events fail.
            raise ReadError(
                f"{self._path} nests JSON far deeper than any trace, near byte {careful.offset}."
            ) from error
        self.ended = careful.ended
        self._read_header(before_events, careful.rest)
        careful.note_damage(self._note)

    def _read_to_list(self, chunks: Iterator[bytes]) -> tuple[bytes, bytes]:
        """Return the text before the first event, and the rest of the chunk in which that begins."""
        text = b""
        for chunk in chunks:
            searched = max(len(text) - _LONGEST_LIST_START, 0)
            text += chunk
            if found := _LIST_START.search(text, searched):
                return text[: found.end()], text[found.end() :]
            if len(text) > MAX_HEADER_BYTES:
                break
        raise ReadError(f"{self._path} is not a trace, or is cut off before its events: it has no traceEvents list.")

    def _read_header(self, before_events: bytes, after_events: bytes) -> None:
        """Set `header` from the text before the events and, where that is whole, the text after them."""
        is_bare_list = before_events.strip(b"\xef\xbb\xbf \t\r\n") == b"["
        if is_bare_list:
            return
        endings = [b"]}"]
        if self.ended:
            endings.insert(0, after_events)
        for ending in endings:
            text = (before_events + ending).decode("utf-8-sig", errors="replace")
            try:
                self.header = json.loads(text, strict=False)
                return
            except (ValueError, RecursionError):
                continue
        text = tr(
            "{file}: the trace's header is damaged, so its device, rank and time base are unknown.",
            file=self._path.name,
        )
        self._note(Note("trace_header_damaged", text))


def _pieces(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    """Yield the same text, cut where an event seems to begin."""
    rest = b""
    for chunk in chunks:
        text = b"".join([rest, chunk])  # Unlike adding them, this frees Python's lock.
        boundaries = last_boundaries(text)
        cut = boundaries[-1].end() if boundaries else len(text)
        yield memoryview(text)[:cut]
        rest = text[cut:]
    if rest:
        yield memoryview(rest)


def _tried(convert: Callable[[memoryview], _Converted], piece: memoryview) -> tuple[memoryview, _Converted | None]:
    """Return a piece and its conversion, or None for that if it fails. Whether the fault is real is judged later."""
    try:
        return piece, convert(piece)
    except (NotObjectsError, ReadError):
        return piece, None
