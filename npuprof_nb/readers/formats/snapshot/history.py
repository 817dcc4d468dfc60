"""The life of each block on one device, and its reserved memory, worked back from the final state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers
from npuprof_nb.model.derived.memory import BEFORE_THE_HISTORY
from npuprof_nb.readers.formats.snapshot.events import ALLOCATE, FAIL, FREE, RESERVE, UNRESERVE, Events
from npuprof_nb.readers.formats.snapshot.fields import ABSENT, integers, nullable, picked


@dataclass(frozen=True)
class Lives:
    """The rows of ``history`` for one device, each one's list of frames, and how many blocks do not fit the rest."""

    rows: pd.DataFrame
    frames: list[Any]
    misfits: int


def lives(events: Events, final: pd.DataFrame) -> Lives:
    """Return the blocks that were alive at some time in a history: those from before it, and then the others in order.

    Where the final state contradicts the history, the history is believed, since it may have stopped earlier.
    """
    places = events.where(ALLOCATE, FREE)
    places = places[np.argsort(events.address[places], kind="stable")]
    address, allocates = events.address[places], events.action[places] == ALLOCATE
    is_first = _differs_from(address, np.roll(address, 1), edge=0)
    is_last = _differs_from(address, np.roll(address, -1), edge=-1)
    # Whatever comes next at its address ends a block, even if its own release is missing.
    released = np.where(is_last, ABSENT, np.roll(places, -1))
    repeats = ~is_first & (allocates == np.roll(allocates, 1))

    in_order = np.argsort(places[allocates])
    made, made_released = places[allocates][in_order], released[allocates][in_order]
    old_released = np.sort(places[is_first & ~allocates])
    lasting, misfits = _lasting(events, final[final["state"] != "free"], made[made_released == ABSENT])

    known_by = np.concatenate([old_released, made])
    allocated_event = np.concatenate([np.full(len(lasting) + len(old_released), ABSENT), made])
    released_event = np.concatenate([np.full(len(lasting), ABSENT), old_released, made_released])
    rows = pd.DataFrame(
        {
            "address": np.concatenate([lasting["address"], events.address[known_by]]),
            "size_bytes": np.concatenate([lasting["requested_bytes"].to_numpy(np.int64), events.size[known_by]]),
            "allocated_event": nullable(allocated_event),
            "released_event": nullable(released_event),
            "allocated_ns": events.times_at(allocated_event),
            "released_ns": events.times_at(released_event),
        }
    )
    # A release has the stack of the code that freed the block, which says nothing of where it came from.
    frames: list[Any] = [*lasting["frames"], *[[]] * len(old_released), *_frames_of(events, made, made_released, final)]
    return Lives(rows, frames, misfits + int(repeats.sum()))


def _differs_from(address: Integers, neighbour: Integers, edge: int) -> Flags:
    differs = address != neighbour
    if len(differs):
        differs[edge] = True
    return differs


def _lasting(events: Events, alive: pd.DataFrame, unreleased: Integers) -> tuple[pd.DataFrame, int]:
    """Return the final blocks that were alive all along, and how many blocks the history and the end disagree on."""
    made = pd.MultiIndex.from_arrays([events.address[unreleased], events.size[unreleased]])
    at_end = pd.MultiIndex.from_arrays([alive["address"], alive["requested_bytes"].to_numpy(np.int64)])
    others = alive[~at_end.isin(made)]
    is_later = _overlaps_an_event(events, others["address"].to_numpy(), others["size_bytes"].to_numpy())
    return others[~is_later], int(is_later.sum() + (~made.isin(at_end)).sum())


def _overlaps_an_event(events: Events, start: Integers, size: Integers) -> Flags:
    """Return which stretches of memory an event touched, so that no one block can have held them throughout."""
    places = events.where(ALLOCATE, FREE, RESERVE, UNRESERVE)
    places = places[np.argsort(events.address[places])]
    reach = np.maximum.accumulate(np.append(0, events.address[places] + events.size[places]))
    return reach[np.searchsorted(events.address[places], start + size)] > start


def _frames_of(events: Events, made: Integers, released: Integers, final: pd.DataFrame) -> list[Any]:
    """Return the frames of allocations. With ``context="state"``, only the blocks that are still alive have any."""
    frames = events.frames_at(made)
    if not any(frames):
        at_address = dict(zip(final["address"].tolist(), final["frames"], strict=True))
        addresses = np.where(released == ABSENT, events.address[made], ABSENT).tolist()
        return list(map(at_address.get, addresses, frames))
    return frames


def reserves(events: Events, final: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``reserves`` for one device."""
    places = events.where(RESERVE, UNRESERVE)
    growth = np.where(events.action[places] == RESERVE, events.size[places], -events.size[places])
    since_the_start = np.append(0, growth.cumsum())
    at_the_start = final["size_bytes"].sum() - since_the_start[-1]
    event = np.append(BEFORE_THE_HISTORY, places)
    return pd.DataFrame(
        {"event": event, "time_ns": events.times_at(event), "reserved_bytes": at_the_start + since_the_start}
    )


def failures(events: Events) -> tuple[pd.DataFrame, list[Any]]:
    """Return the rows of ``failures`` for one device, and each one's list of frames."""
    places = events.where(FAIL)
    rows = picked(events.rows, places)
    table = pd.DataFrame(
        {
            "event": places,
            "time_ns": events.times_at(places),
            "requested_bytes": nullable(events.size[places]),
            "device_free_bytes": nullable(integers(rows, "device_free", ABSENT)),
            "stream": nullable(integers(rows, "stream", ABSENT)),
        }
    )
    return table, events.frames_at(places)
