"""Waiting for what a server writes into its folder. The folder is only read."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import msgspec

from npuprof_nb.capture.attach.server_origins import Origin, Start
from npuprof_nb.capture.attach.server_ranks import ranks_implied
from npuprof_nb.capture.parsing import is_parsed
from npuprof_nb.errors import CaptureError, ReadError
from npuprof_nb.model.language import ENGLISH, listed, speaking, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import head, reading, visible_entries
from npuprof_nb.readers.decode.json_text import GZIP_MAGIC, text_start
from npuprof_nb.readers.decode.trace_dialect import dialect_of
from npuprof_nb.support.progress import progress_bar

_POLL_S = 0.2
# The files are taken to be all there once nothing has changed for so long, or for the longer time where more may
# come: ranks of which the traces speak, which may be on other hosts, or the true file in place of a doubtful one.
_SETTLE_S = 2
_LONGER_SETTLE_S = 10
_DEPTH = 2
_CHUNK_BYTES = 1 << 20
_MOST_NAMED = 4
_ASCEND_SUFFIX = "_ascend_pt"
# The traces of no rank: vLLM's of its front end, and SGLang's of all ranks together.
_OF_NO_RANK = re.compile(r"\.async_llm\.|^merged-")
_WORLD_SIZE = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"world_size"\s*:\s*(\d+)')


class NewOutputs:
    """The ranks' traces and Ascend capture folders that appear in a folder after this object is made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._earlier = set(_candidates(folder, _DEPTH))
        self._before_the_reply: set[Path] = set()
        self.may_come = True  # Even a start without a reply may take effect.
        self.start = Start(folder, self._earlier)

    def mark_the_start(self, date: float | None) -> None:
        """Call this when the server has answered the start, with the date of its reply.

        It may have kept that waiting while it wrote an earlier capture. So what has ended by now yields to anything
        that the same worker writes later.
        """
        self.start.answered(date)
        self._before_the_reply = self.ended()

    def found(self) -> list[Path]:
        """Return those of this capture that are there now, finished or not."""
        origins = self._origins()
        return [
            path
            for path, origin in origins.items()
            if not origin.is_earlier and not any(map(origin.yields_to, origins.values()))
        ]

    def notes(self, taken: list[Path]) -> list[Note]:
        """Return notes on the new outputs that were not taken, and on those taken that may be of an earlier capture."""
        origins = self._origins()
        notes = []
        if left_out := [path for path in origins if path not in taken]:
            text = tr("Left out, since they are of an earlier recording: {names}.", names=_names(left_out))
            notes.append(Note("server_files_left_out", text))
        if doubtful := [path for path in taken if path in origins and origins[path].is_doubtful]:
            text = tr(
                "This may be an earlier capture, whose files came late: {names}. Their times are before this "
                "one's start, or also fit an earlier capture that ended without its files. "
                "Capture again to be sure.",
                names=_names(doubtful),
            )
            notes.append(Note("server_files_doubtful", text))
        return notes

    def ended(self) -> set[Path]:
        """Return those whose rank has stopped recording. An Ascend folder is there from the start, and a trace not."""
        return {path for path in self.found() if not path.is_dir() or _is_closed(path)}

    def wait_for_a_stop(self, seconds: float) -> None:
        """Wait until the server has stopped recording by itself, or for `seconds`."""
        deadline = monotonic() + seconds
        with progress_bar("Recording", bar_format="{desc} [{elapsed}]", miniters=0) as bar:
            while (left := deadline - monotonic()) > 0 and self.ended() <= self._before_the_reply | self._unsure():
                sleep(min(_POLL_S, left))
                bar.update(0)

    def wait_for_all(self, ranks: int | None, timeout: float) -> list[Path]:
        """Return the outputs once they are whole, are at least `ranks` in number, and have stopped changing."""
        deadline = monotonic() + timeout
        sizes = self._sizes()
        changed_at = monotonic()
        unfinished = None  # Telling that means reading every trace through, so it is done once for each state.
        with progress_bar("Waiting for the server's files", bar_format="{desc} [{elapsed}]", miniters=0) as bar:
            while True:
                sleep(_POLL_S)
                bar.update(0)
                earlier_sizes, sizes = sizes, self._sizes()
                paths = list(sizes)
                is_late = monotonic() >= deadline
                if sizes != earlier_sizes:
                    changed_at, unfinished = monotonic(), None
                    if is_late:
                        growing = [path for path in paths if sizes[path] != earlier_sizes.get(path)]
                        raise self._timeout_error(paths, growing, ranks, timeout)
                    continue
                quiet_s = monotonic() - changed_at
                if quiet_s < _SETTLE_S and not is_late:
                    continue
                if unfinished is None:
                    unfinished = [path for path in paths if not _is_finished(path)]
                if unfinished or len(paths) < (ranks or 1):
                    if is_late:
                        raise self._timeout_error(paths, unfinished, ranks, timeout)
                elif is_late or quiet_s >= _LONGER_SETTLE_S or self._are_all(paths, ranks):
                    return paths

    def _are_all(self, paths: list[Path], ranks: int | None) -> bool:
        """Return whether nothing suggests that another output will come."""
        expected = ranks or max(_world_size(paths[0]), ranks_implied(paths))
        return len(paths) >= expected and self._unsure().isdisjoint(paths)

    def _origins(self) -> dict[Path, Origin]:
        new = [path for path in _candidates(self.folder, _DEPTH) if path not in self._earlier]
        return self.start.origins([path for path in new if _is_output(path)], self._before_the_reply)

    def _unsure(self) -> set[Path]:
        return {path for path, origin in self._origins().items() if origin.may_be_replaced}

    def _sizes(self) -> dict[Path, list[int]]:
        return {path: _file_sizes(path) for path in self.found()}

    @speaking(ENGLISH)
    def _timeout_error(
        self, paths: list[Path], unfinished: list[Path], ranks: int | None, timeout: float
    ) -> CaptureError:
        if not paths and (earlier := list(self._origins())):
            return CaptureError(
                f"After {timeout:g} s the server had written only files whose times are before this capture's start: "
                f"{_names(earlier)}. It may still be writing: raise timeout=, or see its log. If its hosts' clocks "
                f"differ, those may be the right files. They stay in {self.folder}, for npuprof_nb.load."
            )
        if not paths:
            state = "has no new trace of a rank" if self.folder.is_dir() else "does not exist"
            return CaptureError(
                f"The server has stopped recording, but after {timeout:g} s {self.folder} {state}. dir= must be the "
                "folder that the server writes to (vLLM's torch_profiler_dir), as this machine sees it. If it is, "
                "check that requests reached the server meanwhile, see its log, or raise timeout=."
            )
        if unfinished:
            problem = f"the server had not finished writing {_names(unfinished)}. Raise timeout=, or see its log"
        else:
            problem = (
                f"only {len(paths)} of {ranks} ranks had written anything: {_names(paths)}. "
                "Ranks on other hosts must write to a shared folder"
            )
        return CaptureError(
            f"After {timeout:g} s {problem}. The files stay in {self.folder}, for npuprof_nb.load. "
            "Raw ones need npuprof_nb.parse first, on a machine with CANN."
        )


def _candidates(folder: Path, depth: int) -> list[Path]:
    """Return the JSON files and Ascend capture folders in a folder, and down to `depth` folders below it."""
    with reading(folder):
        if not folder.is_dir():
            return []
        entries = visible_entries(folder)
    found = []
    for entry in entries:
        if entry.name.endswith((_ASCEND_SUFFIX, ".json", ".json.gz")):
            found.append(entry)
        elif depth:
            with suppress(ReadError):  # Such as another user's folder
                found += _candidates(entry, depth - 1)
    return found


def _is_output(path: Path) -> bool:
    """Return whether this is a rank's output. The name goes first, since a file just begun has no content to judge."""
    if _OF_NO_RANK.search(path.name):
        return False
    if path.name.endswith(_ASCEND_SUFFIX) or ".trace." in path.name:
        return True
    with suppress(ReadError):
        return dialect_of(path) is not None
    return False


def _file_sizes(path: Path) -> list[int]:
    files = [path]
    if path.is_dir():
        files = sorted(Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    sizes = []
    for file in files:
        with suppress(OSError):  # The server has removed it meanwhile.
            sizes.append(file.stat().st_size)
    return sizes


def _is_closed(capture: Path) -> bool:
    """Return whether torch_npu has finished an Ascend capture. It writes profiler_info after the raw data."""
    return any(capture.glob("profiler_info*.json")) or is_parsed(capture)


def _is_finished(path: Path) -> bool:
    """Return whether an output has been written to its end. Other damage is left for its reader to name."""
    if path.is_dir():
        return _is_closed(path)
    start = head(path, len(GZIP_MAGIC))
    if len(start) < len(GZIP_MAGIC):
        return False
    with reading(path):
        try:
            if start == GZIP_MAGIC:
                with gzip.open(path) as stream:
                    while stream.read(_CHUNK_BYTES):
                        pass
            else:
                msgspec.json.decode(path.read_bytes(), type=msgspec.Raw)
        except EOFError:
            return False
        except (gzip.BadGzipFile, zlib.error, msgspec.DecodeError, RecursionError) as error:
            return "truncated" not in str(error)
    return True


def _world_size(path: Path) -> int:
    """Return the number of ranks that a trace says its job has, or 1."""
    with suppress(ReadError):
        if path.is_file() and (stated := _WORLD_SIZE.search(text_start(path))):
            return int(stated[1])
    return 1


def _names(paths: list[Path]) -> str:
    names = listed(repr(path.name) for path in paths[:_MOST_NAMED])
    if len(paths) > _MOST_NAMED:
        return tr("{names} and {more} more", names=names, more=len(paths) - _MOST_NAMED)
    return names
