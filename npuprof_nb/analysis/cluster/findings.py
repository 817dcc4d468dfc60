"""What to change in a job, ranked by the gain that its replay predicts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from npuprof_nb.analysis.advice.experts import how_to_balance, layers_in_words
from npuprof_nb.analysis.advice.rule import Finding, findings_table
from npuprof_nb.analysis.cluster import costs
from npuprof_nb.analysis.cluster.experts import Imbalance
from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, RECURRING_SHARE, SEVERAL_STEPS, unequal_stages
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.model.units import duration, ranks_in_words

# Steps are uneven if, in the median, a step's slowest rank loses this share of the step, and this many times the delay
# of any straggler.
_UNEVEN_SHARE = 2 * CLEAR_SHARE
_UNEVEN_FACTOR = 1.5
# A rank stalls if it loses this share of the step at once.
_STALL_SHARE = 0.5

EXPERT_IMBALANCE = "expert_imbalance"
UNEQUAL_STAGES = "unequal_stages"

# A finding, after the name of its rule.
_Named = tuple[str, Finding]


class Cause(NamedTuple):
    """A cause of straggling: the name of its rule, the cause in a few words, and what to do."""

    rule: str
    words: str
    action: str


CAUSES = {
    "computing": Cause(
        "slow_card",
        "slower computing",
        "Diff it against a peer. The same shapes in longer kernels point to the card: check its clock and temperature. "
        "Larger shapes or more calls point to uneven data, or in serving to unequal batches.",
    ),
    "idle": Cause(
        "slow_host",
        "an idle device",
        "Open its Profile and see gaps(). Check that host's CPU load and core binding, its data loading, "
        "and any logging or saving that only this rank does.",
    ),
    "link": Cause("slow_link", "a slow link", "Check that link's cabling, switch port and error counters."),
    "unknown": Cause("late_rank", "arriving late", "Add its step_trace_time.csv or its kernels, to see why."),
}


def findings(analysis: StragglerAnalysis) -> pd.DataFrame:
    """Return the table of findings on the stragglers, the experts, the stages and the steps."""
    found = [
        *_on_stragglers(analysis),
        *_on_experts(analysis),
        *_on_stages(analysis),
        *_on_steps(analysis),
    ]
    return findings_table(found)


def who_holds_up(stragglers: pd.DataFrame) -> str:
    """Return ``Rank 3 holds the others up``, or ``Ranks 8-15 hold the others up``."""
    who = ranks_in_words(stragglers["rank"]).capitalize()
    if len(stragglers) == 1:
        return f"{who} holds the others up"
    return f"{who} hold the others up"


def _with_gain(finding: Finding, gain_us: float) -> Finding:
    """Return a finding with the gain that a replay predicts, to which its bound is raised if it was lower."""
    gain_us = max(gain_us, 0.0)
    return replace(finding, gain_us=gain_us, at_stake_us=max(finding.at_stake_us or 0.0, gain_us))


def _on_stragglers(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding for each cause. The job waits for its latest rank, so the delays of several do not add up."""
    stragglers, replay = analysis.stragglers, analysis.whole_replay
    for name, rows in stragglers.groupby("cause"):
        cause = CAUSES[name]
        worst = next(rows.itertuples())
        text = f"{who_holds_up(rows)} through {cause.words}."
        if len(rows) > 1:
            text += f" The worst is rank {worst.rank}."
        finding = Finding(worst.delay_us, f"{text} {worst.evidence}", cause.action, ranks_in_words(rows["rank"]))
        if replay is not None:
            gain_us = costs.gain_of_cause_us(replay, stragglers, name)
            if len(analysis.job.experts):  # A typical rank would also have a typical load on its experts.
                gain_us = min(gain_us, worst.delay_us)
            finding = _with_gain(finding, gain_us)
        yield cause.rule, finding


def _on_experts(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding if uneven experts cost the step enough. Only time in which the ranks wait can be won."""
    imbalance, job = analysis.imbalance, analysis.job
    if imbalance is None:
        return
    at_stake_us = min(imbalance.time_us, job.compared["exposed_communication_us"].max())
    if not at_stake_us >= RECURRING_SHARE * job.step_us:
        return
    text = (
        f"The experts' load is uneven. {who_is_busiest(imbalance)}. The busiest rank's experts take "
        f"{duration(imbalance.busiest_us)} there, against a mean of {duration(imbalance.mean_us)}, "
        "and the others wait for it."
    )
    action = how_to_balance(job.phase)
    if imbalance.moves:
        action += " A fixed placement cannot follow a load that moves: larger batches even it out."
    where = _layers_of(imbalance)
    if not imbalance.moves:
        where = f"{ranks_in_words(imbalance.ranks if imbalance.rank is None else [imbalance.rank])}, {where}"
    finding = Finding(at_stake_us, text, action, where)
    if (replay := analysis.whole_replay) is not None:
        finding = _with_gain(finding, min(costs.gain_of_even_data_us(replay, analysis.stragglers), at_stake_us))
    yield EXPERT_IMBALANCE, finding


def who_is_busiest(imbalance: Imbalance) -> str:
    """Return ``Rank 2 is the busiest in layer 3``, or the like where no one rank is."""
    layers = _layers_of(imbalance)
    if imbalance.moves:
        return f"The busiest rank changes from step to step in {layers}"
    if len(imbalance.ranks) == 1:
        return f"Rank {imbalance.ranks[0]} is the busiest in {layers}"
    who = f"{ranks_in_words(imbalance.ranks).capitalize()} are the busiest in {layers}"
    if imbalance.rank is None:
        return who
    return f"{who}, most of all rank {imbalance.rank}"


def _layers_of(imbalance: Imbalance) -> str:
    text = layers_in_words(imbalance.layers) if imbalance.layers else "the layers with experts"
    if imbalance.stage is None:
        return text
    return f"{text} of stage {imbalance.stage}"


def _on_stages(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding if some pipeline stage computes for clearly longer than another."""
    stages = unequal_stages(analysis.job, analysis.stragglers)
    if stages is None:
        return
    finding = _unequal_stages(stages)
    if (replay := analysis.whole_replay) is not None:
        finding = _with_gain(finding, replay.gain_us(costs.scenario_of("stages", replay)))
    yield UNEQUAL_STAGES, finding


def _unequal_stages(stages: pd.DataFrame) -> Finding:
    load_us = stages["computing_us"]
    heavy = load_us.idxmax()
    light = load_us.idxmin()
    text = (
        f"The pipeline stages are unequal: stage {heavy} computes for {duration(load_us[heavy])}, "
        f"and stage {light} for {duration(load_us[light])}."
    )
    action = (
        f"Move layers from stage {heavy} to stage {light}. The last stage also has the output layer and the loss, "
        "and the first the embedding."
    )
    heavy_ranks = stages["ranks"][heavy]
    if len(heavy_ranks) == 1:
        action += " Only one rank of that stage is loaded, so a slow card would look the same."
    return Finding(load_us.max() - load_us.mean(), text, action, f"stage {heavy} ({ranks_in_words(heavy_ranks)})")


def _on_steps(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding if each step has a slow rank although none is slow on average, or else if one step stalls."""
    steps = analysis.peers.step_excess.dropna(subset=["step", "own_us"])
    replay = analysis.whole_replay
    if analysis.replay is not None:  # Free time that is a wait says nothing of the rank, nor of its peers.
        stages = analysis.job.stages
        steps = steps[~steps["rank"].map(stages).isin(stages[analysis.replay.waiting_ranks])]
    if analysis.obstacle or steps["step"].nunique() < SEVERAL_STEPS:
        return
    step_us = analysis.job.step_us
    stragglers = analysis.stragglers
    slowest = steps.loc[steps.groupby("step")["own_us"].idxmax()]
    worst = slowest.loc[slowest["own_us"].idxmax()]
    least_us = max([_UNEVEN_SHARE * step_us, *(_UNEVEN_FACTOR * stragglers["delay_us"])])
    if slowest["rank"].nunique() > 1 and slowest["own_us"].median() >= least_us:
        finding = _uneven_steps(slowest)
        if replay is not None:
            finding = _with_gain(finding, costs.gain_of_even_data_us(replay, stragglers))
        yield "uneven_steps", finding
    elif worst["own_us"] >= _STALL_SHARE * step_us and worst["rank"] not in stragglers["rank"].tolist():
        rank = int(worst["rank"])
        finding = _stall(rank, analysis.job.own_step(rank, worst["step"]), worst["own_us"], steps=len(slowest))
        if replay is not None and replay.covers(worst["step"]):
            gain_us = replay.gain_us(costs.scenario_of([rank], replay))
            finding = _with_gain(finding, min(gain_us, worst["own_us"] / len(slowest)))
        yield "stall", finding


def _uneven_steps(slowest: pd.DataFrame) -> Finding:
    """Word the finding, from the excess of each step's slowest rank."""
    lost_us = slowest["own_us"].mean()
    if slowest["computing_us"].sum() >= slowest["free_us"].sum():
        verb = "computes"
        action = "Give the ranks batches of equal size: pack sequences, or sort them by length."
    else:
        verb = "idles"
        action = "Look for pauses on the hosts: data loading, or garbage collection, which can be run on all at once."
    text = f"The slowest rank changes from step to step, and {verb} for {duration(lost_us)} longer than its peers."
    return Finding(lost_us, text, action)


def _stall(rank: int, step: int, lost_us: float, steps: int) -> Finding:
    text = f"Rank {rank} stalls in step {step}, which takes it {duration(lost_us)} longer than its peers."
    action = f"See c[{rank}].select(steps={step}).gaps(). Saving, logging and garbage collection are usual causes."
    return Finding(lost_us / steps, text, action, f"rank {rank}")
