"""Epoch times that a spreadsheet has rounded, as it does when it saves them as numbers."""

from __future__ import annotations

from enum import Enum, auto

import pandas as pd

from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.cells import Cells

# An epoch time has 19 digits in nanoseconds. Shorter times lose nothing.
_EARLIEST_EPOCH_NS = 10**18
# A spreadsheet that keeps 15 digits leaves steps of 10 us.
_ROUNDED_STEP_NS = 10_000
# A float64 leaves steps of 250 ns, which are written with one or two decimals.
IMPRECISE_STEP_NS = 50
# Fewer times than these can lie on such steps by chance.
_FEWEST_ROUNDED = 4
_FEWEST_IMPRECISE = 10
# Such as 1.71E+15, with at most 15 digits.
_SHORT_SCIENTIFIC = r"^\s*\d([.,]\d{0,14})?[eE]"


class Precision(Enum):
    """How much is left of a column of times."""

    INTACT = auto()
    IMPRECISE = auto()  # They have lost their last digits, but are still of use.
    ROUNDED = auto()  # They have 15 digits or fewer, and are of no use.


def precision_of(frame: pd.DataFrame, name: str, cells: Cells, position: int) -> Precision:
    """Judge the times in the column `name` of `frame`, which were read from `cells` at `position`."""
    times = frame[name].dropna()
    if times.empty or times.max() < _EARLIEST_EPOCH_NS:
        return Precision.INTACT
    if cells.matches(position, _SHORT_SCIENTIFIC):
        return Precision.ROUNDED
    if not _may_be_resaved(frame, len(times), cells, position):
        return Precision.INTACT
    if (times % _ROUNDED_STEP_NS == 0).all():
        return Precision.ROUNDED
    if len(times) >= _FEWEST_IMPRECISE and (times % IMPRECISE_STEP_NS == 0).all():
        return Precision.IMPRECISE
    return Precision.INTACT


def _may_be_resaved(frame: pd.DataFrame, count: int, cells: Cells, position: int) -> bool:
    """Return whether round values among these `count` times would be the work of a spreadsheet."""
    # Made-up data is round throughout, its durations too.
    if "duration_us" in frame and not (frame["duration_us"] % 1 > 0).any():
        return False
    # A few times can be round by chance, but then they still show their decimals.
    if count < _FEWEST_ROUNDED and cells.matches(position, r"[.,]"):
        return False
    # The vendor's own times end in a tab.
    return not cells.matches(position, r"\t")


def precision_note(precision: Precision, file_name: str, title: str) -> Note:
    """Return the note for a column of times that are not intact."""
    if precision is Precision.ROUNDED:
        text = tr(
            "{file}: the times in {column!r} were rounded by a spreadsheet, so they are left out. "
            "Durations are intact. Gaps and overlaps need the original file.",
            file=file_name,
            column=title,
        )
        return Note("times_rounded", text)
    text = tr(
        "{file}: the times in {column!r} have lost their last digits, so each gap may be off by up to 1 us.",
        file=file_name,
        column=title,
    )
    return Note("times_imprecise", text)
