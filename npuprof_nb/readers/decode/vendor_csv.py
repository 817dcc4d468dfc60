"""The quick way to read a CSV file that is spelt as the vendor writes it: straight into typed columns.

It judges nothing. At the first thing that is out of the ordinary it gives up, and `sheet` and `cells` take over.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from npuprof_nb.model.columns import coded, to_series
from npuprof_nb.readers.decode.cells import MISSING, clean
from npuprof_nb.readers.decode.csv_dialect import Dialect
from npuprof_nb.readers.decode.encoding import UTF_8
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.numbers import characters, microseconds_to_ns
from npuprof_nb.support.threads import in_threads

BLOCK_BYTES = 4 << 20
_TYPES = {"text": pa.dictionary(pa.int32(), pa.string()), "integer": pa.int64(), "instant": pa.string()}
# The lines of a call stack end in a semicolon. A cut within any other cell leaves a short row, which is refused.
_LAST_ROW_END = re.compile(rb"(?s).*[^;\r]\r?\n")


def read_typed(
    path: Path, dialect: Dialect, kinds: Mapping[int, str], wanted: Collection[int]
) -> dict[int, pd.Series] | None:
    """The `wanted` columns by position, or None. Text is categorical, and a kind that is not in `_TYPES` is real."""
    if (dialect.encoding, dialect.delimiter, dialect.header_line) != (UTF_8, ",", 1):
        return None
    types = {str(position): _TYPES.get(kinds[position], pa.float64()) for position in sorted(kinds)}

    def parse(numbered: tuple[int, memoryview]) -> dict[int, list[pa.Array]]:
        is_first, block = numbered[0] == 0, numbered[1]
        # Any column of the first block may show that the file was saved again.
        included = list(types) if is_first else [str(position) for position in wanted]
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                column_names=list(types), skip_rows=int(is_first), use_threads=False, block_size=len(block) + 1
            ),
            arrow_csv.ParseOptions(newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=types, include_columns=included, null_values=MISSING),
        )
        chunks = {position: table[str(position)].chunks for position in wanted}
        return chunks | {at: list(map(_instants, chunks[at])) for at in wanted if kinds[at] == "instant"}

    reals = {position: _Reals() for position in wanted if kinds[position] not in _TYPES}
    others: dict[int, list[pa.Array]] = {position: [] for position in wanted if position not in reals}
    with reading(path):
        blocks = path.stat().st_size // BLOCK_BYTES + 1
    try:
        for parsed in in_threads(parse, enumerate(_blocks(path))):
            for position, chunks in others.items():
                chunks += parsed[position]
            for position, column in reals.items():
                column.extend(parsed[position], blocks)
    except pa.ArrowInvalid:
        return None
    if not all(others.values()) or not all(column.count for column in reals.values()):
        return None
    joined = dict(zip(list(others), in_threads(_joined, map(others.pop, list(others))), strict=True))
    return joined | {position: pd.Series(each.values[: each.count], copy=False) for position, each in reals.items()}


class _Reals:
    """A column that is filled as the blocks come, so that it is never held twice. Room that stays unused is free."""

    def __init__(self) -> None:
        self.values, self.count = np.empty(0), 0

    def extend(self, chunks: list[pa.Array], blocks: int) -> None:
        for chunk in chunks:
            if (end := self.count + len(chunk)) > len(self.values):
                held, self.values = self.values, np.empty(max(2 * end, len(chunk) * blocks * 5 // 4))
                self.values[: self.count] = held[: self.count]
            part = self.values[self.count : end]
            part[:] = chunk.to_numpy(zero_copy_only=False)
            np.copyto(part, np.nan, where=np.isinf(part))
            self.count = end


def _blocks(path: Path) -> Iterator[memoryview]:
    """The file in pieces that end with a row. Arrow's own cutting is as slow as its parsing where cells span lines."""
    with reading(path), path.open("rb") as stream:
        while len(block := stream.read(BLOCK_BYTES)) == BLOCK_BYTES:
            if (rows := _LAST_ROW_END.match(block)) is None:
                raise pa.ArrowInvalid("A row is longer than a block.")
            stream.seek(rows.end() - len(block), 1)
            yield memoryview(block)[: rows.end()]
        if block:
            yield memoryview(block)


def _instants(text: pa.Array) -> pa.Array:
    """The vendor ends each time with a tab, which no spreadsheet's rounding survives."""
    data, offsets = characters(text)
    filled = offsets[1:] > offsets[:-1]
    if (data[offsets[1:][filled] - 1] != ord("\t")).any() or data.max(initial=0) > ord("9"):
        raise pa.ArrowInvalid("These times are not as the vendor writes them.")
    text = pc.ascii_rtrim(text, "\t")
    return microseconds_to_ns(text if filled.all() else pc.if_else(filled, text, pa.scalar(None, pa.string())))


def _joined(chunks: list[pa.Array]) -> pd.Series:
    column = pa.chunked_array(chunks)
    if pa.types.is_dictionary(column.type):
        whole = column.combine_chunks()
        return pd.Series(coded(to_series(clean(whole.dictionary)).array, whole.indices.to_numpy()))
    return to_series(column)
