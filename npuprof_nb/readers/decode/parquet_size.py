"""How much memory a Parquet file would take as a table, judged without building that table."""

from __future__ import annotations

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

# A number, or the offset of a text.
_CELL_BYTES = 8
# The first can build a long text from a few bytes in each row, and the second has cells of any width.
_UNBOUNDED_ENCODING = "DELTA_BYTE_ARRAY"
_UNBOUNDED_TYPE = "FIXED_LEN_BYTE_ARRAY"
_TEXT_TYPE = "BYTE_ARRAY"


def decodes_to_over(content: bytes, limit_bytes: int, categorical: Collection[str]) -> bool:
    """Return whether a table would exceed a size. The text of `categorical` columns is never spelt out for each row.

    Raise a ValueError for columns whose size cannot be told beforehand, which the kit does not write.
    """
    file = parquet.ParquetFile(pa.BufferReader(content))
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    chunks = [(group, group.column(number)) for group in groups for number in range(group.num_columns)]
    is_nested = any(pa.types.is_nested(field.type) for field in file.schema_arrow)
    if is_nested or any(_is_unbounded(chunk) for _, chunk in chunks):
        raise ValueError("a column is of a kind that no saved profile has")

    room = limit_bytes
    most_text_bytes = 0
    texts = set()
    for group, chunk in chunks:
        cells = max(group.num_rows, chunk.num_values, 0)
        pages_bytes = max(chunk.total_uncompressed_size, 0)
        room -= cells * _CELL_BYTES + pages_bytes
        is_categorical = chunk.path_in_schema in categorical
        if chunk.physical_type == _TEXT_TYPE and not is_categorical:
            texts.add(chunk.path_in_schema)
            most_text_bytes += cells * pages_bytes  # Each row may repeat one text that fills the pages.
    if room < 0 or most_text_bytes <= room:
        return room < 0
    return _text_exceeds(content, sorted(texts), room)


def _is_unbounded(chunk: parquet.ColumnChunkMetaData) -> bool:
    return chunk.physical_type == _UNBOUNDED_TYPE or _UNBOUNDED_ENCODING in chunk.encodings


def _text_exceeds(content: bytes, columns: list[str], room: int) -> bool:
    """Return whether these columns' text exceeds a size. Each distinct text is held only once."""
    file = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=columns)
    for group in range(file.num_row_groups):
        for column in columns:
            for chunk in file.read_row_group(group, [column], use_threads=False).column(0).chunks:
                lengths = pc.binary_length(chunk.dictionary).take(chunk.indices)
                room -= pc.sum(lengths).as_py() or 0
            if room < 0:
                return True
    return False
