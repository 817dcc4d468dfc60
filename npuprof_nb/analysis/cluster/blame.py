"""Which ranks are to blame for a delay, for what cause, and on what evidence.

Arriving late is not enough, since a rank that was kept waiting in one group is then late in the next. A straggler is
late, and has lost that time itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from npuprof_nb.analysis.cluster.peers import RECURRING_SHARE, PeerComparison
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.units import duration, ranks_in_words

_PARTS = {
    "computing_us": translatable("It computes for {own}, against {peers} on its peers."),
    "free_us": translatable("It idles for {own}, against {peers} on its peers."),
}
# Computing or idling is mentioned if its excess is over this share of the delay.
_MENTIONED_SHARE = 0.2
# One step is mentioned if the rank loses over this many times its mean delay in it.
_OUTSTANDING_FACTOR = 2.2
_LISTED_RUNS_OF_RANKS = 4


class Straggler(NamedTuple):
    """A rank that holds the others up by `delay_us` a step, of which `late_start_us` precede the only step."""

    rank: int
    cause: str
    delay_us: float
    evidence: str
    late_start_us: float = 0.0


@dataclass(frozen=True)
class _LostTime:
    """Where a late rank lost its time.

    `parts` has the rank's time and its peers' in each part that matters, the largest excess first. `worst_step` is its
    row of `PeerComparison.step_excess` for a step that stands out. `late_start_us` is the part of the delay that
    precedes the only step.
    """

    cause: str
    delay_us: float
    parts: dict[str, tuple[float, float]]
    worst_step: pd.Series | None = None
    late_start_us: float = 0.0


@dataclass(frozen=True)
class _Lateness:
    """How a rank arrives in the group in which it is latest. `members` is None where the group is not recorded."""

    late_us: float
    times_last: int
    collectives: int
    members: list[int] | None
    group_name: str


class Blame:
    """Finds the stragglers of each kind, and words the evidence."""

    def __init__(self, peers: PeerComparison) -> None:
        self._peers = peers
        self._job = peers.job

    def late_ranks(self) -> Iterator[Straggler]:
        """Yield the ranks that are late for computing or idling longer, or for a reason that is not recorded."""
        excess = self._peers.excess
        lost_us = excess["own_us"].fillna(excess["spared_us"])
        for rank, delay_us in self._peers.delays(lost_us, self._peers.late_in_every_step()).items():
            arrival = self._arrival_in_words(rank)
            if pd.isna(excess["own_us"][rank]):
                evidence = sentences(arrival, tr("It has no step times to tell why."))
                yield Straggler(rank, "unknown", delay_us, evidence)
            else:
                lost = self._lost_time(rank, delay_us)
                evidence = sentences(*_lost_time_in_words(lost), arrival)
                yield Straggler(rank, lost.cause, lost.delay_us, evidence, lost.late_start_us)

    def slow_ranks(self) -> Iterator[Straggler]:
        """Yield the ranks that compute or idle for clearly longer than their peers, whenever they arrive.

        In a pipeline the peers of such a rank can wait for it elsewhere, and then arrive as late as it does.
        """
        for rank, excess_us in self._peers.clear_excess_us().items():
            lost = self._lost_time(rank, excess_us)
            yield Straggler(rank, lost.cause, excess_us, sentences(*_lost_time_in_words(lost)))

    def slow_transfers(self) -> Iterator[Straggler]:
        """Yield the ranks whose collectives are slow once all have arrived. It stands in for a link matrix."""
        transfer_us = self._peers.transfer_excess_us()
        for rank, delay_us in self._peers.delays(transfer_us).items():
            evidence = tr(
                "Once all members have arrived, its collectives take {excess} longer than those of its peers. Without "
                "a link matrix, the link is unknown.",
                excess=duration(transfer_us[rank]),
            )
            yield Straggler(rank, "link", delay_us, sentences(evidence, self._arrival_in_words(rank)))

    def ends_of_slow_links(self, slow_links: pd.DataFrame) -> Iterator[Straggler]:
        """Yield a rank for the slow links that cost the step enough.

        Links work side by side, so a rank's delay is that of its worst.
        """
        exposed_us = slow_links["source_rank"].map(self._job.loaded["exposed_communication_us"]).astype("float64")
        slow = slow_links.assign(delay_us=slow_links["extra_us"].clip(upper=exposed_us))
        costly = slow[slow["delay_us"] >= RECURRING_SHARE * self._peers.whole_us]
        for rank, links in costly.groupby(_end_to_blame(costly)):
            worst = next(links.itertuples())
            evidence = tr(
                "The {transport} link from rank {source} to rank {target} moves {rate:,.1f} GB/s, against {usual:,.1f} "
                "GB/s on similar links.",
                transport=worst.transport,
                source=worst.source_rank,
                target=worst.target_rank,
                rate=worst.bandwidth_gb_s,
                usual=worst.usual_gb_s,
            )
            if len(links) > 1:
                evidence = sentences(evidence, tr("{count} of this rank's links are slow.", count=len(links)))
            yield Straggler(rank, "link", worst.delay_us, evidence)

    def _lost_time(self, rank: int, delay_us: float) -> _LostTime:
        excess = self._peers.excess.loc[rank]
        own = self._job.loaded.loc[rank]
        parts = {}
        for part in sorted(_PARTS, key=excess.get, reverse=True):
            if excess[part] > _MENTIONED_SHARE * delay_us:
                parts[part] = (own[part], own[part] - excess[part])
        if "computing_us" in parts and len(self._job.experts):  # Its excess is as if the experts' load were even.
            parts["computing_us"] = (own["computing_us"], self._peers.usual_computing_us[rank])
        cause = "computing"
        if excess["free_us"] > excess["computing_us"]:
            cause = "idle"

        all_steps = self._peers.step_excess
        steps = all_steps[all_steps["rank"] == rank].dropna(subset=["step", "own_us"])
        if len(steps) > 1:
            worst_step = steps.loc[steps["own_us"].idxmax()].copy()
            worst_step["step"] = self._job.own_step(rank, worst_step["step"])
            if worst_step["own_us"] > _OUTSTANDING_FACTOR * max(delay_us, excess["own_us"]):
                return _LostTime(cause, delay_us, parts, worst_step)
        if cause == "idle" and self._job.info.steps == 1:
            # In a single step, the others also wait for what a slow host lost before that step began.
            waited_for_us = min(excess["unexposed_us"], excess["late_us"])
            if waited_for_us > (1 + _MENTIONED_SHARE) * delay_us:
                return _LostTime(cause, waited_for_us, parts, late_start_us=waited_for_us - delay_us)
        return _LostTime(cause, delay_us, parts)

    def _arrival_in_words(self, rank: int) -> str:
        """Say how late a rank arrives, or where it shares no collective, how much less it waits."""
        if rank not in self._positions_by_rank:
            return tr("It waits {time} less in communication.", time=duration(self._peers.excess["late_us"][rank]))
        return _lateness_in_words(self._lateness(rank))

    def _lateness(self, rank: int) -> _Lateness:
        rows = self._peers.arrivals.iloc[self._positions_by_rank[rank]]
        groups = rows["group"].fillna("")
        latest_group = rows["late_us"].groupby(groups).sum().idxmax()
        rows = rows[groups == latest_group]
        members = None
        if latest_group:
            members = list(self._members_by_group[latest_group])
        return _Lateness(
            late_us=(rows["late_us"] / self._job.divisor(rows)).sum(),
            times_last=rows["last"].sum(),
            collectives=len(rows),
            members=members,
            group_name=_group_name(rows),
        )

    @cached_property
    def _members_by_group(self) -> pd.Series:
        return self._peers.arrivals.groupby("group")["rank"].unique()

    @cached_property
    def _positions_by_rank(self) -> dict[int, list[int]]:
        """The positions of each rank's rows in the table of arrivals."""
        return self._peers.arrivals.groupby("rank").indices


def _end_to_blame(slow_links: pd.DataFrame) -> pd.Series:
    """Return for each link the end that more slow links share, and else the sender."""
    source = slow_links["source_rank"]
    target = slow_links["target_rank"]
    links_of_rank = pd.concat([source, target]).value_counts()
    return source.where(source.map(links_of_rank) >= target.map(links_of_rank), target)


def _group_name(collectives: pd.DataFrame) -> str:
    """Return the name that the metadata gives the group of these collectives, such as ``tp``, or nothing."""
    if "group_name" not in collectives:
        return ""
    return next(iter(collectives["group_name"].dropna()), "")


def _lost_time_in_words(lost: _LostTime) -> Iterator[str]:
    for part, (own_us, peers_us) in lost.parts.items():
        yield tr(_PARTS[part], own=duration(own_us), peers=duration(peers_us))
    if lost.late_start_us:
        yield tr(
            "It also begins the only step {late} late, which the capture's start may cause.",
            late=duration(lost.late_start_us),
        )
    if lost.worst_step is not None:
        step, excess_us = lost.worst_step[["step", "own_us"]]
        yield tr("Its worst is step {step:.0f}, with {excess} more.", step=step, excess=duration(excess_us))


def _lateness_in_words(lateness: _Lateness) -> str:
    figures = {"late": duration(lateness.late_us), "last": lateness.times_last, "total": lateness.collectives}
    if lateness.members is None:
        return tr("It arrives {late} late, and is the last in {last:,} of {total:,} collectives.", **figures)
    ranks = ranks_in_words(lateness.members, _LISTED_RUNS_OF_RANKS)
    group = tr("the group of {ranks}", ranks=ranks)
    if lateness.group_name:
        group = tr("the {name} group of {ranks}", name=lateness.group_name, ranks=ranks)
    return tr(
        "In {group} it arrives {late} late, and is the last in {last:,} of {total:,} collectives.",
        group=group,
        **figures,
    )
