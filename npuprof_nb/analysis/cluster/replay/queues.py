"""Calls that began only when the one before them on their stream had ended, and when they were issued.

A rank that is early issues its overlapped collectives long before they can begin. Its kernels do not show when, but
those of the peer on which each began earliest do.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.replay.calls import INSTANT_US, SLIGHT_SHARE
from npuprof_nb.model.columns import Integers, distinct_rows

NO_ROW = -1
# A call was queued behind the one before if it begins within this share of that one's length after its end.
_QUEUED_SHARE = 0.05


def in_order_of_issue(calls: pd.DataFrame) -> pd.DataFrame:
    """Return a program's calls in the order in which they were issued, with the work that was done by then.

    `behind` is the row of the call that must end before each begins, or `NO_ROW`. `is_queued` tells whether it waited
    for that one, which ran beside the computing, and `lag_us` is then the time between the two.
    """
    lane, _ = distinct_rows([calls["lap"], calls["channel"], calls["stream"]])
    calls = calls.assign(**_queues(calls, lane))
    if not calls["is_queued"].any():
        return calls
    same = _same_on_peers(calls)
    order = _order_of_issue(calls, same, lane)
    behind = calls["behind"].to_numpy()[order]
    position = calls["position"].to_numpy()
    calls = calls.take(order).reset_index(drop=True)
    calls = calls.assign(position=position, behind=np.where(behind == NO_ROW, NO_ROW, np.argsort(order)[behind]))
    return calls.assign(**_work_at_issue(calls, same[order]))


def _queues(calls: pd.DataFrame, lane: Integers) -> dict[str, np.ndarray]:
    """Return the columns behind, lag_us and is_queued."""
    start_us, end_us = calls["start_us"].to_numpy(), calls["end_us"].to_numpy()
    order = np.argsort(lane, kind="stable")
    previous = np.roll(order, 1)
    gap_us = start_us[order] - end_us[previous]
    margin_us = _QUEUED_SHARE * (end_us - start_us)[previous]
    slight_us = np.minimum(margin_us, SLIGHT_SHARE * (end_us - start_us)[order])
    is_behind = (lane[order] == lane[previous]) & (gap_us >= -slight_us) & ~calls["is_transfer"].to_numpy()[order]
    is_at_once = is_behind & (gap_us <= margin_us)
    has_overlapped = pd.Series(calls["overlaps"].to_numpy()[order]).groupby(np.cumsum(~is_at_once)).cumsum() > 0
    is_queued = is_at_once & np.roll(has_overlapped.to_numpy(), 1)
    in_rows = np.argsort(order)
    return {
        "behind": np.where(is_behind, previous, NO_ROW)[in_rows],
        "lag_us": np.where(is_queued, np.maximum(gap_us, 0), 0)[in_rows],
        "is_queued": is_queued[in_rows],
    }


def _same_on_peers(calls: pd.DataFrame) -> Integers:
    """Return a number that a call shares with those that its peers make at the same place in their programs.

    Peers have groups of their own, which they first use in the same order.
    """
    in_group = calls.groupby(["lap", "channel"])["position"]
    role = in_group.transform("min").groupby(calls["lap"]).rank("dense")
    return distinct_rows([calls["stage"], calls["step"], role, in_group.transform("size"), in_group.cumcount()])[0]


def _order_of_issue(calls: pd.DataFrame, same: Integers, lane: Integers) -> Integers:
    """Return the rows with each queued call moved before those calls that it precedes on any peer."""
    is_fixed = ~calls["is_queued"].groupby(same).transform("any")
    fixed_before = is_fixed.groupby(calls["lap"]).cumsum() - is_fixed
    earliest = fixed_before.groupby(same).transform("min")
    slot = earliest.where(calls["is_queued"], fixed_before).groupby(lane).cummax()
    return np.lexsort((is_fixed, slot, calls["lap"]))


def _work_at_issue(calls: pd.DataFrame, same: Integers) -> dict[str, pd.Series]:
    """Return computed_us and idled_us, in which each queued call is as early in the computing as on any peer."""
    computed_us, idled_us, is_queued = calls["computed_us"], calls["idled_us"], calls["is_queued"]
    total_us = computed_us.groupby(calls["lap"]).transform("last").clip(lower=INSTANT_US)
    earliest_us = total_us * (computed_us / total_us).groupby(same).transform("min")
    # It lies between two calls that were not queued, since a step neither begins nor ends with a queued one.
    known = calls[["computed_us", "idled_us"]].mask(is_queued)
    before, after = known.ffill(), known.bfill()
    issued_us = earliest_us.clip(before["computed_us"], after["computed_us"])
    share = (issued_us - before["computed_us"]) / (after - before)["computed_us"].clip(lower=INSTANT_US)
    issued_idled_us = (before["idled_us"] + share * (after - before)["idled_us"]).clip(upper=idled_us)
    issued = {"computed_us": issued_us, "idled_us": issued_idled_us}
    return {name: times_us.groupby(calls["lap"]).cummax() for name, times_us in issued.items()}
