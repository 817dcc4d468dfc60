"""The job's program: the calls of the steps that all ranks share, paired, and set on one clock."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.replay.clocks import clock_shifts, connected
from npuprof_nb.analysis.cluster.replay.meetings import NO_MEETING, paired_by_order, paired_by_time
from npuprof_nb.analysis.cluster.replay.queues import in_order_of_issue
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import Flags, Integers, Reals, distinct_rows, retyped
from npuprof_nb.model.language import tr

# Steps that follow each other are replayed as one run, of about this many calls on a rank. Runs go side by side.
_CALLS_IN_A_RUN = 1000
# A step follows on another if it starts within this share of a step of that one's end.
_FOLLOWING_SHARE = 0.01
# A send is well before its receive if it is ahead by this many times its transfer.
_EARLY_FACTOR = 2
# Sends and receives whose other end is not found may take this share of the ranks' time.
_UNPAIRED_SHARE = 0.05


@dataclass(frozen=True)
class Program:
    """The calls of all ranks, by rank, step and order of issue, and the number of `steps` that they make.

    Beside the columns of `calls_of`, `paired_by_order` and `in_order_of_issue`, they have:

    lap, position
        A number for each step of each rank, and the row's place in it.
    run, track
        A number for the steps that are replayed one after another, and one for each rank's part in those.
    clock, common_origin_us
        The clock that the track shares with those that it meets, and the start of the step on it.
    is_guessed
        Whether the call is a transfer that is paired by its end.
    """

    calls: pd.DataFrame
    steps: int

    @cached_property
    def ranks(self) -> frozenset[int]:
        """The ranks that are replayed."""
        return frozenset(self.calls["rank"].unique().tolist())

    @cached_property
    def is_alone(self) -> Flags:
        """Tell for each row whether it is a call that meets no other."""
        meeting = self.calls["meeting"].to_numpy()
        return (np.bincount(meeting + 1)[meeting + 1] == 1) & (meeting != NO_MEETING)

    @cached_property
    def duration_us(self) -> Reals:
        """How long each call lasts on its rank."""
        return (self.calls["end_us"] - self.calls["start_us"]).to_numpy()

    @cached_property
    def transfer_us(self) -> Reals:
        """How long each call takes once all members have arrived, which is how long the last of them spends in it."""
        return pd.Series(self.duration_us).groupby(self.calls["meeting"]).transform("min").to_numpy()

    @property
    def sends_go_ahead(self) -> bool:
        """Whether most sends that begin well before their receive also end before it."""
        calls = self.calls
        start_us = calls["common_origin_us"] + calls["start_us"]
        received_us = start_us.where(calls["receives"]).groupby(calls["meeting"]).transform("max")
        lead_us = (received_us - start_us).where(calls["sends"])
        is_early = lead_us > _EARLY_FACTOR * self.transfer_us
        return bool((self.duration_us < lead_us / _EARLY_FACTOR)[is_early].mean() > 0.5)

    def since_previous(self, totals: Reals) -> Reals:
        """Return how much a total of the step has grown at each row since the one before."""
        return np.maximum(np.where(self.calls["position"] == 0, totals, np.diff(totals, prepend=0)), 0)


def program_of(job: Job, calls: pd.DataFrame) -> Program:
    """Return the program of these calls of all ranks, or raise MissingDataError with the reason in a few words."""
    calls = retyped(calls, rank="int64", step="int64")
    calls = calls.assign(stage=calls["rank"].map(job.stages).astype("int64"))
    rank_count = calls["rank"].nunique()
    if rank_count < 2:
        raise MissingDataError(tr("fewer than two ranks have both step times and collectives"))
    calls = _only(calls, calls["is_end"].groupby(calls["step"]).transform("sum") == rank_count)
    if calls.empty:
        raise MissingDataError(tr("no step is whole on all ranks"))
    is_whole = rank_count == len(job.ranks)
    calls = paired_by_order(calls, sees_all_members=is_whole or job.ranks["pipeline_stage"].nunique() == 2)
    calls = _only(calls, ~calls["step"].isin(calls.loc[calls["is_odd"], "step"].unique()))
    if calls.empty:
        raise MissingDataError(tr("the members of a group do not run the same collectives in any step"))

    calls = _with_common_clock(in_order_of_issue(_with_runs(calls)))
    start_us, end_us = ((calls["common_origin_us"] + calls[edge]).to_numpy() for edge in ("start_us", "end_us"))
    calls["is_guessed"] = (calls["meeting"] == NO_MEETING) & ~calls["is_end"]
    calls["meeting"] = paired_by_time(calls, start_us, end_us, calls["clock"].to_numpy())
    steps = calls["step"].nunique()
    if (calls["step"] == UNKNOWN).all():
        steps = int(job.divisors.median())
    program = Program(calls, steps)
    _require_meetings(program, is_whole)
    return program


def _only(calls: pd.DataFrame, is_kept: pd.Series) -> pd.DataFrame:
    if not is_kept.all():
        calls = calls[is_kept]
    return calls.reset_index(drop=True)


def _with_runs(calls: pd.DataFrame) -> pd.DataFrame:
    """Add the columns lap, position, run and track."""
    is_end = calls["is_end"].to_numpy()
    lap = np.cumsum(is_end) - is_end
    position = np.arange(len(calls)) - np.append(0, np.flatnonzero(is_end) + 1)[lap]

    # Every rank has every step, so the ends make a matrix with a row for each rank.
    shape = (-1, calls["step"].nunique())
    origin_ns, length_us = (calls[column].to_numpy()[is_end].reshape(shape) for column in ("origin_ns", "end_us"))
    apart_us = np.abs(np.diff(origin_ns) / 1000 - length_us[:, :-1])
    follows = np.append(False, (apart_us <= _FOLLOWING_SHARE * length_us[:, :-1]).all(axis=0))
    stretch = np.cumsum(~follows)
    number_in_stretch = np.arange(len(stretch)) - np.searchsorted(stretch, stretch)
    steps_in_a_run = max(_CALLS_IN_A_RUN // (position.max() + 1), 1)
    run = (np.cumsum(number_in_stretch % steps_in_a_run == 0) - 1)[lap % shape[1]]
    track, _ = distinct_rows([calls["rank"], pd.Series(run)])
    return calls.assign(lap=lap, position=position, run=run, track=track)


def _with_common_clock(calls: pd.DataFrame) -> pd.DataFrame:
    """Add the columns clock and common_origin_us."""
    track, meeting = calls["track"].to_numpy(), calls["meeting"].to_numpy()
    origin_ns = calls["origin_ns"].to_numpy()
    origin_us = (origin_ns - origin_ns[np.searchsorted(track, track)]) / 1000
    telling = _ending_together(calls, track, meeting)
    end_us = origin_us + calls["end_us"].to_numpy()
    shift_us, clock = clock_shifts(track[telling], meeting[telling], end_us[telling], track[-1] + 1)
    return calls.assign(clock=clock[track], common_origin_us=origin_us + shift_us[track])


def _ending_together(calls: pd.DataFrame, track: Integers, meeting: Integers) -> Flags:
    """Tell which calls the clocks are set by. A send can return early, so it counts only where nothing else would."""
    is_addressed = (calls["sends"] | calls["receives"]).to_numpy()
    is_collective = (meeting != NO_MEETING) & ~is_addressed
    if not is_addressed.any():
        return is_collective
    length_us = calls["end_us"] - calls["start_us"]
    receiver_waits = length_us.where(calls["receives"], -length_us).groupby(meeting).transform("sum") >= 0
    is_any = is_collective | (is_addressed & receiver_waits.to_numpy())
    by_collectives, by_any = (connected(track[rows], meeting[rows], track[-1] + 1) for rows in (is_collective, is_any))
    return is_collective if (by_collectives == by_any).all() else is_any


def _require_meetings(program: Program, is_whole: bool) -> None:
    calls = program.calls
    unpaired_us = program.duration_us[program.is_alone & calls["is_transfer"]].sum()
    if is_whole and unpaired_us > _UNPAIRED_SHARE * calls.loc[calls["is_end"], "end_us"].sum():
        raise MissingDataError(tr("the sends cannot be paired with their receives"))
    met = calls.loc[~calls["is_end"], ["rank", "meeting"]]
    member = np.searchsorted(sorted(program.ranks), met["rank"])
    if connected(member, met["meeting"].to_numpy(), len(program.ranks)).any():
        raise MissingDataError(tr("some ranks meet the others in no recorded collective"))
