"""The cells of a sheet as typed columns, in whatever way their numbers are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import to_series
from npuprof_nb.readers.decode.numbers import (
    MAX_QUOTED_CHARACTERS,
    Column,
    first_refused,
    microseconds_to_ns,
    to_integers,
    to_reals,
)
from npuprof_nb.readers.decode.sheet import Sheet

# NULL is not here: it is the name of a tensor format.
MISSING = ["", "N/A", "n/a", "#N/A"]
# How many rows are looked at to tell a column's decimal mark.
_SAMPLE_ROWS = 5000
# What may stand between thousands. The last two are the no-break space and the narrow one.
_GROUPING_MARKS = "., \u00a0\u202f"
_TIME_WITH_DECIMAL_COMMA = r"^[^,]*,\d+([eE]\+?\d+)?$"


def clean(text: Column) -> Column:
    """Return cells without the white space around them, and null where they stand for no value."""
    trimmed = pc.utf8_trim_whitespace(text)
    is_missing = pc.is_in(trimmed, pa.array(MISSING))
    return pc.if_else(is_missing, pa.scalar(None, pa.string()), trimmed)


class Cells:
    """Converts the columns of one sheet, which are given by position.

    `numeric` gives the columns that are known to hold numbers. They tell which decimal mark the file uses.
    """

    def __init__(self, sheet: Sheet, numeric: Iterable[int]) -> None:
        self._sheet = sheet
        self._marks_in_file = _marks_in([self._sample(position) for position in numeric])

    def text(self, position: int) -> pd.Series:
        """Return a column as trimmed text."""
        return to_series(self._clean(position))

    def integers(self, position: int) -> pd.Series:
        """Return a column as whole numbers."""
        return self._convert(position, self._decimal_mark(position), to_integers, "a whole number")

    def reals(self, position: int, unit: str = "") -> pd.Series:
        """Return a column as numbers, each of which may be followed by the sign `unit`."""
        return self._convert(position, self._decimal_mark(position), _finite_reals, "a number", unit)

    def instants(self, position: int) -> pd.Series:
        """Return a column of microseconds as exact nanoseconds.

        A spreadsheet keeps these as text, so their decimal mark may differ from that of the other columns.
        """
        mark = "."
        if _any_matches(self._sample(position), _TIME_WITH_DECIMAL_COMMA):
            mark = ","
        return self._convert(position, mark, microseconds_to_ns, "a time in microseconds")

    def matches(self, position: int, pattern: str) -> bool:
        """Return whether any cell of a column, as written, matches a regular expression."""
        return _any_matches(self._sheet.columns[position], pattern)

    def _clean(self, position: int) -> Column:
        return clean(self._sheet.columns[position])

    def _sample(self, position: int) -> Column:
        return pc.utf8_trim_whitespace(self._sheet.columns[position][:_SAMPLE_ROWS])

    def _plainly_spelt(self, position: int, mark: str) -> Column:
        """Respell numbers with a decimal point and no grouping. A malformed one stays as it is, to be refused."""
        column = self._clean(position)
        separator = f"[{_GROUPING_MARKS.replace(mark, '')}]"
        is_grouped = pc.match_substring_regex(column, rf"^-?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
        column = pc.if_else(is_grouped, pc.replace_substring_regex(column, separator, ""), column)
        if mark == ",":
            return pc.replace_substring(column, ",", ".")
        return column

    def _convert(
        self, position: int, mark: str, convert: Callable[[Column], Column], expected: str, unit: str = ""
    ) -> pd.Series:
        """Convert a column, or raise a ReadError that names the first cell that is not what is `expected`."""
        if mark == ".":
            with suppress(pa.ArrowInvalid):  # The vendor's own spelling needs no search for grouping.
                return to_series(convert(self._clean(position)))
        column = pc.utf8_rtrim(self._plainly_spelt(position, mark), f"{unit} ")
        try:
            return to_series(convert(column))
        except pa.ArrowInvalid as error:
            row = first_refused(column, convert)
            cell = self._sheet.cell(position, row)[:MAX_QUOTED_CHARACTERS]
            raise ReadError(
                f"{self._sheet.path}, data row {self._sheet.row_numbers()[row]}, "
                f"column {self._sheet.title(position)!r}: {cell!r} is not {expected}. "
                "Correct that cell, or export the file again."
            ) from error

    def _decimal_mark(self, position: int) -> str:
        """Return a column's decimal mark, or raise a ReadError where nothing tells it.

        ``1,234`` can be read two ways, so the mark is taken from numbers that can be read only one way: first from
        those of the column, then from those of the file. Failing that, the delimiter decides.
        """
        sample = self._sample(position)
        for marks in (_proven_marks(sample), self._marks_in_file):
            if len(marks) == 1:
                return next(iter(marks))
        if not _any_matches(sample, ","):
            return "."
        if self._sheet.delimiter == ";":
            return ","
        if self._sheet.delimiter == "," and not self._marks_in_file:
            return "."
        example = sample.filter(pc.match_substring(sample, ","))[0].as_py()
        raise ReadError(
            f"{self._sheet.path}, column {self._sheet.title(position)!r}: the comma in {example!r} may be a "
            "decimal mark or may group thousands. Save the file with one decimal mark and no thousands separator."
        )


def _any_matches(column: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _marks_in(samples: list[Column]) -> set[str]:
    """Return the decimal marks that several columns prove. Without any comma, the mark is the point."""
    if not any(_any_matches(sample, ",") for sample in samples):
        return {"."}
    return set().union(*map(_proven_marks, samples))


def _proven_marks(sample: Column) -> set[str]:
    """Return those of point and comma that some number of the sample can only have as its decimal mark."""
    proven = set()
    for mark, other in ((".", ","), (",", ".")):
        after_no_first_group = rf"(0|\d{{4,}})[{mark}]\d+"  # 0,123 or 1234,567
        before_no_whole_group = rf"\d+[{mark}](\d{{1,2}}|\d{{4,}})"  # 1,5 or 1,2345
        after_other_grouping = rf".*\d[{other} ]\d{{3}}[{mark}]\d+"  # 1.234,567
        if _any_matches(sample, f"^-?({after_no_first_group}|{before_no_whole_group}|{after_other_grouping})$"):
            proven.add(mark)
    return proven


def _finite_reals(text: Column) -> Column:
    """Convert text to numbers, with null for the infinities and NaN of counters that divide by zero."""
    values = to_reals(text)
    return pc.if_else(pc.is_finite(values), values, pa.scalar(None, pa.float64()))
