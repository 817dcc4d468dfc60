"""The kit's record of one recorded window, which it stores in that window's folder, and that of an outside tool's run.

Users keep these files. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import Note, restored
from npuprof_nb.readers.decode.files import read_versioned_json

RECORD_FILE = "npuprof_record.json"
RUN_FILE = "npuprof_run.json"
VERSION = 1
# Time after the last step is a trifle up to this share of the steps' time, or up to this length.
_TRIFLING_SHARE = 0.1
_TRIFLING_US = 2000


class StoresNotes:
    """The methods of a record that has the fields `notes` and `note_codes`."""

    __slots__ = ()
    notes: list[str]
    note_codes: list[str]

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Store these notes' texts and codes."""
        for note in notes:
            self.notes.append(str(note))
            self.note_codes.append(note.code)

    def coded_notes(self) -> list[Note]:
        """Return the stored notes, with their codes."""
        return restored(self.notes, self.note_codes)


class Record(msgspec.Struct, StoresNotes, kw_only=True):
    """What the profiler's own files do not say. docs/reference.md describes the fields."""

    format_version: int = VERSION
    capture: str
    window: int
    backend: str
    level: str
    name: str | None = None
    device: str | None = None
    schedule: dict[str, int] | None = None
    rank: int | None = None
    first_step: int | None = None
    steps: int
    steps_us: float = 0.0
    unfinished_us: float = 0.0
    steps_taken_back: int = 0
    versions: dict[str, str] = {}
    notes: list[str] = []
    note_codes: list[str] = []
    simulated: bool = False
    cells: dict[str, int] = {}

    @property
    def ran_on(self) -> bool:
        """Whether more than a trifle ran between the last ``prof.step()`` and the end of the window."""
        return self.unfinished_us > max(_TRIFLING_SHARE * self.steps_us, _TRIFLING_US)


class RunRecord(msgspec.Struct, StoresNotes, kw_only=True):
    """What the files of msprof or nsys do not say of a run by the kit. It lies in the folder that holds them."""

    format_version: int = VERSION
    name: str | None = None
    level: str | None = None
    notes: list[str] = []
    note_codes: list[str] = []

    @classmethod
    def of(cls, name: str | None, level: str | None, notes: list[Note]) -> RunRecord:
        """Return the record of a run with these notes."""
        return cls(name=name, level=level, notes=list(map(str, notes)), note_codes=[note.code for note in notes])


_Stored = TypeVar("_Stored", bound=msgspec.Struct)


def write_record(folder: Path, record: Record) -> None:
    """Store a record in its window's folder, so that it appears whole or not at all."""
    write_stored(folder / RECORD_FILE, record)


def write_run_record(folder: Path, record: RunRecord) -> None:
    """Store the record of an outside tool's run in its folder."""
    write_stored(folder / RUN_FILE, record)


def read_record(folder: Path) -> Record | None:
    """Return the record in a folder, or None if it has none. One that is damaged or too new raises ReadError."""
    return read_stored(folder / RECORD_FILE, Record, VERSION)


def read_run_record(folder: Path) -> RunRecord | None:
    """Return the record of an outside tool's run, as `read_record` does that of a window."""
    return read_stored(folder / RUN_FILE, RunRecord, VERSION)


def write_stored(path: Path, record: msgspec.Struct) -> None:
    """Write any of the kit's records as JSON, so that it appears whole or not at all."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    draft.replace(path)


def read_stored(path: Path, kind: type[_Stored], version: int) -> _Stored | None:
    """Read a record of up to this format version, or return None if there is no such file."""
    if not path.is_file():
        return None
    content = read_versioned_json(path, version)
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise ReadError(f"{path} is damaged ({error}). Move it away to load the capture without it.") from error
