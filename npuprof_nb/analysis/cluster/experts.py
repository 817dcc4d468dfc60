"""How evenly the ranks share the experts' work.

The ranks of a pipeline stage wait for each other after each layer's experts. So each run of a layer is set against the
same run on the other ranks, and costs what its busiest rank takes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.cluster.job import UNKNOWN_STAGE, Job
from npuprof_nb.analysis.cluster.quantiles import group_quantile
from npuprof_nb.analysis.serving.experts import COLUMNS, TIMES, VISIT, with_waits
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.columns import INTEGER, TEXT, distinct_rows, with_columns
from npuprof_nb.model.language import tr

_COLUMNS = {
    **dict(list(COLUMNS.items())[:5]),
    "imbalance_us": "float64",
    "busiest_rank": INTEGER,
    "busiest_share": "float64",
    **COLUMNS,
    "pipeline_stage": INTEGER,
}
_LAYER = ["stage", "layer"]
_TRANSFERS = ["dispatch_transfer_us", "combine_transfer_us"]
# A layer is uneven if its busiest rank of each step takes this share more than the mean, or one rank half of that.
_UNEVEN_SHARE = 0.1
# A rank is the busiest one of several layers if it has this share of their imbalance.
_MAIN_SHARE = 0.6


@dataclass(frozen=True)
class Imbalance:
    """The uneven layers of one stage, and the time per step that their busiest ranks take beyond the mean.

    `rank` is the busiest for most of that time, if one is. Else `moves` tells whether the busiest rank of a layer
    changes from step to step. `ranks` has each layer's busiest, and `layers` is empty where no layers were found.
    """

    time_us: float
    busiest_us: float
    mean_us: float
    layers: list[int]
    ranks: list[int]
    rank: int | None
    moves: bool
    stage: int | None


class ExpertLoads:
    """The experts of a job's ranks. Times are per step."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def table(self, phase: str | None = None) -> pd.DataFrame:
        """Return a row for each stage and layer with experts. The default phase is that of the job's figures."""
        visits = self._of_phase(phase)
        table = _by_layer(visits, "expert_us").reset_index()
        stage = table["stage"].mask(table["stage"] == UNKNOWN_STAGE)
        table = with_columns(table.assign(pipeline_stage=stage), _COLUMNS)[list(_COLUMNS)]
        table.attrs["phase"] = next(iter(visits["phase"].dropna()), None)
        return table

    @cached_property
    def imbalance(self) -> Imbalance | None:
        """The uneven layers of the stage that loses most to them. A slow card does not make a layer uneven."""
        visits = self._of_phase(None)
        visits = visits.assign(load_us=visits["expert_us"] / visits["rank"].map(self._pace).fillna(1))
        layers = _by_layer(visits, "load_us")
        least_us = _UNEVEN_SHARE * layers["expert_us"]
        uneven = layers[(layers["imbalance_us"] >= least_us) | (layers["steady_us"] >= least_us / 2)].reset_index()
        if uneven.empty:
            return None
        stage = uneven.groupby("stage")["imbalance_us"].sum().idxmax()
        has_stages = self.job.ranks["pipeline_stage"].nunique() > 1 and stage != UNKNOWN_STAGE
        return _imbalance(uneven[uneven["stage"] == stage], int(stage) if has_stages else None)

    @cached_property
    def surplus_us(self) -> pd.Series:
        """By rank and step, how much longer it computes around its experts than it would with an even load."""
        blocks = self._blocks.reset_index()
        pace = blocks["rank"].map(self._pace).fillna(1)
        peers = [blocks["rank"].map(self.job.stages), blocks["step"]]
        even_us = pace * (blocks["block_us"] / pace).groupby(peers, dropna=False).transform("mean")
        return (blocks["block_us"] - even_us).set_axis(self._blocks.index)

    @cached_property
    def _blocks(self) -> pd.Series:
        """By rank and step, the computing in the blocks that have experts."""
        return self.job.experts.groupby(["rank", "step"], dropna=False)["block_us"].sum()

    @cached_property
    def _pace(self) -> pd.Series:
        """By rank, how many times as long as on its peers its other computing takes, and at least 1."""
        computing_us = self.job.steps.groupby(["rank", "step"], dropna=False)["computing_us"].mean()
        other_us = (computing_us - self._blocks.reindex(computing_us.index)).groupby("rank").mean()
        usual_us = group_quantile(other_us, self.job.stages.reindex(other_us.index), 0.5)
        return (other_us / usual_us.where(usual_us > 0)).clip(lower=1)

    @cached_property
    def _visits(self) -> pd.DataFrame:
        """The visits in the steps that all ranks of a stage have, with the `phase` that the step has in the job.

        Where the ranks' steps cannot be matched, all are kept, and `is_matched` is False.
        """
        rows = self.job.experts
        rows = rows.assign(stage=rows["rank"].map(self.job.stages))
        steps = rows.groupby(["stage", "step"], dropna=False)
        is_shared = steps["rank"].transform("nunique") == rows.groupby("stage")["rank"].transform("nunique")
        is_matchable = ~rows["rank"].isin(self.job.unmatched_ranks).groupby(rows["stage"]).transform("any")
        is_matched = is_matchable & is_shared.groupby(rows["stage"]).transform("any")
        is_mixed = is_matched & (steps["phase"].transform("nunique") > 1)
        rows = rows.assign(phase=rows["phase"].astype(TEXT).mask(is_mixed, "mixed"), is_matched=is_matched)
        return rows[is_shared | ~is_matched]

    def _of_phase(self, phase: str | None) -> pd.DataFrame:
        if self.job.experts.empty:
            raise MissingDataError(
                tr("No rank has kernels of a mixture of experts that can be compared. c[rank].experts() tells why.")
            )
        rows = self._visits
        phases = rows["phase"].value_counts().index.tolist()
        if phase is not None:
            if not phases:
                raise MissingDataError(tr("The phases of these steps are unknown. Leave phase out."))
            phase = choose("phase", phase, phases)
        elif self.job.phase in phases:
            phase = self.job.phase
        elif phases:
            phase = phases[0]
        else:
            return rows
        return rows[rows["phase"].isin([phase])]


def _by_layer(visits: pd.DataFrame, load: str) -> pd.DataFrame:
    """Return by stage and layer the mean rank's times, and how uneven the column `load` is.

    `steady_us` is what the busiest rank has beyond the mean over all steps. It is all that unmatched steps tell.
    """
    number, first_rows = distinct_rows([visits[column] for column in _LAYER])
    same_visit, _ = distinct_rows([visits[column] for column in ("stage", *VISIT)])
    visits = visits.assign(number=number, load_us=visits[load])
    is_matched = visits["is_matched"]
    # The rank that arrives last does not wait, so the least transfer of any rank holds for all.
    for column in _TRANSFERS:
        visits[column] = visits[column].mask(is_matched, visits[column].groupby(same_visit).transform("min"))
    loads = visits["load_us"].groupby(same_visit)
    visits["excess_us"] = (loads.transform("max") - loads.transform("mean")).where(is_matched)
    visits["is_busiest"] = (visits["load_us"] == loads.transform("max")).astype("float64").where(is_matched)

    steps = visits.drop_duplicates(["rank", "step"])["rank"].value_counts()
    of_rank = visits.groupby(["number", "rank"])
    ranks = of_rank[[*TIMES, "load_us", "excess_us"]].sum(min_count=1).div(steps, axis=0, level="rank")
    ranks["busiest_share"] = of_rank["is_busiest"].mean()
    layers = with_waits(ranks.groupby("number").mean())
    busiest = ranks.reset_index("rank").sort_values("load_us", ascending=False, kind="stable")
    busiest = busiest[~busiest.index.duplicated() & busiest["load_us"].notna()].reindex(layers.index)
    busiest = busiest.where(ranks["load_us"].groupby("number").count() > 1, axis=0)
    steady_us = busiest["load_us"] - layers["load_us"]
    layers = layers.assign(
        steady_us=steady_us,
        imbalance_us=layers["excess_us"].fillna(steady_us).where(steady_us.notna()),
        busiest_rank=busiest["rank"],
        busiest_share=busiest["busiest_share"],
    )
    return layers.set_axis(pd.MultiIndex.from_frame(visits[_LAYER].iloc[first_rows])).sort_index()


def _imbalance(uneven: pd.DataFrame, stage: int | None) -> Imbalance:
    time_us = float(uneven["imbalance_us"].sum())
    by_rank = uneven.groupby("busiest_rank")["steady_us"].sum()
    has_main_rank = by_rank.max() >= _MAIN_SHARE * time_us
    return Imbalance(
        time_us=time_us,
        busiest_us=float(uneven["load_us"].sum()) + time_us,
        mean_us=float(uneven["load_us"].sum()),
        layers=uneven["layer"].dropna().astype("int64").tolist(),
        ranks=by_rank.index.astype("int64").tolist(),
        rank=int(by_rank.idxmax()) if has_main_rank else None,
        moves=bool(by_rank.sum() < _MAIN_SHARE * time_us),
        stage=stage,
    )
