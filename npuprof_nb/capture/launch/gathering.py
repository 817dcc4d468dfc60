"""From what the processes of a program have left to the Profile that is shown."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npuprof_nb.capture.launch.reports import Report
from npuprof_nb.capture.parsing import parse_captures, raw_captures
from npuprof_nb.capture.results import load_and_remember, load_snapshot_alone
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import visible_entries
from npuprof_nb.readers.memory_record import MEMORY_FILE, SNAPSHOT_FILE, MemoryRecord, read_memory_record
from npuprof_nb.readers.record import RECORD_FILE, Record, read_record, write_record
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# `load` passes over hidden folders, so what is moved here does not pass for one more rank.
_SET_ASIDE = ".set-aside"
_DIED = translatable(
    "A process ended without stopping its capture, as after SIGKILL or a crash, so a window that was open is "
    "lost, and so is any snapshot."
)
_NEVER_BEGAN = (
    "Nothing was recorded. The capture starts when the main thread of a chosen rank first calls an nn.Module, "
    "compiled code or backward. On a machine with a device, a module counts once the program uses that device, or with "
    "--backend cpu. The program's Python must keep PYTHONPATH, and not be run with -E, -I or -S. "
    "For MindSpore, use npuprof_nb.record in the script, and for other programs --tool msprof or --tool nsys."
)


@dataclass(frozen=True)
class _Process:
    """A process that began a capture, the record of each window that it closed, oldest first, and its snapshot's."""

    report: Report
    folder: Path | None
    records: dict[Path, Record]
    snapshot: MemoryRecord | None = None

    @property
    def has_result(self) -> bool:
        return bool(self.records) or self.snapshot is not None

    @property
    def steps(self) -> int:
        if self.snapshot and not self.records:
            return self.report.steps_run or 0
        return sum(record.steps for record in self.records.values())

    @property
    def rank(self) -> int | None:
        if self.snapshot:
            return self.snapshot.rank
        return next((record.rank for record in self.records.values()), None)

    @property
    def problem(self) -> str:
        if self.report.is_recording:
            return self.report.problem or _DIED
        return self.report.problem

    def only_launched(self, other: _Process) -> bool:
        """Return whether this process started the other, and left the work to it."""
        if self.report.pid not in other.report.ancestors or self.report.ran_out_of_memory:
            return False
        if self.has_result and not other.has_result:
            return False
        if self.report.steps_run is None and not self.has_result:  # Its own failure must be told.
            return False
        if self.rank is None and other.rank is not None:
            return True
        own_steps = self.report.steps_run or self.steps
        return own_steps == 0 or own_steps < (other.report.steps_run or other.steps)


def load_workers(folder: Path, reports: list[Report], *, progress: bool) -> Profile:
    """Return the Profile of the lowest rank among the processes that did the work, and tell of the others.

    One that ran out of memory comes before all that did not.
    """
    processes = [_process_of(report, folder) for report in reports]
    launchers = [each for each in processes if any(each.only_launched(other) for other in processes)]
    workers = [each for each in processes if each not in launchers]
    _set_open_windows_aside(folder)
    for process in processes:
        _note_breaking_off(process)
    problems = list(dict.fromkeys(each.problem for each in workers if each.problem))  # Ranks often fail alike.
    recorded = [each for each in workers if each.has_result]
    if not recorded:
        raise CaptureError("\n".join(problems) or _NEVER_BEGAN)
    for launcher in launchers:
        _set_launcher_aside(launcher, folder)
    for problem in dict.fromkeys(each.problem for each in workers if each.problem and not each.has_result):
        tell(f"One process gave no profile. {problem}")
    candidates = [each for each in recorded if each.report.ran_out_of_memory] or recorded
    has_steps = any(each.steps for each in candidates)
    shown = min(candidates, key=lambda each: (has_steps and not each.steps, each.rank is None, each.rank or 0))
    profile = _load(shown, folder, progress=progress)
    if len(recorded) > 1:
        _tell_of_the_others(shown, recorded, folder)
    return profile


def _load(shown: _Process, run_folder: Path, *, progress: bool) -> Profile:
    """Parse every process's windows, and return the Profile of one. If its profiler gave nothing, its snapshot does."""
    assert shown.folder
    try:
        parse_captures(raw_captures(run_folder), progress=progress)
        if shown.records:
            return load_and_remember(shown.folder)
    except NpuprofError as error:
        if shown.snapshot is None:
            raise
        return load_snapshot_alone(shown.folder, shown.problem or str(error))
    return load_snapshot_alone(shown.folder, shown.problem)


def _process_of(report: Report, run_folder: Path) -> _Process:
    if report.folder is None:
        return _Process(report, None, {})
    folder = run_folder / report.folder
    windows = [file.parent for file in folder.glob(f"*/{RECORD_FILE}")]
    records = [(window, record) for window in windows if (record := read_record(window))]
    snapshot = read_memory_record(folder) if (folder / SNAPSHOT_FILE).is_file() else None
    return _Process(report, folder, dict(sorted(records, key=lambda item: item[1].window)), snapshot)


def _set_open_windows_aside(run_folder: Path) -> None:
    """Move the windows that never closed out of the way, since they can be neither parsed nor loaded."""
    for folder in visible_entries(run_folder):
        for window in visible_entries(folder):
            if window.name not in (SNAPSHOT_FILE, MEMORY_FILE) and not (window / RECORD_FILE).exists():
                _set_aside(window, run_folder)
        with suppress(OSError):  # The folder stays if anything is in it.
            folder.rmdir()


def _note_breaking_off(process: _Process) -> None:
    """Where a capture broke off after some windows, say so in the record of the last."""
    if not process.problem or not process.records:
        return
    window, record = list(process.records.items())[-1]
    record.add_notes(
        [Note("capture_cut_short", tr("The capture was cut short. {problem}", problem=tr(process.problem)))]
    )
    write_record(window, record)


def _set_aside(path: Path, run_folder: Path) -> Path:
    """Move something of a run to where `load` does not look, and return its new path."""
    target = run_folder / _SET_ASIDE / "-".join(path.relative_to(run_folder).parts)
    target.parent.mkdir(exist_ok=True)
    return path.rename(target)


def _set_launcher_aside(launcher: _Process, run_folder: Path) -> None:
    message = f"Process {launcher.report.pid} was only the launcher of its workers, so a worker's profile is shown."
    if launcher.folder and launcher.has_result:
        message += f" Its own capture is in {_set_aside(launcher.folder, run_folder)}."
    tell(message)


def _tell_of_the_others(shown: _Process, recorded: list[_Process], folder: Path) -> None:
    ranks = [each.rank for each in recorded]
    if None in ranks or len(set(ranks)) < len(ranks):
        message = (
            f"{len(recorded)} processes were recorded, and this is process {shown.report.pid}. Each has a folder in "
            f"{folder} for npuprof_nb.load."
        )
    else:
        message = (
            f"{len(recorded)} processes were recorded, and this is rank {shown.rank}. "
            f"npuprof_nb.load({str(folder)!r}, rank=...) opens another, and load_cluster judges them all."
        )
    steps = [each.steps for each in recorded]
    if min(steps) < max(steps):
        message += f" They hold from {min(steps)} to {max(steps)} steps."
    tell(message)
