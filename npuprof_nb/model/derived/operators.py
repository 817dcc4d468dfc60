"""The operators table, for formats that have only events."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.timelines import INCLUSIVE


def derive_operators(
    events: pd.DataFrame, kernels: pd.DataFrame | None, launches: pd.DataFrame | None
) -> pd.DataFrame | None:
    """One row for each call of an operator or a user's range, as in operator_details.csv."""
    if not (events["kind"] == "operator").any():
        return None
    listed = events["kind"].isin(["operator", "range"])
    owner = ancestry.nearest(events, listed)
    parent = np.where(listed, owner[ancestry.positions(events["parent"])], -1)
    total = events["duration_us"].to_numpy()
    in_children = np.bincount(parent[parent >= 0], total[parent >= 0], len(events))
    table = events[["name", "input_shapes"]].assign(
        host_total_us=total, host_self_us=(total - in_children).clip(min=0).round(3)
    )
    # Where operators stand in for kernels, there is no device time.
    if kernels is not None and launches is not None and INCLUSIVE not in kernels:
        launcher = owner[ancestry.positions(launches["event"])]
        lengths = kernels["duration_us"].to_numpy()[ancestry.positions(launches["kernel"])]
        own = np.bincount(launcher[launcher >= 0], lengths[launcher >= 0], len(events)).astype("float64")
        table = table.assign(device_self_us=own, device_total_us=ancestry.with_descendants(parent, own))
    return table[listed].assign(call_stack=_call_stacks(events, listed))


def _call_stacks(events: pd.DataFrame, rows: pd.Series) -> pd.Series:
    """The recorded stacks, or else the Python calls around each event."""
    if events["call_stack"].notna().any():
        return events.loc[rows, "call_stack"].astype(TEXT)
    codes, chains = ancestry.chains(events, events["kind"] == "python", events["name"])
    used, which = np.unique(codes[rows.to_numpy(bool)], return_inverse=True)
    texts = pd.array(["\n".join(reversed(chains[code])) or None for code in used], dtype=TEXT)
    return pd.Series(texts.take(which), index=events.index[rows])
