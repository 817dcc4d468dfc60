"""What to change in a job, ranked by the time at stake."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple

import pandas as pd

from npuprof_nb.analysis.advice.rule import Finding, findings_table
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.stragglers import CLEAR, SEVERAL_STEPS, StragglerAnalysis
from npuprof_nb.analysis.steps.summary import PARTS
from npuprof_nb.model.units import duration, ranks_in_words

# For each cause: the rule, the cause in a few words, and what to do.
CAUSES = {
    "computing": (
        "slow_card",
        "slower computing",
        "Diff it against a peer. The same shapes in longer kernels point to the card: check its clock and temperature. "
        "Larger shapes or more calls point to uneven data.",
    ),
    "idle": (
        "slow_host",
        "an idle device",
        "Open its Profile and see gaps(). Check that host's CPU load and core binding, its data loading, "
        "and any logging or saving that only this rank does.",
    ),
    "link": ("slow_link", "a slow link", "Check that link's cabling, switch port and error counters."),
    "unknown": ("late_rank", "arriving late", "Add its step_trace_time.csv or its kernels, to see why."),
}
_STALL = 0.5  # Of the step


def stages(job: Job) -> pd.DataFrame:
    """For each pipeline stage, its loaded ranks and the split of its median rank."""
    groups = job.loaded.dropna(subset="computing_us").reset_index().groupby("pipeline_stage")
    return groups[[*PARTS, "step_us"]].median().assign(ranks=groups["rank"].agg(list))


def findings(straggler_analysis: StragglerAnalysis) -> pd.DataFrame:
    found = [*_stragglers(straggler_analysis), *_unequal_stages(straggler_analysis), *_uneven_steps(straggler_analysis)]
    return findings_table([(rule, *astuple(finding)) for rule, finding in found])


def _stragglers(straggler_analysis: StragglerAnalysis) -> Iterator[tuple[str, Finding]]:
    """The job waits for its latest rank, so the delays of several do not add up."""
    for cause, rows in straggler_analysis.stragglers.groupby("cause"):
        (rule, words, action), worst = CAUSES[cause], next(rows.itertuples())
        who = ranks_in_words(rows["rank"])
        text = f"{who.capitalize()} {'holds' if len(rows) == 1 else 'hold'} the others up through {words}."
        text += f" The worst is rank {worst.rank}." * (len(rows) > 1)
        yield rule, Finding(worst.delay_us, f"{text} {worst.evidence}", action, who)


def _unequal_stages(straggler_analysis: StragglerAnalysis) -> Iterator[tuple[str, Finding]]:
    job = straggler_analysis.job
    table = stages(job)
    load = table["computing_us"]
    if len(table) > 1 and load.max() - load.min() >= max(CLEAR * job.step_us, 0.1 * load.max()):
        heavy, light = load.idxmax(), load.idxmin()
        text = (
            f"The pipeline stages are unequal: stage {heavy} computes for {duration(load[heavy])}, "
            f"and stage {light} for {duration(load[light])}."
        )
        action = (
            f"Move layers from stage {heavy} to stage {light}. The last stage also has the output layer and the loss, "
            "and the first the embedding."
        )
        if len(table["ranks"][heavy]) == 1:
            action += " Only one rank of that stage is loaded, so a slow card would look the same."
        where = f"stage {heavy} ({ranks_in_words(table['ranks'][heavy])})"
        yield "unequal_stages", Finding(load.max() - load.mean(), text, action, where)


def _uneven_steps(straggler_analysis: StragglerAnalysis) -> Iterator[tuple[str, Finding]]:
    """Each step has a slowest rank, even where no rank is slow on average. Or one step has a stall."""
    steps = straggler_analysis.step_excess.dropna(subset=["step", "over_us"])
    if straggler_analysis.obstacle or steps["step"].nunique() < SEVERAL_STEPS:
        return
    step_us, blamed = straggler_analysis.job.step_us, straggler_analysis.stragglers
    latest = steps.loc[steps.groupby("step")["over_us"].idxmax()]
    lost, worst = latest["over_us"].mean(), latest.loc[latest["over_us"].idxmax()]
    least = max([2 * CLEAR * step_us, *1.5 * blamed["delay_us"]])
    if latest["rank"].nunique() > 1 and latest["over_us"].median() >= least:
        computing = latest["computing_us"].sum() >= latest["free_us"].sum()
        text = (
            f"The slowest rank changes from step to step, and {'computes' if computing else 'idles'} for "
            f"{duration(lost)} longer than its peers."
        )
        action = (
            "Give the ranks batches of equal size: pack sequences, or sort them by length."
            if computing
            else "Look for pauses on the hosts: data loading, or garbage collection, which can be run on all at once."
        )
        yield "uneven_steps", Finding(lost, text, action)
    elif worst["over_us"] >= _STALL * step_us and worst["rank"] not in blamed["rank"].tolist():
        rank, step = int(worst["rank"]), int(worst["step"])
        text = f"Rank {rank} stalls in step {step}, which takes it {duration(worst['over_us'])} longer than its peers."
        action = f"See c[{rank}].select(steps={step}).gaps(). Saving, logging and garbage collection are usual causes."
        yield "stall", Finding(worst["over_us"] / len(latest), text, action, f"rank {rank}")
