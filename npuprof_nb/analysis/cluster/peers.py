"""Each rank's times against those of its peers, which are the loaded ranks of its pipeline stage."""

from __future__ import annotations

from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.cluster.arrivals import arrivals
from npuprof_nb.analysis.cluster.experts import ExpertLoads
from npuprof_nb.analysis.cluster.job import UNKNOWN_STAGE, Job
from npuprof_nb.analysis.cluster.quantiles import LOWER_QUARTILE, group_quantile
from npuprof_nb.analysis.cluster.sizes import explained_by_size_us

# Shares of the step. Healthy ranks differ by 2 to 4% in a single step, so less counts only if it recurs in every step.
CLEAR_SHARE = 0.05
RECURRING_SHARE = 0.02
SEVERAL_STEPS = 3
# A delay must exceed four standard errors, and the quartile lies nearly one more below the middle.
_STANDARD_ERRORS = 5
# From a single step, only many peers tell the spread.
_MANY_PEERS = 16
# The standard deviation of a normal distribution, over its median absolute deviation.
_DEVIATIONS_PER_MAD = 1.48
# Stages are unequal if their computing differs by this share of the larger, and by CLEAR_SHARE of the step.
_UNEQUAL_SHARE = 0.1
_MEDIAN = 0.5
_OWN_TIMES = ["computing_us", "free_us", "own_us"]


class PeerComparison:
    """How far each rank is behind its peers, per step.

    A rank is set against their lower quartile, so that a fault shows even where most of them have it.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.collectives = job.in_steps(job.collectives)
        self._stage = job.stages
        self.experts = ExpertLoads(job)

    @property
    def knows_stages(self) -> bool:
        """Whether any loaded rank's pipeline stage is known."""
        return bool((self._stage != UNKNOWN_STAGE).any())

    @cached_property
    def arrivals(self) -> pd.DataFrame:
        """The collectives that peers share, with how late each member arrived."""
        return arrivals(self.collectives, self._stage)

    @cached_property
    def whole_us(self) -> float:
        """What a delay is a share of: the step, or the time in collectives where no rank has step times."""
        if self.job.has_step_times:
            return self.job.step_us
        return float(self._per_step(self.collectives, "duration_us").dropna().median())

    @cached_property
    def step_excess(self) -> pd.DataFrame:
        """For each rank and step: its computing, free and own (the two together) time, less its median peer's.

        A step that no peer has whole is left out, unless the rank has no other.
        """
        times = self._times_of_each_step()
        peers = [times["rank"].map(self._stage), times["step"]]
        excess = times.assign(
            **{part: times[part] - group_quantile(times[part], peers, _MEDIAN) for part in _OWN_TIMES}
        )
        has_peer = times.groupby(peers, dropna=False)["own_us"].transform("size") > 1
        return excess[has_peer | ~has_peer.groupby(times["rank"]).transform("any")]

    @cached_property
    def step_excess_over_sound_peers(self) -> pd.DataFrame:
        """The same, but against the lower quartile in those steps in which the median peer is itself slow."""
        steps = self.step_excess
        peers = [steps["rank"].map(self._stage), steps["step"]]
        quartiles = pd.DataFrame({part: group_quantile(steps[part], peers, LOWER_QUARTILE) for part in _OWN_TIMES})
        is_median_slow = -quartiles["own_us"] >= RECURRING_SHARE * self.whole_us
        return steps.assign(**{part: steps[part] - quartiles[part].where(is_median_slow, 0) for part in _OWN_TIMES})

    @cached_property
    def excess(self) -> pd.DataFrame:
        """For each rank: how late it arrives (`late_us`), and how its times differ from those of its peers.

        `computing_us`, `free_us` and `own_us` are how much longer it takes. `spared_us` and `unexposed_us` are
        how much less it has of collectives and of exposed communication.
        """
        ranks = self.job.compared
        times = self.step_excess.groupby("rank")[_OWN_TIMES].mean().reindex(ranks.index)
        times["spared_us"] = -self._per_step(self.collectives, "duration_us")
        times["unexposed_us"] = -ranks["exposed_communication_us"]
        excess = times.astype("float64").apply(lambda column: column - self._of_peers(column, LOWER_QUARTILE))
        # A rank without collectives shows its lateness by how much less it waits.
        has_peer = self._stage.duplicated(keep=False)
        late_by_waits = excess["unexposed_us"].where(times["spared_us"].isna() & has_peer)
        return excess.assign(late_us=self._per_step(self.arrivals, "late_us").fillna(late_by_waits))

    def transfer_excess_us(self) -> pd.Series:
        """Return how much longer each rank's transfers take than its peers', beyond what their sizes explain."""
        rows = self.arrivals
        if rows["size_bytes"].count():
            rows = rows.assign(transfer_us=rows["transfer_us"] - explained_by_size_us(rows, self._stage))
        transfer_us = self._per_step(rows, "transfer_us").astype("float64")
        return transfer_us - self._of_peers(transfer_us, LOWER_QUARTILE)

    def late_in_every_step(self) -> pd.Series:
        """Return for each rank whether it has several steps, and is late in each by half of `RECURRING_SHARE`."""
        late_us = self.arrivals.groupby(["rank", "step"])["late_us"].sum()
        is_late = (late_us >= RECURRING_SHARE / 2 * self.whole_us).groupby("rank")
        always = is_late.all() & (is_late.size() >= SEVERAL_STEPS)
        return always.reindex(self.excess.index, fill_value=False)

    def delays(self, excess_us: pd.Series, recurring: pd.Series | bool = False) -> pd.Series:
        """Return the delay of each rank that is late by an excess that is neither small nor chance.

        The delay is the smaller of its excess and its lateness. A smaller one counts for the `recurring` ranks.
        """
        late_us = self.excess["late_us"]
        delay_us = excess_us.clip(upper=late_us).where(late_us.notna())
        is_clear = delay_us >= CLEAR_SHARE * self.whole_us
        recurs = (delay_us >= RECURRING_SHARE * self.whole_us) & recurring
        beyond_chance = excess_us > _STANDARD_ERRORS * self._standard_error(excess_us)
        return delay_us[(is_clear | recurs) & beyond_chance]

    def clear_excess_us(self) -> pd.Series:
        """Return how much longer ranks compute and idle than their peers, where that is neither small nor chance."""
        excess_us = self.excess["own_us"]
        is_clear = excess_us >= CLEAR_SHARE * self.whole_us
        return excess_us[is_clear & (excess_us > _STANDARD_ERRORS * self._standard_error(excess_us))]

    def _standard_error(self, excess_us: pd.Series) -> pd.Series:
        """Return each rank's error: from the spread between steps, else from that between many peers, else 0."""
        steps = self.step_excess.groupby("rank")["own_us"].agg(["sem", "size"]).reindex(excess_us.index)
        between_steps = self._of_peers(steps["sem"].where(steps["size"] >= SEVERAL_STEPS), _MEDIAN)
        deviations = (excess_us - self._of_peers(excess_us, _MEDIAN)).abs()
        has_many_peers = self._stage.map(self._stage.value_counts()) >= _MANY_PEERS
        between_peers = _DEVIATIONS_PER_MAD * self._of_peers(deviations, _MEDIAN).where(has_many_peers, 0)
        return between_steps.fillna(between_peers)

    def _times_of_each_step(self) -> pd.DataFrame:
        """Return rank, step, and the computing, free and own time of that step, as a mean over devices.

        The computing is as if the experts' load were even, since a rank is not to blame for the tokens that it is sent.
        """
        times = self.job.steps.groupby(["rank", "step"], dropna=False)[["computing_us", "free_us"]].mean()
        if len(self.job.experts):
            times["computing_us"] -= self.experts.surplus_us.reindex(times.index).fillna(0)
        times = times.reset_index()
        return times.assign(own_us=times["computing_us"] + times["free_us"])

    @cached_property
    def usual_computing_us(self) -> pd.Series:
        """For each rank, the median computing of its stage, as it was measured."""
        return self._of_peers(self.job.compared["computing_us"], _MEDIAN)

    def _of_peers(self, by_rank: pd.Series, share: float) -> pd.Series:
        """Return for each rank a quantile of the values in its stage."""
        return group_quantile(by_rank, self._stage, share)

    def _per_step(self, rows: pd.DataFrame, column: str) -> pd.Series:
        """Return each loaded rank's sum of a column per step, or NA where it has no rows."""
        shares = rows[column] / self.job.divisor(rows)
        return shares.groupby(rows["rank"]).sum().reindex(self._stage.index)


def idle_beyond_other_stages_us(computing_us: pd.Series, idle_us: pd.Series, steps: pd.Series) -> pd.Series:
    """Return how much longer each stage idles than the lower quartile of the stages in the same one of `steps`.

    What a stage computes less than they do is taken off, since a host that sets the pace leaves that time idle.
    """
    more_idle_us = idle_us - group_quantile(idle_us, steps, LOWER_QUARTILE)
    less_computing_us = group_quantile(computing_us, steps, _MEDIAN) - computing_us
    return (more_idle_us - less_computing_us.clip(lower=0)).clip(lower=0)


def idle_stages(job: Job) -> pd.DataFrame:
    """Return the `free_us`, and its `excess_us`, of each stage whose ranks all idle for clearly longer than others'."""
    if job.stages.nunique() < 2:
        return pd.DataFrame({"free_us": [], "excess_us": []})
    ranks = job.compared.dropna(subset=["pipeline_stage", "computing_us", "free_us"]).groupby("pipeline_stage")
    stages = ranks.agg({"computing_us": "median", "free_us": "min"})
    one_step = pd.Series(0, index=stages.index)
    stages["excess_us"] = idle_beyond_other_stages_us(stages["computing_us"], stages["free_us"], one_step)
    return stages.loc[stages["excess_us"] >= CLEAR_SHARE * job.step_us, ["free_us", "excess_us"]]


def unequal_stages(job: Job, stragglers: pd.DataFrame) -> pd.DataFrame | None:
    """Return the job's `stage_splits` without the stragglers that compute slowly, if the stages clearly differ."""
    stages = job.stage_splits(without=stragglers.loc[stragglers["cause"] == "computing", "rank"].tolist())
    load_us = stages["computing_us"]
    least_us = max(CLEAR_SHARE * job.step_us, _UNEQUAL_SHARE * load_us.max())
    if len(stages) > 1 and load_us.max() - load_us.min() >= least_us:
        return stages
    return None
