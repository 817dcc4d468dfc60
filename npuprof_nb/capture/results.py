"""From a finished capture to its Profile, and the newest such Profile.

pandas is imported only when there is something to read, so that ``%load_ext`` stays quick.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from npuprof_nb.capture.parsing import parse_captures, raw_captures
from npuprof_nb.capture.profiler_log import error_lines, quote_log
from npuprof_nb.capture.session import Session
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.info import SNAPSHOT_FORMAT
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.memory_record import SNAPSHOT_FILE, read_memory_record, write_memory_record
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

_newest: Profile | None = None


def newest_profile() -> Profile | None:
    """Return the Profile that a function of this module loaded last, if there is one."""
    return _newest


def remember(profile: Profile) -> Profile:
    """Make this the newest Profile, and return it."""
    global _newest
    _newest = profile
    return profile


@contextmanager
def newest_kept() -> Iterator[None]:
    """Keep the captures of a block from becoming the newest, as those must not whose files are then removed."""
    global _newest
    before = _newest
    try:
        yield
    finally:
        _newest = before


def load_session(session: Session, *, progress: bool) -> Profile:
    """Return what a finished session recorded, after parsing it if its backend needs that."""
    try:
        if session.backend.needs_parsing:
            parse_captures(session.windows, progress=progress)
    except CaptureError as failure:
        if not error_lines(session.log):
            raise
        raise CaptureError(f"{failure}\nThe profiler had failed while recording. {quote_log(session.log)}") from failure
    return load_and_remember(session.folder)


def load_snapshot_alone(folder: Path, profilers_problem: str = "") -> Profile:
    """Return the Profile of a capture's snapshot, whatever else is in its folder. The problem is stored as a note."""
    record = read_memory_record(folder)
    if record and profilers_problem:
        note = Note(
            "snapshot_alone",
            tr("The capture ended with only its snapshot to show. {problem}", problem=tr(profilers_problem)),
        )
        record.add_notes([note])
        with suppress(OSError):  # A full disk may be the problem.
            write_memory_record(folder, record)
    return load_and_remember(folder / SNAPSHOT_FILE)


class MemorySummary:
    """Who holds a Profile's memory, and why that ran out if it did. It prints as text, and displays as HTML."""

    def __init__(self, profile: Profile) -> None:
        from npuprof_nb.api.summarizing import memory_summary_page

        self._page = memory_summary_page(profile._results)

    def __repr__(self) -> str:
        return self._page.as_text()

    def _repr_html_(self) -> str:
        return self._page.as_html()


def summary_of(profile: Profile, *, memory_only: bool) -> Profile | MemorySummary:
    """Return what to show of a capture. A Profile's own summary has its memory too, if there is any."""
    if memory_only or profile.info.format == SNAPSHOT_FORMAT:
        return MemorySummary(profile)
    return profile


def load_lowest_rank(folder: Path, *, parse: bool = True, progress: bool = True) -> Profile:
    """Return the lowest rank of what other processes recorded under `folder`. With `parse`, every rank is parsed."""
    from npuprof_nb.readers.discovery.locate import profiles_in

    if parse:
        parse_captures(raw_captures(folder), progress=progress)
    profiles = profiles_in(folder)
    if len(profiles) > 1:
        tell(
            f"{len(profiles)} processes were recorded, and this is the first. npuprof_nb.load({str(folder)!r}, "
            "rank=...) opens another, and load_cluster judges them all."
        )
    path, rank = profiles[0]
    return load_and_remember(path, rank)


def load_and_remember(path: Path, rank: int | None = None) -> Profile:
    """Return the Profile of a capture that has just been made, which is from now on the newest."""
    from npuprof_nb.api.loading import load

    return remember(load(path, rank))
