"""The dtypes of the tables' columns, and ways to work on a column once for each distinct value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray
from pandas.api.typing import DataFrameGroupBy

TEXT = pd.StringDtype("pyarrow")
INTEGER = pd.Int64Dtype()
REAL = "float64"
_STORED_TEXT = pa.array(pd.array([""], TEXT)).type  # pandas changed it in 2.2.
_INT64_LIMIT = 2**63
Integers = npt.NDArray[np.int64]
Reals = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]
# A column without its labels. On a small table, work on these takes a fraction of the time that a Series does.
Values: TypeAlias = npt.NDArray[Any] | ExtensionArray


def as_text(column: pd.Series) -> pd.Series:
    """Return ``column.astype(TEXT)``, but without making a Python string of each row of a categorical."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _spelt_out(column)
    if column.dtype == TEXT:
        return column
    return column.astype(TEXT)


def _spelt_out(categorical: pd.Series) -> pd.Series:
    texts = pa.array(categorical.array.categories.array.astype(TEXT, copy=False))
    return pd.Series(_taken(texts, categorical.array.codes), index=categorical.index, name=categorical.name, copy=False)


def spelt(texts: Sequence[str | None], codes: npt.NDArray[np.integer]) -> ExtensionArray:
    """Return ``texts[codes]`` as text. The code -1 gives NA."""
    return _taken(pa.array(texts, _STORED_TEXT, from_pandas=True), codes)


def _taken(texts: pa.Array | pa.ChunkedArray, codes: npt.NDArray[np.integer]) -> ExtensionArray:
    is_absent = None
    if codes.min(initial=0) < 0:
        is_absent = codes < 0
    return to_values(texts.take(pa.array(codes, mask=is_absent)))


def to_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Return an Arrow column with the dtype that the canonical tables use for its type."""
    return pd.Series(to_values(column), copy=False)


def to_values(column: pa.Array | pa.ChunkedArray) -> Values:
    """Return the values of `to_series`."""
    if column.type == pa.float64():
        return _writable(column)
    if column.type == _STORED_TEXT:
        return TEXT.__from_arrow__(column)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return TEXT.__from_arrow__(column.cast(_STORED_TEXT))
    if column.type == pa.int64():
        return _nullable_integers(column)
    return column.to_pandas()


def values_of(column: pd.Series) -> Values:
    """Return a column's own values, which must not be changed."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.array


def reals_of(column: pd.Series) -> Reals:
    """Return a column of numbers as floats, with NaN for NA. They must not be changed."""
    if column.dtype == REAL:
        return column.to_numpy()
    return column.to_numpy(REAL, na_value=np.nan)


def _nullable_integers(column: pa.Array | pa.ChunkedArray) -> pd.arrays.IntegerArray:
    if column.null_count:
        return pd.arrays.IntegerArray(_writable(column.fill_null(0)), _writable(column.is_null()))
    return pd.arrays.IntegerArray(_writable(column), np.zeros(len(column), bool))


def _writable(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a column's values, copied only if NumPy would otherwise get a read-only view."""
    return np.require(np.asarray(column), requirements="W")


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Return an Arrow table with the dtypes that the canonical tables use."""
    return pd.DataFrame({name: to_values(table[name]) for name in table.column_names}, copy=False)


def coded(texts: Iterable[str | None], codes: npt.NDArray[np.integer]) -> pd.Categorical:
    """Return ``texts[codes]`` without spelling out each row. Texts may repeat or be NA, and the code -1 gives NA."""
    category_of_text, categories = pd.factorize(pd.array(texts, dtype=TEXT))
    narrowest_dtype = np.min_scalar_type(-len(categories) - 2)
    category_of_code = np.append(category_of_text, -1).astype(narrowest_dtype)
    return pd.Categorical.from_codes(category_of_code[codes], categories, validate=False)


def factorized(column: pd.Series | Values) -> tuple[Integers, Values]:
    """Return ``pd.factorize(column)``, without the cost of making an Index of the distinct values."""
    values = values_of(column) if isinstance(column, pd.Series) else column
    if values.dtype != TEXT:
        return pd.factorize(values)
    encoded = pc.dictionary_encode(pa.array(values))
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    codes = encoded.indices
    if codes.null_count:
        codes = codes.fill_null(-1)
    return codes.to_numpy().astype("int64"), to_values(encoded.dictionary)


def totals_by_code(codes: Integers, values: Reals) -> Reals:
    """Return the sum of the known values for each code of `factorized`. That of NA, whose code is -1, is the last."""
    return np.roll(np.bincount(codes + 1, np.where(np.isnan(values), 0, values), minlength=1), -1)


def listed(values: Values) -> list[Any]:
    """Return values as Python's own, with None for NA."""
    if values.dtype == TEXT:
        return pa.array(values).to_pylist()
    return [None if value is pd.NA else value for value in values.tolist()]


def distinct_rows(columns: Iterable[pd.Series | Values]) -> tuple[Integers, Integers]:
    """Return a number for each row, shared by rows that are equal, and the first row with each number. NA equals NA."""
    # A row's key has one digit for each column, in a base that fits that column's values.
    keys: Integers | int = 0
    possible_keys = 1
    for column in columns:
        values = values_of(column) if isinstance(column, pd.Series) else column
        if isinstance(values, pd.Categorical):
            codes, distinct = values.codes, values.categories
        else:
            codes, distinct = factorized(values)
            if len(distinct) == len(codes):  # This column alone tells all rows apart.
                return codes, np.arange(len(codes))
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
    codes, distinct = factorized(values)
    return pd.Series(coded([function(value) for value in listed(distinct)], codes), index=values.index)


def map_distinct(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply `function` once per distinct value, as `recode` does, and return the result as text."""
    return pd.Series(mapped(values, function), index=values.index, copy=False)


def mapped(column: pd.Series | Values, function: Callable[[str], str | None]) -> ExtensionArray:
    """Return the values of `map_distinct`."""
    codes, distinct = factorized(column)
    return spelt([function(value) for value in listed(distinct)], codes)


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
    return typed_frame(dict(frame.items()), dtypes, len(frame))


def typed_frame(given: Mapping[str, pd.Series | Values], dtypes: Mapping[str, object], length: int) -> pd.DataFrame:
    """Return `with_columns` of a table that has yet to be made. Any Series must be numbered from 0."""
    columns = dict.fromkeys(dtypes) | dict(given)
    for name, dtype in dtypes.items():
        columns[name] = _as_dtype(given[name], dtype) if name in given else unknown(dtype, length)
    for name, column in columns.items():
        if isinstance(column, np.ndarray):  # pandas 3 lends out a column's values as read-only.
            columns[name] = np.require(column, requirements="W")
    # Unless it is told the index, pandas joins those of all columns, which would take most of the time.
    return pd.DataFrame(columns, index=pd.RangeIndex(length), copy=False)


def unknown(dtype: object, length: int) -> Values:
    """Return so many NA of a dtype."""
    if dtype is INTEGER:
        return pd.arrays.IntegerArray(np.zeros(length, "int64"), np.ones(length, bool))
    if dtype is TEXT:
        return to_values(pa.nulls(length, _STORED_TEXT))
    if dtype == REAL:
        return np.full(length, np.nan)
    return _as_dtype(pd.Series(index=pd.RangeIndex(length), dtype=dtype), dtype)


def _begins_with(frame: pd.DataFrame, dtypes: Mapping[str, object]) -> bool:
    """Return whether these are the first columns, with these dtypes. A categorical's does not tell that of its text."""
    if frame.columns.tolist()[: len(dtypes)] != list(dtypes) or "category" in dtypes.values():
        return False
    return frame.dtypes.tolist()[: len(dtypes)] == list(dtypes.values())


def _as_dtype(column: pd.Series | Values, dtype: object) -> pd.Series | Values:
    """Convert a column, without the copy that pandas 2 makes even where the dtype is already right."""
    if dtype == "category":
        categorical = pd.Series(column, copy=False).astype(dtype)
        return categorical.cat.rename_categories(categorical.cat.categories.astype(TEXT))
    if column.dtype == dtype:
        return column
    if not isinstance(column, pd.Series):
        column = pd.Series(column, copy=False)
    if dtype is TEXT:
        return as_text(column)
    return column.astype(dtype)
