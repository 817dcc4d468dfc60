"""A source whose texts are redacted as they are read, so that no view of it can shorten a secret past recognition."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pandas as pd

from npuprof_nb.errors import MissingDataError, NpuprofError, ReadError
from npuprof_nb.model import received
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import Part
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.decode.watched import ChangedError
from npuprof_nb.readers.redaction import Redactor
from npuprof_nb.readers.source import Source

_NOTE = Note(
    "redacted", translatable("Host names, user names, folders, addresses and environment values were removed.")
)


def redacted(*sources: Source) -> list[Source]:
    """Return a redacted view of each source.

    They share one Redactor, since a name that one of them shows may be hidden in another's texts.
    """
    infos = [source.info() for source in sources]
    texts = (text for source in sources for text in _texts_with_paths(source))
    redactor = Redactor(infos, texts)
    return [_Redacted(source, redactor) for source in sources]


def _texts_with_paths(source: Source) -> Iterator[str]:
    """Yield the texts of a source that can hold a path."""
    with suppress(OSError):  # The profilers name their output after the host.
        yield from (entry.name for entry in source.info().path.iterdir())
    with suppress(NpuprofError):
        table = source.table("events", missing_ok=True)
        if table is None:
            table = source.table("operators", missing_ok=True)
        if table is not None:
            for column in ("name", "call_stack"):
                yield from table[column].dropna().unique()
    with suppress(NpuprofError):
        kernels = source.table("kernels", missing_ok=True)
        if kernels is not None:
            yield from kernels["name"].dropna().unique()
    for name in ("history", "failures", "lines"):
        with suppress(NpuprofError):
            table = source.table(name, missing_ok=True)
            if table is not None:
                yield from table["call_stack"].dropna().unique()
    yield from source.notes()


class _Redacted(Source):
    """Another source, whose tables, Info and notes pass through a Redactor."""

    def __init__(self, inner: Source, redactor: Redactor) -> None:
        super().__init__()
        self._inner = inner
        self._redactor = redactor

    @contextmanager
    def _redacting_errors(self, name: str) -> Iterator[None]:
        """Word a table's refusal for a recipient. What goes wrong only now is for the sender, who can mend it."""
        try:
            yield
        except (ChangedError, OutOfMemoryError) as error:
            raise type(error)(self._redactor(str(error))) from None
        except MissingDataError:
            raise MissingDataError(received.unavailable(TABLES[name].holds)) from None
        except ReadError:
            raise ReadError(received.damaged(TABLES[name].holds)) from None

    def info(self) -> Info:
        return self._redactor.info(self._inner.info())

    def read(self, name: str) -> pd.DataFrame | None:
        return self._redacted(name, None)

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        return self._redacted(name, part)

    def _redacted(self, name: str, part: Part | None) -> pd.DataFrame | None:
        with self._redacting_errors(name):
            table = self._inner.table(name, part, missing_ok=True)
            if table is None:
                return None
            return self._redactor.table(table, TABLES[name].vocabulary)

    def recorded(self) -> set[str]:
        return self._inner.recorded()

    def host_step_us(self) -> float | None:
        return self._inner.host_step_us()

    def notes(self) -> list[Note]:
        notes = [received.for_a_recipient(note).rewritten(self._redactor) for note in self._inner.notes()]
        return distinct([*notes, _NOTE.rewritten(tr)])
