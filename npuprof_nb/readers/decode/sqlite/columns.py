"""A column of each SQL type: how a piece of it is decoded, and how the pieces are gathered."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from npuprof_nb.model.columns import Reals, to_series
from npuprof_nb.readers.decode.growing import GrowingArray
from npuprof_nb.readers.decode.sqlite.records import Field


class _IntegerColumn:
    decode = staticmethod(Field.integers)

    def __init__(self, piece_count: int) -> None:
        self._numbers = GrowingArray("int64", piece_count)
        self._is_missing = GrowingArray("bool", piece_count)

    def extend(self, piece: pd.arrays.IntegerArray) -> None:
        self._numbers.extend(piece.to_numpy("int64", na_value=0))
        self._is_missing.extend(piece.isna())

    def to_series(self) -> pd.Series:
        return pd.Series(pd.arrays.IntegerArray(self._numbers.values, self._is_missing.values), copy=False)


class _RealColumn:
    decode = staticmethod(Field.reals)

    def __init__(self, piece_count: int) -> None:
        self._numbers = GrowingArray("float64", piece_count)

    def extend(self, piece: Reals) -> None:
        self._numbers.extend(piece)

    def to_series(self) -> pd.Series:
        return pd.Series(self._numbers.values, copy=False)


class _TextColumn:
    decode = staticmethod(Field.texts)

    def __init__(self, piece_count: int) -> None:
        self._pieces: list[pa.Array] = []

    def extend(self, piece: pa.Array) -> None:
        self._pieces.append(piece)

    def to_series(self) -> pd.Series:
        return to_series(pa.chunked_array(self._pieces))


COLUMNS: dict[str, type[_IntegerColumn | _RealColumn | _TextColumn]] = {
    "INTEGER": _IntegerColumn,
    "REAL": _RealColumn,
    "TEXT": _TextColumn,
}
