"""The quick way to read a CSV file that is spelt as the vendor writes it: straight into typed columns.

It judges nothing. At the first thing that is out of the ordinary it gives up, and `sheet` and `cells` take over.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from npuprof_nb.model.columns import Reals, coded, to_series
from npuprof_nb.readers.decode.cells import MISSING, clean
from npuprof_nb.readers.decode.csv_dialect import Dialect
from npuprof_nb.readers.decode.encoding import UTF_8
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.growing import GrowingArray
from npuprof_nb.readers.decode.numbers import characters, microseconds_to_ns
from npuprof_nb.support.threads import in_threads

BLOCK_BYTES = 4 << 20
# The type as which each kind of field is parsed. Any other kind is a real number.
_TYPES = {"text": pa.dictionary(pa.int32(), pa.string()), "integer": pa.int64(), "instant": pa.string()}
# The lines of a call stack end in a semicolon. A cut within any other cell leaves a short row, which is refused.
_LAST_ROW_END = re.compile(rb"(?s).*[^;\r]\r?\n")


def read_typed(
    path: Path, dialect: Dialect, kinds: Mapping[int, str], wanted: Collection[int]
) -> dict[int, pd.Series] | None:
    """Return the `wanted` columns by position, or None if the file is out of the ordinary.

    `kinds` gives the kind of every column. Text comes back categorical.
    """
    if (dialect.encoding, dialect.delimiter, dialect.header_line) != (UTF_8, ",", 1):
        return None
    with reading(path):
        block_count = path.stat().st_size // BLOCK_BYTES + 1
    reals = {position: GrowingArray("float64", block_count) for position in wanted if kinds[position] not in _TYPES}
    chunked: dict[int, list[pa.Array]] = {position: [] for position in wanted if position not in reals}
    try:
        for parsed in in_threads(partial(_parse_block, kinds, wanted), enumerate(_blocks(path))):
            for position, chunks in chunked.items():
                chunks.extend(parsed[position])
            for position, column in reals.items():
                for chunk in parsed[position]:
                    column.extend(_finite(chunk))
    except pa.ArrowInvalid:
        return None
    has_rows = all(chunked.values()) and all(len(column.values) for column in reals.values())
    if not has_rows:
        return None
    positions = list(chunked)
    # Popping lets go of each column's chunks as soon as they are joined.
    joined = in_threads(_join_chunks, map(chunked.pop, positions))
    columns = dict(zip(positions, joined, strict=True))
    return columns | {position: pd.Series(column.values, copy=False) for position, column in reals.items()}


def _parse_block(
    kinds: Mapping[int, str], wanted: Collection[int], numbered_block: tuple[int, memoryview]
) -> dict[int, list[pa.Array]]:
    """Return the chunks of each wanted column in one block, or raise ArrowInvalid."""
    number, block = numbered_block
    types = {str(position): _TYPES.get(kinds[position], pa.float64()) for position in sorted(kinds)}
    if number == 0:
        header_rows = 1
        included = list(types)  # Any column of the first block may show that the file was saved again.
    else:
        header_rows = 0
        included = [str(position) for position in wanted]
    table = arrow_csv.read_csv(
        pa.BufferReader(block),
        arrow_csv.ReadOptions(
            column_names=list(types), skip_rows=header_rows, use_threads=False, block_size=len(block) + 1
        ),
        arrow_csv.ParseOptions(newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types=types, include_columns=included, null_values=MISSING),
    )
    columns = {}
    for position in wanted:
        chunks = table[str(position)].chunks
        if kinds[position] == "instant":
            chunks = [_instants(chunk) for chunk in chunks]
        columns[position] = chunks
    return columns


def _finite(chunk: pa.Array) -> Reals:
    """Return floats, with NaN for nulls and infinities."""
    values = chunk.to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values)


def _blocks(path: Path) -> Iterator[memoryview]:
    """Yield the file in pieces that each end with a row.

    Arrow could cut the file itself, but where cells span lines that is as slow as its parsing.
    """
    with reading(path), path.open("rb") as stream:
        block = stream.read(BLOCK_BYTES)
        while len(block) == BLOCK_BYTES:
            whole_rows = _LAST_ROW_END.match(block)
            if whole_rows is None:
                raise pa.ArrowInvalid("A row is longer than a block.")
            stream.seek(whole_rows.end() - len(block), os.SEEK_CUR)  # Back to the start of the row that was cut
            yield memoryview(block)[: whole_rows.end()]
            block = stream.read(BLOCK_BYTES)
        if block:
            yield memoryview(block)


def _instants(text: pa.Array) -> pa.Array:
    """Convert times to nanoseconds, or raise ArrowInvalid if they are not spelt as the vendor spells them.

    The vendor ends each time with a tab, which no spreadsheet's rounding survives.
    """
    data, offsets = characters(text)
    starts, ends = offsets[:-1], offsets[1:]
    is_filled = ends > starts
    all_end_in_tab = (data[ends[is_filled] - 1] == ord("\t")).all()
    has_letters = data.max(initial=0) > ord("9")
    if has_letters or not all_end_in_tab:
        raise pa.ArrowInvalid("These times are not as the vendor writes them.")
    text = pc.ascii_rtrim(text, "\t")
    if not is_filled.all():
        text = pc.if_else(is_filled, text, pa.scalar(None, pa.string()))
    return microseconds_to_ns(text)


def _join_chunks(chunks: list[pa.Array]) -> pd.Series:
    """Return a column's chunks as one Series. Text is cleaned once for each distinct value, and stays categorical."""
    column = pa.chunked_array(chunks)
    if not pa.types.is_dictionary(column.type):
        return to_series(column)
    whole = column.combine_chunks()
    texts = to_series(clean(whole.dictionary))
    return pd.Series(coded(texts.array, whole.indices.to_numpy()))
