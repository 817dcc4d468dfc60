"""A summary as plain text, as HTML and as plain data. All three show the same figures."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from npuprof_nb.analysis.summary import PARTS, Summary
from npuprof_nb.views import wording
from npuprof_nb.views.templating import render

_TEXT_WIDTH = 100
_NAME_WIDTH = 44
_STEP_ROWS = 10


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[str]
    share: float | None = None
    colour: str = wording.COLOURS["computing_us"]
    full_label: str | None = None


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[Row]
    folded: bool = False


def _grids(summary: Summary) -> list[Grid]:
    info, split = summary.info, summary.split
    basis = wording.basis(info, summary.devices)
    grids = []
    if split:
        rows = [
            Row(
                wording.part_label(part, info),
                [wording.microseconds(getattr(split, part)), wording.percent(split.share(part))],
                split.share(part),
                wording.COLOURS[part],
            )
            for part in PARTS
        ]
        rows.append(Row("Total", [wording.microseconds(split.step_us), ""]))
        grids.append(Grid(f"Split ({basis})", ["us", "share"], rows))
    if summary.hotspots is not None and len(summary.hotspots):
        names = wording.short_names(summary.hotspots["type"], _NAME_WIDTH)
        rows = [
            Row(
                name,
                [
                    f"{spot['count']:,.1f}".removesuffix(".0"),
                    wording.microseconds(spot["total_us"]),
                    wording.percent(spot["share"]),
                ],
                spot["share"] if spot["share"] > 0 else None,
                full_label=str(spot["type"]),
            )
            for name, spot in zip(names, summary.hotspots.to_dict("records"), strict=True)
        ]
        grids.append(Grid(f"Hotspots ({basis})", ["calls", "us", "of compute"], rows))
    if summary.steps is not None and len(summary.steps) > 1:
        rows = [
            Row(f"Step {step['step']}", [wording.microseconds(step[column]) for column in (*PARTS, "step_us")])
            for step in summary.steps.head(_STEP_ROWS).to_dict("records")
        ]
        title = "Each step" if len(summary.steps) <= _STEP_ROWS else f"First {_STEP_ROWS} steps"
        grids.append(Grid(f"{title} (us)", ["computing", "exposed comm.", "free", "total"], rows, folded=True))
    return grids


def _text_grid(grid: Grid) -> str:
    table = [[grid.title, *grid.header], *([f"  {row.label}", *row.cells] for row in grid.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for label, *cells in table
    )


def _wrapped(lines: list[str], bullet: str = "") -> str:
    indent = " " * len(bullet)
    wrapper = textwrap.TextWrapper(
        _TEXT_WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(wrapper.fill(wording.printable(line)) for line in lines)


def as_text(summary: Summary) -> str:
    top = [*wording.caveats(summary.info), wording.verdict(summary), " | ".join(wording.facts(summary))]
    blocks = [_wrapped(top), *map(_text_grid, _grids(summary))]
    if remarks := wording.remarks(summary):
        blocks[1] += "\n" + _wrapped(remarks)
    advice = [
        _wrapped(
            [
                f"{row['stake']} {row['finding']} {row['action']}".strip()
                + f" Where: {row['where']}" * bool(row["where"])
            ],
            f"{number}. ",
        )
        for number, row in enumerate(wording.findings(summary), 1)
    ]
    if advice:
        blocks.insert(2, "\n".join(["Findings", *advice]))
    return "\n\n".join(filter(None, [*blocks, _wrapped(summary.notes, "- ")]))


def as_html(summary: Summary) -> str:
    return render(
        "summary.html",
        caveats=wording.caveats(summary.info),
        verdict=wording.verdict(summary),
        facts=wording.facts(summary),
        grids=_grids(summary),
        remarks=wording.remarks(summary),
        findings=wording.findings(summary),
        notes=summary.notes,
    )


def as_data(summary: Summary) -> dict[str, Any]:
    """Only what JSON can hold, with None for whatever is unknown."""
    split, counts = summary.split, summary.kernel_counts

    def records(table: pd.DataFrame | None) -> list[dict[str, Any]] | None:
        return None if table is None else json.loads(table.to_json(orient="records"))

    times = None if split is None else {"step_us": split.step_us} | asdict(split)
    return {
        "info": {key: value for key, value in asdict(summary.info).items() if key != "metadata"}
        | {"path": str(summary.info.path)},
        "verdict": wording.verdict(summary),
        "bound": summary.bound,
        "per": "capture" if summary.info.steps is None else "step",
        "kernels": counts,
        "split": times and {name: round(us, 6) if us == us else None for name, us in times.items()},
        "host_step_us": summary.host_step_us,
        "steps": records(summary.steps),
        "hotspots": records(summary.hotspots),
        "findings": records(summary.findings),
        "notes": summary.notes,
    }
