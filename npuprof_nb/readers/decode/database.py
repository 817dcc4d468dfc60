"""A SQLite file, read without leaving anything beside it. Tables and columns exist only where they were used."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import coded, to_frame
from npuprof_nb.readers.decode.files import head, reading
from npuprof_nb.readers.decode.sqlite.conditions import Condition, sql_of
from npuprof_nb.readers.decode.sqlite.pages import UnusualTableError
from npuprof_nb.readers.decode.sqlite.records import MISSING_TEXTS
from npuprof_nb.readers.decode.sqlite.table import StoredTable
from npuprof_nb.readers.decode.watched import FileState, WatchedFiles, state_of

# In a file of fewer bytes, SQLite gives the rows sooner than their pages are found.
SMALLEST_FOR_PAGES = 500_000
_SQLITE_MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 100_000
_ARROW_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}


def is_database(path: Path) -> bool:
    """Return whether a file starts as a SQLite database does."""
    return head(path, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _log_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-wal")


def _has_pending_log(file: Path) -> bool:
    log = _log_of(file)
    return log.is_file() and log.stat().st_size > 0


@dataclass(frozen=True)
class _Content:
    """The file that is read in a database's place, its URI, and the pending log that was copied with it, if any."""

    file: Path
    address: str
    log_state: FileState = ()
    log_bytes: int = 0


class Database:
    """A SQLite file whose tables are read as DataFrames. It is open only while one is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._watched = WatchedFiles([path])
        self._earlier_log_states: list[FileState] = []

    def __getstate__(self) -> dict[str, object]:
        """Let a copy open the file anew, since a temporary copy of the file goes with this object."""
        state = dict(vars(self))
        if state.pop("_content", None):
            state["_earlier_log_states"] = self.log_states
        return state

    @property
    def size(self) -> int:
        """The bytes in the file and in its pending log."""
        return self._watched.size + self._content.log_bytes

    @property
    def log_states(self) -> list[FileState]:
        """The states in which its log is read: one, or more if this is a copy of an object that had read another."""
        return list(dict.fromkeys([*self._earlier_log_states, self._content.log_state]))

    @property
    def states(self) -> tuple[object, ...]:
        """What tells the content that is read from any other."""
        return self._watched.states, self.log_states

    def unchanged(self) -> AbstractContextManager[None]:
        """Raise a ChangedError unless the file is as it was when this was made, both before a block and after it."""
        return self._watched.unchanged()

    @cached_property
    def _content(self) -> _Content:
        """How to open the file without changing its folder.

        Even a read-only connection makes files beside a WAL database. An immutable one does not, but it ignores a
        pending log. So a database that has such a log is read from a temporary copy.
        """
        file = self.path.resolve()
        log = _log_of(file)
        with reading(file):
            if not _has_pending_log(file):
                return _Content(file, f"{file.as_uri()}?immutable=1")
            log_state = state_of(log)
            scratch = Path(tempfile.mkdtemp(prefix="npuprof-database-"))
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            for original in (file, log):
                shutil.copyfile(original, scratch / original.name)
            copy = scratch / file.name
            return _Content(copy, copy.as_uri(), log_state, _log_of(copy).stat().st_size)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Open the file, and turn SQLite's errors into ReadError."""
        try:
            with self._watched.unchanged(), reading(self.path):
                if not head(self.path, 1):
                    raise ReadError(f"{self.path} is empty. Copy or export it again.")
                with closing(sqlite3.connect(self._content.address, uri=True)) as connection:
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
        self, table: str, integers: str = "", *, reals: str = "", texts: str = "", where: str | Sequence[Condition] = ()
    ) -> pd.DataFrame:
        """Read columns of a table, from the rows that meet all conditions in `where`.

        `integers`, `reals` and `texts` each hold column names, separated by spaces. An absent column is NA, and an
        absent table has no rows. `where` can also be SQL, with which a large table is several times as slow to read.
        """
        sql_types = dict.fromkeys(integers.split(), "INTEGER")
        sql_types |= dict.fromkeys(reals.split(), "REAL")
        sql_types |= dict.fromkeys(texts.split(), "TEXT")
        if table not in self._schema:
            return _as_frame([], sql_types)
        selected = ", ".join(self._expression(table, name, sql_type) for name, sql_type in sql_types.items())
        condition = where if isinstance(where, str) else sql_of(where)
        query = f'SELECT {selected} FROM "{table}" WHERE {condition}'
        with self._connection() as connection:
            if not isinstance(where, str) and self._is_for_pages(connection, query):
                with suppress(UnusualTableError, sqlite3.Error):  # An old SQLite cannot tell how a table is stored.
                    return StoredTable.find(connection, self._content.file, table).read(sql_types, where)
            cursor = connection.execute(query)
            return _as_frame(iter(partial(cursor.fetchmany, _BATCH_ROWS), []), sql_types)

    def _is_for_pages(self, connection: sqlite3.Connection, query: str) -> bool:
        """Return whether the file's pages are worth reading for a query, and would give its rows in SQLite's order.

        SQLite moves the log of a temporary copy into the file when the first connection to it closes.
        """
        if self.size < SMALLEST_FOR_PAGES or (self._content.log_bytes and _has_pending_log(self._content.file)):
            return False
        plan = connection.execute(f"EXPLAIN QUERY PLAN {query}").fetchall()
        return not any("INDEX" in step for *_, step in plan)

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
        value = f'"{column}"'
        for text in MISSING_TEXTS:  # Casting them would give 0.
            value = f"NULLIF({value}, '{text}')"
        return f"CAST({value} AS {sql_type})"

    def lookup(self, table: str, key: str, value: str) -> Lookup:
        """Return the `Lookup` from a table's ids in the column `key` to its texts in the column `value`."""
        rows = self.read(table, key, texts=value).dropna(subset=key).drop_duplicates(key)
        return Lookup(pd.Index(rows[key]), rows[value])


def _as_frame(batches: Iterable[list[tuple[object, ...]]], sql_types: dict[str, str]) -> pd.DataFrame:
    """Return batches of rows from SQLite as a DataFrame."""
    schema = pa.schema({name: _ARROW_TYPES[sql_type] for name, sql_type in sql_types.items()})
    converted = [pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema))) for rows in batches]
    return to_frame(pa.Table.from_batches(converted, schema))


class Lookup:
    """Turns a column of ids into the texts that they stand for."""

    def __init__(self, ids: pd.Index, texts: pd.Series) -> None:
        self._ids = ids
        self._texts = texts.array

    def __call__(self, ids: pd.Series) -> pd.Series:
        """Return the text for each id, or NA for an id that is unknown."""
        texts = self._texts.take(self._ids.get_indexer(ids), allow_fill=True)
        return pd.Series(texts, index=ids.index)

    def coded(self, ids: pd.Series) -> pd.Series:
        """Return the same as categorical text, which is cheaper for a long column."""
        codes, distinct = pd.factorize(ids)
        return pd.Series(coded(self(pd.Series(distinct)).array, codes), index=ids.index)


def microseconds_between(start_ns: pd.Series, end_ns: pd.Series) -> pd.Series:
    """Return the durations in microseconds. Subtracting before the conversion to floats keeps them exact."""
    return (end_ns - start_ns).astype("float64") / 1000
