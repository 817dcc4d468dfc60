"""SQL over the canonical tables, in a DuckDB that touches neither files nor the network."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import duckdb
import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import OptionError
from npuprof_nb.model.columns import to_frame
from npuprof_nb.model.tables import PUBLIC_TABLES

# In this order: each of the last two forbids setting those before it.
_SEAL = """
SET autoinstall_known_extensions = false; SET autoload_known_extensions = false; SET python_enable_replacements = false;
SET temp_directory = ''; SET enable_external_access = false; SET lock_configuration = true
"""


def run_sql(
    query: str, parameters: Sequence[object] | Mapping[str, object] | None, table: Callable[[str], pd.DataFrame]
) -> pd.DataFrame:
    """Run a query, reading only the tables that it turns out to need."""
    with duckdb.connect() as connection:
        connection.execute(_SEAL)
        unread = set(PUBLIC_TABLES)
        while True:
            try:
                result = connection.sql(query, params=parameters)
                return pd.DataFrame() if result is None else _as_frame(pa.table(result))
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                absent = re.search(r'Table with name "?(\w+)"? does not exist', str(error))
                if not absent or (name := absent[1].lower()) not in unread:
                    tables = f"\nThe tables are {', '.join(PUBLIC_TABLES)}." if absent else ""
                    raise OptionError(f"The query failed. {absent[0] + '.' if absent else error}{tables}") from None
            unread.remove(name)
            connection.register(name, pa.Table.from_pandas(table(name), preserve_index=False))


def _as_frame(result: pa.Table) -> pd.DataFrame:
    """Whole numbers stay exact. That includes their sums, which DuckDB widens to decimals."""
    columns = []
    for column in result.columns:
        decimal = pa.types.is_decimal(column.type)
        if decimal or pa.types.is_integer(column.type):
            with suppress(pa.ArrowInvalid):
                column = column.cast(pa.float64() if decimal and column.type.scale else pa.int64())
        columns.append(column)
    return to_frame(pa.table(columns, names=[str(number) for number in range(len(columns))])).set_axis(
        result.column_names, axis=1
    )
