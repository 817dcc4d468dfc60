"""The critical path by kind and name, as a page and as plain data."""

from __future__ import annotations

from typing import Any

import pandas as pd

from npuprof_nb.analysis.replay.critical_path import UNKNOWN
from npuprof_nb.model.audit import Audit
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Lines, Page

MEANING = translatable(
    "The chain of work that sets the length of the step. A wait has the name of the kernel that it holds up."
)
_ROWS = 15
_NAME_WIDTH = 40


def verdict(table: pd.DataFrame) -> str:
    """Return the length of the path and its largest kind of work, as a sentence."""
    shares = table.groupby("kind")["share"].sum()
    length = duration(table["total_us"].sum())
    return tr(
        "The critical path takes {length}. Its largest part is {kind} ({share}).",
        length=length,
        kind=shares.idxmax(),
        share=wording.percent(shares.max()),
    )


def notes(table: pd.DataFrame, audit: Audit) -> list[str]:
    """Return what limits the trust in the path."""
    lines = []
    if reasons := wording.reasons(audit, "failed") or wording.reasons(audit, "doubt"):
        lines.append(tr("The profile itself is in doubt, since {reasons}.", reasons=reasons))
    if table["kind"].isin([UNKNOWN]).any():
        lines.append(
            tr('Time that the trace does not explain is "unknown", and named after the kernel that follows it.')
        )
    return lines


def page(table: pd.DataFrame, info: Info, basis: str, audit: Audit) -> Page:
    """Lay out the verdict, the largest rows and the notes. `basis` says what the times are the mean of."""
    parts = [*frames.top_rows(table, _ROWS, width=_NAME_WIDTH), Lines(notes(table, audit), bullets=True)]
    return Page(verdict(table), [*wording.capture_facts(info), basis], parts, wording.caveats(info))


def as_data(table: pd.DataFrame, basis: str, audit: Audit) -> dict[str, Any]:
    """Return the same with all rows, as values that JSON can hold."""
    return {
        "verdict": verdict(table),
        "basis": basis,
        "step_us": float(table["total_us"].sum()),
        "critical_path": frames.records(table),
        "notes": notes(table, audit),
    }
