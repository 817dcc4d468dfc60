"""The rows of a table as intervals of time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import Integers

# Where operators stand in for kernels, duration_us is self time, which is no interval. This column is.
INCLUSIVE = "inclusive_us"


def end_ns(table: pd.DataFrame, duration: str = "duration_us") -> Integers:
    """When each row ends. Every row must have its start and its duration."""
    return table["start_ns"].to_numpy("int64") + np.rint(table[duration].to_numpy("float64") * 1000).astype("int64")


def need_times(kernels: pd.DataFrame) -> pd.DataFrame:
    if kernels["start_ns"].hasnans:
        raise MissingDataError(
            "The timeline needs every kernel's exact start time, and this profile's were rounded by a spreadsheet "
            "or are missing. Load the original file. For the step split alone, step_trace_time.csv is enough."
        )
    return kernels


def timelines(kernels: pd.DataFrame) -> list[pd.DataFrame]:
    """The kernels of each device and window in order of time, without copies."""
    columns = ["device", "window", "step", "kind", "name", "start_ns", "duration_us", INCLUSIVE]
    work = need_times(kernels.filter(columns)[kernels["kind"] != "copy"])
    return [rows for _, rows in work.sort_values("start_ns", kind="stable").groupby(["device", "window"], dropna=False)]


def spans(rows: pd.DataFrame) -> tuple[Integers, Integers]:
    """The starts and ends of kernels, events or gaps."""
    return rows["start_ns"].to_numpy("int64"), end_ns(rows, INCLUSIVE if INCLUSIVE in rows else "duration_us")
