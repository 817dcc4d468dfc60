"""What to show first of a watched run, where there is no room for all of its incidents or ranks."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.watch.incidents import SLOW_RANK, SPIKE, STALL

# The scale of a heat map spans at least this factor, so that noise stays pale.
_LEAST_RANGE = 1.3
# This share of a heat map's columns may lie beyond either end of its scale.
_BEYOND_THE_SCALE = 0.1


def most_pressing_first(incidents: pd.DataFrame) -> pd.DataFrame:
    """Return the incidents with a present stall first, then the others that go on, then the rest, each by its cost."""
    keyed = incidents.assign(is_stuck=incidents["ongoing"] & (incidents["kind"] == STALL))
    return keyed.sort_values(["is_stuck", "ongoing", "lost_us"], ascending=False)[incidents.columns]


def lost_in_pauses_us(incidents: pd.DataFrame) -> float:
    """Return the time lost in all spikes and stalls, no two of which share a step."""
    return float(incidents.loc[incidents["kind"].isin([SPIKE, STALL]), "lost_us"].sum())


def new_incidents(incidents: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Return the incidents that an earlier reading lacked. One whose ends have only moved is not new."""
    unmatched = list(earlier.itertuples())
    is_new = []
    for incident in incidents.itertuples():
        same = [
            position
            for position, other in enumerate(unmatched)
            if other.kind == incident.kind
            and other.step <= incident.last_step
            and incident.step <= other.last_step
            and (incident.kind != SLOW_RANK or other.rank == incident.rank)
        ]
        is_new.append(not same)
        if same:
            del unmatched[same[0]]
    return incidents[np.array(is_new, bool)]


def blamed_ranks(incidents: pd.DataFrame) -> list[int]:
    """Return the ranks that were found to be slow, the most pressing first."""
    slow = most_pressing_first(incidents[incidents["kind"] == SLOW_RANK])
    return slow["rank"].drop_duplicates().tolist()


def slowest_ranks(heat: pd.DataFrame, most: int, blamed: list[int]) -> pd.DataFrame:
    """Return at most this many rows of a heat map, in order: those of the `blamed` ranks, and then the slowest."""
    by_time = heat.mean(axis=1).sort_values(ascending=False, kind="stable").index
    chosen = list(dict.fromkeys([*blamed, *by_time]))[:most]
    return heat[heat.index.isin(chosen)]


def pooled_ranks(heat: pd.DataFrame, most: int) -> tuple[pd.DataFrame, int]:
    """Return a heat map in at most this many rows, and the ranks to a row. A cell has the longest of their times."""
    per_row = max(-(-len(heat) // most), 1)
    firsts = np.arange(0, len(heat), per_row)
    return pd.DataFrame(np.fmax.reduceat(heat.to_numpy(), firsts), heat.index[firsts], heat.columns), per_row


def heat_scale(heat: pd.DataFrame) -> tuple[float, float]:
    """Return the times that a heat map shows as palest and as darkest: a healthy rank's, and the slowest rank's."""
    low = max(float(heat.median().quantile(_BEYOND_THE_SCALE)), 1e-3)
    high = float(heat.max().quantile(1 - _BEYOND_THE_SCALE))
    return low, max(high, _LEAST_RANGE * low)


def lasting_peak_us(bins: pd.DataFrame, warm_up_steps: int) -> float:
    """Return the longest step time that lasts for several bins after the warm-up, which a lone spike does not."""
    times = bins["step_us"].dropna()
    settled = times[bins["step"] >= warm_up_steps]
    if len(settled):
        times = settled
    return float(times.rolling(min(len(times), 5)).quantile(0.5, interpolation="lower").max())
