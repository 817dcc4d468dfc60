"""Which file of an Ascend export holds what."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS

# For each table, and for ``trace``, ``database`` and ``analysis``, its file or the slices of it in order.
Files = dict[str, list[Path]]

# The key in `Files` for each stem of a file's name.
_TABLE_STEMS = {layout.file: name for name, layout in LAYOUTS.items()} | {"op_summary": "kernels"}
_JSON_STEMS = {
    "trace_view": "trace",
    "msprof": "trace",
    "communication": "collectives",
    "communication_matrix": "links",
}
_DATABASE_STEMS = {
    "ascend_pytorch_profiler": "database",
    "ascend_mindspore_profiler": "database",
    "msprof": "database",
    "analysis": "analysis",
}
_STEMS_BY_SUFFIX = {
    "csv": _TABLE_STEMS,
    "xlsx": _TABLE_STEMS,
    "json": _JSON_STEMS,
    "json.gz": _JSON_STEMS,
    "db": _DATABASE_STEMS,
}
_VENDOR_SUFFIXES = ("csv", "json", "db")
_NAME = re.compile(
    r"(?P<stem>[a-z][a-z2_]*?)"  # The digit is for l2_cache.
    r"(?:_\d{1,10})*"  # Numbers such as the rank
    r"(?:_slice_(?P<slice>\d+))?"
    r"(?:_(?P<stamp>\d{14}))?"
    r"\.(?P<suffix>[a-z.]+)"
)


@dataclass(frozen=True)
class _Candidate:
    """A file that has one of the vendor's names, and the match of `_NAME` on it."""

    file: Path
    name: re.Match[str]

    def preference(self) -> tuple[bool, bool, str]:
        """Return a key that is highest for the file to be read.

        The vendor's own forms come before a workbook or a packed copy, then kernel_details before op_summary, and
        then the newest.
        """
        return self.name["suffix"] in _VENDOR_SUFFIXES, self.name["stem"] != "op_summary", self.name["stamp"] or ""


def files_in(folder: Path) -> tuple[Files, list[Path]]:
    """Return the files to read among those that have the vendor's names, and those that are left aside.

    msprof stamps its files with the time, and a second export leaves a second set. The newest counts.
    """
    files = {}
    aside = []
    for role, candidates in _candidates_by_role(folder).items():
        candidates.sort(key=_Candidate.preference)
        files[role] = _best_files(candidates)
        aside += [each.file for each in candidates if each.file not in files[role]]
    return files, aside


def best_of(files: list[Path]) -> list[Path]:
    """Return the file to read, or its slices in order, among files with the vendor's names for one table."""
    names = {file: _NAME.fullmatch(file.name.lower()) for file in files}
    candidates = [_Candidate(file, name) for file, name in names.items() if name]
    return _best_files(sorted(candidates, key=_Candidate.preference))


def _candidates_by_role(folder: Path) -> dict[str, list[_Candidate]]:
    candidates: dict[str, list[_Candidate]] = {}
    for file in sorted(folder.iterdir()):
        name = _NAME.fullmatch(file.name.lower())
        if name is None:
            continue
        role = _STEMS_BY_SUFFIX.get(name["suffix"], {}).get(name["stem"])
        if role and file.is_file():
            candidates.setdefault(role, []).append(_Candidate(file, name))
    return candidates


def _best_files(worst_first: list[_Candidate]) -> list[Path]:
    """Return the best file or, if that is a slice, the best file for each slice, in order."""
    best = worst_first[-1]
    if not best.name["slice"]:
        return [best.file]
    by_slice = {int(each.name["slice"]): each.file for each in worst_first if each.name["slice"]}
    return [by_slice[number] for number in sorted(by_slice)]


def missing_slices(files: Files) -> list[Note]:
    """Return a note for each sliced file that lacks a slice before its last one."""
    notes = []
    for paths in files.values():
        present = _slice_numbers(paths)
        absent = set(range(max(present, default=0))) - present
        if absent:
            stem = paths[0].name.partition("_slice_")[0]
            text = tr("Slice {number} of {file} is missing, so its totals are too low.", number=min(absent), file=stem)
            notes.append(Note("slice_missing", text))
    return notes


def _slice_numbers(paths: list[Path]) -> set[int]:
    matches = [re.search(r"_slice_(\d+)", file.name) for file in paths]
    return {int(match[1]) for match in matches if match}
