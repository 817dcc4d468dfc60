"""The canonical tables: their columns, their dtypes, and how to get each recorded."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

TEXT = pd.StringDtype("pyarrow")
INTEGER = pd.Int64Dtype()
REAL = "float64"

# Where operators stand in for kernels, duration_us is self time, which is no interval. This column is.
INCLUSIVE = "inclusive_us"


@dataclass(frozen=True)
class Table:
    """One table: what it holds in words, how to capture that, and its columns in order."""

    holds: str
    remedy: str
    columns: dict[str, object]


def _columns(names: str, *, integers: str = "", reals: str = "") -> dict[str, object]:
    """Dtypes follow the unit at the end of a name. A name without one is text unless it is listed."""

    def dtype(name: str) -> object:
        if name.endswith(("_ns", "_bytes")) or name in ("step", "device", "count", *integers.split()):
            return INTEGER
        return REAL if name.endswith(("_us", "_gb_s")) or name in reals.split() else TEXT

    return {name: dtype(name) for name in names.split()}


_DEVICE_DATA = "Every level records device data, provided that the profiled process itself runs work on the device."

TABLES = {
    "kernels": Table(
        "kernels",
        _DEVICE_DATA,
        _columns(
            "step device stream name type core kind category start_ns duration_us wait_us "
            "input_shapes input_dtypes output_shapes window",
            integers="stream window",
        ),
    ),
    "op_statistic": Table(
        "kernel statistics",
        _DEVICE_DATA,
        _columns("type core count total_us min_us mean_us max_us share", reals="share"),
    ),
    "step_trace": Table(
        "step times",
        _DEVICE_DATA,
        _columns(
            "device step step_us computing_us communication_us overlapped_us exposed_communication_us free_us "
            "stage_us bubble_us preparing_us"
        ),
    ),
    "events": Table(
        "host events",
        "Capture with --level L1.",
        _columns(
            "id parent process thread kind name start_ns duration_us forward input_shapes",
            integers="id parent process thread forward",
        ),
    ),
    "launches": Table(
        "links from kernels to the host events that launched them",
        "Capture with --level L1.",
        _columns("kernel event", integers="kernel event"),
    ),
}


def conform(name: str, frame: pd.DataFrame | None = None) -> pd.DataFrame:
    """`frame` as the table `name`: its columns first, typed, NA where absent, and any others after them."""
    frame = pd.DataFrame() if frame is None else frame.reset_index(drop=True)
    columns = {
        column: frame[column].astype(dtype) if column in frame else pd.Series(index=frame.index, dtype=dtype)
        for column, dtype in TABLES[name].columns.items()
    }
    others = {column: frame[column] for column in frame if column not in columns}
    return pd.DataFrame(columns | others, copy=False)
