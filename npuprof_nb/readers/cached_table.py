"""One table of the cache as a Parquet file, in blocks of rows that can be read by themselves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

from npuprof_nb.model.ancestry import positions
from npuprof_nb.model.columns import Integers, to_frame, to_series
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.support.threads import in_threads

BLOCK_ROWS = 1 << 17
# The columns of the events that name other events.
_REFERENCES = ("parent", "forward")


def write(file: Path, table: pd.DataFrame) -> None:
    """Write a table. Times and ids mostly rise in small steps, so their differences are stored."""
    columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    integers = [field.name for field in columns.schema if pa.types.is_integer(field.type)]
    others = [field.name for field in columns.schema if field.name not in integers and field.type != pa.float64()]
    with file.open("wb") as stream:
        parquet.write_table(
            columns,
            stream,
            row_group_size=BLOCK_ROWS,
            use_dictionary=others,
            column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            compression="none",
            write_statistics=False,
            write_page_checksum=True,
        )


def read(file: Path) -> pd.DataFrame:
    """Read a table. A large one is read on all cores, a column at a time."""
    with _opened(file) as content:
        if content.num_row_groups <= 1:
            return to_frame(content.read(use_threads=False))
        names = content.schema_arrow.names
    return pd.DataFrame(dict(zip(names, in_threads(partial(_column, file), names), strict=True)), copy=False)


def block_times(events: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the first start and the last end of each block of events."""
    firsts = np.arange(0, len(events), BLOCK_ROWS)
    starts = np.minimum.reduceat(events["start_ns"].to_numpy("int64"), firsts)
    ends = np.maximum.reduceat(end_ns(events), firsts)
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def events_around(file: Path, times: Sequence[tuple[int, int]], spans: pd.DataFrame, ids: Integers) -> pd.DataFrame:
    """Read the events that touch the `spans` or have these `ids`, and all that they refer to. They keep their ids.

    Only the blocks that hold such events are read. `times` are the file's `block_times`, and spans have start and end.
    """
    span_starts, span_ends = (spans[column].to_numpy("int64") for column in ("start", "end"))
    with _opened(file) as content:
        blocks = _Blocks(content)
        wanted = [ids]
        for number, (first_start, last_end) in enumerate(times):
            touching = (span_starts <= last_end) & (span_ends >= first_start)
            if touching.any():
                block = to_frame(blocks.block(number).select(["id", "start_ns", "duration_us"]))
                is_near = (block["start_ns"] <= span_ends[touching].max()) & (
                    end_ns(block) >= span_starts[touching].min()
                )
                wanted.append(positions(block["id"][is_near]))
        found = newest = np.unique(np.concatenate(wanted))
        while len(newest):  # Once for each depth
            references = to_frame(blocks.rows(newest, _REFERENCES))
            referred_to = np.concatenate([positions(references[column]) for column in _REFERENCES])
            newest = np.setdiff1d(referred_to[referred_to >= 0], found)
            found = np.union1d(found, newest)
        return to_frame(blocks.rows(found, content.schema_arrow.names))


class _Blocks:
    """The blocks of a file, each of which is read when it is first needed."""

    def __init__(self, content: parquet.ParquetFile) -> None:
        self._content = content
        self._read: dict[int, pa.Table] = {}

    def block(self, number: int) -> pa.Table:
        if number not in self._read:
            self._read[number] = self._content.read_row_group(number, use_threads=False)
        return self._read[number]

    def rows(self, rows: Integers, columns: Sequence[str]) -> pa.Table:
        """Return some columns of these rows, which ascend."""
        numbers, within = np.divmod(rows, BLOCK_ROWS)
        parts = [
            self.block(number).select(columns).take(within[numbers == number]) for number in np.unique(numbers).tolist()
        ]
        return pa.concat_tables(parts or [self._content.schema_arrow.empty_table().select(columns)])


def _column(file: Path, name: str) -> pd.Series:
    """Read a column block by block. Read at once, its text would be copied each time that it outgrows its buffer."""
    with _opened(file) as content:
        blocks = [content.read_row_group(number, [name], use_threads=False) for number in range(content.num_row_groups)]
    return to_series(pa.concat_tables(blocks).column(0))


@contextmanager
def _opened(file: Path) -> Iterator[parquet.ParquetFile]:
    with file.open("rb") as stream:
        yield parquet.ParquetFile(stream, page_checksum_verification=True)
