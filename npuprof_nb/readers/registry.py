"""The formats that `load` reads. Each recognises its own files, and what none recognises is refused."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.json_text import first_bytes
from npuprof_nb.readers.decode.plain_pickle import PICKLE_START, names_code, refusal_of_code
from npuprof_nb.readers.format import DiscoveredProfile, ReadOptions
from npuprof_nb.readers.formats import ascend, kineto, mindspore_cpu, msmonitor, nsight, perfetto, saved, snapshot

# The first to recognise a file gets it. Ascend is last, since any other file in its output folder stands for that.
FORMATS = [
    saved.FORMAT,
    snapshot.FORMAT,
    msmonitor.FORMAT,
    nsight.FORMAT,
    perfetto.FORMAT,
    kineto.FORMAT,
    mindspore_cpu.FORMAT,
    ascend.FORMAT,
]


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profiles in a file, which are none if no format recognises it."""
    if not head(file).strip():
        raise ReadError(f"{file} is empty. Copy or export it again.")
    for format in FORMATS:
        if profiles := format.in_file(file, options):
            return profiles
    return []


def in_folder(folder: Path, options: ReadOptions) -> DiscoveredProfile | None:
    """Return the profile that this folder is, if any. Its subfolders are not searched."""
    for format in FORMATS:
        if format.in_folder and (profile := format.in_folder(folder, options)):
            return profile
    return None


def among_entries(entries: Sequence[Path], options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profiles that several of a folder's files make together."""
    return [each for format in FORMATS if format.among_entries for each in format.among_entries(entries, options)]


def explain_empty_folder(folder: Path) -> str | None:
    """Return what a folder without a profile lacks, if some format takes it for one of its own."""
    for format in FORMATS:
        if format.explain_empty_folder and (explanation := format.explain_empty_folder(folder)):
            return explanation
    return None


def explain_foreign_file(file: Path) -> str | None:
    """Return what a file is that no format recognises, if people mistake its kind for a profile."""
    start = first_bytes(file)
    if not PICKLE_START.match(start):
        if file.suffix.lower() not in (".pickle", ".pkl"):
            return None
        return (
            f"{file} is refused: it is no pickle of protocol 2 to 5, as a snapshot is. Write it with _dump_snapshot()."
        )
    if names_code(start):
        return refusal_of_code(file)
    return (
        f"{file} is not a profile but a Python pickle of something other than the allocator's snapshot. Give the "
        "profiler's own output, or what _dump_snapshot() wrote."
    )


def is_worth_a_look(file: Path) -> bool:
    """Return whether a file that a search comes across has the ending of some format."""
    return any(file.suffix.lower() in format.suffixes for format in FORMATS)


def descriptions() -> str:
    """Return what `load` reads, in words, with the most common first."""
    return ", ".join(format.description for format in reversed(FORMATS))
