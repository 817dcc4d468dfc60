"""A SQLite file, read without leaving anything beside it. Tables and columns exist only where they were used."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import to_frame
from npuprof_nb.readers.decode.files import head, reading

_BATCH_ROWS = 100_000
_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}


def is_database(path: Path) -> bool:
    return head(path, 16) == b"SQLite format 3\0"


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _address(self) -> str:
        """Even a read-only connection makes files beside a WAL database. An immutable one ignores a pending log."""
        file = self.path.resolve()
        log = file.with_name(f"{file.name}-wal")
        with reading(file):
            if not (log.is_file() and log.stat().st_size):
                return f"{file.as_uri()}?immutable=1"
            scratch = Path(tempfile.mkdtemp(prefix="npuprof-database-"))
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            for each in (file, log):
                shutil.copyfile(each, scratch / each.name)
            return (scratch / file.name).as_uri()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if not head(self.path, 1):
            raise ReadError(f"{self.path} is empty. Copy or export it again.")
        try:
            with closing(sqlite3.connect(self._address, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                yield connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise ReadError(
                f"{self.path} is a damaged or cut off database ({error}). Copy or export it again."
            ) from error

    @cached_property
    def _schema(self) -> dict[str, set[str]]:
        query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        schema: dict[str, set[str]] = {}
        with self._connection() as connection:
            for table, column in connection.execute(query):
                schema.setdefault(table, set()).add(column)
        return schema

    def has(self, table: str, *columns: str) -> bool:
        return table in self._schema and self._schema[table] >= set(columns)

    def read(
        self, table: str, integers: str = "", *, reals: str = "", texts: str = "", where: str = "1"
    ) -> pd.DataFrame:
        """Columns of a table by type. An absent column is NA, and an absent table has no rows."""
        wanted = {
            name: kind for kind, names in zip(_TYPES, (integers, reals, texts), strict=True) for name in names.split()
        }
        present = self._schema.get(table, set()) | {"rowid"}
        schema = pa.schema({name: _TYPES[kind] for name, kind in wanted.items()})
        batches = []
        if table in self._schema:
            # Casting '' or 'N/A' would give 0.
            cells = (
                f"""CAST(NULLIF(NULLIF("{name}", ''), 'N/A') AS {kind})""" if name in present else "NULL"
                for name, kind in wanted.items()
            )
            with self._connection() as connection:
                cursor = connection.execute(f'SELECT {", ".join(cells)} FROM "{table}" WHERE {where}')
                while rows := cursor.fetchmany(_BATCH_ROWS):
                    batches.append(pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema))))
        return to_frame(pa.Table.from_batches(batches, schema))

    def lookup(self, table: str, key: str, value: str) -> Lookup:
        rows = self.read(table, key, texts=value).dropna(subset=key).drop_duplicates(key)
        return Lookup(pd.Index(rows[key]), rows[value])


class Lookup:
    """Turns a column of ids into the texts that they stand for."""

    def __init__(self, ids: pd.Index, texts: pd.Series) -> None:
        self._ids = ids
        self._texts = texts.array

    def __call__(self, ids: pd.Series) -> pd.Series:
        return pd.Series(self._texts.take(self._ids.get_indexer(ids), allow_fill=True), index=ids.index)


def microseconds(start_ns: pd.Series, end_ns: pd.Series) -> pd.Series:
    return (end_ns - start_ns).astype("float64") / 1000
