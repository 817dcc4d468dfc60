"""Tables narrowed to some steps or one device."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry, intervals
from npuprof_nb.model.columns import INTEGER

_EARLIEST, _LATEST = 0, np.iinfo("int64").max // 2


def rows_of(table: pd.DataFrame, steps: list[int] | None, device: int | None) -> pd.Series:
    """Which rows belong, as far as the table has steps and devices. A row that names no device belongs to any."""
    keep = pd.Series(True, index=table.index)
    if steps is not None and "step" in table:
        keep &= table["step"].isin(steps)
    if device is not None and "device" in table:
        keep &= table["device"].isin([device]) | table["device"].isna()
    return keep


def step_spans(steps: list[int], events: pd.DataFrame | None, kernels: pd.DataFrame | None) -> pd.DataFrame:
    """When the steps ran on the host, or else on the device: start and end, sorted and disjoint."""
    spans = pd.DataFrame(columns=["start", "end"], dtype="int64")
    if events is not None:
        marked = events[events["name"].isin([f"ProfilerStep#{step}" for step in steps])]
        spans = pd.DataFrame({"start": marked["start_ns"], "end": end_ns(marked)})
    if spans.empty and kernels is not None:
        timed = kernels[kernels["step"].isin(steps) & kernels["start_ns"].notna()]
        spans = timed.assign(end=end_ns(timed)).groupby("step").agg(start=("start_ns", "min"), end=("end", "max"))
    spans = spans.sort_values("start").astype("int64")
    start, end = intervals.disjoint(spans["start"].to_numpy(), spans["end"].to_numpy())
    return pd.DataFrame({"start": start, "end": end})


def end_ns(table: pd.DataFrame) -> pd.Series:
    return table["start_ns"] + (table["duration_us"] * 1000).round().astype(INTEGER)


def touches(spans: pd.DataFrame, start: pd.Series, end: pd.Series) -> pd.Series:
    """Whether each interval or instant lies at least partly within the spans. NA means an open end."""
    begin = start.to_numpy("int64", na_value=_EARLIEST)
    finish = np.maximum(end.to_numpy("int64", na_value=_LATEST), begin + 1)
    return pd.Series(
        intervals.overlap(begin, finish, spans["start"].to_numpy(), spans["end"].to_numpy()) > 0, index=start.index
    )


def renumbered(ids: pd.Series, keep: pd.Series) -> pd.Series:
    """Row numbers as they are once only the rows in `keep` remain, and NA for the others."""
    numbers = (keep.astype(INTEGER).cumsum() - 1).where(keep)
    return pd.Series(numbers.array.take(ancestry.positions(ids), allow_fill=True), index=ids.index)
