"""The dtypes of the tables' columns, and ways to work on a column once for each distinct value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
from pandas.api.typing import DataFrameGroupBy

TEXT = pd.StringDtype("pyarrow")
INTEGER = pd.Int64Dtype()
REAL = "float64"
_STORED_TEXT = pa.array(pd.array([""], TEXT)).type  # pandas changed it in 2.2.
_INT64_LIMIT = 2**63
Integers = npt.NDArray[np.int64]
Reals = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]


def as_text(column: pd.Series) -> pd.Series:
    """Return ``column.astype(TEXT)``, but without making a Python string of each row of a categorical."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _spelt_out(column)
    if column.dtype == TEXT:
        return column
    return column.astype(TEXT)


def _spelt_out(categorical: pd.Series) -> pd.Series:
    texts = pa.array(categorical.array.categories.astype(TEXT).array)
    codes = categorical.array.codes
    is_absent = None
    if codes.min(initial=0) < 0:
        is_absent = codes < 0
    rows = texts.take(pa.array(codes, mask=is_absent))
    return pd.Series(to_series(rows).array, index=categorical.index, name=categorical.name, copy=False)


def to_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Return an Arrow column with the dtype that the canonical tables use for its type."""
    if column.type == pa.float64():
        return pd.Series(_writable(column), copy=False)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pd.Series(TEXT.__from_arrow__(column.cast(_STORED_TEXT)), copy=False)
    if column.type == pa.int64():
        return pd.Series(_nullable_integers(column), copy=False)
    return column.to_pandas()


def _nullable_integers(column: pa.Array | pa.ChunkedArray) -> pd.arrays.IntegerArray:
    if column.null_count:
        return pd.arrays.IntegerArray(_writable(column.fill_null(0)), _writable(column.is_null()))
    return pd.arrays.IntegerArray(_writable(column), np.zeros(len(column), bool))


def _writable(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a column's values, copied only if NumPy would otherwise get a read-only view."""
    return np.require(np.asarray(column), requirements="W")


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Return an Arrow table with the dtypes that the canonical tables use."""
    return pd.DataFrame({name: to_series(table[name]) for name in table.column_names}, copy=False)


def coded(texts: Iterable[str | None], codes: npt.NDArray[np.integer]) -> pd.Categorical:
    """Return ``texts[codes]`` without spelling out each row. Texts may repeat or be NA, and the code -1 gives NA."""
    category_of_text, categories = pd.factorize(pd.array(texts, dtype=TEXT))
    narrowest_dtype = np.min_scalar_type(-len(categories) - 2)
    category_of_code = np.append(category_of_text, -1).astype(narrowest_dtype)
    return pd.Categorical.from_codes(category_of_code[codes], categories, validate=False)


def distinct_rows(columns: Iterable[pd.Series]) -> tuple[Integers, Integers]:
    """Return a number for each row, shared by rows that are equal, and the first row with each number. NA equals NA."""
    # A row's key has one digit for each column, in a base that fits that column's values.
    keys: Integers | int = 0
    possible_keys = 1
    for column in columns:
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, distinct = column.array.codes, column.array.categories
        else:
            codes, distinct = pd.factorize(column)
        base = len(distinct) + 1  # One more for NA, whose code is -1
        if possible_keys * base >= _INT64_LIMIT:
            keys = pd.factorize(keys)[0]
            possible_keys = len(column)
        keys = keys * base + (codes.astype("int64") + 1)
        possible_keys *= base
    numbers = pd.factorize(keys)[0]
    highest_so_far = np.maximum.accumulate(numbers)  # They are given out in the order of first appearance.
    first_rows = highest_so_far.searchsorted(np.arange(numbers.max(initial=-1) + 1))
    return numbers, first_rows


def recode(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply `function` once per distinct value, however long the column. The result is categorical."""
    codes, distinct = pd.factorize(values)
    return pd.Series(coded([function(value) for value in distinct.tolist()], codes), index=values.index)


def map_distinct(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply `function` once per distinct value, as `recode` does, and return the result as text."""
    return as_text(recode(values, function))


def retyped(frame: pd.DataFrame, **dtypes: object) -> pd.DataFrame:
    """Return ``frame.astype(dtypes)``, several times as fast, since the other columns are not taken apart."""
    return frame.assign(**{name: frame[name].astype(dtype) for name, dtype in dtypes.items()})


def aggregated(groups: DataFrameGroupBy, **how: tuple[str, str]) -> pd.DataFrame:
    """Return ``groups.agg(**how)``, several times as fast for a small table. Each entry is a column and a function."""
    columns = {name: groups[column].agg(function) for name, (column, function) in how.items()}
    return pd.DataFrame(columns, index=next(iter(columns.values())).index)


def typed_columns(names: str, *, integers: str = "", reals: str = "") -> dict[str, object]:
    """Return the dtype of each column, by the unit that ends its name. One without a unit is text unless listed."""

    def dtype_of(name: str) -> object:
        if name.endswith(("_ns", "_bytes")) or name in ("step", "device", "count", *integers.split()):
            return INTEGER
        if name.endswith(("_us", "_gb_s")) or name in reals.split():
            return REAL
        return TEXT

    return {name: dtype_of(name) for name in names.split()}


def with_columns(frame: pd.DataFrame, dtypes: Mapping[str, object]) -> pd.DataFrame:
    """Return `frame`, numbered from 0, with these columns first, typed and NA where absent, and its others after."""
    if not isinstance(frame.index, pd.RangeIndex) or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(drop=True)
    if _begins_with(frame, dtypes) and not frame.attrs:
        return frame.copy(deep=False)
    given = dict(frame.items())
    columns = {}
    for name, dtype in dtypes.items():
        if name in given:
            columns[name] = _as_dtype(given.pop(name), dtype)
        else:
            columns[name] = _as_dtype(pd.Series(index=frame.index, dtype=dtype), dtype)
    # Unless it is told the index, pandas joins those of all columns, which would take most of the time.
    return pd.DataFrame(columns | given, index=frame.index, copy=False)


def _begins_with(frame: pd.DataFrame, dtypes: Mapping[str, object]) -> bool:
    """Return whether these are the first columns, with these dtypes. A categorical's does not tell that of its text."""
    if frame.columns.tolist()[: len(dtypes)] != list(dtypes) or "category" in dtypes.values():
        return False
    return frame.dtypes.tolist()[: len(dtypes)] == list(dtypes.values())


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
