"""The dtypes of the tables' columns, and ways to work on a column once for each distinct value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

TEXT = pd.StringDtype("pyarrow")
INTEGER = pd.Int64Dtype()
REAL = "float64"
_STORED_TEXT = pa.array(pd.array([""], TEXT)).type  # pandas changed it in 2.2.
Integers = npt.NDArray[np.int64]


def as_text(column: pd.Series) -> pd.Series:
    """`column.astype(TEXT)`, but without making a Python string of each row of a categorical."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column if column.dtype == TEXT else column.astype(TEXT)
    texts, codes = pa.array(column.array.categories.astype(TEXT).array), column.array.codes
    rows = texts.take(pa.array(codes, mask=codes < 0 if codes.min(initial=0) < 0 else None))
    return pd.Series(to_series(rows).array, index=column.index, name=column.name, copy=False)


def to_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    """An Arrow column with the dtype that the canonical tables use for its type."""
    if column.type == pa.float64():
        return pd.Series(np.require(np.asarray(column), requirements="W"), copy=False)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pd.Series(TEXT.__from_arrow__(column.cast(_STORED_TEXT)), copy=False)
    if column.type == pa.int64():
        values, absent = (
            (column.fill_null(0), column.is_null()) if column.null_count else (column, np.zeros(len(column), bool))
        )
        integers = pd.arrays.IntegerArray(
            *(np.require(np.asarray(each), requirements="W") for each in (values, absent))
        )
        return pd.Series(integers, copy=False)
    return column.to_pandas()


def to_frame(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({name: to_series(table[name]) for name in table.column_names}, copy=False)


def coded(texts: Iterable[str | None], codes: npt.NDArray[np.integer]) -> pd.Categorical:
    """`texts[codes]`, without spelling out each row. Texts may repeat or be NA, and the code -1 gives NA."""
    numbers, categories = pd.factorize(pd.array(texts, dtype=TEXT))
    numbers = np.append(numbers, -1).astype(np.min_scalar_type(-len(categories) - 2))
    return pd.Categorical.from_codes(numbers[codes], categories, validate=False)


def distinct_rows(columns: Iterable[pd.Series]) -> tuple[Integers, Integers]:
    """A number for each row, shared by rows that are equal, and the first row with each number. NA equals NA."""
    numbers: Integers | int = 0
    count = 1
    for column in columns:
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        codes, distinct = (column.array.codes, column.array.categories) if is_coded else pd.factorize(column)
        if count * (len(distinct) + 1) >= 2**63:
            numbers, count = pd.factorize(numbers)[0], len(column)
        numbers, count = numbers * (len(distinct) + 1) + (codes.astype("int64") + 1), count * (len(distinct) + 1)
    rows = pd.factorize(numbers)[0]
    highest = np.maximum.accumulate(rows)
    return rows, highest.searchsorted(np.arange(rows.max(initial=-1) + 1))


def recode(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply `function` once per distinct value, however long the column. The result is categorical."""
    codes, distinct = pd.factorize(values)
    return pd.Series(coded([function(value) for value in distinct.tolist()], codes), index=values.index)


def map_distinct(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """As `recode`, but the result is text."""
    return as_text(recode(values, function))


def typed_columns(names: str, *, integers: str = "", reals: str = "") -> dict[str, object]:
    """Return the dtype of each column, by the unit that ends its name. One without a unit is text unless listed."""

    def dtype(name: str) -> object:
        if name.endswith(("_ns", "_bytes")) or name in ("step", "device", "count", *integers.split()):
            return INTEGER
        if name.endswith(("_us", "_gb_s")) or name in reals.split():
            return REAL
        return TEXT

    return {name: dtype(name) for name in names.split()}


def with_columns(frame: pd.DataFrame, dtypes: Mapping[str, object]) -> pd.DataFrame:
    """Return `frame`, numbered from 0, with these columns first, typed and NA where absent, and its others after."""
    if not isinstance(frame.index, pd.RangeIndex) or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(drop=True)
    columns = {}
    for name, dtype in dtypes.items():
        if name in frame:
            columns[name] = _as_dtype(frame[name], dtype)
        else:
            columns[name] = _as_dtype(pd.Series(index=frame.index, dtype=dtype), dtype)
    others = {name: frame[name] for name in frame if name not in columns}
    return pd.DataFrame(columns | others, copy=False)


def _as_dtype(column: pd.Series, dtype: object) -> pd.Series:
    """Convert a column, without the copy that pandas 2 makes even where the dtype is already right."""
    if dtype == "category":
        categorical = column.astype(dtype)
        return categorical.cat.rename_categories(categorical.cat.categories.astype(TEXT))
    if dtype is TEXT:
        return as_text(column)
    if column.dtype == dtype:
        return column
    return column.astype(dtype)
