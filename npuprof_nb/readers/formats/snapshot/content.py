"""All that a snapshot's file gives by itself."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import ALWAYS_ALLOWED_BYTES, MAX_EXPANSION, reading
from npuprof_nb.readers.decode.plain_pickle import read_plain_pickle, without_collection
from npuprof_nb.readers.formats.snapshot import history
from npuprof_nb.readers.formats.snapshot.events import Events
from npuprof_nb.readers.formats.snapshot.fields import ABSENT, MalformedError, Rows, lengths, of_type
from npuprof_nb.readers.formats.snapshot.final_state import blocks_of, final_blocks
from npuprof_nb.readers.formats.snapshot.maker import judge_backend
from npuprof_nb.readers.formats.snapshot.stacks import Stacks

# An event or a block takes over 20 bytes of a real file. One that takes less is a reference to another.
_LEAST_BYTES_PER_ROW = 8
_MOST_DEVICES = 256


@dataclass(frozen=True)
class Content:
    """A snapshot's tables, before the kit's record is applied. `event_counts` has the length of each history."""

    history: pd.DataFrame
    reserves: pd.DataFrame
    segment_blocks: pd.DataFrame
    failures: pd.DataFrame
    event_counts: dict[int, int]
    backend: str
    notes: list[Note]


def read_content(path: Path) -> Content:
    """Read a snapshot, or raise ReadError."""
    with reading(path), without_collection():
        most_characters = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size)
        try:
            return _content(*read_plain_pickle(path), most_characters)
        except MalformedError as error:
            problem = str(error)  # Raised below, so that no traceback keeps the file's objects alive
    raise ReadError(f"{path} is no sound snapshot: {problem}. Write it again with _dump_snapshot().")


def _content(snapshot: Any, pickled_bytes: int, most_characters: int) -> Content:
    if isinstance(snapshot, list):  # As memory_snapshot() returns it
        snapshot = {"segments": snapshot}
    segments, traces = _parts(snapshot, pickled_bytes)
    recorded = {device: Events.of(trace) for device, trace in enumerate(traces) if trace}
    blocks = final_blocks(segments, {device: events.workspaces for device, events in recorded.items()})
    devices = sorted({*recorded, *blocks["device"].unique().tolist()}) or [0]
    if len(devices) > _MOST_DEVICES:
        raise MalformedError("it has more devices than any machine")

    notes = []
    lives, reserves, failures, failure_frames = {}, {}, {}, []
    for device in devices:
        events, final = recorded.get(device) or Events.of([]), blocks[blocks["device"] == device]
        lives[device] = history.lives(events, final)
        reserves[device] = history.reserves(events, final)
        failures[device], frames = history.failures(events)
        failure_frames += frames
        notes += _doubts(device, events, lives[device], reserves[device])
    if not recorded:
        text = tr("The snapshot has no history, so it shows only the end. Call _record_memory_history() at the start.")
        notes.append(Note("no_history", text))

    block_frames = list(chain.from_iterable(each.frames for each in lives.values()))
    stacks = Stacks(block_frames + failure_frames, most_characters)
    rows = _joined({device: each.rows for device, each in lives.items()})
    return Content(
        history=rows.assign(call_stack=stacks.texts[: len(rows)].remove_unused_categories()),
        reserves=_joined(reserves),
        segment_blocks=blocks.drop(columns="frames"),
        failures=_joined(failures).assign(call_stack=stacks.texts[len(rows) :].remove_unused_categories()),
        event_counts={device: len(events.rows) for device, events in recorded.items()},
        backend=judge_backend(stacks.frames, snapshot.get("allocator_settings"), blocks["segment"]),
        notes=notes,
    )


def _parts(snapshot: Any, pickled_bytes: int) -> tuple[Rows, list[Rows]]:
    """Return a snapshot's segments and each device's events, once it is plain that they are no more than its bytes."""
    if not isinstance(snapshot, dict):
        raise MalformedError(f"it holds a {type(snapshot).__name__}")
    segments, traces = of_type([snapshot.get("segments"), snapshot.get("device_traces", [])], list, "list at its top")
    if len(traces) > _MOST_DEVICES:
        raise MalformedError("it has more devices than any machine")
    of_type(traces, list, "list of events")
    rows = len(segments) + lengths(traces).sum() + lengths(blocks_of(segments)).sum()
    if rows * _LEAST_BYTES_PER_ROW > pickled_bytes:
        raise MalformedError("it repeats the same events or blocks by reference")
    return segments, traces


def _doubts(device: int, events: Events, lives: history.Lives, reserves: pd.DataFrame) -> list[Note]:
    """Return the notes on whatever makes a device's levels doubtful."""
    notes = []
    if lives.misfits or (reserves["reserved_bytes"] < 0).any():
        what = tr("the reserved memory")
        if lives.misfits:
            what = tr_count(lives.misfits, "{count:,} block", "{count:,} blocks")
        text = tr(
            "On device {device}, the history and the final state disagree on {what}, so its levels may be "
            "wrong. Take the snapshot while the history is still being recorded.",
            device=device,
            what=what,
        )
        notes.append(Note("history_disagrees", text))
    if unknown := int(np.count_nonzero(events.action == ABSENT)):
        text = tr_count(
            unknown,
            "On device {device}, {count:,} event of a kind that the kit does not know was passed over.",
            "On device {device}, {count:,} events of a kind that the kit does not know were passed over.",
            device=device,
        )
        notes.append(Note("actions_unknown", text))
    return notes


def _joined(tables: dict[int, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table.assign(device=device) for device, table in tables.items()], ignore_index=True)
