"""Which calls of different ranks are one meeting: a collective, or a send and its receive."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import directions, is_point_to_point, peers_of
from npuprof_nb.model.columns import Integers, Reals, distinct_rows

NO_MEETING = -1
# A layout of the pipelines is wrong if it leaves this much more of the transfers without another end.
_LONE_SHARE = 0.05


def paired_by_order(calls: pd.DataFrame, sees_all_members: bool) -> pd.DataFrame:
    """Return the calls, which have a `rank` and a `stage`, with what their order in each step tells.

    `channel` numbers the groups, and `meeting` is shared by the calls of one. It is `NO_MEETING` for the end of a step,
    and for a transfer whose other end is unknown. `is_odd` marks a meeting that some of its members lack.
    `sees_all_members` tells whether the ranks that are seen to use a pipeline's group are all that it has.
    """
    is_call = ~calls["is_end"]
    is_transfer = is_point_to_point(calls)
    sends, receives = directions(calls)
    peer = peers_of(calls) if sees_all_members else calls["peer_rank"]
    is_addressed = (sends | receives) & peer.notna()
    # A collective whose group is not recorded is taken to be of the whole stage.
    stage = calls["stage"].where(calls["group"].isna() & ~is_transfer)
    channel, _ = distinct_rows([calls["group"], stage, is_transfer, is_addressed, is_call])
    members = calls["rank"].groupby(channel).transform("nunique")
    members = members.mask(is_addressed, 1 + peer.isin(calls["rank"].unique()).astype("int64"))

    rank = calls["rank"].astype("Int64")
    series, _ = distinct_rows(
        [
            calls["step"],
            pd.Series(np.where(is_addressed, -1, channel)),
            calls["name"].where(~is_transfer),
            rank.where(sends, peer).where(is_addressed),
            peer.where(sends, rank).where(is_addressed),
        ]
    )
    turn = calls.groupby([series, calls["rank"]]).cumcount()
    meeting, _ = distinct_rows([pd.Series(series), turn])
    is_odd = is_call & (np.bincount(meeting)[meeting] != members)

    is_unaddressed = is_transfer & ~is_addressed
    is_out_of_step = (is_odd | sends | receives).groupby(series).transform("any") | (not sees_all_members)
    if is_unaddressed.any():  # A group with several ranks of a stage holds several pipelines, which do not meet.
        stages = calls["stage"].groupby(channel).transform("nunique")
        is_out_of_step |= (stages > 1) & (members > stages)
    is_unpaired = is_unaddressed & is_out_of_step
    return calls.assign(
        channel=channel,
        meeting=np.where(is_call & ~is_unpaired, meeting, NO_MEETING),
        is_odd=is_odd & ~is_unpaired,
        is_transfer=is_transfer,
        sends=sends & is_addressed,
        receives=receives & is_addressed,
    )


def paired_by_time(calls: pd.DataFrame, start_us: Reals, end_us: Reals, clock: Integers) -> Integers:
    """Return a meeting for each call, in which the unpaired transfers of one group meet if they end together.

    The times are on the `clock` of each call, and only those on one clock are compared. Where a group holds several
    pipelines, the lowest ranks of all stages are taken to make one, and so on, unless the ends contradict that.
    """
    meeting = calls["meeting"].to_numpy(copy=True)
    unpaired = np.flatnonzero((meeting == NO_MEETING) & ~calls["is_end"].to_numpy())
    if not len(unpaired):
        return meeting
    transfers = calls[["step", "channel", "stage", "rank"]].take(unpaired).reset_index(drop=True)
    transfers = transfers.assign(clock=clock[unpaired], start_us=start_us[unpaired], end_us=end_us[unpaired])
    pipeline = transfers.groupby(["channel", "stage"])["rank"].rank("dense")
    found = _ending_together(transfers.assign(pipeline=0))
    if pipeline.max() > 1:
        within_pipelines = _ending_together(transfers.assign(pipeline=pipeline))
        if _lone_share(within_pipelines) <= _lone_share(found) + _LONE_SHARE:
            found = within_pipelines
    meeting[unpaired] = meeting.max() + 1 + found
    return meeting


def _ending_together(transfers: pd.DataFrame) -> Integers:
    """Return a number that the transfers of one step, channel, clock and pipeline share if they end together."""
    series, _ = distinct_rows(transfers[column] for column in ("step", "channel", "clock", "pipeline"))
    order = np.lexsort((transfers["end_us"].to_numpy(), series))
    end_us = transfers["end_us"].to_numpy()[order]
    length_us = end_us - transfers["start_us"].to_numpy()[order]
    gap_us = np.diff(end_us, prepend=-np.inf)
    is_apart = (gap_us >= np.minimum(length_us, np.roll(length_us, 1))) | (np.diff(series[order], prepend=-1) != 0)
    # Long waits reach from one pair to the next. The shortest call shows how long a transfer itself takes.
    chains = pd.Series(length_us).groupby(np.cumsum(is_apart))
    is_between_pairs = (chains.cumcount() % 2 == 0) & (chains.transform("size") % 2 == 0)
    is_apart |= (is_between_pairs & (gap_us >= chains.transform("min"))).to_numpy()
    cluster = pd.Series(np.cumsum(is_apart)[np.argsort(order)])
    # A rank's calls that follow each other at once belong to different meetings.
    return distinct_rows([cluster, transfers.groupby([cluster, "rank"]).cumcount()])[0]


def _lone_share(meeting: Integers) -> float:
    return float((np.bincount(meeting)[meeting] == 1).mean())
