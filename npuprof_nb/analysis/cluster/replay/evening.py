"""The times that the parts of a job would take with some of its unevenness gone.

Ranks are set against their peers in the same step, so what all of them do in one step alone is not uneven.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, RECURRING_SHARE, idle_beyond_other_stages_us
from npuprof_nb.analysis.cluster.quantiles import LOWER_QUARTILE, group_quantile
from npuprof_nb.analysis.cluster.replay.calls import INSTANT_US
from npuprof_nb.analysis.cluster.replay.graph import Durations
from npuprof_nb.analysis.cluster.replay.program import Program
from npuprof_nb.analysis.cluster.sizes import size_factors
from npuprof_nb.model.columns import Flags, Integers, Reals, distinct_rows

_MEDIAN = 0.5


@dataclass(frozen=True)
class Scenario:
    """What is evened out.

    The `typical` ranks compute and idle like a typical peer. With `shares_work`, all ranks compute for their stage's
    mean instead. With `equal_stages`, the stages compute for the mean of them all. The transfers in which a `mended`
    rank takes part last as long as their like, unless an `unmended` one does too. The `prompt_stages` idle no
    longer than a typical stage.
    """

    typical: frozenset[int] = frozenset()
    shares_work: bool = False
    equal_stages: bool = False
    mended: frozenset[int] = frozenset()
    unmended: frozenset[int] = frozenset()
    prompt_stages: frozenset[int] = frozenset()


class Evening:
    """Gives the durations of any scenario.

    `late_start_us` is idle time before each row that only ranks which are not made typical have. `sound_transfer_us`
    is what each transfer would take without slow links.
    """

    def __init__(self, program: Program, recorded: Durations, late_start_us: Reals, sound_transfer_us: Reals) -> None:
        calls = program.calls
        self._calls = calls
        self._recorded = recorded
        self._late_start_us = late_start_us
        self._sound_transfer_us = sound_transfer_us
        self._lap, self._position = calls["lap"].to_numpy(), calls["position"].to_numpy()
        self._laps = calls.loc[calls["is_end"], ["stage", "step", "position", "end_us"]].reset_index(drop=True)
        self._step_us = float(self._laps["end_us"].median())
        self._cohort, self._first_of_cohort = distinct_rows([self._laps["stage"], self._laps["step"]])
        # Rows are alike if they have the same place in equally long programs of one stage.
        self._size = self._laps["position"].to_numpy()
        self._like, _ = distinct_rows([calls["stage"], calls["position"], pd.Series(self._size[self._lap])])

    def durations(self, scenario: Scenario) -> Durations:
        """Return the times of all rows in a scenario."""
        computing_us, idle_us, transfer_us = self._recorded
        idle_us = idle_us + self._late_start_us
        if scenario.typical:
            is_typical = self._calls["rank"].isin(scenario.typical).to_numpy()
            computing_us = np.where(is_typical, self._typical_computing_us, computing_us)
            idle_us = np.where(is_typical, self._typical_idle_us, idle_us)
        if scenario.shares_work:
            computing_us = self._mean_computing_us
        if scenario.equal_stages:
            load_us = computing_us if scenario.shares_work else self._typical_computing_us
            computing_us = np.maximum(computing_us + load_us * (self._stage_factors(load_us) - 1), 0)
        if scenario.shares_work:
            computing_us = np.maximum(computing_us - self._absorbed_us, 0)
        if scenario.prompt_stages:
            is_prompt = self._calls["stage"].isin(scenario.prompt_stages).to_numpy()
            idle_us = np.maximum(idle_us - is_prompt * self.idle_of_stage_us, 0)
        if scenario.mended:
            is_mended = self._meets(scenario.mended) & ~self._meets(scenario.unmended)
            transfer_us = np.where(is_mended, self._typical_transfer_us, transfer_us)
        return Durations(computing_us, idle_us, transfer_us)

    @cached_property
    def _typical_computing_us(self) -> Reals:
        return self._of_typical_peer(self._recorded.computing_us)

    @cached_property
    def _typical_idle_us(self) -> Reals:
        return self._of_typical_peer(self._recorded.idle_us)

    @cached_property
    def _typical_transfer_us(self) -> Reals:
        """The median of the like transfers in the step, among those not clearly slow. A larger one may take longer."""
        like, _ = distinct_rows([pd.Series(self._like), self._calls["step"]])
        alike, transfer_us = pd.Series(like), pd.Series(self._sound_transfer_us)
        most_us = group_quantile(transfer_us, alike, LOWER_QUARTILE) + RECURRING_SHARE * self._step_us
        usual_us = group_quantile(transfer_us.where(transfer_us <= most_us), alike, _MEDIAN).to_numpy()
        factors = size_factors(self._calls["size_bytes"], self._calls["meeting"].to_numpy(), like).to_numpy()
        return np.where(factors == 1, usual_us, np.minimum(self._sound_transfer_us, usual_us * factors.clip(min=1)))

    @cached_property
    def _mean_computing_us(self) -> Reals:
        """The mean computing of the stage in the step, divided among the rows as it is in the mean of all steps."""
        computing_us = self._recorded.computing_us
        shape = _means(computing_us, self._like)
        mean_total_us = _means(self._totals(computing_us), self._cohort)
        return shape * (mean_total_us / np.maximum(self._totals(shape), INSTANT_US))[self._lap]

    @cached_property
    def _lap_computing_us(self) -> Reals:
        return self._totals(self._recorded.computing_us)

    @cached_property
    def _lap_idle_us(self) -> Reals:
        return self._totals(self._recorded.idle_us)

    @cached_property
    def _is_usual(self) -> Flags:
        """Tell for each lap whether its computing and idling together are not clearly longer than its peers'."""
        own_us = self._lap_computing_us + self._lap_idle_us
        quartile_us = group_quantile(pd.Series(own_us), pd.Series(self._cohort), LOWER_QUARTILE).to_numpy()
        return own_us <= quartile_us + CLEAR_SHARE * self._step_us

    @cached_property
    def _typical_lap(self) -> Integers:
        """For each lap, the median of the usual ones of its stage and step.

        One rank stands for both computing and idling, since a rank that computes for longer may idle the less for it.
        """
        order = np.lexsort((self._lap_computing_us + self._lap_idle_us, self._cohort))
        usual_count = np.bincount(self._cohort[self._is_usual])[self._cohort]
        return order[np.searchsorted(self._cohort[order], self._cohort) + (usual_count - 1) // 2]

    @cached_property
    def _absorbed_us(self) -> Reals:
        """The part of each row's mean computing that only fills idle time. It is below 0 where it leaves more idle.

        Where the host sets the pace, a rank that computes for longer idles for less. That is taken to hold as far as
        some rank of the stage shows it.
        """
        more_computing_us = self._lap_computing_us - self._lap_computing_us[self._typical_lap]
        less_idle_us = self._lap_idle_us[self._typical_lap] - self._lap_idle_us
        filled_us = pd.Series(np.minimum(more_computing_us, less_idle_us)).groupby(self._cohort).transform("max")
        freed_us = np.maximum(more_computing_us, less_idle_us) * self._is_usual
        freed_us = pd.Series(freed_us).groupby(self._cohort).transform("min")
        absorbed_us = _means(more_computing_us, self._cohort).clip(freed_us.to_numpy(), filled_us.to_numpy())
        share = absorbed_us / np.maximum(self._totals(self._mean_computing_us), INSTANT_US)
        return self._mean_computing_us * share[self._lap]

    @cached_property
    def idle_of_stage_us(self) -> Reals:
        """The part of each row's typical idling that a typical stage does not have."""
        typical = self._typical_lap[self._first_of_cohort]
        idle_us = pd.Series(self._lap_idle_us[typical])
        steps = self._laps["step"].take(typical).reset_index(drop=True)
        excess_us = idle_beyond_other_stages_us(pd.Series(self._lap_computing_us[typical]), idle_us, steps)
        share = (excess_us / idle_us.clip(lower=INSTANT_US)).to_numpy()
        return self._typical_idle_us * share[self._cohort][self._lap]

    def _of_typical_peer(self, times_us: Reals) -> Reals:
        """Return for each row the time of the stage's typical rank in that step.

        A rank that makes other calls than that one keeps its own times, scaled to that one's total.
        """
        totals_us, peer = self._totals(times_us), self._typical_lap
        is_alike = (self._size[peer] == self._size)[self._lap]
        peers_row = np.flatnonzero(self._position == 0)[peer][self._lap] + np.where(is_alike, self._position, 0)
        scale = totals_us[peer] / np.maximum(totals_us, INSTANT_US)
        return np.where(is_alike, times_us[peers_row], times_us * scale[self._lap])

    def _stage_factors(self, load_us: Reals) -> Reals:
        """Return for each row what brings its stage's load in that step to the mean of the stages."""
        stage_us = _means(self._totals(load_us), self._cohort)[self._first_of_cohort]
        step, _ = distinct_rows([self._laps["step"].take(self._first_of_cohort)])
        return (_means(stage_us, step) / np.maximum(stage_us, INSTANT_US))[self._cohort][self._lap]

    def _meets(self, ranks: frozenset[int]) -> Flags:
        """Tell for each row whether one of these ranks is a member of its meeting."""
        meeting = self._calls["meeting"].to_numpy() + 1
        return np.bincount(meeting, self._calls["rank"].isin(ranks))[meeting] > 0

    def _totals(self, times_us: Reals) -> Reals:
        return np.bincount(self._lap, times_us).astype("float64")


def _means(values: Reals, group: Integers) -> Reals:
    """Return for each value the mean of its group. The groups are numbered from 0, and none is empty."""
    return (np.bincount(group, values) / np.bincount(group))[group]
