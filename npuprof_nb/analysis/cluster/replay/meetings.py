"""Which calls of different ranks are one meeting: a collective, or a send and its receive."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import directions, is_point_to_point, peers_of
from npuprof_nb.analysis.cluster.replay.calls import Reals
from npuprof_nb.model.columns import Integers, distinct_rows

NO_MEETING = -1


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

    The times are on the `clock` of each call, and only those on one clock are compared.
    """
    meeting = calls["meeting"].to_numpy(copy=True)
    unpaired = np.flatnonzero((meeting == NO_MEETING) & ~calls["is_end"].to_numpy())
    if not len(unpaired):
        return meeting
    series, _ = distinct_rows([calls["step"], calls["channel"], pd.Series(clock)])
    unpaired = unpaired[np.lexsort((end_us[unpaired], series[unpaired]))]
    length_us = (end_us - start_us)[unpaired]
    ends_together = np.diff(end_us[unpaired]) < np.minimum(length_us[1:], length_us[:-1])
    ends_together &= np.diff(series[unpaired]) == 0
    cluster = np.cumsum(np.append(True, ~ends_together))
    # A rank's calls that follow each other at once belong to different meetings.
    turn = pd.Series(unpaired).groupby([cluster, calls["rank"].to_numpy()[unpaired]]).rank()
    meeting[unpaired] = meeting.max() + 1 + distinct_rows([pd.Series(cluster), turn])[0]
    return meeting
