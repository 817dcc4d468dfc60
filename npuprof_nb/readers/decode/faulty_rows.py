"""The rows that their values show to be wrong: sums of the others, repeats, and those with impossible times.

The quick and the careful way of reading both end here, and a sound file costs only a few passes over its times.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import TEXT, distinct_rows
from npuprof_nb.readers.decode.set_aside import SUMMARY_LABEL, TOTALS_LABEL, Reason

Mask = npt.NDArray[np.bool_]

# No capture lasts a year.
_FARTHEST_NS = 365 * 24 * 3600 * 10**9
# A time of zero or less can begin a clock that counts from the start, if the others follow within a second.
_LEAST_GAP_NS = 10**9
# A sum may have been rounded by this share.
_SUM_TOLERANCE = 1e-4
# Rows without times can be alike by chance, or in each step of a simulated run. They count as pasted only where so
# many different ones stand exactly twice.
_FEWEST_ROWS_OF_A_COPY = 8


@dataclass(frozen=True, kw_only=True)
class RowRules:
    """What holds for each row of the vendor's, by the names of a table's columns.

    Attributes
    ----------
    names
        The keys that are no times. `times` are the others, of which a row has at least one.
    measure
        What a totals row would add up.
    durations
        Those that cannot be negative or missing. With `takes_time`, they cannot be zero either.
    starts
        The times without which a row is of no use.
    is_unique
        False if two rows can be alike in every column.
    timed_kinds
        A column and a regular expression. Only the rows that match it need to have possible times.
    """

    names: list[str]
    times: list[str]
    measure: str | None
    durations: list[str]
    starts: list[str]
    takes_time: bool
    is_unique: bool
    timed_kinds: tuple[str, str] | None


def find_faults(frame: pd.DataFrame, rules: RowRules, *, has_repeated_header: bool = False) -> dict[Reason, Mask]:
    """Return which rows are to be set aside, for each reason that applies to any. No row has two reasons."""
    is_total = _is_sum(frame, rules)
    if is_total.any():
        is_repeat = np.zeros(len(frame), bool)
        is_repeat[~is_total] = _is_repeat(frame[~is_total], rules, has_repeated_header)
    else:
        is_repeat = _is_repeat(frame, rules, has_repeated_header)
    is_impossible = _has_impossible_times(frame, rules) & ~is_total & ~is_repeat
    faults = {Reason.TOTALS: is_total, Reason.REPEATED: is_repeat, Reason.IMPOSSIBLE_TIMES: is_impossible}
    return {reason: is_such for reason, is_such in faults.items() if is_such.any()}


def is_impossible_instant(times: pd.Series) -> Mask:
    """Return which times cannot be of the same capture as the rest of their column. NA is not among them."""
    is_impossible = np.zeros(len(times), bool)
    earliest, latest = times.min(), times.max()
    if pd.isna(earliest) or (earliest > 0 and int(latest) - int(earliest) < _FARTHEST_NS) or latest <= 0:
        return is_impossible
    values = times.to_numpy("float64", na_value=np.nan)
    positive = values[values > 0]
    is_far = abs(values - np.quantile(positive, 0.5, method="higher")) > _FARTHEST_NS
    near = values[(values > 0) & ~is_far]
    gap_ns = max(near.max() - near.min(), _LEAST_GAP_NS)
    return is_far | ((values <= 0) & (values < near.min() - gap_ns))


def matching(column: pd.Series, pattern: str) -> Mask:
    """Return which texts of a column match a regular expression as a whole. Each distinct one is tested once."""
    texts = column.astype("category").array
    distinct = pa.array(texts.categories.astype(TEXT).array)
    is_match = np.asarray(pc.match_substring_regex(distinct, f"^(?:{pattern})$"), bool)
    if not is_match.any():
        return np.zeros(len(column), bool)
    return np.append(is_match, False)[texts.codes]  # The code of NA is -1.


def has_label(frame: pd.DataFrame, rules: RowRules, pattern: str) -> Mask:
    """Return which rows have a name that matches a regular expression."""
    found = np.zeros(len(frame), bool)
    for name in rules.names:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            found |= matching(frame[name], pattern)
    return found


def _lacks_what_others_have(columns: pd.DataFrame) -> Mask:
    """Return which rows have none of these columns, unless no row has any."""
    lacks = columns.isna().all(axis=1).to_numpy()
    return lacks & ~lacks.all()


def _is_sum(frame: pd.DataFrame, rules: RowRules) -> Mask:
    """Return which rows hold the sum of the others, and also have a label or lack a key."""
    is_named_total = has_label(frame, rules, TOTALS_LABEL)
    is_suspect = is_named_total.copy()
    if rules.times:
        is_suspect |= _lacks_what_others_have(frame[rules.times])
    elif len(rules.names) == 1:
        is_suspect |= has_label(frame, rules, SUMMARY_LABEL)
    else:
        for name in rules.names:
            is_suspect |= _lacks_what_others_have(frame[[name]])
    if rules.measure is None or not is_suspect.any():
        return np.zeros(len(frame), bool)
    values = frame[rules.measure].to_numpy("float64", na_value=np.nan)
    others = values[~is_suspect]
    if len(others) < 2:  # To equal a single row proves nothing.
        is_suspect = is_named_total
    # The first leaves out all that may be totals, and the second only the row itself.
    equals_others = np.isclose(values, np.nansum(others), rtol=_SUM_TOLERANCE)
    equals_rest = np.isclose(values, np.nansum(values) - values, rtol=_SUM_TOLERANCE)
    return is_suspect & (values > 0) & (equals_others | equals_rest)


def _is_repeat(frame: pd.DataFrame, rules: RowRules, has_repeated_header: bool) -> Mask:
    """Return which rows repeat earlier ones."""
    is_repeat = np.zeros(len(frame), bool)
    is_timed = bool(rules.times) and any(frame[name].count() for name in rules.times)
    if rules.is_unique and (is_timed or not rules.times):
        if rules.times:
            rows = _sharing_a_time(frame, rules.times)
            is_repeat[rows] = _equals_an_earlier_row(frame.iloc[rows])
        else:
            is_repeat = _equals_an_earlier_row(frame)
        if not is_repeat.any():
            return is_repeat
    copies, distinct_count = _count_copies(frame)
    is_pasted = has_repeated_header or is_timed or (copies == 2 and distinct_count >= _FEWEST_ROWS_OF_A_COPY)
    if is_pasted and (distinct_count > 1 or has_repeated_header):
        is_repeat[len(frame) // copies :] = True
    return is_repeat


def _sharing_a_time(frame: pd.DataFrame, times: list[str]) -> npt.NDArray[np.intp]:
    """Return the positions of the rows that have the same time as another."""
    time = frame[times[0]]
    for other in times[1:]:
        time = time.fillna(frame[other])
    values = time.to_numpy("int64", na_value=0)
    if (values[1:] > values[:-1]).all():
        return np.arange(0)
    order = np.argsort(values, kind="stable")  # It is quick on what is nearly in order.
    ties = np.flatnonzero(np.diff(values[order]) == 0)
    rows = np.union1d(order[ties], order[ties + 1])
    return rows[time.notna().to_numpy()[rows]]


def _equals_an_earlier_row(frame: pd.DataFrame) -> Mask:
    is_repeat = np.ones(len(frame), bool)
    if len(frame):
        _, first_rows = distinct_rows(column for _, column in frame.items())
        is_repeat[first_rows] = False
    return is_repeat


def _count_copies(frame: pd.DataFrame) -> tuple[int, int]:
    """Return how many times over a table holds the same run of rows and, if several, how many of those differ."""
    for _, column in frame.select_dtypes("number").items():  # One column is nearly always enough to rule copies out.
        if np.gcd.reduce(column.value_counts(dropna=False).to_numpy("int64")) <= 1:
            return 1, len(frame)
    numbers, first_rows = distinct_rows(column for _, column in frame.items())
    most_copies = int(np.gcd.reduce(np.bincount(numbers)))
    for copies in range(most_copies, 1, -1):
        length = len(frame) // copies
        if most_copies % copies == 0 and (numbers[length:] == numbers[:-length]).all():
            return copies, len(first_rows)
    return 1, len(frame)


def _has_impossible_times(frame: pd.DataFrame, rules: RowRules) -> Mask:
    is_impossible = np.zeros(len(frame), bool)
    for name in rules.durations:
        values = frame[name].to_numpy()
        is_impossible |= ~(values >= 0)
        if rules.takes_time:
            is_impossible |= values == 0
    for name in rules.starts:
        is_impossible |= is_impossible_instant(frame[name])
        if frame[name].hasnans:
            is_impossible |= _lacks_what_others_have(frame[[name]])
    if rules.timed_kinds and is_impossible.any():
        column, pattern = rules.timed_kinds
        is_impossible &= matching(frame[column], pattern)
    return is_impossible
