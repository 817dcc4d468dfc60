"""SQL over the canonical tables, in a DuckDB that touches neither files nor the network."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

import duckdb
import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.columns import to_frame
from npuprof_nb.model.tables import PUBLIC_TABLES
from npuprof_nb.support.workers import cores

# In this order: each of the last two forbids setting those before it.
_SEAL = """
SET autoinstall_known_extensions = false;
SET autoload_known_extensions = false;
SET python_enable_replacements = false;
SET temp_directory = '';
SET enable_external_access = false;
SET lock_configuration = true
"""
_NO_SUCH_TABLE = re.compile(r'Table with name "?(?P<name>\w+)"? does not exist')


def run_sql(
    query: str, parameters: Sequence[object] | Mapping[str, object] | None, table: Callable[[str], pd.DataFrame]
) -> pd.DataFrame:
    """Run a query, reading only the tables that it turns out to need.

    Each time that DuckDB misses a table, `table` is asked for it by name, and the query is tried again.
    """
    if not isinstance(query, str):
        raise OptionError(f"query must be a text of SQL, not {shown(query)}.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | Mapping | None):
        raise OptionError(f"parameters must be a list or a dict of values, not {shown(parameters)}.")
    with duckdb.connect(config={"threads": cores()}) as connection:
        connection.execute(_SEAL)
        unread = set(PUBLIC_TABLES)
        while True:
            try:
                result = connection.sql(query, params=parameters)
                if result is None:
                    return pd.DataFrame()
                return _as_frame(pa.table(result))
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                name = _table_to_read(error, unread)
            unread.remove(name)
            connection.register(name, pa.Table.from_pandas(table(name), preserve_index=False, nthreads=1))


def _table_to_read(error: Exception, unread: set[str]) -> str:
    """Return the unread table for lack of which a query failed, or raise OptionError if it failed otherwise."""
    missing = _NO_SUCH_TABLE.search(str(error))
    if missing is None:
        raise OptionError(f"The query failed. {error}") from None
    name = missing["name"].lower()
    if name not in unread:
        raise OptionError(f"The query failed. {missing[0]}.\nThe tables are {', '.join(PUBLIC_TABLES)}.") from None
    return name


def _as_frame(result: pa.Table) -> pd.DataFrame:
    """Convert a query's result to the dtypes of the canonical tables."""
    columns = [_with_usual_type(column) for column in result.columns]
    # A result may repeat a name, so the columns go by their numbers until they are converted.
    numbered = pa.table(columns, names=[str(number) for number in range(len(columns))])
    return to_frame(numbered).set_axis(result.column_names, axis=1)


def _with_usual_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast integers and decimals to int64 or float64, where they fit.

    Whole numbers stay exact. That includes their sums, which DuckDB widens to decimals.
    """
    is_decimal = pa.types.is_decimal(column.type)
    if is_decimal and column.type.scale:
        usual_type = pa.float64()
    elif is_decimal or pa.types.is_integer(column.type):
        usual_type = pa.int64()
    else:
        return column
    try:
        return column.cast(usual_type)
    except pa.ArrowInvalid:
        return column
