"""Recognises the monitor's files, by their names or their content."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from npuprof_nb.readers.decode.database import Database, is_database
from npuprof_nb.readers.decode.files import head, visible_entries
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.msmonitor import db_export, rotation
from npuprof_nb.readers.formats.msmonitor.json_lines import as_object, closing_line
from npuprof_nb.readers.formats.msmonitor.lines_export import TIMED_KINDS, LinesExport
from npuprof_nb.readers.formats.msmonitor.reader import Monitor


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the recording in a file. A rotated file stands for its whole recording."""
    if is_database(file):
        database = Database(file)
        if not db_export.is_the_monitors(database):
            return []
        rank = _rank(db_export.stated_rank(database), file)
        return [DiscoveredProfile(file, partial(Monitor, db_export.DbExport(database), rank), rank)]
    if file.suffix == ".jsonl" and (name := rotation.parsed_name(file)):
        of_its_process = rotation.files_by_process(visible_entries(file.parent))[name.pid, name.rank]
        return [_of_lines(files) for files in rotation.recordings(of_its_process) if file in files]
    if _begins_with_a_record(file):
        return [_of_lines([file])]
    return []


def among_entries(entries: Sequence[Path], options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the recordings that the rotated files in a folder make."""
    by_process = rotation.files_by_process(entries)
    return [_of_lines(files) for of_one in by_process.values() for files in rotation.recordings(of_one)]


def _begins_with_a_record(file: Path) -> bool:
    first = as_object(head(file).partition(b"\n")[0])
    return first.get("kind") in TIMED_KINDS and {"name", "startNs", "endNs"} <= first.keys()


def _of_lines(files: list[Path]) -> DiscoveredProfile:
    rank = _rank(closing_line(files[-1]).get("rank"), files[0])
    return DiscoveredProfile(files[0], partial(_open_lines, files, rank), rank)


def _open_lines(files: list[Path], rank: int | None) -> Monitor:
    return Monitor(LinesExport(files), rank)


def _rank(stated: object, file: Path) -> int | None:
    """Return the rank that a recording states, or else that in its file's name. The monitor writes -1 for none."""
    if isinstance(stated, int) and stated >= 0:
        return stated
    name = rotation.parsed_name(file)
    if name and name.rank >= 0:
        return name.rank
    return None


FORMAT = Format(
    description="msMonitor's .jsonl or .db files", suffixes=(".db",), in_file=in_file, among_entries=among_entries
)
