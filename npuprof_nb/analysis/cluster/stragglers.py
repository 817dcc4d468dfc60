"""The ranks that hold the others up, and why.

Arriving late is not enough, since a rank that was kept waiting in one group is then late in the next. A straggler is
late, and has lost that time itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.cluster import links
from npuprof_nb.analysis.cluster.arrivals import arrivals, is_point_to_point
from npuprof_nb.analysis.cluster.job import Job, in_steps
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration, ranks_in_words

# Shares of the step. Healthy ranks differ by 2 to 4% in a single step, so less counts only if it recurs in every step.
CLEAR, RECURRING = 0.05, 0.02
SEVERAL_STEPS = 3
# A delay must exceed four standard errors, and the quartile lies nearly one more below the middle.
_ERRORS = 5
# From a single step, only many peers tell the spread.
_MANY_PEERS = 16
_DEVIATIONS_PER_MAD = 1.48
_COLUMNS = {"rank": INTEGER, "cause": TEXT, "delay_us": "float64", "evidence": TEXT}
_DOING = {"computing_us": "computes", "free_us": "idles"}
_Row = tuple[int, str, float, str]


def quantile(values: pd.Series, keys: pd.Series | list[pd.Series], share: float) -> pd.Series:
    """For each value, that of its group. Of two, it is the smaller."""
    groups = values.astype("float64").groupby(keys, dropna=False)
    found = groups.quantile(share, interpolation="lower").to_numpy("float64")
    return pd.Series(found[groups.ngroup().to_numpy("int64")], index=values.index)


class StragglerAnalysis:
    """Times are per step. A rank's peers are the loaded ranks of its pipeline stage.

    It is set against their lower quartile, so that a fault shows even where most of them have it.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._stage = job.loaded["pipeline_stage"].fillna(-1)
        self._collectives = in_steps(job.collectives)

    @cached_property
    def traffic(self) -> pd.DataFrame:
        rows = in_steps(self.job.links)
        return links.traffic(rows, self.job.divisor(rows))

    @cached_property
    def slow_links(self) -> pd.DataFrame:
        return links.slow_links(self.traffic)

    @cached_property
    def stragglers(self) -> pd.DataFrame:
        rows = [*self._on_slow_links(), *([] if self.obstacle else self._late_ranks())]
        table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
        return table.sort_values("delay_us", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def obstacle(self) -> str | None:
        """Why arrivals cannot be judged."""
        rows = self._collectives
        if len(self.job.loaded) == 1:
            return "only one rank is loaded"
        unstaged, remedy = (self._stage < 0).all(), "Give their number as stages= (--stages), or 1 for no pipeline"
        if rows.empty and not self.job.loaded["exposed_communication_us"].sum() > 0:
            return "no communication was recorded"
        if rows.empty and unstaged:
            return f"without kernels or communication files, pipeline stages cannot be ruled out. {remedy}"
        if unstaged and rows.loc[is_point_to_point(rows), "duration_us"].sum() > 0.1 * rows["duration_us"].sum():
            return f"the ranks send and receive as in a pipeline, but do not say their stages. {remedy}"
        judged = self._ranks["late_us"].notna().any()
        return None if judged else "no two loaded ranks of one stage share a collective in the same step"

    @cached_property
    def doubts(self) -> list[Note]:
        """What stands against an all-clear."""
        if self.obstacle:
            return []
        doubts, late = [], self._ranks["late_us"]
        if self.stragglers.empty and (self.job.info.steps or 1) == 1 and late.max() > CLEAR * self._base:
            doubts.append(
                Note(
                    "late_in_one_step",
                    f"Rank {late.idxmax()} arrives {duration(late.max())} late, but one step cannot tell a slow host "
                    "from a late start of the capture. Record three or more.",
                )
            )
        if alone := late.index[late.isna()].tolist():
            doubts.append(
                Note("ranks_not_judged", f"Not judged, for sharing no collective with a peer: {ranks_in_words(alone)}.")
            )
        return doubts

    @cached_property
    def notes(self) -> list[Note]:
        notes = list(self.doubts)
        if traits_of(self.job.info.backend).runs_on_cann and self.job.links.empty and len(self._collectives):
            notes.append(
                Note(
                    "links_not_judged",
                    "Links are not judged: that needs communication_matrix.json, which --level L1 records.",
                )
            )
        if len(self.slow_links) and not self.stragglers["cause"].eq("link").any():
            notes.append(
                Note(
                    "minor_slow_links",
                    f"{len(self.slow_links):,} link(s) are slow, but cost the step little. See slow_links().",
                )
            )
        return notes

    @cached_property
    def step_excess(self) -> pd.DataFrame:
        """For each rank and step: its computing, free and own (the two together) time, less the mean of its peers.

        `over_us` is its own time less that of its median peer.
        """
        rows = in_steps(self.job.step_trace)
        times = rows.groupby(["rank", "step"], dropna=False)[["computing_us", "free_us"]].mean().reset_index()
        spanned = self.job.divisor(times) / rows.groupby("rank")["device"].size().reindex(times["rank"]).to_numpy()
        for part in ("computing_us", "free_us"):  # A row without a step id can cover several steps.
            times[part] /= spanned.where(times["step"].isna(), 1)
        times["own_us"] = times["computing_us"] + times["free_us"]
        peers = [times["rank"].map(self._stage), times["step"]]
        parts = ["computing_us", "free_us", "own_us"]
        times[parts] -= times.groupby(peers, dropna=False)[parts].transform("mean")
        return times.assign(over_us=times["own_us"] - quantile(times["own_us"], peers, 0.5))

    @cached_property
    def _met(self) -> pd.DataFrame:
        return arrivals(self._collectives, self._stage)

    def _per_step(self, rows: pd.DataFrame, column: str) -> pd.Series:
        return (rows[column] / self.job.divisor(rows)).groupby(rows["rank"]).sum().reindex(self._stage.index)

    @cached_property
    def _base(self) -> float:
        """The step, or the time in collectives where no rank has step times."""
        known = self.job.step_us > 0
        return self.job.step_us if known else float(self._per_step(self._collectives, "duration_us").dropna().median())

    @cached_property
    def _ranks(self) -> pd.DataFrame:
        """How late each rank arrives, and by how much each of its times exceeds that of its peers."""
        loaded, parts = self.job.loaded, [*_DOING, "own_us"]
        times = self.step_excess.groupby("rank")[parts].mean().reindex(loaded.index)
        times["transfer_us"] = self._per_step(self._met, "transfer_us")
        times["spared_us"] = -self._per_step(self._collectives, "duration_us")
        times["unexposed_us"], times["unseen_us"] = -loaded["exposed_communication_us"], -loaded["step_us"]
        excess = times.astype("float64").apply(lambda column: column - quantile(column, self._stage, 0.25))
        # A rank without collectives shows its lateness by how much less it waits.
        by_waits = excess["unexposed_us"].where(times["spared_us"].isna() & self._stage.duplicated(keep=False))
        return excess.assign(late_us=self._per_step(self._met, "late_us").fillna(by_waits))

    def _outliers(self, excess: pd.Series, recurring: pd.Series | bool = False) -> pd.Series:
        """The delay of each rank that is late by an excess that is neither small nor chance."""
        delay = excess.clip(upper=self._ranks["late_us"]).where(self._ranks["late_us"].notna())
        large = (delay >= CLEAR * self._base) | ((delay >= RECURRING * self._base) & recurring)
        steps = self.step_excess.groupby("rank")["over_us"].agg(["sem", "size"]).reindex(excess.index)
        between_steps = quantile(steps["sem"].where(steps["size"] >= SEVERAL_STEPS), self._stage, 0.5)
        between_peers = quantile((excess - quantile(excess, self._stage, 0.5)).abs(), self._stage, 0.5)
        many = self._stage.map(self._stage.value_counts()) >= _MANY_PEERS
        error = between_steps.fillna(_DEVIATIONS_PER_MAD * between_peers.where(many, 0))
        return delay[large & (excess > _ERRORS * error)]

    def _late_ranks(self) -> Iterator[_Row]:
        ranks = self._ranks
        behind = (self._met.groupby(["rank", "step"])["late_us"].sum() >= RECURRING / 2 * self._base).groupby("rank")
        recurring = (behind.all() & (behind.size() >= SEVERAL_STEPS)).reindex(ranks.index, fill_value=False)
        for rank, delay in self._outliers(ranks["own_us"].fillna(ranks["spared_us"]), recurring).items():
            if pd.isna(ranks["own_us"][rank]):
                yield rank, "unknown", delay, f"{self._lateness(rank)} It has no step times to tell why."
            else:
                yield self._explained(rank, delay)
        if self.traffic.empty and self.job.is_whole:  # Else a long transfer may be a wait for an absent rank.
            for rank, delay in self._outliers(ranks["transfer_us"]).items():
                text = (
                    f"Once all members have arrived, its collectives take {duration(ranks['transfer_us'][rank])} "
                    "longer than those of its peers. Without a link matrix, the link is unknown."
                )
                yield rank, "link", delay, f"{text} {self._lateness(rank)}"

    def _explained(self, rank: int, delay: float) -> _Row:
        excess, own = self._ranks.loc[rank], self.job.loaded.loc[rank]
        parts = [part for part in sorted(_DOING, key=excess.get, reverse=True) if excess[part] > 0.2 * delay]
        sentences = [
            f"It {_DOING[part]} for {duration(own[part])}, against {duration(own[part] - excess[part])} on its peers."
            for part in parts
        ]
        steps = self.step_excess[self.step_excess["rank"] == rank].dropna(subset=["step", "over_us"])
        idle = excess["free_us"] > excess["computing_us"]
        if len(steps) > 1 and (worst := steps.loc[steps["over_us"].idxmax()])["over_us"] > 2.2 * delay:
            sentences.append(f"Its worst is step {worst['step']:.0f}, with {duration(worst['over_us'])} more.")
        elif idle and len(steps) > 1:  # Its split lacks the wait before its first kernel.
            unseen = min(max(excess["unseen_us"], 0), excess["free_us"] / (len(steps) - 1))
            delay = min(delay + unseen, excess["late_us"])
        return rank, "idle" if idle else "computing", delay, " ".join([*sentences, self._lateness(rank)])

    def _lateness(self, rank: int) -> str:
        if rank not in self._rows_by_rank:
            return f"It waits {duration(self._ranks['late_us'][rank])} less in communication."
        rows = self._met.iloc[self._rows_by_rank[rank]]
        groups = rows["group"].fillna("")
        rows = rows[groups == (group := rows["late_us"].groupby(groups).sum().idxmax())]
        late, where = duration((rows["late_us"] / self.job.divisor(rows)).sum()), "It"
        if group:
            name = next(iter(rows["group_name"].dropna() if "group_name" in rows else ()), "")
            where = f"In the {name + ' ' * bool(name)}group of {ranks_in_words(self._members[group], 4)} it"
        return f"{where} arrives {late} late, and is the last in {rows['last'].sum():,} of {len(rows):,} collectives."

    @cached_property
    def _members(self) -> pd.Series:
        return self._met.groupby("group")["rank"].unique()

    @cached_property
    def _rows_by_rank(self) -> dict[int, list[int]]:
        return self._met.groupby("rank").indices

    def _on_slow_links(self) -> Iterator[_Row]:
        """The end that more slow links share is to blame, and else the sender. Links work side by side."""
        slow = self.slow_links
        exposed = slow["source_rank"].map(self.job.loaded["exposed_communication_us"]).astype("float64")
        slow = slow.assign(delay_us=slow["extra_us"].clip(upper=exposed))
        slow = slow[slow["delay_us"] >= RECURRING * self._base]
        shared = pd.concat([slow[end] for end in links.ENDS]).value_counts()
        source, target = (slow[end] for end in links.ENDS)
        for rank, rows in slow.groupby(source.where(source.map(shared) >= target.map(shared), target)):
            worst = next(rows.itertuples())
            text = (
                f"The {worst.transport} link from rank {worst.source_rank} to rank {worst.target_rank} moves "
                f"{worst.bandwidth_gb_s:,.1f} GB/s, against {worst.usual_gb_s:,.1f} GB/s on similar links."
            )
            yield rank, "link", worst.delay_us, text + f" {len(rows)} of this rank's links are slow." * (len(rows) > 1)
