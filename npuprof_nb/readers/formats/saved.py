"""The ``.npuprof`` file: a zip of a manifest and one Parquet file for each table.

Users keep these files. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import IO, Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model import received
from npuprof_nb.model.columns import to_frame
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, distinct, restored
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.readers.decode.files import OutOfMemoryError, check_depth, check_expansion, head, reading
from npuprof_nb.readers.decode.parquet_size import decodes_to_over
from npuprof_nb.readers.decode.watched import ChangedError
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import writing
from npuprof_nb.support.threads import arrow_may_spread

SUFFIX = ".npuprof"
VERSION = 1
_MANIFEST = "npuprof.json"
_ROWS_AT_ONCE = 1 << 20
# A table may take so many times the file's size in memory. Real ones take up to about 100 times, and far more only
# where long call stacks repeat.
MAX_TABLE_EXPANSION = 2000
ALWAYS_ALLOWED_TABLE_BYTES = 1 << 30
_ZIP_HEADER_BYTES = 30  # The first member's name follows them.
_ROW_NUMBER_COLUMNS = ("id", "parent", "kernel", "event")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowException),
    *(KeyError, ValueError, TypeError, OSError, RuntimeError),
)
# Release 0.1.0 stored its notes without codes, so only its texts can give them back. They are data of that release,
# and must not follow a change of wording.
_CODES_OF_FIRST_NOTES = {
    "Kernel types were not recorded, and are inferred from the kernels' names. --level L1 records them.": (
        "types_inferred"
    ),
    "Some links give ranks within their group, because profiler_metadata.json does not list its members.": (
        "group_ranks"
    ),
    "Host names, user names, folders, addresses and environment values were removed.": "redacted",
}


class _Manifest(msgspec.Struct, kw_only=True):
    """What the file holds beside its tables. docs/reference.md describes the fields."""

    format_version: int
    info: dict[str, Any]
    tables: list[str]
    unavailable: dict[str, str]
    recorded: list[str]
    host_step_us: float | None
    notes: list[str]
    note_codes: list[str] = []
    damaged: list[str] = []  # Those of `unavailable` whose files could not be read


def write(source: Source, target: Path) -> Path:
    """Save all tables that a source holds, with its Info and notes, and return `target`.

    A table whose file is damaged is saved as damaged, unless no table at all can be read.
    """
    tables = {}
    unavailable = {}
    damage = {}
    for name in TABLES:
        try:
            table = source.table(name, missing_ok=True)
        except (ChangedError, OutOfMemoryError):
            raise  # The capture itself may be sound.
        except MissingDataError as error:
            unavailable[name] = str(error)
        except ReadError as error:
            damage[name] = str(error)
        else:
            if table is not None:
                tables[name] = table
    if damage and not tables:
        raise ReadError(next(iter(damage.values())))
    manifest = _manifest_of(source, list(tables), unavailable, damage)
    with writing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A ZipInfo of our own keeps the clock out, so one profile always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), msgspec.json.encode(manifest), zipfile.ZIP_DEFLATED)
        for name, table in tables.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.parquet"), _parquet(table), zipfile.ZIP_DEFLATED, compresslevel=1)
    return target


def _manifest_of(source: Source, tables: list[str], unavailable: dict[str, str], damage: dict[str, str]) -> _Manifest:
    info = asdict(source.info())
    del info["path"], info["origin"]["is_reloaded"]
    recorded = sorted(source.recorded())
    host_step_us = source.host_step_us()
    if host_step_us is not None:
        host_step_us = float(host_step_us)  # msgspec cannot encode NumPy's floats.
    notes = source.notes()  # Last, since the calls above can add to them
    notes = distinct([*notes, *(Note("file_damaged", text) for text in damage.values())])
    return _Manifest(
        format_version=VERSION,
        info=info,
        tables=tables,
        unavailable={name: _encodable(text) for name, text in (unavailable | damage).items()},
        recorded=recorded,
        host_step_us=host_step_us,
        notes=[_encodable(note) for note in notes],
        note_codes=[note.code for note in notes],
        damaged=list(damage),
    )


def _encodable(text: str) -> str:
    """Return a text without the lone surrogates that stand for the undecodable bytes of a path."""
    return text.encode(errors="replace").decode()


def _parquet(table: pd.DataFrame) -> bytes:
    """Return a table as a Parquet file. Columns that mostly rise are stored as differences, the rest by dictionary."""
    columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1).replace_schema_metadata()
    rising = [field.name for field in columns.schema if _mostly_rises(field)]
    content = BytesIO()
    parquet.write_table(
        columns,
        content,
        row_group_size=_ROWS_AT_ONCE,
        compression="zstd",
        compression_level=7,
        use_dictionary=[name for name in columns.column_names if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=False,
    )
    return content.getvalue()


def _mostly_rises(field: pa.Field) -> bool:
    """Return whether a column holds instants or row numbers."""
    return field.type == pa.int64() and (field.name.endswith("_ns") or field.name in _ROW_NUMBER_COLUMNS)


def is_saved(path: Path) -> bool:
    """Return whether a file is a saved profile.

    It is told by the name of its first member, which a file that is cut off still has, or else by its own name.
    """
    start = head(path, _ZIP_HEADER_BYTES + len(_MANIFEST))
    begins_with_manifest = start.startswith(b"PK") and start[_ZIP_HEADER_BYTES:] == _MANIFEST.encode()
    return begins_with_manifest or path.suffix.lower() == SUFFIX


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises within a block into a ReadError."""
    try:
        yield
    except MemoryError:  # Arrow's own is also among the kinds of damage.
        raise
    except _DAMAGE as error:
        raise ReadError(
            f"{path} is no {SUFFIX} file, or is damaged or cut off ({error}). Ask its sender for it again."
        ) from error


def _open(path: Path, content: IO[bytes]) -> tuple[zipfile.ZipFile, _Manifest, Info]:
    """Open the zip, and read its manifest and the Info in that."""
    with _reporting_damage(path):
        archive = zipfile.ZipFile(content)
        packed_bytes = content.seek(0, SEEK_END)
        check_expansion(path, sum(member.file_size for member in archive.infolist()), packed_bytes)
        fields = msgspec.json.decode(archive.read(_MANIFEST), type=dict[str, Any])
        check_depth(path, fields)
        version = fields["format_version"]
        if version > VERSION:
            raise ReadError(
                f"{path} has format version {version}, and this release reads {VERSION}. Upgrade npuprof_nb."
            )
        manifest = msgspec.convert(fields, _Manifest)
        info = msgspec.convert(manifest.info | {"path": path}, Info)
        is_redacted = info.origin.is_redacted or any(note.code == "redacted" for note in _notes_of(manifest))
        settings = dict.fromkeys(manifest.recorded, True) | info.origin.settings
        origin = replace(info.origin, settings=settings, is_reloaded=True, is_redacted=is_redacted)
        return archive, manifest, replace(info, origin=origin)


def _notes_of(manifest: _Manifest) -> list[Note]:
    """Return the stored notes. Of those stored without a code, those that code asks for get theirs back."""
    notes = restored(manifest.notes, manifest.note_codes)
    return [Note(_CODES_OF_FIRST_NOTES.get(note, note.code), note) for note in notes]


def _categorical_columns(name: str) -> list[str]:
    return [column for column, dtype in TABLES[name].columns.items() if dtype == "category"]


def _exceeds_the_limit(archive: zipfile.ZipFile, name: str, file_bytes: int) -> bool:
    """Return whether a table would take far more memory than that of any profile in a file of this size."""
    limit_bytes = max(ALWAYS_ALLOWED_TABLE_BYTES, MAX_TABLE_EXPANSION * file_bytes)
    return decodes_to_over(archive.read(f"{name}.parquet"), limit_bytes, _categorical_columns(name))


class SavedProfile(Source):
    """The profile in a saved file. It keeps the file's bytes, so saving over the file does not change it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with reading(path):
            self._content = path.read_bytes()
            archive, self._manifest, self._info = _open(path, BytesIO(self._content))
            self._damage: dict[str, str] = {}  # Of this file itself
            for name in TABLES.keys() & self._manifest.tables:
                self._measure(archive, name)
        self._notes = _notes_of(self._manifest)

    def notes(self) -> list[Note]:
        notes = [received.for_a_recipient(note) for note in self._notes]
        return distinct([*notes, *received.on_uncoded_notes(notes)])

    def _measure(self, archive: zipfile.ZipFile, name: str) -> None:
        """Refuse the whole file if a table expands too far. One that cannot be measured is damaged, and never read."""
        path = self._info.path
        try:
            with _reporting_damage(path):
                is_too_large = _exceeds_the_limit(archive, name, len(self._content))
        except ReadError as error:
            self._damage[name] = str(error)
            return
        if is_too_large:
            raise ReadError(
                f"{path}: its table {name} expands to over {MAX_TABLE_EXPANSION:,} times the file's size, far more "
                "than in any profile. If you trust it, load the capture that it was saved from."
            )

    def info(self) -> Info:
        return self._info

    def read(self, name: str) -> pd.DataFrame | None:
        if name in self._damage:
            raise ReadError(self._damage[name])
        # The stored reasons are for whoever has the capture's files.
        if name in self._manifest.damaged:
            raise ReadError(received.damaged(TABLES[name].holds))
        if name in self._manifest.unavailable:
            raise MissingDataError(received.unavailable(TABLES[name].holds))
        if name not in self._manifest.tables:
            return None
        categorical = _categorical_columns(name)
        with _reporting_damage(self._info.path), zipfile.ZipFile(BytesIO(self._content)) as archive:
            content = pa.BufferReader(archive.read(f"{name}.parquet"))
            present = [column for column in parquet.read_schema(content).names if column in categorical]
            table = parquet.ParquetFile(content, read_dictionary=present).read(use_threads=arrow_may_spread())
            return conform(name, to_frame(table))

    def recorded(self) -> set[str]:
        return set(self._manifest.recorded)

    def host_step_us(self) -> float | None:
        return self._manifest.host_step_us


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a saved file."""
    if not is_saved(file):
        return []
    with reading(file), file.open("rb") as stream:
        _, _, info = _open(file, stream)
    return [DiscoveredProfile(file, partial(SavedProfile, file), info.rank, is_export=True)]


FORMAT = Format(description=f"a {SUFFIX} file", suffixes=(SUFFIX,), in_file=in_file)
