"""The operators table, for formats that have only events."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT, Integers
from npuprof_nb.model.timelines import INCLUSIVE


def derive_operators(
    events: pd.DataFrame, kernels: pd.DataFrame | None, launches: pd.DataFrame | None
) -> pd.DataFrame | None:
    """Return one row for each call of an operator or a user's range, as in operator_details.csv."""
    if not (events["kind"] == "operator").any():
        return None
    listed = events["kind"].isin(["operator", "range"])
    nearest_listed = ancestry.nearest(events, listed)
    parent = np.where(listed, nearest_listed[ancestry.positions(events["parent"])], -1)
    total_us = events["duration_us"].to_numpy()
    self_us = total_us - _sum_by_event(parent, total_us, len(events))
    table = events[["name", "input_shapes"]].assign(host_total_us=total_us, host_self_us=self_us.clip(min=0).round(3))
    # Where operators stand in for kernels, there is no device time.
    if kernels is not None and launches is not None and INCLUSIVE not in kernels:
        launcher = nearest_listed[ancestry.positions(launches["event"])]
        kernel_us = kernels["duration_us"].to_numpy()[ancestry.positions(launches["kernel"])]
        launched_us = _sum_by_event(launcher, kernel_us, len(events))
        table = table.assign(device_self_us=launched_us, device_total_us=ancestry.with_descendants(parent, launched_us))
    return table[listed].assign(call_stack=_call_stacks(events, listed))


def _sum_by_event(event: Integers, amounts: npt.NDArray[np.float64], event_count: int) -> npt.NDArray[np.float64]:
    """Return the sum of the amounts that belong to each event. Those of the event -1 are left out."""
    has_event = event >= 0
    return np.bincount(event[has_event], amounts[has_event], event_count).astype("float64", copy=False)


def _call_stacks(events: pd.DataFrame, rows: pd.Series) -> pd.Series:
    """Return the recorded stacks of these rows, or else the Python calls around each, innermost first."""
    if events["call_stack"].notna().any():
        return events.loc[rows, "call_stack"].astype(TEXT)
    codes, chains = ancestry.chains(events, events["kind"] == "python", events["name"])
    used, text_of_row = np.unique(codes[rows.to_numpy(bool)], return_inverse=True)
    texts = pd.array(["\n".join(reversed(chains[code])) or None for code in used], dtype=TEXT)
    return pd.Series(texts.take(text_of_row), index=events.index[rows])
