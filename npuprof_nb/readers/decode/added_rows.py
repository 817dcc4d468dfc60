"""What people add to a table, as far as its text shows: totals, remarks, stray cells and the header once more.

These must go before the cells are converted, since they put words where numbers belong.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import to_series
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.decode.cells import MISSING
from npuprof_nb.readers.decode.set_aside import SUMMARY_LABEL, TOTALS_LABEL, Reason, SetAside
from npuprof_nb.readers.decode.sheet import Sheet, stray_cells_note

# A remark takes at most so many of a row's cells, as in "Checked by" and a name.
_MOST_CELLS_OF_A_REMARK = 2
_NUMBER_START = r"[-+]?[.,]?\d"
_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Positions:
    """Where a sheet has the columns that its layout lists.

    Attributes
    ----------
    texts, numbers
        All of those columns, by what they hold.
    required_numbers
        Those of `numbers` without which a row says nothing.
    keys
        Those that tell one row from another.
    """

    texts: list[int]
    numbers: list[int]
    required_numbers: list[int]
    keys: list[int]


@dataclass(frozen=True)
class Tidied:
    """A sheet without what was added to it. `headers` is how often its header stood among its rows."""

    sheet: Sheet
    set_aside: list[SetAside]
    headers: int = 0


def without_added_rows(sheet: Sheet, positions: Positions) -> Tidied:
    """Take the totals, the remarks and the repeated headers out of a sheet."""
    suspects = _suspects(sheet, positions)
    if suspects.empty:
        return Tidied(sheet, [])
    is_header = _is_header(suspects, sheet, positions)
    is_labelled = ~is_header & _is_labelled_total(suspects, sheet, positions)
    is_remark = ~is_header & ~is_labelled & _is_remark(suspects, positions)
    is_added = is_header | is_labelled | is_remark
    is_nameless = ~is_added & _has_no_key(suspects, suspects.index[is_added], sheet, positions)
    is_total = is_labelled | (is_nameless & _has_a_number(suspects, positions))
    is_stray = (is_remark | is_nameless) & ~is_total

    set_aside = []
    for reason, is_such in ((Reason.TOTALS, is_total), (Reason.STRAY, is_stray)):
        if is_such.any():
            set_aside.append(SetAside(reason, int(is_such.sum()), first_row=int(is_such.idxmax()) + 1))
    return Tidied(sheet.without(suspects.index[is_added | is_nameless]), set_aside, int(is_header.sum()))


def without_stray_columns(sheet: Sheet, note: AddNote) -> Sheet:
    """Blank each column that has no header and is mostly empty. A filled one, such as an index, stays."""
    columns = list(sheet.columns)
    strays: list[str] = []
    for position, column in enumerate(sheet.columns):
        if sheet.title(position):
            continue
        filled = column.filter(pc.not_equal(_trimmed(column), ""))
        if 0 < 2 * len(filled) <= len(sheet):
            strays += filled.to_pylist()
            columns[position] = pa.chunked_array([pa.repeat("", len(sheet))])
    if not strays:
        return sheet
    note(stray_cells_note(sheet.path, strays))
    held_only_strays = reduce(pc.and_, (pc.equal(_trimmed(column), "") for column in columns))
    return replace(sheet, columns=columns).without(np.flatnonzero(np.asarray(held_only_strays)))


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim(pc.utf8_trim_whitespace(column), _BYTE_ORDER_MARK)


def _suspects(sheet: Sheet, positions: Positions) -> pd.DataFrame:
    """Return the listed cells, by row and position, of the rows that are not plainly the vendor's."""
    signs = []
    for position in {*positions.required_numbers, *positions.keys}:
        cells = _trimmed(sheet.columns[position])
        if position in positions.numbers:
            signs.append(pc.invert(pc.match_substring_regex(cells, f"^{_NUMBER_START}")))
        else:
            signs.append(pc.match_substring_regex(cells, f"^(?:{SUMMARY_LABEL}|)$"))
    for position in positions.numbers:  # A label can stand in any of them.
        signs.append(pc.match_substring_regex(sheet.columns[position], rf"^\s*(?:{SUMMARY_LABEL})\s*$"))
    if not signs or len(sheet) == 0:
        return pd.DataFrame()
    rows = np.flatnonzero(np.asarray(reduce(pc.or_, signs)))
    listed = [*positions.texts, *positions.numbers]
    cells_by_position = {position: to_series(_trimmed(sheet.columns[position].take(rows))) for position in listed}
    return pd.DataFrame(cells_by_position).set_axis(rows)


def _matches(cells: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """Return which cells match a regular expression as a whole."""
    matches = {
        position: np.asarray(pc.match_substring_regex(pa.array(column.array), f"^(?:{pattern})$"))
        for position, column in cells.items()
    }
    return pd.DataFrame(matches, index=cells.index, dtype=bool)


def _is_blank(cells: pd.DataFrame) -> pd.DataFrame:
    """Return which cells are empty. ``N/A`` is not, since the vendor writes that and people do not."""
    return _matches(cells, "")


def _is_header(suspects: pd.DataFrame, sheet: Sheet, positions: Positions) -> pd.Series:
    titles = {position: sheet.title(position) for position in positions.required_numbers}
    is_same = [(suspects[position] == title).astype(bool) for position, title in titles.items()]
    return reduce(pd.Series.__or__, is_same, pd.Series(False, index=suspects.index))


def _is_labelled_total(suspects: pd.DataFrame, sheet: Sheet, positions: Positions) -> pd.Series:
    """Return which rows have a label in place of a number, or have a label and lack what all other rows have."""
    texts = suspects[positions.texts]
    replaces_a_number = _matches(suspects[positions.numbers], SUMMARY_LABEL).any(axis=1)
    has_one_text = (~_is_blank(texts)).sum(axis=1) == 1
    has_label = _matches(texts, TOTALS_LABEL).any(axis=1) | (has_one_text & _matches(texts, SUMMARY_LABEL).any(axis=1))
    is_hollow = pd.Series(False, index=suspects.index)
    if has_label.any():
        is_blank = _is_blank(suspects)
        is_ordinary = np.ones(len(sheet), bool)
        is_ordinary[suspects.index[has_label | replaces_a_number | _is_remark(suspects, positions)]] = False
        for position in is_blank.columns[is_blank[has_label].any()]:
            others = _trimmed(sheet.columns[position].filter(is_ordinary))
            if position in positions.required_numbers or not pc.any(pc.equal(others, "")).as_py():
                is_hollow |= is_blank[position]
    return replaces_a_number | (has_label & is_hollow)


def _is_remark(suspects: pd.DataFrame, positions: Positions) -> pd.Series:
    """Return which rows have hardly a cell, and no number where one is required."""
    has_few_cells = (~_is_blank(suspects)).sum(axis=1) <= _MOST_CELLS_OF_A_REMARK
    return has_few_cells & ~_has_a_number(suspects, positions)


def _has_a_number(suspects: pd.DataFrame, positions: Positions) -> pd.Series:
    return _matches(suspects[positions.required_numbers], f"{_NUMBER_START}.*").any(axis=1)


def _has_no_key(suspects: pd.DataFrame, added: pd.Index, sheet: Sheet, positions: Positions) -> pd.Series:
    """Return which rows leave every key empty, in a file whose other rows have keys."""
    keys = positions.keys
    has_no_key = _is_blank(suspects[keys]).all(axis=1)
    if not keys or not has_no_key.any():
        return pd.Series(False, index=suspects.index)
    rest = sheet.without(added)
    others_have_keys = any(not pc.all(pc.is_in(_trimmed(rest.columns[key]), pa.array(MISSING))).as_py() for key in keys)
    return has_no_key & others_have_keys
