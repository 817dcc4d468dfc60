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
from npuprof_nb.tables import INTEGER, TEXT
from npuprof_nb.units import duration, ranks_in_words

# Shares of the step. Healthy ranks differ by 2 to 4% in a single step, so less counts only if it recurs in every step.
CLEAR, RECURRING = 0.05, 0.02
_RECURRING_STEPS = 3
# In median absolute deviations among the peers, this is four standard deviations.
_OUTLYING = 6
_COLUMNS = {"rank": INTEGER, "cause": TEXT, "delay_us": "float64", "evidence": TEXT}
_Row = tuple[int, str, float, str]


def _lower_median(values: pd.Series, keys: pd.Series | list[pd.Series]) -> pd.Series:
    """Of two ranks it is the quicker one."""
    groups = values.groupby(keys, dropna=False)
    medians = groups.quantile(0.5, interpolation="lower").to_numpy("float64")
    return pd.Series(medians[groups.ngroup().to_numpy("int64")], index=values.index)


class Judgement:
    """Times are per step. A rank's peers are the loaded ranks of its pipeline stage."""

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
        if rows.empty:
            return "no collective was recorded"
        passing = rows.loc[is_point_to_point(rows), "duration_us"].sum()
        if (self._stage < 0).all() and passing > 0.1 * rows["duration_us"].sum():
            return (
                "the ranks send and receive as in a pipeline, but do not say their stages. "
                "Give their number as stages= (--stages), or 1 if there is no pipeline"
            )
        return "no two loaded ranks of one stage share a collective in the same step" if self._met.empty else None

    @cached_property
    def notes(self) -> list[str]:
        if self.obstacle:
            return []
        notes, ranks = [], self._ranks
        if alone := ranks.index[ranks["late_us"].isna()].tolist():
            notes.append(f"Not judged, for sharing no collective with a peer: {ranks_in_words(alone)}.")
        if self.stragglers.empty and (self.job.info.steps or 1) == 1 and ranks["late_us"].max() > CLEAR * self._base:
            rank = ranks["late_us"].idxmax()
            notes.append(
                f"Rank {rank} arrives latest at collectives, by {duration(ranks['late_us'][rank])} in all. "
                "One step cannot tell that from chance. Record three or more."
            )
        return notes

    @cached_property
    def step_excess(self) -> pd.DataFrame:
        """For each rank and step: its computing, free and own (the two together) time, less the mean of its peers."""
        rows = in_steps(self.job.step_trace)
        times = rows.groupby(["rank", "step"], dropna=False)[["computing_us", "free_us"]].mean().reset_index()
        spanned = self.job.divisor(times) / rows.groupby("rank")["device"].size().reindex(times["rank"]).to_numpy()
        for part in ("computing_us", "free_us"):  # A row without a step id can cover several steps.
            times[part] /= spanned.where(times["step"].isna(), 1)
        times["own_us"] = times["computing_us"] + times["free_us"]
        peers = [times["rank"].map(self._stage), times["step"]]
        parts = ["computing_us", "free_us", "own_us"]
        times[parts] -= times.groupby(peers, dropna=False)[parts].transform("mean")
        return times.assign(over_us=times["own_us"] - _lower_median(times["own_us"], peers))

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
        """How late each rank arrives, and by how much each of its times exceeds that of its median peer."""
        times = (
            self.step_excess.groupby("rank")[["computing_us", "free_us", "own_us"]].mean().reindex(self._stage.index)
        )
        times["transfer_us"] = self._per_step(self._met, "transfer_us")
        times["spared_us"] = -self._per_step(self._collectives, "duration_us")
        excess = times.apply(lambda column: column - _lower_median(column, self._stage))
        return excess.assign(late_us=self._per_step(self._met, "late_us"))

    def _outliers(self, excess: pd.Series, recurring: pd.Series | bool = False) -> pd.Series:
        """The delay of each rank that is late by an excess that is neither small nor usual among its peers."""
        delay = excess.clip(upper=self._ranks["late_us"]).where(self._ranks["late_us"].notna())
        large = (delay >= CLEAR * self._base) | ((delay >= RECURRING * self._base) & recurring)
        return delay[large & (excess > _OUTLYING * _lower_median(excess.abs(), self._stage))]

    def _late_ranks(self) -> Iterator[_Row]:
        ranks, loaded = self._ranks, self.job.loaded
        behind = (self.step_excess["over_us"] >= RECURRING / 2 * self._base).groupby(self.step_excess["rank"])
        behind = behind.agg(["sum", "size"]).reindex(ranks.index, fill_value=0)
        recurring = (behind["sum"] == behind["size"]) & (behind["size"] >= _RECURRING_STEPS)
        for rank, delay in self._outliers(ranks["own_us"].fillna(ranks["spared_us"]), recurring).items():
            if pd.isna(ranks["own_us"][rank]):
                yield rank, "unknown", delay, f"{self._lateness(rank)} It has no step times to tell why."
                continue
            part = "computing_us" if ranks["computing_us"][rank] >= ranks["free_us"][rank] else "free_us"
            cause, doing = ("computing", "It computes") if part == "computing_us" else ("idle", "Its device is idle")
            own = loaded[part][rank]
            text = f"{doing} for {duration(own)}, against {duration(own - ranks[part][rank])} on its peers."
            if behind["size"][rank] > 1:
                text += f" It falls behind in {behind['sum'][rank]} of {behind['size'][rank]} steps."
            yield rank, cause, delay, f"{text} {self._lateness(rank)}"
        if self.traffic.empty and self.job.is_whole:  # Else a long transfer may be a wait for an absent rank.
            for rank, delay in self._outliers(ranks["transfer_us"]).items():
                text = (
                    f"Once all members have arrived, its collectives take {duration(ranks['transfer_us'][rank])} "
                    "longer than those of its peers. Without a link matrix, the link is unknown."
                )
                yield rank, "link", delay, f"{text} {self._lateness(rank)}"

    def _lateness(self, rank: int) -> str:
        rows = self._met.iloc[self._rows_by_rank[rank]]
        names = rows.get("group_name", rows["group"]).fillna(rows["group"]).fillna("")
        group = rows["late_us"].groupby(names).sum().idxmax()
        rows = rows[names == group]
        late = duration((rows["late_us"] / self.job.divisor(rows)).sum())
        where = f"In the group {group}" if group else "At collectives"
        return f"{where} it arrives {late} late, and last at {rows['last'].sum():,} of {len(rows):,}."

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
                f"{worst.bandwidth_gb_s:,.1f} GB/s, where its like move {worst.usual_gb_s:,.1f} GB/s."
            )
            yield rank, "link", worst.delay_us, text + f" {len(rows)} of this rank's links are slow." * (len(rows) > 1)
