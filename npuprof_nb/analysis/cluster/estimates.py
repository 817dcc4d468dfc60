"""What a job's step would take if its work were even, and who causes how much of the difference."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from npuprof_nb.analysis.cluster import costs
from npuprof_nb.analysis.cluster.findings import CAUSES, IDLE_STAGE, STALL, UNEQUAL_STAGES, UNEXPLAINED, even_job
from npuprof_nb.analysis.cluster.peers import RECURRING_SHARE
from npuprof_nb.analysis.cluster.replay.evening import Scenario
from npuprof_nb.analysis.cluster.replay.job_replay import JobReplay
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.analysis.replay.prediction import Prediction
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import ranks_in_words

# What can be evened out by name, and the change in words.
CHANGES = {
    "all": translatable("all work evened out"),
    "stages": translatable("the pipeline stages evened out"),
    "data": translatable("the ranks of each stage evened out"),
}
_COLUMNS = {"rule": TEXT, "where": TEXT, "rank": INTEGER, "delay_us": "float64"}
_LINK_RULE = CAUSES["link"].rule


@dataclass(frozen=True)
class JobPrediction:
    """A prediction for a job, and the table of the causes that its change removes."""

    prediction: Prediction
    causes: pd.DataFrame


def predict(analysis: StragglerAnalysis, findings: pd.DataFrame, even: str | list[int]) -> JobPrediction:
    """Replay the job with one of `CHANGES`, or with some ranks made typical. `findings` are the job's."""
    replay = analysis.require_replay()
    _require_possible(analysis, replay, even)
    baseline_us = replay.measured_us
    scenario = _scenario(analysis, replay, even)
    gain_us = replay.gain_us(scenario)
    if gain_us >= baseline_us:
        raise MissingDataError(tr("The job cannot be replayed: the steps that its ranks share are unlike the others."))
    causes = _causes(analysis, replay, findings, even, scenario)
    change = tr(CHANGES[even]) if isinstance(even, str) else tr("{ranks} made typical", ranks=ranks_in_words(even))
    notes = [*_notes_on_change(analysis, even, causes), *replay.notes()]
    if reasons := analysis.doubts_of_ranks:
        text = tr("The job's figures are doubtful, since {reason}.", reason=reasons[0])
        notes.append(Note("job_in_doubt", text))
    return JobPrediction(Prediction(change, baseline_us, baseline_us - gain_us, replay.error, notes), causes)


def of_even_job(analysis: StragglerAnalysis, findings: pd.DataFrame) -> JobPrediction | None:
    """Return the prediction for all work evened out, if the summary has a replay of all ranks."""
    if analysis.whole_replay is None:
        return None
    try:
        return predict(analysis, findings, "all")
    except MissingDataError:
        return None


def _scenario(analysis: StragglerAnalysis, replay: JobReplay, even: str | list[int]) -> Scenario:
    """Return the scenario of a change. All ranks of an idle stage are made typical by idling like other stages."""
    if even == "all":
        return even_job(analysis, replay)
    scenario = costs.scenario_of(even, replay)
    if isinstance(even, str):
        return scenario
    untouched = analysis.job.stages.drop(even)
    return replace(scenario, prompt_stages=frozenset(analysis.idle_stages.index) - set(untouched))


def _require_possible(analysis: StragglerAnalysis, replay: JobReplay, even: str | list[int]) -> None:
    if replay.has_broken_pipeline and even != "all":
        raise MissingDataError(
            tr(
                "Some ranks of a pipeline are absent, so a delay cannot be followed through it. Load them, or use "
                'even="all".'
            )
        )
    if isinstance(even, str):
        return
    if unknown := sorted(set(even) - replay.ranks):
        raise OptionError(f"even names {ranks_in_words(unknown)}, but the replay has {ranks_in_words(replay.ranks)}.")
    stages = analysis.job.stages[sorted(replay.ranks)]
    stages = stages[~stages.isin(analysis.idle_stages.index)]
    if alone := sorted(set(even) & set(stages.drop_duplicates(keep=False).index)):
        raise MissingDataError(
            tr(
                'No other rank is in the stage of {ranks}, so none shows what is typical. Use even="stages".',
                ranks=ranks_in_words(alone),
            )
        )


def _causes(
    analysis: StragglerAnalysis, replay: JobReplay, findings: pd.DataFrame, even: str | list[int], scenario: Scenario
) -> pd.DataFrame:
    """Return a row for each straggler, and for each other finding, that this change deals with."""
    rows: list[tuple[str, str, int | None, float]] = [
        (STALL if is_stall else CAUSES[each.cause].rule, f"rank {each.rank}", each.rank, each.delay_us)
        for each, is_stall in zip(analysis.stragglers.itertuples(), analysis.is_stall, strict=True)
    ]
    for finding in findings[~findings["rule"].isin([row[0] for row in rows])].itertuples():
        if finding.rule == UNEQUAL_STAGES:
            rows.append((finding.rule, finding.where, None, costs.delay_of_stages_us(replay)))
        elif finding.rule != IDLE_STAGE:
            rows.append((finding.rule, finding.where, None, finding.gain_us))
        elif scenario.prompt_stages:
            delay_us = costs.delay_of_idle_stages_us(replay, scenario.prompt_stages)
            rows.append((finding.rule, finding.where, None, delay_us))
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    if even == "stages":
        table = table[table["rule"] == UNEQUAL_STAGES]
    elif even == "data":
        table = table[~table["rule"].isin([UNEQUAL_STAGES, _LINK_RULE])]
        if replay.gain_us(even_job(analysis, replay), against=scenario) >= RECURRING_SHARE * analysis.job.step_us:
            table = table[table["rule"] != UNEXPLAINED]  # It may lie in what this change leaves uneven.
    elif even != "all":
        table = table[table["rank"].isin(even) | (table["rule"] == IDLE_STAGE)]
    return table.sort_values("delay_us", ascending=False, kind="stable", ignore_index=True)


def _notes_on_change(analysis: StragglerAnalysis, even: str | list[int], causes: pd.DataFrame) -> Iterator[Note]:
    has_stages = analysis.job.stages.nunique() > 1
    if even in ("all", "data"):
        text = tr("Each rank computes for the mean of its stage, and idles like a typical peer.")
        if even == "all":
            text = sentences(text, tr("Each transfer takes the median time of similar ones."))
        if (causes["rule"] == CAUSES["computing"].rule).any():
            surplus = tr(
                "So a slow rank's surplus is shared out. To take it away instead, give that rank as even=[...]."
            )
            text = sentences(text, surplus)
        yield Note("work_evened", text)
    elif even != "stages":
        yield Note("work_evened", tr("Each of them computes, idles and transfers like a typical rank of its stage."))
    if (causes["rule"] == IDLE_STAGE).any():
        text = tr("A stage whose ranks all idle for longer is made to idle like the other stages.")
        yield Note("stages_evened", text)
    if even in ("all", "stages") and has_stages:
        text = tr("Computing moves between the stages in any amount, though layers move only whole.")
        yield Note("stages_evened", text)
    elif even == "stages":
        yield Note("stages_evened", tr("The job has one pipeline stage, so nothing changes."))
