"""Files as they were when a profile was loaded, so that a later read cannot take in another capture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import reading

FileState = tuple[int, ...]


class ChangedError(ReadError):
    """A file was changed or removed after `load`."""


def state_of(file: Path) -> FileState:
    """Return what any write to a file alters. Its change time does so even where its modification time is set back."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class WatchedFiles:
    """Files whose state is taken now. A reader makes one when it is opened, and reads only within `unchanged`."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._states: dict[Path, FileState] = {}
        for file in files:
            with reading(file):
                self._states[file] = state_of(file)

    @property
    def states(self) -> dict[Path, FileState]:
        """The state in which each file was."""
        return dict(self._states)

    @property
    def size(self) -> int:
        """The bytes that the files held together."""
        return sum(size for size, *_ in self._states.values())

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise a ChangedError unless the files are as they were, both before a block and after it.

        That error replaces any that the block raised, since a file that is being written looks damaged.
        """
        self._check()
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        for file, state in self._states.items():
            with reading(file):
                try:
                    has_changed = state_of(file) != state
                except (FileNotFoundError, NotADirectoryError):
                    raise ChangedError(
                        f"{file} was moved or deleted after the profile was loaded, so only what was read before "
                        "then can be used. Load it from where it is now."
                    ) from None
            if has_changed:
                raise ChangedError(
                    f"{file} has changed since the profile was loaded, and may be of another capture. Load it again."
                )
