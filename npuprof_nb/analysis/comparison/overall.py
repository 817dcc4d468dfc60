"""Each profile's step and its categories of kernels, and how they compare with the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.comparison.entry import Entry
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.audit import CONFIDENCES
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.language import tr

# The columns that a diff gives for a pair of times.
CHANGE_DTYPES = {"ratio": "float64", "delta_us": "float64", "noise_us": "float64", "within_noise": "boolean"}
_OVERALL_DTYPES = {
    **{"name": TEXT, "phase": TEXT, "steps": INTEGER},
    **dict.fromkeys(["step_us", *PARTS], "float64"),
    **CHANGE_DTYPES,
    **{"moved_alike": "boolean", "confidence": TEXT},
}
_CATEGORY_DTYPES = {"category": TEXT, "name": TEXT, "time_us": "float64", **CHANGE_DTYPES}


def overall(entries: Sequence[Entry]) -> pd.DataFrame:
    """Return a row for each profile, or in serving for each of its phases. The baseline's phases come first."""
    phases = list(dict.fromkeys(phase for entry in entries for phase in entry.phases))
    rows = [_row(entry, phase) for phase in phases for entry in entries if phase in entry.phases]
    return pd.DataFrame(rows, columns=list(_OVERALL_DTYPES)).astype(_OVERALL_DTYPES)


def _row(entry: Entry, phase: str | None) -> dict[str, Any]:
    side = entry.side_in(phase)
    row = {"name": entry.name, "phase": phase, "steps": side.analyses.basis.count, "confidence": side.audit.confidence}
    if side.split is None:
        return row | {"confidence": "none"}
    row |= {part: getattr(side.split, part) for part in ("step_us", *PARTS)}
    if entry.is_baseline and row["confidence"] != "none":
        return row | {"ratio": 1.0, "delta_us": 0.0}
    summary = entry.summary_in(phase)
    if summary is None or summary.whole["metric"] != "step":
        return row
    confidence = min(side.audit.confidence, summary.confidence, key=CONFIDENCES.index)
    change = {column: summary.whole[column] for column in CHANGE_DTYPES}
    return row | change | {"moved_alike": summary.drift is not None, "confidence": confidence}


def categories(entries: Sequence[Entry], phase: str | None) -> pd.DataFrame:
    """Return a row for each category of kernels and each profile, the category with the most time first."""
    own = {entry.name: _own_categories(entry, phase) for entry in entries}
    known = [times for times in own.values() if times is not None]
    if not known:
        raise MissingDataError(tr("None of the profiles has compute kernels to compare. Their notes say why."))
    order = pd.concat(known, axis=1).max(axis=1).sort_values(ascending=False, kind="stable").index
    tables = []
    for entry in entries:
        table = pd.DataFrame({"category": order, "name": entry.name, "position": range(len(order))}, index=order)
        if (times := own[entry.name]) is not None:
            table["time_us"] = times.reindex(order, fill_value=0)
            table = table.join(_category_changes(entry, table["time_us"], phase))
        tables.append(table)
    table = pd.concat(tables).sort_values("position", kind="stable", ignore_index=True)
    return table.reindex(columns=list(_CATEGORY_DTYPES)).astype(_CATEGORY_DTYPES)


def _own_categories(entry: Entry, phase: str | None) -> pd.Series | None:
    """Return the time of each part of computing, in the steps that stand against the baseline's of this phase."""
    own_phase = phase
    if phase not in entry.phases:
        if entry.in_phase_against(entry.baseline, phase) is None:
            return None
        own_phase = entry.phases[0]
    table = entry.overall_against(entry, own_phase)
    if table is None or not table["part_of"].isin(["computing"]).any():
        return None
    return table.loc[table["part_of"].isin(["computing"]), "time_us"]


def _category_changes(entry: Entry, times: pd.Series, phase: str | None) -> pd.DataFrame:
    """Return the diff's comparison of each category, or nothing where the two are not compared."""
    table = entry.overall_against(entry.baseline, phase)
    if table is None or not entry.is_compared or not table["part_of"].isin(["computing"]).any():
        return pd.DataFrame(index=times.index)
    if entry.is_baseline:
        return noise.compared(times, times)
    table = table.loc[table["part_of"].isin(["computing"]), list(CHANGE_DTYPES)].reindex(times.index)
    return table.assign(delta_us=table["delta_us"].fillna(0))  # Neither of the two has such kernels.
