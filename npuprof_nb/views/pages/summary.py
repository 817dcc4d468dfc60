"""A profile's summary as a page and as plain data. Both show the same figures."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from npuprof_nb.analysis.steps.summary import PARTS, Summary
from npuprof_nb.views import wording
from npuprof_nb.views.pages.frames import records
from npuprof_nb.views.pages.page import Bar, Findings, Grid, Lines, Page, Part, Row

_NAME_WIDTH = 44
_STEP_ROWS = 10


def split(summary: Summary) -> list[Part]:
    if not (times := summary.split):
        return []
    rows = [
        Row(
            wording.part_label(part, summary.info),
            [wording.microseconds(getattr(times, part)), wording.percent(times.share(part))],
            [Bar(times.share(part), wording.COLOURS[part])] if times.share(part) else [],
        )
        for part in PARTS
    ]
    rows.append(Row("Total", [wording.microseconds(times.step_us), ""]))
    title = f"Split ({wording.basis(summary.info, summary.devices)})"
    return [Grid(title, ["us", "share"], rows), Lines(wording.remarks(summary))]


def _hotspots(summary: Summary) -> list[Part]:
    if summary.hotspots is None or summary.hotspots.empty:
        return []
    names = wording.short_names(summary.hotspots["type"], _NAME_WIDTH)
    rows = [
        Row(
            name,
            [
                f"{spot['count']:,.1f}".removesuffix(".0"),
                wording.microseconds(spot["total_us"]),
                wording.percent(spot["share"]),
            ],
            [Bar(spot["share"])] if spot["share"] > 0 else [],
            full_label=wording.shorten(spot["type"], 400),
        )
        for name, spot in zip(names, summary.hotspots.to_dict("records"), strict=True)
    ]
    return [Grid(f"Hotspots ({wording.basis(summary.info, summary.devices)})", ["calls", "us", "of compute"], rows)]


def _steps(summary: Summary) -> list[Part]:
    if summary.steps is None or len(summary.steps) <= 1:
        return []
    rows = [
        Row(f"Step {step['step']}", [wording.microseconds(step[column]) for column in (*PARTS, "step_us")])
        for step in summary.steps.head(_STEP_ROWS).to_dict("records")
    ]
    title = "Each step" if len(summary.steps) <= _STEP_ROWS else f"First {_STEP_ROWS} steps"
    return [Grid(f"{title} (us)", ["computing", "exposed comm.", "free", "total"], rows, folded="Step by step")]


def page(summary: Summary) -> Page:
    parts = [
        *split(summary),
        Findings(wording.findings(summary.findings)),
        *_hotspots(summary),
        *_steps(summary),
        Lines(summary.notes, bullets=True),
    ]
    return Page(wording.verdict(summary), wording.facts(summary), parts, wording.caveats(summary.info))


def as_data(summary: Summary) -> dict[str, Any]:
    """Only what JSON can hold, with None for whatever is unknown."""
    times = None if summary.split is None else {"step_us": summary.split.step_us} | asdict(summary.split)
    return {
        "info": wording.info_as_data(summary.info),
        "verdict": wording.verdict(summary),
        "bound": summary.bound,
        "per": "capture" if summary.info.steps is None else "step",
        "kernels": summary.kernel_counts,
        "split": times and {name: round(us, 6) if us == us else None for name, us in times.items()},
        "host_step_us": summary.host_step_us,
        "steps": records(summary.steps),
        "hotspots": records(summary.hotspots),
        "findings": records(summary.findings),
        "notes": list(map(str, summary.notes)),
    }
