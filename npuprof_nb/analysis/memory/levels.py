"""How much memory the framework holds over time."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.language import tr

# Of host memory, only what the capture itself allocated is known.
HOST = "CPU"
# The first of these that a profile has is all that the framework allocates.
_FRAMEWORK_COMPONENTS = ("PTA+GE", "PTA", "PyTorch", HOST)
# It stands in for NA, so that rows which name no device compare as equal.
NO_DEVICE = -1


def usage(memory: pd.DataFrame) -> pd.DataFrame:
    """Return the framework's allocated and reserved memory over time, on the device where it peaks highest."""
    measured = memory.dropna(subset="allocated_bytes")
    records = measured[measured["component"].isin([_framework_component(measured)])]
    order = "event" if "event" in records else "time_ns"  # A snapshot can lack times.
    if records[order].isna().any():
        raise MissingDataError(
            tr("The times of the memory records were rounded by a spreadsheet. Only the original files have them.")
        )
    if records.empty:
        return records
    devices = records["device"].fillna(NO_DEVICE)
    fullest_device = devices[records["allocated_bytes"].idxmax()]
    return records[devices == fullest_device].sort_values(order, kind="stable", ignore_index=True)


def _framework_component(memory: pd.DataFrame) -> str:
    """Return the component that holds all of the framework's memory, or one that no record has."""
    for component in _FRAMEWORK_COMPONENTS:
        if (memory["component"] == component).any():
            return component
    return HOST


def range_in_each_step(used: pd.DataFrame, starts: pd.Series) -> pd.DataFrame:
    """Return the `min` and `max` of the allocated bytes within each step, from the steps' start times by id."""
    starts = starts.sort_values()
    position = starts.searchsorted(used["time_ns"], side="right") - 1
    is_in_a_step = position >= 0
    steps = starts.index.to_numpy()[position[is_in_a_step]]
    return used["allocated_bytes"][is_in_a_step].groupby(steps).agg(["min", "max"])


def on_device(table: pd.DataFrame, device: int | None) -> pd.DataFrame:
    """Return the rows of one device, where None stands for the rows that name none."""
    wanted = NO_DEVICE if device is None else device
    return table[(table["device"].fillna(NO_DEVICE) == wanted).to_numpy(bool)]
