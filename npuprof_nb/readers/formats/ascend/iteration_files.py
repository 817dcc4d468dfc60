"""The files of msprof's older layout: ``PROF_*/device_N/{summary,timeline}/``, with a file for each iteration."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import visible_entries
from npuprof_nb.readers.formats.ascend.file_names import Files, best_of, missing_slices

_SUBFOLDERS = ("summary", "timeline")
_DEVICE_FOLDER = re.compile(r"device_\d+")
# The model is named only where a graph ran.
_NAME = re.compile(
    r"(?P<stem>msprof|op_summary)_(?P<device>\d{1,4})(?:(?:_(?P<model>\d{1,10}))?_(?P<iteration>\d{1,9}))?"
    r"(?:_slice_\d+)?(?:_\d{14})?\.(?P<suffix>json|json\.gz|csv|xlsx)"
)
_STEP_TIMES = re.compile(r"step_trace_(?P<device>\d{1,4})_(?P<model>\d{1,10})_(?P<iteration>\d{1,9})\.json")
_ROLES = {
    ("msprof", "json"): "trace",
    ("msprof", "json.gz"): "trace",
    ("op_summary", "csv"): "kernels",
    ("op_summary", "xlsx"): "kernels",
}


@dataclass(frozen=True, order=True)
class _Numbers:
    """The numbers in a file's name. An absent one is -1."""

    iteration: int
    device: int
    model: int


@dataclass(frozen=True)
class Export:
    """The files of one iteration on one device. `iteration` is None where they hold a whole run."""

    device: int
    iteration: int | None
    files: Files


def in_folder(folder: Path) -> tuple[list[Export], list[Note]]:
    """Return the exports in a capture's folder, in that of a device, or in a folder to which several were copied."""
    entries = visible_entries(folder)
    devices = [entry for entry in entries if _DEVICE_FOLDER.fullmatch(entry.name)]
    files = [file for device in devices or [folder] for file in _files_of_device(device)]
    if not files and folder.name in _SUBFOLDERS:
        files = _files_of_device(folder.parent)
    if not files:
        files = [entry for entry in entries if _names_a_model(entry)]
    exports, notes = _exports(files)
    return exports, [*notes, *_notes_on_missing_iterations(files)]


def _notes_on_missing_iterations(files: list[Path]) -> Iterator[Note]:
    """Yield a note for each iteration that was exported, as the file of its step times shows, and has no timeline."""
    present = {_numbers(file) for file in files}
    for folder in dict.fromkeys(file.parent for file in files):
        for file in sorted(folder.glob("step_trace_*.json")):
            name = _STEP_TIMES.fullmatch(file.name)
            if name and _Numbers(*(int(name[part]) for part in ("iteration", "device", "model"))) not in present:
                text = tr(
                    "{file} has no msprof file beside it, so its iteration is left out. Copy it again.", file=file.name
                )
                yield Note("iteration_missing", text)


def of_file(file: Path) -> tuple[list[Export], list[Note]]:
    """Return the one export to which a file belongs, with its other slices, or none if it is not of this layout."""
    numbers = _numbers(file)
    if numbers is None:
        return [], []
    if file.parent.name in _SUBFOLDERS:
        beside = _files_of_device(file.parent.parent)
    elif _names_a_model(file):
        beside = visible_entries(file.parent)
    else:
        return [], []
    rivals = {other for other in beside if _role(other) == _role(file) and "_slice_" not in file.name} - {file}
    return _exports([other for other in beside if _numbers(other) == numbers and other not in rivals])


def _files_of_device(folder: Path) -> list[Path]:
    subfolders = [folder / name for name in _SUBFOLDERS if (folder / name).is_dir()]
    return [file for subfolder in subfolders for file in visible_entries(subfolder) if _numbers(file)]


def _role(file: Path) -> str | None:
    if name := _NAME.fullmatch(file.name):
        return _ROLES.get((name["stem"], name["suffix"]))
    return None


def _numbers(file: Path) -> _Numbers | None:
    name = _NAME.fullmatch(file.name)
    if name is None or _role(file) is None or not file.is_file():
        return None
    return _Numbers(*(int(name[part] or -1) for part in ("iteration", "device", "model")))


def _names_a_model(file: Path) -> bool:
    numbers = _numbers(file)
    return numbers is not None and numbers.model >= 0


def _exports(files: list[Path]) -> tuple[list[Export], list[Note]]:
    """Group files into exports. Each model numbers its own iterations, so only the one with most data is read."""
    by_numbers: dict[_Numbers, dict[str, list[Path]]] = {}
    bytes_by_model: Counter[tuple[int, int]] = Counter()
    for file in files:
        numbers, role = _numbers(file), _role(file)
        assert numbers
        assert role
        by_numbers.setdefault(numbers, {}).setdefault(role, []).append(file)
        bytes_by_model[numbers.device, numbers.model] += file.stat().st_size
    main_model = {device: model for (device, model), _ in reversed(bytes_by_model.most_common())}
    wanted = sorted(numbers for numbers in by_numbers if numbers.model == main_model[numbers.device])
    has_several_iterations = len({numbers.iteration for numbers in wanted}) > 1

    exports, notes = [], []
    for numbers in wanted:
        chosen = {role: best_of(candidates) for role, candidates in by_numbers[numbers].items()}
        iteration = None
        if numbers.iteration >= 0 and (numbers.model >= 0 or has_several_iterations):
            iteration = numbers.iteration
        exports.append(Export(numbers.device, iteration, chosen))
        notes += missing_slices(chosen)
    read = {file for export in exports for paths in export.files.values() for file in paths}
    if aside := [file.name for file in files if file not in read]:
        text = tr(
            "Left aside, as an earlier export or one of another model: {names}. Load one to read it.",
            names=listed(aside),
        )
        notes.append(Note("files_left_aside", text))
    return exports, notes
