"""How far apart the ranks' clocks are, judged by the collectives that they leave together."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.cluster.job import Job, with_job_steps
from npuprof_nb.analysis.cluster.replay.clocks import clock_shifts
from npuprof_nb.model.columns import distinct_rows
from npuprof_nb.model.timelines import end_ns


def shared_clock(job: Job) -> pd.DataFrame:
    """Return a row for each rank that loaded, under its number.

    leader
        The lowest rank that it is joined to through collectives, which may be itself.
    shift_ns
        What to add to its instants, for those on the leader's clock.
    error_ns
        How far from the other members its median collective then ends, or NaN if it shares none.
    is_assumed
        Whether nothing but their order in the whole capture pairs its collectives with the others'.
    """
    ranks = job.loaded.index.to_numpy("int64")
    met = _meetings(job)
    clock = pd.Index(ranks).get_indexer(met["rank"])
    meeting, ends = met["meeting"].to_numpy(), end_ns(met)
    # An instant has more digits than a float holds, so each rank's are counted from its first.
    first_ns = pd.Series(ends).groupby(clock).min().reindex(range(len(ranks)), fill_value=0).to_numpy("int64")
    end_us = (ends - first_ns[clock]) / 1000
    shift_us, leader = clock_shifts(clock, meeting, end_us, len(ranks))
    aligned_us = pd.Series(end_us + shift_us[clock])
    by_meeting = aligned_us.groupby(meeting)
    others_us = (by_meeting.transform("sum") - aligned_us) / (by_meeting.transform("size") - 1)
    error_us = (aligned_us - others_us).abs().groupby(clock).median().reindex(range(len(ranks)))
    columns = {
        "leader": ranks[leader],
        "shift_ns": np.rint(1000 * shift_us).astype("int64") + first_ns[leader] - first_ns,
        "error_ns": 1000 * error_us.to_numpy(),
        "is_assumed": met["is_assumed"]
        .groupby(clock)
        .all()
        .reindex(range(len(ranks)), fill_value=False)
        .to_numpy(bool),
    }
    return pd.DataFrame(columns, index=ranks)


def _meetings(job: Job) -> pd.DataFrame:
    """Return the collectives that can be paired across ranks, with a number that their members share.

    Namesakes pair by their order within a step, if all members ran as many. Without a recorded group they are taken
    to be of one pipeline stage. Sends and receives count only in a group of two.
    """
    rows = job.collectives.dropna(subset=["start_ns", "duration_us"])
    rows = rows[rows["rank"].isin(job.loaded.index) & ~rows["rank"].isin(job.unmatched_ranks)]
    rows = with_job_steps(rows, job.step_shifts).sort_values("start_ns", kind="stable", ignore_index=True)
    is_transfer = is_point_to_point(rows)
    stage = rows["rank"].map(job.loaded["pipeline_stage"]).where(rows["group"].isna())
    series, _ = distinct_rows([rows["step"], rows["group"], stage, rows["name"].mask(is_transfer)])
    on_each_rank = rows["rank"].groupby([series, rows["rank"]])
    counts = on_each_rank.transform("size").groupby(series)
    members = rows["rank"].groupby(series).transform("nunique")
    is_paired = (counts.transform("min") == counts.transform("max")) & (members > 1)
    is_paired &= ~is_transfer | (rows["group"].notna() & (members == 2))
    meeting, _ = distinct_rows([pd.Series(series), on_each_rank.cumcount()])
    is_assumed = rows["step"].isna() & (on_each_rank.transform("size") > 1)
    return rows.assign(meeting=meeting, is_assumed=is_assumed)[is_paired.to_numpy(bool)]
