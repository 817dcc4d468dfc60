"""Writes a profile as a trace for Perfetto.

Perfetto reads times and ids as floats, and drops a slice that overlaps another on its track only in part. So times
count from the first event, flows are numbered anew, and such slices get tracks of their own.
"""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import WriteError
from npuprof_nb.model import intervals
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.formats.perfetto.layout import ARGUMENTS, Header, header_of
from npuprof_nb.support.output import writing

_ROWS_AT_ONCE = 100_000


def write(
    info: Info,
    events: pd.DataFrame,
    kernels: pd.DataFrame,
    launches: pd.DataFrame,
    host_step_us: float | None,
    target: Path,
) -> Path:
    if target.is_file() and header_of(target) is None:
        raise WriteError(
            f"{target} exists and was not written by the kit, so it may be a capture. Choose another name."
        )
    origin = min(int(table["start_ns"].min()) for table in (events, kernels) if len(table))
    steps, step_us = kernels["step"].dropna().unique().tolist(), None if host_step_us is None else float(host_step_us)
    header = Header(info.backend, info.device, info.rank, info.steps, steps, info.simulated, step_us, origin)
    kernels = kernels.assign(
        kernel=kernels.index, event=launches.drop_duplicates("kernel").set_index("kernel")["event"]
    )
    tracks: list[tuple[int, str, str]] = []
    events = _on_tracks(events, _host_tracks(events), tracks)
    kernels = kernels.iloc[: 0 if not traits_of(info.backend).has_device else None]  # There they are the operators.
    kernels = _on_tracks(kernels, _device_tracks(kernels), tracks)
    linked = kernels.dropna(subset="event")
    launchers = events.loc[linked["event"]].assign(kernel=linked["kernel"].to_numpy())

    opener = gzip.open if target.suffix.lower() == ".gz" else Path.open
    with writing(target) as draft, opener(draft, "wb") as stream:
        stream.write(b'{"npuprof":' + msgspec.json.encode(header) + b',"displayTimeUnit":"ns","traceEvents":[\n')
        stream.write(",\n".join(map(json.dumps, _names(tracks, simulated=info.simulated))).encode())
        for name, rows in (("events", events), ("kernels", kernels)):
            stream.writelines(_slices(part, origin, ARGUMENTS[name]) for part in _parts(rows))
        for phase, rows in (('"s"', launchers), ('"f","bp":"e"', linked)):
            start = f',\n{{"ph":{phase},"cat":"launch","name":"launch","id":'
            stream.writelines(
                _joined(start, _json(part["kernel"]), *_place(part, origin), "}") for part in _parts(rows)
            )
        stream.write(b"\n]}\n")
    return target


def _host_tracks(events: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    """Python's calls begin and end out of step with the ranges that they open, so they have a track apart."""
    keys = [events["process"], events["thread"], events["kind"] == "python"]
    for (process, thread, python), rows in sorted(events.groupby(keys).indices.items()):
        yield f"Host process {process}", f"Thread {thread}{', Python' * bool(python)}", rows


def _device_tracks(kernels: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    keys = [kernels["device"].fillna(-1), kernels["kind"] == "communication", kernels["stream"].fillna(-1)]
    for (device, talks, stream), rows in sorted(kernels.groupby(keys).indices.items()):
        name = ("Communication" if talks else "Kernels") + f", stream {stream}" * bool(stream >= 0)
        yield "Device" + f" {device}" * bool(device >= 0), name, rows


def _on_tracks(
    table: pd.DataFrame, groups: Iterator[tuple[str, str, np.ndarray]], tracks: list[tuple[int, str, str]]
) -> pd.DataFrame:
    """The rows in order of time, with pid and tid. `tracks` gains the pid and the two names of each new tid."""
    start, end = table["start_ns"].to_numpy("int64"), end_ns(table)
    pid, tid = np.zeros_like(start), np.zeros_like(start)
    for process, name, unsorted in groups:
        rows = unsorted[np.lexsort((-end[unsorted], start[unsorted]))]
        used, layer = np.unique(intervals.nested_layers(start[rows], end[rows]), return_inverse=True)
        number = next((number for number, other, _ in tracks if other == process), len(tracks) + 1)
        pid[rows], tid[rows] = number, len(tracks) + 1 + layer
        tracks += [(number, process, name + ", overlapping" * bool(each)) for each in used]
    return table.assign(pid=pid, tid=tid).iloc[np.lexsort((-end, start))]


def _names(tracks: list[tuple[int, str, str]], *, simulated: bool) -> Iterator[dict[str, object]]:
    for tid, (pid, process, thread) in enumerate(tracks, 1):
        place = {"ph": "M", "pid": pid, "tid": tid}
        if pid == tid:
            yield place | {"name": "process_name", "args": {"name": process + " (simulated)" * simulated}}
            yield place | {"name": "process_sort_index", "args": {"sort_index": pid}}
        yield place | {"name": "thread_name", "args": {"name": thread}}
        yield place | {"name": "thread_sort_index", "args": {"sort_index": tid}}


def _parts(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (rows.iloc[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))


def _json(column: pd.Series) -> pa.Array:
    text = column if pd.api.types.is_integer_dtype(column) else map_distinct(column, json.dumps)
    return pc.cast(pa.array(text), pa.string())


def _microseconds(ns: np.ndarray) -> list[pa.Array | str]:
    whole, fraction = (pc.cast(pa.array(part), pa.string()) for part in divmod(ns, 1000))
    return [whole, ".", pc.utf8_lpad(fraction, 3, "0")]


def _place(rows: pd.DataFrame, origin: int) -> list[pa.Array | str]:
    start = _microseconds(rows["start_ns"].to_numpy("int64") - origin)
    return [',"pid":', _json(rows["pid"]), ',"tid":', _json(rows["tid"]), ',"ts":', *start]


def _slices(rows: pd.DataFrame, origin: int, arguments: list[str]) -> bytes:
    """The first argument is never NA."""
    members = [
        pc.binary_join_element_wise(f'{"," * bool(number)}"{name}":', _json(rows[name]), "").fill_null("")
        for number, name in enumerate(arguments)
    ]
    length = _microseconds(end_ns(rows) - rows["start_ns"].to_numpy("int64"))
    named = [',\n{"ph":"X","cat":', _json(rows["kind"]), ',"name":', _json(rows["name"].fillna(""))]
    return _joined(*named, *_place(rows, origin), ',"dur":', *length, ',"args":{', *members, "}}")


def _joined(*pieces: pa.Array | str) -> bytes:
    return "".join(pc.binary_join_element_wise(*pieces, "").to_pylist()).encode()
