"""A job's ranks as a page, as a report, and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from npuprof_nb.analysis.cluster.estimates import JobPrediction
from npuprof_nb.analysis.cluster.findings import CAUSES, EXPERT_IMBALANCE, who_holds_up, who_is_busiest
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.units import duration, ranks_in_words, time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.pages import estimate, frames
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Heading, Lines, Page, Part, Row

# The most rows: of ranks and of stages in the split, and of a report's tables.
_RANK_ROWS = 8
_STAGE_ROWS = 32
_REPORT_ROWS = 64
_EXPERT_ROWS = 5
_EXPERT_COLUMNS = ["dispatch_us", "expert_us", "combine_us", "wait_us", "imbalance_us", "busiest_rank"]
# A report lists every rank of a job of up to this size.
_SMALL_JOB = 16
_EVIDENCE_WIDTH = 400


@dataclass(frozen=True)
class _Verdict:
    """The headline, its confidence, and the code of the note that it quotes, if it quotes one."""

    text: str
    confidence: str = "sure"
    quoted_code: str | None = None


def page(analysis: StragglerAnalysis, findings: pd.DataFrame, even: JobPrediction | None) -> Page:
    """Return the verdict, the split of the step, the slowdown against the `even` job, the findings and the notes."""
    job = analysis.job
    verdict = _verdict(analysis, findings)
    incomplete = [note for note in analysis.notes if note.code == "job_incomplete"]
    other_notes = [note for note in analysis.notes if note.code not in ("job_incomplete", verdict.quoted_code)]
    parts = [
        *_split(job, analysis.stragglers),
        *_slowdown(even, job),
        Findings(wording.findings(findings)),
        *_experts(analysis.experts_if_known, _EXPERT_ROWS),
        Lines(other_notes, bullets=True),
    ]
    return Page(verdict.text, _facts(job), parts, [*wording.caveats(job.info), *incomplete])


def report(
    analysis: StragglerAnalysis,
    findings: pd.DataFrame,
    even: JobPrediction | None,
    ranks_plot: list[Part],
    heatmaps: list[Part],
) -> Page:
    """Return a longer page, with the pictures of the ranks and of the links, and the tables."""
    job = analysis.job
    parts = [Heading(tr("Findings")), *frames.findings_or_none(findings)]
    if even is not None:
        parts += [Heading(tr("Against an even job")), *_slowdown(even, job)]
        parts.append(Lines(even.prediction.notes, bullets=True))
    parts += [Heading(tr("The step on each rank")), *ranks_plot]
    if len(job.ranks) > _SMALL_JOB:
        parts += _split(job, analysis.stragglers)
    else:
        parts += frames.top_rows(job.ranks.drop(columns=["steps", "path"]), _REPORT_ROWS)
    if len(analysis.stragglers):
        parts += [Heading(tr("Stragglers")), *frames.top_rows(analysis.stragglers, _REPORT_ROWS, width=_EVIDENCE_WIDTH)]
    if experts := _experts(analysis.experts_if_known, _REPORT_ROWS):
        parts += [Heading(tr("Experts")), *experts]
    if heatmaps:
        parts += [Heading(tr("Links")), *heatmaps]
    if len(analysis.slow_links):
        parts += [Heading(tr("Slow links, per step")), *frames.top_rows(analysis.slow_links, _REPORT_ROWS)]
    details = wording.capture_details(job.info) | {tr("Loaded"): ranks_in_words(job.loaded.index)}
    brief = page(analysis, findings, even)
    notes = brief.parts[-1]
    return replace(brief, parts=[*parts, Heading(tr("How it was captured")), frames.pairs(details), notes])


def as_data(analysis: StragglerAnalysis, findings: pd.DataFrame, even: JobPrediction | None) -> dict[str, Any]:
    """Return the verdict and the tables as data that JSON can hold."""
    job = analysis.job
    verdict = _verdict(analysis, findings)
    return {
        "verdict": verdict.text,
        "confidence": verdict.confidence,
        "info": wording.info_as_data(job.info),
        "loaded": len(job.loaded),
        "ranks": frames.records(job.ranks),
        "stragglers": frames.records(analysis.stragglers),
        "slow_links": frames.records(analysis.slow_links),
        "phase": job.phase,
        "experts": frames.records(analysis.experts_if_known),
        "findings": frames.records(findings),
        "even_job": None if even is None else estimate_as_data(even, job.info),
        "notes": [str(note) for note in analysis.notes],
    }


def estimate_as_data(predicted: JobPrediction, info: Info) -> dict[str, Any]:
    """Return an estimate for a job and its causes as data that JSON can hold."""
    return estimate.as_data(predicted.prediction, info) | {"causes": frames.records(predicted.causes)}


def causes(table: pd.DataFrame) -> list[Part]:
    """Return the grid of who causes how much, or nothing if no cause is known."""
    if table.empty:
        return []
    labels = (table["rule"] + ", " + table["where"]).fillna(table["rule"]).rename("cause")
    return frames.top_rows(pd.concat([labels, table["delay_us"]], axis=1), _RANK_ROWS, title=tr("Cause"))


def _slowdown(even: JobPrediction | None, job: Job) -> list[Part]:
    """Return the line on how much longer the step is than an even job's, and the causes."""
    if even is None:
        return []
    prediction = even.prediction
    message = translatable(
        "The step takes {ratio:,.2f} times as long as an even job's {even}, by a replay that is off by {error}."
    )
    if job.info.steps is None:
        message = translatable(
            "The capture takes {ratio:,.2f} times as long as an even job's {even}, by a replay that is off by {error}."
        )
    error = wording.percent(prediction.replay_error)
    text = tr(message, ratio=prediction.speedup, even=duration(prediction.step_us), error=error)
    return [Lines([text]), *causes(even.causes)]


def _verdict(analysis: StragglerAnalysis, findings: pd.DataFrame) -> _Verdict:
    """Say what holds the job up most, or how sure it is that nothing does, and why that is doubtful if it is."""
    verdict = _verdict_on_the_figures(analysis, findings)
    reasons = analysis.reasons_for_doubt
    if len(findings) and not analysis.job.is_whole:
        reasons = [tr("only {ranks} could be loaded", ranks=_loaded_ranks(analysis.job)), *reasons]
    if verdict.confidence == "none" or not reasons:
        return verdict
    reason = reasons[0]
    if len(reasons) > 1:
        reason = tr("{reason} and {other_reason}", reason=reason, other_reason=reasons[1])
    text = sentences(verdict.text, tr("That is doubtful, since {reason}.", reason=reason))
    return replace(verdict, text=text, confidence="doubtful")


def _verdict_on_the_figures(analysis: StragglerAnalysis, findings: pd.DataFrame) -> _Verdict:
    job = analysis.job
    if len(findings):
        return _Verdict(_headline_of(findings.iloc[0], analysis))
    if analysis.obstacle:
        return _Verdict(tr("Which rank holds the others up is unknown: {reason}.", reason=analysis.obstacle), "none")
    if analysis.doubts:
        doubt = analysis.doubts[0]
        return _Verdict(sentences(tr("No straggler is proven."), doubt), "doubtful", doubt.code)
    none_of_these = tr("No straggler is among these {ranks}.", ranks=_loaded_ranks(job))
    if not job.is_whole:
        return _Verdict(none_of_these, "doubtful")
    if len(job.compared) < len(job.loaded):
        text = tr("No straggler is among the {count:,} ranks that can be compared.", count=len(job.compared))
        return _Verdict(text, "doubtful")
    if job.info.world_size:
        return _Verdict(tr("No rank holds the others up."))
    return _Verdict(none_of_these)


def _headline_of(finding: pd.Series, analysis: StragglerAnalysis) -> str:
    """Return a finding on stragglers or experts in brief with its delay, and any other finding as it is."""
    if finding["rule"] == EXPERT_IMBALANCE and analysis.imbalance is not None:
        delay = _delay(finding["at_stake_us"], analysis.job)
        return tr(
            "Uneven experts hold the job up by {delay}. {who_is_busiest}.",
            delay=delay,
            who_is_busiest=who_is_busiest(analysis.imbalance),
        )
    for name, cause in CAUSES.items():
        if cause.rule == finding["rule"]:
            blamed = analysis.lasting_stragglers(name)
            # The delays of ranks that are late at different points of the step add up.
            delay_us = finding["at_stake_us"] if len(blamed) > 1 else blamed["delay_us"].max()
            return tr(
                "{who_holds_up} by {delay}, through {cause}.",
                who_holds_up=who_holds_up(blamed),
                delay=_delay(delay_us, analysis.job),
                cause=tr(cause.words),
            )
    return finding["finding"]


def _delay(delay_us: float, job: Job) -> str:
    """Return ``29.8 ms a step (20%)``, as far as the steps are known."""
    text = duration(delay_us)
    if job.info.steps:
        text = tr("{delay} a step", delay=text)
    if job.has_step_times:
        text = tr("{delay} ({share:.0%})", delay=text, share=delay_us / job.step_us)
    return text


def _loaded_ranks(job: Job) -> str:
    """Return ``16 ranks``, or ``12 of 16 ranks``."""
    if job.is_whole:
        return wording.counted(len(job.ranks), "rank")
    return tr("{loaded:,} of {total:,} ranks", loaded=len(job.loaded), total=len(job.ranks))


def _facts(job: Job) -> list[str]:
    facts = [_loaded_ranks(job)]
    stages = job.ranks["pipeline_stage"].nunique()
    if stages > 1:
        facts.append(tr("{count} pipeline stages", count=stages))
    return [*facts, *wording.capture_facts(job.info)]


def _split(job: Job, stragglers: pd.DataFrame) -> list[Part]:
    """Return the grid of the step's split, or nothing without step times."""
    if not job.has_step_times:
        return []
    unit, unit_us = time_unit(job.step_us)
    longest_us = job.loaded["step_us"].max()
    rows = []
    for label, times in _splits_to_show(job, stragglers).items():
        cells = [f"{times[part] / unit_us:,.1f}" for part in (*PARTS, "step_us")]
        bars = [Bar(times[part] / longest_us, wording.COLOURS[part]) for part in PARTS if times[part] > 0]
        rows.append(Row(label, cells, bars))
    title = tr("Split in {unit} ({basis})", unit=unit, basis=wording.basis(job.info, phase=job.phase))
    return [Grid(title, [tr("computing"), tr("exposed comm."), tr("free"), tr("total")], rows)]


def _experts(table: pd.DataFrame | None, limit: int) -> list[Part]:
    """Return the grid of the layers with experts, the most uneven first, or nothing without any."""
    if table is None:
        return []
    table = table.sort_values("imbalance_us", ascending=False, kind="stable")
    has_stages = table["pipeline_stage"].nunique() > 1
    labels = []
    for layer, stage in zip(table["layer"], table["pipeline_stage"], strict=True):
        label = tr("No known layer") if pd.isna(layer) else tr("Layer {layer}", layer=layer)
        labels.append(_with_stage(label, stage if has_stages else None))
    shown = table.assign(layer=labels)[["layer", *_EXPERT_COLUMNS]]
    return frames.top_rows(shown, limit, title=tr("Experts"))


def _with_stage(label: str, stage: int | None) -> str:
    if pd.isna(stage):
        return label
    return tr("{label}, stage {stage}", label=label, stage=stage)


def _splits_to_show(job: Job, stragglers: pd.DataFrame) -> dict[str, Mapping[str, Any]]:
    """Return the times by label: of each rank of a small job, or of a large one's medians and then its stragglers."""
    ranks = job.loaded.dropna(subset="step_us")
    stages = job.stage_splits()
    splits = {}
    if len(ranks) > _RANK_ROWS:
        blamed = [rank for rank in stragglers["rank"].unique() if rank in ranks.index]
        ranks = ranks.loc[blamed[:_RANK_ROWS]]
        if len(stages) > 1:
            for stage, times in stages.head(_STAGE_ROWS).iterrows():
                splits[tr("Stage {stage}, median rank", stage=stage)] = times
        else:
            splits[tr("Median rank")] = job.median_split()
    for rank, times in ranks.iterrows():
        splits[_with_stage(f"Rank {rank}", times["pipeline_stage"] if len(stages) > 1 else None)] = times
    return splits
