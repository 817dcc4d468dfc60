"""The pipeline stages of a job, worked out from who sends to whom."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import directions, is_point_to_point, peers_of
from npuprof_nb.analysis.cluster.replay.clocks import connected
from npuprof_nb.model.columns import distinct_rows

# A collective of this size carries gradients or weights, and not a loss or a norm.
_BULK_BYTES = 1e6


def traced_stages(calls: pd.DataFrame, size: int) -> dict[int, int]:
    """Return the stage of every rank that made `calls`, or nothing unless they show one kind of pipeline.

    `calls` have a rank, step, type, group, peer_rank, size_bytes and end_us. `size` is the job's number of ranks.
    """
    transfers = calls[is_point_to_point(calls)]
    ranks = set(calls["rank"].unique().tolist())
    if transfers.empty or transfers["rank"].nunique() < len(ranks):
        return {}
    is_whole = len(ranks) == size
    peer = peers_of(transfers) if is_whole else transfers["peer_rank"]
    sends, receives = directions(transfers)
    if ((sends | receives) & peer.notna()).all():
        pipelines = _by_first_transfers(transfers.assign(peer_rank=peer, sends=sends), ranks)
    elif is_whole and transfers["group"].notna().all():
        pipelines = _by_groups(transfers, size)
    else:
        return {}
    if len({len(pipeline) for pipeline in pipelines}) != 1 or len(pipelines[0]) < 2:
        return {}
    stages = {rank: stage for pipeline in pipelines for stage, rank in enumerate(pipeline)}
    if not ranks <= stages.keys() or not _joins_neighbours(transfers["rank"], peer, stages):
        return {}
    if _share_weights(calls, stages, pipelines):
        return {}
    return stages


def _by_first_transfers(transfers: pd.DataFrame, ranks: Collection[int]) -> list[list[int]]:
    """Return the pipelines. The first stage begins with a send, and any other receives from the one before."""
    firsts = transfers.sort_values(["step", "end_us"], kind="stable").drop_duplicates(["rank", "sends"])
    previous, following = {}, {}
    for first in firsts.drop_duplicates("rank").query("not sends").itertuples():
        previous[first.rank] = first.peer_rank
    for send in firsts.query("sends").itertuples():
        if send.peer_rank not in ranks and previous.get(send.rank) != send.peer_rank:
            previous[send.peer_rank] = send.rank
    for rank, before in previous.items():
        following[int(before)] = int(rank)
    pipelines = [[rank] for rank in sorted({*ranks, *following} - previous.keys())]
    for pipeline in pipelines:
        while pipeline[-1] in following:
            pipeline.append(following[pipeline[-1]])
    # Stages before an absent first one cannot be ruled out.
    return pipelines if any(pipeline[0] in ranks for pipeline in pipelines) else []


def _by_groups(transfers: pd.DataFrame, size: int) -> list[list[int]]:
    """Return the ranks that the groups of sends and receives join. Within a group, PyTorch orders them by rank."""
    members = transfers[["rank", "group"]].drop_duplicates()
    if members["rank"].max() >= size:
        return []
    lowest = connected(members["rank"].to_numpy("int64"), distinct_rows([members["group"]])[0], size)
    return pd.Series(np.arange(size)).groupby(lowest).agg(list).tolist()


def _joins_neighbours(rank: pd.Series, peer: pd.Series, stages: dict[int, int]) -> bool:
    """Tell whether all known transfers are between stages that follow each other, or between the last and the first."""
    apart = (rank.map(stages).astype("float64") - peer.map(stages).astype("float64")).abs()
    return bool(apart.dropna().isin([1, max(stages.values())]).all())


def _share_weights(collectives: pd.DataFrame, stages: dict[int, int], pipelines: list[list[int]]) -> bool:
    """Tell whether the supposed stages reduce gradients together, as ranks do that pass a sequence round a ring.

    Within one pipeline, stages do all-reduce the gradients of tied embeddings.
    """
    is_scattered = collectives["type"].isin(["reducescatter"])
    is_bulk = collectives["type"].isin(["allreduce"]) & (collectives["size_bytes"] >= _BULK_BYTES).fillna(False)
    members = collectives[["group", "rank"]].assign(is_scattered=is_scattered)[is_scattered | is_bulk].drop_duplicates()
    pipeline_of_rank = {rank: pipeline[0] for pipeline in pipelines for rank in pipeline}
    groups = members.assign(stage=members["rank"].map(stages), pipeline=members["rank"].map(pipeline_of_rank))
    spans = groups.groupby("group").agg({"stage": "nunique", "pipeline": "nunique", "is_scattered": "any"})
    return bool(((spans["stage"] > 1) & (spans["is_scattered"] | (spans["pipeline"] > 1))).any())
