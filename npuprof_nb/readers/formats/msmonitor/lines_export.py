"""The records in the rotated files of JSON lines that make one recording."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import map_distinct, to_frame
from npuprof_nb.model.language import listed, tr, tr_count, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.database import microseconds_between
from npuprof_nb.readers.decode.watched import WatchedFiles
from npuprof_nb.readers.formats.msmonitor.json_lines import CLOSING, Lines, closing_line, read_lines
from npuprof_nb.readers.formats.msmonitor.records import GROUPS, Records, parallel_groups
from npuprof_nb.readers.formats.msmonitor.rotation import files_before_a_jump

# The layer of CANN for each kind of call. The monitor's own database files API under node.
_LEVELS = {"API": "node", "NodeAPI": "node", "AclAPI": "acl", "RuntimeAPI": "runtime"}
TIMED_KINDS = ("Kernel", "Communication", "Marker", *_LEVELS)
# The kit's names for the fields
_ON_THE_DEVICE = {"name": "name", "deviceId": "device", "streamId": "stream", "correlationId": "correlation"}
_ON_THE_HOST = {"name": "name", "processId": "process", "threadId": "thread"}
_OF_A_COLLECTIVE = {"commName": "group_name", "dataType": "data_type", "count": "element_count", "algType": "algorithm"}
_OF_A_CALL = {"kind": "level", "correlationId": "correlation"}
_OF_A_MARK = {"sourceKind": "side", "domain": "domain", "deviceId": "device"}
_MOST_LISTED = 5
_UNFINISHED = Note(
    "monitor_unfinished",
    translatable(
        "The recording lacks its closing line: the monitor is still running or was killed, or later files are missing."
    ),
)


class LinesExport:
    """The files of one recording, in order. The last may still grow, unless it has the closing line."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.path = files[0]
        self._files = files
        self._is_closed = bool(closing_line(files[-1]))
        self._watched = WatchedFiles(files if self._is_closed else files[:-1])

    def read(self, note: AddNote) -> Records:
        """Read all of the files, with notes on what they lack."""
        with self._watched.unchanged():
            files = [read_lines(file) for file in self._files]
        rows = pa.concat_tables([lines.rows for lines in files])
        if not len(rows):
            raise ReadError(
                f"{self.path} holds no whole record. The monitor writes in batches: wait for one, stop it with "
                "`dyno npu-monitor --npu-monitor-stop`, or copy its files again."
            )
        file_of_row = np.repeat(np.arange(len(files)), [len(lines.rows) for lines in files])
        rows = rows.append_column("file", pa.array(file_of_row, pa.int64()))

        kernels = _of_kinds(rows, ["Kernel"], _ON_THE_DEVICE | {"type": "task_type"})
        collectives = _of_kinds(rows, ["Communication"], _ON_THE_DEVICE | _OF_A_COLLECTIVE)
        calls = _of_kinds(rows, list(_LEVELS), _ON_THE_HOST | _OF_A_CALL)
        marks = _of_kinds(rows, ["Marker"], _ON_THE_HOST | _OF_A_MARK)
        is_on_device = marks.pop("side").isin(["Device"])
        for damage in (*_notes_on_lines(files), *_notes_on_lost_files(files, kernels, calls)):
            note(damage)
        if not self._is_closed and len(kernels) + len(collectives):  # It is written only if a device was seen.
            note(_UNFINISHED.rewritten(tr))
        groups = next((lines.groups for lines in files if lines.groups), None)
        return Records(
            kernels=kernels,
            collectives=collectives,
            calls=calls.assign(level=map_distinct(calls["level"], _LEVELS.get)),
            host_marks=marks[~is_on_device],
            device_marks=marks[is_on_device],
            unknown=_unknown_tasks(rows, note),
            metadata=parallel_groups(self._files[-1], groups, note),
            may_lack_start=True,  # Rotation can delete the oldest files, and leaves no sign of it.
            may_lack_end=not self._is_closed,
        )


def _is_of(rows: pa.Table, kinds: Sequence[str]) -> pa.ChunkedArray:
    return pc.is_in(rows["kind"], pa.array(kinds))


def _of_kinds(rows: pa.Table, kinds: Sequence[str], fields: dict[str, str]) -> pd.DataFrame:
    """Return the times, the file and these fields of the records of some kinds."""
    return _timed(rows.select(["startNs", "endNs", "file", *fields]).filter(_is_of(rows, kinds))).rename(columns=fields)


def _timed(rows: pa.Table) -> pd.DataFrame:
    """Return rows as a DataFrame, with start_ns and duration_us in place of the monitor's times."""
    frame = to_frame(rows)
    start, end = frame.pop("startNs"), frame.pop("endNs")
    return frame.assign(start_ns=start, duration_us=microseconds_between(start, end))


def _unknown_tasks(rows: pa.Table, note: AddNote) -> pd.DataFrame:
    """Tell of the records of unknown kinds, and return those that took time on a device."""
    is_unknown = pc.invert(_is_of(rows, [*TIMED_KINDS, GROUPS, CLOSING]))
    unknown = _timed(rows.select(["kind", "startNs", "endNs", "deviceId"]).filter(is_unknown))
    if len(unknown):
        kinds = listed(map(repr, unknown["kind"].fillna("").unique()[:_MOST_LISTED]))
        text = tr_count(
            len(unknown),
            "Passed over {count:,} record of an unknown kind: {kinds}.",
            "Passed over {count:,} records of an unknown kind: {kinds}.",
            kinds=kinds,
        )
        note(Note("kinds_unknown", text))
    return unknown[unknown["deviceId"].notna() & (unknown["duration_us"] > 0)]


def _notes_on_lines(files: Sequence[Lines]) -> Iterator[Note]:
    """Yield the notes on lines that cannot be read."""
    if damaged := [lines for lines in files if lines.damaged]:
        count = sum(lines.damaged for lines in damaged)
        text = tr_count(
            count,
            "Left out {count:,} damaged line, in {file}.",
            "Left out {count:,} damaged lines, the first in {file}.",
            file=damaged[0].file.name,
        )
        yield Note("events_left_out", text)
    if files[-1].is_torn:
        yield Note("table_cut_off", tr("{file} ends within a line, which is left out.", file=files[-1].file.name))


def _notes_on_lost_files(files: Sequence[Lines], kernels: pd.DataFrame, calls: pd.DataFrame) -> Iterator[Note]:
    """Yield the notes on records that are missing from the middle, whose time would pass for free time."""
    full = max(lines.count for lines in files)
    if short := [lines for lines in files[:-1] if lines.is_torn or lines.count < full]:
        text = tr_count(
            short[0].count,
            "{file} has {count:,} whole line where a full file has {full:,}, yet another follows it. "
            "It is cut off, or ends an earlier recording. Copy it again, or keep the two in separate folders.",
            "{file} has {count:,} whole lines where a full file has {full:,}, yet another follows it. "
            "It is cut off, or ends an earlier recording. Copy it again, or keep the two in separate folders.",
            file=short[0].file.name,
            full=full,
        )
        yield Note("slice_missing", text)
        return
    jumps: set[int] = set()
    for records in (kernels, calls):
        for column in ("correlation", "start_ns"):
            jumps |= files_before_a_jump(records[column], records["file"])
    if jumps:
        text = tr(
            "A rotated file seems to be missing after {file}, where the records' ids or times jump. Its work "
            "would count as free time. Copy it, or keep the files before and after it in separate folders.",
            file=files[min(jumps)].file.name,
        )
        yield Note("slice_missing", text)
