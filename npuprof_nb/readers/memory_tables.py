"""The tables that the kit's record of memory gives, or completes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.allocator import SEGMENT_ROUNDING_BYTES
from npuprof_nb.model.columns import coded
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.memory_record import MEMORY_FILE, Failure, MemoryRecord, read_memory_record

# An error's message gives the size of the segment that a request needed, to three digits.
_MESSAGE_ROUNDING = 0.01


def usable_record(folder: Path, note: AddNote) -> MemoryRecord | None:
    """Return the record in a folder, or None if it has none. One that is damaged gives None and a note."""
    try:
        record = read_memory_record(folder)
        if record is not None and not _is_sound(record):
            raise ReadError(f"{folder / MEMORY_FILE} is damaged: its numbers do not fit. Copy it again.")
    except OutOfMemoryError:
        raise
    except ReadError as error:
        note(Note("memory_record_unreadable", tr("What the kit recorded of memory is left out: {error}", error=error)))
        return None
    return record


def _is_sound(record: MemoryRecord) -> bool:
    """Return whether the numbers fit the tables' integers, and the lines their frames."""
    rows = [*record.at_start, *record.at_end, *record.cards, *filter(None, [record.failure])]
    numbers = [value for row in rows for value in msgspec.structs.astuple(row) if isinstance(value, int)]
    for card in record.cards:
        numbers += card.allocations_after_steps + card.releases_after_steps
    if lines := record.lines:
        numbers += [lines.thread, *lines.start_ns]
        are_frames = min(lines.frame, default=-1) >= -1 and max(lines.frame, default=-1) < len(lines.frames)
        if len(lines.frame) != len(lines.start_ns) or not are_frames:
            return False
    return min(numbers, default=0) >= 0 and max(numbers, default=0) <= np.iinfo(np.int64).max


def _table(name: str, rows: Sequence[msgspec.Struct]) -> pd.DataFrame:
    """Return records as a table. They pass as objects, since a float would lose the last digits of a time."""
    return conform(name, pd.DataFrame(map(msgspec.structs.asdict, rows), dtype=object))


def residents(record: MemoryRecord, window: int | None) -> pd.DataFrame | None:
    """Return the table ``residents``, or None if the kit found none."""
    moments = ["start"] * len(record.at_start) + ["end"] * len(record.at_end)
    if not moments:
        return None
    return conform(
        "residents", _table("residents", record.at_start + record.at_end).assign(moment=moments, window=window)
    )


def lines(record: MemoryRecord) -> pd.DataFrame | None:
    """Return the table ``lines``, or None if they were not followed."""
    if record.lines is None:
        return None
    frames = coded(record.lines.frames, np.array(record.lines.frame, np.int64)).remove_unused_categories()
    start_ns = np.array(record.lines.start_ns, np.int64)
    return pd.DataFrame({"thread": record.lines.thread, "start_ns": start_ns, "call_stack": frames})


def cards(record: MemoryRecord) -> pd.DataFrame | None:
    """Return the table ``cards``, or None if the record has none."""
    if not record.cards:
        return None
    return _table("cards", record.cards).drop(columns=["allocations_after_steps", "releases_after_steps"])


def with_fatal_failure(failures: pd.DataFrame, fatal: Failure | None) -> pd.DataFrame:
    """Return the allocator's failures, with the one that ended the code marked as fatal, or else added."""
    failures = conform("failures", failures).assign(is_fatal=False).astype({"call_stack": object})
    if fatal is None:
        return failures
    stated = _table("failures", [fatal]).drop(columns="message").assign(is_fatal=True).astype({"call_stack": object})
    row = _row_of(fatal, failures)
    if row is None:
        return pd.concat([failures, stated], ignore_index=True) if len(failures) else stated
    for column, value in stated.iloc[0].dropna().items():
        if column == "is_fatal" or pd.isna(failures.loc[row, column]):
            failures.loc[row, column] = value
    return failures


def _row_of(fatal: Failure, failures: pd.DataFrame) -> int | None:
    """Return the row that is the last of its device, and agrees with what the error said."""
    if fatal.device is None and fatal.requested_bytes is None:
        return None
    last = failures.drop_duplicates("device", keep="last")
    if fatal.device is not None:
        last = last[last["device"].isin([fatal.device])]
    if fatal.requested_bytes is not None:
        size = last["requested_bytes"].astype("Float64")
        most = size * (1 + _MESSAGE_ROUNDING) + SEGMENT_ROUNDING_BYTES
        agrees = (size * (1 - _MESSAGE_ROUNDING) <= fatal.requested_bytes) & (most >= fatal.requested_bytes)
        last = last[agrees.fillna(True)]
    return int(last.index[-1]) if len(last) else None


def with_host_residents(memory: pd.DataFrame, residents: pd.DataFrame) -> pd.DataFrame:
    """Return the table ``memory``, in which the host also holds its residents of the start until they are freed."""
    earlier = residents[residents["device"].isna() & (residents["moment"] == "start")]
    on_host = memory["component"].isin(["CPU"])
    own = memory[on_host]
    if earlier.empty or own.empty:
        return memory
    freed = earlier.dropna(subset="released_ns").sort_values("released_ns")
    freed_ns, own_ns = freed["released_ns"].to_numpy("int64"), own["time_ns"].to_numpy("int64")
    time_ns = np.concatenate([[freed_ns.min(initial=own_ns[0]) - 1], np.unique(freed_ns)])
    own_then = np.append(0, own["allocated_bytes"].to_numpy("int64"))[own_ns.searchsorted(time_ns)]
    added = conform("memory", pd.DataFrame({"component": "CPU", "time_ns": time_ns, "allocated_bytes": own_then}))

    rows = pd.concat([added, own], ignore_index=True)
    gone = np.append(0, freed["size_bytes"].to_numpy("int64").cumsum())
    gone_then = gone[freed_ns.searchsorted(rows["time_ns"].to_numpy("int64"), "right")]
    rows["allocated_bytes"] += earlier["size_bytes"].sum() - gone_then
    return pd.concat([rows, memory[~on_host]]).sort_values("time_ns", kind="stable", ignore_index=True)
