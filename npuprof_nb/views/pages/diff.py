"""A comparison as a page, and as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff.comparison import DiffSummary
from npuprof_nb.analysis.diff.overall import CONCURRENT
from npuprof_nb.model.info import Info
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Bar, Grid, Heading, Lines, Page, Part, Row

_PARTS = {
    "rest": "Other computing",
    "computing": "Computing",
    "exposed_communication": "Exposed communication",
    "free": "Free (device idle)",
    CONCURRENT: "Kernels that run at once",
}
# From this size, a change that the steps cannot prove is still no "same as before".
_UNPROVEN = 0.2
_LARGE_PART = 0.05
_OPERATOR_ROWS = 8
_REPORT_ROWS = 60


def signed(us: float) -> str:
    return ("-" if us < 0 else "+") + duration(abs(us))


def name_of(row: Mapping[str, Any], width: int = 46) -> str:
    """Of a row of the waterfall."""
    if row["kind"] == "module":
        return module_label(row["name"], row["phase"], width)
    return _PARTS[row["name"]] if row["kind"] == "part" else f"{row['name'].capitalize()} kernels"


def module_label(path: str, phase: str, width: int) -> str:
    suffix = " (backward)" * (phase == "backward")
    return wording.short_path(path, width - len(suffix)) + suffix


def colour_of(row: Mapping[str, Any]) -> str:
    return wording.CHANGE_COLOURS[
        "noise" if row["within_noise"] is True else "slower" if row["delta_us"] > 0 else "faster"
    ]


def subject(outcome: DiffSummary) -> str:
    if outcome.whole["metric"] != "step":
        return "Computing"
    return "The step" if any(info.steps for info in outcome.infos) else "The capture"


def verdict(outcome: DiffSummary) -> str:
    whole = outcome.whole
    times = f"{duration(whole['time_us'])} against {duration(whole['baseline_time_us'])}"
    if abs(whole["delta_us"]) < 0.0005:
        return (
            f"{subject(outcome)} takes as long as in the baseline: {duration(whole['time_us'])}.{_offsetting(outcome)}"
        )
    change = whole["ratio"] - 1
    if outcome.within_noise and abs(change) < _UNPROVEN:
        return f"{subject(outcome)} is within noise of the baseline: {times}.{_offsetting(outcome)}"
    size = f"{abs(change):.{1 if abs(change) >= 0.001 else 3}%} {'longer' if change > 0 else 'less time'} than"
    size = f"{whole['ratio']:,.2f} times as long as" if change >= 1 else size
    text = f"{subject(outcome)} takes {size} in the baseline: {times}."
    if outcome.within_noise:
        return f"{text} Even so that is within noise. Record more steps to be sure."
    return text + (_offsetting(outcome) or _cause(outcome))


def _offsetting(outcome: DiffSummary) -> str:
    """Ranks of one job have equal steps, since one waits for as long as the other works more."""
    parts = outcome.overall[outcome.overall["part_of"].isin(["step"]) & ~outcome.overall["within_noise"].isin([True])]
    least = max(_LARGE_PART * outcome.whole["baseline_time_us"], 3 * abs(outcome.whole["delta_us"]))
    large = parts[parts["delta_us"].abs() > least]
    changes = [f"{_PARTS[row.metric].lower()} {signed(row.delta_us)}" for row in large.itertuples()]
    return f" But its parts differ, and cancel: {', '.join(changes)}." if len(changes) > 1 else ""


def _cause(outcome: DiffSummary) -> str:
    """Computing counts as a whole against the other parts, and is then named by its largest row."""
    rows = outcome.waterfall.assign(along=outcome.waterfall["delta_us"] * (1 if outcome.whole["delta_us"] > 0 else -1))
    computes = ~rows["name"].isin(["exposed_communication", "free"]) | (rows["kind"] != "part")
    sure = rows[~rows["within_noise"].isin([True]) & (rows["along"] > 0) & (rows["name"] != "rest")]
    lead = sure.loc[sure["along"].idxmax()] if len(sure) else None
    if lead is not None and (computes[lead.name] or lead["along"] >= rows.loc[computes, "along"].sum()):
        name = name_of(lead, 60)
        return (
            f" The largest cause is {name if lead['kind'] == 'module' else name.lower()}, {signed(lead['delta_us'])}."
        )
    spread = rows[computes]
    leads = spread["along"].sum() > max([0, *rows.loc[~computes, "along"]])
    return f" The largest cause is computing, {signed(spread['delta_us'].sum())} in all." if leads else ""


def _described(info: Info) -> str:
    return ", ".join(wording.capture_facts(info))


def caveats(infos: Sequence[Info]) -> list[str]:
    ours, theirs = map(wording.caveats, infos)
    return [
        text if text in ours and text in theirs else f"{'Profile' if text in ours else 'Baseline'}: {text}"
        for text in dict.fromkeys(ours + theirs)
    ]


def _delta(row: Mapping[str, Any]) -> str:
    return ("({:+,.1f})" if row["within_noise"] is True else "{:+,.1f}").format(row["delta_us"])


def _waterfall(outcome: DiffSummary) -> Grid:
    start, end = outcome.whole["baseline_time_us"], outcome.whole["time_us"]
    levels = [start, *(start + outcome.waterfall["delta_us"].cumsum())]
    room = max(*levels, end) or 1
    rows = [Row("Baseline", [f"{start:,.1f}"], [Bar(start / room, wording.COLOURS["free_us"])])]
    for row, before, after in zip(outcome.waterfall.to_dict("records"), levels, levels[1:], strict=False):
        bar = Bar(max(before, after) / room, colour_of(row), max(min(before, after), 0) / room)
        rows.append(Row(name_of(row), [_delta(row)], [bar], _full(row["name"]) if row["kind"] == "module" else None))
    rows.append(Row("This profile", [f"{end:,.1f}"], [Bar(end / room)]))
    return Grid(f"From the baseline to this profile ({basis(outcome)})", ["us"], rows)


def basis(outcome: DiffSummary) -> str:
    return "per step" if any(info.steps for info in outcome.infos) else "whole capture"


def _full(path: str) -> str:
    return wording.shorten(path, 400)


def _modules(modules: pd.DataFrame, operators: pd.DataFrame, top: int) -> Grid:
    shown = modules[modules[["self_us", "baseline_self_us"]].sum(axis=1) > 0].head(top)
    columns = ["operator", "total_us", "baseline_total_us", "delta_us", "kernels", "baseline_kernels"]
    inside = operators.reset_index("operator")
    rows = []
    for place, row in zip(shown.index, shown.to_dict("records"), strict=True):
        paths = [_full(row[column]) for column in ("path", "baseline_path") if pd.notna(row[column])]
        where = " against ".join(dict.fromkeys(paths))
        if row["match"] == "none":
            where += f", only in the {'profile' if pd.notna(row['path']) else 'baseline'}"
        elif row["total_us"] > row["self_us"] + 0.05 or row["baseline_total_us"] > row["baseline_self_us"] + 0.05:
            where += f". With submodules: {duration(row['total_us'])} against {duration(row['baseline_total_us'])}"
        match = f"fuzzy {row['score']:.2f}" if row["match"] == "fuzzy" else row["match"]
        cells = [frames.cell(column, row[column]) for column in ("self_us", "baseline_self_us", "ratio")]
        detail = frames.grid(inside.loc[inside.index.isin([place]), columns].head(_OPERATOR_ROWS), width=40)
        ours, theirs = (path.rpartition("/")[2] for path in (paths[0], paths[-1]))
        other = f" vs {wording.shorten(theirs, 20)}" * (ours != theirs)
        rows.append(
            Row(
                module_label(paths[0], row["phase"], 50 - len(other)) + other,
                [*cells, _delta(row), match],
                (),
                where,
                detail,
            )
        )
    return Grid("Modules, by self time (us)", ["profile", "baseline", "ratio", "difference", "match"], rows)


def _operators(operators: pd.DataFrame, top: int) -> list[Part]:
    columns = ["name", "input_shapes", "total_us", "baseline_total_us", "ratio", "delta_us"]
    return frames.top_rows(operators[columns], top, "Operators", 30)


def page(outcome: DiffSummary, module_operators: pd.DataFrame | None, top: int = 8) -> Page:
    parts: list[Part] = [_waterfall(outcome)]
    if pd.notna(noise := outcome.whole["noise_us"]):
        difference = f"The difference is {signed(outcome.whole['delta_us'])}, give or take {duration(noise)} (95%)."
        parts.append(Lines([f"{difference} Brackets mark a figure within noise."]))
    if outcome.modules is not None and module_operators is not None:
        parts.append(_modules(outcome.modules, module_operators, top))
    elif outcome.operators is not None:
        parts += _operators(outcome.operators, top)[:1]
    facts = [f"{role}: {_described(info)}" for role, info in zip(("Profile", "Baseline"), outcome.infos, strict=True)]
    return Page(
        verdict(outcome),
        facts,
        [*parts, Lines(outcome.notes, bullets=True)],
        [*caveats(outcome.infos), *outcome.warnings],
    )


def report(
    outcome: DiffSummary,
    module_operators: pd.DataFrame | None,
    pictures: list[Part],
    tables: Mapping[str, pd.DataFrame],
) -> Page:
    """`tables` are those of the Diff that both sides have the data for."""
    brief = page(outcome, module_operators, top=12)
    parts = [Heading("What explains the difference"), *brief.parts[:-1], *pictures]
    shown = {
        "overall": "metric part_of time_us baseline_time_us ratio delta_us noise_us",
        "modules": "path phase match self_us baseline_self_us ratio total_us baseline_total_us total_ratio",
        "operators": "name input_shapes count baseline_count total_us baseline_total_us ratio delta_us",
        "communication": "type count baseline_count total_us baseline_total_us exposed_us baseline_exposed_us ratio",
        "memory": "name scope size_bytes baseline_size_bytes ratio delta_bytes",
    }
    for name in filter(tables.__contains__, shown):
        table = tables[name]
        if name == "modules":
            table = table.assign(path=table["path"].fillna(table["baseline_path"]))
        parts += [Heading(name.capitalize()), *frames.top_rows(table[shown[name].split()], _REPORT_ROWS, width=36)]
    ours, theirs = map(wording.capture_details, outcome.infos)
    rows = [Row(key, [ours.get(key, frames.ABSENT), theirs.get(key, frames.ABSENT)]) for key in ours | theirs]
    parts += [Heading("How they were captured"), Grid("", ["profile", "baseline"], rows, texts=[0, 1]), brief.parts[-1]]
    return replace(brief, parts=parts)


def as_data(outcome: DiffSummary, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    whole = (frames.records(outcome.overall.head(1)) or [{}])[0]
    return {
        "verdict": verdict(outcome),
        **{key: whole[key] for key in ("ratio", "delta_us", "noise_us")},
        "within_noise": outcome.within_noise,
        "info": wording.info_as_data(outcome.infos[0]),
        "baseline_info": wording.info_as_data(outcome.infos[1]),
        **{
            name: frames.records(tables.get(name))
            for name in ("overall", "modules", "operators", "communication", "memory")
        },
        "notes": list(map(str, outcome.warnings + outcome.notes)),
    }
