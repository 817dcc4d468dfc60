"""What to change in a job, ranked by the gain that its replay predicts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from npuprof_nb.analysis.advice.experts import how_to_balance, layers_in_words
from npuprof_nb.analysis.advice.rule import Finding, findings_table
from npuprof_nb.analysis.cluster import costs, occasions
from npuprof_nb.analysis.cluster.experts import Imbalance
from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, RECURRING_SHARE, SEVERAL_STEPS, unequal_stages
from npuprof_nb.analysis.cluster.replay.evening import Scenario
from npuprof_nb.analysis.cluster.replay.job_replay import JobReplay
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.units import duration, ranks_in_words, runs_in_words

# Uneven steps are told of if their slowest ranks lose this many times the delay of any straggler.
_UNEVEN_FACTOR = 1.5
# A rank stalls if it loses this share of the step at once.
_STALL_SHARE = 0.5
# Stages are as heavy as the heaviest, or as light as the lightest, within this share of the difference between those.
_SAME_LOAD_SHARE = 0.1

EXPERT_IMBALANCE = "expert_imbalance"
UNEQUAL_STAGES = "unequal_stages"
IDLE_STAGE = "idle_stage"
UNEVEN_STEPS = "uneven_steps"
STALL = "stall"
UNEXPLAINED = "unexplained"

# A finding, after the name of its rule.
_Named = tuple[str, Finding]


class Cause(NamedTuple):
    """A cause of straggling: the name of its rule, and as messages for `tr` the cause in brief and what to do."""

    rule: str
    words: str
    action: str


CAUSES = {
    "computing": Cause(
        "slow_card",
        translatable("slower computing"),
        translatable(
            "Diff it against a peer. The same shapes in longer kernels point to the card: check its clock and "
            "temperature. Larger shapes or more calls point to uneven data, or in serving to unequal batches."
        ),
    ),
    "idle": Cause(
        "slow_host",
        translatable("an idle device"),
        translatable(
            "Open its Profile and see gaps(). Check that host's CPU load and core binding, its data loading, and any "
            "logging or saving that only this rank does."
        ),
    ),
    "link": Cause(
        "slow_link",
        translatable("a slow link"),
        translatable("Check that link's cabling, switch port and error counters."),
    ),
    "unknown": Cause(
        "late_rank",
        translatable("arriving late"),
        translatable("Its step_trace_time.csv or its kernels would show why."),
    ),
}


def findings(analysis: StragglerAnalysis) -> pd.DataFrame:
    """Return the table of findings on the stragglers, the experts, the stages and the steps."""
    found = [
        *_on_stragglers(analysis),
        *_on_experts(analysis),
        *_on_stages(analysis),
        *_on_idle_stages(analysis),
        *_on_steps(analysis),
    ]
    return findings_table([*found, *_on_the_rest(analysis, dict(found))])


def even_job(analysis: StragglerAnalysis, replay: JobReplay) -> Scenario:
    """Return the scenario in which all is evened out, with the idling of those stages that idle for longer."""
    return replace(costs.scenario_of("all", replay), prompt_stages=frozenset(analysis.idle_stages.index))


def who_holds_up(stragglers: pd.DataFrame) -> str:
    """Return ``Rank 3 holds the others up``, or ``Ranks 8-15 hold the others up``."""
    ranks = ranks_in_words(stragglers["rank"]).capitalize()
    return tr_count(len(stragglers), "{ranks} holds the others up", "{ranks} hold the others up", ranks=ranks)


def _with_gain(finding: Finding, gain_us: float) -> Finding:
    """Return a finding with the gain that a replay predicts, to which its bound is raised if it was lower."""
    gain_us = max(gain_us, 0.0)
    return replace(finding, gain_us=gain_us, at_stake_us=max(finding.at_stake_us or 0.0, gain_us))


def _on_stragglers(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding for each cause that lasts, with the delay of the worst rank or the gain from mending all."""
    stragglers, replay = analysis.stragglers, analysis.whole_replay
    for name, rows in stragglers[~analysis.is_stall].groupby("cause"):
        cause = CAUSES[name]
        worst = next(rows.itertuples())
        text = tr("{who_holds_up} through {cause}.", who_holds_up=who_holds_up(rows), cause=tr(cause.words))
        if len(rows) > 1:
            text = sentences(text, tr("The worst is rank {rank}.", rank=worst.rank))
        text = sentences(text, worst.evidence)
        finding = Finding(worst.delay_us, text, tr(cause.action), ranks_in_words(rows["rank"]))
        if replay is not None:
            gain_us = costs.gain_of_mending_us(replay, stragglers, rows)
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
    text = tr(
        "The experts' load is uneven. {who_is_busiest}. The busiest rank's experts take {busiest} there, against a "
        "mean of {mean}, and the others wait for it.",
        who_is_busiest=who_is_busiest(imbalance),
        busiest=duration(imbalance.busiest_us),
        mean=duration(imbalance.mean_us),
    )
    action = how_to_balance(job.phase)
    where = _layers_of(imbalance)
    if imbalance.moves:
        action = sentences(action, tr("A fixed placement cannot follow a load that moves: larger batches even it out."))
    else:
        ranks = imbalance.ranks if imbalance.rank is None else [imbalance.rank]
        where = tr("{ranks}, {layers}", ranks=ranks_in_words(ranks), layers=where)
    finding = Finding(at_stake_us, text, action, where)
    if (replay := analysis.whole_replay) is not None:
        finding = _with_gain(finding, min(costs.gain_of_even_data_us(replay, analysis.stragglers), at_stake_us))
    yield EXPERT_IMBALANCE, finding


def who_is_busiest(imbalance: Imbalance) -> str:
    """Return ``Rank 2 is the busiest in layer 3``, or the like where no one rank is."""
    layers = _layers_of(imbalance)
    if imbalance.moves:
        return tr("The busiest rank changes from step to step in {layers}", layers=layers)
    ranks = ranks_in_words(imbalance.ranks).capitalize()
    who = tr_count(
        len(imbalance.ranks),
        "{ranks} is the busiest in {layers}",
        "{ranks} are the busiest in {layers}",
        ranks=ranks,
        layers=layers,
    )
    if len(imbalance.ranks) == 1 or imbalance.rank is None:
        return who
    return tr("{who_is_busiest}, most of all rank {rank}", who_is_busiest=who, rank=imbalance.rank)


def _layers_of(imbalance: Imbalance) -> str:
    layers = layers_in_words(imbalance.layers) if imbalance.layers else tr("the layers with experts")
    if imbalance.stage is None:
        return layers
    return tr("{layers} of stage {stage}", layers=layers, stage=imbalance.stage)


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
    """Word the finding. Its place is the heavy stages, or the light ones if those are the exception."""
    load_us = stages["computing_us"]
    margin_us = _SAME_LOAD_SHARE * (load_us.max() - load_us.min())
    heavy = stages[load_us >= load_us.max() - margin_us]
    light = stages[load_us <= load_us.min() + margin_us]
    places = {"heavy": _stages_in_words(heavy.index), "light": load_us.idxmin()}
    text = tr_count(
        len(heavy),
        "The pipeline stages are unequal: {heavy} computes for {most}, and stage {light} for {least}.",
        "The pipeline stages are unequal: {heavy} compute for up to {most}, and stage {light} for {least}.",
        most=duration(load_us.max()),
        least=duration(load_us.min()),
        **places,
    )
    action = tr(
        "Move layers from {heavy} to stage {light}. The last stage also has the output layer and the loss, and the "
        "first the embedding.",
        **places,
    )
    if len(heavy["ranks"].explode()) == 1:
        action = sentences(action, tr("Only one rank of that stage is loaded, so a slow card would look the same."))
    odd = light if len(light) < len(heavy) else heavy
    return Finding(load_us.max() - load_us.mean(), text, action, _place_of(odd.index, odd["ranks"].explode()))


def _stages_in_words(stages: Iterable[int]) -> str:
    """Return ``stage 1`` or ``stages 0-2, 5``."""
    numbers = set(stages)
    spelt, _ = runs_in_words(numbers)
    return tr_count(len(numbers), "stage {numbers}", "stages {numbers}", numbers=spelt)


def _place_of(stages: Iterable[int], ranks: Iterable[int]) -> str:
    return tr("{stages} ({ranks})", stages=_stages_in_words(stages), ranks=ranks_in_words(ranks))


def _on_idle_stages(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding if all ranks of a stage idle for longer than those of others, which no peer of theirs shows."""
    stages, replay = analysis.idle_stages, analysis.whole_replay
    if stages.empty or replay is None:
        return
    excess_us = float(replay.idle_of_stages_us(stages.index).max())
    ranks = analysis.job.stages.index[analysis.job.stages.isin(stages.index)]
    text = tr(
        "The pipeline waits for {stages}, where every rank idles for {excess} longer than in other stages.",
        stages=_stages_in_words(stages.index),
        excess=duration(excess_us),
    )
    action = tr(
        "See c[{rank}].gaps(). Look for what only those hosts do, such as loading the data in the first stage, or "
        "logging in the last.",
        rank=ranks[0],
    )
    finding = Finding(excess_us, text, action, _place_of(stages.index, ranks))
    yield IDLE_STAGE, _with_gain(finding, replay.gain_us(Scenario(prompt_stages=frozenset(stages.index))))


def _on_steps(analysis: StragglerAnalysis) -> Iterator[_Named]:
    """Yield a finding if the ranks that are no stragglers take turns at being slow, and one if any rank stalls."""
    if analysis.obstacle:
        return
    step_us, stragglers, replay = analysis.job.step_us, analysis.stragglers, analysis.whole_replay
    steps = analysis.step_losses
    steps = steps[~steps["rank"].isin(stragglers.loc[stragglers["cause"] != "link", "rank"])]
    slowest = occasions.slowest_of_each_step(steps)
    least_us = max([occasions.UNEVEN_SHARE * step_us, *(_UNEVEN_FACTOR * stragglers["delay_us"])])
    stalls = analysis.stalls
    if occasions.take_turns(slowest, least_us):
        finding = _uneven_steps(slowest)
        if replay is not None:
            finding = _with_gain(finding, costs.gain_of_even_data_us(replay, stragglers))
        yield UNEVEN_STEPS, finding
    elif stalls.empty and len(slowest) >= SEVERAL_STEPS:
        stalls = slowest[slowest["own_us"] >= _STALL_SHARE * step_us].nlargest(1, "own_us")
    if len(stalls):
        yield STALL, _on_stalls(analysis, stalls)


def _uneven_steps(slowest: pd.DataFrame) -> Finding:
    """Word the finding, from the excess of each step's slowest rank."""
    lost_us = slowest["own_us"].mean()
    if slowest["computing_us"].sum() >= slowest["free_us"].sum():
        text = tr(
            "The slowest rank changes from step to step, and computes for {excess} longer than its peers.",
            excess=duration(lost_us),
        )
        action = tr("Give the ranks batches of equal size: pack sequences, or sort them by length.")
    else:
        text = tr(
            "The slowest rank changes from step to step, and idles for {excess} longer than its peers.",
            excess=duration(lost_us),
        )
        action = tr(
            "Look for pauses on the hosts: data loading, or garbage collection, which can be run on all at once."
        )
    return Finding(lost_us, text, action)


def _on_stalls(analysis: StragglerAnalysis, stalls: pd.DataFrame) -> Finding:
    """Return the finding on these rows of `PeerComparison.step_excess`, of which the first is the worst."""
    worst = next(stalls.itertuples())
    rank, step = int(worst.rank), analysis.job.own_step(worst.rank, worst.step)
    steps = analysis.peers.step_excess["step"].nunique()
    text = tr(
        "Rank {rank} stalls in step {step}, which takes it {excess} longer than its peers.",
        rank=rank,
        step=step,
        excess=duration(worst.own_us),
    )
    if rank in analysis.stalls["rank"].tolist():
        text = sentences(text, tr("That happens once in {steps:,} steps.", steps=steps))
    if len(stalls) > 1:
        others = ranks_in_words(stalls["rank"].iloc[1:])
        text = sentences(text, tr("Also slow in one step: {ranks}.", ranks=others))
    selected = f"c[{rank}].select(steps={step})"
    if worst.computing_us > worst.free_us:
        action = tr("Diff {selected} against another step, for a larger batch or work done once.", selected=selected)
    else:
        action = tr(
            "See {selected}.gaps(). Saving, logging and garbage collection are usual causes.", selected=selected
        )
    action = sentences(action, tr("A longer capture shows how often it recurs."))
    lost_us = stalls.groupby("step")["own_us"].max().sum() / steps
    finding = Finding(lost_us, text, action, ranks_in_words(stalls["rank"]))
    replay = analysis.whole_replay
    if replay is None or not replay.covers(worst.step):
        return finding
    return _with_gain(finding, min(replay.gain_us(Scenario(frozenset(stalls["rank"].tolist()))), lost_us))


def _on_the_rest(analysis: StragglerAnalysis, found: dict[str, Finding]) -> Iterator[_Named]:
    """Yield a finding if an even job is clearly faster than one in which all that was `found` is mended."""
    replay = analysis.whole_replay
    if replay is None or replay.is_rough:
        return
    least_us = CLEAR_SHARE * analysis.job.step_us
    even = even_job(analysis, replay)
    most_us = replay.gain_us(even) - max([0.0, *(finding.gain_us or 0.0 for finding in found.values())])
    if most_us < least_us:
        return
    ranks = frozenset(analysis.stragglers["rank"].tolist())
    shares_work = UNEVEN_STEPS in found or EXPERT_IMBALANCE in found
    mended = Scenario(
        typical=replay.ranks if shares_work else ranks,
        shares_work=shares_work,
        equal_stages=UNEQUAL_STAGES in found,
        mended=ranks,
        prompt_stages=even.prompt_stages,
    )
    rest_us = min(replay.gain_us(even, against=mended), most_us)
    if rest_us < least_us:
        return
    text = tr(
        "An even job would save {gain} a step that no one rank, link or stage accounts for.", gain=duration(rest_us)
    )
    action = tr(
        "The ranks may take turns at being late within a step, or differ a little in many places. Compare "
        'what_if("data") with what_if("stages"), and see in collectives where the ranks wait.'
    )
    yield UNEXPLAINED, Finding(rest_us, text, action, gain_us=rest_us)
