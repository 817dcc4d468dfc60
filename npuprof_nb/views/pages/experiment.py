"""An experiment as a page and as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.trials import CONFIDENCE, proven
from npuprof_nb.model.language import listed, sentences, tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.trials import Measurements, Trial
from npuprof_nb.model.units import duration, size
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Grid, Lines, Listing, Page, Part, Row

NAME_WIDTH = 40
# Where the interval of a variant that is called the same reaches beyond this factor, the reader is told so.
_WIDE = 1.05
# One that reaches beyond this factor says nothing.
_BOUNDLESS = 10
_MOST_NAMED = 3
_GAIN_IN_A_STEP = translatable(
    "{name} is {speedup:,.2f} times as fast as {baseline} ({interval}): {time} in place of {baseline_time} a step"
)
_GAIN_FOR_THE_WORK = translatable(
    "{name} is {speedup:,.2f} times as fast as {baseline} ({interval}): {time} in place of {baseline_time} "
    "for the work of one step of the baseline"
)


def verdict(measurements: Measurements, table: pd.DataFrame) -> str:
    """Return which variant is faster, and whether its results are the same, in a sentence or two."""
    baseline, rivals = table.iloc[0], table.iloc[1:]
    faster = rivals[rivals["verdict"] == "faster"].sort_values("speedup", ascending=False, kind="stable")
    if faster.empty:
        return _without_a_gain(baseline, rivals)
    fastest = faster.iloc[0]
    wins = proven(table)
    if wins.empty:
        text = tr("{gain}, but {doubt}.", gain=_gain(fastest, baseline, measurements), doubt=_doubt(fastest))
        if fastest["outputs"] == "differ":
            return sentences(tr("No gain is proven."), text)
        return text
    best = wins.iloc[0]
    text = tr("{gain}, with the same results.", gain=_gain(best, baseline, measurements))
    if fastest["name"] == best["name"]:
        return text
    return sentences(text, tr("{name} is faster still, but {doubt}.", name=_name(fastest), doubt=_doubt(fastest)))


def _without_a_gain(baseline: pd.Series, rivals: pd.DataFrame) -> str:
    values = {"name": _name(baseline), "time": duration(baseline["step_us"])}
    if rivals.empty:
        return tr("{name} takes {time} a step. No other variant was tried.", **values)
    if (rivals["verdict"] == "failed").all():
        return tr("Every variant failed. {name} takes {time} a step.", **values)
    text = tr("No variant is shown to be faster than {name}, which takes {time} a step.", **values)
    differing = rivals[rivals["outputs"] == "differ"]
    if differing.empty:
        return text
    return sentences(text, tr("The results of {names} differ.", names=_names(differing)))


def _name(row: pd.Series) -> str:
    return wording.shorten(row["name"], NAME_WIDTH)


def _names(rows: pd.DataFrame) -> str:
    text = listed(_name(row) for _, row in rows.head(_MOST_NAMED).iterrows())
    if len(rows) > _MOST_NAMED:
        return tr("{variants} and {count} more", variants=text, count=len(rows) - _MOST_NAMED)
    return text


def _gain(row: pd.Series, baseline: pd.Series, measurements: Measurements) -> str:
    return tr(
        _GAIN_FOR_THE_WORK if measurements.is_per_work else _GAIN_IN_A_STEP,
        name=_name(row),
        speedup=row["speedup"],
        baseline=_name(baseline),
        interval=_interval(row),
        time=duration(row["step_us"]),
        baseline_time=duration(baseline["step_us"]),
    )


def _doubt(row: pd.Series) -> str:
    if row["outputs"] == "differ":
        return tr("its results differ")
    return tr("its results were not checked")


def _interval(row: pd.Series) -> str:
    if row["speedup_high"] > _BOUNDLESS * row["speedup"] and row["verdict"] == "same":
        return tr("too wide")
    return tr("{low} to {high}", low=times(row["speedup_low"]), high=times(row["speedup_high"]))


def times(speedup: float) -> str:
    """Return a speed-up as a figure, with two digits that count however small it is."""
    if speedup < 0.1:
        return f"{speedup:.2g}"
    return f"{speedup:,.2f}"


def notes(measurements: Measurements, table: pd.DataFrame) -> list[Note]:
    """Return why variants failed, what their checks found, which timings settle nothing, and the other notes."""
    failures = [
        Note(
            "variant_failed",
            tr("{name} failed. {failure}", name=wording.shorten(trial.name, NAME_WIDTH), failure=trial.failure),
        )
        for trial in measurements.trials
        if trial.failure
    ]
    found = [*failures, *_remarks(measurements.trials)]
    is_wide = ~((table["speedup_high"] <= _WIDE) & (table["speedup_low"] >= 1 / _WIDE))
    unsettled = table[(table["verdict"] == "same") & is_wide]
    if len(unsettled):
        text = tr(
            "The timing of {names} is too noisy to rule out a difference of {share:.0%} or more. Give it more "
            "seconds, or a quieter machine.",
            names=_names(unsettled),
            share=_WIDE - 1,
        )
        found.append(Note("interval_wide", text))
    return [*found, *measurements.notes]


def _remarks(trials: Sequence[Trial]) -> list[Note]:
    """Return each remark of the checks once, after the names of the variants that it is about."""
    names: dict[str, list[str]] = {}
    for trial in trials[1:] or trials:
        if trial.agreement.remark:
            names.setdefault(trial.agreement.remark, []).append(wording.shorten(trial.name, NAME_WIDTH))
    return [
        Note("outputs_remark", tr("{names}: {text}", names=listed(named), text=remark))
        for remark, named in names.items()
    ]


def _cells(row: pd.Series) -> dict[str, str]:
    """Return what is known of a row, by the heading of each column."""
    cells = {"verdict": row["verdict"]}
    if row["verdict"] == "failed":
        return cells
    cells["step"] = duration(row["step_us"])
    if pd.notna(row["peak_bytes"]):
        cells["peak"] = size(row["peak_bytes"])
    if row["verdict"] == "baseline":
        return cells
    cells |= {"speedup": times(row["speedup"]), "outputs": row["outputs"], "gain": _signed(row["gain_us"])}
    if pd.notna(row["speedup_low"]):
        cells["interval"] = _interval(row)
    if pd.notna(row["max_error"]):
        cells["max error"] = f"{row['max_error']:.2g}"
    if pd.notna(row["predicted_gain_us"]):
        cells["predicted"] = _signed(row["predicted_gain_us"])
    return cells


def _signed(us: float) -> str:
    return ("-" if us < 0 else "") + duration(abs(us))


def _grid(table: pd.DataFrame) -> Grid:
    rows = [_cells(row) for _, row in table.iterrows()]
    header = ["step", "speedup", "interval", "verdict", "outputs", "max error", "peak"]
    if table["predicted_gain_us"].notna().any():
        header += ["gain", "predicted"]
    header = [heading for heading in header if any(heading in cells for cells in rows)]
    labels = wording.short_names(table["name"], NAME_WIDTH)
    lines = [
        Row(label, [cells.get(heading, frames.ABSENT) for heading in header], full_label=wording.printable(name))
        for label, name, cells in zip(labels, table["name"], rows, strict=True)
    ]
    texts = [position for position, heading in enumerate(header) if heading in ("verdict", "outputs")]
    return Grid(tr("Variant"), header, lines, texts=texts)


def page(measurements: Measurements, table: pd.DataFrame, code: str, details: Sequence[Part] = ()) -> Page:
    """Lay out the verdict, the table, the notes, any lines to paste, and any `details`."""
    rounds = wording.counted(len(measurements.trials[0].times_us), "round")
    facts = [*measurements.facts, rounds, tr("{confidence:.0%} intervals", confidence=CONFIDENCE)]
    parts: list[Part] = [_grid(table), Lines(notes(measurements, table), bullets=True)]
    if code:
        parts.append(Listing(code))
    return Page(verdict(measurements, table), facts, [*parts, *details])


def as_data(measurements: Measurements, table: pd.DataFrame, code: str) -> dict[str, Any]:
    """Return the experiment as values that JSON can hold, with None for whatever is unknown or infinite."""
    return {
        "verdict": verdict(measurements, table),
        "best": next(iter(proven(table)["name"]), None),
        "table": frames.records(table),
        "rounds": len(measurements.trials[0].times_us),
        "facts": list(measurements.facts),
        "code": code,
        "notes": [str(note) for note in notes(measurements, table)],
    }
