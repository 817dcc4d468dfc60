"""From a path to the one profile that it means."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from npuprof_nb.errors import OptionError, ReadError
from npuprof_nb.readers import ascend_text
from npuprof_nb.readers.ascend_info import OUTPUT_FOLDER
from npuprof_nb.readers.ascend_tables import table_in
from npuprof_nb.readers.ascend_text import AscendText
from npuprof_nb.readers.capture_windows import CaptureWindows, Window
from npuprof_nb.readers.files import head, reading
from npuprof_nb.readers.kineto import Kineto
from npuprof_nb.readers.record import Record, read_record
from npuprof_nb.readers.source import Source
from npuprof_nb.readers.trace_stream import text_start

MAX_DEPTH = 4
_LISTED = 12


@dataclass(frozen=True)
class Found:
    """A profile, or one window of one, that has not been opened."""

    path: Path
    open: Callable[[], Source]
    rank: int | None = None
    record: Record | None = None


def existing_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"path must name a file or folder, not {path!r}.")
    resolved = Path(path).expanduser().absolute()
    with reading(resolved):
        if not resolved.exists():
            raise ReadError(f"{resolved} does not exist. Give the path of a capture's folder, or of one of its files.")
        return resolved.resolve() if ".." in resolved.parts else resolved


def open_source(path: Path, rank: int | None) -> Source:
    with reading(path):
        found = list(_search(path, MAX_DEPTH)) if path.is_dir() else [_single_file(path)]
    if not found:
        raise ReadError(
            f"{path} holds no profile within {MAX_DEPTH} levels. Give a folder that holds {OUTPUT_FOLDER}, "
            "one of its files, or a trace from torch.profiler."
        )
    windows = _pick(path, _group_windows(found), rank)
    if windows[0].record is None:
        return windows[0].open()
    folder = windows[0].path.parent if path in windows[0].path.parents else windows[0].path
    return CaptureWindows(folder, [Window(each.open(), each.record) for each in windows if each.record])


def is_raw_capture(folder: Path) -> bool:
    """Whether a folder holds what torch_npu writes before it parses."""
    return (folder / "FRAMEWORK").is_dir() or any(folder.glob("PROF_*/"))


def raw_captures(folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """The folders at or under `folder` that hold raw data of torch_npu, parsed or not."""
    with reading(folder):
        if not folder.is_dir():
            return []
        if is_raw_capture(folder):
            return [folder]
        below = sorted(entry for entry in folder.iterdir() if depth and not entry.name.startswith("."))
        return [capture for entry in below for capture in raw_captures(entry, depth - 1)]


def _search(folder: Path, depth: int) -> Iterator[Found]:
    if found := _ascend_capture(folder):
        yield found
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir() and depth:
            yield from _search(entry, depth - 1)
        elif entry.name.endswith((".json", ".gz")) and entry.is_file() and _is_kineto(entry):
            yield _kineto(entry)


def _ascend_capture(folder: Path, named: dict[str, Path] | None = None) -> Found | None:
    """The capture whose folder, or whose output folder, this is. Files in `named` replace their namesakes."""
    output = folder / OUTPUT_FOLDER if (folder / OUTPUT_FOLDER).is_dir() else folder
    capture = output.parent if output.name == OUTPUT_FOLDER else output
    files = ascend_text.files_in(output) | (named or {})
    ranks = [re.search(r"_(\d+)\.json$", file.name) for file in capture.glob("profiler_info_*.json")]
    rank = int(ranks[0][1]) if ranks and ranks[0] else None
    if files or (output / "trace_view.json").is_file():
        return Found(capture, lambda: AscendText(capture, files, output, capture), rank, read_record(capture))
    if is_raw_capture(capture):
        return Found(capture, lambda: _refuse_unparsed(capture), rank, read_record(capture))
    return None


def _refuse_unparsed(capture: Path) -> Source:
    raise ReadError(
        f"{capture} is an unparsed capture: it holds only raw data. On a machine with CANN and torch_npu, run "
        f"`npuprof parse` on it, or npuprof_nb.parse(path). That keeps the raw files."
    )


def _is_kineto(file: Path) -> bool:
    start = text_start(file)
    return start.lstrip().startswith(b"{") and re.search(rb'"(traceEvents|schemaVersion)"\s*:', start) is not None


def _kineto(file: Path) -> Found:
    record = read_record(file.parent)
    rank = re.search(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d+)', text_start(file))
    backend = record.backend if record else None
    return Found(file.parent if record else file, lambda: Kineto(file, backend), int(rank[1]) if rank else None, record)


def _single_file(file: Path) -> Found:
    if not head(file).strip():
        raise ReadError(f"{file} is empty. Copy or export it again.")
    if _is_kineto(file):
        return _kineto(file)
    named = {table: file} if (table := table_in(file)) else {}
    if file.parent.name == OUTPUT_FOLDER and (found := _ascend_capture(file.parent, named)):
        return found
    if named:
        return Found(file, lambda: AscendText(file, named, None, None))
    raise ReadError(f"{file} is not a profile: it is neither an Ascend table nor a trace from torch.profiler.")


def _group_windows(found: list[Found]) -> list[list[Found]]:
    """The windows of one capture by the kit make one profile. A copy of a window starts another."""
    groups: dict[object, list[Found]] = {}
    seen: Counter[object] = Counter()
    for each in found:
        capture = (each.record.capture, each.path.parent, each.rank) if each.record else each.path
        window = (capture, each.record and each.record.window)
        groups.setdefault((capture, seen[window]), []).append(each)
        seen[window] += 1
    return list(groups.values())


def _pick(path: Path, profiles: list[list[Found]], rank: int | None) -> list[Found]:
    chosen = profiles if rank is None else [windows for windows in profiles if windows[0].rank == rank]
    if len(chosen) == 1:
        return chosen[0]
    listed = sorted(chosen or profiles, key=lambda windows: windows[0].rank or 0)
    lines = []
    for windows in listed[:_LISTED]:
        place = windows[0].path if len(windows) == 1 else windows[0].path.parent
        lines.append(f"  {place}" + ("" if windows[0].rank is None else f"  (rank {windows[0].rank})"))
    if len(listed) > _LISTED:
        lines.append(f"  and {len(listed) - _LISTED} more")
    if not chosen:
        problem = f"holds no profile of rank {rank}. It holds"
    elif len({windows[0].rank for windows in chosen}) == len(chosen):
        problem = f"holds {len(chosen)} ranks. Pick one with rank= (--rank), or give its path"
    else:
        problem = f"holds {len(chosen)} profiles. Give the path of one"
    raise ReadError(f"{path} {problem}:\n" + "\n".join(lines))
