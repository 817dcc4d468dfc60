"""A zip or tar archive, unpacked to a temporary folder that lasts as long as the profile does."""

from __future__ import annotations

import copy
import lzma
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pandas as pd

from npuprof_nb.errors import NpuprofError, ReadError
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import Part
from npuprof_nb.readers.cache import identity
from npuprof_nb.readers.decode.files import check_expansion, head
from npuprof_nb.readers.decode.json_text import first_bytes
from npuprof_nb.readers.decode.workbook import is_workbook
from npuprof_nb.readers.discovery.detached import Detached
from npuprof_nb.readers.formats.saved import is_saved
from npuprof_nb.readers.source import Source
from npuprof_nb.support.progress import progress_bar
from npuprof_nb.support.stages import stage

MAX_MEMBERS = 500_000
_CHUNK_BYTES = 1 << 20
_BZIP2_AND_XZ_MAGIC = (b"BZh", b"\xfd7zXZ")
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # A zip with members, and an empty one
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_AT = 257
# The top four bits of a zip member's attributes are its Unix file type.
_ZIP_FILE_TYPE_SHIFT = 28
_SYMBOLIC_LINK = 0xA
# No reader opens raw data, and it is often most of an archive.
_UNUSED = re.compile(r"(^|/)(__MACOSX/|\._|FRAMEWORK/|PROF_[^/]*/(host|device_\d+)/)")
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    NotImplementedError,
    RuntimeError,
    ValueError,  # Such as a name that cannot be decoded, or that holds a zero byte
)


@dataclass(frozen=True)
class _Member:
    """A file that `open` reads, a hard link to `same_as`, or else something that is not unpacked."""

    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None
    same_as: str | None = None


def is_archive(path: Path) -> bool:
    """Return whether a file is a tar or a zip to unpack. Saved profiles and workbooks are zips that have readers."""
    if head(path, 6).startswith(_BZIP2_AND_XZ_MAGIC) or first_bytes(path).startswith(_TAR_MAGIC, _TAR_MAGIC_AT):
        return True
    return head(path, 4) in _ZIP_MAGIC and not (is_saved(path) or is_workbook(path))


class Unpacked:
    """An archive's content in `folder`, which is removed with this object."""

    def __init__(self, path: Path) -> None:
        self.path = path
        which_file, state = identity(path)  # By these in the folder's name, the cache knows the traces inside.
        self.folder = Path(tempfile.mkdtemp(prefix=f"npuprof-archive-{which_file}-{state}-"))
        self.notes: list[Note] = []
        self._remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        with self.opening(), stage("Unpacking %r to %r", str(path), str(self.folder)):
            self._unpack()

    def with_archive_path(self, text: str) -> str:
        """Return a message with the archive's path in place of the folder to which it was unpacked."""
        return text.replace(str(self.folder), str(self.path))

    @contextmanager
    def naming_the_archive(self) -> Iterator[None]:
        """Make the kit's errors within a block name the archive, as `with_archive_path` does."""
        try:
            yield
        except NpuprofError as error:
            error.args = (self.with_archive_path(str(error)),)
            raise

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Do as `naming_the_archive`, and remove the folder at once if the block fails.

        It would otherwise stay, since a notebook keeps the traceback and with it this object.
        """
        try:
            with self.naming_the_archive():
                yield
        except BaseException:
            self._remove()
            raise

    def _place(self, name: str) -> Path:
        """Return where to unpack a member, or raise ReadError if that would be outside the folder."""
        inside = PurePosixPath(name.replace("\\", "/"))
        if inside.is_absolute() or ".." in inside.parts or re.match(r"[A-Za-z]:", name):
            raise ReadError(f"{self.path} has a member, {name!r}, that points outside its folder. Pack it again.")
        return self.folder / inside

    def _unpack(self) -> None:
        packed_bytes = self.path.stat().st_size
        unpacked_bytes = 0
        try:
            with progress_bar(f"Unpacking {self.path.name}", unit="B", unit_scale=True) as bar:
                for number, member in enumerate(_members(self.path)):
                    _check_member_count(self.path, number + 1)
                    unpacked_bytes += member.size
                    check_expansion(self.path, unpacked_bytes, packed_bytes)
                    self._write(member)
                    bar.update(member.size)
        except _DAMAGE as error:
            raise ReadError(
                f"{self.path} is a damaged, cut off or encrypted archive ({error}). Copy or pack it again."
            ) from error
        except OSError as error:
            raise ReadError(
                f"{self.path} cannot be unpacked: {error}. Copy it again if it is damaged, "
                "or set TMPDIR to a folder with room."
            ) from error

    def _write(self, member: _Member) -> None:
        """Unpack one member, or note that it cannot be. Of raw data only the folders are made."""
        place = self._place(member.name)
        place.parent.mkdir(parents=True, exist_ok=True)
        if member.name.endswith(("/", "\\")):
            place.mkdir(exist_ok=True)
            return
        if _UNUSED.search(member.name.replace("\\", "/")):
            return
        if member.same_as and self._place(member.same_as).is_file():
            place.hardlink_to(self._place(member.same_as))
            return
        content = member.open() if member.open else None
        if content:
            with content, place.open("wb") as target:
                shutil.copyfileobj(content, target, _CHUNK_BYTES)
        else:
            text = tr(
                "{archive}: left out {member!r}, which is a link or a special file.",
                archive=self.path.name,
                member=member.name,
            )
            self.notes.append(Note("archive_member_left_out", text))


class Archive(Source):
    """A profile in an archive, which keeps the unpacked files for as long as it lives."""

    def __init__(self, unpacked: Unpacked, inner: Source) -> None:
        super().__init__()
        self._unpacked = unpacked
        self._inner = inner

    def __reduce__(self) -> tuple[Callable[[Source], Source], tuple[Source]]:
        """Pickle all of the tables, since the unpacked files go with this object and the archive may go too."""
        return copy.copy, (Detached(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Archive:
        """Share the unpacked files, which then last as long as either profile does."""
        return Archive(self._unpacked, copy.deepcopy(self._inner, memo))

    def info(self) -> Info:
        with self._unpacked.naming_the_archive():
            return replace(self._inner.info(), path=self._unpacked.path)

    def read(self, name: str) -> pd.DataFrame | None:
        with self._unpacked.naming_the_archive():
            return self._inner.table(name, missing_ok=True)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        with self._unpacked.naming_the_archive():
            return self._inner.table(name, part, missing_ok=True)

    def recorded(self) -> set[str]:
        with self._unpacked.naming_the_archive():
            return self._inner.recorded()

    def host_step_us(self) -> float | None:
        with self._unpacked.naming_the_archive():
            return self._inner.host_step_us()

    def is_slow(self, name: str) -> bool:
        return self._inner.is_slow(name)

    def notes(self) -> list[Note]:
        return [
            note.rewritten(self._unpacked.with_archive_path) for note in (*self._unpacked.notes, *self._inner.notes())
        ]


def _check_member_count(path: Path, count: int) -> None:
    if count > MAX_MEMBERS:
        raise ReadError(f"{path} has over {MAX_MEMBERS:,} members. Pack fewer ranks into it.")


def _members(path: Path) -> Iterator[_Member]:
    if head(path, 2) == b"PK":
        return _zip_members(path)
    return _tar_members(path)


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        _check_member_count(path, len(archive.infolist()))
        check_expansion(path, sum(entry.file_size for entry in archive.infolist()), path.stat().st_size)
        for entry in archive.infolist():
            if entry.external_attr >> _ZIP_FILE_TYPE_SHIFT == _SYMBOLIC_LINK:
                yield _Member(entry.filename, entry.file_size)
            else:
                yield _Member(entry.filename, entry.file_size, open=partial(archive.open, entry))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as tar:
        for entry in tar:
            check_expansion(path, entry.offset_data, path.stat().st_size)  # The headers count too.
            if entry.isfile():
                yield _Member(entry.name, entry.size, open=partial(tar.extractfile, entry))
            elif entry.isdir():
                yield _Member(f"{entry.name}/", entry.size)
            elif entry.islnk():
                yield _Member(entry.name, entry.size, same_as=entry.linkname)
            else:
                yield _Member(entry.name, entry.size)
        while tar.fileobj and tar.fileobj.read(_CHUNK_BYTES):  # Only at its end does gzip check the checksum.
            check_expansion(path, tar.fileobj.tell(), path.stat().st_size)
