"""From a path to the one profile that it means."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from npuprof_nb.errors import OptionError, ReadError
from npuprof_nb.readers import registry
from npuprof_nb.readers.decode.files import OUTPUT_FOLDER, reading
from npuprof_nb.readers.discovery.archive import Archive, Unpacked, is_archive
from npuprof_nb.readers.discovery.capture_windows import CaptureWindows, Window
from npuprof_nb.readers.formats import saved
from npuprof_nb.readers.record import RECORD_FILE
from npuprof_nb.readers.registry import DiscoveredProfile
from npuprof_nb.readers.source import Source

MAX_DEPTH = 6
_LISTED = 12
_SUFFIXES = (".json", ".gz", ".sqlite", ".db", ".csv", ".xlsx", saved.SUFFIX, *registry.NSIGHT_REPORTS)
_Failures = list[tuple[Path, Exception]]


class NoOutputError(ReadError):
    """A capture's folder is there, but not its content."""


def existing_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"path must name a file or folder, not {path!r}.")
    resolved = Path(path).expanduser().absolute()
    with reading(resolved):
        if not resolved.exists():
            raise ReadError(f"{resolved} does not exist. Give the path of a capture's folder, or of one of its files.")
        if not (resolved.is_dir() or resolved.is_file()):
            raise ReadError(f"{resolved} is a pipe or a device. Save its content to a file, and load that.")
        return resolved.resolve() if ".." in resolved.parts else resolved


def open_source(path: Path, rank: int | None) -> Source:
    with reading(path):
        if path.is_file() and is_archive(path):
            with (unpacked := Unpacked(path)).opening():
                return Archive(unpacked, open_source(unpacked.folder, rank))
        return open_windows(path, _pick(path, find_profiles(path), rank))


def open_ranks(path: Path) -> dict[int | None, Source]:
    """Every rank of the one job at a path, lowest first. A lone profile is under None."""
    with reading(path):
        if path.is_file() and is_archive(path):
            with (unpacked := Unpacked(path)).opening():
                return {rank: Archive(unpacked, inner) for rank, inner in open_ranks(unpacked.folder).items()}
        profiles = find_profiles(path)
        by_rank = {rank: windows for windows in profiles if (rank := windows[0].rank) is not None}
        if len(by_rank) < max(len(profiles), 1):
            return {None: open_source(path, None)}
        return {rank: open_windows(path, by_rank[rank]) for rank in sorted(by_rank)}


def find_profiles(path: Path) -> list[list[DiscoveredProfile]]:
    """The windows of each profile in a file or under a folder."""
    found = _in_tree(path) if path.is_dir() else registry.in_file(path)
    if not found:
        raise ReadError(
            f"{path} {'holds no profile' if path.is_dir() else 'is not a profile'}. Give an Ascend capture "
            f"(a folder with {OUTPUT_FOLDER}, or one of its files), a trace from torch.profiler, "
            "an Nsight SQLite export, a .npuprof file, or the path of a .zip or .tar.gz of one of these. "
            "Unpack gzipped CSV files, and archives within a folder, first."
        )
    return _group_windows(found)


def open_windows(path: Path, windows: list[DiscoveredProfile]) -> Source:
    """One of the profiles that were found at `path`."""
    if windows[0].record is None:
        return windows[0].open()
    folder = windows[0].path.parent if path in windows[0].path.parents else windows[0].path
    return CaptureWindows(folder, [Window(each.open(), each.record) for each in windows if each.record])


def profiles_in(folder: Path) -> list[tuple[Path, int | None]]:
    """The path and rank by which to open each profile under a folder, lowest rank first."""
    with reading(folder):
        groups = sorted(_group_windows(_in_tree(folder)), key=lambda windows: windows[0].rank or 0)
    if not groups:
        raise ReadError(f"The profiler wrote nothing that can be read to {folder}. See its output above.")
    return [(first.path.parent if first.record else first.path, first.rank) for first, *_ in groups]


def raw_captures(folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """The folders at or under `folder` that hold raw data of torch_npu, parsed or not."""
    with reading(folder):
        if not folder.is_dir():
            return []
        if registry.is_raw_capture(folder):
            return [folder]
        return [capture for entry in (_entries(folder) if depth else []) for capture in raw_captures(entry, depth - 1)]


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))


def is_window(path: Path) -> bool:
    """Whether this is the folder or a file of a window that the kit recorded."""
    return (path / RECORD_FILE).exists() or path.with_name(RECORD_FILE).exists()


def survey(path: Path) -> tuple[list[list[DiscoveredProfile]], _Failures]:
    """The windows of each profile at a path, and what could not be read there."""
    found, failures = _explore(path) if path.is_dir() else (registry.in_file(path), [])
    return _group_windows(found), failures


def _in_tree(top: Path) -> list[DiscoveredProfile]:
    """What cannot be read is passed over, unless nothing else turns up or a capture would lack a window."""
    found, failures = _explore(top)
    for path, error in failures:
        if not found or (not isinstance(error, NoOutputError) and is_window(path)):
            raise error
    return found


def _explore(top: Path) -> tuple[list[DiscoveredProfile], _Failures]:
    failures: _Failures = []
    found = list(_search(top, MAX_DEPTH, failures))
    found = [each for each in found if not each.is_export] or found  # The kit's own files yield to their originals.
    exported = {each.path.with_suffix("") for each in found if not each.remark}
    return [each for each in found if not (each.remark and each.path.with_suffix("") in exported)], failures


def _search(path: Path, depth: int, failures: _Failures) -> Iterator[DiscoveredProfile]:
    try:
        if not path.is_dir():
            yield from registry.in_file(path) if path.is_file() and path.suffix.lower() in _SUFFIXES else []
        elif capture := registry.in_folder(path):
            yield capture
        elif depth:
            inside = [found for entry in _entries(path) for found in _search(entry, depth - 1, failures)]
            if not inside and registry.is_framework_capture(path):
                raise NoOutputError(
                    f"{path} holds no profile: it has neither output nor raw data. Copy the capture again, "
                    f"with its {OUTPUT_FOLDER}."
                )
            yield from inside
    except (ReadError, OSError) as error:
        failures.append((path, error))


def _group_windows(found: list[DiscoveredProfile]) -> list[list[DiscoveredProfile]]:
    """The windows of one capture by the kit make one profile. A copy of a window starts another."""
    groups: dict[object, list[DiscoveredProfile]] = {}
    seen: Counter[object] = Counter()
    for each in found:
        capture = (each.record.capture, each.path.parent, each.rank) if each.record else each.path
        window = (capture, each.record and each.record.window)
        groups.setdefault((capture, seen[window]), []).append(each)
        seen[window] += 1
    return list(groups.values())


def _pick(path: Path, profiles: list[list[DiscoveredProfile]], rank: int | None) -> list[DiscoveredProfile]:
    alone = len(profiles) == 1 and profiles[0][0].rank is None and rank == 0
    chosen = profiles if rank is None or alone else [windows for windows in profiles if windows[0].rank == rank]
    if len(chosen) == 1:
        return chosen[0]
    listed = sorted(chosen or profiles, key=lambda windows: windows[0].rank or 0)
    lines = [_listing(windows) for windows in listed[:_LISTED]]
    if len(listed) > _LISTED:
        lines.append(f"  and {len(listed) - _LISTED} more")
    if not chosen:
        problem = f"holds no profile of rank {rank}. It holds"
    elif len({windows[0].rank for windows in chosen} - {None}) == len(chosen):
        problem = f"holds {len(chosen)} ranks. Pick one with rank= in load (--rank), or open all with load_cluster"
    else:
        problem = f"holds {len(chosen)} profiles. Give the path of one (in an archive, after unpacking it)"
    raise ReadError(f"{path} {problem}:\n" + "\n".join(lines))


def _listing(windows: list[DiscoveredProfile]) -> str:
    first = windows[0]
    remarks = ", ".join(filter(None, ["" if first.rank is None else f"rank {first.rank}", first.remark]))
    return f"  {first.path if len(windows) == 1 else first.path.parent}" + (f"  ({remarks})" if remarks else "")
