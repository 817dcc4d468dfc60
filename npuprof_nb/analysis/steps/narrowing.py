"""Tables narrowed to some steps or one device."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry, intervals
from npuprof_nb.model.columns import INTEGER

# They stand for the open ends of an interval. The latest leaves room for arithmetic within int64.
_EARLIEST_NS = 0
_LATEST_NS = np.iinfo("int64").max // 2


def rows_of(table: pd.DataFrame, steps: list[int] | None, device: int | None) -> pd.Series:
    """Tell which rows belong to these steps and this device, as far as the table has steps and devices.

    A row that names no device belongs to any.
    """
    keep = pd.Series(True, index=table.index)
    if steps is not None and "step" in table:
        keep &= table["step"].isin(steps)
    if device is not None and "device" in table:
        keep &= table["device"].isin([device]) | table["device"].isna()
    return keep


def step_spans(steps: list[int], marks: pd.DataFrame | None, kernels: pd.DataFrame | None) -> pd.DataFrame:
    """Return when the steps ran on the host, or else on the device: start and end, sorted and disjoint."""
    spans = pd.DataFrame(columns=["start", "end"], dtype="int64")
    if marks is not None:
        chosen = marks[marks["step"].isin(steps)]
        spans = pd.DataFrame({"start": chosen["start_ns"], "end": end_ns(chosen)})
    if spans.empty and kernels is not None:
        spans = _spans_on_device(steps, kernels)
    spans = spans.sort_values("start").astype("int64")
    start, end = intervals.disjoint(spans["start"].to_numpy(), spans["end"].to_numpy())
    return pd.DataFrame({"start": start, "end": end})


def _spans_on_device(steps: list[int], kernels: pd.DataFrame) -> pd.DataFrame:
    timed = kernels[kernels["step"].isin(steps) & kernels["start_ns"].notna()]
    by_step = timed.assign(end=end_ns(timed)).groupby("step")
    return by_step.agg(start=("start_ns", "min"), end=("end", "max"))


def end_ns(table: pd.DataFrame) -> pd.Series:
    """Return when each row ends, or NA where its start or its duration is unknown."""
    duration_ns = (table["duration_us"] * 1000).round().astype(INTEGER)
    return table["start_ns"] + duration_ns


def touches(spans: pd.DataFrame, start: pd.Series, end: pd.Series) -> pd.Series:
    """Tell whether each interval or instant lies at least partly within the spans. NA means an open end."""
    begin = start.to_numpy("int64", na_value=_EARLIEST_NS)
    finish = end.to_numpy("int64", na_value=_LATEST_NS)
    finish = np.maximum(finish, begin + 1)  # An instant needs a length in order to overlap.
    overlap_ns = intervals.overlap(begin, finish, spans["start"].to_numpy(), spans["end"].to_numpy())
    return pd.Series(overlap_ns > 0, index=start.index)


def renumbered(ids: pd.Series, keep: pd.Series) -> pd.Series:
    """Return these row numbers as they are once only the rows in `keep` remain, and NA for the others."""
    kept_so_far = keep.astype(INTEGER).cumsum()
    new_numbers = (kept_so_far - 1).where(keep)
    return pd.Series(new_numbers.array.take(ancestry.positions(ids), allow_fill=True), index=ids.index)
