"""A comparison as a page, as a report, as the notes of a workbook, and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff.attributed import PLACE, most_different
from npuprof_nb.analysis.diff.summary import SMALLEST_SHOWN_US, DiffSummary, either_path
from npuprof_nb.model.language import listed, sentences, tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import diff_layers, diff_memory, diff_wording, frames
from npuprof_nb.views.pages.page import Bar, Grid, Heading, Lines, Page, Part, Row

# Each table of a Diff, with the columns that a report shows of it.
_REPORT_COLUMNS = {
    "overall": "metric part_of time_us baseline_time_us ratio delta_us noise_us",
    "modules": "path phase match self_us baseline_self_us ratio total_us baseline_total_us total_ratio",
    "operators": "name input_shapes count baseline_count total_us baseline_total_us ratio delta_us",
    "communication": "type count baseline_count total_us baseline_total_us exposed_us baseline_exposed_us ratio",
}
_TABLE_TITLES = {
    "overall": translatable("Overall"),
    "modules": translatable("Modules"),
    "operators": translatable("Operators"),
    "communication": translatable("Communication"),
}
TABLE_NAMES = (*_REPORT_COLUMNS, "memory", "serving", "layers")
_OPERATOR_COLUMNS = ["name", "input_shapes", "total_us", "baseline_total_us", "ratio", "delta_us"]
_DETAIL_COLUMNS = ["operator", "total_us", "baseline_total_us", "delta_us", "kernels", "baseline_kernels"]

# The most rows: of modules or operators in a cell and in a report, of a module's operators, and of a report's tables.
_TOP_IN_CELL = 8
_TOP_IN_REPORT = 12
_DETAIL_ROWS = 8
_REPORT_ROWS = 60
_MEMORY_ROWS = 30
# The most characters.
_WATERFALL_LABEL_WIDTH = 46
_MODULE_LABEL_WIDTH = 50
_OTHER_NAME_WIDTH = 20
_FULL_PATH_WIDTH = 400
_KERNELS_WIDTH_IN_CELL = 36
_KERNELS_WIDTH_IN_REPORT = 120


def page(summary: DiffSummary, module_operators: pd.DataFrame | None) -> Page:
    """Return the verdict, the waterfall, and what explains it: the modules, or without them layers and operators."""
    parts = _steps(summary)
    by_modules_or_operators = _modules_or_operators(summary, module_operators, _TOP_IN_CELL)
    if not summary.layers:
        parts += by_modules_or_operators
    elif summary.modules is None or summary.modules_are_hidden:
        parts.append(diff_layers.kinds(summary.layers_of_each_phase))
        parts += diff_layers.aligned(summary.layers[0], _TOP_IN_CELL, _KERNELS_WIDTH_IN_CELL)
        parts += by_modules_or_operators
    else:
        parts += by_modules_or_operators
        parts.append(replace(diff_layers.kinds(summary.layers_of_each_phase), folded=tr("Typical layers")))
    parts.append(Lines(summary.notes, bullets=True))
    return Page(diff_wording.verdict(summary), _facts(summary), parts, _caveats(summary))


def _steps(summary: DiffSummary) -> list[Part]:
    """Return the phases of serving, and a waterfall for each that is compared."""
    parts: list[Part] = []
    if summary.serving is not None:
        parts.append(diff_layers.serving(summary.serving))
    if summary.phases.obstacle:
        return parts
    for each in summary.each_phase:
        parts.append(_waterfall(each))
        if pd.notna(each.whole["noise_us"]):
            parts.append(_noise(each.whole))
    return parts


def _modules_or_operators(summary: DiffSummary, module_operators: pd.DataFrame | None, top: int) -> list[Part]:
    if summary.modules is not None and module_operators is not None:
        return [_modules(summary.modules, module_operators, top, _titled(tr("Modules"), summary))]
    if summary.operators is not None:
        return frames.top_rows(summary.operators[_OPERATOR_COLUMNS], top, _titled(tr("Operators"), summary), width=30)[
            :1
        ]
    return []


def _titled(title: str, summary: DiffSummary) -> str:
    """Return a table's title, with the phase that its figures are of."""
    if summary.phase:
        return tr("{title} in {phase}", title=title, phase=summary.phase)
    return title


def report(
    summary: DiffSummary,
    module_operators: pd.DataFrame | None,
    pictures: list[Part],
    tables: Mapping[str, pd.DataFrame],
) -> Page:
    """Return a longer page, with pictures and those `tables` of the Diff that both sides have the data for."""
    explanation = [*_steps(summary), *_modules_or_operators(summary, module_operators, _TOP_IN_REPORT)]
    heading = tr("Where the difference falls") if summary.drift else tr("What explains the difference")
    parts = [Heading(heading), *explanation, *pictures]
    if by_kind := summary.layers_of_each_phase:
        parts += [Heading(tr("Layers")), diff_layers.kinds(by_kind)]
        for table in by_kind:
            parts += diff_layers.aligned(table, _REPORT_ROWS, _KERNELS_WIDTH_IN_REPORT)
    for name in _REPORT_COLUMNS:
        if name in tables:
            parts += _table_section(name, tables[name], summary)
    if "memory" in tables:
        parts += [Heading(tr("Memory")), *diff_memory.tables(tables["memory"], _MEMORY_ROWS)]
    details = diff_memory.capture_details(summary.infos)
    parts += [Heading(tr("How they were captured")), details, Lines(summary.notes, bullets=True)]
    return Page(diff_wording.verdict(summary), _facts(summary), parts, _caveats(summary))


def notes_sheet(summary: DiffSummary) -> pd.DataFrame:
    """Return the verdict and all that qualifies it, as a workbook's last sheet."""
    legend = tr(
        'On the first sheet "NPU" is the profile and "GPU" the baseline. Times are per {step}.',
        step=diff_wording.step_of(summary.phase),
    )
    if summary.layers:
        legend = sentences(legend, tr("Those of layers are of one layer."))
    lines = [diff_wording.verdict(summary), *_facts(summary), *_caveats(summary), *summary.notes, legend]
    return pd.DataFrame({"note": lines})


def as_data(summary: DiffSummary, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """Return the verdict, its figures and the tables as data that JSON can hold."""
    return {
        "confidence": summary.confidence,
        "verdict": diff_wording.verdict(summary),
        **_figures(summary),
        "phases": [_figures(each) for each in summary.each_phase if each.phase],
        "info": wording.info_as_data(summary.infos[0]),
        "baseline_info": wording.info_as_data(summary.infos[1]),
        **{name: frames.records(tables.get(name)) for name in (*TABLE_NAMES, "other_layers")},
        "notes": [str(note) for note in summary.all_notes],
    }


def _figures(summary: DiffSummary) -> dict[str, Any]:
    """Return the phase, and the figures of its whole step."""
    whole = (frames.records(summary.overall.head(1)) or [{}])[0]
    figures = {name: whole.get(name) for name in ("ratio", "delta_us", "noise_us")}
    return {"phase": summary.phase, **figures, "within_noise": summary.within_noise, "moved_alike": bool(summary.drift)}


def _facts(summary: DiffSummary) -> list[str]:
    ours, theirs = (listed(wording.capture_facts(info)) for info in summary.infos)
    return [diff_wording.labelled("profile", ours), diff_wording.labelled("baseline", theirs)]


def _caveats(summary: DiffSummary) -> list[str]:
    return [*diff_wording.caveats(summary), *summary.warnings]


def _noise(whole: pd.Series) -> Lines:
    text = tr(
        "The difference is {difference}, give or take {noise} (95%). Brackets mark a figure within noise.",
        difference=diff_wording.signed(whole["delta_us"]),
        noise=duration(whole["noise_us"]),
    )
    return Lines([text])


def _waterfall(summary: DiffSummary) -> Grid:
    """Return bars that lead from the baseline's time to the profile's."""
    start = summary.whole["baseline_time_us"]
    end = summary.whole["time_us"]
    levels = [start, *(start + summary.waterfall["delta_us"].cumsum())]
    room = max(*levels, end) or 1
    rows = [Row(tr("Baseline"), [f"{start:,.1f}"], [Bar(start / room, wording.COLOURS["free_us"])])]
    for change, before, after in zip(summary.waterfall.to_dict("records"), levels, levels[1:], strict=False):
        low = max(min(before, after), 0)
        high = max(before, after)
        bar = Bar(end=high / room, colour=diff_wording.colour_of(change), start=low / room)
        full_label = None
        if change["kind"] == "module":
            full_label = wording.shorten(change["name"], _FULL_PATH_WIDTH)
        label = diff_wording.waterfall_label(change, _WATERFALL_LABEL_WIDTH)
        rows.append(Row(label, [_difference_cell(change)], [bar], full_label))
    rows.append(Row(tr("This profile"), [f"{end:,.1f}"], [Bar(end / room)]))
    return Grid(tr("From the baseline to this profile ({basis})", basis=diff_wording.basis(summary)), ["us"], rows)


def _difference_cell(row: Mapping[str, Any]) -> str:
    text = f"{row['delta_us']:+,.1f}"
    if diff_wording.is_noise(row):
        return f"({text})"
    return text


def _modules(modules: pd.DataFrame, module_operators: pd.DataFrame, top: int, title: str) -> Grid:
    """Return the modules that differ most, each of which unfolds into its operators."""
    shown = most_different(modules, top)
    by_place = module_operators.reset_index("operator")
    details = by_place[_DETAIL_COLUMNS]
    rows_of_place = by_place.groupby(level=PLACE, sort=False).indices
    rows = []
    for place, module in zip(shown.index, shown.to_dict("records"), strict=True):
        operators = details.take(rows_of_place.get(place, []))
        rows.append(_module_row(module, operators))
    return Grid(
        tr("{title}, by self time (us)", title=title), ["profile", "baseline", "ratio", "difference", "match"], rows
    )


def _module_row(module: Mapping[str, Any], operators: pd.DataFrame) -> Row:
    known_paths = [path for path in (module["path"], module["baseline_path"]) if pd.notna(path)]
    paths = [wording.shorten(path, _FULL_PATH_WIDTH) for path in known_paths]
    figures = [frames.cell(column, module[column]) for column in ("self_us", "baseline_self_us", "ratio")]
    return Row(
        _pair_label(paths, module["phase"]),
        [*figures, _difference_cell(module), _match_cell(module)],
        full_label=_full_pair_label(paths, module),
        detail=frames.grid(operators.head(_DETAIL_ROWS), width=40),
    )


def _pair_label(paths: list[str], phase: str) -> str:
    """Return the first path, and the class name of the baseline's module if that is another."""
    our_name = paths[0].rpartition("/")[2]
    their_name = paths[-1].rpartition("/")[2]
    suffix = ""
    if our_name != their_name:
        suffix = f" vs {wording.shorten(their_name, _OTHER_NAME_WIDTH)}"
    return diff_wording.module_label(paths[0], phase, _MODULE_LABEL_WIDTH - len(suffix)) + suffix


def _full_pair_label(paths: list[str], module: Mapping[str, Any]) -> str:
    """Return both paths, and the side of an unmatched module or else the times with submodules."""
    text = paths[0]
    if paths[-1] != text:
        text = tr("{ours} against {theirs}", ours=text, theirs=paths[-1])
    if module["match"] == "none":
        if pd.notna(module["path"]):
            return tr("{path}, only in the profile", path=text)
        return tr("{path}, only in the baseline", path=text)
    ours_has_more = module["total_us"] > module["self_us"] + SMALLEST_SHOWN_US
    theirs_has_more = module["baseline_total_us"] > module["baseline_self_us"] + SMALLEST_SHOWN_US
    if ours_has_more or theirs_has_more:
        ours, theirs = duration(module["total_us"]), duration(module["baseline_total_us"])
        return tr("{paths}. With submodules: {ours} against {theirs}", paths=text, ours=ours, theirs=theirs)
    return text


def _match_cell(module: Mapping[str, Any]) -> str:
    if module["match"] == "fuzzy":
        return f"fuzzy {module['score']:.2f}"
    return module["match"]


def _table_section(name: str, table: pd.DataFrame, summary: DiffSummary) -> list[Part]:
    if name == "modules":
        table = table.assign(path=either_path(table))
    shown = table[_REPORT_COLUMNS[name].split()]
    heading = _titled(tr(_TABLE_TITLES[name]), summary)
    return [Heading(heading), *frames.top_rows(shown, _REPORT_ROWS, width=36)]
