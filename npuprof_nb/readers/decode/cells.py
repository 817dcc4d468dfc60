"""The cells of a sheet as typed columns, in whatever way their numbers are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import to_series
from npuprof_nb.readers.decode.numbers import Column, first_refused, microseconds_to_ns, to_integers, to_reals
from npuprof_nb.readers.decode.sheet import Sheet

# NULL is not here: it is the name of a tensor format.
MISSING = ["", "N/A", "n/a", "#N/A"]
_SAMPLE_ROWS = 5000


def _any(column: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def clean(text: Column) -> Column:
    """Cells without the white space around them, and null where they stand for no value."""
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(trimmed, pa.array(MISSING)), pa.scalar(None, pa.string()), trimmed)


class Cells:
    """Converts the columns of one sheet, which are given by position."""

    def __init__(self, sheet: Sheet, numeric: Iterable[int]) -> None:
        self._sheet = sheet
        samples = [self._sample(position) for position in numeric]
        self._marks_in_file = set().union(*map(_proven_marks, samples)) if any(_any(s, ",") for s in samples) else {"."}

    def text(self, position: int) -> pd.Series:
        return to_series(self._clean(position))

    def integers(self, position: int) -> pd.Series:
        return self._convert(position, self._decimal_mark(position), to_integers, "a whole number")

    def reals(self, position: int, unit: str = "") -> pd.Series:
        """Numbers, which may be followed by the sign `unit`."""
        return self._convert(position, self._decimal_mark(position), _finite_reals, "a number", unit)

    def instants(self, position: int) -> pd.Series:
        """Microseconds as exact nanoseconds. A spreadsheet keeps these as text, so they have a mark of their own."""
        mark = "," if _any(self._sample(position), r"^[^,]*,\d+([eE]\+?\d+)?$") else "."
        return self._convert(position, mark, microseconds_to_ns, "a time in microseconds")

    def matches(self, position: int, pattern: str) -> bool:
        """Whether any cell, as written, matches."""
        return _any(self._sheet.columns[position], pattern)

    def _clean(self, position: int) -> Column:
        return clean(self._sheet.columns[position])

    def _plain(self, position: int, mark: str) -> Column:
        """Numbers with a decimal point and no grouping. A malformed one stays as it is, to be refused."""
        column = self._clean(position)
        group = "[., '\u00a0\u202f]".replace(mark, "")
        grouped = pc.match_substring_regex(column, rf"^-?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
        column = pc.if_else(grouped, pc.replace_substring_regex(column, group, ""), column)
        return pc.replace_substring(column, ",", ".") if mark == "," else column

    def _convert(
        self, position: int, mark: str, convert: Callable[[Column], Column], wanted: str, unit: str = ""
    ) -> pd.Series:
        if mark == ".":
            with suppress(pa.ArrowInvalid):  # The vendor's own spelling needs no search for grouping.
                return to_series(convert(self._clean(position)))
        column = pc.utf8_rtrim(self._plain(position, mark), f"{unit} ")
        try:
            return to_series(convert(column))
        except pa.ArrowInvalid as error:
            row = first_refused(column, convert)
            raise ReadError(
                f"{self._sheet.path}, data row {row + 1}, column {self._sheet.header[position].strip()!r}: "
                f"{self._sheet.columns[position][row].as_py()[:80]!r} is not {wanted}. "
                "Correct that cell, or export the file again."
            ) from error

    def _sample(self, position: int) -> Column:
        return pc.utf8_trim_whitespace(self._sheet.columns[position][:_SAMPLE_ROWS])

    def _decimal_mark(self, position: int) -> str:
        """``1,234`` can be read two ways, so the mark is taken from numbers that can be read only one way."""
        sample, delimiter = self._sample(position), self._sheet.delimiter
        for marks in (_proven_marks(sample), self._marks_in_file):
            if len(marks) == 1:
                return next(iter(marks))
        if not _any(sample, ","):
            return "."
        if delimiter == ";" or (delimiter == "," and not self._marks_in_file):
            return "," if delimiter == ";" else "."
        example = sample.filter(pc.match_substring(sample, ","))[0].as_py()
        raise ReadError(
            f"{self._sheet.path}, column {self._sheet.header[position].strip()!r}: the comma in {example!r} may be a "
            "decimal mark or may group thousands. Save the file with one decimal mark and no thousands separator."
        )


def _proven_marks(sample: Column) -> set[str]:
    unambiguous = r"^-?((0|\d{{4,}})[{0}]\d+|\d+[{0}](\d{{1,2}}|\d{{4,}})|.*\d[{1} ]\d{{3}}[{0}]\d+)$"
    return {mark for mark, other in (".,", ",.") if _any(sample, unambiguous.format(mark, other))}


def _finite_reals(text: Column) -> Column:
    """Infinities and NaN, which counters that divide by zero give, are unknown."""
    values = to_reals(text)
    return pc.if_else(pc.is_finite(values), values, pa.scalar(None, pa.float64()))
