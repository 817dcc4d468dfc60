"""Which file of an Ascend export holds what."""

from __future__ import annotations

import re
from pathlib import Path

from npuprof_nb.model.notes import Note
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS

# For each table, and for ``trace``, ``database`` and ``analysis``, its file or the slices of it in order.
Files = dict[str, list[Path]]

_STEMS = {layout.file: name for name, layout in LAYOUTS.items()} | {"op_summary": "kernels"}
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
_BY_SUFFIX = {"csv": _STEMS, "xlsx": _STEMS, "json": _JSON_STEMS, "json.gz": _JSON_STEMS, "db": _DATABASE_STEMS}
_NAME = re.compile(
    r"(?P<stem>[a-z][a-z2_]*?)(?P<part>(?:_\d{1,6})*(?:_slice_(?P<slice>\d+))?)(?:_(?P<stamp>\d{14}))?\.(?P<suffix>[a-z.]+)"
)


def files_in(folder: Path) -> tuple[Files, list[Path]]:
    """The files that have the vendor's names, and those of them that are left aside.

    msprof stamps its files with the time, and a second export leaves a second set. The newest counts.
    """
    found: dict[str, list[tuple[re.Match[str], Path]]] = {}
    for file in sorted(folder.iterdir()):
        name = _NAME.fullmatch(file.name.lower())
        if name and (table := _BY_SUFFIX.get(name["suffix"], {}).get(name["stem"])) and file.is_file():
            found.setdefault(table, []).append((name, file))
    files, aside = {}, []
    for table, candidates in found.items():
        # The vendor's own forms come before a workbook or a packed copy.
        candidates.sort(
            key=lambda each: (
                each[0]["suffix"] in ("csv", "json", "db"),
                each[0]["stem"] != "op_summary",
                each[0]["stamp"] or "",
            )
        )
        newest = candidates[-1]
        slices = {int(name["slice"]): file for name, file in candidates if name["slice"]}
        files[table] = [slices[number] for number in sorted(slices)] if newest[0]["slice"] else [newest[1]]
        aside += [file for _, file in candidates if file not in files[table]]
    return files, aside


def missing_slices(files: Files) -> list[Note]:
    notes = []
    for paths in files.values():
        numbers = [int(found[1]) for file in paths if (found := re.search(r"_slice_(\d+)", file.name))]
        if absent := sorted(set(range(max(numbers, default=0))) - set(numbers)):
            notes.append(
                Note(
                    "slice_missing",
                    f"Slice {absent[0]} of {paths[0].name.partition('_slice_')[0]} is missing, "
                    "so its totals are too low.",
                )
            )
    return notes
