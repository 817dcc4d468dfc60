"""What each process of a program tells the launching process of its capture, through a file."""

from __future__ import annotations

import shutil
import time
import uuid
from pathlib import Path

import msgspec

# The environment variable that passes the settings to the program's processes, as JSON. Both are in sitecustomize too.
SETTINGS_VARIABLE = "NPUPROF_RUN"
_REPORTS_FOLDER = ".processes"


class Report(msgspec.Struct, kw_only=True):
    """One process's account of its capture.

    Attributes
    ----------
    folder
        The name of the folder that holds its windows and its snapshot, if it has any. Under ``npuprof watch``, the
        path of the folder to which a watch of the program's own logs.
    steps_run
        The steps that it had ended, recorded or not, when it stopped its profiler. None if it never did.
    is_recording
        It stays True where the process died without stopping its profiler.
    problem
        Why it recorded nothing, or less than was asked for.
    ran_out_of_memory
        Whether its capture holds the failure that ended it.
    """

    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    began_ns: int = msgspec.field(default_factory=time.time_ns)
    pid: int = 0
    ancestors: list[int] = []
    folder: str | None = None
    steps_run: int | None = None
    is_recording: bool = False
    problem: str = ""
    ran_out_of_memory: bool = False


def write_report(run_folder: Path, report: Report) -> None:
    """Store a report in place of the process's earlier one, so that it appears whole or not at all."""
    folder = run_folder / _REPORTS_FOLDER
    folder.mkdir(exist_ok=True)
    draft = folder / report.id
    draft.write_bytes(msgspec.json.encode(report))
    draft.replace(draft.with_suffix(".json"))


def has_reports(run_folder: Path) -> bool:
    """Return whether any process has stored a report."""
    return any((run_folder / _REPORTS_FOLDER).glob("*.json"))


def take_reports(run_folder: Path) -> list[Report]:
    """Return the reports of a run, oldest first, and delete their files."""
    folder = run_folder / _REPORTS_FOLDER
    reports = [msgspec.json.decode(file.read_bytes(), type=Report) for file in folder.glob("*.json")]
    shutil.rmtree(folder, ignore_errors=True)
    return sorted(reports, key=lambda report: report.began_ns)
