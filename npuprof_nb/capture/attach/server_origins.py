"""Whether a new output of a server is of this capture, or of an earlier one whose files came late.

Times are in seconds since 1970, on the server's clock.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from time import time

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.json_text import text_start

# An HTTP date has whole seconds, and uvicorn renews its own once a second.
_DATE_LAG_S = 2
# The clocks of hosts that are kept in step differ by less.
_CLOCK_TOLERANCE_S = 0.1
# No server writes for longer, so a time further back is that of a copy, and says nothing of this server.
_LONGEST_WRITE_S = 3600
# The time in a name, by which alone the outputs of one worker differ.
_TIMESTAMP = re.compile(r"\d{10,}(\.\d+)?")
_DIGITS_OF_SECONDS = 10
# Where torch's handler puts the time, whatever its length.
_NUMBER_BEFORE_SUFFIX = re.compile(r"(?<=\.)\d+(?=\.pt\.trace\.)")
_BASE_NS = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,20})')
_FIRST_US = re.compile(rb'"ts"\s*:\s*"?(\d{1,20})')
_END_NS = re.compile(rb'"collectionTimeEnd"\s*:\s*"?(\d{1,20})')
_PID = re.compile(rb'"pid"\s*:\s*(\d{1,20})')
_HOST = re.compile(rb'"host_name"\s*:\s*"([^"]*)"')
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,9})')


@dataclass(frozen=True)
class _Stated:
    """What an output says of itself. `recorded_at` is a moment at which it was recording."""

    recorded_at: float | None = None
    rank: int | None = None
    process: tuple[bytes | None, int | None] = (None, None)


@dataclass(frozen=True)
class _Abandoned:
    """A capture that ended without its files, and what the folder held before it."""

    began_at: float
    ended_at: float
    listing: frozenset[Path]


@dataclass(frozen=True)
class Origin:
    """What speaks for and against an output being of this capture.

    Attributes
    ----------
    worker, process
        Its path without times together with its rank, and its host and pid. Replicas differ only in the latter.
    is_earlier
        It is certainly of an earlier capture.
    is_doubtful
        It may be.
    may_be_replaced
        The doubt is such that its worker may still write this capture's output.
    signs
        How many signs there are that it is earlier.
    order
        Sorts the outputs of one worker, the latest last.
    """

    worker: tuple[str, int | None]
    process: tuple[bytes | None, int | None]
    is_earlier: bool
    is_doubtful: bool
    may_be_replaced: bool
    signs: int
    order: tuple[float, float, Path]

    def yields_to(self, other: Origin) -> bool:
        """Return whether `other` is a later output of the same worker."""
        if other.worker != self.worker or other.is_earlier:
            return False
        if other.signs != self.signs:
            return other.signs < self.signs
        return other.process == self.process and other.order > self.order


# For each folder, this process's captures since the last one that got its files.
_ABANDONED: dict[Path, list[_Abandoned]] = {}


class Start:
    """The start of a capture, against which outputs are judged. Make it just before the request is sent."""

    def __init__(self, folder: Path, listing: set[Path]) -> None:
        self._folder = folder.resolve()
        self._listing = frozenset(listing)
        self._abandoned = _ABANDONED.get(self._folder, [])
        self._sent_at = time()
        self._clock_lead_s = 0.0
        self._not_before = -math.inf

    def answered(self, date: float | None) -> None:
        """Set the server's clock by the date of its reply, which has just come."""
        if date is None:
            return
        least_lead_s = date - time()
        self._not_before = self._sent_at + least_lead_s
        if not -_DATE_LAG_S < least_lead_s <= 0:
            self._clock_lead_s = least_lead_s

    def abandon(self) -> None:
        """Remember that this capture's files may still come."""
        capture = _Abandoned(self._at, time() + self._clock_lead_s + _DATE_LAG_S, self._listing)
        _ABANDONED[self._folder] = [*self._abandoned, capture]

    def settle(self) -> None:
        """Forget the captures before this one. Its files have come, and a server writes in order."""
        _ABANDONED.pop(self._folder, None)

    def origins(self, outputs: list[Path], before_the_reply: set[Path]) -> dict[Path, Origin]:
        """Judge the new outputs. `before_the_reply` are those that had ended when the server answered the start."""
        written: Counter[str] = Counter()
        if self._abandoned:
            written.update(map(_timeless, [*outputs, *(self._listing - self._abandoned[0].listing)]))
        origins = {}
        for path in outputs:
            is_owed = 0 < written[_timeless(path)] <= len(self._abandoned)
            with suppress(OSError):  # The server has removed it meanwhile.
                origins[path] = self._origin(path, is_owed=is_owed, came_early=path in before_the_reply)
        return origins

    @property
    def _at(self) -> float:
        return self._sent_at + self._clock_lead_s - _CLOCK_TOLERANCE_S

    def _origin(self, path: Path, *, is_owed: bool, came_early: bool) -> Origin:
        """Judge one output. With `is_owed`, its worker has not yet written more than the abandoned captures'."""
        status = path.stat()
        stated = _stated_in(path, status.st_size, status.st_mtime_ns)
        named_at, recorded_at = _time_in(path.name), stated.recorded_at
        name_is_older, content_is_older = self._is_shortly_before(named_at), self._is_shortly_before(recorded_at)
        surely_before = [at for at in (named_at, recorded_at) if at is not None and at < self._not_before]
        # One old time may be that of a copy, so it takes both, or a capture that is known to have run then.
        is_earlier = (name_is_older and content_is_older and surely_before == [named_at, recorded_at]) or any(
            capture.began_at <= at <= capture.ended_at for capture in self._abandoned for at in surely_before
        )
        is_fresh = recorded_at is not None and recorded_at >= self._at
        may_be_replaced = not is_fresh and (name_is_older or is_owed or (came_early and content_is_older))
        worker = _timeless(path)
        if stated.rank is not None:  # Else such a number may be all that tells the ranks apart.
            worker = _NUMBER_BEFORE_SUFFIX.sub("", worker)
        return Origin(
            worker=(worker, stated.rank),
            process=stated.process,
            is_earlier=is_earlier,
            is_doubtful=may_be_replaced or content_is_older,
            may_be_replaced=may_be_replaced,
            signs=came_early + name_is_older + content_is_older,
            order=(named_at or 0, status.st_mtime, path),
        )

    def _is_shortly_before(self, moment: float | None) -> bool:
        return moment is not None and self._at - _LONGEST_WRITE_S < moment < self._at


def _timeless(path: Path) -> str:
    return _TIMESTAMP.sub("", str(path))


def _time_in(name: str) -> float | None:
    """Return the latest moment that the number in a name can stand for, in any unit from seconds down."""
    stamps = [stamp[0].replace(".", "") for stamp in _TIMESTAMP.finditer(name)]
    if not stamps or name.endswith("_ascend_pt"):  # torch_npu writes the date, in a time zone that it does not name.
        return None
    return (int(stamps[-1]) + 1) / 10 ** (len(stamps[-1]) - _DIGITS_OF_SECONDS)


@lru_cache(maxsize=4096)
def _stated_in(path: Path, size: int, changed_ns: int) -> _Stated:
    """Read the start of an output. The other arguments make it be read again once it has changed."""
    with suppress(ReadError):
        if path.is_dir():
            for info in path.glob("profiler_info*.json"):
                if end_ns := _number(_END_NS, text_start(info)):
                    return _Stated(end_ns / 1e9)
            return _Stated()
        start = text_start(path)
        recorded_at = None
        if (first_us := _number(_FIRST_US, start)) is not None:
            recorded_at = (_number(_BASE_NS, start) or 0) / 1e9 + first_us / 1e6
        host = next(iter(_HOST.findall(start)), None)
        return _Stated(recorded_at, _number(_RANK, start), (host, _number(_PID, start)))
    return _Stated()


def _number(pattern: re.Pattern[bytes], text: bytes) -> int | None:
    if found := pattern.search(text):
        return int(found[1])
    return None
