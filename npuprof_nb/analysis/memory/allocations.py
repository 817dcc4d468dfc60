"""What holds the memory, and how it changes from step to step."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import INTEGER, TEXT

UNTRACKED = "(untracked)"
# Of host memory, only what the capture itself allocated is known.
_HOST = "CPU"
# The first of these that a profile has is all that the framework allocates.
_FRAMEWORK_COMPONENTS = ("PTA+GE", "PTA", "PyTorch", _HOST)
_BLOCK_COLUMNS = ["name", "size_bytes", "allocated_ns", "released_ns"]
# It stands in for NA, so that rows which name no device compare as equal.
_NO_DEVICE = -1


def usage(memory: pd.DataFrame) -> pd.DataFrame:
    """Return the framework's allocated and reserved memory over time, on the device where it peaks highest."""
    measured = memory.dropna(subset="allocated_bytes")
    records = measured[measured["component"].isin([_framework_component(measured)])]
    if records["time_ns"].isna().any():
        raise MissingDataError(
            "The times of the memory records were rounded by a spreadsheet. Load the original files."
        )
    if records.empty:
        return records
    devices = records["device"].fillna(_NO_DEVICE)
    fullest_device = devices[records["allocated_bytes"].idxmax()]
    return records[devices == fullest_device].sort_values("time_ns", kind="stable", ignore_index=True)


def _framework_component(memory: pd.DataFrame) -> str:
    """Return the component that holds all of the framework's memory, or one that no record has."""
    for component in _FRAMEWORK_COMPONENTS:
        if (memory["component"] == component).any():
            return component
    return _HOST


def at_peak(used: pd.DataFrame, blocks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks alive at the peak, largest first, and one row for the rest, which on the host is unknown.

    `used` comes from `usage`, and `blocks` is the table operator_memory.
    """
    if used.empty:
        return blocks[_BLOCK_COLUMNS].head(0).assign(share=0.0)
    if len(blocks) and blocks["allocated_ns"].isna().all():
        raise MissingDataError("No allocation has a time. If a spreadsheet rounded them, load the original files.")
    peak_row = used["allocated_bytes"].idxmax()
    peak_bytes = int(used["allocated_bytes"][peak_row])
    peak_device = used["device"].fillna(_NO_DEVICE)[peak_row]
    alive = _alive_at(blocks, peak_device, used["time_ns"][peak_row])
    rest_bytes = None
    if used["component"][peak_row] != _HOST:
        rest_bytes = peak_bytes - alive["size_bytes"].sum()
    untracked = pd.DataFrame(
        {"name": pd.array([UNTRACKED], dtype=TEXT), "size_bytes": pd.array([rest_bytes], dtype=INTEGER)}
    )
    largest_first = alive.sort_values("size_bytes", ascending=False, kind="stable")
    table = pd.concat([largest_first, untracked], ignore_index=True)
    return table.assign(share=table["size_bytes"].astype("float64") / (peak_bytes or float("nan")))


def _alive_at(blocks: pd.DataFrame, device: int, instant_ns: int) -> pd.DataFrame:
    """Return the blocks that a device holds at an instant. A time that is NA lies outside the capture."""
    is_on_device = blocks["device"].fillna(_NO_DEVICE) == device
    is_allocated = (blocks["allocated_ns"] <= instant_ns).fillna(True)
    is_unreleased = (blocks["released_ns"] > instant_ns).fillna(True)
    return blocks.loc[is_on_device & is_allocated & is_unreleased, _BLOCK_COLUMNS]


def range_in_each_step(used: pd.DataFrame, starts: pd.Series) -> pd.DataFrame:
    """Return the `min` and `max` of the allocated bytes within each step, from the steps' start times by id."""
    starts = starts.sort_values()
    position = starts.searchsorted(used["time_ns"], side="right") - 1
    is_in_a_step = position >= 0
    steps = starts.index.to_numpy()[position[is_in_a_step]]
    return used["allocated_bytes"][is_in_a_step].groupby(steps).agg(["min", "max"])
