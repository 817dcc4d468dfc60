"""Appending to a rank's log, away from the loop, so that a slow or full disk holds nothing up."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from npuprof_nb.model.watching import SIGN_OF_LIFE_S, Alive, Began, Event, StepRow
from npuprof_nb.readers.watch.lines import LASTING_LINE, encode_lines

# While the disk hangs, so many lines wait. While it refuses them, so many bytes do. The oldest are then dropped.
_MOST_QUEUED = 100_000
_MOST_UNWRITTEN_BYTES = 8 << 20
# On NFS, other hosts see what was written only once the file has been closed.
_REOPEN_S = 2.0


class LogWriter:
    """Takes lines from any thread with `add`, and writes them at each `flush`.

    What cannot be written is tried again at the next. `on_refusal` gets the first error.
    """

    def __init__(self, path: Path, began: Began, on_refusal: Callable[[OSError], None]) -> None:
        self.path = path
        self.first_line = encode_lines([began])
        self._on_refusal: Callable[[OSError], None] | None = on_refusal
        self._queue: deque[StepRow | Event] = deque(maxlen=_MOST_QUEUED)
        self.add = self._queue.append
        self._lock = threading.RLock()
        self._file: FileIO | None = None
        self._opened_at = self._added_at = time.monotonic()
        # Whole lines, of whose first the file already has `_torn_bytes`
        self._unwritten = bytearray(self.first_line)
        self._torn_bytes = 0
        self._has_first_line = False

    def flush(self) -> list[StepRow | Event]:
        """Write what has been added, or else a sign of life if one is due. Return what was new."""
        with self._lock:
            entries = [self._queue.popleft() for _ in range(len(self._queue))]
            if not entries and time.monotonic() - self._added_at >= SIGN_OF_LIFE_S:
                entries = [Alive(at_ns=time.time_ns())]
            if entries:
                self._added_at = time.monotonic()
                self._unwritten += encode_lines(entries)
            try:
                self._write()
            except OSError as error:
                self._close_file()
                self._drop_oldest()
                on_refusal, self._on_refusal = self._on_refusal, None
                if on_refusal:
                    on_refusal(error)
            return entries

    def close(self) -> None:
        """Write what is left, and close the file."""
        with self._lock:
            self.flush()
            self._close_file()

    @contextmanager
    def held(self) -> Iterator[tuple[bool, bytes]]:
        """Write nothing until the block ends. Yield whether the log is on disk, and the lines that it lacks."""
        with self._lock:
            unwritten = bytes(self._unwritten) + encode_lines(self._queue.copy())
            if self._has_first_line:
                yield True, unwritten
            else:
                yield False, unwritten.removeprefix(self.first_line)

    def _write(self) -> None:
        if time.monotonic() - self._opened_at >= _REOPEN_S:
            self._close_file()
        while self._unwritten:
            file = self._file or self._open()
            self._torn_bytes += file.write(self._unwritten[self._torn_bytes :]) or 0
            whole = self._unwritten.rfind(b"\n", 0, self._torn_bytes) + 1
            del self._unwritten[:whole]
            self._torn_bytes -= whole
            self._has_first_line |= whole > 0

    def _open(self) -> FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = FileIO(self.path, "a")
        self._opened_at = time.monotonic()
        if self._has_first_line and self._file.tell() == 0:  # Someone has removed it.
            self._unwritten[:0] = self.first_line
            self._torn_bytes, self._has_first_line = 0, False
        return self._file

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    def _drop_oldest(self) -> None:
        """Keep the first line, which may be the log's own or half written, the newest, and those that last."""
        if len(self._unwritten) > _MOST_UNWRITTEN_BYTES:
            second_line = self._unwritten.index(b"\n") + 1
            oldest = slice(second_line, self._unwritten.index(b"\n", -_MOST_UNWRITTEN_BYTES // 2) + 1)
            self._unwritten[oldest] = b"".join(LASTING_LINE.findall(self._unwritten[oldest]))
