"""communication.json and communication_matrix.json, as the rows that `communication.finish` takes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
from msgspec.structs import astuple

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import to_frame
from npuprof_nb.readers.decode.files import decode_json
from npuprof_nb.readers.decode.numbers import microseconds_to_ns
from npuprof_nb.readers.formats.ascend.communication import ALL_TRANSPORTS, TIME_COLUMNS, family_of, is_total

FILES = {"collectives": "communication.json", "links": "communication_matrix.json"}

_KEY_COLUMNS = dict.fromkeys(["step", "name", "group"], pa.string())
_COLLECTIVE_COLUMNS = {
    **_KEY_COLUMNS,
    "start_ns": pa.string(),  # Microseconds as text, until the whole column is converted
    "size": pa.float64(),
    **dict.fromkeys(TIME_COLUMNS, pa.float64()),
}
_LINK_COLUMNS = {
    **_KEY_COLUMNS,
    "source_rank": pa.int64(),
    "target_rank": pa.int64(),
    # The fields of `Link`, in their order
    "transport": pa.string(),
    "size": pa.float64(),
    "transit_us": pa.float64(),
    "bandwidth_gb_s": pa.float64(),
    "sample": pa.string(),
}


class _Times(msgspec.Struct, gc=False):
    """The start of a collective, as JSON text so that it keeps its digits, and then `TIME_COLUMNS` in their order."""

    start: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"null"), name="Start Timestamp(us)")
    duration_us: float | None = msgspec.field(default=None, name="Elapse Time(ms)")
    transit_us: float | None = msgspec.field(default=None, name="Transit Time(ms)")
    wait_us: float | None = msgspec.field(default=None, name="Wait Time(ms)")
    idle_us: float | None = msgspec.field(default=None, name="Idle Time(ms)")


class Link(msgspec.Struct, gc=False):
    """The traffic between two ranks, or that of one collective over one transport."""

    transport: str | None = msgspec.field(default=None, name="Transport Type")
    size: float | None = msgspec.field(default=None, name="Transit Size(MB)")
    transit_us: float | None = msgspec.field(default=None, name="Transit Time(ms)")
    bandwidth_gb_s: float | None = msgspec.field(default=None, name="Bandwidth(GB/s)")
    sample: str | None = msgspec.field(default=None, name="Op Name")


class _Collective(msgspec.Struct, gc=False):
    """An entry of communication.json. Its traffic is by transport."""

    times: _Times = msgspec.field(name="Communication Time Info")
    traffic: dict[str, Link] = msgspec.field(default_factory=dict, name="Communication Bandwidth Info")


def read_rows(table: str, path: Path) -> pd.DataFrame:
    """Read the file that holds ``collectives`` or ``links``."""
    try:
        if table == "collectives":
            return _collectives_in(path)
        return _links_in(path)
    except (TypeError, ValueError, OverflowError) as error:
        raise ReadError(f"{path} is not laid out like {FILES[table]} ({error}). Export it again.") from error


def _entries(path: Path, layout: Any) -> Iterator[tuple[str, str, str | None, Any]]:
    """Yield the step, name, group and content of each entry. The content is decoded as the type `layout`.

    Both files hold steps, which hold sections, which hold entries under the key ``name@group``.
    """
    steps = decode_json(path, dict[str, dict[str, dict[str, layout]]])
    for step, sections in steps.items():
        for entries in sections.values():
            for key, content in entries.items():
                name, _, group = key.partition("@")
                if name != "Total Op Info":
                    yield step, name, group or None, content


def _as_table(rows: list[tuple[Any, ...]], columns: dict[str, pa.DataType]) -> pa.Table:
    structs = pa.array(rows, pa.struct(columns))
    return pa.Table.from_batches([pa.RecordBatch.from_struct_array(structs)])


def _collectives_in(path: Path) -> pd.DataFrame:
    rows = []
    for step, name, group, collective in _entries(path, _Collective):
        start, *durations = astuple(collective.times)
        rows.append((step, name, group, _unquoted(start), total_size(collective.traffic), *durations))
    table = _as_table(rows, _COLLECTIVE_COLUMNS)
    position = table.column_names.index("start_ns")
    return to_frame(table.set_column(position, "start_ns", microseconds_to_ns(table["start_ns"])))


def _unquoted(value: msgspec.Raw) -> str | None:
    text = bytes(value).decode().strip('" ')
    if text == "null":
        return None
    return text


def total_size(traffic: dict[str, Link]) -> float | None:
    """Return what one rank moved in a collective, over all transports, or None where that was not recorded."""
    sizes = [traffic[transport].size or 0 for transport in ALL_TRANSPORTS if transport in traffic]
    if not sizes:
        return None
    return sum(sizes)


def _links_in(path: Path) -> pd.DataFrame:
    """Return every link of the totals, and one link of the samples of each family and group.

    The samples only tell the type, for which the first link that names an operator is enough.
    """
    rows = []
    sampled = set()
    for step, name, group, links in _entries(path, dict[str, Link]):
        if not is_total(name):
            if (family_of(name), group) in sampled:
                continue
            links = _first_sample(links)
            if links:
                sampled.add((family_of(name), group))
        for ends, link in links.items():
            ranks = map(int, ends.split("-"))  # "0-1" is from rank 0 to rank 1.
            rows.append((step, name, group, *ranks, *astuple(link)))
    return to_frame(_as_table(rows, _LINK_COLUMNS))


def _first_sample(links: dict[str, Link]) -> dict[str, Link]:
    """Return only the first link that names an operator, if one does."""
    for ends, link in links.items():
        if link.sample:
            return {ends: link}
    return {}
