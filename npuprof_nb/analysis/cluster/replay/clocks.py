"""One clock for all ranks. They leave a collective together, which tells how far apart their own clocks are."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers, Reals


def connected(member: Integers, meeting: Integers, count: int) -> Integers:
    """Return for each of `count` members the lowest that it is joined to through meetings, which may be itself."""
    lowest = np.arange(count)
    while True:
        lowest_met = np.full(meeting.max(initial=0) + 1, count)
        np.minimum.at(lowest_met, meeting, lowest[member])
        lower = lowest.copy()
        np.minimum.at(lower, member, lowest_met[meeting])
        if (lower == lowest).all():
            return lowest
        lowest = lower[lower]


def clock_shifts(clock: Integers, meeting: Integers, end_us: Reals, count: int) -> tuple[Reals, Integers]:
    """Return what to add to each of `count` clocks so that meetings end together, and the clock that it then shows.

    The arrays have an entry for each member of each meeting.
    """
    leader = connected(clock, meeting, count)
    shift_us = np.where(leader == np.arange(count), 0.0, np.nan)
    while np.isnan(shift_us).any():
        is_set = ~np.isnan(shift_us[clock])
        common_end_us = np.full(meeting.max() + 1, np.nan)
        common_end_us[meeting[is_set]] = (end_us + shift_us[clock])[is_set]
        behind_us = common_end_us[meeting] - end_us
        can_be_set = ~is_set & ~np.isnan(behind_us)
        medians = pd.Series(behind_us[can_be_set]).groupby(clock[can_be_set]).median()
        shift_us[medians.index] = medians.to_numpy()
    return shift_us, leader
