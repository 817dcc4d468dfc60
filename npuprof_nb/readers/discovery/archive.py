"""A zip or tar archive, unpacked to a temporary folder that lasts as long as the profile does."""

from __future__ import annotations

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
from typing import IO

import pandas as pd

from npuprof_nb.errors import NpuprofError, ReadError
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.parts import Part
from npuprof_nb.readers.cache import identity
from npuprof_nb.readers.decode.files import check_expansion, head
from npuprof_nb.readers.decode.json_text import first_bytes
from npuprof_nb.readers.decode.workbook import is_workbook
from npuprof_nb.readers.formats.saved import is_saved
from npuprof_nb.readers.source import Source
from npuprof_nb.support.progress import progress_bar

MAX_MEMBERS = 500_000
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
)


@dataclass(frozen=True)
class _Member:
    """A file that `open` reads, a hard link to `same_as`, or else something that is not unpacked."""

    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None
    same_as: str | None = None


def is_archive(path: Path) -> bool:
    if head(path, 6).startswith((b"BZh", b"\xfd7zXZ")) or first_bytes(path)[257:262] == b"ustar":
        return True
    return head(path, 4) in (b"PK\x03\x04", b"PK\x05\x06") and not (is_saved(path) or is_workbook(path))


class Unpacked:
    """An archive's content in `folder`, which is removed with this object."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Path(tempfile.mkdtemp(prefix="npuprof-archive-{}-{}-".format(*identity(path))))
        self.notes: list[Note] = []
        self._remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        with self.opening():
            self._unpack()

    def renamed(self, text: str) -> str:
        """Messages speak of the archive, not of where it was unpacked."""
        return text.replace(str(self.folder), str(self.path))

    @contextmanager
    def own_words(self) -> Iterator[None]:
        try:
            yield
        except NpuprofError as error:
            error.args = (self.renamed(str(error)),)
            raise

    @contextmanager
    def opening(self) -> Iterator[None]:
        """On failure the folder goes at once, since a notebook keeps the traceback and with it this object."""
        try:
            with self.own_words():
                yield
        except BaseException:
            self._remove()
            raise

    def _place(self, name: str) -> Path:
        inside = PurePosixPath(name.replace("\\", "/"))
        if inside.is_absolute() or ".." in inside.parts or re.match(r"[A-Za-z]:", name):
            raise ReadError(f"{self.path} has a member, {name!r}, that points outside its folder. Pack it again.")
        return self.folder / inside

    def _unpack(self) -> None:
        packed, unpacked = self.path.stat().st_size, 0
        try:
            with progress_bar(f"Unpacking {self.path.name}", unit="B", unit_scale=True) as bar:
                for number, member in enumerate(_members(self.path)):
                    if number >= MAX_MEMBERS:
                        raise ReadError(f"{self.path} has over {MAX_MEMBERS:,} members. Pack fewer ranks into it.")
                    unpacked += member.size
                    check_expansion(self.path, unpacked, packed)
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
        place = self._place(member.name)
        place.parent.mkdir(parents=True, exist_ok=True)
        if member.name.endswith(("/", "\\")):
            place.mkdir(exist_ok=True)
        elif _UNUSED.search(member.name.replace("\\", "/")):
            pass
        elif member.same_as and self._place(member.same_as).is_file():
            place.hardlink_to(self._place(member.same_as))
        elif member.open and (content := member.open()):
            with content, place.open("wb") as target:
                shutil.copyfileobj(content, target, 1 << 20)
        else:
            self.notes.append(
                Note(
                    "archive_member_left_out",
                    f"{self.path.name}: left out {member.name!r}, which is a link or a special file.",
                )
            )


class Archive(Source):
    """A profile in an archive, which keeps the unpacked files for as long as it lives."""

    def __init__(self, unpacked: Unpacked, inner: Source) -> None:
        super().__init__()
        self._unpacked, self._inner = unpacked, inner

    def info(self) -> Info:
        with self._unpacked.own_words():
            return replace(self._inner.info(), path=self._unpacked.path)

    def read(self, name: str) -> pd.DataFrame | None:
        with self._unpacked.own_words():
            return self._inner.table(name, missing_ok=True)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        with self._unpacked.own_words():
            return self._inner.table(name, part, missing_ok=True)

    def recorded(self) -> set[str]:
        with self._unpacked.own_words():
            return self._inner.recorded()

    def host_step_us(self) -> float | None:
        with self._unpacked.own_words():
            return self._inner.host_step_us()

    def is_slow(self, name: str) -> bool:
        return self._inner.is_slow(name)

    def notes(self) -> list[Note]:
        return [note.rewritten(self._unpacked.renamed) for note in (*self._unpacked.notes, *self._inner.notes())]


def _members(path: Path) -> Iterator[_Member]:
    if head(path, 2) == b"PK":
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, sum(entry.file_size for entry in archive.infolist()), path.stat().st_size)
            for entry in archive.infolist():
                is_link = entry.external_attr >> 28 == 0xA
                yield _Member(entry.filename, entry.file_size, None if is_link else partial(archive.open, entry))
        return
    with tarfile.open(path) as tar:
        for item in tar:
            opener = partial(tar.extractfile, item) if item.isfile() else None
            yield _Member(item.name + "/" * item.isdir(), item.size, opener, item.linkname if item.islnk() else None)
        while tar.fileobj and tar.fileobj.read(1 << 20):  # Only at its end does gzip check the checksum.
            check_expansion(path, tar.fileobj.tell(), path.stat().st_size)
