"""The kit's record of what a profiler's files or a snapshot do not say of memory. It lies in their folder.

Users keep these files. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

from pathlib import Path

import msgspec

from npuprof_nb.readers.record import StoresNotes, read_stored, write_stored

MEMORY_FILE = "npuprof_memory.json"
SNAPSHOT_FILE = "snapshot.pickle"
VERSION = 1


class Resident(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The storage of a weight, of a gradient or of an optimizer's state.

    Attributes
    ----------
    device
        The card that holds it, or None for the host.
    role
        ``weights``, ``gradients`` or ``optimizer``.
    module
        The classes from the outermost module to the one that owns the weight, joined by ``/``.
    released_ns
        When it was freed, by ``time.time_ns``, if that was during the recording.
    is_sharded
        True where it is this rank's part of a tensor that the ranks share out.
    """

    device: int | None = None
    address: int
    size_bytes: int
    role: str
    module: str | None = None
    released_ns: int | None = None
    is_sharded: bool = False


class Lines(msgspec.Struct, kw_only=True):
    """Which line of the user's code one thread ran when.

    From each of `start_ns`, by ``time.time_ns``, it ran the one of `frames` that `frame` numbers, or none for -1.
    A frame reads ``file(line): function``. `thread` is the system's id.
    """

    thread: int
    frames: list[str]
    start_ns: list[int]
    frame: list[int]


class Forward(msgspec.Struct, kw_only=True):
    """Where the forward method of a class of modules is written."""

    name: str
    file: str
    first_line: int
    last_line: int


class Card(msgspec.Struct, kw_only=True):
    """One card at the end of the recording.

    Attributes
    ----------
    usable_bytes
        The most that this process's allocator could reserve: what it has, and what is free within its limit.
    allocations_after_steps, releases_after_steps
        With a snapshot: for the end of each step, how many allocations and releases the card's history has after it.
    """

    device: int
    total_bytes: int
    usable_bytes: int
    allocations_after_steps: list[int] = []
    releases_after_steps: list[int] = []


class Failure(msgspec.Struct, kw_only=True):
    """The error with which the code ran out of memory. `call_stack` has a frame a line, innermost first."""

    message: str
    device: int | None = None
    requested_bytes: int | None = None
    device_free_bytes: int | None = None
    call_stack: str | None = None


class MemoryRecord(msgspec.Struct, StoresNotes, kw_only=True):
    """What the kit saw of memory beside one window or one snapshot. docs/reference.md describes the fields.

    The fields from `backend` on are filled only beside a snapshot, since a window has a `Record` for them.
    """

    format_version: int = VERSION
    at_start: list[Resident] = []
    at_end: list[Resident] = []
    lines: Lines | None = None
    forwards: list[Forward] = []
    cards: list[Card] = []
    failure: Failure | None = None
    backend: str | None = None
    device: str | None = None
    name: str | None = None
    rank: int | None = None
    world_size: int | None = None
    versions: dict[str, str] = {}
    cells: dict[str, int] = {}
    notes: list[str] = []
    note_codes: list[str] = []


def write_memory_record(folder: Path, record: MemoryRecord) -> None:
    """Store the record in a folder, so that it appears whole or not at all."""
    write_stored(folder / MEMORY_FILE, record)


def read_memory_record(folder: Path) -> MemoryRecord | None:
    """Return the record in a folder, or None if it has none. One that is damaged or too new raises ReadError."""
    return read_stored(folder / MEMORY_FILE, MemoryRecord, VERSION)
