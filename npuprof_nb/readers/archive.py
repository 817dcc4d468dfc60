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
from npuprof_nb.info import Info
from npuprof_nb.progress import progress_bar
from npuprof_nb.readers.cache import identity
from npuprof_nb.readers.files import check_expansion, head
from npuprof_nb.readers.source import Source
from npuprof_nb.readers.trace_stream import first_bytes
from npuprof_nb.readers.workbook import is_workbook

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
    return head(path, 4) in (b"PK\x03\x04", b"PK\x05\x06") and not is_workbook(path)


class Archive(Source):
    """The profile in an archive. Messages speak of the archive, not of where it was unpacked."""

    def __init__(self, path: Path, open_folder: Callable[[Path], Source]) -> None:
        super().__init__()
        self._path = path
        self._folder = Path(tempfile.mkdtemp(prefix="npuprof-archive-{}-{}-".format(*identity(path))))
        remove = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        try:
            with self._own_words():
                self._unpack()
                self._inner = open_folder(self._folder)
        except BaseException:
            remove()
            raise

    def info(self) -> Info:
        with self._own_words():
            return replace(self._inner.info(), path=self._path)

    def read(self, name: str) -> pd.DataFrame | None:
        with self._own_words():
            return self._inner.table(name)

    def recorded(self) -> set[str]:
        with self._own_words():
            return self._inner.recorded()

    def host_step_us(self) -> float | None:
        with self._own_words():
            return self._inner.host_step_us()

    def is_slow(self, name: str) -> bool:
        return self._inner.is_slow(name)

    def notes(self) -> list[str]:
        return [self._renamed(text) for text in (*super().notes(), *self._inner.notes())]

    def _renamed(self, text: str) -> str:
        return text.replace(str(self._folder), str(self._path))

    @contextmanager
    def _own_words(self) -> Iterator[None]:
        try:
            yield
        except NpuprofError as error:
            error.args = (self._renamed(str(error)),)
            raise

    def _place(self, name: str) -> Path:
        inside = PurePosixPath(name.replace("\\", "/"))
        if inside.is_absolute() or ".." in inside.parts or re.match(r"[A-Za-z]:", name):
            raise ReadError(f"{self._path} has a member, {name!r}, that points outside its folder. Pack it again.")
        return self._folder / inside

    def _unpack(self) -> None:
        packed, unpacked = self._path.stat().st_size, 0
        try:
            with progress_bar(f"Unpacking {self._path.name}", unit="B", unit_scale=True) as bar:
                for number, member in enumerate(_members(self._path)):
                    if number >= MAX_MEMBERS:
                        raise ReadError(f"{self._path} has over {MAX_MEMBERS:,} members. Pack fewer ranks into it.")
                    unpacked += member.size
                    check_expansion(self._path, unpacked, packed)
                    self._write(member)
                    bar.update(member.size)
        except _DAMAGE as error:
            raise ReadError(
                f"{self._path} is a damaged, cut off or encrypted archive ({error}). Copy or pack it again."
            ) from error
        except OSError as error:
            raise ReadError(
                f"{self._path} cannot be unpacked: {error}. Copy it again if it is damaged, "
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
            self.note(f"{self._path.name}: left out {member.name!r}, which is a link or a special file.")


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
