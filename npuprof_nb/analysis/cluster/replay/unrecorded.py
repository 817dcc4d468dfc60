"""Idle time that is a wait for another rank, in a barrier or a collective that left no kernel.

Ranks leave such a wait together, whenever they entered it. So of the ranks whose pauses end at once, at the same point
of the program, all but the last to arrive were waiting.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Flags, Integers, Reals, distinct_rows

# A pause or a wait of less than this share of the step is left as it is.
_LEAST_SHARE = 0.005
# So is one with less than this share of the idle time around it. Among many gaps, some end together by chance.
_OUTSTANDING_SHARE = 0.75
# Two pauses end at once if they do so within this share of the longer.
_TOGETHER_SHARE = 0.02


def unrecorded_waits_us(calls: pd.DataFrame, idle_us: Reals) -> Reals:
    """Return how much of the pause before each call is a wait. It must be one in most steps that have that pause.

    The calls have their `position` in the step, and `common_origin_us`, the step's start on their `clock`. `idle_us`
    is all the idle time before each.
    """
    pause_us = calls["pause_us"].to_numpy()
    step_us = calls.loc[calls["is_end"], "end_us"].median()
    is_long = (pause_us >= _LEAST_SHARE * step_us) & (pause_us >= _OUTSTANDING_SHARE * idle_us)
    if not is_long.any():
        return np.zeros(len(calls))
    # Stages run different programs, and are at the same point only after their last send or receive.
    transfers_to_come = calls["is_transfer"][::-1].groupby([calls["rank"], calls["step"]]).cumsum()[::-1]
    has_drained = (transfers_to_come == 0) & calls["is_transfer"].any()
    point, _ = distinct_rows([calls["clock"], calls["step"], calls["stage"], calls["position"]])
    drained_point, _ = distinct_rows([calls["clock"], calls["step"]])
    shortest_us = np.minimum(
        _shortest_alongside(calls, point, np.ones(len(calls), bool), is_long),
        _shortest_alongside(calls, drained_point, has_drained.to_numpy(), is_long),
    )
    wait_us = pause_us - shortest_us
    is_wait = pd.Series(wait_us >= _LEAST_SHARE * step_us, dtype="float64").where(is_long)
    is_usual = is_wait.groupby([calls["rank"], calls["position"]]).transform("mean") > 0.5
    # A rank that waits is taken to need no longer a pause of its own than any of its peers.
    own_us = np.minimum(shortest_us, calls["pause_us"].groupby(point).transform("min").to_numpy())
    return np.where(is_usual & is_long, np.clip(pause_us - own_us, 0, idle_us), 0)


def _shortest_alongside(calls: pd.DataFrame, point: Integers, is_compared: Flags, is_long: Flags) -> Reals:
    """Return for each long pause the shortest at its `point` that ends with it, or whose call begins with its own.

    A rank that goes from one wait into the next shows no end of the first, so a long pause's start counts as one.
    """
    pause_us = calls["pause_us"].to_numpy()
    origin_us = calls["common_origin_us"].to_numpy()
    resumed_us = origin_us + calls["pause_end_us"].to_numpy()
    called_us = origin_us + calls["start_us"].to_numpy()
    shortest_us = pause_us.copy()
    rows, asked = np.flatnonzero(is_compared), np.flatnonzero(is_compared & is_long)
    if not len(asked):
        return shortest_us
    margin_us = _TOGETHER_SHARE * pause_us[asked]
    # Each point has its own stretch of one axis.
    base_us = point * 2 * (np.ptp(np.concatenate([origin_us, called_us])) + 1)
    resumed_us, called_us = resumed_us + base_us, called_us + base_us
    shortest_us[asked] = np.minimum.reduce(
        [
            _least_near(resumed_us[rows], pause_us[rows], resumed_us[asked], margin_us),
            _least_near(called_us[rows], pause_us[rows], called_us[asked], margin_us),
            _least_near((resumed_us - pause_us)[asked], np.zeros(len(asked)), resumed_us[asked], margin_us),
        ]
    )
    return shortest_us


def _least_near(times: Reals, values: Reals, around: Reals, margin: Reals) -> Reals:
    """Return for each of `around` the least value whose time is within its margin, or infinity."""
    order = np.argsort(times)
    first = np.searchsorted(times[order], around - margin, "left")
    stop = np.searchsorted(times[order], around + margin, "right")
    by_first = np.argsort(first)
    bounds = np.column_stack([first, stop])[by_first].ravel()
    least = np.empty(len(around))
    least[by_first] = np.minimum.reduceat(np.append(values[order], np.inf), bounds)[::2]
    return np.where(stop > first, least, np.inf)
