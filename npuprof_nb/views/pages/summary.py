"""A profile's summary as a page and as plain data. Both show the same figures."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

import pandas as pd

from npuprof_nb.analysis.device.utilization import Utilization
from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.analysis.steps.whole import PARTS, Split
from npuprof_nb.model.language import tr
from npuprof_nb.views import memory_wording, summary_wording, wording
from npuprof_nb.views.pages import memory as memory_view
from npuprof_nb.views.pages.frames import NAME_WIDTH, records
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Lines, Page, Part, Row

_STEP_ROWS = 10
_DATA_DECIMALS = 6


def page(summary: Summary) -> Page:
    """Lay out the summary: the verdict, split, findings, hotspots, steps and notes, and memory where it has that.

    After running out of memory, it is all about that.
    """
    has_times = summary.split is not None or summary.hotspots is not None
    if summary.memory is not None and (summary.memory.ran_out or not has_times):
        return memory_view.page(summary.memory, summary.info, summary.findings, summary.notes)
    parts = [
        *split_parts(summary),
        *_memory_parts(summary),
        *_finding_parts(summary),
        *_hotspot_parts(summary),
        *_step_parts(summary),
        Lines(summary.notes, bullets=True),
    ]
    return Page(summary_wording.verdict(summary), summary_wording.facts(summary), parts, wording.caveats(summary.info))


def as_data(summary: Summary) -> dict[str, Any]:
    """Return the summary as values that JSON can hold, with None for whatever is unknown."""
    return {
        "info": wording.info_as_data(summary.info),
        "verdict": summary_wording.verdict(summary),
        "bound": summary.bound,
        "confidence": summary.confidence,
        "per": wording.step_or_capture(summary.info),
        "kernels": summary.kernel_counts,
        "split": _split_as_data(summary.split),
        "utilization": _utilization_as_data(summary.utilization),
        "phase": summary.phase,
        "serving": _serving_as_data(summary),
        "layers": summary.layers and asdict(summary.layers),
        "host_step_us": summary.host_step_us,
        "steps": records(summary.steps),
        "hotspots": records(summary.hotspots),
        "findings": records(summary.findings),
        "memory": summary.memory and memory_view.as_data(summary.memory),
        "audit": records(summary.audit.table()),
        "notes": [str(note) for note in summary.notes],
    }


def split_parts(summary: Summary) -> list[Part]:
    """Return the table of the split with the remarks below it, or nothing where there is no split."""
    split = summary.split
    if split is None:
        return []
    rows = []
    for part in PARTS:
        share = split.share(part)
        cells = [wording.microseconds(getattr(split, part)), wording.percent(share)]
        bars = []
        if share:
            bars.append(Bar(share, wording.COLOURS[part]))
        rows.append(Row(wording.part_label(part, summary.info), cells, bars))
    rows.append(Row(tr("Total"), [wording.microseconds(split.step_us), ""]))
    title = tr("Split ({basis})", basis=summary_wording.basis(summary))
    return [*_serving_parts(summary), Grid(title, ["us", tr("share")], rows), Lines(summary_wording.remarks(summary))]


def _memory_parts(summary: Summary) -> list[Part]:
    if summary.memory is None:
        return []
    return [Lines([memory_wording.verdict(summary.memory)], strong=True), *memory_view.parts(summary.memory)]


def _serving_parts(summary: Summary) -> list[Part]:
    """Return the table of each phase's latency and throughput, where the profile is of serving."""
    if summary.serving is None:
        return []
    rows = []
    for phase in summary.serving.to_dict("records"):
        counts = [_count(phase[column]) for column in ("steps", "batch", "tokens")]
        latencies = [wording.microseconds(phase[column]) for column in ("median_us", "p99_us")]
        rows.append(Row(phase["phase"].capitalize(), [*counts, *latencies, _count(round(phase["tokens_per_s"], 0))]))
    header = ["steps", "batch", "tokens", "median us", "p99 us", "tokens/s"]  # These name the columns of serving().
    return [Grid(tr("Serving"), header, rows)]


def _count(mean: float) -> str:
    if math.isnan(mean):
        return tr("unknown")
    return f"{mean:,.1f}".removesuffix(".0")


def _serving_as_data(summary: Summary) -> list[dict[str, Any]] | None:
    """Return the rows of `serving`, each with its own bound and verdict unless the profile can have none."""
    phases = records(summary.serving)
    for row in phases or []:
        row["bound"] = row["verdict"] = None
        if summary.bound is not None:
            row["bound"] = summary.phase_splits[row["phase"]].bound
            row["verdict"] = summary_wording.phase_verdict(summary, row["phase"])
    return phases


def _finding_parts(summary: Summary) -> list[Part]:
    """Return the findings, unless the split on which they rest cannot be trusted."""
    if summary.confidence == "none":
        return []
    return [Findings(wording.findings(summary.findings))]


def audit_parts(summary: Summary) -> list[Part]:
    """Return what each doubt or failure is about, or nothing for a healthy profile."""
    if not summary.audit.notes:
        return []
    return [Lines(summary.audit.notes, bullets=True)]


def check_parts(checks: pd.DataFrame) -> list[Part]:
    """Return a line for each row of an audit."""
    lines = [
        tr("{check} ({status}): {detail}", check=check, status=status, detail=detail)
        for check, status, detail in checks.to_numpy()
    ]
    return [Lines(lines, bullets=True)]


def _hotspot_parts(summary: Summary) -> list[Part]:
    if summary.hotspots is None or summary.hotspots.empty:
        return []
    labels = wording.short_names(summary.hotspots["type"], NAME_WIDTH)
    rows = []
    for label, hotspot in zip(labels, summary.hotspots.to_dict("records"), strict=True):
        cells = [_count(hotspot["count"]), wording.microseconds(hotspot["total_us"]), wording.percent(hotspot["share"])]
        bars = []
        if hotspot["share"] > 0:
            bars.append(Bar(hotspot["share"]))
        rows.append(Row(label, cells, bars, full_label=wording.shorten(hotspot["type"], wording.TOOLTIP_WIDTH)))
    return [
        Grid(
            tr("Hotspots ({basis})", basis=summary_wording.basis(summary)), [tr("calls"), "us", tr("of compute")], rows
        )
    ]


def _step_parts(summary: Summary) -> list[Part]:
    """Return the table of each step's split, where there are several steps."""
    if summary.steps is None or len(summary.steps) <= 1:
        return []
    rows = []
    for step in summary.steps.head(_STEP_ROWS).to_dict("records"):
        cells = [wording.microseconds(step[column]) for column in (*PARTS, "step_us")]
        label = f"Step {step['step']}"
        if step["phase"] in summary.phase_splits:
            label += f", {step['phase']}"
        if not step["complete"]:
            label = tr("{step} (not whole)", step=label)
        rows.append(Row(label, cells))
    title = tr("Each step (us)")
    if len(summary.steps) > _STEP_ROWS:
        title = tr("First {count} steps (us)", count=_STEP_ROWS)
    header = [tr("computing"), tr("exposed comm."), tr("free"), tr("total")]
    return [Grid(title, header, rows, folded=tr("Step by step"))]


def _split_as_data(split: Split | None) -> dict[str, float | None] | None:
    if split is None:
        return None
    times = {"step_us": split.step_us} | asdict(split)
    return {name: _rounded_or_none(us) for name, us in times.items()}


def _utilization_as_data(used: Utilization | None) -> dict[str, float | None] | None:
    """Return the figures of `Profile.utilization`, or None where the work is unknown."""
    if used is None or (math.isnan(used.flops_per_step) and not used.is_known):
        return None
    return {name: None if math.isnan(figure) else figure for name, figure in used.as_series().to_dict().items()}


def _rounded_or_none(us: float) -> float | None:
    if math.isnan(us):
        return None
    return round(us, _DATA_DECIMALS)
