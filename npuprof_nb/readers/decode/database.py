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
from npuprof_nb.readers.decode.watched import WatchedFiles

_SQLITE_MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 100_000
_ARROW_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}


def is_database(path: Path) -> bool:
    """Return whether a file starts as a SQLite database does."""
    return head(path, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


class Database:
    """A SQLite file whose tables are read as DataFrames. It is open only while one is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._watched = WatchedFiles([path])

    def __getstate__(self) -> dict[str, object]:
        """Let a copy open the file anew, since a temporary copy of the file goes with this object."""
        return {name: value for name, value in vars(self).items() if name != "_address"}

    @cached_property
    def _address(self) -> str:
        """The URI by which to open the file without changing its folder.

        Even a read-only connection makes files beside a WAL database. An immutable one does not, but it ignores a
        pending log. So a database that has such a log is read from a temporary copy.
        """
        file = self.path.resolve()
        log = file.with_name(f"{file.name}-wal")
        with reading(file):
            has_pending_log = log.is_file() and log.stat().st_size > 0
            if not has_pending_log:
                return f"{file.as_uri()}?immutable=1"
            scratch = Path(tempfile.mkdtemp(prefix="npuprof-database-"))
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            for original in (file, log):
                shutil.copyfile(original, scratch / original.name)
            return (scratch / file.name).as_uri()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Open the file, and turn SQLite's errors into ReadError."""
        try:
            with self._watched.unchanged(), reading(self.path):
                if not head(self.path, 1):
                    raise ReadError(f"{self.path} is empty. Copy or export it again.")
                with closing(sqlite3.connect(self._address, uri=True)) as connection:
                    connection.text_factory = lambda data: data.decode(errors="replace")
                    yield connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise ReadError(
                f"{self.path} is a damaged or cut off database ({error}). Copy or export it again."
            ) from error

    @cached_property
    def _schema(self) -> dict[str, set[str]]:
        """The names of each table's columns."""
        query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        schema: dict[str, set[str]] = {}
        with self._connection() as connection:
            for table, column in connection.execute(query):
                schema.setdefault(table, set()).add(column)
        return schema

    @property
    def tables(self) -> list[str]:
        """The names of the tables."""
        return list(self._schema)

    def has(self, table: str, *columns: str) -> bool:
        """Return whether the table exists and has all of these columns."""
        return table in self._schema and self._schema[table] >= set(columns)

    def read(
        self, table: str, integers: str = "", *, reals: str = "", texts: str = "", where: str = "1"
    ) -> pd.DataFrame:
        """Read columns of a table, from the rows that meet the SQL condition `where`.

        `integers`, `reals` and `texts` each hold column names, separated by spaces. An absent column is NA, and an
        absent table has no rows.
        """
        sql_types = dict.fromkeys(integers.split(), "INTEGER")
        sql_types |= dict.fromkeys(reals.split(), "REAL")
        sql_types |= dict.fromkeys(texts.split(), "TEXT")
        schema = pa.schema({name: _ARROW_TYPES[sql_type] for name, sql_type in sql_types.items()})
        batches = []
        if table in self._schema:
            selected = ", ".join(self._expression(table, name, sql_type) for name, sql_type in sql_types.items())
            with self._connection() as connection:
                cursor = connection.execute(f'SELECT {selected} FROM "{table}" WHERE {where}')
                while rows := cursor.fetchmany(_BATCH_ROWS):
                    batches.append(pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema))))
        return to_frame(pa.Table.from_batches(batches, schema))

    def count_intervals(self, table: str, start: str, end: str, where: str = "1") -> tuple[int, float]:
        """Return how many rows meet the SQL condition `where`, and their total length in microseconds."""
        if table not in self._schema:
            return 0, 0.0
        length_ns = f"{self._expression(table, end, 'INTEGER')} - {self._expression(table, start, 'INTEGER')}"
        query = f'SELECT COUNT(*), TOTAL(MAX({length_ns}, 0)) FROM "{table}" WHERE {where}'
        with self._connection() as connection:
            count, total_ns = connection.execute(query).fetchone()
        return count, total_ns / 1000

    def _expression(self, table: str, column: str, sql_type: str) -> str:
        """Return the SQL that selects a column as this type."""
        if column != "rowid" and column not in self._schema[table]:
            return "NULL"
        # Casting '' or 'N/A' would give 0.
        return f"""CAST(NULLIF(NULLIF("{column}", ''), 'N/A') AS {sql_type})"""

    def lookup(self, table: str, key: str, value: str) -> Lookup:
        """Return the `Lookup` from a table's ids in the column `key` to its texts in the column `value`."""
        rows = self.read(table, key, texts=value).dropna(subset=key).drop_duplicates(key)
        return Lookup(pd.Index(rows[key]), rows[value])


class Lookup:
    """Turns a column of ids into the texts that they stand for."""

    def __init__(self, ids: pd.Index, texts: pd.Series) -> None:
        self._ids = ids
        self._texts = texts.array

    def __call__(self, ids: pd.Series) -> pd.Series:
        """Return the text for each id, or NA for an id that is unknown."""
        texts = self._texts.take(self._ids.get_indexer(ids), allow_fill=True)
        return pd.Series(texts, index=ids.index)


def microseconds_between(start_ns: pd.Series, end_ns: pd.Series) -> pd.Series:
    """Return the durations in microseconds. Subtracting before the conversion to floats keeps them exact."""
    return (end_ns - start_ns).astype("float64") / 1000
