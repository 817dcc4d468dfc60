"""What holds the memory, and how it changes from step to step."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import INTEGER, TEXT

UNTRACKED = "(untracked)"
# The first of these that a profile has is all that the framework allocates.
_WHOLE = ("PTA+GE", "PTA", "PyTorch", "CPU")


def usage(memory: pd.DataFrame) -> pd.DataFrame:
    """The framework's allocated and reserved memory over time, on the device where it peaks highest."""
    measured = memory.dropna(subset="allocated_bytes")
    component = next((name for name in _WHOLE if (measured["component"] == name).any()), None)
    rows = measured[measured["component"].isin([component])]
    if rows["time_ns"].isna().any():
        raise MissingDataError(
            "The times of the memory records were rounded by a spreadsheet. Load the original files."
        )
    if rows.empty:
        return rows
    device = rows["device"].fillna(-1)
    return rows[device == device[rows["allocated_bytes"].idxmax()]].sort_values(
        "time_ns", kind="stable", ignore_index=True
    )


def at_peak(used: pd.DataFrame, blocks: pd.DataFrame) -> pd.DataFrame:
    """The blocks alive at the peak, largest first, and one row for the rest of it."""
    columns = ["name", "size_bytes", "allocated_ns", "released_ns"]
    if used.empty:
        return blocks[columns].head(0).assign(share=0.0)
    if len(blocks) and blocks["allocated_ns"].isna().all():
        raise MissingDataError("No allocation has a time. If a spreadsheet rounded them, load the original files.")
    top = used["allocated_bytes"].idxmax()
    instant, peak = used["time_ns"][top], int(used["allocated_bytes"][top])
    same_device = blocks["device"].fillna(-1) == used["device"].fillna(-1)[top]
    alive = blocks.loc[
        same_device & (blocks["allocated_ns"] <= instant).fillna(True) & (blocks["released_ns"] > instant).fillna(True),
        columns,
    ]
    rest = pd.DataFrame(
        {
            "name": pd.array([UNTRACKED], dtype=TEXT),
            "size_bytes": pd.array([peak - alive["size_bytes"].sum()], dtype=INTEGER),
        }
    )
    table = pd.concat([alive.sort_values("size_bytes", ascending=False, kind="stable"), rest], ignore_index=True)
    return table.assign(share=table["size_bytes"].astype("float64") / (peak or float("nan")))


def per_step(used: pd.DataFrame, starts: pd.Series) -> pd.DataFrame:
    """The lowest and highest allocation within each step, from the steps' start times by id."""
    position = starts.sort_values().searchsorted(used["time_ns"], side="right") - 1
    steps = starts.sort_values().index.to_numpy()[position[position >= 0]]
    return used["allocated_bytes"][position >= 0].groupby(steps).agg(["min", "max"])
