"""One rank's log, read as it grows."""

from __future__ import annotations

import os
import time
from pathlib import Path

import numpy as np

from npuprof_nb.model.columns import Integers
from npuprof_nb.model.watching import SIGN_OF_LIFE_S, Alive, AnyEvent, Began, Ended, Ranked, RankLog, StepRow
from npuprof_nb.readers.decode.files import HEAD_BYTES, head, reading
from npuprof_nb.readers.watch.parsing import Lines, lasting, parse_first_line, parse_lines
from npuprof_nb.support.processes import has_ended, this_machine

_BATCH_BYTES = 16 << 20
# Another host's clock, and its file system's cache, may each be some seconds off.
_SILENT_NS = 6 * SIGN_OF_LIFE_S * 10**9


class LogFile:
    """Reads what has been appended since it last looked. A last line that is not whole is left for the next time.

    Attributes
    ----------
    began
        The first line.
    damaged_lines
        The number of lines that could not be read.
    dropped_steps
        The number of old steps that were let go, to keep within the most that `read` is to hold.
    """

    def __init__(self, path: Path, first_lines: bytes) -> None:
        first_line, _, others = first_lines.partition(b"\n")
        self.path = path
        self.began: Began = parse_first_line(path, first_line)
        self.damaged_lines = 0
        self.dropped_steps = 0
        self._start = self._position = len(first_line) + 1
        self._batches: list[Integers] = []
        self._events: list[AnyEvent] = []
        self._seen_ns = self.began.at_ns
        self._member: Began | Ranked = self.began
        self._note_rank(self._parse_piece(others).events)

    @classmethod
    def open(cls, path: Path) -> LogFile | None:
        """Return the log at a path, or None while its first line is not whole."""
        first_lines = head(path)
        if b"\n" not in first_lines and len(first_lines) < HEAD_BYTES:
            return None
        return cls(path, first_lines)

    @property
    def rank(self) -> int:
        """The process's rank in its job, or 0."""
        return self._member.rank

    @property
    def world_size(self) -> int:
        """The number of ranks in the job."""
        return self._member.world_size

    def last_sign(self) -> tuple[int, int]:
        """Return the last step's number, or -1, and when the process was last seen. Only the file's end is read."""
        with reading(self.path), self.path.open("rb") as stream:
            stream.seek(max(self._start - 1, stream.seek(0, os.SEEK_END) - 16 * HEAD_BYTES))
            lines = self._parse_piece(stream.read().partition(b"\n")[2])
        return int(lines.rows[0].max(initial=-1)), max(self.began.at_ns, _last_moment(lines))

    def read(self, most_steps: int | None = None) -> bool:
        """Take in the new lines, and return whether there were any."""
        before = self._position
        with reading(self.path), self.path.open("rb") as stream:
            stream.seek(self._position)
            while text := stream.read(_BATCH_BYTES) + stream.readline():
                whole = text[: text.rfind(b"\n") + 1]
                self._position += len(whole)
                self._take(parse_lines(whole, self.began.columns))
                if most_steps:
                    self._keep_newest(most_steps)
                if len(whole) < len(text):
                    break
        return self._position > before

    def rank_log(self, unwritten: bytes = b"") -> RankLog:
        """Return what has been read, followed by these lines, which the watcher could not write."""
        if len(self._batches) > 1:
            self._batches = [np.concatenate(self._batches, axis=1)]
        more = parse_lines(unwritten, self.began.columns)
        batches, events = [*self._batches, more.rows], self._events + more.events
        if more.restarts:
            batches, events = [more.rows], lasting(self._events) + more.events
        self._note_rank(more.events)
        rows = batches[0] if len(batches) == 1 or not more.rows.size else np.concatenate(batches, axis=1)
        seen_ns = max(self._seen_ns, _last_moment(more))
        columns = dict(zip(StepRow._fields, _in_order(rows), strict=True))
        state = self._state(events, seen_ns)
        if state == "running":
            seen_ns = max(seen_ns, time.time_ns())
        return RankLog(self.rank, self.world_size, self.began, columns, events, state, seen_ns)

    def _parse_piece(self, text: bytes) -> Lines:
        return parse_lines(text[: text.rfind(b"\n") + 1], self.began.columns)

    def _take(self, lines: Lines) -> None:
        if lines.restarts:
            self._batches.clear()
            self._events = lasting(self._events)
        self._batches.append(lines.rows)
        self._events += [event for event in lines.events if not isinstance(event, Alive)]
        self._seen_ns = max(self._seen_ns, _last_moment(lines))
        self.damaged_lines += lines.damaged
        self._note_rank(lines.events)

    def _note_rank(self, events: list[AnyEvent]) -> None:
        self._member = next((event for event in events if isinstance(event, Ranked)), self._member)

    def _keep_newest(self, most_steps: int) -> None:
        surplus = sum(batch.shape[1] for batch in self._batches) - most_steps
        if surplus > 0:
            self._batches = [np.concatenate(self._batches, axis=1)[:, surplus:]]
            self.dropped_steps += surplus

    def _state(self, events: list[AnyEvent], seen_ns: int) -> str:
        ended = next((event for event in reversed(events) if isinstance(event, Ended)), None)
        if ended:
            return "failed" if ended.error else "finished"
        if self.began.machine == this_machine() and has_ended(self.began.pid) and not self._has_grown():
            return "killed"
        if time.time_ns() - seen_ns > _SILENT_NS:
            return "silent"
        return "running"

    def _has_grown(self) -> bool:
        """Return whether whole lines have come since the last reading, as the last words of a process may."""
        with reading(self.path), self.path.open("rb") as stream:
            stream.seek(self._position)
            return stream.readline().endswith(b"\n")


def _last_moment(lines: Lines) -> int:
    """Return the end of the last step, or the time of the last event if that is later."""
    moments = [event.at_ns for event in lines.events]
    if lines.rows.size:
        last = StepRow(*lines.rows[:, -1].tolist())
        moments.append(last.start_ns + last.step_ns)
    return max(moments, default=0)


def _in_order(rows: Integers) -> Integers:
    """Return the rows by step, each step once, and without those that cannot be steps."""
    steps, _, lengths = rows[:3]
    if (np.diff(steps) > 0).all() and (lengths > 0).all() and (steps >= 0).all():
        return rows
    sound = rows[:, (lengths > 0) & (steps >= 0)]
    return sound[:, np.unique(sound[0], return_index=True)[1]]
