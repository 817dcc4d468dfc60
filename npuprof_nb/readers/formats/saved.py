"""The ``.npuprof`` file: a zip of a manifest and one Parquet file for each table.

Users keep these files. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.columns import to_frame
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, restored
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.decode.files import check_expansion, head, reading
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import writing

SUFFIX = ".npuprof"
VERSION = 1
_MANIFEST = "npuprof.json"
_ROWS_AT_ONCE = 1 << 20
# As release 0.1.0 stored them, without codes. These texts are data, and do not follow today's wording.
_CODES_OF_FIRST_NOTES = {
    "Kernel types were not recorded, and are inferred from the kernels' names. --level L1 records them.": (
        "types_inferred"
    ),
    "Some links give ranks within their group, because profiler_metadata.json does not list its members.": (
        "group_ranks"
    ),
}


class _Manifest(msgspec.Struct, kw_only=True):
    """docs/reference.md describes the fields."""

    format_version: int
    info: dict[str, Any]
    tables: list[str]
    unavailable: dict[str, str]
    recorded: list[str]
    host_step_us: float | None
    notes: list[str]
    note_codes: list[str] = []


def write(source: Source, target: Path) -> Path:
    tables, unavailable = {}, {}
    for name in TABLES:
        try:
            if (table := source.table(name, missing_ok=True)) is not None:
                tables[name] = table
        except MissingDataError as error:
            unavailable[name] = str(error)
    manifest = _Manifest(
        format_version=VERSION,
        info={name: value for name, value in asdict(source.info()).items() if name != "path"},
        tables=list(tables),
        unavailable=unavailable,
        recorded=sorted(source.recorded()),
        host_step_us=None if (step_us := source.host_step_us()) is None else float(step_us),
        notes=[note.encode(errors="replace").decode() for note in source.notes()],
        note_codes=[note.code for note in source.notes()],
    )
    with writing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A ZipInfo of our own keeps the clock out, so one profile always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), msgspec.json.encode(manifest), zipfile.ZIP_DEFLATED)
        for name, table in tables.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.parquet"), _parquet(table), zipfile.ZIP_DEFLATED, 1)
    return target


def _parquet(table: pd.DataFrame) -> bytes:
    columns = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    rising = [
        name for name in columns.column_names if name.endswith("_ns") or name in ("id", "parent", "kernel", "event")
    ]
    rising = [name for name in rising if columns[name].type == pa.int64()]
    parquet.write_table(
        columns,
        content := BytesIO(),
        row_group_size=_ROWS_AT_ONCE,
        compression="zstd",
        compression_level=7,
        use_dictionary=[name for name in columns.column_names if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=False,
    )
    return content.getvalue()


def is_saved(path: Path) -> bool:
    """By the name of the first member, which a file that is cut off still has, or else by its own name."""
    start = head(path, 30 + len(_MANIFEST))
    return (start[:2] == b"PK" and start[30:] == _MANIFEST.encode()) or path.suffix.lower() == SUFFIX


@contextmanager
def _whole(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, OSError, RuntimeError) as error:
        raise ReadError(
            f"{path} is no {SUFFIX} file, or is damaged or cut off ({error}). Copy or save it again."
        ) from error


def _open(path: Path, content: IO[bytes]) -> tuple[zipfile.ZipFile, _Manifest, Info]:
    with _whole(path):
        archive = zipfile.ZipFile(content)
        check_expansion(path, sum(member.file_size for member in archive.infolist()), content.seek(0, 2))
        fields = msgspec.json.decode(archive.read(_MANIFEST), type=dict[str, Any])
        if (version := fields["format_version"]) > VERSION:
            raise ReadError(
                f"{path} has format version {version}, and this release reads {VERSION}. Upgrade npuprof_nb."
            )
        manifest = msgspec.convert(fields, _Manifest)
        return archive, manifest, msgspec.convert(manifest.info | {"path": path}, Info)


def _notes_of(manifest: _Manifest) -> list[Note]:
    """Return the stored notes. Of those stored without a code, the two that a job leaves out get theirs back."""
    notes = restored(manifest.notes, manifest.note_codes)
    return [Note(_CODES_OF_FIRST_NOTES.get(note, note.code), note) for note in notes]


class SavedProfile(Source):
    """It keeps the file's bytes, so saving over the file does not change it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with reading(path):
            self._archive, self._manifest, self._info = _open(path, BytesIO(path.read_bytes()))
        self._notes = _notes_of(self._manifest)

    def info(self) -> Info:
        return self._info

    def read(self, name: str) -> pd.DataFrame | None:
        if name in self._manifest.unavailable:
            raise MissingDataError(self._manifest.unavailable[name])
        if name not in self._manifest.tables:
            return None
        with _whole(self._info.path):
            return to_frame(parquet.ParquetFile(pa.BufferReader(self._archive.read(f"{name}.parquet"))).read())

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
