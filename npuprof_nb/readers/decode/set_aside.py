"""The rows of a table file that are not counted, and the notes that say so."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from npuprof_nb.model.language import ENGLISH, language, sentences, tr, translatable
from npuprof_nb.model.notes import Note

# What people call a row of totals. No kernel or operator has such a name, though a user's own range may.
TOTALS_LABEL = r"(?i)(?:(?:grand|sub)[ -]?)?totals?|total\W.*|.*\stotal|summe|gesamt\w*|合计|总计|小计|总和|汇总|共计"
# These too, but they are also types of kernels.
SUMMARY_LABEL = (
    rf"{TOTALS_LABEL}|(?:sum|all|overall|mean|average|avg|median|min|max|count|平均值?|最大值?|最小值?|求和)\W?"
)


class Reason(Enum):
    """Why rows are set aside. Each value is the words that follow their count."""

    TOTALS = translatable("totals rows")
    REPEATED = translatable("repeated rows")
    STRAY = translatable("rows with only a remark or a stray cell")
    IMPOSSIBLE_TIMES = translatable("rows with a zero, negative, missing or far-off time")

    @property
    def may_be_work(self) -> bool:
        """Whether such rows may stand for something that happened, so that sums without them are too low."""
        return self is Reason.IMPOSSIBLE_TIMES


@dataclass(frozen=True)
class SetAside:
    """The rows of one file that are set aside for one reason. `first_row` counts the filled data rows from 1."""

    reason: Reason
    count: int
    first_row: int

    def note(self, file_name: str) -> Note:
        """Return the note that tells of these rows."""
        text = tr(
            "{file}: set aside {rows}, the first at data row {row:,}.",
            file=file_name,
            rows=self._rows(),
            row=self.first_row,
        )
        if self.reason is Reason.TOTALS:
            return Note("totals_set_aside", text)
        if self.reason is Reason.REPEATED:
            return Note("repeats_set_aside", sentences(text, tr("Each is counted once.")))
        if self.reason is Reason.STRAY:
            return Note("stray_cells", text)
        return Note("impossible_times", sentences(text, tr("Figures from this file may be too low. Export it again.")))

    def _rows(self) -> str:
        """Return how many rows these are, and of which kind."""
        kind = self.reason.value
        if self.count == 1 and language() == ENGLISH:
            return f"1 {kind.replace('rows', 'row')}"
        return tr("{count:,} {kind_of_rows}", count=self.count, kind_of_rows=tr(kind))
