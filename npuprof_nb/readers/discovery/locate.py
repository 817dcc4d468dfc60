"""From a path to the profiles that it means."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.model.arguments import as_path
from npuprof_nb.model.watching import LOG_SUFFIX
from npuprof_nb.readers import registry
from npuprof_nb.readers.decode.encoding import WRONG_ENCODING_REMEDY
from npuprof_nb.readers.decode.files import MAX_DEPTH, reading, visible_entries
from npuprof_nb.readers.discovery.archive import Archive, Unpacked, is_archive
from npuprof_nb.readers.discovery.capture_windows import CaptureWindows, Window
from npuprof_nb.readers.discovery.outside_run import with_run_record
from npuprof_nb.readers.discovery.window_memory import with_memory_record
from npuprof_nb.readers.discovery.with_snapshot import WithSnapshot
from npuprof_nb.readers.format import DiscoveredProfile, ReadOptions
from npuprof_nb.readers.formats.ascend.loose_file import LooseFile
from npuprof_nb.readers.record import RECORD_FILE
from npuprof_nb.readers.source import Source
from npuprof_nb.support.stages import logger, stage

_MOST_LISTED = 12

# The windows of one profile. One that the kit did not record has a single window. A capture's snapshot comes last.
Windows = list[DiscoveredProfile]
Failures = list[tuple[Path, Exception]]


class NoOutputError(ReadError):
    """A capture's folder is there, but not its content."""


def existing_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a file or folder that can be read, or raise an error that says why not."""
    absolute = as_path("path", path, "a file or folder").absolute()
    with reading(absolute):
        if not absolute.exists():
            raise ReadError(f"{absolute} does not exist. Give the path of a capture's folder, or of one of its files.")
        if not (absolute.is_dir() or absolute.is_file()):
            raise ReadError(f"{absolute} is a pipe or a device. Save its content to a file, and load that.")
        if ".." in absolute.parts:
            return absolute.resolve()
    return absolute


def open_source(path: Path, rank: int | None, options: ReadOptions) -> Source:
    """Open the one profile at a path, or that of this rank."""
    with reading(path):
        if path.is_file() and is_archive(path):
            unpacked = Unpacked(path)
            with unpacked.opening():
                return Archive(unpacked, open_source(unpacked.folder, rank, options))
        windows = _pick(path, find_profiles(path, options), rank)
        source = open_windows(path, windows)
        if windows[0].is_snapshot:  # Whatever is asked of it needs all of it, so a bad one is refused at once.
            source.table("reserves")
        return source


def open_ranks(path: Path, options: ReadOptions) -> dict[int | None, Source]:
    """Open every rank of the one job at a path, lowest first. A lone profile is under None."""
    with reading(path):
        if path.is_file() and is_archive(path):
            unpacked = Unpacked(path)
            with unpacked.opening():
                inside = open_ranks(unpacked.folder, options)
                return {rank: Archive(unpacked, source) for rank, source in inside.items()}
        profiles = find_profiles(path, options)
        by_rank = {windows[0].rank: windows for windows in profiles if windows[0].rank is not None}
        if len(by_rank) < len(profiles):
            return {None: open_windows(path, _pick(path, profiles, None))}
        return {rank: open_windows(path, by_rank[rank]) for rank in sorted(by_rank)}


def open_windows(path: Path, windows: Windows) -> Source:
    """Open one of the profiles that were found at `path`."""
    for window in windows:
        logger.info("Opening %r", str(window.path))
    first = windows[0]
    if first.record is None:
        return with_run_record(first.open(), first.path)
    folder = first.path.parent if path in first.path.parents else first.path
    opened = [
        Window(with_memory_record(each.open(), each.path, each.record), each.record) for each in windows if each.record
    ]
    capture = CaptureWindows(folder, opened)
    if windows[-1].is_snapshot:
        return WithSnapshot(capture, windows[-1].open())
    return capture


def find_profiles(path: Path, options: ReadOptions) -> list[Windows]:
    """Return the profiles in a file or under a folder, of which there must be at least one."""
    profiles = _readable_profiles(path, options)
    if profiles:
        return profiles
    if path.is_file() and (explanation := registry.explain_foreign_file(path)):
        raise ReadError(explanation)
    if path.suffix == LOG_SUFFIX or any(path.glob(f"*{LOG_SUFFIX}")):
        raise ReadError(
            f"{path} is from a watch, and no profile. Open it with npuprof_nb.load_watch or `npuprof watch`."
        )
    problem = "holds no profile" if path.is_dir() else "is not a profile"
    if options.encoding:
        raise ReadError(f"{path} {problem} when read as {options.encoding}. {WRONG_ENCODING_REMEDY}")
    raise ReadError(
        f"{path} {problem}. Give {registry.descriptions()}, or the path of a .zip or .tar.gz of one of these. "
        "Unpack gzipped CSV files, and archives within a folder, first."
    )


def profiles_in(folder: Path) -> list[tuple[Path, int | None]]:
    """Return the path and rank by which to open each profile that was just captured, lowest rank first."""
    with reading(folder):
        profiles = sorted(_readable_profiles(folder, ReadOptions()), key=_rank_or_zero)
    if not profiles:
        raise ReadError(f"The profiler wrote nothing that can be read to {folder}. See its output above.")
    return [(first.path.parent if first.record else first.path, first.rank) for first, *_ in profiles]


def survey(path: Path, options: ReadOptions) -> tuple[list[Windows], Failures]:
    """Return the profiles in a file or under a folder, and what could not be read there."""
    failures: Failures = []
    with stage("Searching %r", str(path)):
        if path.is_dir():
            found = _without_duplicates(list(_search(path, MAX_DEPTH, options, failures)))
        else:
            found = registry.in_file(path, options)
    for where, error in failures:
        logger.info("Could not read %r: %r", str(where), str(error))
    return _with_their_snapshots(_group_windows(found)), failures


def is_window(path: Path) -> bool:
    """Return whether this is the folder or a file of a window that the kit recorded."""
    return (path / RECORD_FILE).exists() or path.with_name(RECORD_FILE).exists()


def _readable_profiles(path: Path, options: ReadOptions) -> list[Windows]:
    """Pass over what cannot be read, unless nothing else turns up or a capture would lack a window."""
    profiles, failures = survey(path, options)
    for where, error in failures:
        if not profiles or (not isinstance(error, NoOutputError) and is_window(where)):
            raise error
    return profiles


def _search(path: Path, depth: int, options: ReadOptions, failures: Failures) -> Iterator[DiscoveredProfile]:
    """Yield the profiles down to `depth` folders below `path`, and add what cannot be read to `failures`."""
    try:
        if not path.is_dir():
            if path.is_file() and registry.is_worth_a_look(path):
                yield from registry.in_file(path, options)
        elif profile := registry.in_folder(path, options):
            yield profile
        elif depth:
            entries = visible_entries(path)
            inside = [each for entry in entries for each in _search(entry, depth - 1, options, failures)]
            inside += registry.among_entries(entries, options)
            if inside:
                yield from inside
            elif explanation := registry.explain_empty_folder(path):
                raise NoOutputError(explanation)
    except (ReadError, OSError) as error:
        failures.append((path, error))


def _without_duplicates(found: list[DiscoveredProfile]) -> list[DiscoveredProfile]:
    """Drop what yields to another: a snapshot's file or a loose one, an export, and a file with a readable namesake."""
    if not all(each.is_snapshot or each.is_export for each in found):
        found = [each for each in found if not (each.is_snapshot and each.path.is_file())]
    found = [each for each in found if not isinstance(each, LooseFile)] or found
    originals = [each for each in found if not each.is_export] or found
    readable = {each.path.with_suffix("") for each in originals if not each.obstacle}
    return [each for each in originals if not (each.obstacle and each.path.with_suffix("") in readable)]


def _group_windows(found: list[DiscoveredProfile]) -> list[Windows]:
    """Gather the windows of each capture by the kit into one profile. A copy of a window starts another."""
    profiles: dict[object, Windows] = {}
    copies_seen: Counter[object] = Counter()
    for window in found:
        capture: object = window.path
        number = None
        if window.record:
            capture = (window.record.capture, window.path.parent, window.rank)
            number = window.record.window
        profiles.setdefault((capture, copies_seen[capture, number]), []).append(window)
        copies_seen[capture, number] += 1
    return list(profiles.values())


def _with_their_snapshots(profiles: list[Windows]) -> list[Windows]:
    """Move each of the kit's snapshots behind the windows that lie in its folder, if those are of one profile."""
    in_folder: defaultdict[Path, list[Windows]] = defaultdict(list)
    for windows in profiles:
        if windows[0].record:
            in_folder[windows[0].path.parent].append(windows)
    kept = []
    for windows in profiles:
        owners = in_folder[windows[0].path] if windows[0].is_snapshot else []
        if len(owners) == 1:
            owners[0].extend(windows)
        else:
            kept.append(windows)
    return kept


def _pick(path: Path, profiles: list[Windows], rank: int | None) -> Windows:
    """Return the one profile that `rank` leaves, or raise a ReadError that lists the choice."""
    lone_counts_as_zero = rank == 0 and len(profiles) == 1 and profiles[0][0].rank is None
    if rank is None or lone_counts_as_zero:
        chosen = profiles
    else:
        chosen = [windows for windows in profiles if windows[0].rank == rank]
    if len(chosen) == 1:
        return chosen[0]
    listed = sorted(chosen or profiles, key=_rank_or_zero)
    lines = [_listing(windows) for windows in listed[:_MOST_LISTED]]
    if len(listed) > _MOST_LISTED:
        lines.append(f"  and {len(listed) - _MOST_LISTED} more")
    if not chosen:
        problem = f"holds no profile of rank {rank}. It holds"
    elif len({windows[0].rank for windows in chosen} - {None}) == len(chosen):
        problem = f"holds {len(chosen)} ranks. Pick one with rank= in load (--rank)"
        if not all(profile.is_snapshot for windows in chosen for profile in windows):
            problem += ", or open all with load_cluster"
    else:
        problem = f"holds {len(chosen)} profiles. Give the path of one (in an archive, after unpacking it)"
    raise ReadError(f"{path} {problem}:\n" + "\n".join(lines))


def _rank_or_zero(windows: Windows) -> int:
    return windows[0].rank or 0


def _listing(windows: Windows) -> str:
    """Return the line by which an error lists a profile."""
    first = windows[0]
    line = f"  {first.path}"
    if len(windows) > 1:
        line = f"  {first.path.parent}"
    remarks = []
    if first.rank is not None:
        remarks.append(f"rank {first.rank}")
    if first.is_snapshot:
        remarks.append("snapshot")
    if first.obstacle:
        remarks.append(first.obstacle)
    if remarks:
        line += f"  ({', '.join(remarks)})"
    return line
