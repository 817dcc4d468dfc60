"""Who arrives last at collectives.

All members of a collective finish together, so the one with the shortest duration arrived last. No two clocks are
ever compared.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers, distinct_rows


def is_point_to_point(collectives: pd.DataFrame) -> pd.Series:
    """Tell for each collective whether it is a send, a receive or both."""
    types = collectives["type"].dropna().unique()
    sends_and_receives = [name for name in types if "send" in name or "rec" in name]
    return collectives["type"].isin(sends_and_receives)


def directions(collectives: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Tell for each collective whether it only sends, and whether it only receives."""
    return collectives["type"].isin(["send"]), collectives["type"].isin(["recv", "receive"])


def peers_of(calls: pd.DataFrame) -> pd.Series:
    """Return the other end of each send or receive: its `peer_rank`, or the other member of a group of two."""
    sends, receives = directions(calls)
    is_unknown = (sends | receives) & calls["peer_rank"].isna()
    if not is_unknown.any():
        return calls["peer_rank"]
    rank = calls.loc[is_unknown, "rank"]
    members = rank.groupby(calls.loc[is_unknown, "group"].fillna(""))
    other = members.transform("min") + members.transform("max") - rank
    return calls["peer_rank"].fillna(other[members.transform("nunique") == 2])


def arrivals(collectives: pd.DataFrame, stages: pd.Series) -> pd.DataFrame:
    """Return the collectives that several ranks of one stage share, with four more columns.

    `late_us` is how long after the first quarter of the members this one arrived, `last` whether it was the last, and
    `transfer_us` how long the collective took from then on. `meeting` is a number that its members share. Stages have
    their own loads, so each is judged apart. `stages` gives the stage of each rank.
    """
    rows = collectives[~is_point_to_point(collectives) & collectives["duration_us"].notna()]
    instance, is_paired = _pair_across_ranks(rows, stages)
    members = np.bincount(instance)
    durations = rows["duration_us"].to_numpy()

    # Sorted by instance and then by duration, each instance runs from its last arrival to its first.
    ordered = durations[np.lexsort((durations, instance))]
    last_arrival = np.cumsum(members) - members
    first_arrival = last_arrival + members - 1
    end_of_first_quarter = first_arrival - (members - 1) // 4
    transfer_us = ordered[last_arrival][instance]
    early_duration_us = ordered[end_of_first_quarter][instance]

    late_us = np.maximum(early_duration_us - durations, 0)
    is_last = (durations == transfer_us) & (late_us > 0)
    rows = rows.assign(late_us=late_us, last=is_last, transfer_us=transfer_us, meeting=instance)
    return rows[is_paired & (members[instance] > 1)]


def _pair_across_ranks(rows: pd.DataFrame, stages: pd.Series) -> tuple[Integers, np.ndarray]:
    """Return for each row a number that the members of one collective share, and whether that pairing holds.

    GPU kernels repeat their names, and pair by their order. That holds only if all members ran as many.
    """
    namesakes, _ = distinct_rows([rows["rank"].map(stages), rows["step"], rows["group"], rows["name"]])
    on_each_rank = rows["rank"].groupby([namesakes, rows["rank"]])
    counts = on_each_rank.transform("size").groupby(namesakes)
    all_ran_as_many = (counts.transform("min") == counts.transform("max")).to_numpy(bool)
    instance, _ = distinct_rows([pd.Series(namesakes), on_each_rank.cumcount()])
    return instance, all_ran_as_many
