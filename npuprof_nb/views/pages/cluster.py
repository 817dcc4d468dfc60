"""A job's ranks as a page, and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from npuprof_nb.analysis.cluster.findings import CAUSES, stages
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.analysis.steps.summary import PARTS
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration, ranks_in_words, time_unit
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Heading, Lines, Page, Part, Row

_RANK_ROWS = 8
_REPORT_ROWS = 64


def verdict(straggler_analysis: StragglerAnalysis, findings: pd.DataFrame) -> str:
    job = straggler_analysis.job
    if len(findings):
        top = findings.iloc[0]
        causes = [words for rule, words, _ in CAUSES.values() if rule == top["rule"]]
        if not causes:
            return top["finding"]
        verb, span = "hold" if top["where"].startswith("ranks") else "holds", " a step" * bool(job.info.steps)
        share = f" ({top['at_stake_us'] / job.step_us:.0%})" if job.step_us > 0 else ""
        delay = f"{duration(top['at_stake_us'])}{span}{share}"
        return f"{top['where'].capitalize()} {verb} the others up by {delay}, through {causes[0]}."
    if straggler_analysis.obstacle:
        return f"Which rank holds the others up is unknown: {straggler_analysis.obstacle}."
    if straggler_analysis.doubts:
        return f"No straggler is proven. {straggler_analysis.doubts[0]}"
    if job.is_whole and job.info.world_size:
        return "No rank holds the others up."
    return f"No straggler is among these {_count(job)}."


def _count(job: Job) -> str:
    total = wording.counted(len(job.ranks), "rank")
    return total if job.is_whole else f"{len(job.loaded):,} of {total}"


def _partial(job: Job) -> list[Note]:
    return (
        []
        if job.is_whole
        else [Note("job_incomplete", f"Only {_count(job)} could be loaded, so the culprit may be among the others.")]
    )


def notes(straggler_analysis: StragglerAnalysis) -> list[Note]:
    unjudged = (
        [Note("arrivals_not_judged", f"Arrivals are not judged: {straggler_analysis.obstacle}.")]
        if straggler_analysis.obstacle
        else []
    )
    return [*_partial(straggler_analysis.job), *straggler_analysis.job.notes, *unjudged, *straggler_analysis.notes]


def _split(job: Job, stragglers: pd.DataFrame) -> list[Part]:
    """Each rank of a small job. Of a large one, the median of each stage and then the stragglers."""
    timed = job.loaded.dropna(subset="step_us")
    if not job.step_us > 0:
        return []
    by_stage, (unit, size) = stages(job), time_unit(job.step_us)

    def row(label: str, times: Mapping[str, Any]) -> Row:
        bars = [Bar(times[part] / timed["step_us"].max(), wording.COLOURS[part]) for part in PARTS if times[part] > 0]
        return Row(label, [f"{times[part] / size:,.1f}" for part in (*PARTS, "step_us")], bars)

    rows, shown = [], timed
    if len(timed) > _RANK_ROWS:
        shown = timed.loc[[rank for rank in stragglers["rank"].unique() if rank in timed.index][:_RANK_ROWS]]
        rows = [row(f"Stage {stage}, median rank", times) for stage, times in by_stage.head(32).iterrows()]
        rows = rows if len(rows) > 1 else [row("Median rank", timed[[*PARTS, "step_us"]].median())]
    for rank, times in shown.iterrows():
        stage = f", stage {times['pipeline_stage']}" if len(by_stage) > 1 and pd.notna(times["pipeline_stage"]) else ""
        rows.append(row(f"Rank {rank}{stage}", times))
    title = f"Split in {unit} ({wording.basis(job.info)})"
    return [Grid(title, ["computing", "exposed comm.", "free", "total"], rows)]


def page(straggler_analysis: StragglerAnalysis, findings: pd.DataFrame) -> Page:
    job = straggler_analysis.job
    headline = verdict(straggler_analysis, findings)
    facts = [_count(job), *wording.capture_facts(job.info)]
    if (count := job.ranks["pipeline_stage"].nunique()) > 1:
        facts.insert(1, f"{count} pipeline stages")
    parts = [
        *_split(job, straggler_analysis.stragglers),
        Findings(wording.findings(findings)),
        Lines(
            [note for note in notes(straggler_analysis) if note not in _partial(job) and note not in headline],
            bullets=True,
        ),
    ]
    return Page(headline, facts, parts, wording.caveats(job.info) + _partial(job))


def report(
    straggler_analysis: StragglerAnalysis, findings: pd.DataFrame, split: list[Part], heatmaps: list[Part]
) -> Page:
    job, brief = straggler_analysis.job, page(straggler_analysis, findings)
    parts = [Heading("Findings"), *frames.findings_or_none(findings), Heading("The step on each rank"), *split]
    if len(job.ranks) > 2 * _RANK_ROWS:
        parts += _split(job, straggler_analysis.stragglers)
    else:
        parts += frames.top_rows(job.ranks.drop(columns=["steps", "path"]), _REPORT_ROWS)
    if len(straggler_analysis.stragglers):
        parts += [Heading("Stragglers"), *frames.top_rows(straggler_analysis.stragglers, _REPORT_ROWS, width=400)]
    if heatmaps:
        parts += [Heading("Links"), *heatmaps]
    if len(straggler_analysis.slow_links):
        parts += [Heading("Slow links, per step"), *frames.top_rows(straggler_analysis.slow_links, _REPORT_ROWS)]
    details = wording.capture_details(job.info) | {"Loaded": ranks_in_words(job.loaded.index)}
    return replace(brief, parts=[*parts, Heading("How it was captured"), frames.pairs(details), brief.parts[-1]])


def as_data(straggler_analysis: StragglerAnalysis, findings: pd.DataFrame) -> dict[str, Any]:
    job = straggler_analysis.job
    return {
        "verdict": verdict(straggler_analysis, findings),
        "info": wording.info_as_data(job.info),
        "loaded": len(job.loaded),
        "ranks": frames.records(job.ranks),
        "stragglers": frames.records(straggler_analysis.stragglers),
        "slow_links": frames.records(straggler_analysis.slow_links),
        "findings": frames.records(findings),
        "notes": list(map(str, notes(straggler_analysis))),
    }
