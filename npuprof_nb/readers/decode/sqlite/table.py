"""A table's columns, read from its leaves in pieces on all cores."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, Integers
from npuprof_nb.readers.decode.files import head
from npuprof_nb.readers.decode.sqlite.columns import COLUMNS
from npuprof_nb.readers.decode.sqlite.conditions import Condition
from npuprof_nb.readers.decode.sqlite.pages import PagedFile, UnusualTableError, expect, varints_at
from npuprof_nb.readers.decode.sqlite.records import Field, fields
from npuprof_nb.support.threads import in_threads

# Large enough that NumPy's calls outlast the handing over of Python's lock, and small enough for a core's cache.
_PIECE_BYTES = 2**21
_RESERVED_BYTES_AT = 20  # In the file's header
_PROPERTIES = """
    SELECT CAST(rootpage AS INTEGER), CAST(sql AS TEXT), page_count, page_size, encoding = 'UTF-8' AND NOT auto_vacuum
    FROM sqlite_master, pragma_page_count, pragma_page_size, pragma_encoding, pragma_auto_vacuum
    WHERE type = 'table' AND name = ?
"""


@dataclass(frozen=True)
class StoredTable:
    """Where a table is in its file.

    Attributes
    ----------
    positions
        The position of each column in a record.
    row_ids
        The names of the row's id, which is stored before its record.
    """

    file: PagedFile
    leaves: Integers
    positions: dict[str, int]
    row_ids: set[str]

    @classmethod
    def find(cls, connection: sqlite3.Connection, path: Path, table: str) -> StoredTable:
        """Return a table of the database at `path`, if its records hold its values just as SQLite would give them."""
        root, definition, page_count, page_size, is_plain_file = connection.execute(_PROPERTIES, [table]).fetchone()
        expect(is_plain_file and "COLLATE" not in definition.upper())
        columns = connection.execute("SELECT name, dflt_value, pk, hidden FROM pragma_table_xinfo(?)", [table])
        names, defaults, is_key, is_generated = zip(*columns, strict=True)
        expect(set(defaults) == {None} and not any(is_generated) and "rowid" not in map(str.lower, names))
        row_ids = {"rowid"}
        # A primary key that needs no index is the row's id.
        if not connection.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [table]).fetchall():
            row_ids.update(name for name, key in zip(names, is_key, strict=True) if key)
        reserved_bytes = head(path, _RESERVED_BYTES_AT + 1)[_RESERVED_BYTES_AT]
        file = PagedFile(path, page_count, page_size, page_size - reserved_bytes)
        positions = {name: position for position, name in enumerate(names) if name not in row_ids}
        return cls(file, file.leaves(root or 0), positions, row_ids)

    def read(self, sql_types: Mapping[str, str], conditions: Sequence[Condition]) -> pd.DataFrame:
        """Read columns as INTEGER, REAL or TEXT, from the rows that meet all conditions. An absent column is NA."""
        pages_per_piece = max(1, _PIECE_BYTES // self.file.size)
        pieces = np.split(self.leaves, range(pages_per_piece, len(self.leaves), pages_per_piece))

        columns = {name: COLUMNS[sql_type](len(pieces)) for name, sql_type in sql_types.items()}
        try:
            for piece in in_threads(partial(self._read_piece, sql_types, conditions), pieces):
                for name, values in piece.items():
                    columns[name].extend(values)
        except IndexError:  # A damaged record points beyond its pages.
            raise UnusualTableError from None
        return pd.DataFrame({name: column.to_series() for name, column in columns.items()}, copy=False)

    def _read_piece(
        self, sql_types: Mapping[str, str], conditions: Sequence[Condition], leaves: Integers
    ) -> dict[str, Any]:
        rows = self.file.rows(leaves)
        names = {*sql_types, *(condition.column for condition in conditions)}.intersection(self.positions)
        by_position = fields(rows, {self.positions[name] for name in names})
        by_name = {name: by_position[self.positions[name]] for name in names}
        id_start = rows.id_start
        for condition in conditions:
            expect(condition.column in by_name and by_name[condition.column].holds_only_integers)
            tested = by_name[condition.column].integers()
            kept = np.flatnonzero(condition.holds(tested.to_numpy("int64", na_value=0)) & ~tested.isna())
            if len(kept) < len(id_start):
                id_start = id_start.take(kept)
                by_name = {name: field.take(kept) for name, field in by_name.items()}
        absent = Field(rows.data, np.zeros(len(id_start), "uint8"), np.zeros(len(id_start), "int64"))
        columns = {}
        for name, sql_type in sql_types.items():
            if name in self.row_ids:
                expect(sql_type == "INTEGER")
                ids, _ = varints_at(rows.data, id_start)
                columns[name] = pd.array(ids.astype("int64"), INTEGER)
            else:
                columns[name] = COLUMNS[sql_type].decode(by_name.get(name, absent))
        return columns
