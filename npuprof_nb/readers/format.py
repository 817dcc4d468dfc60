"""What a format tells the registry: how to recognise its files, and how to open what it has found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.record import Record
from npuprof_nb.readers.source import Source


@dataclass(frozen=True)
class ReadOptions:
    """What the user says of the files. `encoding` is that of delimited text, and None leaves it to be judged."""

    encoding: str | None = None


@dataclass(frozen=True)
class DiscoveredProfile:
    """A profile, or one window of one, that has not been opened. It can be pickled, to be opened by a worker.

    Attributes
    ----------
    record
        The kit's record, if the kit made the capture.
    obstacle
        A word or two on why `open` will fail, such as ``unparsed``.
    is_export
        True for a file that the kit wrote from another profile. In a folder it yields to its original.
    is_snapshot
        True for a snapshot of the allocator. Its `path` is a folder where the kit took it, and it then belongs to the
        windows in that folder. Any other yields to the profiles beside it.
    """

    path: Path
    open: Callable[[], Source]
    rank: int | None = None
    record: Record | None = None
    obstacle: str = ""
    is_export: bool = False
    is_snapshot: bool = False


@dataclass(frozen=True, kw_only=True)
class Format:
    """One format that `load` reads.

    Attributes
    ----------
    description
        What to give `load`, for the error on a path that no format recognises.
    suffixes
        The endings of the files that are worth a look when a folder is searched.
    in_file
        Returns the profiles in a file, and none if the file lacks this format's own marks.
    in_folder
        For a format whose profile is a folder: returns it, or None. Its subfolders are then not searched.
    among_entries
        For a format whose profile is several files, of which one folder can hold many sets: returns the profiles that
        a folder's entries make. The endings of such files stay out of `suffixes`, or each would be found again.
    explain_empty_folder
        For a folder in which nothing was found: returns what it lacks, if it has the look of one of this format's.
    """

    description: str
    suffixes: tuple[str, ...]
    in_file: Callable[[Path, ReadOptions], list[DiscoveredProfile]]
    in_folder: Callable[[Path, ReadOptions], DiscoveredProfile | None] | None = None
    among_entries: Callable[[Sequence[Path], ReadOptions], list[DiscoveredProfile]] | None = None
    explain_empty_folder: Callable[[Path], str | None] | None = None


def refusing(message: str) -> Callable[[], Source]:
    """Return an opener that raises ReadError, for what is recognised but cannot be read as it is."""
    return partial(_refuse, message)


def _refuse(message: str) -> NoReturn:
    raise ReadError(message)
