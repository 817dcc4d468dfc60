"""The public tables of memory, from those of a snapshot."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import map_distinct

# The place in a history of the state before its first event
BEFORE_THE_HISTORY = -1


def derive_memory(history: pd.DataFrame, reserves: pd.DataFrame | None) -> pd.DataFrame:
    """Return each device's level at the start of its history, and after each event that changed it."""
    size = history["size_bytes"]
    changes = [
        _changes(history, history["allocated_event"].fillna(BEFORE_THE_HISTORY), history["allocated_ns"], size),
        _changes(history, history["released_event"], history["released_ns"], -size).dropna(subset="event"),
    ]
    if reserves is not None:
        changes.append(reserves.assign(growth_bytes=0))
    rows = pd.concat(changes, ignore_index=True).sort_values(["device", "event"], kind="stable")
    by_device = rows.groupby("device")
    rows["allocated_bytes"] = by_device["growth_bytes"].cumsum()
    if reserves is not None:
        rows["reserved_bytes"] = by_device["reserved_bytes"].ffill()
    is_last_of_its_event = rows["event"].ne(rows["event"].shift(-1)) | rows["device"].ne(rows["device"].shift(-1))
    return rows[is_last_of_its_event.fillna(True)].drop(columns="growth_bytes").assign(component="PyTorch")


def _changes(history: pd.DataFrame, event: pd.Series, time_ns: pd.Series, growth_bytes: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"device": history["device"], "event": event, "time_ns": time_ns, "growth_bytes": growth_bytes})


def derive_operator_memory(history: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks of a history, each named by the innermost function of its stack."""
    names = map_distinct(history["call_stack"], _innermost_function)
    return history.drop(columns=["call_stack", "module"]).assign(name=names)


def _innermost_function(call_stack: str) -> str:
    frame = call_stack.partition("\n")[0]
    return frame.rpartition(": ")[2]


def derive_segments(blocks: pd.DataFrame) -> pd.DataFrame:
    """Return each segment's totals. As in PyTorch, a block that waits for a stream is requested, not allocated."""
    size, is_free = blocks["size_bytes"], blocks["state"] == "free"
    parts = pd.DataFrame(
        {
            "reserved_bytes": size,
            "allocated_bytes": size.where(blocks["state"] == "allocated", 0),
            "requested_bytes": blocks["requested_bytes"].mask(is_free, 0),
            "largest_free_bytes": size.where(is_free, 0),
        }
    )
    by_segment = parts.groupby([blocks["device"], blocks["segment"].rename("address")])
    totals = by_segment.sum(min_count=1).assign(largest_free_bytes=by_segment["largest_free_bytes"].max())
    return totals.reset_index()
